"""The plain recursion: a Kalman filter whose hidden state is a model's parameters.

A `Filter` is a choice of parts, and predicts, scores and updates a belief. Its update is Bayes'
rule for one message: exact for a linear model under Gaussian noise (`ridge`), and otherwise a
Kalman update on the model linearised about its mean (`rvga`).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from filters import beliefs, checks
from filters.arrays import Design, Parameters, PerRow, Scalar, apply, in_pieces, inner, pieces_of
from filters.beliefs import AbstractBelief, LowRank
from filters.drift import AbstractDrift, RandomWalk
from filters.jacobians import RowJacobian, krylov_basis
from filters.likelihoods import AbstractLikelihood, Categorical, Gaussian, moderation
from filters.models import AbstractModel, Linear

Jacobian = Float[Array, "n c p"]

_STEP_LENGTHS = (1.0, 0.5, 0.25, 0.125, 0.03125, 0.0)
# Past both, a row's Jacobian is slower to write out than to multiply by.
_FEW_OUTPUTS, _SMALL_JACOBIAN = 8, 2**19
_PARAMETERS_AN_OBSERVATION = 8  # past which solving again is quicker than a pass over Σ
_SKETCH = 24  # observations that stand for all of a row's


class WeightedRows(NamedTuple):
    """Labelled rows. Each one's log-likelihood is multiplied by its weight, so 0 leaves it out.

    `draft` is `x` as a forecast saw it, in slightly older units. A first iteration only looks for
    the place to linearise at, so it may take the forecast's JΣ and save a pass over Σ.
    `scatter` is the covariance that missing features add to a row's outputs, for R-VGA's averages.
    """

    x: Float[Array, "n d"]
    y: PerRow | Float[Array, "n classes"]
    weights: PerRow
    draft: Float[Array, "n d"] | None = None
    scatter: Float[Array, "n c c"] | None = None


class Moments(NamedTuple):
    """The belief about each row's outputs."""

    mean: Float[Array, "n c"]
    covariance: Float[Array, "n c c"]


@final
class Filter(eqx.Module):
    """A choice of model, likelihood and drift rule. It scales nothing and tunes nothing."""

    model: AbstractModel
    likelihood: AbstractLikelihood
    drift: AbstractDrift = eqx.field(default_factory=RandomWalk)
    iterations: int = eqx.field(static=True, default=2)

    def init(self, prior_variance: float = 1.0, rank: int | None = None) -> AbstractBelief:
        """The prior, centred on the model's initial parameters."""
        return beliefs.prior(self.model.initial(), prior_variance, rank)

    @eqx.filter_jit
    def predict(self, belief: AbstractBelief) -> AbstractBelief:
        """Let one message's worth of time pass."""
        return self.drift(belief)

    @eqx.filter_jit
    def outputs(self, belief: AbstractBelief, x: ArrayLike) -> Moments:
        """The mean and covariance of the model's outputs, row by row."""
        x = jnp.asarray(x, float)
        size = belief.rows_at_once(self.likelihood.outputs)
        return in_pieces(partial(project, belief, self.model), size, x)

    def nll(self, belief: AbstractBelief, x: ArrayLike, y: ArrayLike) -> PerRow:
        """The negative log predictive density of each label."""
        x = checks.as_array(x)
        y, _ = self.likelihood.label_range.read(y, checks.finite(x))
        return self._nll(belief, x, y)

    def update(
        self, belief: AbstractBelief, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None
    ) -> AbstractBelief:
        """The belief after the rows of `x`, each counted as often as its weight says."""
        x = checks.as_array(x)
        y, (weights, counted) = checks.per_row("y", y, len(x)), checks.weights(weights, len(x))
        y, counted = self.likelihood.label_range.screen(y, checks.finite(x, counted))
        x, weights = checks.where(counted[:, None], x, 0.0), checks.where(counted, weights, 0.0)
        return self.update_on(belief, WeightedRows(x, y, weights))

    @eqx.filter_jit
    def update_on(self, belief: AbstractBelief, rows: WeightedRows) -> AbstractBelief:
        """`update`, for rows that are known to be sound."""
        size = belief.rows_at_once(self.likelihood.outputs)
        if len(rows.x) <= size:
            return self._update(belief, rows)
        belief, pieces = belief.settled(), pieces_of(rows, size)
        return jax.lax.scan(lambda at, rows: (self._update(at, rows), None), belief, pieces)[0]

    def scan(
        self, belief: AbstractBelief, x: ArrayLike, y: ArrayLike
    ) -> tuple[AbstractBelief, Float[Array, "messages n"]]:
        """Test, then train, on each message in turn. Gives the last belief and each row's NLL."""
        x, y = checks.as_array(x), checks.as_array(y)
        self.likelihood.label_range.read(y, checks.finite(x))
        return self._scan(belief, x, y)

    @eqx.filter_jit
    def _scan(self, belief: AbstractBelief, x: Array, y: Array) -> tuple[AbstractBelief, Array]:
        def step(belief: AbstractBelief, message: tuple[Array, Array]) -> tuple:
            belief = self.predict(belief)
            return self.update(belief, *message), self.nll(belief, *message)

        return jax.lax.scan(step, belief, (x, y))

    @eqx.filter_jit
    def _nll(self, belief: AbstractBelief, x: Float[Array, "n d"], y: PerRow) -> PerRow:
        return jax.vmap(self.likelihood.nll)(*self.outputs(belief, x), y)

    def _update(self, belief: AbstractBelief, rows: WeightedRows) -> AbstractBelief:
        if isinstance(self.model, Linear) and isinstance(self.likelihood, Gaussian):
            return ridge(belief, self.model, self.likelihood.variance, rows)
        if isinstance(self.likelihood, Categorical):
            settled = belief.settled()
            if isinstance(settled, LowRank) and not settled.takes_whole(self.likelihood.classes):
                teach = partial(sketched_rvga, self.model, self.likelihood, self.iterations)
                return jax.lax.scan(lambda at, row: (teach(at, row), None), settled, rows)[0]
        return rvga(belief, self.model, self.likelihood, rows, self.iterations)


