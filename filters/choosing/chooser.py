"""A model of the reward for each action, and a pick among them.

The models are copies of one learner, stacked along a leading axis. All of them forecast each row,
and only that of the action taken learns from it. A model says what it expects and its *leverage*:
the variance of that expectation, as a share of the noise's. The noise is measured here, because
an action that has not paid yet has seen none, and must learn from the others what a reward is like.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, final, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from filters.arrays import Flag, Mask, PerRow, Scalar
from filters.choosing.thompson import PerAction, chances_of_being_best, drawn
from filters.loops import at, put
from filters.tuning.weights import WeightUnit

ByAction = Float[Array, "n actions"]

_MEMORY = 1000.0  # rows, of the noise
_REACH = 9.0  # ranges of the other rewards, that one may lie beyond them
_RANGE_IS_KNOWN = 5.0  # rows


@runtime_checkable
class RewardModel(Protocol):
    """A learner of one action's reward. Its state is a named tuple."""

    shared: tuple[str, ...]  # the fields of it that all actions have in common

    @property
    def learner(self) -> Any: ...
    def first_state(self, copy: Scalar) -> Any: ...
    def appraise(self, state: Any, x: Array, mask: Array | None) -> tuple[Any, PerRow]: ...
    def learn(
        self, state: Any, x: Array, y: Array, mask: Array, served: Any, weights: Array | None
    ) -> Any: ...


class Choices(NamedTuple):
    """What was picked for each row, and why. An action is its index."""

    action: PerRow
    propensity: PerRow
    probabilities: ByAction
    expected: ByAction
    is_binding: PerRow  # 0 where the row named its own action, so that the pick is only advice
    is_informed: PerRow  # 0 before any reward
    forecasts: Any  # each model's own, by row and then by action

    @property
    def taken(self) -> Bool[Array, "n actions"]:
        return self.action[:, None] == np.arange(self.expected.shape[1], dtype=float)[None]


class Rewards(NamedTuple):
    """What is known of the rewards, whatever the row."""

    rows: PerAction  # the sum of their weights
    noise: PerAction  # the mean squared error of recent forecasts
    typical_square: Scalar  # of those errors that make up the noise: about 1 for a click
    mean: Scalar
    least: Scalar
    most: Scalar
    weight_unit: WeightUnit

    @property
    def counts(self) -> PerAction:
        """The rows of evidence for each action, whatever the scale of their weights."""
        return self.rows / self.weight_unit.ratio

    def credible(self, y: PerRow, is_real: Mask) -> PerRow:
        """The rewards, each cut short if it lies far beyond all others, the message's included.

        A cut widens the range tenfold. So one absurd reward does little harm, while large ones
        that recur soon count in full.
        """

        def most_of_others(values: PerRow, so_far: Scalar) -> PerRow:
            values = jnp.where(is_real, values, -jnp.inf)
            is_top = jnp.arange(len(y)) == values.argmax()
            others = jnp.where(is_top, jnp.where(is_top, -jnp.inf, values).max(), values.max())
            return jnp.maximum(others, jnp.where(self.rows.sum() > 0, so_far, -jnp.inf))

        least, most = -most_of_others(-y, -self.least), most_of_others(y, self.most)
        rows = self.counts.sum() + is_real.astype(float).sum()
        is_known = is_real & (most > least) & (rows > _RANGE_IS_KNOWN)
        reach = _REACH * (most - least)
        return jnp.where(is_known, jnp.clip(y, least - reach, most + reach), y)

    def observe(self, y: PerRow, taken: ByAction, served: Choices) -> "Rewards":
        """`taken` is a row's weight where it has that action, and 0 all along a row of padding."""
        real, new, is_first = taken.sum(1), taken.sum(0), self.rows.sum() == 0
        rows = self.rows + new
        mean = self.mean + (real * (y - self.mean)).sum() / jnp.maximum(rows.sum(), 1e-300)
        least = jnp.where(real > 0, y, jnp.inf).min(initial=jnp.where(is_first, 1e300, self.least))
        most = jnp.where(real > 0, y, -jnp.inf).max(initial=jnp.where(is_first, -1e300, self.most))
        scores = jnp.where(most > least, (y - mean) / (most - least), 0.0)
        unit = self.weight_unit.observe(real, scores**2, self.counts.sum())
        real, new, taken = (each / unit.ratio for each in (real, new, taken))
        expected = jnp.where(
            served.is_informed > 0, jnp.where(taken > 0, served.expected, 0.0).sum(1), mean
        )
        squares = (y - expected) ** 2
        # The first errors are far larger than the noise, so they fade faster than in a plain mean.
        earlier = jnp.minimum(self.rows / unit.ratio / 2, _MEMORY)
        sums = earlier * self.noise + (taken * squares[:, None]).sum(0)
        shares = real * squares / (sums.sum() + 1e-300)
        return Rewards(
            rows,
            sums / jnp.maximum(earlier + new, 1e-300),
            self.typical_square + (shares * (squares - self.typical_square)).sum(),
            *(mean, least, most, unit),
        )


class ChoiceState(NamedTuple):
    models: Any
    rewards: Rewards


