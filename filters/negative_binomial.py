"""The negative binomial distribution of a count, and what a count teaches about its log rate.

Newton's method overshoots badly on an exponential. So each row's R-VGA equations, which have one
unknown, are solved by bisection. The solution is then put as a `Site`: the Gaussian observation of
the log rate that has the same effect, and that the Kalman update can take.

A log rate with the variance v would raise the mean by √exp(v), which a vague prior makes absurd.
Throughout, 1 + v stands in for exp(v): the same for a sure belief, and tame for a vague one.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import betaln, gammaln, xlogy
from jaxtyping import Array

from filters.arrays import Flag, PerRow, Scalar

_LOG_RATE_LIMITS = (-30.0, math.log(1e100))
_BISECTIONS = 40
_SUMMED_COUNTS = 64  # a quantile below this is found by adding up probabilities
_LEAST_COPIES = 1e-12


class NegativeBinomial(NamedTuple):
    """Counts with the variance mean + dispersion·mean², element by element."""

    mean: Array
    dispersion: Array

    @staticmethod
    def predicted(
        log_rate: Array, variance: Array, dispersion: Array, is_averaged: Flag | bool = False
    ) -> "NegativeBinomial":
        """The log rate's variance acts as further dispersion.

        It also raises the mean, unless the rate was learned by `Site.averaging`.
        """
        lift = jnp.where(is_averaged, 0.0, jnp.log1p(variance) / 2)
        log_mean = jnp.clip(log_rate + lift, *_LOG_RATE_LIMITS)
        return NegativeBinomial(jnp.exp(log_mean), dispersion + variance * (1 + dispersion))

    @property
    def std(self) -> Array:
        return jnp.sqrt(self.mean * (1 + self.dispersion * self.mean))

    def nll(self, y: Array) -> Array:
        """The gamma function extends the probabilities to fractions."""
        size, odds = 1 / self.dispersion, self.dispersion * self.mean
        ways = -jnp.log(y + size) - betaln(size, y + 1)
        return size * jnp.log1p(odds) + y * jnp.log1p(1 / odds) - ways

    def deviance(self, y: Array) -> Array:
        """The counterpart of a squared standard score, which allows for the skew."""
        size = 1 / self.dispersion
        excess = jnp.log(y + size) - jnp.log(self.mean + size)
        return 2 * (xlogy(y, y / self.mean) - (y + size) * excess)

    def quantile(self, probability: float) -> PerRow:
        """Exact for small counts. For large ones, that of a gamma with the same three moments."""
        mean, odds = self.mean, self.dispersion * self.mean
        k = jnp.arange(_SUMMED_COUNTS - 1.0)[None]
        ratios = (mean[:, None] + k * odds[:, None]) / ((k + 1) * (1 + odds[:, None]))
        of_zero = -jnp.log1p(odds) / self.dispersion
        masses = jnp.exp(jnp.column_stack([of_zero, jnp.log(ratios)]).cumsum(1))
        summed = (masses.cumsum(1) < probability).sum(1).astype(float)

        scale = 0.5 + odds
        shape = mean / scale * (1 + odds) / scale
        smooth = jnp.round(scale * _gamma_quantile(shape, probability) - mean / (2 * scale))
        return jnp.where(summed < _SUMMED_COUNTS, summed, jnp.maximum(smooth, summed))


def _gamma_quantile(shape: PerRow, probability: float) -> PerRow:
    """Wilson and Hilferty's cube. Near 0 it falls short, and the series of the CDF takes over."""
    score = NormalDist().inv_cdf(probability)
    cube = shape * (1 - 1 / (9 * shape) + score / (3 * jnp.sqrt(shape))) ** 3
    leading = jnp.exp((math.log(probability) + gammaln(shape + 1)) / shape)
    return jnp.maximum(cube, leading / (1 - leading / (shape + 1)))


class Site(NamedTuple):
    """For each row, an observation of its log rate with Gaussian noise."""

    value: PerRow
    precision: PerRow

    @staticmethod
    def solve(
        mean: PerRow, variance: PerRow, y: PerRow, dispersion: Scalar, copies: PerRow | float = 1.0
    ) -> "Site":
        """What a count teaches about a log rate that is believed to be N(mean, variance)."""

        def at(log_expected: PerRow) -> tuple[PerRow, PerRow, PerRow]:
            """The new mean that expects this count, and the curvature and Newton step there."""
            expected = jnp.exp(log_expected)
            precision = expected / (1 + dispersion * expected)
            lift = jnp.log1p(variance / (1 + variance * precision * copies)) / 2
            return log_expected - lift, precision, y / expected - 1

        def halve(_: Array, ends: tuple[PerRow, PerRow]) -> tuple[PerRow, PerRow]:
            middle = (ends[0] + ends[1]) / 2
            new_mean, precision, step = at(middle)
            too_high = new_mean > mean + variance * precision * copies * step
            return jnp.where(too_high, ends[0], middle), jnp.where(too_high, middle, ends[1])

        mean = jnp.clip(mean, *_LOG_RATE_LIMITS)
        lowest = jnp.minimum(mean, -jnp.log(variance * jnp.maximum(copies, 1.0))) - 1
        highest = jnp.maximum(mean + jnp.log1p(variance) / 2, jnp.log(y))
        new_mean, precision, step = at(
            jax.lax.fori_loop(0, _BISECTIONS, halve, (lowest, highest))[1]
        )
        return Site(new_mean + step, precision)

    @staticmethod
    def averaging(
        mean: PerRow, variance: PerRow, y: PerRow, dispersion: Scalar, copies: PerRow | float = 1.0
    ) -> "Site":
        """The site that moves the expected count as a running mean would, however large y is.

        R-VGA takes less than its share from a label of many times the rate, which biases the mean.
        """
        expected = jnp.exp(jnp.clip(mean, *_LOG_RATE_LIMITS))
        precision = expected / (1 + dispersion * expected)
        odds = variance * precision * jnp.maximum(copies, _LEAST_COPIES)
        move = jnp.log1p(odds * y / expected) - jnp.log1p(odds)
        return Site(mean + move * (1 + 1 / odds), precision)

    def unless(self, condition: Array, other: "Site") -> "Site":
        return Site(*(jnp.where(condition, *pair) for pair in zip(other, self, strict=True)))
