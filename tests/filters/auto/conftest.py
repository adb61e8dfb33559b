from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from filters.auto import AutoLearner, Tuning
from processor.learning.kernel import compiler_options

MOST_ROWS = 8000
# The service's, under which a whole loop becomes one function. These run long enough to optimise.
COMPILER_OPTIONS = compiler_options(0, padded=1) | {"xla_backend_optimization_level": 1}
ONE_SIZE = Tuning(cell_slots=(2**15,), memory_slots=(2**12,))


class Streams:
    """Runs a learner as the service does. Each learner compiles once, so tests share a few."""

    amounts = AutoLearner("regression", numbers=2, tuning=ONE_SIZE)
    counts = AutoLearner("count", numbers=1, series=True, time=True, tuning=ONE_SIZE)
    classes = AutoLearner("multiclass", categories=2, tokens=8, classes=3, tuning=ONE_SIZE)

    def run(self, learner, x, y, delay=0, state=None):
        """The served forecasts, each row's drift flag, and the last state."""
        rows, padding = len(x), MOST_ROWS - len(x)
        x, y = np.pad(np.array(x, float), ((0, padding), (0, 0))), np.pad(y * 1.0, (0, padding))
        start = learner.init() if state is None else jax.tree.map(jnp.copy, state)
        state, served, drift = self.compiled(learner)(start, x, y, delay, rows)
        return *jax.tree.map(lambda leaf: np.asarray(leaf)[:rows], (served, drift)), state

    @staticmethod
    @cache
    def compiled(learner):
        def loop(state, x, y, delay, rows):
            def step(row, carry):
                state, served, drift = carry
                forecast = learner.forecast(state, x[row][None], (row < rows)[None])
                served = jax.tree.map(lambda old, new: put(old, new[0], row), served, forecast)
                due = jnp.maximum(row - delay, 0)
                x_due, y_due, then = jax.tree.map(lambda leaf: leaf[due][None], (x, y, served))
                state, drifted = learner.learn(state, x_due, y_due, (row >= delay)[None], then)
                return state, served, put(drift, drifted, row)

            shapes = jax.eval_shape(learner.forecast, state, x[:1])
            blank = jax.tree.map(lambda leaf: jnp.zeros((len(x), *leaf.shape[1:])), shapes)
            return lax.fori_loop(0, rows, step, (state, blank, jnp.zeros(len(x), bool)))

        def put(array, value, row):
            return lax.dynamic_update_index_in_dim(array, value, row, 0)

        x = np.zeros((MOST_ROWS, learner.width))
        jitted = jax.jit(loop, donate_argnums=0, compiler_options=COMPILER_OPTIONS)
        return jitted.lower(learner.init(), x, x[:, 0], 0, 0).compile()


@pytest.fixture(scope="session")
def streams():
    return Streams()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
