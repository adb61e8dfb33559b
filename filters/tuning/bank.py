"""Several filters side by side, each with its own idea of how the world moves.

The right drift rate is unknown, and changes. Rather than estimate it, a `Bank` runs a few rates at
once, from still to very fast, and `mixture` weighs their forecasts. A `Posterior` sums the bank up
in the user's units.
"""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filters.arrays import Flag, Parameters, PerMember, Scalar, apply
from filters.beliefs import AbstractBelief, Deferred, prior
from filters.drift import RandomWalk, Reverting
from filters.filter import project
from filters.models import AbstractModel, Linear, Rescaling
from filters.tuning.spikes import Restart

DriftUnit = Float[Array, "#members"]  # one for each member, or one for all
PerParameter = Float[Array, "members p"]

# A coefficient's variance, as a multiple of the prior's: in one member, and in the mixture.
_WANDERED, _UNREADABLE = 100.0, 2.0
# With next to no noise, as where most labels are 0, Σ would shrink into its own rounding errors
# and turn negative. So below this drift unit, each step adds a little more than those.
_NO_NOISE, _ROUNDING = 1e-4, 1e-14
# The share of its prior variance that a weight restarts with. A few spikes would overfit more.
_SPIKY_PRIOR = 0.2


class Member(NamedTuple):
    """One idea of how the parameters move."""

    q: float  # the standard deviation of each parameter's step
    level: float = 0.0  # that of a further step, which only the intercepts take
    momentum: float = 0.0  # the part of the recent velocity that is expected to continue
    reset: float = 0.0  # the part of the prior variance that is added after a shock
    sceptical: bool = False  # the features share the prior variance, as suits a weak signal
    anchored: bool = True  # keeps its function when the scaler moves, or else leans with a trend


@final
class Bank(eqx.Module):
    """The drift of all members at once. Their beliefs are stacked along a leading axis.

    A bank of one is a plain random walk at the user's q, which neither reverts nor heeds a shock.
    """

    model: AbstractModel
    members: tuple[Member, ...] = eqx.field(static=True)
    prior_variance: float = eqx.field(static=True)
    active_features: int = eqx.field(static=True)
    fastest_reversion: float = eqx.field(static=True, default=0.001)  # to the prior, per message
    velocity_gain: float = eqx.field(static=True, default=0.3)  # the latest move's part in it
    penalty: float = eqx.field(static=True, default=100.0)  # on an untested member's variance

    def __len__(self) -> int:
        return len(self.members)

    def init(self, rank: int | None) -> AbstractBelief:
        priors = [prior(self.model.initial(), variance, rank) for variance in self._priors()]
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *priors)

    def q(self, unit: DriftUnit) -> PerMember:
        """Each member's drift rate. The `unit` is the task's, and a user's q ignores it."""
        return jnp.asarray(self._column("q")) if len(self) == 1 else self._column("q") * unit

    def predict(
        self,
        beliefs: AbstractBelief,
        velocity: PerParameter,
        unit: DriftUnit,
        horizon: float | Scalar = 1.0,
        early_reset: float | Scalar = 0.0,
        shock: bool | Flag = False,
    ) -> AbstractBelief:
        """The beliefs `horizon` messages on. The share `early_reset` of each Σ is its prior."""
        beliefs = jax.vmap(Deferred.of)(beliefs)
        rounding = jnp.where(unit < _NO_NOISE, _ROUNDING * self.prior_variance, 0.0)
        if len(self) == 1:
            return jax.vmap(RandomWalk(jnp.sqrt(self.members[0].q ** 2 + rounding[0])))(beliefs)
        steps = self.q(unit) ** 2
        levels = (self._column("level") * unit)[:, None] ** 2 * self.model.intercepts()[None]
        resets = jnp.where(shock, self._column("reset") * self.prior_variance, 0.0)
        variances = horizon * (steps[:, None] + levels) + (resets + rounding)[:, None]

        # Where the data are silent, a slow member settles at the prior and a fast one at 1000q².
        rates = jnp.minimum(steps / self.prior_variance, self.fastest_reversion)
        coasted = beliefs.moved_to(beliefs.mean + self._column("momentum")[:, None] * velocity)

        def drift(belief: AbstractBelief, q: Array, rate: Scalar, prior: Scalar) -> AbstractBelief:
            belief = belief.diffuse(jnp.full_like(q, early_reset * prior), keep=1 - early_reset)
            return Reverting(q, rate, self.model.initial())(belief)

        return jax.vmap(drift)(coasted, jnp.sqrt(variances), rates, jnp.asarray(self._priors()))

    def velocity(
        self, velocity: PerParameter, correction: PerParameter, shock: Flag
    ) -> PerParameter:
        """The running mean of each member's moves: its coasting, and then the data's correction."""
        move = self._column("momentum")[:, None] * velocity + correction
        return jnp.where(shock, 0.0, velocity + self.velocity_gain * (move - velocity))

    def untested(self, weights: PerMember, messages: Scalar) -> PerMember:
        """The weights after one more message whose label says nothing about the members.

        Until forecasts that knew some labels are judged, equal weights would serve the noise of the
        fast members. So each counts for less the further it has been free to wander.
        """
        pace = self._wandering()
        weights *= ((1 + pace * jnp.maximum(messages - 1, 0.0)) / (1 + pace * messages)) ** 2
        return weights / weights.sum()

    def cautious(self, messages: float | Scalar = 100.0) -> PerMember:
        """The weights after so many such messages, in which the slow members lead."""
        weights = (1 + messages * self._wandering()) ** -2.0
        return jnp.asarray(weights / weights.sum())

    def rescaled(
        self, beliefs: AbstractBelief, inputs: Rescaling, outputs: Rescaling
    ) -> AbstractBelief:
        """The beliefs after a small change of units. Only a linear model follows it."""
        model = self.model
        if not isinstance(model, Linear):
            return beliefs

        def rescale(belief: AbstractBelief, anchored: Array) -> AbstractBelief:
            into, out_of = inputs.only_if(anchored), outputs.only_if(anchored)
            # Σ ignores the label's scale: if that grows, the world has changed, and Σ should too.
            return belief.sheared(*model.shear(into), model.rescaled(belief.mean, into, out_of))

        return jax.vmap(rescale)(beliefs, jnp.asarray(self._column("anchored")))

    def restarted(self, beliefs: AbstractBelief, jumped: Flag) -> AbstractBelief:
        """After a feature `jumped`, the first member starts afresh: it has no drift to mend it."""
        first = jumped & (jnp.arange(len(self)) == 0)[:, None]
        if isinstance(self.model, Linear):  # it has followed the units, however far they led
            beliefs = beliefs.moved_to(jnp.where(first, 0.0, beliefs.mean))
        if len(self) > 1:  # the shock has widened it already
            return beliefs
        added = jnp.where(first, self.prior_variance, jnp.zeros_like(beliefs.mean))
        return jax.vmap(lambda belief, variances: belief.diffuse(variances))(beliefs, added)

    def reopened(self, beliefs: AbstractBelief, restart: Restart) -> AbstractBelief:
        """The beliefs after a `Restart`. The prior forecasts the labels' running mean."""
        means = jnp.where(restart.forget, self.model.initial()[None], beliefs.mean)
        is_free = restart.forget & (self.model.intercepts() == 0)
        added = jnp.where(is_free[None], _SPIKY_PRIOR * self._priors()[:, None], restart.variance)
        keep = jnp.where(restart.forget, 0.0, restart.stretch)
        return jax.vmap(lambda belief, own: belief.diffuse(own, keep))(
            beliefs.moved_to(means), added
        )

    def summary(
        self, beliefs: AbstractBelief, weights: PerMember, inputs: Rescaling, outputs: Rescaling
    ) -> tuple[Parameters, Parameters]:
        """The mean and standard deviation of each parameter."""
        if isinstance(self.model, Linear):
            return _coefficients(self.model, self.prior_variance, beliefs, weights, inputs, outputs)
        leader = jnp.argmax(weights)  # alone, since an average of networks' weights means nothing
        variances = jax.vmap(lambda belief: belief.variances())(beliefs)
        return beliefs.mean[leader], jnp.sqrt(variances[leader])

    def _wandering(self) -> np.ndarray:
        return self.penalty * (self._column("q") ** 2 + self._column("level") ** 2)

    def _priors(self) -> np.ndarray:
        return self.prior_variance / np.where(self._column("sceptical"), self.active_features, 1)

    def _column(self, field: str) -> np.ndarray:
        return np.array([getattr(member, field) for member in self.members])


