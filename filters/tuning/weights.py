"""How much a weighted row counts, for the filter, for `auto` and for a choice's rewards.

Weights say how rows count against one another, and their own size is arbitrary: a thousand copies
of a row bring no more evidence than the row. Taken for copies, large weights make a belief too sure
and small ones teach it nothing. So weights w are divided by a *unit*:

    unit = Σ w²g² / Σ wg²

with g a row's standardised error. Under that unit, the variance that a belief gives to the weighted
mean is its true one. Equal weights all become 1. Where a rare class is sent whole and the other is
sampled, the unit is near the weight of the rare one, whose rows hold the evidence.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import Mask, PerRow, Scalar
from filters.loops import chosen

_MEAN_MEMORY, _UNIT_MEMORY = 1000.0, 300.0  # rows
_NEAR = 2.0  # a unit within this factor of 1 is 1
_HEAVIEST = 100.0  # units, that one row adds to the sums
_WILD, _SETTLED = 1000.0, 100.0  # times the mean weight, after so many messages
_SQUARE_LIMITS = (1e-6, 16.0)
_TOO_STEADY = 0.25  # a mean g² below which labels are averages, and not single counts


def unless_near_one(unit: Scalar) -> Scalar:
    """Weights that are about 1 already are taken as they are."""
    return jnp.where(jnp.maximum(unit, 1 / unit) <= _NEAR * (1 + 1e-9), 1.0, unit)


class WeightUnit(NamedTuple):
    """The `ratio` Σw²g² / Σwg², and the fading sums Σwg² and Σw."""

    ratio: Scalar
    squares: Scalar
    weights: Scalar

    @staticmethod
    def one() -> "WeightUnit":
        return WeightUnit(jnp.ones(()), *jnp.zeros(2))

    @property
    def size(self) -> Scalar:
        """The weight that the filter counts as one row, where weights near 1 stand for copies."""
        return unless_near_one(self.ratio)

    @property
    def size_of_exposures(self) -> Scalar:
        """The same for rates. One over a long exposure varies less than a count, and says more."""
        steadiness = self.squares / jnp.where(self.weights > 0, self.weights, 1.0)
        by_exposure = jnp.maximum(self.ratio * steadiness, jnp.minimum(self.ratio, 1.0))
        return unless_near_one(jnp.where(steadiness < _TOO_STEADY, by_exposure, self.ratio))

    def observe(
        self, weights: Float[Array, "*rows"], squares: Float[Array, "*rows"], seen: Scalar
    ) -> "WeightUnit":
        """Take in each row's w and g². The errors of the first few `seen` fade fast."""
        weights = jnp.minimum(weights, jnp.where(self.squares > 0, _HEAVIEST * self.size, jnp.inf))
        news = jnp.where(weights > 0, weights * jnp.clip(squares, *_SQUARE_LIMITS), 0.0)
        kept = jnp.exp(-jnp.sign(weights).sum() / jnp.minimum(1 + seen / 8, _UNIT_MEMORY))
        total = kept * self.squares + news.sum()
        shares = news / jnp.where(total > 0, total, 1.0)
        ratio = (1 - shares.sum()) * self.ratio + (shares * weights).sum()
        return WeightUnit(ratio, total, kept * self.weights + weights.sum())


class Weighed(NamedTuple):
    """A message's weights as each step of a `Learner` takes them, and what to remember of them.

    Members are judged by the weights `relative` to their `mean`. Where only some negatives are
    sent, positives come in runs that say nothing of the world. At their face value those would hand
    the lead to the vaguest member.
    """

    mean: Scalar
    unit: WeightUnit
    copies: PerRow | None = None  # how many rows each is learned as
    relative: PerRow | None = None
    thinning: float | Scalar = 1.0  # by how much the common rows were sampled down, roughly

    def at_face_value(self, weights: PerRow, mask: Mask, step: Scalar) -> "Weighed":
        """Each row is learned as that many copies."""
        earlier, weights = jnp.minimum(step, _MEAN_MEMORY), jnp.where(mask, weights, 0.0)
        mean = (earlier * self.mean + weights.sum()) / (earlier + mask.astype(float).sum())
        mean = jnp.where(mean > 0, mean, self.mean)
        return Weighed(mean, self.unit, weights, weights / mean)

    def scaled(
        self, weights: PerRow, mask: Mask, step: Scalar, squares: PerRow, exposures: bool
    ) -> "Weighed":
        """Each row is learned as its weight over the unit, given its g² in `squares`."""
        # One wild weight would outweigh all the rows before it, and those after.
        heaviest = jnp.where(step >= _SETTLED, _WILD * self.mean, jnp.inf)
        weights = jnp.where(mask, jnp.minimum(weights, heaviest), 0.0)
        plain = self.at_face_value(weights, mask, step)
        after = self.unit.observe(weights, squares, step)
        # A row that had a say in its own unit would bias what is learned.
        unit = chosen(self.unit.squares > 0, self.unit, after)
        thinning = unless_near_one(jnp.maximum(plain.mean / unit.size, 1.0))
        copies = weights / (unit.size_of_exposures if exposures else unit.size)
        return plain._replace(unit=after, copies=copies, thinning=thinning)
