"""What happens to one model for one message, whatever its estimator.

An estimator learns. A `Program` adds what all have in common: each label is scored on the forecast
that it was served, beside the naive forecasts, and messages and rows are counted. Outside compiled
code a model is one flat vector, so that many go through a call together and a snapshot is a copy.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from filters.prequential import Scores, Tally
from processor.parts import ArrayNames, Estimator, under

_Scalar = Float[Array, ""]


class ModelState(NamedTuple):
    """Everything numeric about one model."""

    learner: Any
    tally: Tally
    step: _Scalar
    rows_seen: _Scalar
    drift: _Scalar  # since the last report


_ARRAYS = {
    "scores.sums": "tally.sums",
    "scores.weights": "tally.weights",
    "scores.history": "tally.history",
    "step": "step",
    "rows_seen": "rows_seen",
    "drift": "drift",
}


class Served(NamedTuple):
    """What was forecast for a row, kept so that a late label is scored against it."""

    forecast: Any
    naive: Float[Array, "... naive"]


class Summary(NamedTuple):
    """The numbers in a report."""

    step: _Scalar
    rows: _Scalar  # since the last report
    rows_seen: _Scalar
    drift: _Scalar
    posterior: Any
    scores: Scores


@final
class Layout:
    """Where each leaf of a pytree lies in a flat vector: in the order of their names.

    What is stored must have `names` for all its leaves. What is not goes by their paths.
    """

    def __init__(self, template: Any, names: ArrayNames | None = None) -> None:
        leaves, self._tree = jax.tree_util.tree_flatten_with_path(template)
        self._names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]
        if names is not None:
            by_path = {path: name for name, path in names.items()}
            self._names = [by_path[path] for path in self._names]
        shapes = dict(zip(self._names, (leaf.shape for _, leaf in leaves), strict=True))
        self.shapes: dict[str, tuple[int, ...]] = dict(sorted(shapes.items()))
        self._spans: dict[str, slice] = {}
        self.size = 0
        for name, shape in self.shapes.items():
            self._spans[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)

    def leaves(self, tree: Any) -> dict[str, Any]:
        return dict(zip(self._names, jax.tree.leaves(tree), strict=True))

    def flatten(self, tree: Any) -> Array:
        leaves = self.leaves(tree)
        return jnp.concatenate([jnp.ravel(leaves[name]).astype(float) for name in self.shapes])

    def named(self, flat: Any) -> dict[str, Any]:
        """The leaves by name. `flat` is a JAX or NumPy array, and its leading axes are kept."""
        return {
            name: flat[..., self._spans[name]].reshape((*flat.shape[:-1], *shape))
            for name, shape in self.shapes.items()
        }

    def assemble(self, leaves: Mapping[str, Any]) -> Any:
        return jax.tree.unflatten(self._tree, [leaves[name] for name in self._names])

    def unflatten(self, flat: Any) -> Any:
        return self.assemble(self.named(flat))


@final
class Program:
    def __init__(self, estimator: Estimator, width: int) -> None:
        self.estimator, self.learner, self.width = estimator, estimator.learner, width
        self.scoreboard = self.learner.scoreboard
        names = _ARRAYS | under("learner", estimator.arrays)
        self.state = Layout(jax.eval_shape(self._initial_state), names)

    @cached_property
    def prior(self) -> Float[np.ndarray, " state"]:
        return np.asarray(jax.jit(lambda: self.state.flatten(self._initial_state()))())

    @cached_property
    def served(self) -> Layout:
        """The layout of one row of `Served`."""
        rows = jax.eval_shape(lambda: self.serve(self._initial_state(), jnp.zeros((1, self.width))))
        names = under("forecast", self.estimator.forecast_arrays) | {"naive": "naive"}
        return Layout(jax.tree.map(lambda leaf: np.empty(leaf.shape[1:]), rows), names)

    @cached_property
    def summary(self) -> Layout:
        return Layout(jax.eval_shape(lambda: self.summarize(self._initial_state())))

    def serve(self, state: ModelState, x: Float[Array, "rows width"]) -> Served:
        forecast = self.learner.forecast(state.learner, self.estimator.prepare(x))
        return Served(forecast, self.scoreboard.naive(state.tally, len(x)))

    def learn(
        self,
        state: ModelState,
        x: Float[Array, "rows width"],
        y: Float[Array, " rows"],
        mask: Bool[Array, " rows"],
        served: Served,
        report_every: _Scalar,
    ) -> ModelState:
        reported = state.step % report_every == 0
        tally = self.scoreboard.start_batch(state.tally, when=reported)
        rows = self.estimator.prepare(x)
        learned, drift = self.learner.learn(
            state.learner, rows, y, mask, served.forecast, checked=True
        )
        return ModelState(
            learner=learned,
            tally=self.scoreboard.add(tally, served.forecast, y, mask, served.naive, checked=True),
            step=state.step + 1,
            rows_seen=state.rows_seen + mask.astype(float).sum(),
            drift=jnp.where(drift, 1.0, jnp.where(reported, 0.0, state.drift)),
        )

    def is_finite(self, state: ModelState) -> Bool[Array, ""]:
        scores = (jnp.isfinite(leaf).all() for leaf in state.tally)
        return jnp.stack([self.learner.is_finite(state.learner), *scores]).all()

    def summarize(self, state: ModelState) -> Summary:
        counts = state.step, state.tally.weights[0], state.rows_seen, state.drift
        posterior = self.estimator.summarize(state.learner)
        return Summary(*counts, posterior, self.scoreboard.scores(state.tally))

    def adopt(self, arrays: Mapping[str, Any]) -> Float[np.ndarray, " state"]:
        """The state in stored arrays, which other settings of the same shape may have made."""
        if arrays.keys() == self.state.shapes.keys() and not self._fits(arrays):
            arrays = _adopt(self, arrays)
        if not self._fits(arrays):
            raise ValueError("its arrays do not match its shape")
        return np.concatenate([arrays[name] for name in self.state.shapes], axis=None, dtype=float)

    def _fits(self, arrays: Mapping[str, Any]) -> bool:
        return {name: array.shape for name, array in arrays.items()} == self.state.shapes

    def _initial_state(self) -> ModelState:
        zero = jnp.zeros(())
        return ModelState(self.learner.init(), self.scoreboard.init(), zero, zero, zero)


@jax.jit(static_argnums=0)
def _adopt(program: Program, arrays: Mapping[str, Array]) -> dict[str, Array]:
    state = program.state.assemble(arrays)
    return program.state.leaves(state._replace(learner=program.learner.adopt(state.learner)))
