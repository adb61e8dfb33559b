"""The way back for a model that is updated in place, after an update that has overflowed.

Copying megabytes before every update would cost more than the update does. So one copy serves for
many calls: the model is rebuilt by doing those again, which gives the same bits.
"""

from collections.abc import Callable
from typing import final

from processor.learning.program import Arrays

Step = Callable[[Arrays], Arrays]

_STEP_BYTES = 2048  # that a step takes besides its numbers


@final
class RedoLog:
    """A copy of one model, and the steps that lead from there to the model as it is now."""

    def __init__(self, copy: Arrays | None = None) -> None:
        self.restart(copy)

    def restart(self, copy: Arrays | None) -> None:
        """Nothing may write into the copy. Without one, the log `needs_copy`."""
        self._copy, self._steps = copy or {}, list[Step]()
        self._room = sum(array.nbytes for array in self._copy.values()) // 4

    @property
    def needs_copy(self) -> bool:
        """Also once the steps take a quarter of the model's room, which bounds a rebuild."""
        return self._room <= 0

    def add(self, step: Step, size: int) -> None:
        self._steps.append(step)
        self._room -= _STEP_BYTES + size

    def rebuilt(self) -> Arrays:
        """In memory of its own, which a kernel may use up."""
        state = {name: array.copy() for name, array in self._copy.items()}
        for step in self._steps:
            state = step(state)
        return state
