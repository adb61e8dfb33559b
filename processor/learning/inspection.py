"""What a model has learned, in more detail than a report has room for."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from processor.learning.model import Model

_Rows = Float[np.ndarray, "rows width"]
_Curves = Float[np.ndarray, "outputs stops"]
_MOST_SHAPES, _MOST_CURVES = 24, 8
_ROWS, _STOPS = 16, 16  # that a shape averages over, and along a number
_GROUPS = 10
_DAY, _WEEK = 86_400, 7 * 86_400


class _Cycle(NamedTuple):
    name: str
    unit: float  # seconds
    first: float  # the unit in which 1970 began
    names: list[str]
    stride: float  # A time moves by multiples of this, and so keeps its place in shorter cycles.


_CALENDAR = (
    _Cycle("time of day", 3600, 0, [f"{hour}:00" for hour in range(24)], 3600),
    _Cycle("weekday", _DAY, 3, ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], _DAY),
    _Cycle(
        "time of year",
        365.2425 * _DAY / 12,
        2 / 30,  # so that the first of a month never falls in the month before
        ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
        _WEEK,
    ),
)


def inspection(model: Model) -> dict[str, Any]:
    program, summary = model.blueprint.program, model.summary()
    state, posterior = program.tree(model.state), summary["posterior"]
    columns = (posterior[part] or () for part in ("names", "mean", "std"))
    # Streams of one shape share a program, whose estimator has the names of the first of them.
    effects = model.blueprint.parts.estimator.effects(state.learner)
    # A linear model's shapes are its coefficients.
    is_linear = posterior["names"] is not None
    return {
        "step": summary["step"],
        "coefficients": list(zip(*columns, strict=True)),
        "effects": effects,
        "shapes": [] if is_linear else [*islice(_shapes(model, effects), _MOST_SHAPES)],
        "calibration": _calibration(state.totals) if summary["thresholds"] else None,
        "thresholds": summary["thresholds"],
    }


def _calibration(totals: Any) -> list[tuple[float, float]]:
    """The mean forecast and the share of positives, in equal groups of all rows by forecast."""
    forecast, negatives, positives = (np.asarray(part[-1]) for part in totals.bins)
    rows = negatives + positives
    if rows.sum() < _GROUPS:
        return []
    ends, cuts = np.append(0, rows.cumsum()), np.linspace(0, rows.sum(), _GROUPS + 1)
    sums = (np.interp(cuts, ends, np.append(0, s.cumsum())) for s in (forecast * rows, positives))
    return list(zip(*((np.diff(each) / cuts[1]).tolist() for each in sums), strict=True))


def _shapes(model: Model, effects: list[tuple[str, float, float]]) -> Iterator[dict[str, Any]]:
    """Partial dependence: the mean forecast for usual rows, as one field alone takes each value."""
    task, usual = model.blueprint.parts.task, _usual_rows(model)
    sizes = dict[str, float]()
    for name, size, _ in effects:
        for field in (name.partition(":")[2] if task.actions else name).split(" × "):
            sizes[field] = sizes.get(field, 0) + size**2
    if not (ways := sorted(_ways(model, usual), key=lambda way: -sizes.get(way[0], 0))):
        return
    some, means = usual[np.linspace(0, len(usual) - 1, _ROWS).astype(int)], _means(model, usual)
    for name, stops, vary in ways:
        expected = _expected(model, np.concatenate([vary(some, at) for at in range(len(stops))]))
        curves = expected.reshape(len(stops), _ROWS, -1).mean(1).T
        curves = _with_means(curves, _shares(usual, len(stops), vary), means)
        curves = curves.clip(0, 1) if task.classes else curves
        names = task.outputs or [f"chance of {task.classes[1]}" if task.classes else task.target]
        steepest = sorted(np.argsort(-np.ptp(curves, axis=1))[:_MOST_CURVES])
        yield {
            "name": name,
            "x": stops,
            "curves": [(names[n], curves[n].tolist()) for n in steepest],
        }


def _expected(model: Model, rows: _Rows) -> Float[np.ndarray, "rows outputs"]:
    blueprint = model.blueprint
    served = blueprint.program.served.unflatten(model.served(rows, 64))
    return blueprint.parts.task.expected(served.forecast)


def _means(model: Model, usual: _Rows) -> Float[np.ndarray, " outputs"]:
    """The mean forecast of the usual rows: as they were served, or else as they would be now."""
    program = model.blueprint.program
    served = program.estimator.usual_forecast(program.tree(model.state).learner)
    return _expected(model, usual).mean(0) if served is None else np.array([served])


def _shares(usual: _Rows, stops: int, vary: Any) -> Float[np.ndarray, " stops"]:
    """Of the usual rows that have the field, by the stop that is nearest to their value."""
    moves = np.array([np.nansum(np.abs(vary(usual, at) - usual), 1) for at in range(stops)])
    counts = np.bincount(moves.argmin(0)[np.ptp(moves, axis=0) > 0], minlength=stops)
    return counts / counts.sum() if counts.any() else np.full(stops, 1 / stops)


def _with_means(
    curves: _Curves, shares: Float[np.ndarray, " stops"], means: Float[np.ndarray, " outputs"]
) -> _Curves:
    """A few rows tell a curve's shape but not its height, since they miss the rare large forecasts,
    and are all forecast from their series' latest labels. A positive curve is to stay positive."""
    pairs = zip(curves, curves @ shares, means, strict=True)
    return np.array(
        [c * mean / own if min(*c, mean) > 0 else c + mean - own for c, own, mean in pairs]
    )


