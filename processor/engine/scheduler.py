"""Packing a poll's jobs into few calls, while each model sees its own in order.

There is an open batch for each padded size. All queued jobs of a model are in one of them: before
a job goes to another, that one is run.
"""

from collections.abc import Sequence

from processor.engine.batch import Batch, Job
from processor.engine.outbox import Outbox
from processor.engine.residents import Resident, StateTable
from processor.engine.statistics import Statistics
from processor.engine.waiting import Event
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Message
from producers.records import Record


class Scheduler:
    def __init__(
        self, blueprint: Blueprint, table: StateTable, outbox: Outbox, statistics: Statistics
    ) -> None:
        self._blueprint, self._table = blueprint, table
        self._outbox, self._statistics = outbox, statistics
        self._open: dict[int, Batch] = {}
        self._queued_in: dict[str | None, int] = {}  # each key's padded size
        self._new_categories: set[str | None] = set()

    def submit(
        self,
        record: Record,
        key: str | None,
        message: Message,
        model: Resident,
        events: Sequence[Event | None] = (),
    ) -> None:
        padded = self._blueprint.padded(len(message.numbers))
        # A job that brings new categories may yet be refused, and the next one's columns with it.
        if self._queued_in.get(key, padded) != padded or key in self._new_categories:
            self.finish(key)
        vocabulary = model.vocabulary
        if message.categories and message.labels:
            vocabulary = vocabulary.including(message.categories)
        job = Job(self._outbox.reserve(), record, key, message, model, events, vocabulary)
        if padded in self._open and not self._open[padded].add(job):
            self._run(padded)
        if padded not in self._open:
            self._open[padded] = Batch(self._blueprint, padded)
            self._open[padded].add(job)
        self._queued_in[key] = padded
        if vocabulary is not model.vocabulary:
            self._new_categories.add(key)

    def finish(self, key: str | None) -> None:
        """Run whatever is queued for this key."""
        if key in self._queued_in:
            self._run(self._queued_in[key])

    def finish_all(self) -> None:
        for padded in list(self._open):
            self._run(padded)

    def _run(self, padded: int) -> None:
        batch = self._open.pop(padded)
        batch.run(self._table, self._outbox, self._statistics)
        for key in {job.key for job in batch.jobs}:
            del self._queued_in[key]
            self._new_categories.discard(key)
