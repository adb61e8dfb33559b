"""Many requests about one model's series, in one call into JAX.

As in `learning.kernel`, one compiled loop of a fixed shape works through them in order, so the way
that records were cut into polls changes no bit of a result.
"""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from filters.loops import at, put, when
from filters.series.learner import SeriesLearner
from filters.series.state import Past
from processor.learning import traces
from processor.learning.kernel import compiler_options
from processor.learning.layout import Layout, flattened

_MOST_REQUESTS, _MOST_VALUES = 256, 2**18


class Call(NamedTuple):
    requests: Int[Any, "requests 4"]  # the series' place, its newest slot, steps, and if a path
    windows: Float[Any, "requests kept"]
    y: Float[Any, " requests"]
    x: Float[Any, "requests features"]
    steps: Int[Any, "requests steps"]  # of a path
    plans: Float[Any, "requests steps features"]


class Result(NamedTuple):
    shared: Float[Any, " shared"]
    series: Float[Any, "series own"]
    columns: Float[Any, "requests columns"]  # as `features.outlook` has them
    paths: Float[Any, "requests steps 2 numbers"]


@final
class SeriesKernel:
    """A request is for one period, which it may also learn, or for a *path* of so many `steps`.

    Without `periods` it is for paths alone, and compiles sooner.
    """

    def __init__(self, learner: SeriesLearner, steps: int, most: int, periods: bool) -> None:
        self.learner, self.steps, self._periods = learner, steps, periods
        values = learner.setting.cycles.kept + steps * (
            learner.setting.layout.width + 8 + 2 * len(learner.levels)
        )
        self.most_requests = max(1, min(most, _MOST_REQUESTS, _MOST_VALUES // values))
        run = traces.kept(self._run, self.learner, steps, periods)
        self._compiled = jax.jit(run, compiler_options=compiler_options(0, padded=1))

    @cached_property
    def own_sizes(self) -> tuple[int, int]:
        """Of a series' vector, and of its first part, which does not depend on the features."""
        own = jax.eval_shape(self.learner.new_series)
        return Layout(own).size, Layout((own.record, own.earlier)).size

    @cached_property
    def prior(self) -> Float[np.ndarray, " shared"]:
        return np.asarray(
            jax.jit(traces.kept(lambda: flattened(self.learner.init()), self.learner))()
        )

    @cached_property
    def plain_shared_size(self) -> int:
        return len(self.prior) - Layout(jax.eval_shape(self.learner.init).effects).size

    def empty_call(self) -> Call:
        count, width = self.most_requests, self.learner.setting.layout.width
        return Call(
            np.zeros((count, 4), int),
            np.full((count, self.learner.setting.cycles.kept), np.nan),
            np.full(count, np.nan),
            np.zeros((count, width)),
            np.ones((count, self.steps), int),
            np.zeros((count, self.steps, width)),
        )

    def __call__(self, call: Call, count: int, shared: np.ndarray, series: np.ndarray) -> Result:
        return Result(*map(np.asarray, self._compiled(call, count, shared, series)))

    def _run(self, call: Call, count: Int[Array, ""], shared: Array, series: Array) -> Any:
        learner = self.learner
        of_all, of_one = (Layout(jax.eval_shape(f)) for f in (learner.init, learner.new_series))

        def request(turn: Array, so_far: Result) -> Result:
            (place, newest, steps, is_path), values, y, x, ahead, plans = (
                at(a, turn) for a in call
            )
            own, past = of_one.unflatten(at(so_far.series, place)), Past(values, newest)

            def period(old: Result) -> Result:
                shared, after, outlook = learner.learn(old.shared, own, past, steps, x, y)
                interval, quantiles = jnp.split(outlook.bounds, [2])
                about = steps, outlook.rows, outlook.level, outlook.usual
                columns = outlook.mean, outlook.std, interval, about, quantiles, outlook.shares
                series = put(old.series, place, flattened(after))
                return Result(shared, series, put(old.columns, turn, flattened(columns)), old.paths)

            def path(paths: Array) -> Array:
                return put(paths, turn, learner.forecast(so_far.shared, own, past, ahead, plans))

            if self.steps:
                so_far = so_far._replace(paths=when(is_path == 1, path, so_far.paths))
            return when(is_path == 0, period, so_far) if self._periods else so_far

        requests, levels = self.most_requests, len(learner.levels)
        columns = jnp.zeros((requests, 8 + levels + learner.setting.layout.players))
        start = (
            of_all.unflatten(shared),
            series,
            columns,
            jnp.zeros((requests, self.steps, 2, 3 + levels)),
        )
        shared, *others = lax.fori_loop(0, count, request, Result(*start))
        return flattened(shared), *others


kernel_for = lru_cache(maxsize=64)(SeriesKernel)