def _usual_rows(model: Model) -> _Rows:
    """What the estimator does not remember is missing."""
    blueprint, kinds = model.blueprint, model.blueprint.parts.features.values()
    blank = tuple(kind.read([[None] * len(kind.fields)])[0] for kind in kinds)
    known = blueprint.program.estimator.usual_rows(blueprint.program.tree(model.state).learner)
    rows = blueprint.featurize([blank], [model.memory]).repeat(len(known), axis=0)
    rows[:, : known.shape[1]] = known
    return rows


def _ways(model: Model, rows: _Rows) -> Iterator[tuple[str, list[Any], Any]]:
    """Each field that has had several values: its name, those, and what gives rows the nth."""
    first = 0
    kinds, widths = model.blueprint.parts.features.items(), model.blueprint.widths
    for (name, kind), width in zip(kinds, widths, strict=True):
        for column, field in enumerate(kind.fields if name == "number" else (), start=first):
            if len(seen := rows[~np.isnan(rows[:, column]), column]) and np.ptp(seen):
                stops = np.unique(
                    np.quantile(seen, np.linspace(0.02, 0.98, _STOPS), method="nearest")
                )
                stops = stops if len(stops) > 1 else np.array([seen.min(), seen.max()])
                yield field, stops.tolist(), lambda x, n, c=column, s=stops: _with(x, c, s[n])
        for cycle in _CALENDAR if name == "time" else ():
            places = _place(cycle, rows[:, first])
            if len(seen := np.unique(places[~np.isnan(places)]).astype(int)) > 1:
                names = [cycle.names[place] for place in seen]
                yield (
                    cycle.name,
                    names,
                    lambda x, n, c=cycle, s=seen, at=first: _moved(x, at, c, s[n]),
                )
        first += width


def _with(rows: _Rows, column: int, values: Any) -> _Rows:
    rows = rows.copy()
    rows[:, column] = values
    return rows


def _place(cycle: _Cycle, seconds: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    return np.floor(seconds / cycle.unit + cycle.first) % len(cycle.names)


def _moved(rows: _Rows, column: int, cycle: _Cycle, place: int) -> _Rows:
    """To an ordinary day, and no holiday."""
    strides = np.round((place - _place(cycle, rows[:, column])) * cycle.unit / cycle.stride)
    return _with(_with(rows, column, rows[:, column] + strides * cycle.stride), column + 1, 0)
