"""The uncertainty that a row's own features add to the model's outputs.

A missing feature could have had any of its usual values. A far one is clipped in case it is wild,
but may be true. Either way the output is less certain than the belief alone would say.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import MOST_AT_ONCE, PerMember, PerRow, apply, in_pieces
from filters.models import AbstractModel
from filters.tuning.units import Counts, Inputs, Scaler

Means = Float[Array, "members p"]
Rows = Float[Array, "n d"]


class Unknowns(NamedTuple):
    model: AbstractModel
    inputs: Inputs
    outputs: int

    @property
    def rows_at_once(self) -> int:
        """A row takes the covariance of its outputs, and up to a value for each parameter."""
        return max(1, MOST_AT_ONCE // (self.outputs**2 + self.model.size))

    def scatter(
        self, means: Means, scaler: Scaler, counts: Counts, x: Rows, z: Rows
    ) -> Float[Array, "members n c c"]:
        """The covariance that missing features add. `z` is `x` in the model's units."""

        def of_rows(x: Array, z: Array) -> Array:
            gaps = self.inputs.gaps(scaler, counts, x)
            return jax.vmap(lambda theta: self.model.scatter(theta, z, gaps), out_axes=1)(means)

        def scatter() -> Array:
            return in_pieces(of_rows, self.rows_at_once, x, z).swapaxes(0, 1)

        none = jnp.zeros((len(means), len(x), self.outputs, self.outputs))
        return jax.lax.cond(jnp.isfinite(x).all(), lambda: none, scatter)

    def clipped_off(self, means: Means, weights: PerMember, scaler: Scaler, x: Rows) -> PerRow:
        """How far clipping moves the first output, as a root mean square over the members."""
        near, far = self.inputs.to_model(scaler, x), self.inputs.unclipped(scaler, x)
        moves = jax.vmap(lambda theta: self.model(theta, far) - self.model(theta, near))(means)
        return jnp.sqrt(apply(moves[:, :, 0].T ** 2, weights))
