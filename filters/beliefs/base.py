"""What the rest of the library may ask of a belief."""

import abc
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import Scalar


class AbstractBelief(eqx.Module):
    """N(μ, Σ) over p parameters. Only the subclass knows how Σ is stored."""

    mean: eqx.AbstractVar[Float[Array, " p"]]

    @abc.abstractmethod
    def variances(self) -> Float[Array, " p"]:
        """The diagonal of Σ."""

    @abc.abstractmethod
    def multiply(self, rows: Float[Array, "m p"]) -> Float[Array, "m p"]:
        """rows @ Σ."""

    @abc.abstractmethod
    def diffuse(self, variances: Float[Array, " p"], keep: float | Scalar = 1.0) -> Self:
        """Σ ← keep·Σ + diag(variances), where 0 < keep ≤ 1 and no variance is negative."""

    @abc.abstractmethod
    def condition(
        self,
        design: Float[Array, "m p"],
        residual: Float[Array, " m"],
        spread: Float[Array, "m p"] | None = None,
    ) -> "AbstractBelief":
        """The posterior after seeing residual = design·(θ − μ) + ε, with ε ~ N(0, I).

        A row of zeros changes nothing. The mean must be exact, even where Σ is approximated.
        A caller that already has design @ Σ offers it as `spread`.
        """

    def covariances_with_average(self, groups: int) -> Float[Array, "groups k"]:
        """With θ cut into equal groups, each parameter's with the average of its counterparts."""
        averaging = jnp.tile(jnp.eye(len(self.mean) // groups), groups) / groups
        products = self.multiply(averaging).reshape(len(averaging), groups, -1)
        return jnp.diagonal(products, axis1=0, axis2=2)

    def rows_at_once(self, outputs: int) -> int:
        """A longer message is taken in pieces, so that its Jacobian never has to fit in memory."""
        return 256

    def mapped(self, linear: Callable[[Array], Array], mean: Float[Array, " p"]) -> Self:
        """N(mean, AΣAᵀ) for a `linear` map A near the identity.

        A form of Σ that cannot follow A stays as it is: moving only the mean diverges on a trend.
        """
        return self

    def settled(self) -> "AbstractBelief":
        """The same belief, in the form that `condition` returns."""
        return self

    def moved_to(self, mean: Float[Array, " p"]) -> Self:
        """The same covariance about another mean."""
        return eqx.tree_at(lambda belief: belief.mean, self, mean)
