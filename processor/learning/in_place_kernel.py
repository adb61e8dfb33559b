"""The kernel for a large model, which is updated in place and takes one row at a time.

Its loop is slow to compile, so there is only one, for messages of every size. It forecasts all the
rows of a message, and then learns them in order. A message that is too long for a call goes through
the same loop in parts.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from filters.loops import at, put, when
from processor.learning.duties import Duty, Late
from processor.learning.in_place_program import InPlaceProgram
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
from processor.learning.program import Arrays, ModelState, Piece
from processor.learning.redo import RedoLog

# Further bits of a job's kind, for the parts of a long message. All its rows are forecast first.
_IS_FORECAST, _NOT_FIRST, _NOT_LAST = 4, 8, 16

_Outcome = tuple[Cursor, Any, Arrays]  # with whether the state is finite


@final
class InPlaceKernel(Kernel):
    """For one model a call, which it uses up. The loop stops where that needs more room."""

    def __init__(self, program: InPlaceProgram, rows: int, keyed: bool, late: bool) -> None:
        is_short = rows == self.rows_a_call(program.width)
        super().__init__(program, self._room_for_jobs(program, rows if is_short else 1), rows, late)
        self._compiled: Callable[[Call, int, Arrays], _Outcome]
        if is_short:
            options = compiler_options(program.estimator.parameters, padded=1)
            run = program.kept(self._run, late)
            self._compiled = jax.jit(run, donate_argnums=2, compiler_options=options)
        else:
            short = in_place_kernel(program, self.rows_a_call(program.width), keyed, late)
            self._compiled = partial(self._in_parts, short)

    @classmethod
    def rows_a_call(cls, width: int) -> int:
        return max(1, min(cls.most_jobs, cls.most_values // width))

    def start(
        self, call: Call, states: Sequence[Any], redo: RedoLog | None = None
    ) -> Callable[[], CallResult]:
        (state,), redo = states, redo or RedoLog()
        if redo.needs_copy and call.learns:
            redo.restart(self._program.arrays(state))
        return partial(
            self._finish, call, redo, self._compiled(call, 0, self._program.in_jax(state))
        )

    def _finish(self, call: Call, redo: RedoLog, started: Any) -> CallResult:
        first = 0
        cursor, state = self._with_room(call, started)
        while not cursor.goes_on:
            bad = int(cursor.job) - 1
            redo.restart(self._program.arrays(self._done(call.up_to(bad), first, redo.rebuilt())))
            call, first = call.continued(cursor), bad + 1
            call.summaries[bad, 0] = 0
            started = self._compiled(call, first, self._program.in_jax(redo.rebuilt()))
            cursor, state = self._with_room(call, started)
        if first:
            redo.restart(None)
        elif call.learns:
            self._note(call, redo)
        return CallResult([state], cursor.summaries, cursor.served)

    def _with_room(self, call: Call, started: Any) -> tuple[Cursor, Arrays]:
        """Go on, growing the model as it needs, to the end or to an update that is not finite."""
        while True:
            (cursor, is_finite), state = jax.device_get(started[:2]), started[2]
            if cursor.goes_on or not is_finite:
                return cursor, state
            grown = self._program.in_jax(self._program.grown(state))
            started = self._compiled(call.continued(cursor), int(cursor.job), grown)

    def _done(self, call: Call, first: int, state: Arrays) -> Arrays:
        return self._with_room(call, self._compiled(call, first, self._program.in_jax(state)))[1]

    def _note(self, call: Call, redo: RedoLog) -> None:
        """Most of a call is unused room, which the log can do without."""
        jobs, rows = np.count_nonzero(call.jobs[:, 0]), call.jobs[:, 3].sum()
        by_row = ("x", "y", "served_at", *("taught", "duties") * self._late_labels)
        spans = dict.fromkeys(by_row, slice(rows)) | {"jobs": slice(jobs)}
        spans["served"] = slice(self.max_rows, self.max_rows + rows)
        used = {name: getattr(call, name)[span].copy() for name, span in spans.items()}
        report_every = call.report_every

        def again(state: Arrays) -> Arrays:
            whole = self.empty_call()._replace(report_every=report_every)
            for name, span in spans.items():
                getattr(whole, name)[span] = used[name]
            return self._done(whole, 0, state)

        redo.add(again, sum(array.nbytes for array in used.values()))

    def _in_parts(self, short: "InPlaceKernel", call: Call, first: int, state: Arrays) -> _Outcome:
        """What the compiled loop would give for this call's one job."""
        kind, _, _, count = call.jobs[first]
        summaries, served, size = call.summaries.copy(), call.served.copy(), short.max_rows
        by_row = ("x", "y", *("taught", "duties") * self._late_labels)
        passes = {END: (), PREDICT: (PREDICT,), LEARN: (PREDICT, LEARN | _IS_FORECAST)}[kind]
        goes_on = is_finite = True
        for its_kind, start in product(passes, range(0, count, size)):
            part, rows = short.empty_call(), slice(start, end := min(start + size, count))
            part = part._replace(report_every=call.report_every)
            its_kind |= _NOT_FIRST * (start > 0) | _NOT_LAST * (end < count)
            part.jobs[0], own = (its_kind, 0, 0, end - start), slice(end - start)
            for name in by_row:
                getattr(part, name)[own] = getattr(call, name)[rows]
            (late,) = (call.served_at[rows] != FRESH).nonzero()
            part.served[own], part.served_at[late] = served[rows], size + late
            part.served[size + late] = served[call.served_at[rows][late]]
            *results, state = short._compiled(part, 0, state)
            cursor, is_finite = jax.device_get(results)
            served[rows], summaries[0], goes_on = (
                cursor.served[own],
                cursor.summaries[0],
                cursor.goes_on,
            )
            if not is_finite:
                break
        return Cursor._make([np.array(1), goes_on, summaries, served]), is_finite, state

    def _run(self, call: Call, first: Int[Array, ""], arrays: Arrays) -> _Outcome:
        program = self._program

        def has_work(step: tuple[Cursor, ModelState]) -> Array:
            return step[0].goes_on & (call.jobs[step[0].job, 0] != END)

        def next_job(step: tuple[Cursor, ModelState]) -> tuple[Cursor, ModelState]:
            cursor, state = step
            kind, _, start, count = at(call.jobs, cursor.job)
            learns = kind & LEARN != 0
            end = start + jnp.where(kind & _IS_FORECAST == 0, count, 0)
            served = lax.fori_loop(start, end, partial(self._forecast, call, state), cursor.served)
            is_step = call.duties is None or at(call.duties, start) & Duty.REPORT != 0

            def learn(row: Array, both: tuple[ModelState, Array]) -> tuple[ModelState, Array]:
                opens = (row == start) & (kind & _NOT_FIRST == 0)
                closes = (row == start + count - 1) & (kind & _NOT_LAST == 0)
                return self._learn(call, row, Piece(is_step, opens, closes), *both)

            end = start + jnp.where(learns, count, 0)
            state, served = lax.fori_loop(start, end, learn, (state, served))
            numbers = program.report(state, learns & is_step, call.report_every)
            summaries = put(cursor.summaries, cursor.job, jnp.append(learns.astype(float), numbers))
            needs_room = learns & program.learner.needs_room(state.learner)
            goes_on = program.is_finite(state) & ~needs_room
            return Cursor(cursor.job + 1, goes_on, summaries, served), state

        start = Cursor(first, jnp.array(True), call.summaries, call.served)
        cursor, state = lax.while_loop(has_work, next_job, (start, program.tree(arrays)))
        return cursor, program.is_finite(state), program.state.leaves(state)

    def _forecast(self, call: Call, state: ModelState, row: Array, served: Array) -> Array:
        forecast = partial(self._program.serve_row, state, call.x, row)
        if call.taught is None:
            return forecast(served)
        return when(_is_due(call, row), forecast, served)

    def _learn(
        self, call: Call, row: Array, piece: Piece, state: ModelState, served: Array
    ) -> tuple[ModelState, Array]:
        program = self._program
        x, y, now = (at(each, row)[None] for each in (call.x, call.y, served))
        then, late = now, None
        if call.taught is not None and call.duties is not None:
            place = at(call.served_at, row)
            then = at(served, jnp.where(place == FRESH, row, place))[None]
            now = program.served.unflatten(jnp.where(_is_due(call, row), now, then)).forecast
            late = Late(now, at(call.taught, row)[None], at(call.duties, row)[None])
        lesson = x, y, jnp.ones(1, bool), program.served.unflatten(then)
        state = program.learn(state, *lesson, call.report_every, late, piece)
        return state, served if late is None else put(served, row, then[0])


def _is_due(call: Any, row: Array) -> Array:
    """A row is forecast now if it never was, or if its label replaces one that was learned."""
    taught, is_fresh = at(call.taught, row), at(call.served_at, row) == FRESH
    return is_fresh | (~jnp.isnan(taught) & (taught != at(call.y, row)))


in_place_kernel = lru_cache(maxsize=256)(InPlaceKernel)
