"""What happens to one model for one message, as pure functions of flat vectors."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from filters import Learner
from filters.beliefs import Dense
from filters.models import Linear
from filters.prequential import Scoreboard, Scores, Tally
from processor.learning.layout import Layout

MAX_LISTED_COEFFICIENTS = 10_000

Scalar = Float[Array, ""]


class ModelState(NamedTuple):
    """Everything numeric about one model. The names of its leaves are stored in snapshots."""

    learner: Any
    tally: Tally
    step: Scalar
    rows_seen: Scalar
    drift: Scalar  # since the last report


class Served(NamedTuple):
    """What was forecast for a row, kept so that a late label is scored against it."""

    forecast: Any
    naive: Float[Array, "... naive"]


class Summary(NamedTuple):
    """The numbers in a report."""

    step: Scalar
    rows: Scalar  # since the last report
    rows_seen: Scalar
    drift: Scalar
    q: Scalar
    noise_variance: Scalar
    mean_std: Scalar
    mean: Float[Array, " listed"]
    std: Float[Array, " listed"]
    weights: Float[Array, " statistics"]  # smallest, largest and rms, where none are listed
    scores: Scores


class Program:
    """A learner and its scoreboard. In `x`, a categorical field is the number of its column."""

    def __init__(
        self, learner: Learner, scoreboard: Scoreboard, numeric: int, columns: tuple[int, ...]
    ) -> None:
        self.learner, self.scoreboard = learner, scoreboard
        self.numeric, self._columns = numeric, columns
        self.width = numeric + len(columns)
        self.state = Layout(jax.eval_shape(self._initial_state))

    @cached_property
    def prior(self) -> Float[np.ndarray, " state"]:
        return np.asarray(jax.jit(lambda: self.state.flatten(self._initial_state()))())

    @cached_property
    def served(self) -> Layout:
        """The layout of one row of `Served`."""
        rows = jax.eval_shape(lambda: self.serve(self._initial_state(), jnp.zeros((1, self.width))))
        return Layout(jax.tree.map(lambda leaf: np.empty(leaf.shape[1:]), rows))

    @cached_property
    def summary(self) -> Layout:
        return Layout(jax.eval_shape(lambda: self.summarize(self._initial_state())))

    def serve(self, state: ModelState, x: Float[Array, "rows width"]) -> Served:
        forecast = self.learner.forecast(state.learner, self._one_hot(x))
        return Served(forecast, self.scoreboard.naive(state.tally, len(x)))

    def learn(
        self,
        state: ModelState,
        x: Float[Array, "rows width"],
        y: Float[Array, " rows"],
        mask: Bool[Array, " rows"],
        served: Served,
        report_every: Scalar,
    ) -> ModelState:
        reported = state.step % report_every == 0
        tally = self.scoreboard.start_batch(state.tally, when=reported)
        learned, drift = self.learner.learn(
            state.learner, self._one_hot(x), y, mask, served.forecast
        )
        return ModelState(
            learner=learned,
            tally=self.scoreboard.add(tally, served.forecast, y, mask, served.naive),
            step=state.step + 1,
            rows_seen=state.rows_seen + mask.astype(float).sum(),
            drift=jnp.where(drift, 1.0, jnp.where(reported, 0.0, state.drift)),
        )

    def summarize(self, state: ModelState) -> Summary:
        posterior = self.learner.posterior(state.learner)
        mean, nothing = posterior.mean, jnp.zeros(0)
        listed = isinstance(self.learner.model, Linear) and len(mean) <= MAX_LISTED_COEFFICIENTS
        return Summary(
            state.step,
            state.tally.weights[0],
            state.rows_seen,
            state.drift,
            posterior.q,
            posterior.noise_variance,
            mean_std=posterior.std.mean(),
            mean=mean if listed else nothing,
            std=posterior.std if listed else nothing,
            weights=nothing if listed else jnp.stack([mean.min(), mean.max(), _rms(mean)]),
            scores=self.scoreboard.scores(state.tally),
        )

    def _initial_state(self) -> ModelState:
        zero = jnp.zeros(())
        return ModelState(self.learner.init(), self.scoreboard.init(), zero, zero, zero)

    def _one_hot(self, x: Float[Array, "rows width"]) -> Float[Array, "rows features"]:
        indicators = [
            (x[:, field, None] == jnp.arange(columns, dtype=float)[None]).astype(float)
            for field, columns in enumerate(self._columns, start=self.numeric)
        ]
        return jnp.concatenate([x[:, : self.numeric], *indicators], axis=1)


def is_finite(state: ModelState) -> Bool[Array, ""]:
    """Of a dense covariance only the diagonal is read, since it bounds the rest."""

    def telling(part: Any) -> Any:
        return (part.mean, jax.vmap(Dense.variances)(part)) if isinstance(part, Dense) else part

    leaves = jax.tree.leaves(jax.tree.map(telling, state, is_leaf=lambda p: isinstance(p, Dense)))
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in leaves]).all()


def _rms(values: Float[Array, " n"]) -> Scalar:
    return jnp.sqrt((values**2).mean())
