"""One row's Jacobian J where it is too large to write out: c outputs by p parameters.

A product with J or Jᵀ costs about as much as the model itself. So what a filter needs of J is found
from such products, a few at a time, and no array grows with c·p.
"""

from collections.abc import Callable
from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import Parameters, Scalar, apply, in_pieces, pieces_of
from filters.beliefs import AbstractBelief, LowRank
from filters.likelihoods import Outputs
from filters.models import AbstractModel, Linear

_LEAST_BLOCK, _BLOCK_VALUES = 8, 2**17  # rows of J at a time: what fits in the cache, or a few
_EXHAUSTED = 1e-8  # a vector with only this part left that is new has no new direction


@final
class RowJacobian:
    """The model at `theta` for one row, linearised."""

    def __init__(self, model: AbstractModel, theta: Parameters, row: Float[Array, " d"]) -> None:
        self._model, self._theta, self._row = model, theta, row
        self.outputs, self.times = jax.linearize(lambda at: model(at, row[None])[0], theta)
        self._block = min(len(self.outputs), max(_LEAST_BLOCK, _BLOCK_VALUES // len(theta)))

    def combined(self, weights: Outputs) -> Parameters:
        """Jᵀw: a weighted sum of the rows."""
        return jax.linear_transpose(self.times, self._theta)(weights)[0]

    def covariance(self, belief: AbstractBelief) -> Float[Array, "c c"]:
        """JΣJᵀ."""

        def of_block(indices: Array) -> Array:
            return jax.vmap(self.times)(belief.multiply(self._rows(indices)))

        return in_pieces(of_block, self._block, jnp.arange(len(self.outputs)))

    def squares(self, weights: Outputs) -> Parameters:
        """Σᵢ wᵢJᵢ², element by element."""
        if isinstance(self._model, Linear):  # No two of its outputs share a parameter.
            return self.combined(weights) * self.combined(jnp.ones_like(weights))

        def add(total: Parameters, block: tuple[Array, Array]) -> tuple[Parameters, None]:
            return total + block[1] @ self._rows(block[0]) ** 2, None

        blocks = pieces_of((jnp.arange(len(weights)), weights), self._block)
        return jax.lax.scan(add, jnp.zeros_like(self._theta), blocks)[0]

    def lead_variance(self, belief: LowRank, label: Outputs) -> Scalar:
        """The mean variance of the lead of one output, marked by a 1, over each of the others."""
        count, ones = len(label), jnp.ones_like(label)
        explained = (jax.vmap(self.times)(belief.factor) ** 2).sum()
        trace = apply(self.squares(ones), belief.diagonal) - explained
        with_label = self.times(belief.multiply(self.combined(label)[None])[0])
        return jnp.maximum(trace + apply(with_label, count * label - 2), 0.0) / (count - 1)

    def _rows(self, indices: Array) -> Float[Array, "block p"]:
        return jax.vmap(self.combined)(jax.nn.one_hot(indices, len(self.outputs), dtype=float))


def krylov_basis(
    product: Callable[[Outputs], Outputs], start: Outputs, size: int
) -> Float[Array, "size c"]:
    """Orthonormal rows that span v, Av, A²v and so on, and then zeros once nothing is new."""

    def extend(index: Array, found: tuple[Array, Outputs]) -> tuple[Array, Outputs]:
        basis, new = found
        least = _EXHAUSTED * jnp.linalg.norm(new)
        for _ in range(2):  # Rounding leaves a trace of the earlier rows after one pass.
            new -= apply(basis.T, apply(basis, new))
        length = jnp.linalg.norm(new)
        new = jnp.where(length <= least, 0.0, new / length)
        return basis.at[index].set(new), product(new)

    return jax.lax.fori_loop(0, size, extend, (jnp.zeros((size, len(start))), start))[0]
