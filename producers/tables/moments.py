"""Whole columns of times as numbers that sort, with NaN for a cell that holds no time."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from producers.tables import cells, times
from producers.tables.table import Cells
from producers.times import TimeError, form_of, read_time
from producers.values import code, tidy

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?(?: ?([ap])m)?", re.IGNORECASE)


@dataclass(frozen=True)
class TimeColumns:
    """The columns that place a row in time. Dates and epochs give seconds since 1970."""

    parts: tuple[str, ...]  # several only for periods, the longest first
    form: Literal["dates", "dates with zone names", "epochs", "periods"]
    gaps: frozenset[str]  # the user's marks
    date_order: str | None = None
    within_day: tuple[tuple[str, int], ...] = ()  # beside a date, with the seconds in its unit

    @property
    def names(self) -> list[str]:
        return [*self.parts, *(name for name, _ in self.within_day)]

    def read(self, chunk: Cells) -> np.ndarray:
        moments = self._read(chunk[self.parts[0]])
        for name in self.parts[1:]:
            moments = 1000 * moments + self._read(chunk[name])
        for name, unit in self.within_day:
            moments = moments + np.nan_to_num(times_of_day(chunk[name], unit))
        return moments

    def _read(self, text: pa.StringArray) -> np.ndarray:
        if self.form == "dates":
            moments = _dates(text, self.date_order)
        elif self.form == "dates with zone names":
            moments = _dates(without_zone_names(text), self.date_order)
        else:
            moments = _epochs(numbers(text)) if self.form == "epochs" else numbers(text)
        return np.where(are_filled(text, self.gaps), moments, np.nan) if self.gaps else moments


def are_filled(text: pa.StringArray, gaps: frozenset[str]) -> np.ndarray:
    marks = pa.array(cells.NUMBER_GAPS | gaps)
    return ~np.asarray(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(text)), marks))


def numbers(text: pa.StringArray) -> np.ndarray:
    with suppress(pa.ArrowInvalid):
        return _without_blanks(text).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return _each(text, lambda cell: next(iter(cells.readings(cell).values()), math.nan))


def times_of_day(text: pa.StringArray, unit: int) -> np.ndarray:
    """The seconds since midnight of a clock's times, or of so many hours or minutes."""
    return _each(text, _clock) if unit == 1 else numbers(text) * unit


def without_zone_names(text: pa.StringArray) -> pa.StringArray:
    """A name such as CST gives no instant, but the wall clock beside it still orders the rows."""
    return pc.replace_substring_regex(text, r"(:\d\d(?: [AP]M)?) [A-Z]{3,5}\b", r"\1")


def _without_blanks(text: pa.StringArray) -> pa.StringArray:
    return pc.if_else(pc.equal(text, ""), None, text)


def _each(text: pa.StringArray, read: Callable[[str], float]) -> np.ndarray:
    encoded = text.dictionary_encode()
    values = np.array([read(tidy(cell)) for cell in encoded.dictionary.to_pylist()], float)
    return values[encoded.indices.to_numpy()]


def _epochs(counts: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(counts, return_inverse=True)
    ends = distinct[np.isfinite(distinct)].tolist()
    with suppress(TimeError):
        if (form := form_of(ends[:1] + ends[-1:])) in _PER_SECOND:
            return counts / _PER_SECOND[form]
    return np.array(list(map(_epoch, distinct.tolist())))[places]


def _epoch(count: float) -> float:
    with suppress(TimeError):
        return read_time(count).timestamp()
    return math.nan


def _dates(text: pa.StringArray, order: str | None) -> np.ndarray:
    """Arrow takes ISO 8601 at once, if all have offsets or none has."""
    for zone in (None, "UTC") if order is None else ():
        with suppress(pa.ArrowInvalid):
            stamps = _without_blanks(text).cast(pa.timestamp("us", zone)).cast(pa.int64())
            return stamps.to_numpy(zero_copy_only=False) / 1e6
    return _each(text, partial(_date, order=order))


def _date(cell: str, order: str | None) -> float:
    """dateutil is slow, so it reads each day once, and not again for each time of that day."""
    day, _, clock = cell.partition(" ")
    if math.isfinite(seconds := _clock(clock)) and math.isfinite(start := _parsed(day, order)):
        return start + seconds
    return _parsed(cell, order)


@lru_cache(4096)
def _parsed(cell: str, order: str | None) -> float:
    if not (written := times.iso(code(cell), order)):
        return math.nan
    moment = datetime.fromisoformat(written)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _clock(cell: str) -> float:
    if not (found := _CLOCK.fullmatch(cell)):
        return math.nan
    hour = int(found[1]) % 12 + 12 * (found[4] in "pP") if found[4] else int(found[1])
    return 3600 * hour + 60 * int(found[2]) + float(found[3] or 0)
