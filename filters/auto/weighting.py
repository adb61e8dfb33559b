"""The scale of the rows' weights, which must not matter.

A row of weight 1,000 stands for 1,000 rows, but brings the evidence of one. Taken for copies, large
weights make a belief too sure and small ones teach it nothing. So weights are divided by a *unit*:

    unit = Σ w²·e² / Σ w·e²

with e a label's distance from the mean label. Under that unit, the variance that a belief gives to
the weighted mean is its true one. Equal weights all become 1. Where a rare class is sent whole and
the other is sampled, the unit is near the weight of the rare one, whose rows hold the evidence.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import Scalar

_MEMORY = 1000.0  # rows
_HEAVIEST = 100.0  # units, so that one wild weight does not make all later ones count for nothing


class WeightUnit(NamedTuple):
    """The weight that counts as one row's evidence, and the fading Σ w·e² that it rests on."""

    weight: Scalar
    mass: Scalar

    @classmethod
    def one(cls) -> "WeightUnit":
        return cls(jnp.ones(()), jnp.zeros(()))

    def observe(
        self, weights: Float[Array, "*rows"], squares: Float[Array, "*rows"]
    ) -> "WeightUnit":
        """Take in each row's w and e². Padding has the weight 0."""
        weights = jnp.minimum(weights, jnp.where(self.mass > 0, _HEAVIEST * self.weight, jnp.inf))
        masses = jnp.where(weights > 0, weights * jnp.maximum(squares, 1e-100), 0.0)
        earlier = self.mass * jnp.exp(-(weights > 0).astype(float).sum() / _MEMORY)
        mass = earlier + masses.sum()
        weight = (earlier * self.weight + (masses * weights).sum()) / jnp.maximum(mass, 1e-300)
        return WeightUnit(jnp.where(weight > 0, weight, self.weight), mass)
