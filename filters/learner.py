"""A filter that tunes itself, so that it can be given raw data.

A `Learner` runs a bank of filters that differ in how fast they expect the world to move, and mixes
their forecasts. To learn a message, it

1. judges the members on what they forecast, and looks out for a shock (`tuning.mixture`);
2. brings the running units of features and label up to date (`tuning.units`, `tuning.jumps`);
3. lets each member's belief drift, and moves it into the new units;
4. has the task teach the rows to each member (`tasks`).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from filters import beliefs, checks, tasks
from filters.arrays import Flag, Scalar, across, apply, in_pieces, pieces_of
from filters.beliefs import AbstractBelief
from filters.corrections import Changes, Corrections
from filters.filter import Moments
from filters.loops import when
from filters.models import AbstractModel, Custom, Linear, Network
from filters.prequential import Scoreboard
from filters.tasks.base import AbstractTask, Forecast, LabelledRows, TaskOptions
from filters.tuning.bank import Bank, Member, Posterior
from filters.tuning.changes import LONGEST_DELAY, maturity
from filters.tuning.jumps import Jumps, Runs
from filters.tuning.mixture import Alarm, FixedShare, Mixture
from filters.tuning.units import Counts, Inputs, Scaler, Units
from filters.tuning.unknowns import Unknowns
from filters.tuning.weights import Weighed, WeightUnit


class State(NamedTuple):
    """What a `Learner` remembers: finite float64 arrays of fixed shapes."""

    belief: AbstractBelief  # every member's, along a leading axis and in the model's units
    velocity: Float[Array, "members p"]
    mixture: Mixture
    alarm: Alarm
    features: Scaler
    target: Any  # the task's own
    runs: Runs
    counts: Counts
    mean_weight: Scalar  # of recent rows
    weight_unit: WeightUnit


@final
class Learner(eqx.Module):
    """Online learning from raw rows. It holds only settings: what is learned is in a `State`.

    Args:
        task: What a label is: a name from `filters.tasks`, such as "regression", "binary" or
            "multiclass", or a task of your own. A class is given by its index.
        features: The width of a row. NaN in a row is a missing value.
        indicators: How many of the last features are 0 or 1, and so are never scaled.
        classes: How many classes a multiclass task has.
        hidden: The widths of the hidden layers. With none, the model is linear.
        activation: A key of `ACTIVATIONS`.
        skip: Whether a linear path runs beside the hidden layers.
        intercept: Whether each output has an intercept.
        q: The standard deviation of a parameter's drift per message. "auto" mixes several.
        noise_variance: That of a real label, in its own units.
        prior_variance: That of each parameter, before any data.
        standardize: Whether to scale the features and a real label by their running moments.
        robust: Whether to bound the effect of a wild feature or label.
        rank: That of a low-rank belief. By default it is dense for as long as that is affordable.
        seed: For a network's initial weights.
        model: Your own Equinox module, from one row to its outputs, in place of `hidden`.
    """

    task: AbstractTask
    inputs: Inputs = eqx.field(static=True)
    bank: Bank
    rank: int | None = eqx.field(static=True)
    scales_weights: bool = eqx.field(static=True)
    weighting: FixedShare = eqx.field(static=True, default=FixedShare())
    jumps: Jumps = eqx.field(static=True, default=Jumps())

    def __init__(
        self,
        task: str | AbstractTask,
        features: int,
        *,
        indicators: int = 0,
        classes: int = 2,
        hidden: Sequence[int] = (),
        activation: str = "tanh",
        skip: bool = True,
        intercept: bool = True,
        q: float | Literal["auto"] = "auto",
        noise_variance: float | Literal["auto"] = "auto",
        prior_variance: float = 1.0,
        standardize: bool = True,
        robust: bool = True,
        rank: int | None = None,
        seed: int = 0,
        model: Callable[[Array], Array] | None = None,
    ) -> None:
        checks.shape(features, indicators, hidden, activation, rank)
        checks.tuning(q, noise_variance, prior_variance)
        units = Units(standardize, intercept, robust)
        if not isinstance(task, AbstractTask):
            checks.choice("task", task, tasks.by_name())
            fixed_noise = None if noise_variance == "auto" else noise_variance
            task = tasks.by_name()[task](TaskOptions(units, classes, fixed_noise))
        self.task = task
        # A given noise variance is that of a row of weight 1.
        self.scales_weights = standardize and noise_variance == "auto"

        active = features - indicators + (indicators > 0)
        function: AbstractModel = Linear(features, task.outputs, intercept)
        if model is not None:
            function = Custom(model)
            checks.model(function, features, task.outputs, hidden)
        elif hidden:
            function = Network(
                *(features, task.outputs, tuple(hidden), activation, skip, intercept),
                active=active,
                amplitude=task.amplitude,
                seed=seed,
            )

        members = self.task.members if q == "auto" else (Member(float(q)),)
        self.bank = Bank(function, members, float(prior_variance), active)
        self.inputs = Inputs(units, features - indicators, indicators)
        # A full rank saves nothing, and only a dense belief can follow a change of units.
        is_full = function.size <= min(rank or 0, beliefs.MOST_DENSE_PARAMETERS)
        self.rank = None if is_full else rank

    @property
    def model(self) -> AbstractModel:
        return self.bank.model

    @property
    def features(self) -> int:
        return self.inputs.numeric + self.inputs.indicators

    @property
    def parameters(self) -> int:
        return self.model.size

    @property
    def scoreboard(self) -> Scoreboard:
        """What keeps the running scores of this learner's forecasts."""
        return self.task.scoreboard

    @eqx.filter_jit
    def init(self) -> State:
        """The state before any data."""
        members = len(self.bank)
        mixture = Mixture.uniform(members)
        return State(
            belief=self.bank.init(self.rank),
            velocity=jnp.zeros((members, self.parameters)),
            mixture=mixture,
            alarm=Alarm(jnp.zeros(()), mixture.weights),
            features=self.inputs.init(),
            target=self.task.init(members),
            runs=Runs.empty(self.inputs.numeric),
            counts=Counts(jnp.zeros(()), *jnp.zeros((2, self.inputs.indicators))),
            mean_weight=jnp.ones(()),
            weight_unit=WeightUnit.one(),
        )

    def forecast(self, state: State, x: ArrayLike) -> Forecast:
        """Predict the label of each row of `x`."""
        x = checks.rows(x, self.features)
        checks.finite(x, missing=True)
        return self._forecast(state, x)

    def learn(
        self,
        state: State,
        x: ArrayLike,
        y: ArrayLike,
        mask: ArrayLike | None = None,
        served: Forecast | None = None,
        checked: bool = False,
        weights: ArrayLike | None = None,
        corrections: Corrections | Changes | None = None,
    ) -> tuple[State, Flag]:
        """Learn from one message. Gives the new state, and whether the world suddenly changed.

        Rows where `mask` is false are padding. If the labels come late, pass the forecast that
        their rows were `served`, so that the tuning is judged on what it really delivered.
        Rows count in proportion to their `weights`, but once each for the scales.
        Say `checked` if every row is known to be sound, with classes from 0, to skip the checks.
        To have a label replace one that was learned for its row, see `filters.corrections`.
        """
        x = checks.rows(x, self.features)
        y, counted = checks.per_row("y", y, len(x)), checks.per_row("mask", mask, len(x), bool)
        if not checked:
            y, counted = self.task.label_range.screen(y, checks.finite(x, counted, missing=True))
        if weights is not None:
            weights, counted = checks.weights(weights, len(x), counted)
        return self._learn(state, x, y, counted, served, weights, corrections)

    def scan(
        self, state: State, x: ArrayLike, y: ArrayLike
    ) -> tuple[State, Forecast, Bool[Array, " messages"]]:
        """Forecast, then learn, each message in turn, in one compiled loop.

        A plain table is taken row by row. Gives the last state, one forecast for all the rows in
        order, and which messages came as a shock.
        """
        x, y = checks.as_array(x), checks.as_array(y)
        if y.ndim not in (1, 2) or x.shape[:-1] != y.shape:
            raise ValueError(f"x must have a row for each label, but has {x.shape} for {y.shape}")
        self.task.label_range.screen(y, checks.finite(x, missing=True))
        return self._scan(state, *((x[:, None], y[:, None]) if y.ndim == 1 else (x, y)))

    @eqx.filter_jit
    def posterior(self, state: State) -> Posterior:
        """A linear model's coefficients in the user's units, or a network's weights."""
        weights = state.mixture.weights
        units = self.inputs.to_user(state.features), self.task.to_user(state.target)
        mean, std = self.bank.summary(state.belief, weights, *units)
        q = apply(self.bank.q(self.task.drift_unit(state.target)), weights)
        return Posterior(mean, std, q, self.task.noise_variance(state.target, weights))

    def is_finite(self, state: State) -> Flag:
        """False once an update has overflowed. Nothing mends that: go back to an earlier state."""
        belief: Any = state.belief
        if isinstance(belief, beliefs.Dense):  # its diagonal bounds the rest, which spares a pass
            belief = belief.mean, jax.vmap(beliefs.Dense.variances)(belief)
        leaves = jax.tree.leaves(state._replace(belief=belief))
        return jnp.stack([jnp.isfinite(leaf).all() for leaf in leaves]).all()

    def adopt(self, state: State) -> State:
        """Carry on from the state of a learner with the same shape but other settings."""
        members = len(self.bank)
        if len(state.mixture.weights) == members:
            return state
        leader = jnp.full(members, jnp.argmax(state.mixture.weights))
        weights = Mixture.uniform(members).weights
        return state._replace(
            belief=jax.tree.map(lambda leaf: leaf[leader], state.belief),
            velocity=state.velocity[leader],
            mixture=state.mixture._replace(weights=weights),
            alarm=state.alarm._replace(weights=weights),
            target=self.task.adopt(state.target, leader),
        )

    def beliefs_now(self, state: State) -> AbstractBelief:
        """The beliefs to forecast with. They drift for one message plus the labels' delay."""
        unit = self.task.drift_unit(state.target)
        return self.bank.predict(
            state.belief, state.velocity, unit, 1 + jnp.minimum(state.mixture.delay, LONGEST_DELAY)
        )

    def outputs(self, state: State, bank: AbstractBelief, x: Float[Array, "n d"]) -> Moments:
        """What each member of the `bank` believes of the model's outputs for these rows."""
        z = self.inputs.to_model(state.features, x)
        outputs = partial(self.task.filter(self.model).outputs, x=z)
        moments = across(outputs, len(x) * self.task.outputs * self.parameters)(bank)
        scatter = self._unknowns.scatter(bank.mean, state.features, state.counts, x, z)
        return moments._replace(covariance=moments.covariance + scatter)

    @eqx.filter_jit
    def _forecast(self, state: State, x: Float[Array, "n d"]) -> Forecast:
        bank = self.beliefs_now(state)

        def of_rows(x: Array) -> Forecast:
            forecast = self.task.forecast(state.target, self.outputs(state, bank, x), state.mixture)

            def widened(forecast: Forecast) -> Forecast:
                std = self._unknowns.clipped_off(
                    bank.mean, state.mixture.weights, state.features, x
                )
                return self.task.widened(state.target, forecast, std)

            return when(self.inputs.clipped(state.features, x).any(), widened, forecast)

        return in_pieces(of_rows, self._unknowns.rows_at_once, x)

    @property
    def _unknowns(self) -> Unknowns:
        return Unknowns(self.model, self.inputs, self.task.outputs)

    @eqx.filter_jit
    def _learn(
        self,
        state: State,
        x: Array,
        y: Array,
        mask: Array,
        served: Forecast | None,
        weights: Array | None,
        corrections: Corrections | Changes | None,
    ) -> tuple[State, Flag]:
        if served is None:
            served = self._forecast(state, x)
        weighed = self._weigh(state, served, y, mask, weights)
        mixture, alarm, shock = self._judge(state, served, y, mask, weighed, corrections)

        numbers, units = x[:, : self.inputs.numeric], self.inputs.units
        features, runs, jumped = self.jumps.measure(
            units, state.features, state.runs, numbers, mask, shock
        )
        new_inputs = self.inputs.change(state.features, features, jumped)
        shock |= jumped.any()
        z = self.inputs.to_model(features, x)
        draft, has_gaps = self._draft(state, x, z, mask), ~jnp.isfinite(x).all(1)
        message = LabelledRows(z, y, mask, served, draft, state.mixture.weights)
        message = message._replace(
            copies=weighed.copies, has_gaps=has_gaps, corrections=corrections
        )
        target, new_outputs = self.task.observe(state.target, message)

        unit = self.task.drift_unit(target)
        reset = self.inputs.early_reset(state.features, state.mixture.step)
        before = self.bank.predict(state.belief, state.velocity, unit, 1.0, reset, shock)
        if units.standardize:
            before = self.bank.rescaled(before, new_inputs, new_outputs)
            before = self.bank.restarted(before, jumped.any())
        if restart := self.task.restart(state.target, target):
            before = self.bank.reopened(before, restart)
            trusted = jnp.where(restart.forget, self.bank.cautious(), mixture.weights)
            mixture = mixture._replace(weights=trusted)
        counts = self.inputs.count(state.counts, x, mask)
        scatter = partial(self._unknowns.scatter, before.mean, features, counts)
        target, after = self._teach(target, before, message, x, scatter, shock)
        velocity = self.bank.velocity(state.velocity, after.mean - before.mean, shock)
        tuning = mixture, alarm, features, target, runs, counts, weighed.mean, weighed.unit
        return State(after, velocity, *tuning), shock

    def _weigh(
        self, state: State, served: Forecast, y: Array, mask: Array, weights: Array | None
    ) -> Weighed:
        before, step = Weighed(state.mean_weight, state.weight_unit), state.mixture.step
        if weights is None:
            return before
        if not self.scales_weights:
            return before.at_face_value(weights, mask, step)
        return before.scaled(weights, mask, step, served.squared_errors(y), self.task.has_exposures)

    def _teach(
        self,
        target: Any,
        before: AbstractBelief,
        message: LabelledRows,
        x: Array,
        scatter: Callable[[Array, Array], Array],
        shock: Flag,
    ) -> tuple[Any, AbstractBelief]:
        """Update the members, in pieces if the whole message's `scatter` would be too large."""

        def teach(taught: tuple[Any, AbstractBelief], piece: tuple[Array, Any]) -> tuple[Any, None]:
            (target, belief), (x, rows) = taught, piece
            rows = rows._replace(weights=message.weights, scatter=scatter(x, rows.x))
            return self.task.update(target, self.model, belief, rows, shock), None

        # A multiple of the belief's own pieces, so that cutting here changes nothing.
        own = jax.tree.map(lambda leaf: leaf[0], before).rows_at_once(self.task.outputs)
        size, rows = (
            own * max(1, self._unknowns.rows_at_once // own),
            (x, message._replace(weights=None)),
        )
        if len(x) <= size or not self.task.learns_in_pieces:
            return teach((target, before), rows)[0]
        settled = jax.vmap(lambda belief: belief.settled())(before)
        return jax.lax.scan(teach, (target, settled), pieces_of(rows, size))[0]

    def _draft(self, state: State, x: Array, z: Array, mask: Array) -> Array | None:
        """A lone row in its forecast's units. Many rows would move the units too far for that."""
        if isinstance(self.model, Linear):  # it has moved into the new units
            return None
        draft = self.inputs.to_model(state.features, x)
        return draft if len(x) == 1 else jnp.where(mask.astype(float).sum() == 1, draft, z)

    @eqx.filter_jit
    def _scan(self, state: State, x: Array, y: Array) -> tuple[State, Forecast, Array]:
        def step(state: State, message: tuple[Array, Array]) -> tuple[State, tuple]:
            forecast = self.forecast(state, message[0])
            state, shock = self.learn(state, *message, served=forecast)
            return state, (forecast, shock)

        state, (forecasts, shocks) = jax.lax.scan(step, state, (x, y))
        return state, jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2), forecasts), shocks

    def _judge(
        self,
        state: State,
        served: Any,
        y: Array,
        mask: Array,
        weighed: Weighed,
        corrections: Corrections | Changes | None,
    ) -> tuple[Mixture, Alarm, Flag]:
        """Score the members on what they served, and see whether the labels came as a shock."""
        judged = mask & (served.step > 0)  # the prior's forecast had no idea of the units
        members = jax.eval_shape(served.member_nll, y).shape[1]
        if members != len(state.mixture.weights):  # served before `adopt`, by members now gone
            return state.mixture, state.alarm, jnp.array(False)
        losses, surprises = self.task.judge(state.target, served, y, state.alarm.weights)
        if isinstance(corrections, Corrections):
            losses -= (corrections.judged[:, None] * jnp.log(served.member_probabilities)).sum(-1)
        if weighed.relative is not None:
            losses, surprises = weighed.relative[:, None] * losses, weighed.relative * surprises
        losses *= maturity(served.step, state.mixture.step)[:, None]
        losses = jnp.where(judged[:, None], losses, 0.0).sum(0)
        waited = jnp.where(mask, jnp.maximum(state.mixture.step - served.step, 0.0), 0.0)
        delay = waited.sum() / jnp.maximum(mask.astype(float).sum(), 1.0)
        pace = self.task.pace(state.target) / weighed.thinning
        # What a fast member knows is out of date before a very late label can bear it out.
        among = self.bank.cautious(jnp.maximum(state.mixture.delay / LONGEST_DELAY - 1, 0.0))
        mixture = self.weighting.observe(state.mixture, losses, delay, pace, among)
        unproven = mask.any() & ~judged.any() & (state.mixture.step > 0)
        cautious = self.bank.untested(mixture.weights, state.mixture.step)
        mixture = mixture._replace(weights=jnp.where(unproven, cautious, mixture.weights))
        return mixture, *state.alarm.observe(surprises, judged, mixture)
