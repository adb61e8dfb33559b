"""A small model outside compiled code is one flat vector.

So many go through a call together, and a snapshot is a copy.
"""

from functools import cached_property
from typing import Any, final

import jax
import numpy as np
from jaxtyping import Array, Float

from processor.learning.program import Arrays, ModelState, Program


@final
class FlatProgram(Program):
    """Its state is a vector, which is replaced and never written into."""

    @cached_property
    def prior(self) -> Float[np.ndarray, " state"]:
        return np.asarray(jax.jit(self.kept(lambda: self.state.flatten(self._initial_state())))())

    def tree(self, state: Float[Array, " state"]) -> ModelState:
        return self.state.unflatten(state)

    def arrays(self, state: Float[np.ndarray, " state"]) -> Arrays:
        return self.state.named(state)

    def _state_of(self, arrays: Arrays) -> Float[np.ndarray, " state"]:
        return np.concatenate([arrays[name] for name in self.state.shapes], axis=None, dtype=float)

    @cached_property
    def _converted(self) -> Any:
        """Other settings of the same shape may have made other arrays."""

        def convert(arrays: Arrays) -> Arrays:
            state = self.state.assemble(arrays)
            return self.state.leaves(state._replace(learner=self.learner.adopt(state.learner)))

        return jax.jit(convert)
