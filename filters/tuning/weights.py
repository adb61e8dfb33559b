"""How much a weighted row counts.

Weights say how rows count against one another, and their own size is arbitrary: a thousand copies
of a row bring no more news than the row. So a model that finds its own units also finds the unit of
weight, as that under which it is as sure as its errors allow. With g a row's standardised error,
the weighted rows pull with a variance of Σw²g², where so many copies would have Σwg². The unit is
the ratio of the two: w if all weights are w, and near 1 if only the plentiful, dull rows were
sampled and weighted up.
"""

from typing import NamedTuple

import jax.numpy as jnp

from filters.arrays import Mask, PerRow, Scalar, apply
from filters.tuning.units import either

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
    """Fading sums of w, wg² and w²g²."""

    weights: Scalar
    squares: Scalar
    variance: Scalar

    @staticmethod
    def empty() -> "WeightUnit":
        return WeightUnit(*jnp.zeros(3))

    def observe(self, weights: PerRow, squares: PerRow, step: Scalar) -> "WeightUnit":
        """Take in each row's w and g². The errors of the first forecasts fade fast."""
        weights = jnp.minimum(weights, jnp.where(self.variance > 0, _HEAVIEST * self.size(), 1e300))
        squares = jnp.where(weights > 0, jnp.clip(squares, *_SQUARE_LIMITS), 0.0)
        news = weights.sum(), apply(squares, weights), apply(squares, weights**2)
        kept = jnp.exp(-jnp.sign(weights).sum() / jnp.minimum(1 + step / 8, _UNIT_MEMORY))
        return WeightUnit(*(kept * old + new for old, new in zip(self, news, strict=True)))

    def size(self, exposures: bool = False) -> Scalar:
        """The weight that counts as one row.

        A rate over a long exposure varies less than a count could, and is worth so many more rows.
        """
        unit = jnp.where(self.variance > 0, self.variance / self.squares, 1.0)
        steadiness = self.squares / jnp.where(self.weights > 0, self.weights, 1.0)
        by_exposure = jnp.maximum(unit * steadiness, jnp.minimum(unit, 1.0))
        return unless_near_one(jnp.where(exposures & (steadiness < _TOO_STEADY), by_exposure, unit))


class Weighed(NamedTuple):
    """A message's weights as each step takes them, and what to remember of them.

    Members are judged by the weights `relative` to their `mean`. Where only some negatives are
    sent, positives come in runs that are no news of the world. At their face value those would hand
    the lead to the vaguest member.
    """

    mean: Scalar
    unit: WeightUnit
    copies: PerRow | None = None  # how many rows each is learned as
    relative: PerRow | None = None
    thinning: float | Scalar = 1.0  # by how much the dull rows were sampled down, roughly

    def at_face_value(self, weights: PerRow, mask: Mask, step: Scalar) -> "Weighed":
        earlier, weights = jnp.minimum(step, _MEAN_MEMORY), jnp.where(mask, weights, 0.0)
        mean = (earlier * self.mean + weights.sum()) / (earlier + mask.astype(float).sum())
        mean = jnp.where(mean > 0, mean, self.mean)
        return Weighed(mean, self.unit, weights, weights / mean)

    def scaled(
        self, weights: PerRow, mask: Mask, step: Scalar, squares: PerRow, exposures: bool
    ) -> "Weighed":
        """In their own unit, given each row's g²."""
        # One wild weight would outweigh all the rows before it, and those after.
        heaviest = jnp.where(step >= _SETTLED, _WILD * self.mean, jnp.inf)
        weights = jnp.where(mask, jnp.minimum(weights, heaviest), 0.0)
        plain, after = (
            self.at_face_value(weights, mask, step),
            self.unit.observe(weights, squares, step),
        )
        # A row that had a say in its own unit would bias what is learned.
        unit = either(self.unit.variance > 0, self.unit, after)
        thinning = unless_near_one(jnp.maximum(plain.mean / unit.size(), 1.0))
        return plain._replace(unit=after, copies=weights / unit.size(exposures), thinning=thinning)
