"""Quantiles of a label, from how far earlier labels fell from their forecasts.

A forecast has a mean and a standard deviation, and says nothing of skew or tails. So each label is
put as a *score* under the forecast that it was served, and the scores' distribution is counted on a
fixed grid. A quantile of that distribution, under a new forecast, is a quantile of the new label.
Counting has no step size, so late labels cannot make it swing, and one table serves every level.

Three things keep it true of the labels that businesses have:

- Labels that are never negative are scored by their logarithm, where a long tail is short.
- The shape changes as the mean nears 0. So rows are counted apart by their *height*: the mean in
  standard deviations, or for counts the mean itself. A height with few rows borrows from all.
- A label of exactly 0 is counted apart, so that a quantile can be exactly 0.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from filters import checks
from filters.arrays import Flag, Mask, PerRow, Scalar, computed_once, inner
from filters.prequential import fading
from filters.tuning.weights import unless_near_one

PerLevel = Float[Array, "n levels"]
SCORES = ("pinball", "below", "coverage")

# Both grids are even in asinh: fine near 0, and coarse far out.
_EDGES, _KNEE, _FARTHEST = 64, 0.7, 60.0
_REACH = float(np.arcsinh(_FARTHEST / _KNEE))
_SCORES = _KNEE * np.sinh(np.linspace(-_REACH, _REACH, _EDGES))
_HEIGHTS = np.sinh(np.arange(-1.5, 6.1, 0.5)) / 4
_NORMAL = np.array([*map(NormalDist().cdf, _SCORES)])

_MEMORY = 2000.0  # rows
_BORROWED, _IMAGINED = 20.0, 5.0  # rows: from all heights, and from the normal distribution
_SIGN_IS_KNOWN = 20  # labels
_INFORMED = 3  # messages behind a forecast, before which it knew nothing of the label's size
_TINY = 1e-150


class Errors(NamedTuple):
    """What `Quantiles` has learned. The counts are by height, and fade."""

    up_to: Float[Array, "heights edges"]  # labels other than 0, with at most each score
    zeros: Float[Array, " heights"]
    seen: Scalar
    is_signed: Scalar  # 1 once a label has been negative


@final
class Quantiles(eqx.Module):
    """Turns the forecasts of a `Learner` or an `AutoLearner` into calibrated quantiles.

    Args:
        levels: Each above 0 and below 1. What is learned does not depend on them.
        whole: Whether labels are counts. Quantiles are then whole numbers from 0 up.

    Example:
        quantiles = Quantiles([0.5, 0.9])
        errors = quantiles.learn(quantiles.init(), served, y)
        median, high = quantiles.forecast(errors, learner.forecast(state, x)).T
    """

    levels: tuple[float, ...] = eqx.field(static=True)
    whole: bool = eqx.field(static=True)

    def __init__(self, levels: Sequence[float], whole: bool = False) -> None:
        self.levels, self.whole = tuple(map(float, levels)), whole
        if not (self.levels and all(0 < level < 1 for level in self.levels)):
            raise ValueError(f"levels must list numbers above 0 and below 1, not {levels!r}")

    def init(self) -> Errors:
        return Errors(jnp.zeros((len(_HEIGHTS), _EDGES)), jnp.zeros(len(_HEIGHTS)), *jnp.zeros(2))

    @eqx.filter_jit
    def forecast(self, errors: Errors, forecast: Any) -> PerLevel:
        """A column for each level. A higher level's is never lower."""
        counts = jnp.column_stack([errors.up_to, errors.zeros])
        row = _mean_weight(errors)
        overall = counts.sum(0) + row * _IMAGINED * np.append(_NORMAL, 0.0)
        overall *= row * _BORROWED / overall[-2:].sum()
        own = computed_once(inner(_nearness(forecast, self.whole), counts.T) + overall[None])
        up_to, others, zeros = own[:, :-1], own[:, -2:-1], own[:, -1:]

        # The quantile of the other labels, were all the zeros above it, and were all below.
        rank = np.array([self.levels]) * (others + zeros)
        scale = _Scale.of(forecast, _has_logs(errors))
        high, low = (scale.label(_score_at(up_to, each)) for each in (rank, rank - zeros))
        high, low = jnp.where(rank > others, jnp.inf, high), jnp.where(rank > zeros, low, -jnp.inf)
        quantiles = jnp.maximum(low, jnp.minimum(high, 0.0))
        return jnp.round(jnp.where(quantiles > 0, quantiles, 0.0)) if self.whole else quantiles

    def learn(
        self, errors: Errors, served: Any, y: ArrayLike, weights: ArrayLike | None = None
    ) -> Errors:
        """Take in labels, with the forecast that they were `served`. Padding has the weight 0."""
        y = checks.per_row("y", y, len(served.mean))
        weights, counted = checks.weights(weights, len(y))
        labels = checks.LabelRange(least=0.0) if self.whole else checks.LabelRange()
        return self._learn(errors, served, *labels.screen(y, counted), weights)

    @eqx.filter_jit
    def _learn(self, errors: Errors, served: Any, y: Array, mask: Array, weights: Array) -> Errors:
        is_signed = jnp.maximum(errors.is_signed, (y < 0).any().astype(float))
        # The first negative label ends the logarithms, whose counts are then of no use.
        is_void = _has_logs(errors) & (is_signed > 0)
        mask &= served.step >= _INFORMED
        rows = mask.astype(float).sum()
        # The first errors are unlike the later ones, and fade faster than in a plain count.
        kept = jnp.exp(-rows / jnp.minimum(errors.seen + rows + _BORROWED, _MEMORY))
        kept = jnp.where(is_void, 0.0, kept)

        scale = _Scale.of(served, _has_logs(errors) & ~is_void)
        is_up_to = (scale.score(y[:, None]) <= _SCORES[None]).astype(float)
        if self.whole:  # A count stands for all that rounds to it.
            half = jnp.minimum(y / 2, 0.5)
            low, high = (scale.score(end[:, None]) for end in (y - half, y + half))
            is_up_to = jnp.clip((_SCORES[None] - low) / jnp.maximum(high - low, _TINY), 0.0, 1.0)
        is_zero = (y == 0)[:, None]
        up_to = jnp.where(is_zero, 0.0, jnp.where(_SCORES[None] == _SCORES[-1], 1.0, is_up_to))
        news = jnp.hstack([up_to, is_zero.astype(float)])
        shares = weights[:, None] * _nearness(served, self.whole)
        added = inner(*(computed_once(jnp.where(mask[:, None], a, 0.0)).T for a in (shares, news)))
        counts = kept * errors.up_to + added[:, :-1], kept * errors.zeros + added[:, -1]
        return Errors(*counts, jnp.where(is_void, 0.0, errors.seen) + rows, is_signed)


