"""What the past of a row's series says of its time: its *outlook*.

`read` only finds the series and the time. The past is in the state, so the columns are filled in
later (`processor.learning.series`), and from then on they travel with the row.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, Literal, final

import numpy as np
from jaxtyping import Float
from pydantic import BeforeValidator, Field

from processor import keys
from processor.features.categories import is_gap, text_of
from processor.features.times import Moments
from processor.parts import OUTLOOK, Feature
from processor.parts import OUTLOOK_COLUMNS as COLUMNS
from processor.periods import MOST_STEPS, Period, offset_of
from producers.values import category, joined

MOST_NUMBERS, MOST_IDS = 32, 8
_MOST_PUBLISHED = 20_000  # quantiles in one forecast, which then fits in a record


@dataclass(slots=True)
class Spot:
    """A row's value. Without a `series` field all rows are of the series ""."""

    series: str | None
    time: float | None  # in seconds
    offset: int = 0
    columns: Float[np.ndarray, " width"] | None = field(default=None, compare=False)

    @property
    def is_placed(self) -> bool:
        return self.series is not None and self.time is not None


@final
class Outlook(Feature):
    """Its columns are `COLUMNS`, then any quantiles, and then what each feature has added."""

    model = "auto"
    places_a_row = True

    class Keys(keys.Keys):
        period: Annotated[str, BeforeValidator(lambda text: str(Period.of(text)))] | None = None
        """The step of a series, such as `"15min"`, `"1d"`, `"1w"` or `"1mo"`. It must divide a day,
        or be whole days or months."""
        aggregate: Literal["sum", "mean", "last"] | None = None
        """How a period's rows become its value: `"sum"`, `"mean"` or `"last"`. Without it, a second
        row for a period is refused."""
        gaps: Literal["zero", "missing"] | None = None
        """What a period with no row means: `"zero"`, the default for counts and sums, or
        `"missing"`."""
        horizon: Annotated[keys.Natural, Field(le=MOST_STEPS)] | None = None
        """How many periods ahead to publish forecasts, up to 1,000."""

    def __init__(self, settings: Any, fields: Sequence[str]) -> None:
        super().__init__(settings, fields)
        self.moments, self._time_at = Moments(settings, settings.time), fields.index(settings.time)
        self._parts = [(fields.index(name), name) for name in settings.series]
        self.period = settings.period and Period.of(settings.period)
        self.levels_asked = [*map(str, sorted(settings.quantiles))] if self.period else []
        self.numbers = settings.fields_of("number")[:MOST_NUMBERS]
        self.ids = [n for n in settings.fields_of("id") if n not in settings.series][:MOST_IDS]
        self.width = len(COLUMNS) + len(self.levels_asked) + len(self.numbers) + len(self.ids) + 1
        self._unknown = np.full(self.width, math.nan)
        self._time_of = lru_cache(4096, typed=True)(self._read_time)
        self._name_of = lru_cache(2**16, typed=True)(self._read_name)
        series = tuple(settings.fields_of("series")) or (settings.time,)
        self._players = [(settings.time,), series, *zip([*self.numbers, *self.ids])]
        is_zero = settings.task == "count" or settings.aggregate == "sum"
        self.gaps_are_zero = (settings.gaps == "zero") if settings.gaps else is_zero
        if self.period:
            _check(settings)

    @staticmethod
    def claims(settings: Any) -> Iterable[str]:
        """Rows with features and no `series` are seldom one series, unless a `period` says so."""
        if not (settings.time and settings.task in ("regression", "count")):
            return ()
        listed = () if isinstance(settings.features, int) else settings.features
        others = {*listed, *settings.categorical, *settings.text, *settings.entities}
        is_alone = others <= {settings.time} and not isinstance(settings.features, int)
        # Under a default label, the labels that come first are no fair sample of a period.
        is_series = (settings.series or is_alone) and settings.default_label is None
        return [settings.time, *settings.series] if settings.period or is_series else ()

    def is_gap(self, raw: Any) -> bool:
        return is_gap(raw)

    def read(self, rows: Sequence[Sequence[Any]]) -> list[Spot]:
        """The kinds before this one have refused any value that is not plain."""
        at, parts = self._time_at, [at for at, _ in self._parts]
        return [
            Spot(self._name_of(*[row[part] for part in parts]), *self._time_of(row[at]))
            for row in rows
        ]

    def claim(self, spot: Spot, is_asked: bool = False) -> Spot | None:
        """The spot if it is yet to get its columns, which until then are unknown.

        A row keeps the outlook of when it was asked. A later one would know of later labels.
        """
        if spot.columns is not None and not is_asked:
            return None
        spot.columns = self._unknown
        return spot

    def completed(self, value: Spot, earlier: Spot) -> Spot:
        return earlier

    def encode(self, values: Sequence[Spot], memories: Iterable[None]) -> Float[np.ndarray, "n w"]:
        return np.array([self._unknown if v.columns is None else v.columns for v in values])

    def names(self, memory: None) -> list[None]:
        return []

    @property
    def players(self) -> list[tuple[str, ...]]:
        return self._players

    def owners(self, value: Spot) -> list[int]:
        """The level is the series', and what no feature has added to that is the time's."""
        plain = [int(name == "level") for name in (*COLUMNS, *self.levels_asked)]
        return [*plain, *range(2, len(self._players)), 0]

    @property
    def watched_fields(self) -> list[str]:
        return []

    def dump(self, value: Spot) -> dict[str, Any]:
        """What the features have added serves only to explain a row when it is answered."""
        names = *COLUMNS, *self.levels_asked
        known = () if value.columns is None else value.columns.tolist()
        return {OUTLOOK: [value.series, value.time, value.offset], **dict(zip(names, known))}  # noqa: B905

    def load(self, stored: dict[str, Any] | None) -> Spot:
        """A row from before format 3 has none."""
        if not stored or len(stored) == 1:
            return Spot(*stored[OUTLOOK]) if stored else Spot(None, None)
        columns, names = np.zeros(self.width), (*COLUMNS, *self.levels_asked)
        columns[: len(names)] = np.array([*map(stored.get, names)], float)
        series, time, offset = stored[OUTLOOK]
        return Spot(series, time, offset, columns)

    def carried(self, old: Feature, value: Spot) -> Spot:
        return self.load(old.dump(value))

    def _read_time(self, raw: Any) -> tuple[float | None, int]:
        moment = self.moments.read(raw)
        return (moment.timestamp(), offset_of(moment)) if moment else (None, 0)

    def _read_name(self, *raws: Any) -> str | None:
        texts = [text_of(raw, name) for raw, (_, name) in zip(raws, self._parts, strict=True)]
        if texts and not any(texts):
            return None
        return joined([category(text or "") for text in texts]) if texts else ""


def _check(settings: Any) -> None:
    for key in ("text", "entities", "default_label"):
        if getattr(settings, key) not in (None, ()):
            raise ValueError(f"`{key}` does not go with `period`, under which a row is a period")
    if settings.aggregate and settings.label_timeout:
        raise ValueError(
            "`aggregate` does not go with `label_timeout`: send each row with its label"
        )
    ids = {*settings.fields_of("id")} - {*settings.series}
    if len(settings.fields_of("number")) > MOST_NUMBERS or len(ids) > MOST_IDS:
        raise ValueError(f"`period` takes up to {MOST_NUMBERS} numbers and {MOST_IDS} categories")
    if (settings.horizon or 0) * len(settings.quantiles) > _MOST_PUBLISHED // 2:
        raise ValueError(
            f"`horizon` times the `quantiles` must be at most {_MOST_PUBLISHED // 2:,}"
        )