def project(belief: AbstractBelief, model: AbstractModel, x: Float[Array, "n d"]) -> Moments:
    """f(μ) and JΣJᵀ for each row: the model linearised at the mean."""
    mean = model(belief.mean, x)
    if mean.shape[1] > _FEW_OUTPUTS and mean.shape[1] * len(belief.mean) > _SMALL_JACOBIAN:
        return Moments(
            mean, jax.lax.map(lambda at: RowJacobian(model, belief.mean, at).covariance(belief), x)
        )
    jacobian = model.jacobian(belief.mean, x)
    return Moments(mean, inner(_spread(belief, jacobian), jacobian))


def ridge(
    belief: AbstractBelief, model: AbstractModel, noise_variance: float | Scalar, rows: WeightedRows
) -> AbstractBelief:
    """The exact posterior of a linear model under Gaussian noise."""
    root = jnp.sqrt(rows.weights / noise_variance)
    design = model.jacobian(belief.mean, rows.x)[:, 0]
    error = rows.y - model(belief.mean, rows.x)[:, 0]
    return belief.condition(root[:, None] * design, root * error)


def rvga(
    prior: AbstractBelief,
    model: AbstractModel,
    likelihood: AbstractLikelihood,
    rows: WeightedRows,
    iterations: int = 1,
) -> AbstractBelief:
    """The recursive variational Gaussian approximation, with a guarded step.

    It seeks μ′ = μ + Σ·E[∇ℓ] and Σ′⁻¹ = Σ⁻¹ − E[∇²ℓ], with expectations under the new belief.
    Each iteration takes them under the latest guess and conditions the *prior* on the result, so
    that no row counts twice. A full Newton step can throw a network far from its linearisation,
    so the mean goes only as far as lowers Σᵢ lossᵢ + ½δᵀΣ⁻¹δ on the real model.
    """
    step = _Step(*jnp.zeros((2, len(prior.mean))))
    latest = None
    for iteration in range(iterations):
        theta = prior.mean + step.shift if iteration else prior.mean
        draft = rows.draft if iteration == 0 and iterations > 1 else None
        jacobian = model.jacobian(theta, rows.x if draft is None else draft)
        spread = _spread(prior, jacobian)
        latest_spread = spread if latest is None else latest.spread_of(jacobian, spread)
        covariance = inner(latest_spread, jacobian)
        if rows.scatter is not None:
            covariance += rows.scatter

        roots, residuals = jax.vmap(likelihood.whiten)(model(theta, rows.x), covariance, rows.y)
        scale = jnp.sqrt(rows.weights)[:, None]
        design, spread = (_whitened(scale[:, None] * roots, part) for part in (jacobian, spread))
        residual = (scale * residuals).ravel() + apply(design, step.shift)
        latest = _Newton(prior.condition(design, residual, spread), design, spread)

        shift = latest.belief.mean - prior.mean
        full = _Step(shift, pull=apply(design.T, residual - apply(design, shift)))
        step = _search(prior.mean, step, full, partial(_loss, model, likelihood, rows, covariance))
    assert latest is not None, "R-VGA needs at least one iteration"
    return latest.belief.moved_to(prior.mean + step.shift)


