"""Several filters side by side, each with its own idea of how the world moves.

The right drift rate is unknown, and changes. Rather than estimate it, a bank runs a few rates at
once, from still to very fast, and `mixture` leans on whichever has lately forecast best.
"""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filters.arrays import Flag, PerMember, Scalar
from filters.beliefs import AbstractBelief, Deferred, prior
from filters.drift import RandomWalk, Reverting
from filters.models import AbstractModel, Linear, Rescaling

PerParameter = Float[Array, "members p"]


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

    A bank of one is a plain random walk at the user's q, which neither reverts nor resets.
    """

    model: AbstractModel
    members: tuple[Member, ...] = eqx.field(static=True)
    prior_variance: float = eqx.field(static=True)
    active_features: int = eqx.field(static=True)
    fastest_reversion: float = eqx.field(static=True, default=0.001)  # to the prior, per message
    velocity_gain: float = eqx.field(static=True, default=0.3)  # the latest move's part in it

    def __len__(self) -> int:
        return len(self.members)

    def init(self, rank: int | None) -> AbstractBelief:
        priors = [prior(self.model.initial(), variance, rank) for variance in self._priors()]
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *priors)

    def q(self, unit: PerMember) -> PerMember:
        """Each member's drift rate. The `unit` is the task's, and a user's q ignores it."""
        return jnp.asarray(self._column("q")) if len(self) == 1 else self._column("q") * unit

    def predict(
        self,
        beliefs: AbstractBelief,
        velocity: PerParameter,
        unit: PerMember,
        horizon: float | Scalar = 1.0,
        doubt: float | Scalar = 0.0,
        shock: bool | Flag = False,
    ) -> AbstractBelief:
        """The beliefs `horizon` messages on. The part `doubt` of each Σ returns to its prior."""
        beliefs = jax.vmap(Deferred.of)(beliefs)
        if len(self) == 1:
            return jax.vmap(RandomWalk(self.members[0].q))(beliefs)
        steps = self.q(unit) ** 2
        levels = (self._column("level") * unit)[:, None] ** 2 * self.model.intercepts()[None]
        resets = jnp.where(shock, self._column("reset") * self.prior_variance, 0.0)
        variances = horizon * (steps[:, None] + levels) + resets[:, None]

        # Where the data are silent, a slow member settles at the prior and a fast one at 1000q².
        rates = jnp.minimum(steps / self.prior_variance, self.fastest_reversion)
        coasted = beliefs.moved_to(beliefs.mean + self._column("momentum")[:, None] * velocity)

        def drift(belief: AbstractBelief, q: Array, rate: Scalar, prior: Scalar) -> AbstractBelief:
            belief = belief.diffuse(jnp.full_like(q, doubt * prior), keep=1 - doubt)
            return Reverting(q, rate, self.model.initial())(belief)

        return jax.vmap(drift)(coasted, jnp.sqrt(variances), rates, jnp.asarray(self._priors()))

    def velocity(
        self, velocity: PerParameter, correction: PerParameter, shock: Flag
    ) -> PerParameter:
        """The running mean of each member's moves: its coasting, and then the data's correction."""
        move = self._column("momentum")[:, None] * velocity + correction
        return jnp.where(shock, 0.0, velocity + self.velocity_gain * (move - velocity))

    def rescaled(
        self, beliefs: AbstractBelief, inputs: Rescaling, outputs: Rescaling
    ) -> AbstractBelief:
        """The beliefs after a small change of units. Only a linear model follows it."""
        model = self.model
        if not isinstance(model, Linear):
            return beliefs

        def rescale(belief: AbstractBelief, anchored: Array) -> AbstractBelief:
            into, out_of = inputs.only_if(anchored), outputs.only_if(anchored)
            # Σ ignores the label's scale: if that grows, the world has changed and doubt is due.
            same = Rescaling.identity(model.outputs)
            mean = model.rescaled(belief.mean, into, out_of)
            return belief.mapped(lambda vector: model.rescaled(vector, into, same), mean)

        return jax.vmap(rescale)(beliefs, jnp.asarray(self._column("anchored")))

    def _priors(self) -> np.ndarray:
        return self.prior_variance / np.where(self._column("sceptical"), self.active_features, 1)

    def _column(self, field: str) -> np.ndarray:
        return np.array([getattr(member, field) for member in self.members])
