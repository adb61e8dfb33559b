"""How the forecasts that were published for one series compare with the values that came."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from processor.learning.series.timeline import Published, Series
from processor.periods import Calendar, Place

_Column = Float[np.ndarray, " pairs"]


class Pairs(NamedTuple):
    """Each step of each forecast whose value is known, and is known to seasonal naive."""

    steps: Int[np.ndarray, " pairs"]  # ahead
    ago: Int[np.ndarray, " pairs"]  # periods before the newest value
    errors: _Column  # the mean less the value
    naive_errors: _Column
    is_inside: _Column  # the 90% interval


class Scores(NamedTuple):
    periods: int
    mae: float
    naive_mae: float
    bias: float
    coverage: float
    mase: float | None  # None for a series that had never changed
    bias_sigmas: float  # how many standard errors the bias is from 0


def steps_of(forecast: Published) -> Float[np.ndarray, "steps 3"]:
    """Each one's mean, lower bound and upper bound."""
    return np.frombuffer(forecast.steps, np.float32).reshape(-1, 3)


def origin_of(forecast: Published, series: Series, calendar: Calendar) -> Place:
    assert series.known
    return calendar.later(series.known, forecast.origin - series.known.number)


def pairs_of(
    series: Series, forecasts: Sequence[Published], calendar: Calendar, season: int
) -> Pairs | None:
    if not (forecasts and series.known):
        return None
    paths = [steps_of(each) for each in forecasts]
    origins = tuple(origin_of(each, series, calendar) for each in forecasts)
    steps, slots = _steps_and_slots(calendar, origins, tuple(map(len, paths)))
    values, ago = np.frombuffer(series.window.values + _MISSING), series.window.newest - slots

    def value(periods_ago: Any) -> _Column:
        return values[np.where(periods_ago < 0, -1, np.minimum(periods_ago, len(values) - 1))]

    # As in a report's `horizons`: the last cycle's value, or without it the origin's.
    actual, seasonal = value(ago), value(ago + -(-steps // season) * season)
    naive_errors = np.where(np.isnan(seasonal), value(ago + steps), seasonal) - actual
    mean, lower, upper = np.concatenate(paths).T
    pairs = steps, ago, mean - actual, naive_errors, (lower <= actual) & (actual <= upper)
    is_known = ~np.isnan(naive_errors)
    return Pairs(*(column[is_known] for column in pairs)) if is_known.any() else None


def scores_of(pairs: Pairs, series: Series, season: int) -> Scores:
    """Forecasts of one period err alike, so for the bias each period counts once."""
    counts = np.bincount(pairs.ago)
    by_period = np.bincount(pairs.ago, pairs.errors)[counts > 0] / counts[counts > 0]
    mae, bias = float(np.abs(pairs.errors).mean()), float(by_period.mean())
    values = np.frombuffer(series.window.values)
    scale = _usual_change(values[len(counts) :], season) or _usual_change(values, season)
    spread = max(float(by_period.std()), scale / 2**0.5)
    return Scores(
        periods=len(by_period),
        mae=mae,
        naive_mae=float(np.abs(pairs.naive_errors).mean()),
        bias=bias,
        coverage=float(pairs.is_inside.mean()),
        mase=mae / scale if scale else None,
        bias_sigmas=abs(bias) * len(by_period) ** 0.5 / spread if scale else 0.0,
    )


def by_steps_ahead(pairs: Pairs) -> dict[str, tuple[float, ...]]:
    """In the form of a `Panel`'s scores: for the steps 1, 2 to 3, 4 to 7 and so on."""
    firsts = 2 ** np.log2(pairs.steps).astype(int)
    columns = np.abs(pairs.errors), np.abs(pairs.naive_errors), pairs.errors, pairs.is_inside
    return {
        str(first): (int(rows), *(float(column[firsts == first].mean()) for column in columns))
        for first, rows in zip(*np.unique(firsts, return_counts=True), strict=True)
    }


_MISSING = np.float64("nan").tobytes()


def _usual_change(values: Float[np.ndarray, " values"], season: int) -> float:
    """From one cycle to the next. It is 0 where there are too few values to tell."""
    changes = np.abs(values[season:] - values[:-season])
    changes = changes[~np.isnan(changes)]
    return float(changes.mean()) if len(changes) >= 4 else 0.0


@lru_cache(maxsize=64)  # The series of a panel share their origins.
def _steps_and_slots(
    calendar: Calendar, origins: tuple[Place, ...], lengths: tuple[int, ...]
) -> tuple[Int[np.ndarray, " steps"], Int[np.ndarray, " steps"]]:
    ahead = map(calendar.ahead, origins, lengths)
    slots = np.array([place.slot for places in ahead for place in places])
    return np.concatenate([np.arange(1, length + 1) for length in lengths]), slots
