"""A learner for rows as businesses have them: ids, times, series, text, and labels that come late.

It needs no feature engineering and no tuning. `model` follows one row through it; this module
applies that to messages, and looks after the size of the state.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from filters import checks
from filters.arrays import Scalar
from filters.attribution import Attribution, Measure, shapley_values
from filters.auto.effects import Strongest
from filters.auto.forecasts import AutoForecast
from filters.auto.labels import Amounts
from filters.auto.model import RowModel
from filters.auto.rows import Columns
from filters.auto.state import AutoState
from filters.auto.table import Table
from filters.auto.tuning import SMALL, Tuning
from filters.corrections import Corrections
from filters.loops import at, put

_TASKS = ("regression", "count", "binary", "multiclass")
_FORECASTS, _WALKS = 512, (8, 64)  # for an explanation: about so many, in walks from other rows


class AutoSummary(NamedTuple):
    """What a report says of the model."""

    effects: Strongest
    members: Float[Array, " members"]  # weights in the blend, in the order of `member_names`
    noise_variance: Scalar  # of recent served errors, in the label's units; NaN for classes
    delay: Scalar  # how many labels are learned between a forecast and its own


@final
class AutoLearner(eqx.Module):
    """Online learning from raw rows. It holds only settings: what is learned is in an `AutoState`.

    Args:
        task: "regression", "count" (0 or more), "binary" or "multiclass". A class is its index.
        numbers: How many numbers a row starts with. `filters.auto.rows` has the whole layout.
        scaled: How many of the last numbers are of about unit size, and so are taken as they are.
        categories: How many categories follow, each as `hashed(text)`.
        series: Whether the hash of a series follows.
        time: Whether local epoch seconds and a holiday flag follow.
        tokens: How many slots of `tokens(text)` end the row.
        classes: How many classes a multiclass task has.
        tuning: The constants of the method.

    Example:
        learner = AutoLearner("count", numbers=1, series=True)
        state, x = learner.init(), jnp.array([[4.5, hashed("oat milk")]])
        forecast = jax.jit(learner.forecast)(state, x)
        state, drift = jax.jit(learner.learn)(state, x, jnp.array([12.0]), served=forecast)
        if learner.needs_room(state):
            state = learner.grown(state)
    """

    task: str = eqx.field(static=True)
    classes: int = eqx.field(static=True)  # 0 where labels are amounts
    columns: Columns = eqx.field(static=True)
    tuning: Tuning = eqx.field(static=True)

    def __init__(
        self,
        task: str,
        *,
        numbers: int = 0,
        scaled: int = 0,
        categories: int = 0,
        series: bool = False,
        time: bool = False,
        tokens: int = 0,
        classes: int = 2,
        tuning: Tuning | None = None,
    ) -> None:
        if task not in _TASKS:
            raise ValueError(f"task must be one of {_TASKS}, not {task!r}")
        if min(numbers, categories, tokens) < 0:
            raise ValueError("numbers, categories and tokens are counts, and cannot be negative")
        if not 0 <= scaled <= numbers:
            raise ValueError(f"of {numbers} numbers, {scaled} cannot be scaled")
        if task == "multiclass" and classes < 2:
            raise ValueError(f"a multiclass task needs 2 classes or more, not {classes}")
        self.task, self.tuning = task, tuning or Tuning()
        self.classes = {"binary": 2, "multiclass": classes}.get(task, 0)
        self.columns = Columns(numbers, categories, bool(series), bool(time), tokens, scaled)
        if not self.width:
            raise ValueError("a row needs a number, a category, a series, a time or text")

    @property
    def width(self) -> int:
        return self.columns.width

    @property
    def member_names(self) -> tuple[str, ...]:
        return self.model.experts

    def field_names(self, fields: Sequence[str]) -> list[str]:
        """Those that effects count by, given names for the numbers, categories, series and text."""
        columns = self.columns
        wanted = columns.numbers + columns.categories + columns.series + (columns.tokens > 0)
        if len(fields) != wanted:
            raise ValueError(f"expected {wanted} names of fields, not {len(fields)}")
        return self.model.effects.named([*fields, *["text"] * (not columns.tokens)])

    def init(self) -> AutoState:
        # Compiled, so that no two leaves share a buffer: such a state could not be donated.
        return jax.jit(self.model.init)()

    def forecast(
        self,
        state: AutoState,
        x: ArrayLike,
        mask: Bool[ArrayLike, " rows"] | None = None,
    ) -> AutoForecast:
        """A forecast for each row. With a `mask` the others cost nothing, and theirs are zeros."""
        return _by_row(partial(self.model.forecast, state), self._checked(x), mask)

    def appraise(
        self, state: AutoState, x: ArrayLike, mask: Bool[ArrayLike, " rows"] | None = None
    ) -> tuple[AutoForecast, Float[Array, " rows"]]:
        """Also the variance of each row's mean, as a share of the noise's."""
        return _by_row(partial(self.model.appraise, state), self._checked(x), mask)

    def learn(
        self,
        state: AutoState,
        x: ArrayLike,
        y: ArrayLike,
        mask: Bool[ArrayLike, " rows"] | None = None,
        served: AutoForecast | None = None,
        weights: ArrayLike | None = None,
        corrections: Corrections | None = None,
    ) -> tuple[AutoState, Bool[Array, ""]]:
        """The state after these labels, in order, and whether the stream has drifted.

        `served` is what was forecast for the rows, however long ago. By default it is made now.
        A row whose label is NaN is passed over. The others count as often as their `weights` say.
        To have a class replace one that was learned for its row, see `filters.corrections`.
        """
        x, y = self._checked(x), jnp.asarray(y, float)
        if y.shape != x.shape[:1]:
            raise ValueError(f"expected {len(x)} labels, not an array of shape {y.shape}")
        forecasts = self.forecast(state, x, mask) if served is None else served
        is_real = ~jnp.isnan(y) if mask is None else ~jnp.isnan(y) & jnp.asarray(mask)
        if weights is not None:
            weights, is_real = map(jnp.asarray, checks.weights(weights, len(x), is_real))
        rows, count = _real_rows(is_real, len(x))

        def learn_row(turn: Array, carry: tuple[AutoState, Array]) -> tuple[AutoState, Array]:
            lessons = x, y, forecasts, weights, corrections
            row = jax.tree.map(lambda leaf: at(leaf, at(rows, turn)), lessons)
            state, drift = self.model.learn(carry[0], *row)
            return state, carry[1] | drift

        return lax.fori_loop(0, count, learn_row, (state, jnp.array(False)))

    def explainer(self, state: AutoState, players: int) -> Callable[..., Attribution]:
        """Shapley values against rows that were learned. What the latest labels add is the time's.

        It takes a row, the player that owns each of its columns, and a `Measure`.
        """
        others = state.sample.typical(self.walks(players), self.columns)
        others = jnp.pad(others, ((0, 0), (0, 1)))  # one more column says whether a row is for now

        def explain(
            x: Float[Array, " width"], owners: Int[Array, " width"], measure: Measure
        ) -> Attribution:
            def measured(row: Array) -> Scalar:
                is_now = row[-1] > 0 if self.columns.time else None
                forecast = self.model.forecast(state, row[:-1], is_now)
                return measure(jax.tree.map(lambda leaf: leaf[None], forecast))

            owners = jnp.append(owners, owners[self.width - self.columns.tokens - 1])
            x = jnp.append(x, float(self.columns.time))
            return shapley_values(measured, x, others, owners, players)

        return explain

    @staticmethod
    def walks(players: int) -> int:
        """How many rows an explanation compares with. Each takes a forecast for every player."""
        return min(max(_FORECASTS // players // 2 * 2, _WALKS[0]), _WALKS[1])

    def summary(self, state: AutoState) -> AutoSummary:
        known, unit = state.knowledge, state.user_unit
        is_real = isinstance(state.labels, Amounts)
        return AutoSummary(
            self.model.effects.strongest(known.moments, unit),
            known.blend.weights,
            known.blend.served_noise * unit**2 if is_real else jnp.full((), jnp.nan, float),
            known.blend.lateness.delay,
        )

    def effects(self, state: AutoState) -> Strongest:
        """All of them, of which a summary has the first."""
        moments, unit = state.knowledge.moments, state.user_unit
        return self.model.effects.strongest(moments, unit, len(moments.variance))

    def is_finite(self, state: AutoState) -> Bool[Array, ""]:
        """Reads no table or matrix: whatever enters one enters a mean in the same step."""
        known = state.knowledge
        beliefs = known.beliefs
        telling = (
            *(beliefs.weights.mean, beliefs.units.mean, beliefs.noise, beliefs.log_priors),
            *(known.neighbours.log_weights, known.blend.stacks.mean, known.blend.shares),
            *(known.intervals, state.scales.centre, state.scales.spread, state.labels.base),
            state.units,
        )
        return jnp.isfinite(sum((0 * leaf).sum() for leaf in jax.tree.leaves(telling)))

    def needs_room(self, state: AutoState) -> Bool[Any, ""]:
        """Whether a table is crowded and may still grow. Learning on regardless is safe."""
        cells, memory = self.model.cell_slots, self.model.memory_slots
        return _outgrown(state.cells, cells) | _outgrown(state.memory, memory)

    def grown(self, state: AutoState) -> AutoState:
        """The same knowledge with more room. Call it outside `jit`: the shapes change."""
        cells, memory = self.model.cell_slots, self.model.memory_slots
        # Tiny tables grow together, which spares a compilation.
        is_tiny = state.cells.slots <= SMALL.cell_slots[0]

        def roomier(table: Table, sizes: tuple[int, ...]) -> Table:
            larger = [size for size in sizes if size > table.slots]
            return table.grown(larger[0]) if larger and (is_tiny or table.is_crowded) else table

        return state._replace(
            cells=roomier(state.cells, cells), memory=roomier(state.memory, memory)
        )

    @property
    def model(self) -> RowModel:
        return _row_model(
            self.columns,
            1 if self.task == "binary" else self.classes,
            self.task == "count",
            self.tuning,
        )

    def _checked(self, x: ArrayLike) -> Float[Array, "rows width"]:
        x = jnp.asarray(x, float)
        if x.ndim != 2 or x.shape[1] != self.width:
            raise ValueError(
                f"expected rows of width {self.width}, not an array of shape {x.shape}"
            )
        return x


@cache
def _row_model(columns: Columns, classes: int, is_count: bool, tuning: Tuning) -> RowModel:
    model = RowModel(columns, classes, 0.0 if is_count else -jnp.inf, tuning)
    # A program that forecasts in several places then traces the method only once.
    model.forecast = jax.jit(model.forecast)  # type: ignore[method-assign]
    return model


def _outgrown(table: Table, sizes: tuple[int, ...]) -> Bool[Any, ""]:
    return table.is_crowded & (table.slots < sizes[-1])


def _by_row(function: Callable[[Array], Any], x: Array, mask: ArrayLike | None) -> Any:
    if len(x) == 1 and mask is None:
        return jax.tree.map(lambda leaf: leaf[None], function(x[0]))
    one = jax.eval_shape(function, jnp.zeros(x.shape[1]))
    blank = jax.tree.map(lambda leaf: jnp.zeros((len(x), *leaf.shape)), one)
    rows, count = _real_rows(mask, len(x))

    def add_row(turn: Array, results: Any) -> Any:
        row = at(rows, turn)
        return jax.tree.map(lambda rest, one: put(rest, row, one), results, function(at(x, row)))

    return lax.fori_loop(0, count, add_row, blank)


def _real_rows(mask: ArrayLike | None, rows: int) -> tuple[Array, Array | int]:
    """The indices of the rows that the mask keeps, first, and how many they are."""
    if mask is None:
        return jnp.arange(rows), rows
    if rows == 1:
        return jnp.arange(rows), jnp.asarray(mask)[0].astype(int)

    def note(row: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        indices, count = found
        return put(indices, count, row), count + at(mask, row).astype(int)

    return lax.fori_loop(0, rows, note, (jnp.zeros(rows, int), jnp.zeros((), int)))
