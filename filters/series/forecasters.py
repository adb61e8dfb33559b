"""Some dozens of simple forecasters, each a function of a series' latest values and nothing else.

    a level     the values' mean under fading weights, with or without a slope
    a season    the mean of the values at this place in earlier cycles, moved by how far the latest
                values lie from their own such means: by a difference, or by a ratio
    two seasons the short one, times the shape of the long one once the short is smoothed out of it
    the crowd's a level, times the season that all series share, or drawn a little towards theirs

Values are newest first, and NaN is a missing one. A season of which a series has no cycle yet is
the crowd's. The window is read once, and each step ahead then costs little.

A sharp yearly peak is too rare for errors to speak for it in the first years. So it is believed as
far as it stands out from its neighbours, and the other series had it too. A spike in the newest
value moves no level far until the next value bears it out.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from filters.arrays import Scalar, apply, computed_once, inner
from filters.loops import at, taken
from filters.series.cycles import Cycles

Steps = Int[Array, ""]
Forecasts = Float[Array, " forecasters"]
Window = Float[Array, " window"]

_LEVEL_RATES = np.array([1.0, 0.5, 0.2, 0.07, 0.02, 0.002])
_SLOPE_RATES, _DAMPING = np.array([0.15, 0.04, 0.008]), np.array([0.85, 0.95, 0.9999])
_SHIFT_RATES = np.array([1.0, 0.3, 0.1, 0.03])
_CYCLES_KEPT, _MOST_CYCLES = np.array([1e-3, 0.6, 0.93]), 32
_LEVEL_SPAN, _SPREAD_RATES = 256, np.array([0.03, 0.005])
# The largest value is cut short at so many times the next: more, once it may be last year's peak.
_WILD, _WILD_PEAK = 3.0, 10.0
_AROUND, _SHARP, _YOUNG_CYCLES = np.array([0, -3, -2, 2, 3]), 3.0, 3.0
_SPIKE = 4.0  # usual steps
_NEAR_ZERO, _LARGEST_RATIO = 0.05, 5.0
_PLAIN_NOISE = 0.3  # in squared levels, beyond which a season of few cycles is drawn to the level
_TINY = 1e-290


class Reading(NamedTuple):
    """What a window says."""

    ahead: Callable[[Steps], Forecasts]
    peak: Callable[[Steps], tuple[Scalar, Scalar]]  # its height, and the belief in it from 0 to 1
    rows: Scalar
    level: Scalar  # lately
    spread: Scalar  # the root mean square of its steps
    largest: Scalar  # in size
    is_signed: Bool[Array, ""]


class _Season(NamedTuple):
    """By how quickly old cycles fade. `sums` and `counts` are by place in the cycle."""

    sums: Float[Array, "fades cycle"]
    counts: Float[Array, "fades cycle"]
    earlier: Float[Array, "fades recent"]  # for each recent value, the mean of those before it
    is_paired: Float[Array, " recent"]


def biases(cycles: Cycles) -> Float[np.ndarray, " forecasters"]:
    """The logarithms of their first weights. Most patterns in a short series are chance, so those
    that average over many values start ahead."""
    steady = np.array([0.0, 0.5, 1.5, 2.0])  # by the rate of a shift
    levels = np.array([1.5, 1.0, 1.5, 2.0, 2.5, 3.0])
    seasons = [[fade + 1, *(fade + steady / 2)] for fade in (-1.0, -0.5, 0.0)]
    shapes, shifted = np.array(seasons)[:, 0], np.array(seasons)[:, 1:].ravel()
    of_a_cycle = np.concatenate([shapes, shifted, shifted])
    others = np.append(np.zeros(2 * len(steady) + 6), [2.0, 3.0])
    return np.concatenate(
        [levels, np.zeros(5), steady, *[of_a_cycle] * len(cycles.lengths), others]
    )


def cut_short(values: Array, largest: Scalar, times: Array | float = _WILD) -> Array:
    return jnp.where(largest > 0, jnp.clip(values, -times * largest, times * largest), values)


def read(cycles: Cycles, window: Window, crowd: Callable[[Array], Array], usual: Scalar) -> Reading:
    """`crowd` gives the shared season so many steps ahead, or behind. `usual` is its level."""
    has, values = (~jnp.isnan(window)).astype(float), jnp.nan_to_num(window)
    sizes = jnp.abs(values)
    is_top = sizes == sizes.max()
    runner_up = jnp.where(is_top & (is_top.sum() == 1), 0.0, sizes).max()
    is_old = cycles.has_peaks & (np.arange(len(values)) >= cycles.lengths[-1] // 2)
    values, uncut = (
        computed_once(cut_short(values, runner_up, jnp.asarray(times)))
        for times in (_WILD, np.where(is_old, _WILD_PEAK, _WILD))
    )
    is_signed = values.min() < 0

    span, recent = min(_LEVEL_SPAN, cycles.window), cycles.recent
    are_steps = has[1:span] * has[: span - 1] * _fading(_SPREAD_RATES, span - 1)
    newest = _newest_without_spike(values[:span], has[:span], are_steps[0])
    calm = jnp.where(np.arange(len(values)) == 0, newest, values)
    levels, trended = _levels(calm[:span], has[:span])
    lately, always = _mean(are_steps, jnp.diff(values[:span]) ** 2)
    # A sparse series has not grown calm for having had no sale lately.
    spread = jnp.sqrt(jnp.where(levels[2] ** 2 < always, always, lately))
    noise = jnp.clip(spread**2 / (2 * levels[3] ** 2 + _TINY) - _PLAIN_NOISE, 0.0, 1e3) * ~is_signed
    chance = spread * jnp.array([0.3, 1 / jnp.sqrt(has.sum() + 1)])
    drawn = jnp.clip(usual, levels[2::3] - chance, levels[2::3] + chance)
    near_zero = _NEAR_ZERO * jnp.abs(levels[3]) + _TINY

    def moved(shape: Array, now: Array, then: Array) -> Array:
        ratio = jnp.clip((now + near_zero) / (then + near_zero), 1 / _LARGEST_RATIO, _LARGEST_RATIO)
        return jnp.where(is_signed, shape + now - then, (shape + near_zero) * ratio - near_zero)

    fading = _fading(_SHIFT_RATES, recent)
    shifts = fading * has[None, :recent]
    plain = _mean(shifts, calm[:recent])
    behind = _mean(shifts, crowd(-jnp.arange(recent)))
    seasons = [_season(values, has, length, recent) for length in cycles.lengths]
    pairs = [fading * season.is_paired[None] for season in seasons]
    nows = [_mean(each, values[:recent])[None] for each in pairs]
    thens = [
        inner(season.earlier, each) / (each.sum(1)[None] + _TINY)
        for season, each in zip(seasons, pairs, strict=True)
    ]
    short, long = cycles.lengths[0], cycles.lengths[-1]
    width = short if short < long else 2 * (long // 24) + 3
    smoothing = _smoothed(fading, width if short < long else 1) * seasons[-1].is_paired[None]
    a_cycle_ago = _mean(smoothing, seasons[-1].earlier[-1])
    drifts = _drifts(values, has, short)
    medians = _medians(values, has, short)
    median_then = _mean(pairs[0], jnp.nan_to_num(jnp.resize(medians, (recent,))))[2]
    around = [jnp.pad(a[-1], (0, 3 * width), mode="wrap") for a in seasons[-1][:2]]

    def ahead(steps: Steps) -> Forecasts:
        borrowed = plain * jnp.where(is_signed, 1.0, crowd(steps) / (behind + _TINY))
        parts, ratios = [levels, trended(steps), borrowed], []
        for length, season, now, then in zip(cycles.lengths, seasons, nows, thens, strict=True):
            place = -steps % length
            sums, counts = (lax.dynamic_slice_in_dim(a, place, 1, 1) for a in season[:2])
            own, trust = sums / (counts + _TINY), counts / (counts + noise + _TINY)
            shape = borrowed[-1] + trust * (own - borrowed[-1])
            trust *= season.is_paired.sum() > 0
            added, ratio = (
                borrowed[None] + trust * (each - borrowed[None])
                for each in (own + now - then, moved(own, now, then))
            )
            parts += [shape[:, 0], added.ravel(), ratio.ravel()]
            ratios.append(ratio)
        inside = ratios[0][-1] if short < long else plain
        for wide in (width, 3 * width):
            first = (-steps - wide // 2) % long
            sums, counts = (lax.dynamic_slice_in_dim(a, first, wide).sum() for a in around)
            both = moved(inside, sums / (counts + _TINY), a_cycle_ago)
            parts.append(jnp.where((counts > 0) & (smoothing.sum(1) > 0.01), both, borrowed))
        # A season carries the trend through one cycle, and these carry it on.
        passed = ((steps - 1) // short).astype(float)
        starts = jnp.stack([ratios[0][1, 1], ratios[0][1, 2], ratios[0][0, 3], parts[3][0]])
        parts.append(starts + drifts * (passed + np.array([0.0, 0.0, 0.0, 1.0])))
        median = at(medians, -steps % short)
        robust = jnp.stack([median, moved(median, nows[0][0, 2], median_then)])
        parts.append(jnp.where(jnp.isnan(robust), ratios[0][-1, 2], robust))
        forecasts = jnp.concatenate([*parts, drawn])
        return jnp.where(is_signed, forecasts, jnp.maximum(forecasts, 0.0))

    yearly = _season(uncut, has, long, recent)

    def peak(steps: Steps) -> tuple[Scalar, Scalar]:
        places = (-steps - _AROUND) % long
        sums, counts = (taken(a[1], places) for a in yearly[:2])
        (own, *_), others = sums / (counts + _TINY), sums[1:].sum() / (counts[1:].sum() + _TINY)
        theirs = crowd(steps + _AROUND)
        # The crowd has had this value as it was cut short.
        lift = jnp.minimum((own + near_zero) / (others + near_zero), _WILD) - 1
        shared = jnp.clip((theirs[0] / (theirs[1:].mean() + _TINY) - 1) / (lift + _TINY), 0.0, 1.0)
        sharp = jnp.minimum((own - others) / (_SHARP * spread + _TINY), 10.0) ** 4
        youth = jnp.clip(_YOUNG_CYCLES + 1 - has.sum() / long, 0.0, 1.0)
        is_peak = (counts[0] > 0) & (others > 0) & (lift > 0) & ~is_signed
        is_paired = seasons[-1].is_paired.sum() > 0
        height = jnp.where(is_paired, moved(own, nows[-1][0, 2], thens[-1][1, 2]), own)
        return height, jnp.where(is_peak, youth * shared * sharp / (1 + sharp), 0.0)

    return Reading(ahead, peak, has.sum(), levels[2], spread, jnp.abs(values).max(), is_signed)


def _newest_without_spike(values: Array, has: Array, are_steps: Array) -> Scalar:
    """It is drawn in if it lies far from the three before it, and the last of those does not.

    Not so near 0, where a lone value is how a slow seller sells.
    """
    steps, weights = jnp.abs(jnp.diff(values)), are_steps[None]
    (reach,) = _SPIKE * _mean(weights, jnp.minimum(steps, 2 * _mean(weights, steps)))
    newest, a, b, c = values[:4]
    usual = jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c))
    is_alone = (has[:4].sum() == 4) & (jnp.abs(a - usual) < reach) & (jnp.abs(usual) > reach)
    return jnp.where(is_alone, jnp.clip(newest, usual - reach, usual + reach), newest)


def _levels(values: Array, has: Array) -> tuple[Array, Callable[[Steps], Array]]:
    """The levels, and what gives them with slopes that are fitted by least squares."""
    time, count = -np.arange(float(len(values))), len(_LEVEL_RATES)
    weights = _fading(np.append(_LEVEL_RATES, _SLOPE_RATES), len(values)) * has[None]
    mean, when = _mean(weights, values), _mean(weights, jnp.asarray(time))
    ago = time[None] - when[count:, None]
    slopes = _mean(weights[count:], ago * (values[None] - mean[count:, None]))
    slopes /= _mean(weights[count:], ago**2) + 2.0

    def trended(steps: Steps) -> Array:
        spans = _DAMPING * (1 - _DAMPING ** steps.astype(float)) / (1 - _DAMPING)
        smooth = mean[2] + slopes[1] * (spans[1] - when[2])
        return jnp.append(
            mean[0] + slopes * spans, jnp.stack([smooth, mean[0] + slopes[0] * spans[2]])
        )

    return mean[:count], trended


def _season(values: Array, has: Array, length: int, recent: int) -> _Season:
    rows = -(-recent // length)
    cycles = max(min(-(-len(values) // length), _MOST_CYCLES + rows), rows)
    both = jnp.stack([values, has])[:, : cycles * length]
    both = jnp.pad(both, ((0, 0), (0, cycles * length - both.shape[1])))
    # The first of these takes in all cycles, and each of the others only those before a recent one.
    age = np.arange(cycles)[None] - np.arange(rows + 1)[:, None]
    weights = (age >= 0) * _CYCLES_KEPT[:, None, None] ** np.maximum(age, 0)
    sums, counts = (
        computed_once(inner(jnp.asarray(weights.reshape(-1, cycles)), each.T)).reshape(
            len(_CYCLES_KEPT), -1
        )
        for each in both.reshape(2, cycles, length)
    )
    before = slice(length, length + recent)
    is_paired = has[:recent] * (counts[-1, before] > 0)
    earlier = sums[:, before] / (counts[:, before] + _TINY)
    return _Season(sums[:, :length], counts[:, :length], earlier, is_paired)


def _medians(values: Array, has: Array, length: int) -> Float[Array, " cycle"]:
    """Of the last five cycles, at each place. The others' mean stands in for a missing one."""
    values, has = (
        jnp.pad(each, (0, max(5 * length - len(each), 0)))[: 5 * length].reshape(5, length)
        for each in (values, has)
    )
    a, b, c, d, e = jnp.where(has > 0, values, (values.sum(0) / has.sum(0))[None])
    low = jnp.maximum(jnp.minimum(a, b), jnp.minimum(c, d))
    high = jnp.minimum(jnp.maximum(a, b), jnp.maximum(c, d))
    return jnp.clip(e, jnp.minimum(low, high), jnp.maximum(low, high))


def _drifts(values: Array, has: Array, length: int) -> Float[Array, " 4"]:
    """The change over a cycle, as its mean over a few cycles or over many."""
    span = min(len(values) - length, max(_LEVEL_SPAN, 8 * length))
    pairs = has[:span] * has[length : length + span]
    weights = pairs[None] * _fading(np.array([1.0, 0.3, 0.5, 0.2]) / length, span)
    return _mean(weights, values[:span] - values[length : length + span])


def _fading(rates: np.ndarray, length: int) -> np.ndarray:
    """Even at a rate of 1 older values have a little weight, in case the newest is missing."""
    return np.maximum(np.maximum(1 - rates, 1e-3)[:, None] ** np.arange(length)[None], 1e-200)


def _smoothed(weights: np.ndarray, width: int) -> np.ndarray:
    return np.stack([np.convolve(row, np.ones(width) / width)[: len(row)] for row in weights])


def _mean(weights: Array, values: Array) -> Array:
    weighted = apply(weights, values) if values.ndim == 1 else (weights * values).sum(1)
    return weighted / (weights.sum(1) + _TINY)
