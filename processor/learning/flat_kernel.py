"""The kernel for small models, which learn all the rows of a message in one step.

A message is padded to one of a few sizes, and each size has a kernel of its own.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from processor.learning.duties import Duty, Late
from processor.learning.flat_program import FlatProgram
from processor.learning.kernel import (
    END,
    FRESH,
    LEARN,
    PREDICT,
    Call,
    CallResult,
    Cursor,
    Kernel,
    compiler_options,
)
from processor.learning.program import ModelState, Served
from processor.learning.redo import RedoLog

_MOST_ROWS = 2048  # of a call
_Step = tuple[Cursor, ModelState]


@final
class FlatKernel(Kernel):
    """For several small models a call, whose states are copied in and out."""

    def __init__(self, program: FlatProgram, padded: int, keyed: bool, late_labels: bool) -> None:
        rows = min(_MOST_ROWS, self.most_values // program.width)
        jobs = self._room_for_jobs(program, rows // padded)
        super().__init__(program, jobs, jobs * padded, late_labels)
        self.padded, room = padded, self.most_values // program.state.size
        self.max_models = max(1, min(room, jobs if keyed else 1))
        options = compiler_options(program.estimator.parameters, padded)
        run = program.kept(self._run, padded, late_labels)
        self._compiled = jax.jit(run, compiler_options=options)

    def start(
        self, call: Call, states: Sequence[Any], redo: RedoLog | None = None
    ) -> Callable[[], CallResult]:
        table = np.empty((self.max_models, self._program.state.size))
        np.concatenate(states, out=table[: len(states)].reshape(-1))
        return partial(self._finish, call, table, len(states), self._compiled(call, 0, table))

    def _finish(self, call: Call, table: np.ndarray, models: int, started: Any) -> CallResult:
        """Keeping each old state in case of an overflow would double the cost of an update.

        That is rare, so the jobs before the bad one are done again instead, and then those after.
        """
        first = 0
        while True:
            cursor, after = jax.device_get(started)
            if cursor.goes_on:
                states = [row.copy() for row in after[:models]] if len(after) > 1 else after
                return CallResult(states, cursor.summaries, cursor.served)
            following = int(cursor.job)
            cursor, table = jax.device_get(self._compiled(call.up_to(following - 1), first, table))
            call, first = call.continued(cursor), following
            started = self._compiled(call, first, table)

    def _run(self, call: Call, first: Int[Array, ""], table: Array) -> tuple[Cursor, Array]:
        def has_work(carry: tuple[Cursor, Array]) -> Array:
            return carry[0].goes_on & (call.jobs[carry[0].job, 0] != END)

        def next_model(carry: tuple[Cursor, Array]) -> tuple[Cursor, Array]:
            cursor, table = carry
            model = call.jobs[cursor.job, 1]
            cursor, state = self._run_model(call, model, (cursor, self._program.tree(table[model])))
            return cursor, _put(table, self._program.state.flatten(state)[None], model)

        start = Cursor(first, jnp.array(True), call.summaries, call.served)
        return lax.while_loop(has_work, next_model, (start, table))

    def _run_model(self, call: Call, model: Int[Array, ""], step: _Step) -> _Step:
        """The jobs up to the next one for another model."""

        def next_is(wanted: int, step: _Step) -> Array:
            kind, its_model, _, _ = call.jobs[step[0].job]
            return step[0].goes_on & (its_model == model) & (kind & wanted != 0)

        # Two loops in turn, because XLA copies whole arrays in and out of a `cond`.
        def one_run_of_each(step: _Step) -> _Step:
            step = lax.while_loop(partial(next_is, LEARN), partial(self._learn, call), step)
            return lax.while_loop(partial(next_is, PREDICT), partial(self._predict, call), step)

        return lax.while_loop(partial(next_is, LEARN | PREDICT), one_run_of_each, step)

    def _learn(self, call: Call, step: _Step) -> _Step:
        program, (cursor, state) = self._program, step
        x, mask = self._rows(call, cursor, call.x)
        y, _ = self._rows(call, cursor, call.y)
        if self._late_labels:
            served, late = self._late(call, step, x, y, mask)
        else:
            served, late = program.serve(state, x, mask), None
        state = program.learn(state, x, y, mask, served, call.report_every, late)
        numbers = program.report(state, late is None or late.has(Duty.REPORT)[0], call.report_every)
        summaries = _put(cursor.summaries, jnp.append(1.0, numbers)[None], cursor.job)
        kept = self._keep(call, cursor, served)
        return Cursor(cursor.job + 1, program.is_finite(state), summaries, kept), state

    def _late(
        self, call: Call, step: _Step, x: Array, y: Array, mask: Array
    ) -> tuple[Served, Late]:
        """A row is forecast now if it never was, or if its label replaces one that was learned."""
        program, (cursor, state) = self._program, step
        by_row: Any = call.served_at, call.taught, call.duties
        served_at, taught, duties = (self._rows(call, cursor, each)[0] for each in by_row)
        replaces = ~jnp.isnan(taught) & (taught != y)
        now = program.serve(state, x, mask & ((served_at == FRESH) | replaces))
        earlier = program.served.unflatten(cursor.served[served_at])
        choose = partial(jax.vmap(jnp.where), mask & (served_at != FRESH))
        return jax.tree.map(choose, earlier, now), Late(now.forecast, taught, duties)

    def _predict(self, call: Call, step: _Step) -> _Step:
        program, (cursor, state) = self._program, step
        x, mask = self._rows(call, cursor, call.x)
        served = self._keep(call, cursor, program.serve(state, x, mask))
        return cursor._replace(job=cursor.job + 1, served=served), state

    def _keep(self, call: Call, cursor: Cursor, served: Served) -> Float[Array, "stored served"]:
        """The padding spills over the rows of later jobs, which write theirs afterwards."""
        flat = jax.vmap(self._program.served.flatten)(served)
        return _put(cursor.served, flat, call.jobs[cursor.job, 2])

    def _rows(self, call: Call, cursor: Cursor, array: Array) -> tuple[Array, Array]:
        """The job's rows of `array`, padded with zeros, and which of them are real."""
        _, _, first, count = call.jobs[cursor.job]
        mask = jnp.arange(self.padded, dtype=count.dtype) < count
        rows = lax.dynamic_slice_in_dim(array, first, self.padded)
        return jax.vmap(jnp.where)(mask, rows, jnp.zeros_like(rows)), mask


def _put(array: Array, rows: Array, first: Int[Array, ""]) -> Array:
    return lax.dynamic_update_slice_in_dim(array, rows, first, axis=0)


flat_kernel = lru_cache(maxsize=256)(FlatKernel)