def sketched_rvga(
    model: AbstractModel, likelihood: Categorical, iterations: int, prior: LowRank, row: Any
) -> LowRank:
    """`rvga` for one of `WeightedRows`, without a cost in the square of the classes.

    A low-rank belief keeps few directions of a row's c observations, so a few mixtures of them are
    enough. They are those that conjugate gradients would visit on the way to the new mean, which
    finds the strongest directions too. The others add only to the precision's diagonal.
    """
    scattered = 0.0 if row.scatter is None else likelihood.lead_variance(row.scatter, row.y)

    def iterate(_: Array, found: tuple[_Step, LowRank]) -> tuple[_Step, LowRank]:
        step, latest = found
        jacobian = RowJacobian(model, prior.mean + step.shift, row.x)
        kappa = moderation(scattered + jacobian.lead_variance(latest, likelihood.likeliest(row.y)))
        scale, shares, residual = likelihood.whitening(jacobian.outputs, kappa, row.y)
        scale, residual = (jnp.sqrt(row.weights) * part for part in (scale, residual))

        def observed(shift: Parameters) -> Array:
            moves = jacobian.times(shift)
            return scale * (moves - apply(shares, moves))

        def mixed(weights: Array) -> Parameters:
            return jacobian.combined(scale * weights - shares * apply(scale, weights))

        def loss(theta: Parameters) -> Scalar:
            outputs = model(theta, row.x[None])[0]
            return row.weights * likelihood.moderated_loss(outputs, kappa, row.y)

        residual += observed(step.shift)
        basis = krylov_basis(
            lambda weights: observed(prior.multiply(mixed(weights)[None])[0]), residual, _SKETCH
        )
        design, residual = jax.vmap(mixed)(basis), apply(basis, residual)
        # Σᵢ aᵢ²(Jᵢ − sᵀJ)² is the diagonal that all c observations would add.
        average, curvatures = jacobian.combined(shares), scale**2
        whole = jacobian.squares(curvatures) - average * jacobian.combined(
            2 * curvatures - curvatures.sum() * shares
        )
        rest = jnp.maximum(whole - (design**2).sum(0), 0.0)
        latest = prior.condition_and_add(design, residual, rest)

        shift = latest.mean - prior.mean
        full = _Step(shift, pull=apply(design.T, residual - apply(design, shift)))
        return _search(prior.mean, step, full, loss), latest

    start = _Step(*jnp.zeros((2, len(prior.mean)))), prior
    step, latest = jax.lax.fori_loop(0, iterations, iterate, start)
    return latest.moved_to(prior.mean + step.shift)


class _Newton(NamedTuple):
    """The prior conditioned on a `design`, and that design times the prior's covariance."""

    belief: AbstractBelief
    design: Design
    spread: Design

    def spread_of(self, jacobian: Jacobian, prior_spread: Jacobian) -> Jacobian:
        """JΣ′. A few observations change Σ by a low rank, so Σ′ need not be written out."""
        if len(self.design) == 1:
            (design,), (spread,) = self.design, self.spread
            explained = apply(jacobian, spread) / (1 + apply(design, spread))
            return prior_spread - explained[..., None] * spread[None, None]
        are_few = _PARAMETERS_AN_OBSERVATION * len(self.design) < len(self.belief.mean)
        if are_few and isinstance(self.belief, beliefs.Dense):
            innovation = jnp.eye(len(self.design)) + inner(self.spread, self.design)
            gain = solve_triangular(jnp.linalg.cholesky(innovation), self.spread, lower=True)
            return prior_spread - jacobian @ gain.T @ gain
        return _spread(self.belief, jacobian)


class _Step(NamedTuple):
    """A move δ from the prior's mean, with Σ⁻¹δ carried along so that Σ is never inverted."""

    shift: Parameters
    pull: Parameters

    def towards(self, other: "_Step", length: Scalar) -> "_Step":
        return jax.tree.map(lambda here, there: here + length * (there - here), self, other)


def _spread(belief: AbstractBelief, jacobian: Jacobian) -> Jacobian:
    return belief.multiply(jacobian.reshape(-1, len(belief.mean))).reshape(jacobian.shape)


def _whitened(roots: Float[Array, "n c c"], jacobian: Jacobian) -> Design:
    """Each row as c linear observations with unit noise."""
    return inner(roots, jacobian.mT).reshape(-1, jacobian.shape[-1])


def _loss(
    model: AbstractModel,
    likelihood: AbstractLikelihood,
    rows: WeightedRows,
    covariance: Float[Array, "n c c"],
    theta: Parameters,
) -> Scalar:
    """The message's expected loss about θ, with the outputs' covariances held fixed."""
    return apply(jax.vmap(likelihood.loss)(model(theta, rows.x), covariance, rows.y), rows.weights)


def _search(
    origin: Parameters, start: _Step, full: _Step, loss: Callable[[Array], Scalar]
) -> _Step:
    """The best of a few points between the last step and the full one. The longest wins a tie."""

    def objective(length: Scalar) -> Scalar:
        shift, pull = start.towards(full, length)
        return loss(origin + shift) + apply(shift, pull) / 2

    lengths = jnp.array(_STEP_LENGTHS)
    values = jax.vmap(objective)(lengths)
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    return start.towards(full, jnp.where(values <= values.min(), lengths, 0.0).max())
