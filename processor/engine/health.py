"""Input health: whether a stream's features still look as they did.

A renamed field or a respelled category is no error. The model just gets worse, and with late labels
its scores say so weeks later. So the rows are also watched as they come, in windows of 100. Each
measure of the *recent* two windows is compared with what was *usual* in those before them:

    missing   the share of rows without the feature
    unseen    the share of its values that no earlier window had; for text, of its words
    shift     how far a number, the mix of a category's values, or the forecasts have moved

A warning needs a change that is large beside the measure's own ups and downs, so ids that are
always partly new, and numbers with seasons, pass in silence. After one, the gauge keeps its old
reference for a while, and then the change is the new normal.

Nothing here is stored or reaches an output. A process starts afresh, from its own first rows.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import islice
from operator import itemgetter
from typing import NamedTuple, final

import numpy as np
from jaxtyping import Bool, Float, Int

from processor.engine.gaps import Gaps
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Inputs

WINDOW = 100  # rows
_RECENT = 2  # windows
_HOLD = 50  # windows for which a gauge keeps its reference after a warning
_GENERATION = 500  # windows; what is usual goes back over one or two of these
_SIGMAS = 5.0
_LEAST_RISE = 0.05  # of a share
_MOST_SHIFT = 1000.0  # which is what a constant has moved by, once it has
_LARGEST = 1e150  # its square is finite

_Table = Float[np.ndarray, "rows columns"]
_Each = Float[np.ndarray, " columns"]
_Flags = Bool[np.ndarray, " columns"]


class Sign(Enum):
    """What a warning says of a feature."""

    ABSENT = f"is in none of the first {WINDOW} events. Check its name in the settings."
    MISSING = "is missing from {:.0%} of recent events, where {:.0%} is usual. Was it renamed?"
    UNSEEN = (
        "has values never seen before in {:.0%} of recent events, where {:.0%} is usual. "
        "Has their spelling changed?"
    )
    SHIFT = (
        "has moved from a mean of {:.4g} to {:.4g}, by {:,.0f} standard deviations. "
        "Has its unit changed, or does some value belong in `missing`?"
    )


class Readings(NamedTuple):
    """By feature. NaN is for what is not known yet, or does not apply to its kind."""

    missing: _Each
    unseen: _Each
    shift: _Each
    forecast_shift: float


@final
class _Measure:
    """A quantity in each column: its `recent` mean, and its `usual` mean and `variance`.

    Two generations of moments are kept, and the younger takes over in time, so that even an absurd
    stretch of values is forgotten.
    """

    def __init__(self, columns: int) -> None:
        self._windows: deque[tuple[_Each, _Each, _Each | float]] = deque()
        self._moments, self._age = np.zeros((3, 2, columns)), 0
        self.rows, self.usual, self.variance = self._moments[:, 0]  # views of the elder
        self.recent_rows = self.recent = np.zeros(columns)

    def add(self, rows: _Each, mean: _Each, variance: _Each | float = 0.0) -> None:
        """A window. Without its own `variance`, what is left is that between windows."""
        self._windows.append((rows, mean, variance))
        if len(self._windows) > _RECENT:
            self._absorb(*self._windows.popleft())
        self.recent_rows = np.add.reduce([window[0] for window in self._windows])
        total = np.add.reduce([window[0] * window[1] for window in self._windows])
        self.recent = total / np.maximum(self.recent_rows, 1)

    @property
    def is_known(self) -> _Flags:
        return (self.rows >= WINDOW / 2) & (self.recent_rows >= WINDOW / 2)

    def share_has_risen(self) -> _Flags:
        rise = self.recent - self.usual
        if not (risen := rise > _LEAST_RISE).any():
            return risen
        share = self.usual + rise / 2
        chance = share * (1 - share) * (1 / self.recent_rows.clip(1) + 1 / self.rows.clip(1))
        return risen & self.is_known & (rise**2 > _SIGMAS**2 * np.maximum(chance, self.variance))

    def _absorb(self, rows: _Each, mean: _Each, variance: _Each | float) -> None:
        counts, means, variances = self._moments
        counts += rows
        share, step = rows / np.maximum(counts, 1), mean - means
        means += share * step
        variances += share * ((1 - share) * step**2 + variance - variances)
        self._age += 1
        if self._age % _GENERATION == 0:
            self._moments[:, 0], self._moments[:, 1] = self._moments[:, 1], 0


@final
class _Episodes:
    """A sign that shows is one warning, however many windows it then lasts."""

    def __init__(self, columns: int) -> None:
        self._left = np.zeros(columns, int)
        self.are_on = self._left > 0

    def begin(self, shows: _Flags) -> _Flags:
        begun = shows & ~self.are_on
        self._left = np.where(begun, _HOLD, self._left - self.are_on)
        self.are_on = self._left > 0
        return begun


@final
class _Amounts:
    """Columns of numbers. Their `shift` is in usual standard deviations."""

    def __init__(self, columns: int) -> None:
        self.values, self._ties = _Measure(columns), _Measure(columns)
        self._episodes, self._reference = _Episodes(columns), np.zeros((2, columns))
        self.shift = np.full(columns, math.nan)

    def add(self, table: _Table) -> _Flags:
        """Says which have now moved too far."""
        values, ordered = self.values, np.sort(table, axis=0)  # gaps go last
        rows = len(table) - np.isnan(table).sum(axis=0)
        places = np.multiply.outer((0.05, 0.25, 0.75, 0.95), rows - 1).round().astype(int)
        low, lower, upper, high = np.take_along_axis(ordered, places, axis=0)
        # A few wild values are no shift, and must not hide one.
        tamed = table.clip(low, high).clip(-_LARGEST, _LARGEST)
        mean = np.nansum(tamed, axis=0) / np.maximum(rows, 1)
        values.add(rows, mean, np.nansum((tamed - mean) ** 2, axis=0) / np.maximum(rows, 1))
        self._ties.add(rows, lower == upper)

        now = values.usual, np.sqrt(values.variance) + 1e-9 * abs(values.usual) + 1 / _LARGEST
        self._reference = usual, spread = np.where(self._episodes.are_on, self._reference, now)
        shift = np.minimum(abs(values.recent - usual) / spread, _MOST_SHIFT)
        self.shift = np.where(values.is_known, shift, math.nan)
        # A short past has not shown its range, and nor has one that mostly stood still, like rain.
        far = _SIGMAS * (1 + 5 * WINDOW / np.maximum(values.rows, 1))
        return self._episodes.begin((self.shift > far) & (self._ties.usual < 0.5))


@final
class _Codes:
    """Columns of hashed values. Their `shift` is the largest change in a value's share."""

    groups = 32  # into which the values are hashed for that
    most_values = 200_000  # that are remembered, over all columns

    def __init__(self, columns: int) -> None:
        self.new, self._mix = _Measure(columns), _Measure(columns * self.groups)
        self._runs, self._episodes, self._window = _Measure(columns), _Episodes(columns), 0
        self._room = max(self.most_values // max(columns, 1), 2 * WINDOW)
        # The window in which each value was first seen, with the longest unused first.
        self._firsts: list[dict[float, int]] = [{} for _ in range(columns)]
        self._new_since = np.ones(columns)
        self.unseen = self.shift = np.full(columns, math.nan)

    def add(self, table: _Table) -> _Flags:
        """Says which now have too many new values."""
        present = ~np.isnan(table)
        rows = present.sum(axis=0)
        each = 1 / np.maximum(rows, 1)
        firsts = np.array(list(map(self._look_up, self._firsts, table.T.tolist()))).T
        since = max(1, self._window - _RECENT + 1)
        self.new.add(rows * (self._window >= _RECENT), (firsts >= since).sum(axis=0) * each)
        self._new_since = np.where(self._episodes.are_on, self._new_since, since)
        unseen = (firsts >= self._new_since).sum(axis=0) * each
        self.unseen = np.where(rows * self._window > 0, unseen, math.nan)
        self._window += 1

        mix, by_column = self._mix, (len(rows), self.groups)
        cells = table % self.groups + self.groups * np.arange(len(rows))
        counts = np.bincount(cells[present].astype(int), minlength=len(mix.usual))
        mix.add(rows.repeat(self.groups), counts * each.repeat(self.groups))
        shift = np.where(mix.is_known, abs(mix.recent - mix.usual), math.nan)
        self.shift = shift.reshape(by_column).max(axis=1)
        # Where values come in long runs, as months do, the next one is bound to be new.
        self._runs.add(rows, counts.reshape(by_column).max(axis=1) == rows)
        return self._episodes.begin(self.new.share_has_risen() & (self._runs.usual < 0.5))

    def _look_up(self, firsts: dict[float, int], codes: list[float]) -> list[int]:
        """When each was first seen, or -1 for a gap."""
        for code in dict.fromkeys(codes):
            if code == code:
                firsts[code] = firsts.pop(code, self._window)
        found = [firsts.get(code, -1) for code in codes]
        if len(firsts) > self._room:
            for code in list(islice(firsts, len(firsts) - self._room * 9 // 10)):
                del firsts[code]
        return found


@final
class Health:
    """Of one stream, over all its models. Other threads may read `readings` and `warned`."""

    seconds_between_warnings, most_warnings = 600.0, 10
    # A window costs as much as learning some dozen rows. So once a stream is past its first rows,
    # a random sample stands for large calls. Where events trickle in, all of them are watched.
    first_rows, rows_a_call = 5000, 4
    least_sample = 24  # rows, which the calls save up for
    least_labels = 10  # behind a forecast, for it to say more of the row than of the prior

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._kinds = [kind for kind in blueprint.parts.features.values() if not kind.is_annotation]
        columns = [(name, kind.watched_as) for kind in self._kinds for name in kind.watched_fields]
        # A field may be of several kinds, and is watched as the first.
        places = {name: at for at, (name, _) in reversed(list(enumerate(columns)))}
        self._columns = np.array(sorted(places.values()))
        self.features = [columns[at][0] for at in self._columns]
        ways = np.array([columns[at][1] for at in self._columns])
        self._amounts_at, self._codes_at = (np.flatnonzero(ways == w) for w in ("amounts", "codes"))
        self.warned = np.zeros(len(self.features), int)
        self._untold: dict[tuple[Sign, str], str] = {}
        self._told: set[tuple[Sign, str]] = set()
        self._told_since, self._random = -math.inf, np.random.default_rng(0)
        self.gaps, self._has_told_of_gaps = Gaps(), False
        self.start_afresh()

    def start_afresh(self) -> None:
        """Other partitions have other keys, whose values would all look like a change."""
        count, task = len(self.features), self._blueprint.parts.task
        self._inputs: list[Inputs] = []
        self._served: list[_Table] = []
        self._rows, self._windows, self._owed = 0, 0, 0.0
        self._missing, self._gap_episodes = _Measure(count), _Episodes(count)
        self._codes = _Codes(len(self._codes_at))
        # The forecasts follow the features' columns.
        self._amounts = _Amounts(len(self._amounts_at) + (len(task.outputs) or 1))
        unknown = np.full(count, math.nan)
        self.readings = Readings(unknown, unknown, unknown, math.nan)

    def watch(
        self, rows: Sequence[Inputs], forecasts: _Table, chosen: Int[np.ndarray, " n"]
    ) -> None:
        self._rows += len(chosen)
        if self._rows > self.first_rows and len(chosen) > self.rows_a_call:
            self._owed += max(len(chosen) * (self.first_rows / self._rows) ** 2, self.rows_a_call)
            if self._owed < min(self.least_sample, len(chosen)):
                return
            chosen = chosen[self._random.random(len(chosen)) < self._owed / len(chosen)]
            self._owed = 0.0
        self._inputs += map(rows.__getitem__, chosen.tolist())
        if len(chosen):
            self._served.append(forecasts[chosen])
        if whole := len(self._inputs) // WINDOW * WINDOW:
            inputs, served = self._inputs, np.concatenate(self._served)
            self._inputs, self._served = inputs[whole:], [served[whole:]]
            with np.errstate(all="ignore"):
                for at in range(0, whole, WINDOW):
                    self._close_window(inputs[at : at + WINDOW], served[at : at + WINDOW])

    def warnings(self, now: float) -> Iterator[str]:
        """Those not yet told, by a clock in seconds: a few in each period, and none twice."""
        if not self._has_told_of_gaps and (gaps := self.gaps.warning):
            self._has_told_of_gaps = True
            yield f"{gaps}."
        if not self._untold:
            return
        if now - self._told_since >= self.seconds_between_warnings:
            self._told, self._told_since = set(), now
        untold, self._untold = self._untold, {}
        news = [about for about in untold if about not in self._told]
        if (room := self.most_warnings - len(self._told)) >= 0:
            yield from (untold[about] for about in news[:room])
            if rest := [name for _, name in news[room:]]:
                names = ", ".join(map(repr, rest[:5])) + ", …" * (len(rest) > 5)
                yield (
                    f"{len(rest):,} more warning(s), about {names}. "
                    "For some minutes, further ones are only counted."
                )
        self._told.update(news)

    def _close_window(self, inputs: Sequence[Inputs], served: _Table) -> None:
        by_kind = enumerate(self._kinds)
        table = np.hstack([kind.watched([*map(itemgetter(at), inputs)]) for at, kind in by_kind])
        table, count = table[:, self._columns], len(self._amounts_at)
        missing, amounts, codes = self._missing, self._amounts, self._codes
        missing.add(np.full(len(self.features), WINDOW), np.isnan(table).sum(axis=0) / WINDOW)
        moved = amounts.add(np.hstack([table[:, self._amounts_at], self._forecasts(served)]))
        unseen, shift = np.full((2, len(self.features)), math.nan)
        shift[self._amounts_at] = amounts.shift[:count]
        renewed = np.zeros(0, bool)
        if len(self._codes_at):
            renewed = codes.add(table[:, self._codes_at])
            unseen[self._codes_at], shift[self._codes_at] = codes.unseen, codes.shift
        self.readings = Readings(missing.recent, unseen, shift, float(amounts.shift[count:].max()))

        self._windows += 1
        for at in np.flatnonzero(missing.recent == 1).tolist() if self._windows == 1 else ():
            self._warn(Sign.ABSENT, at)
        for at in np.flatnonzero(self._gap_episodes.begin(missing.share_has_risen())).tolist():
            self._warn(Sign.MISSING, at, missing.recent[at], missing.usual[at])
        for at in np.flatnonzero(renewed).tolist():
            self._warn(Sign.UNSEEN, self._codes_at[at], codes.new.recent[at], codes.new.usual[at])
        # Forecasts swing with the labels and as the model learns, so they alone are no sign.
        for at in np.flatnonzero(moved[:count]).tolist():
            means = amounts.values.usual[at], amounts.values.recent[at]
            self._warn(Sign.SHIFT, self._amounts_at[at], *means, amounts.shift[at])

    def _forecasts(self, served: _Table) -> _Table:
        forecast, _, labels, *_ = self._blueprint.program.served.unflatten(served)
        expected = self._blueprint.parts.task.expected(forecast)
        return np.where((labels >= self.least_labels)[:, None], expected, math.nan)

    def _warn(self, sign: Sign, at: int, *figures: float) -> None:
        self.warned[at] += 1
        text = f"feature {self.features[at]!r} {sign.value.format(*figures)}"
        if not math.isnan(shift := self.readings.forecast_shift):
            text += f" The forecasts have moved by {shift:,.1f} standard deviations."
        self._untold[sign, self.features[at]] = text
