"""A belief whose precision is diagonal plus low rank: LoFi, of Chang et al. (2023).

By Woodbury's identity, such a belief can be written in two ways:

    Σ⁻¹ = V⁻¹ + WᵀW        Σ = V − UᵀU

with V diagonal, and W and U of `rank` rows. Forecasts and drift are cheap and exact in the second,
so that is stored. Evidence adds up in the first, so an update goes there and back. The way there
is W = C⁻¹UV⁻¹, where CCᵀ = I − UV⁻¹Uᵀ. That difference nears zero as evidence grows, and a
subtraction would lose its digits, so it is stored too.
"""

from typing import final

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from filters.arrays import Scalar, apply, inner
from filters.beliefs.base import AbstractBelief

# Higher ranks gain little. Snapshots of streams that set no rank have this one in their shapes.
_DEFAULT_RANK = 8
# A diagonal is raised by this share wherever rounding could leave its matrix indefinite.
_ROUNDING = 1e-13
# An update with m observations costs (rank + m)², so each is cheapest in blocks of about `rank`.
_LEAST_BLOCK = 32


@final
class LowRank(AbstractBelief):
    """O(p·rank) in memory and O(p·rank²) in time per update. Exact at full rank."""

    mean: Float[Array, " p"]
    diagonal: Float[Array, " p"]  # V
    factor: Float[Array, "rank p"]  # U
    remainder: Float[Array, "rank rank"]  # I − UV⁻¹Uᵀ

    @staticmethod
    def isotropic(
        mean: Float[Array, " p"], variance: float, rank: int = _DEFAULT_RANK
    ) -> "LowRank":
        if rank < 1:
            raise ValueError(f"`rank` must be at least 1, not {rank}")
        factor = jnp.zeros((min(rank, len(mean)), len(mean)))
        return LowRank(mean, jnp.full(len(mean), variance, float), factor, jnp.eye(len(factor)))

    def rows_at_once(self, outputs: int) -> int:
        return max(1, max(len(self.factor), _LEAST_BLOCK) // outputs)

    def variances(self) -> Float[Array, " p"]:
        return (1 + _ROUNDING) * self.diagonal - (self.factor**2).sum(0)

    def covariances_with_average(self, groups: int) -> Float[Array, "groups k"]:
        factor = self.factor.reshape(len(self.factor), groups, -1)
        explained = (factor * factor.mean(1, keepdims=True)).sum(0)
        return (1 + _ROUNDING) * self.diagonal.reshape(groups, -1) / groups - explained

    def multiply(self, rows: Float[Array, "m p"]) -> Float[Array, "m p"]:
        explained = rows @ self.factor.T @ self.factor
        return rows * ((1 + _ROUNDING) * self.diagonal)[None] - explained

    def diffuse(self, variances: Float[Array, " p"], keep: float | Scalar = 1.0) -> "LowRank":
        diagonal = keep * self.diagonal + variances
        regained = _gram(self.factor, variances / diagonal / self.diagonal)
        return LowRank(self.mean, diagonal, keep**0.5 * self.factor, self.remainder + regained)

    def condition(
        self,
        design: Float[Array, "m p"],
        residual: Float[Array, " m"],
        spread: Float[Array, "m p"] | None = None,
    ) -> "LowRank":
        """Add the rows to W, move the mean exactly, and only then cut W back to its rank.

        The weakest directions go, and V⁻¹ takes over their share of the precision's diagonal.
        `spread` goes unused: it comes from a subtraction, which precise data leave with no digits.
        """
        directions, errors = self._principal_directions(design, residual)
        # Orthogonal directions should need no solve, but rounding leaves a trace of the strong
        # ones in the weak, and precise data would amplify it until the mean diverged.
        unmix, scaled = _woodbury(self.diagonal, directions)
        mean = self.mean + apply(unmix.T, apply(unmix, errors)) @ scaled

        kept, dropped = jnp.split(directions, [len(self.factor)])
        diagonal = 1 / (1 / self.diagonal + (dropped**2).sum(0))
        unmix, scaled = _woodbury(diagonal, kept)
        return LowRank(mean, diagonal, unmix @ scaled, inner(unmix, unmix))

    def _principal_directions(
        self, design: Float[Array, "m p"], residual: Float[Array, " m"]
    ) -> tuple[Float[Array, "k p"], Float[Array, " k"]]:
        """The rows of W and of the design, turned to be orthogonal, and the residual turned alike.

        The strongest comes first. Lengths are measured by V, so no parameter's units matter.
        """
        unmix = _inverse_root(self.remainder)
        old = inner(unmix, unmix) - jnp.eye(len(unmix))  # WVWᵀ, without a pass over W
        shared = unmix @ (self.factor @ design.T)
        overlaps = jnp.block([[old, shared], [shared.T, _gram(design, self.diagonal)]])
        rotation = jnp.linalg.eigh(overlaps).eigenvectors.T[::-1]
        of_old, of_new = jnp.split(rotation, [len(unmix)], axis=1)
        # One product, not a sum of two: XLA would redo a sum at each use and round it differently,
        # which no solve can mend.
        rows = jnp.vstack([self.factor / self.diagonal[None], design])
        return jnp.hstack([of_old @ unmix, of_new]) @ rows, apply(of_new, residual)


def _woodbury(
    diagonal: Float[Array, " p"], directions: Float[Array, "k p"]
) -> tuple[Float[Array, "k k"], Float[Array, "k p"]]:
    """The way back from V and W: R⁻¹ and WV, where RRᵀ = I + WVWᵀ. Their product is U."""
    scaled = directions * diagonal[None]
    return _inverse_root(jnp.eye(len(directions)) + inner(scaled, directions)), scaled


def _gram(rows: Float[Array, "k p"], weights: Float[Array, " p"]) -> Float[Array, "k k"]:
    return inner(rows * weights[None], rows)


def _inverse_root(matrix: Float[Array, "k k"]) -> Float[Array, "k k"]:
    """The inverse of the Cholesky factor."""
    identity = jnp.eye(len(matrix))
    root = jnp.linalg.cholesky(matrix * (1 + _ROUNDING * identity))
    return solve_triangular(root, identity, lower=True)
