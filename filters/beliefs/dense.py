"""A belief that stores its whole covariance."""

from collections.abc import Callable
from typing import final

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from filters.arrays import Scalar, apply, blocks, computed_once, inner
from filters.beliefs.base import AbstractBelief

_BLOCK_ROWS = 64
# Up to here, rank-one updates are quicker than a call to LAPACK.
_FEW_PARAMETERS = 16
_FEW_MULTIPLICATIONS = 20_000


@final
class Dense(AbstractBelief):
    """Exact, at O(p²) in memory and in time per row."""

    mean: Float[Array, " p"]
    covariance: Float[Array, "p p"]

    @staticmethod
    def isotropic(mean: Float[Array, " p"], variance: float) -> "Dense":
        return Dense(mean, variance * jnp.eye(len(mean)))

    def variances(self) -> Float[Array, " p"]:
        return jnp.diagonal(self.covariance)

    def covariances_with_average(self, groups: int) -> Float[Array, "groups k"]:
        by_group = self.covariance.reshape(2 * (groups, len(self.mean) // groups))
        return jnp.diagonal(by_group, axis1=1, axis2=3).mean(1)

    def multiply(self, rows: Float[Array, "m p"]) -> Float[Array, "m p"]:
        return inner(rows, self.covariance.T)

    def diffuse(self, variances: Float[Array, " p"], keep: float | Scalar = 1.0) -> "Dense":
        diagonal = jnp.eye(len(variances), dtype=bool)
        added = jnp.where(diagonal, computed_once(variances)[None, :], 0.0)
        return Dense(self.mean, keep * self.covariance + added)

    def mapped(self, linear: Callable[[Array], Array], mean: Float[Array, " p"]) -> "Dense":
        covariance = jax.vmap(linear)(jax.vmap(linear)(self.covariance).T)
        return Dense(mean, (covariance + covariance.T) / 2)

    def condition(
        self,
        design: Float[Array, "m p"],
        residual: Float[Array, " m"],
        spread: Float[Array, "m p"] | None = None,
    ) -> "Dense":
        # Independent rows may be taken a block at a time, so no system outgrows min(m, p).
        rows, parameters = design.shape
        few = parameters <= _FEW_PARAMETERS or rows * parameters**2 <= _FEW_MULTIPLICATIONS
        size = 1 if few else min(rows, parameters, _BLOCK_ROWS)
        start = Dense(jnp.zeros_like(self.mean), self.covariance)
        if size == rows:
            step = start._observe(design, residual, spread)
        else:
            step, _ = jax.lax.scan(
                lambda belief, block: (belief._observe(*block), None),
                start,
                (blocks(design, size), blocks(residual, size)),
            )
        return Dense(self.mean + step.mean, step.covariance)

    def _observe(
        self,
        design: Float[Array, "m p"],
        values: Float[Array, " m"],
        spread: Float[Array, "m p"] | None = None,
    ) -> "Dense":
        """The Kalman update. With S = I + HΣHᵀ = LLᵀ and G = L⁻¹HΣ, Σ loses GᵀG."""
        spread = self.multiply(design) if spread is None else spread
        innovation = jnp.eye(len(design)) + inner(spread, design)
        error = values - apply(design, self.mean)
        if len(design) == 1:
            scale = jax.lax.rsqrt(innovation[0, 0])
            gain = computed_once(scale * spread[0])
            return Dense(
                self.mean + gain * scale * error[0], self.covariance - jnp.outer(gain, gain)
            )
        root = jnp.linalg.cholesky(innovation)
        solved = solve_triangular(root, jnp.column_stack([spread, error]), lower=True)
        gain, error = solved[:, :-1].T, solved[:, -1]
        covariance = self.covariance - inner(gain, gain)
        return Dense(self.mean + apply(gain, error), (covariance + covariance.T) / 2)
