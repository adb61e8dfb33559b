"""What happens to one model for one message, whatever its estimator.

An estimator learns. A `Program` adds what all have in common: each label is scored on the forecast
that it was served, beside the naive forecasts, and messages and rows are counted.

`flat_program` and `in_place_program` have the two ways to hold a model outside compiled code.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from filters import Learner
from filters.loops import when
from filters.prequential import Into, Scores, Totals
from processor.learning import traces
from processor.learning.calibration import PREFIX, ByLevel, Calibrated, Calibration
from processor.learning.duties import Duty, Late
from processor.learning.layout import Layout
from processor.parts import Estimator, under

_Scalar = Float[Array, ""]
Arrays = dict[str, Any]


class ModelState(NamedTuple):
    """Everything numeric about one model."""

    learner: Any
    totals: Totals
    step: _Scalar
    rows_seen: _Scalar
    drift: _Scalar  # since the last report
    rows: _Scalar  # likewise
    unreported: _Scalar  # jobs that have changed it, and were no step
    quantiles: Calibrated | None = None


_ARRAYS = {
    "scores.sums": "totals.sums",
    "scores.weights": "totals.weights",
    "scores.history": "totals.history",
    "scores.extremes": "totals.extremes",
    "scores.unscored": "totals.unscored",
    "scores.excess": "totals.excess",
    "scores.bins.forecast": "totals.bins.forecast",
    "scores.bins.negatives": "totals.bins.negatives",
    "scores.bins.positives": "totals.bins.positives",
    "scores.naive_bins": "totals.naive_bins",
    "step": "step",
    "rows_seen": "rows_seen",
    "drift": "drift",
    "rows": "rows",
    "unreported": "unreported",
}


class Served(NamedTuple):
    """What was forecast for a row, kept so that a late label is scored against it."""

    forecast: Any
    naive: Float[Array, "... naive"]
    rows_seen: Float[Array, "..."]  # the labels behind the model, or behind the row's series
    step: Float[Array, "..."]  # the model's
    quantiles: ByLevel | None = None


class Piece(NamedTuple):
    """Where some rows lie in their message."""

    is_step: Any  # whether that has a report
    opens: Any = True
    closes: Any = True


class Summary(NamedTuple):
    """The numbers in a report."""

    step: _Scalar
    rows: _Scalar  # since the last report
    rows_seen: _Scalar
    drift: _Scalar
    posterior: Any
    scores: Scores
    quantiles: dict[str, Float[Array, "windows 4"]]  # the sums of each level's scores


class Program(ABC):
    def __init__(
        self,
        estimator: Estimator,
        width: int,
        scoreboard: Callable[[Any], Any],
        quantiles: tuple[tuple[float, ...], bool] | None = None,  # the arguments of `Calibration`
        weight_at: int | None = None,  # a column that the estimator does not get
        least: float = -math.inf,  # of a label
    ) -> None:
        self._weight_at, self._least = weight_at, least
        self.estimator, self.learner, self.width = estimator, estimator.learner, width
        self.scoreboard = scoreboard(estimator.scoreboard)
        # A filter that does not standardise has the labels' size from its prior.
        self._is_size_given = isinstance(self.learner, Learner) and (
            not self.learner.inputs.units.standardize
        )
        self.calibration = Calibration(*quantiles) if quantiles else None
        kinds = type(estimator), type(self.scoreboard)
        self._identity = *kinds, estimator.code, width, quantiles, weight_at
        names = _ARRAYS | under("learner", estimator.arrays)
        names |= under("quantiles", self.calibration.arrays) if self.calibration else {}
        self.state = Layout(jax.eval_shape(self._initial_state), names)

    def __eq__(self, other: Any) -> bool:
        """Equal programs share their compiled code, though not their first state."""
        return type(other) is type(self) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def kept(self, function: Callable[..., Any], *identity: Any) -> Callable[..., Any]:
        """A function that depends on this program and on `identity`, traced once for all runs."""
        return traces.kept(function, *self._identity, *identity)

    @cached_property
    def served(self) -> Layout:
        """The layout of one row of `Served`."""
        first = self.kept(lambda: self.serve(self._initial_state(), jnp.zeros((1, self.width))))
        rows = jax.eval_shape(first)
        names = under("forecast", self.estimator.forecast_arrays)
        names |= {"naive": "naive", "rows_seen": "rows_seen", "step": "step"}
        names |= {PREFIX + level: f"quantiles.{level}" for level in rows.quantiles or ()}
        return Layout(jax.tree.map(lambda leaf: np.empty(leaf.shape[1:]), rows), names)

    @cached_property
    def summary(self) -> Layout:
        return Layout(jax.eval_shape(self.kept(lambda: self.summarize(self._initial_state()))))

    def unweighted(self, x: Float[Array, "*rows width"]) -> Array:
        at = self._weight_at
        return x if at is None else jnp.concatenate([x[..., :at], x[..., at + 1 :]], axis=-1)

    def serve(
        self,
        state: ModelState,
        x: Float[Array, "rows width"],
        mask: Bool[Array, " rows"] | None = None,
    ) -> Served:
        forecast = self.estimator.forecast(state.learner, self.unweighted(x), mask)
        rows_seen = getattr(forecast, "rows_seen", jnp.full(len(x), state.rows_seen))
        naive = self.scoreboard.naive(state.totals, len(x))
        served = Served(forecast, naive, rows_seen, jnp.full(len(x), state.step))
        if self.calibration and state.quantiles:
            quantiles = self.calibration.serve(state.quantiles, forecast)
            if (own := self.estimator.quantiles(x, forecast)) is not None:
                pairs = zip(quantiles.items(), own.T, strict=True)
                quantiles = {n: jnp.where(jnp.isnan(b), a, b) for (n, a), b in pairs}
            served = served._replace(quantiles=quantiles)
        return served

    def learn(
        self,
        state: ModelState,
        x: Float[Array, "rows width"],
        y: Float[Array, " rows"],
        mask: Bool[Array, " rows"],
        served: Served,
        report_every: _Scalar,
        late: Late | None = None,
        piece: Piece | None = None,
    ) -> ModelState:
        """Score the labels on the forecasts that they were `served`, and learn them.

        Late ones may call for only a part of that.
        """
        is_step, opens, closes = piece or Piece(late is None or late.has(Duty.REPORT)[0])
        starts_batch = (state.step % report_every == 0) & is_step & opens
        weights = None if self._weight_at is None else x[:, self._weight_at]
        x = self.unweighted(x)
        forecast = self.estimator.as_labelled(state.learner, x, served.forecast)
        scored = partial(self._scored, mask, served._replace(forecast=forecast), weights)
        state = state._replace(totals=self.scoreboard.start_batch(state.totals, when=starts_batch))
        if late is None:
            learned, drift = self.estimator.learn(state.learner, x, y, mask, forecast, weights)
            state, count = scored(state, y, starts_batch, None), mask.astype(float).sum()
        else:
            learned, drift = self._taught(state.learner, x, y, mask, forecast, weights, late)
            state = late.score(scored, state, y, mask, starts_batch)
            count = (mask & late.has(Duty.COUNT)).astype(float).sum()
        # A shock between two reports is a 2, which the next report's job turns into its own.
        earlier = jnp.where(starts_batch, state.drift > 1, state.drift > 0)
        between = jnp.where(drift, 2.0, state.drift)
        return state._replace(
            learner=learned,
            step=state.step + jnp.where(is_step, 1.0 * closes, 0.0),
            rows_seen=state.rows_seen + count,
            drift=jnp.where(is_step, (drift | earlier).astype(float), between),
            rows=jnp.where(starts_batch, 0.0, state.rows) + count,
            unreported=state.unreported + jnp.where(is_step, 0.0, 1.0 * closes),
        )

    def scored_apart(
        self, state: ModelState, totals: Totals, x: Array, y: Array, mask: Array, served: Served
    ) -> tuple[Totals, Array]:
        """Other totals than the model's, with these rows. Also what each row has counted for."""
        weights = None if self._weight_at is None else x[:, self._weight_at]
        forecast = self.estimator.as_labelled(state.learner, self.unweighted(x), served.forecast)
        informed = self._informed(state, forecast, served)
        totals = self.scoreboard.add(
            totals, forecast, y, mask, served.naive, True, weights, informed
        )
        return totals, jnp.where(informed, 1.0 if weights is None else weights, 0.0)

    def _informed(self, state: ModelState, forecast: Any, served: Served) -> Array:
        return self.scoreboard.informed(state.totals, forecast, served.naive) | self._is_size_given

    def _taught(
        self, learner: Any, x: Array, y: Array, mask: Array, served: Any, weights: Any, late: Late
    ) -> tuple[Any, Array]:
        is_news = mask & late.is_news(y)
        old = jnp.where(is_news, late.taught, jnp.nan)
        y, corrections = self.estimator.corrected(y, old, late.now, served)
        y = jnp.where(is_news, jnp.maximum(y, self._least), 0.0)

        def learn(both: tuple[Any, Array]) -> Any:
            return self.estimator.learn(both[0], x, y, is_news, served, weights, corrections)

        return when(is_news.any(), learn, (learner, jnp.array(False)))

    def _scored(
        self,
        mask: Array,
        served: Served,
        weights: Array | None,
        state: ModelState,
        y: Array,
        starts_batch: Array,
        into: Into | None,
    ) -> ModelState:
        forecast, quantiles = served.forecast, state.quantiles
        informed = self._informed(state, forecast, served)
        rows = forecast, y, mask, served.naive, True, weights, informed, into
        if self.calibration and quantiles and served.quantiles is not None:
            # A forecast from an older format may have no step.
            delay = jnp.where(served.step >= 0, jnp.maximum(state.step - served.step, 0.0), 0.0)
            judged = forecast, served.quantiles, y, mask, informed, weights, delay
            quantiles = self.calibration.learn(quantiles, *judged, starts_batch, into)
        return state._replace(totals=self.scoreboard.add(state.totals, *rows), quantiles=quantiles)

    def is_finite(self, state: ModelState) -> Bool[Array, ""]:
        scores = (jnp.isfinite(leaf).all() for leaf in state.totals[:3])  # the rest is bounded
        return jnp.stack([self.learner.is_finite(state.learner), *scores]).all()

    def summarize(self, state: ModelState, in_full: Any = True) -> Summary:
        counts = state.step, state.rows, state.rows_seen, state.drift
        summarize = jax.jit(self.estimator.summarize)  # so that it is traced once
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(summarize, state.learner))
        posterior = when(jnp.asarray(in_full), lambda _: summarize(state.learner), blank)
        scores = self.scoreboard.scores(state.totals, in_full)
        return Summary(*counts, posterior, scores, state.quantiles.sums if state.quantiles else {})

    def report(self, state: ModelState, is_step: Any, report_every: _Scalar) -> Array:
        """The flat summary after a job, without the parts that no report will need."""

        def summarize(_: Array) -> Array:
            return self.summary.flatten(self.summarize(state, state.step % report_every == 0))

        blank = jnp.zeros(self.summary.size)
        return summarize(blank) if is_step is True else when(is_step, summarize, blank)

    def adopt(self, arrays: Arrays) -> Any:
        """The state in stored arrays. Any that this version has added start at their prior.

        So do those of new `quantiles`, and those of levels that are no longer asked for go.
        """
        shapes, arrays = self.state.shapes, self.estimator.storage.upgraded(arrays)
        arrays = {n: a for n, a in arrays.items() if n in shapes or not n.startswith(PREFIX)}
        if "rows" not in arrays and "scores.weights" in arrays:  # Format 1 had no weights.
            arrays["rows"] = arrays["scores.weights"][0, ...]
        if added := self.state.shapes.keys() - arrays.keys():
            prior = self.arrays(self.prior)
            arrays = arrays | {name: prior[name] for name in added}
        if arrays.keys() == self.state.shapes.keys() and not self._fits(arrays):
            arrays = self._converted(arrays)
        if not self._fits(arrays):
            raise ValueError("its arrays do not match its shape")
        return self._state_of(arrays)

    @cached_property
    @abstractmethod
    def prior(self) -> Any: ...

    @abstractmethod
    def tree(self, state: Any) -> ModelState:
        """A state as compiled code works on it."""

    @abstractmethod
    def arrays(self, state: Any) -> Arrays:
        """A state's arrays by their stored names. Later learning does not change them."""

    def rows_a_call(self, wanted: int) -> int:
        """How many `serve_first` is to be compiled for."""
        return wanted

    def serve_first(self, state: Any, x: Array, count: Array) -> Float[Array, "rows served"]:
        """The flat forecasts of the first `count` rows, in compiled code."""
        return jax.vmap(self.served.flatten)(self.serve(self.tree(state), x))

    def for_summary(self, state: Any) -> Any:
        """A state whose shapes are the same for all models."""
        return state

    def in_jax(self, state: Any) -> Any:
        """Committed to the device, as a kernel's results are: each mixture would compile anew."""
        return jax.device_put(state, jax.local_devices()[0])

    @abstractmethod
    def _state_of(self, arrays: Arrays) -> Any: ...

    def _converted(self, arrays: Arrays) -> Arrays:
        return arrays

    def _fits(self, arrays: Arrays) -> bool:
        def fixed(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
            return shape[name in self.estimator.storage.growing :]

        shapes = self.state.shapes
        return arrays.keys() == shapes.keys() and all(
            fixed(name, array.shape) == fixed(name, shapes[name]) for name, array in arrays.items()
        )

    def _initial_state(self) -> ModelState:
        zero = jnp.zeros(())
        quantiles = self.calibration.init() if self.calibration else None
        return ModelState(
            self.learner.init(), self.scoreboard.init(), zero, zero, zero, zero, zero, quantiles
        )
