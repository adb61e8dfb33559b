"""How an `auto` model is kept: in place, with two tables that grow."""

from functools import cached_property
from typing import Any, final

from processor.estimators.auto_arrays import TABLES
from processor.parts import Storage


@final
class AutoStorage(Storage):
    growing = tuple(f"{table}.{part}" for table in TABLES for part in ("owners", "values"))

    def __init__(self, auto: Any, journal_rows: int) -> None:
        self._auto, self.journal_rows = auto, journal_rows

    @property
    def growth_bytes(self) -> int:
        learner = self._auto.learner
        return learner.tuning.most_table_bytes * (1 + learner.columns.series)

    @cached_property
    def room(self) -> dict[str, int]:
        """One of many models has no room to spare, and is compiled for both of its sizes."""
        model = self._auto.learner.model
        most = {"effects": model.cell_slots[-1], "label_memory": model.memory_slots[-1]}
        return {} if self._auto.is_one_of_many else _rows_of_tables(most)

    def rows_in_use(self, arrays: dict[str, Any]) -> dict[str, int]:
        return _rows_of_tables({table: int(arrays[f"{table}.slots"]) for table in TABLES})

    @cached_property
    def first_arrays(self) -> dict[str, Any]:
        parts = zip(("wiring", "places"), self._auto.layout.wired, strict=True)
        return {f"{name}.{field}": a for name, part in parts for field, a in part._asdict().items()}

    @property
    def padded_forecast_arrays(self) -> dict[str, int]:
        in_use = sum(name is not None for name in self._auto.given[0])
        return {"workings.unusual": min(in_use, self._auto.learner.model.members.usual)}

    def upgraded(self, arrays: dict[str, Any]) -> dict[str, Any]:
        if "credits.owners" not in arrays:
            return arrays
        from processor.estimators.auto_format_2 import upgraded

        return upgraded(arrays, self._auto.learner.model, *self._auto.given)


def _rows_of_tables(slots: dict[str, int]) -> dict[str, int]:
    owners = {f"{table}.owners": count for table, count in slots.items()}
    return owners | {f"{table}.values": count + 1 for table, count in slots.items()}
