"""How far a real label may fall from its forecast.

The members say what they expect of a *prompt* label of a typical row. Served forecasts are staler
than that, and some rows are far noisier than others. So the logarithm of the error's size is one
more linear filter, which starts from the members' variance and learns from served errors. Its
columns are the size of the forecast, the experts' disagreement, the recent errors of the row's
groups, and the variance added by a missing number or a new series.

Errors in units of that size need not be normal, or even symmetric. Each end of the 90% interval is
a multiple of it, moved after every label so that one label in twenty falls beyond it (Gibbs and
Candès, 2021).
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from filters.arrays import Scalar
from filters.auto.beliefs import Weights
from filters.auto.labels import Amounts, Weight
from filters.auto.memory import USUAL, Recalled
from filters.auto.scales import squeezed

_TAIL = 0.05
_MEAN_SIZE = math.sqrt(2 / math.pi)  # of a normal error, in standard deviations
NORMAL_END = 1.645
_PRIOR, _DRIFT = 0.05, 0.001
_KNOWN, _FITTED = 3, 4  # columns: those whose weight starts at 1, and the others but for groups
_NEWNESS = 2  # the column of a new series
_MOST_SURPRISE = 5.0  # sizes that one error can count for
_END_STEP = 0.03
_RATE = 0.002


class Band(NamedTuple):
    std: Scalar
    lower: Scalar
    upper: Scalar


class Intervals(NamedTuple):
    size: Weights
    ends: Float[Array, "2"]  # below and above the mean, in sizes
    power: Scalar  # the mean square of an error in sizes
    usual_log_std: Scalar  # of recent forecasts, standardised
    between_series: Scalar  # the variance of their standardised levels
    seen: Scalar

    @classmethod
    def normal(cls, groups: int) -> "Intervals":
        mean = np.append(np.ones(_KNOWN), np.zeros(_FITTED + groups))
        size = Weights.independent(mean[None, None], _priors(len(mean)))
        one, zero = jnp.ones(()), jnp.zeros(())
        return cls(size, jnp.full(2, NORMAL_END, float), one, zero, one, zero)

    def columns(
        self,
        mean: Scalar,
        variance: Scalar,
        unknown: Scalar,
        members: Float[Array, " members"],
        recalled: Recalled,
        is_new: Array,
        labels: Amounts,
    ) -> Float[Array, " columns"]:
        """Logarithms of factors of the size. `variance` and `unknown` are standardised."""
        score = labels.score(mean)
        disagreement = ((labels.score(members) - score) ** 2).mean()
        errors = jnp.minimum(recalled.error / labels.unit, 1e3) * lax.rsqrt(variance)
        squares = [
            variance,
            1 + unknown / variance,
            jnp.ones(()),  # for a new series, below
            0.1 + 10 * disagreement / variance,
        ]
        level = jnp.where(labels.smallest < 0, 0.0, labels.log_score(mean))
        of_groups = jnp.where(recalled.rows[0] > 0, jnp.log(0.02 + errors), 0.0)
        plain = jnp.stack([jnp.ones(()), squeezed(score) / 2, level])
        columns = jnp.concatenate([jnp.log(jnp.stack(squares)) / 2, plain, of_groups])
        # The variance between series adds to that of a known one, however small that has proved.
        if_known = _size((self.size.mean[0, 0] * columns).sum()) ** 2
        newness = jnp.log1p(jnp.where(is_new, self.between_series, 0.0) / if_known) / 2
        return jnp.where(np.arange(len(columns)) == _NEWNESS, newness, columns)

    def band(self, mean: Scalar, columns: Float[Array, " columns"], labels: Amounts) -> Band:
        size = labels.unit * _size((self.size.mean[0, 0] * columns).sum())
        below, above = jnp.maximum(self.ends, 0.0) * size
        return Band(size * jnp.sqrt(self.power), mean - below, mean + above)

    def learn(
        self,
        columns: Float[Array, " columns"],
        mean: Scalar,
        served: Band,
        y: Scalar,
        delay: Scalar,
        labels: Amounts,
        weight: Weight = 1.0,
    ) -> "Intervals":
        seen = self.size.project(columns[None])
        error = jnp.minimum(jnp.abs(y - mean) / labels.unit, 1e6) / _size(seen.mean[0, 0])
        # Under a Laplace law the slope in the log size is linear in the error, and its curvature 1.
        curvature = weight / (1 + weight * seen.variance)
        surprise = jnp.minimum(error / _MEAN_SIZE, _MOST_SURPRISE) - 1
        size = self.size.updated(seen, surprise * curvature[None], curvature)
        size = size.drifted(jnp.full((1, len(columns)), _DRIFT**2), _priors(len(columns)))

        # A step takes `delay` rows to show, and larger ones would swing.
        step = jnp.maximum(_END_STEP, lax.rsqrt(self.seen + 25)) / (1 + delay / 100)
        missed = jnp.stack([y < served.lower, y > served.upper]).astype(float)
        ends = jnp.clip(self.ends + weight * step * (missed - _TAIL), 0.0, 50.0)
        rate = jnp.maximum(_RATE, 1 / (self.seen + 20))
        power = self.power + jnp.minimum(weight * rate, 0.5) * (
            jnp.minimum(error, 30.0) ** 2 - self.power
        )
        log_std = jnp.log(served.std) - jnp.log(labels.unit)
        usual = self.usual_log_std + rate * (log_std - self.usual_log_std)
        power = jnp.maximum(power, 1e-6)
        return Intervals(size, ends, power, usual, self.between_series, self.seen + 1)

    def calm_std(self, labels: Amounts) -> Scalar:
        """The most that a forecast's standard deviation is, unless something is amiss."""
        return 2 * labels.unit * _size(self.usual_log_std)

    def with_series(self, recalled: Recalled, labels: Amounts) -> "Intervals":
        """After seeing how far one more row's series lies from the mean of all."""
        overall, own = labels.score(recalled.labels[:2, USUAL, 0])
        rate = jnp.where(recalled.rows[1] > 0, jnp.maximum(_RATE, 1 / (self.seen + 20)), 0.0)
        between = self.between_series + rate * ((own - overall) ** 2 - self.between_series)
        return self._replace(between_series=between)


def _priors(columns: int) -> Float[np.ndarray, "1 columns"]:
    """What is unknown of a row is seldom seen, and a few cases must not explain it away."""
    priors = np.full((1, columns), _PRIOR)
    priors[0, 1:_KNOWN] = _PRIOR / 25
    return priors


def _size(log_size: Scalar) -> Scalar:
    return jnp.exp(jnp.clip(log_size, -12.0, 8.0))
