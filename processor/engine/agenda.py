"""What one poll has led to, in order, and when that is enough for one transaction."""

import math
from typing import final

from processor.engine.batch import Refused
from processor.learning.blueprint import Blueprint
from processor.learning.jobs import Job
from processor.messages.parser import Examples
from processor.state.partition import PartitionState
from producers.records import Output

Step = Job | Refused | Output

_FEW_ROWS = 8


@final
class Agenda:
    """Its `steps` are each output, or what leads to it.

    One record can end more waits than a transaction could report on, and a few large messages take
    as long as thousands of small ones. So the join asks before each piece of work. After a no, the
    agenda `is_full`: the poll is to pause, and be offered again.
    """

    most_endings, most_numbers_in_their_reports = 1000, 2**18
    most_bytes_updated = 2**33  # since each update passes over its whole model

    def __init__(self, blueprint: Blueprint) -> None:
        self.steps: list[Step] = []
        self.add, self.is_full, self._blueprint = self.steps.append, False, blueprint
        reports = self.most_numbers_in_their_reports // blueprint.program.summary.size
        updates = self.most_bytes_updated // blueprint.model_bytes
        affordable = max(1, min(reports, updates, blueprint.max_rows))
        self._rows_left, self._most_steps = 2 * blueprint.max_rows, 16 * affordable
        self._endings_left: float = min(affordable, self.most_endings)

    def admits_a_record(self, state: PartitionState) -> bool:
        is_long = self._rows_left < 0 or len(self.steps) > self._most_steps
        self.is_full = is_long or state.models.is_overfull
        return not self.is_full

    def admits(self, state: PartitionState, endings: float = 1) -> bool:
        """Whether there is room to end a wait, or to do what costs this share of that."""
        self.is_full = self._endings_left <= 0 or state.models.is_overfull
        self._endings_left -= endings
        return not self.is_full

    def earn_an_ending(self) -> None:
        """Each record does, so that a steady stream of timeouts causes no pause."""
        self._endings_left += 1

    def count_rows(self, rows: Examples) -> None:
        if len(rows.inputs) > _FEW_ROWS:
            self._rows_left -= len(rows.inputs)
        if rows.sent:  # The most that may be explained in a message are a whole poll's work.
            share = len(rows.sent) / self._blueprint.explainer.most_rows
            self._rows_left -= math.ceil(2 * self._blueprint.max_rows * share)
