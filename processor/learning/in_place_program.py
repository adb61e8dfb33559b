"""A large model outside compiled code is its arrays by name, which the kernel updates in place."""

from functools import cached_property, lru_cache, partial
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filters.loops import at, put
from processor.learning.program import Arrays, ModelState, Program


@final
class InPlaceProgram(Program):
    """Its state is arrays by name. The kernel uses up JAX's, and leaves NumPy's as they are.

    In JAX the arrays that grow have their room already, so that growing compiles nothing.
    """

    @cached_property
    def prior(self) -> Arrays:
        arrays, own = _prior(self), self.estimator.storage.first_arrays
        return arrays | {
            name: np.broadcast_to(own[name], arrays[name].shape).copy() for name in own
        }

    def tree(self, state: Arrays) -> ModelState:
        return self.state.assemble(state)

    def arrays(self, state: Arrays) -> Arrays:
        used = self.estimator.storage.rows_in_use(state)
        return {
            name: a if isinstance(a, np.ndarray) else np.array(_first_rows(a, used.get(name)))
            for name, a in state.items()
        }

    def rows_a_call(self, wanted: int) -> int:
        """Spare rows cost nothing, so one size serves all."""
        return 64

    def serve_first(self, state: Arrays, x: Array, count: Array) -> Float[Array, "rows served"]:
        blank = jnp.zeros((len(x), self.served.size))
        return jax.lax.fori_loop(0, count, partial(self.serve_row, self.tree(state), x), blank)

    def serve_row(self, state: ModelState, x: Array, row: Array, served: Array) -> Array:
        """`served`, with the flat forecast of this row."""
        return put(served, row, self.served.flatten(self.serve(state, at(x, row)[None])))

    def for_summary(self, state: Arrays) -> Arrays:
        """A summary reads no array that grows."""
        return state | dict.fromkeys(self.estimator.storage.growing, np.zeros((0, 2), np.uint32))

    def in_jax(self, state: Arrays) -> Arrays:
        """JAX may share a NumPy array's memory, so it gets a copy that a kernel can use up."""
        room, device = self.estimator.storage.room, jax.local_devices()[0]

        def copied(name: str, array: Any) -> Array:
            array = np.asarray(array)
            if len(array.shape) and room.get(name, 0) > len(array):
                array, part = np.zeros((room[name], *array.shape[1:]), array.dtype), array
                array[: len(part)] = part
                return jax.device_put(array, device)
            return jax.device_put(array.copy(), device)

        return {n: a if getattr(a, "committed", False) else copied(n, a) for n, a in state.items()}

    def grown(self, state: Arrays) -> Arrays:
        tree = self.tree(self.arrays(state))
        return self.state.leaves(tree._replace(learner=self.learner.grown(tree.learner)))

    def _state_of(self, arrays: Arrays) -> Arrays:
        return arrays


@lru_cache(maxsize=64)
def _prior(program: InPlaceProgram) -> Arrays:
    init = program.kept(lambda: program.state.leaves(program._initial_state()))
    return jax.tree.map(np.array, jax.jit(init)())


def _first_rows(array: Array, rows: int | None) -> np.ndarray:
    return np.asarray(array) if rows is None else np.asarray(array)[:rows]