class _Scale(NamedTuple):
    """From labels to scores and back, for each row: by a normal, or else by a log-normal."""

    centre: Float[Array, "n 1"]
    spread: Float[Array, "n 1"]
    has_logs: Flag

    @staticmethod
    def of(forecast: Any, has_logs: Flag) -> "_Scale":
        mean, std = forecast.mean[:, None], jnp.maximum(forecast.std[:, None], _TINY)
        # A linear model's mean can pass 0 where no label does.
        ratio = jnp.clip(mean / std, -5.0, 1e100)
        ratio = (ratio + jnp.sqrt(ratio**2 + 0.01)) / 2
        variance = jnp.log1p(ratio**-2)
        centre = jnp.where(has_logs, jnp.log(std * ratio) - variance / 2, mean)
        return _Scale(centre, jnp.where(has_logs, jnp.sqrt(variance), std), has_logs)

    def score(self, y: Float[Array, "n 1"]) -> Float[Array, "n 1"]:
        plain = jnp.where(self.has_logs, jnp.log(jnp.maximum(y, _TINY)), y)
        return jnp.clip((plain - self.centre) / self.spread, -1e6, 1e6)

    def label(self, scores: PerLevel) -> PerLevel:
        plain = self.centre + self.spread * scores
        return jnp.where(self.has_logs, jnp.exp(jnp.minimum(plain, 300.0)), plain)


def _has_logs(errors: Errors) -> Flag:
    return (errors.is_signed == 0) & (errors.seen >= _SIGN_IS_KNOWN)


def _mean_weight(errors: Errors) -> Scalar:
    """What one row adds to the counts: their total, over what rows of weight 1 would have left."""
    early = jnp.minimum(errors.seen + _BORROWED, _MEMORY)
    later = errors.seen + _BORROWED - early
    rows = _MEMORY - (_MEMORY - (early - _BORROWED**2 / early) / 2) * jnp.exp(-later / _MEMORY)
    total = errors.up_to[:, -1].sum() + errors.zeros.sum()
    return unless_near_one(jnp.where(total > 0, total / jnp.maximum(rows, 1.0), 1.0))


def _nearness(forecast: Any, whole: bool) -> Float[Array, "n heights"]:
    """Each row is shared between the two heights on either side of its own."""
    height = (forecast.mean / (1.0 if whole else jnp.maximum(forecast.std, _TINY)))[:, None]
    above = jnp.clip((height - _HEIGHTS[None, :-1]) / np.diff(_HEIGHTS)[None], 0.0, 1.0)
    return -jnp.diff(jnp.pad(above, ((0, 0), (1, 1)), constant_values=((0, 0), (1, 0))))


def _score_at(up_to: Float[Array, "n edges"], ranks: PerLevel) -> PerLevel:
    """The bins below a rank are counted, and the one that holds it in part, with no search."""
    starts, sizes = up_to[:, None, :-1], jnp.maximum(jnp.diff(up_to), _TINY)[:, None]
    bins = jnp.clip((ranks[..., None] - starts) / sizes, 0.0, 1.0).sum(-1)
    return _KNEE * jnp.sinh(_REACH * (2 * bins / (_EDGES - 1) - 1))


def scored(
    sums: Float[Array, "windows 4"],
    level: float,
    quantiles: PerRow,
    y: PerRow,
    mask: Mask,
    weights: PerRow,
) -> Float[Array, "windows 4"]:
    """The sums of one level's `SCORES` and then of the weights, after more rows.

    A row that was served no such quantile has NaN, and is left out.
    """
    pinball = jnp.maximum(level * (y - quantiles), (1 - level) * (quantiles - y))
    shares = (is_so.astype(float) for is_so in (y < quantiles, y <= quantiles, mask))
    rows = jnp.where((mask & ~jnp.isnan(quantiles))[None], jnp.stack([pinball, *shares]), 0.0)
    kept, by_window = fading(mask)
    return kept[:, None] * sums + inner(by_window * weights[None], rows)