class Posterior(NamedTuple):
    """The parameters' means and standard deviations, and the settings in force."""

    mean: Parameters
    std: Parameters
    q: Scalar
    noise_variance: Scalar


def _coefficients(
    model: Linear,
    prior_variance: float,
    beliefs: AbstractBelief,
    weights: PerMember,
    inputs: Rescaling,
    outputs: Rescaling,
) -> tuple[Parameters, Parameters]:
    """The mixture's mean and standard deviation of each coefficient, in the user's units.

    Data say nothing of what all classes share, so several are each measured from their average.

    Nor do they hold a fast member's coefficient for a rare or redundant feature, which wanders far
    and hardly shows in its forecasts. Where that leaves the mixture much vaguer than the prior,
    a member counts for less the further its variance has passed the prior's.
    """
    classes = model.outputs

    def of_member(belief: AbstractBelief) -> tuple[Parameters, Parameters, Parameters]:
        means = model.rescaled(belief.mean, inputs, outputs).reshape(classes, -1)
        variances = belief.variances().reshape(classes, -1)
        if classes > 1:
            means -= means.mean(0, keepdims=True)
            variances = _from_average(variances, belief.covariances_with_average(classes))
        vagueness = variances.ravel() / prior_variance
        variances = variances[:, : model.features] / inputs.stretch[None] ** 2
        if model.intercept:
            # The user's intercept is the output where all of the user's features are 0.
            at_zero = project(belief, model, inputs.inverse().shift[None]).covariance[0]
            intercepts = jnp.diagonal(at_zero)
            if classes > 1:
                intercepts = _from_average(intercepts, at_zero.mean(1))
            variances = jnp.column_stack([variances, intercepts])
        variances *= outputs.stretch[:, None] ** 2
        return means.ravel(), variances.ravel(), vagueness

    means, variances, vagueness = jax.vmap(of_member, out_axes=1)(beliefs)
    lost = (vagueness.max(1) > _WANDERED) & (apply(vagueness, weights) > _UNREADABLE)
    shares = weights[None] / jnp.where(lost[:, None], jnp.maximum(vagueness, 1.0) ** 2, 1.0)
    shares /= shares.sum(1, keepdims=True)
    mean = (shares * means).sum(1)
    return mean, jnp.sqrt((shares * (variances + (means - mean[:, None]) ** 2)).sum(1))


def _from_average(variances: Array, covariances: Array) -> Array:
    """Var(θ − θ̄) along the first axis, from Var(θ) and Cov(θ, θ̄)."""
    return jnp.maximum(variances - 2 * covariances + covariances.mean(0, keepdims=True), 0.0)
