"""The short way for one model, numeric features and instant labels.

Writing each row as JSON and routing it costs more than learning from it. Here whole columns go to
the engine's compiled loop, which still takes a row a message, so the model comes out the same.
"""

from collections.abc import Iterator
from typing import final

import numpy as np
from jaxtyping import Float

from processor.learning.blueprint import Blueprint
from processor.learning.kernel import LEARN
from processor.learning.model import Model
from processor.settings import StreamSettings
from processor.tools.evaluation.feeder import Feeder
from processor.tools.evaluation.inference import Problem


@final
class ColumnFeeder(Feeder):
    def __init__(self, problem: Problem, stream: StreamSettings) -> None:
        self._blueprint = Blueprint(stream)
        self._kernel = self._blueprint.kernel(1)
        self._state = self._blueprint.program.prior
        self._blocks = _labelled_blocks(problem)
        self._unfed = np.empty((0, 0))

    @staticmethod
    def can_feed(stream: StreamSettings) -> bool:
        return not (stream.has_keys or stream.categorical or stream.label_timeout)

    def warm_up(self) -> None:
        self._kernel(self._kernel.empty_call())

    def feed(self, labels: int) -> int:
        if not len(self._unfed):
            self._unfed = next(self._blocks, self._unfed)
        rows, self._unfed = np.split(self._unfed, [labels])
        for first in range(0, len(rows), self._kernel.max_jobs):
            self._learn(rows[first : first + self._kernel.max_jobs])
        return len(rows)

    def models(self) -> list[Model]:
        return [Model(None, self._blueprint, self._state, self._blueprint.empty_vocabulary)]

    def _learn(self, rows: Float[np.ndarray, "rows columns"]) -> None:
        call, count = self._kernel.empty_call(), len(rows)
        call.states[0] = self._state
        call.jobs[:count] = (LEARN, 0, 0, 1)
        call.jobs[:count, 2] = np.arange(count)
        call.x[:count], call.y[:count] = rows[:, :-1], rows[:, -1]
        call.report_every[...] = self._blueprint.settings.report_every
        outcome = self._kernel(call)
        self._state = outcome.states[0]
        if overflows := count - int(outcome.results[:count, 0].sum()):
            self._note_refusals(overflows, "its numbers are not finite once learned from")


def _labelled_blocks(problem: Problem) -> Iterator[Float[np.ndarray, "rows columns"]]:
    """The features and then the label, or the position of its class. A gap is NaN."""
    table = problem.table
    positions = {label: position for position, label in enumerate(problem.classes)}
    for *features, labels in table.chunks([*table.features, problem.target]):
        column = list(map(positions.get, labels)) if positions else labels
        block = np.array([*features, column], dtype=float).T
        if len(labelled := block[~np.isnan(block[:, -1])]):
            yield labelled
