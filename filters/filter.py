"""The plain recursion: predict, score, update."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from filters import beliefs
from filters.arrays import PerRow, blocks
from filters.beliefs import AbstractBelief
from filters.drift import AbstractDrift, RandomWalk
from filters.likelihoods import AbstractLikelihood, Gaussian
from filters.models import AbstractModel, Linear
from filters.updates import Moments, WeightedRows, project, ridge, rvga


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
    def outputs(self, belief: AbstractBelief, x: Float[ArrayLike, "n d"]) -> Moments:
        """The mean and covariance of the model's outputs, row by row."""
        x = jnp.asarray(x, float)
        size = belief.rows_at_once(self.likelihood.outputs)
        if len(x) <= size:
            return project(belief, self.model, x)
        pieces = jax.lax.map(lambda x: project(belief, self.model, x), blocks(x, size))
        return Moments(*(part.reshape(-1, *part.shape[2:])[: len(x)] for part in pieces))

    @eqx.filter_jit
    def nll(
        self, belief: AbstractBelief, x: Float[ArrayLike, "n d"], y: Float[ArrayLike, " n"]
    ) -> PerRow:
        """The negative log predictive density of each label."""
        return jax.vmap(self.likelihood.nll)(*self.outputs(belief, x), jnp.asarray(y, float))

    @eqx.filter_jit
    def update(
        self,
        belief: AbstractBelief,
        x: Float[ArrayLike, "n d"],
        y: Float[ArrayLike, " n"],
        weights: Float[ArrayLike, " n"] | None = None,
    ) -> AbstractBelief:
        """The belief after these rows, each counted as often as its weight says."""
        x, y = jnp.asarray(x, float), jnp.asarray(y, float)
        weights = jnp.ones_like(y) if weights is None else jnp.asarray(weights, float)
        return self.update_on(belief, WeightedRows(x, y, weights))

    def update_on(self, belief: AbstractBelief, rows: WeightedRows) -> AbstractBelief:
        size = belief.rows_at_once(self.likelihood.outputs)
        if len(rows.x) <= size:
            return self._update(belief, rows)
        pieces = jax.tree.map(lambda part: blocks(part, size), rows)
        return jax.lax.scan(
            lambda at, rows: (self._update(at, rows), None), belief.settled(), pieces
        )[0]

    @eqx.filter_jit
    def scan(
        self,
        belief: AbstractBelief,
        x: Float[ArrayLike, "messages n d"],
        y: Float[ArrayLike, "messages n"],
    ) -> tuple[AbstractBelief, Float[Array, "messages n"]]:
        """Test, then train, on each message in turn. Gives the last belief and each row's NLL."""

        def step(belief: AbstractBelief, message: tuple[Array, Array]) -> tuple:
            belief = self.predict(belief)
            return self.update(belief, *message), self.nll(belief, *message)

        return jax.lax.scan(step, belief, (jnp.asarray(x), jnp.asarray(y)))

    def _update(self, belief: AbstractBelief, rows: WeightedRows) -> AbstractBelief:
        if isinstance(self.model, Linear) and isinstance(self.likelihood, Gaussian):
            return ridge(belief, self.model, self.likelihood.variance, rows)
        return rvga(belief, self.model, self.likelihood, rows, self.iterations)
