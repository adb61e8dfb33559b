"""Gaussian beliefs N(μ, Σ) over a model's parameters, and the forms in which Σ is stored.

A filter never reads Σ. It multiplies by it to forecast, `diffuse`s it to let time pass, and
`condition`s it on observations. So Σ may be stored in any form that can do those three.
"""

import abc
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from filters.arrays import Design, Parameters, Scalar, apply, blocks, computed_once, inner

Group = Float[Array, " k"]

_MOST_IN_A_PIECE = 2**23  # values of a Jacobian


class AbstractBelief(eqx.Module):
    """N(μ, Σ) over p parameters. Only the subclass knows how Σ is stored."""

    mean: eqx.AbstractVar[Parameters]

    @abc.abstractmethod
    def variances(self) -> Parameters:
        """The diagonal of Σ."""

    @abc.abstractmethod
    def multiply(self, rows: Design) -> Design:
        """rows @ Σ."""

    @abc.abstractmethod
    def diffuse(self, variances: Parameters, keep: float | Scalar = 1.0) -> "AbstractBelief":
        """Σ ← keep·Σ + diag(variances), where 0 < keep ≤ 1 and no variance is negative."""

    @abc.abstractmethod
    def condition(
        self, design: Design, residual: Float[Array, " m"], spread: Design | None = None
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
        return max(1, min(256, _MOST_IN_A_PIECE // (outputs * len(self.mean))))

    def sheared(self, scales: Group, shear: Group, mean: Parameters) -> "AbstractBelief":
        """N(mean, AΣAᵀ) for a map A near the identity, which treats equal groups of θ alike.

        A multiplies a group by `scales`, and adds the group's product with `shear` to its last.
        A form of Σ that cannot follow A stays as it is: moving only the mean diverges on a trend.
        """
        return self

    def settled(self) -> "AbstractBelief":
        """The same belief, in the form that `condition` returns."""
        return self

    def moved_to(self, mean: Float[Array, "*members p"]) -> "AbstractBelief":
        """The same covariance about another mean."""
        return eqx.tree_at(lambda belief: belief.mean, self, mean)


@final
class Deferred(AbstractBelief):
    """keep·Σ + diag(added), for the Σ of `base`.

    A network's time goes on passes over its covariance. This way a forecast only reads it, and
    the drift is written in the same pass as the update.
    """

    mean: Parameters
    base: AbstractBelief
    keep: float | Scalar
    added: Parameters

    @staticmethod
    def of(belief: AbstractBelief) -> "Deferred":
        return Deferred(belief.mean, belief, 1.0, jnp.zeros_like(belief.mean))

    def variances(self) -> Parameters:
        return self.keep * self.base.variances() + self.added

    def multiply(self, rows: Design) -> Design:
        return self.keep * self.base.multiply(rows) + rows * self.added[None]

    def diffuse(self, variances: Parameters, keep: float | Scalar = 1.0) -> "Deferred":
        return Deferred(self.mean, self.base, keep * self.keep, keep * self.added + variances)

    def condition(
        self, design: Design, residual: Float[Array, " m"], spread: Design | None = None
    ) -> AbstractBelief:
        return self.settled().condition(design, residual, spread)

    def sheared(self, scales: Group, shear: Group, mean: Parameters) -> "Deferred":
        base = self.base.moved_to(self.mean).sheared(scales, shear, mean)
        return Deferred(base.mean, base, self.keep, self.added)

    def rows_at_once(self, outputs: int) -> int:
        return self.base.rows_at_once(outputs)

    def settled(self) -> AbstractBelief:
        return self.base.diffuse(self.added, self.keep).moved_to(self.mean)


_BLOCK_ROWS = 64
# Up to here, rank-one updates are quicker than a call to LAPACK.
_FEW_PARAMETERS = 16
_FEW_MULTIPLICATIONS = 20_000
# Up to here, their outer products are taken from Σ in one pass, which leaves it symmetric.
_FEW_OBSERVATIONS = 12


@final
class Dense(AbstractBelief):
    """Exact, at O(p²) in memory and in time per row."""

    mean: Parameters
    covariance: Float[Array, "p p"]

    @staticmethod
    def isotropic(mean: Parameters, variance: float) -> "Dense":
        return Dense(mean, variance * jnp.eye(len(mean)))

    def variances(self) -> Parameters:
        return jnp.diagonal(self.covariance)

    def covariances_with_average(self, groups: int) -> Float[Array, "groups k"]:
        by_group = self.covariance.reshape(2 * (groups, len(self.mean) // groups))
        return jnp.diagonal(by_group, axis1=1, axis2=3).mean(1)

    def multiply(self, rows: Design) -> Design:
        if len(rows) == 1 or len(self.mean) <= _FEW_PARAMETERS:
            return inner(rows, self.covariance.T)
        return inner(self.covariance, rows).T  # The other order copies a bank's Σ to transpose it.

    def diffuse(self, variances: Parameters, keep: float | Scalar = 1.0) -> "Dense":
        diagonal = jnp.eye(len(variances), dtype=bool)
        added = jnp.where(diagonal, computed_once(variances)[None, :], 0.0)
        return Dense(self.mean, keep * self.covariance + added)

    def sheared(self, scales: Group, shear: Group, mean: Parameters) -> "Dense":
        """With A = D + EV, where E picks the groups' last, AΣAᵀ = DΣD + EU + (EU)ᵀ.

        U = VΣD + ½VΣVᵀEᵀ has a row for each group, so Σ is read twice and never transposed.
        """
        size, groups = len(scales), len(mean) // len(scales)
        scales, is_last = computed_once(scales), jnp.arange(size) == size - 1
        spread = inner(shear[None], self.covariance.reshape(-1, size))
        spread = spread.reshape(groups, size, groups).transpose(2, 0, 1)
        u = spread * scales[None, None] + apply(spread, shear)[..., None] * is_last[None, None] / 2
        diagonal = jnp.tile(scales, groups)
        u = computed_once(u.reshape(groups, -1))
        edge = jnp.where(is_last[None, :, None], u[:, None], 0.0).reshape(len(mean), -1)
        return Dense(mean, jnp.outer(diagonal, diagonal) * self.covariance + (edge + edge.T))

    def condition(
        self, design: Design, residual: Float[Array, " m"], spread: Design | None = None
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
        self, design: Design, values: Float[Array, " m"], spread: Design | None = None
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
        mean = self.mean + apply(gain, error)
        if len(design) <= _FEW_OBSERVATIONS:
            return Dense(mean, self.covariance - sum(jnp.outer(each, each) for each in gain.T))
        covariance = self.covariance - inner(gain, gain)
        return Dense(mean, (covariance + covariance.T) / 2)


# Higher ranks gain little. Snapshots of streams that set no rank have this one in their shapes.
_DEFAULT_RANK = 8
# A diagonal is raised by this share wherever rounding could leave its matrix indefinite.
_ROUNDING = 1e-13
# An update with m observations costs (rank + m)², so each is cheapest in blocks of about `rank`.
_LEAST_BLOCK = 32
# Past either, the outputs of one row are too many to take as that many observations.
_MOST_OUTPUTS, _MOST_IN_A_ROW = 128, 2**25


@final
class LowRank(AbstractBelief):
    """A diagonal plus low-rank precision: LoFi, of Chang et al. (2023). Exact at full rank.

    It takes O(p·rank) in memory and O(p·rank²) in time per update. By Woodbury's identity, with V
    diagonal, and W and U of `rank` rows, it can be written in two ways:

        Σ⁻¹ = V⁻¹ + WᵀW        Σ = V − UᵀU

    Forecasts and drift are cheap and exact in the second, so that is stored. Evidence adds up in
    the first, so an update goes there and back. The way there is W = C⁻¹UV⁻¹, where
    CCᵀ = I − UV⁻¹Uᵀ. That difference nears zero as evidence grows, and a subtraction would lose its
    digits, so it is stored too.
    """

    mean: Parameters
    diagonal: Parameters  # V
    factor: Float[Array, "rank p"]  # U
    remainder: Float[Array, "rank rank"]  # I − UV⁻¹Uᵀ

    @staticmethod
    def isotropic(mean: Parameters, variance: float, rank: int = _DEFAULT_RANK) -> "LowRank":
        if rank < 1:
            raise ValueError(f"`rank` must be at least 1, not {rank}")
        factor = jnp.zeros((min(rank, len(mean)), len(mean)))
        return LowRank(mean, jnp.full(len(mean), variance, float), factor, jnp.eye(len(factor)))

    def rows_at_once(self, outputs: int) -> int:
        return max(1, max(len(self.factor), _LEAST_BLOCK) // outputs)

    def takes_whole(self, outputs: int) -> bool:
        """Whether an update with every output of a row is affordable."""
        return outputs <= max(_LEAST_BLOCK, min(_MOST_OUTPUTS, _MOST_IN_A_ROW // len(self.mean)))

    def variances(self) -> Parameters:
        return (1 + _ROUNDING) * self.diagonal - (self.factor**2).sum(0)

    def covariances_with_average(self, groups: int) -> Float[Array, "groups k"]:
        factor = self.factor.reshape(len(self.factor), groups, -1)
        explained = (factor * factor.mean(1, keepdims=True)).sum(0)
        return (1 + _ROUNDING) * self.diagonal.reshape(groups, -1) / groups - explained

    def multiply(self, rows: Design) -> Design:
        explained = rows @ self.factor.T @ self.factor
        return rows * ((1 + _ROUNDING) * self.diagonal)[None] - explained

    def diffuse(self, variances: Parameters, keep: float | Scalar = 1.0) -> "LowRank":
        diagonal = keep * self.diagonal + variances
        regained = _gram(self.factor, variances / diagonal / self.diagonal)
        return LowRank(self.mean, diagonal, keep**0.5 * self.factor, self.remainder + regained)

    def condition(
        self, design: Design, residual: Float[Array, " m"], spread: Design | None = None
    ) -> "LowRank":
        """Add the rows to W, move the mean exactly, and only then cut W back to its rank.

        The weakest directions go, and V⁻¹ takes over their share of the precision's diagonal.
        `spread` goes unused: it comes from a subtraction, which precise data leave with no digits.
        """
        return self.condition_and_add(design, residual)

    def condition_and_add(
        self, design: Design, residual: Float[Array, " m"], precisions: Parameters | None = None
    ) -> "LowRank":
        """`condition`, with the diagonal `precisions` of further rows that do not move the mean."""
        directions, errors = self._principal_directions(design, residual)
        # Orthogonal directions should need no solve, but rounding leaves a trace of the strong
        # ones in the weak, and precise data would amplify it until the mean diverged.
        unmix, scaled = _woodbury(self.diagonal, directions)
        mean = self.mean + apply(unmix.T, apply(unmix, errors)) @ scaled

        kept, dropped = jnp.split(directions, [len(self.factor)])
        gained = (dropped**2).sum(0)
        diagonal = 1 / (1 / self.diagonal + (gained if precisions is None else gained + precisions))
        unmix, scaled = _woodbury(diagonal, kept)
        return LowRank(mean, diagonal, unmix @ scaled, inner(unmix, unmix))

    def _principal_directions(
        self, design: Design, residual: Float[Array, " m"]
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
    diagonal: Parameters, directions: Float[Array, "k p"]
) -> tuple[Float[Array, "k k"], Float[Array, "k p"]]:
    """The way back from V and W: R⁻¹ and WV, where RRᵀ = I + WVWᵀ. Their product is U."""
    scaled = directions * diagonal[None]
    return _inverse_root(jnp.eye(len(directions)) + inner(scaled, directions)), scaled


def _gram(rows: Float[Array, "k p"], weights: Parameters) -> Float[Array, "k k"]:
    return inner(rows * weights[None], rows)


def _inverse_root(matrix: Float[Array, "k k"]) -> Float[Array, "k k"]:
    """The inverse of the Cholesky factor."""
    identity = jnp.eye(len(matrix))
    root = jnp.linalg.cholesky(matrix * (1 + _ROUNDING * identity))
    return solve_triangular(root, identity, lower=True)


# Past this, a dense covariance takes over 8 MB and every row must pass through all of it.
MOST_DENSE_PARAMETERS = 1000

# How to make each kind of belief from a mean and a variance that all parameters share.
BELIEFS: dict[str, Callable[[Parameters, float], AbstractBelief]] = {
    "dense": Dense.isotropic,
    "low_rank": LowRank.isotropic,
}


def prior(mean: Parameters, variance: float, rank: int | None = None) -> AbstractBelief:
    """N(mean, variance·I), in the form that suits `rank` and the number of parameters."""
    if rank is not None:
        return LowRank.isotropic(mean, variance, rank)
    form = Dense if len(mean) <= MOST_DENSE_PARAMETERS else LowRank
    return form.isotropic(mean, variance)


__all__ = ["BELIEFS", "MOST_DENSE_PARAMETERS", "AbstractBelief", "Dense", "LowRank", "prior"]
