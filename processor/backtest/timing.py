"""When the labels of a table come, and the settings that a live stream needs for that."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from processor.backtest.problem import Keys
from producers import durations
from producers.errors import DriftlineError
from producers.tables import Table, TableOptions
from producers.tables.moments import TimeColumns, are_filled
from producers.tables.order import timed_chunks
from producers.tables.time_columns import times_in

_DAY = 86_400


class Lateness(NamedTuple):
    """What the user says of a table's labels, beside its column of `label_time`."""

    rows: int = 0
    seconds: float | None = None
    timeout: float | None = None
    default_label: Any = None

    @classmethod
    def of(cls, delay: str | None, timeout: str | None, default_label: Any) -> "Lateness":
        """From the options of `evaluate`."""
        is_in_rows = (delay or "0").strip().isdecimal()
        if delay and not is_in_rows and not delay.strip()[-1:].isalpha():
            raise DriftlineError(
                f"--delay {delay!r} is neither a count of rows nor a time, such as 7d"
            )
        return cls(
            int(delay or 0) if is_in_rows else 0,
            None if is_in_rows else durations.of_flag("--delay", delay or ""),
            None if timeout is None else durations.of_flag("--label-timeout", timeout),
            default_label,
        )


@dataclass(frozen=True)
class Timing:
    """With neither `seconds` nor a `column`, each label comes so many `rows` after its own."""

    rows: int = 0
    seconds: float | None = None
    column: TimeColumns | None = None
    is_assumed: bool = False  # whether `seconds` is the timeout, for want of anything better
    has_silence: bool = False  # whether the `column` has gaps
    span: float = 0.0  # the most seconds that the `rows` take

    @property
    def is_in_time(self) -> bool:
        return self.seconds is not None or self.column is not None

    def moments(self, table: Table) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """By chunk, the milliseconds at which its rows and their labels come. NaN is never."""
        first = next(
            (m[np.isfinite(m)][0] for _, m in timed_chunks(table) if np.isfinite(m).any()), 0
        )
        for chunk, seconds in timed_chunks(table):
            seconds = np.where(np.isfinite(seconds), seconds, first)
            labelled = self.column.read(chunk) if self.column else seconds + (self.seconds or 0)
            yield np.round(1000 * seconds), np.round(1000 * np.maximum(labelled, seconds))


def timing_of(
    table: Table, options: TableOptions, keys: Keys, late: Lateness
) -> tuple[Timing, Keys, list[str]]:
    """With the keys to add, and notes."""
    told = {"label_timeout": late.timeout, "default_label": late.default_label}
    keys, notes = keys | {key: value for key, value in told.items() if value is not None}, []
    timeout = durations.seconds(keys.get("label_timeout"))
    if options.label_time and (late.rows or late.seconds):
        raise DriftlineError("--label-time and --delay both say when labels come; choose one")
    if "default_label" in keys and not timeout:
        raise DriftlineError("--default-label needs --label-timeout, after which it applies")
    if (options.label_time or late.seconds) and not table.clock:
        flag = "--label-time" if options.label_time else "a --delay with a unit"
        raise DriftlineError(f"{flag} needs each row's own time; name its column with --time")

    if options.label_time:
        timing, longest = _from_column(table, times_in(table, options.label_time, options))
    elif late.rows and table.clock:
        longest = _longest_span(table, late.rows)
        timing = Timing(late.rows, span=longest)
    elif late.rows or late.seconds or not timeout:
        # Without the rows' times, a day is a start for the user to edit.
        timing, longest = Timing(late.rows, late.seconds), late.seconds or 0
    elif table.clock:
        timing, longest = Timing(seconds=timeout, is_assumed=True), 0
        notes.append(
            f"the table does not say when its labels came, so each is taken to come at the "
            f"timeout, {durations.written(timeout)} after its row; see --label-time and --delay"
        )
    else:
        timing, longest = Timing(), 0
        notes.append(
            "the table has no time, so each label is learned straight after its row. With labels "
            "that are late, a live stream will do worse; see --time, or --delay ROWS"
        )
    if not timeout and (timing.rows or timing.is_in_time):
        keys["label_timeout"] = durations.written(_DAY * max(1, math.ceil(2 * longest / _DAY)))
        if timing.is_in_time or 2 * longest > _DAY:
            notes.append(
                f"--label-timeout is taken to be {keys['label_timeout']}, twice the longest delay"
            )
    if late.seconds and timeout and late.seconds > timeout:
        raise DriftlineError(
            "--delay is longer than the label timeout, so every label would be too late"
        )
    return timing, keys, notes


def _longest_span(table: Table, rows: int) -> float:
    """The most seconds that pass while so many more rows come."""
    longest, times = 0.0, np.empty(0)
    for milliseconds, _ in Timing().moments(table):
        times = np.r_[times[-rows:], milliseconds / 1000]
        earlier = times[np.maximum(np.arange(len(times)) - rows, 0)]
        longest = (times - earlier).max(initial=longest)
    return longest


def _from_column(table: Table, column: TimeColumns) -> tuple[Timing, float]:
    """With the longest delay in seconds. A date alone may lie some hours before its row's time."""
    (name,), longest, has_silence = column.names, 0.0, False
    for chunk, seconds in timed_chunks(table):
        labelled, text = column.read(chunk), chunk[name]
        faults = {
            "which is no time. Correct it, or use --missing if it marks a gap": np.isnan(labelled)
            & are_filled(text, column.gaps),
            "over a day before the time of its row": labelled < seconds - _DAY,
        }
        for fault, rows in faults.items():
            for row in np.flatnonzero(rows)[:1].tolist():
                raise DriftlineError(
                    f"{table.path}: column {name!r} has {text[row].as_py()[:60]!r}, {fault}"
                )
        delays = (labelled - seconds)[np.isfinite(labelled - seconds)]
        longest, has_silence = delays.max(initial=longest), has_silence or len(delays) < len(text)
    return Timing(column=column, has_silence=has_silence), longest
