"""How an `auto` model is kept: in place, with two tables that grow."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, final

from processor.estimators.auto_arrays import TABLES
from processor.parts import Storage

if TYPE_CHECKING:
    from filters.auto.reshaping import Layout


@final
class AutoStorage(Storage):
    """`layout` is a function, so that settings can be checked without importing JAX."""

    growing = tuple(f"{table}.{part}" for table in TABLES for part in ("owners", "values"))

    def __init__(self, layout: Callable[[], "Layout"], is_keyed: bool, journal_rows: int) -> None:
        self._layout, self._is_keyed, self.journal_rows = layout, is_keyed, journal_rows

    @property
    def growth_bytes(self) -> int:
        model = self._layout().model
        return model.tuning.most_table_bytes * (1 + model.columns.series)

    @cached_property
    def room(self) -> dict[str, int]:
        """One of many models has no room to spare, and is compiled for both of its sizes."""
        model = self._layout().model
        most = {"effects": model.cell_slots[-1], "label_memory": model.memory_slots[-1]}
        return {} if self._is_keyed else _rows_of_tables(most)

    def rows_in_use(self, arrays: dict[str, Any]) -> dict[str, int]:
        return _rows_of_tables({table: int(arrays[f"{table}.slots"]) for table in TABLES})

    @cached_property
    def first_arrays(self) -> dict[str, Any]:
        wiring, places = self._layout().wired
        parts = {"wiring": wiring._asdict(), "places": places._asdict()}
        return {f"{name}.{field}": a for name, part in parts.items() for field, a in part.items()}

    @property
    def padded_forecast_arrays(self) -> dict[str, int]:
        layout = self._layout()
        in_use = sum(name is not None for name in layout.numbers)
        return {"workings.unusual": min(in_use, layout.model.members.usual)}

    def upgraded(self, arrays: dict[str, Any]) -> dict[str, Any]:
        if "credits.owners" not in arrays:
            return arrays
        from processor.estimators.auto_format_2 import upgraded

        return upgraded(arrays, self._layout())


def _rows_of_tables(slots: dict[str, int]) -> dict[str, int]:
    owners = {f"{table}.owners": count for table, count in slots.items()}
    return owners | {f"{table}.values": count + 1 for table, count in slots.items()}