@final
@dataclass(frozen=True)
class Chooser:
    """`explore` is the share of the picks that is spread evenly.

    `temper` scales the variance that is sampled. In full it explores too long where features are
    many, since each action's draw is wide in every direction that its own rows have not covered.
    """

    model: RewardModel
    actions: int
    explore: float
    temper: float = 0.25

    def init(self) -> ChoiceState:
        axes = self._axes(jax.eval_shape(self.model.first_state, jnp.zeros(())))
        models = jax.vmap(self.model.first_state, out_axes=axes)(jnp.arange(float(self.actions)))
        rewards = Rewards._make([*jnp.zeros((2, self.actions)), *jnp.zeros(4), WeightUnit.one()])
        return ChoiceState(models, rewards)

    def choose(
        self, state: ChoiceState, x: Array, named: PerRow, draws: PerRow, mask: Mask | None = None
    ) -> Choices:
        """Each of the `draws` is uniform on [0, 1). `named` is NaN where a row names no action."""
        forecasts, leverage = self.each(lambda own: self.model.appraise(own, x, mask), state, 1)
        rewards = state.rewards
        rows = jnp.broadcast_to(rewards.counts, leverage.shape)
        mean = jnp.where(rows > 0, forecasts.mean, rewards.mean)
        # One imagined error keeps an action in play that has only had bad luck.
        noise = rewards.noise + rewards.typical_square / (rewards.counts + 1)
        uncertainty = jnp.maximum(self.temper * jnp.minimum(leverage, 1.0), 1 / (rows + 1))
        best = jax.vmap(chances_of_being_best)(mean, jnp.sqrt(noise[None] * uncertainty))
        best = jnp.where(rewards.most > rewards.least, best, 1 / self.actions)
        probabilities = (1 - self.explore) * best + self.explore / self.actions
        choices = Choices(
            action=jax.vmap(drawn)(probabilities, draws),
            propensity=draws,
            probabilities=probabilities,
            expected=jnp.clip(mean, rewards.least, rewards.most),
            is_binding=jnp.isnan(named).astype(float),
            is_informed=jnp.sign(rows.sum(1)),
            forecasts=forecasts,
        )
        return choices._replace(propensity=jnp.where(choices.taken, probabilities, 0.0).sum(1))

    def as_taken(
        self, state: ChoiceState, served: Choices, action: PerRow, propensity: PerRow
    ) -> Choices:
        """With the `action` and `propensity` of each row that names them, in place of NaN.

        Another's pick with no propensity is taken to be from a trial with fixed shares.
        """
        is_own = jnp.isnan(action) | ((action == served.action) & (served.is_binding > 0))
        done = served._replace(action=jnp.where(is_own, served.action, action))
        counts = state.rewards.counts + 1
        share = jnp.where(done.taken, counts[None], 0.0).sum(1) / counts.sum()
        likely = jnp.where(is_own, served.propensity, share)
        return done._replace(propensity=jnp.where(jnp.isnan(propensity), likely, propensity))

    def learn(
        self,
        state: ChoiceState,
        x: Array,
        y: PerRow,
        mask: Mask,
        served: Choices,
        weights: PerRow | None = None,
    ) -> tuple[ChoiceState, Flag]:
        """Each reward `y` is for the `action` of its row in `served`. Also tells of a shock."""
        counts = jnp.where(mask, 1.0 if weights is None else weights, 0.0)
        taken = served.taken & (counts > 0)[:, None]
        y = state.rewards.credible(y, counts > 0)

        def teach(carry: tuple[Any, Array, Flag]) -> tuple[Any, Array, Flag]:
            models, is_due, drift = carry
            action = is_due.argmax()
            forecast = jax.tree.map(lambda leaf: at(leaf.swapaxes(0, 1), action), served.forecasts)
            own = self.own(models, action)
            own, shock = self.model.learn(own, x, y, at(taken.T, action), forecast, weights)
            models = self._by_field(lambda stack, one: put(stack, action, one), models, own)
            return models, put(is_due, action, jnp.array(False)), drift | shock

        start = state.models, taken.any(0), jnp.array(False)
        models, _, drift = lax.while_loop(lambda carry: carry[1].any(), teach, start)
        rewards = state.rewards.observe(y, jnp.where(taken, counts[:, None], 0.0), served)
        return ChoiceState(models, rewards), drift

    def each(self, function: Callable[[Any], Any], state: ChoiceState, axis: int = 0) -> Any:
        """The results for every action's model, stacked along the `axis`."""
        return jax.vmap(function, (self._axes(state.models),), axis)(state.models)

    def own(self, models: Any, action: Array) -> Any:
        """The state of one action's model."""
        return self._by_field(lambda stack: at(stack, action), models)

    def apart(self, models: Any) -> list[Any]:
        """Each action's state, on the host."""
        return [self._by_field(itemgetter((n, ...)), models) for n in range(self.actions)]

    def stacked(self, states: list[Any], shared_as_in: Any) -> Any:
        def stack(*parts: Any) -> Any:
            return np.stack(parts[:-1])

        return self._by_field(stack, *states, shared_as_in)

    @property
    def parameters(self) -> int:
        return self.model.learner.parameters

    def is_finite(self, state: ChoiceState) -> Flag:
        rewards = jnp.isfinite(jnp.hstack(jax.tree.leaves(state.rewards))).all()
        return rewards & self.each(self.model.learner.is_finite, state).all()

    def adopt(self, state: ChoiceState) -> ChoiceState:
        return state._replace(models=self.each(self.model.learner.adopt, state))

    def needs_room(self, state: ChoiceState) -> Flag:
        """Only what is shared can grow."""
        return self.model.learner.needs_room(state.models)

    def grown(self, state: ChoiceState) -> ChoiceState:
        return state._replace(models=self.model.learner.grown(state.models))

    def _axes(self, models: Any) -> Any:
        return models._make(None if name in self.model.shared else 0 for name in models._fields)

    def _by_field(self, function: Callable[..., Array], *states: Any) -> Any:
        """The function of their stacked arrays, beside the last one's shared arrays."""
        fields = zip(states[0]._fields, *states, strict=True)
        return states[0]._make(
            parts[-1] if name in self.model.shared else jax.tree.map(function, *parts)
            for name, *parts in fields
        )
