"""What large models have learned since their snapshots.

A model of megabytes cannot be written at every commit, and a row changes cells all over it. But
learning is deterministic, so it is enough to write the messages: whoever loads the snapshot learns
them again. Once that would take too long, the model is written whole, and its entries are deleted
in the same transaction.

The entry `journal/N/KEY` has the messages of one commit, counted from the model's snapshot.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, final

from processor.learning.blueprint import Blueprint
from processor.learning.jobs import JournalTail, Lesson, LiveModel
from processor.learning.runner import Runner
from processor.state.rows import describe_forecasts, load_forecast
from processor.store import entries
from processor.store.entries import Entry
from processor.store.store import Store
from processor.store.tables import Table
from producers.records import Record

JOURNAL = b"journal"
ENTRY_COST = 10  # in rows: reading it, a call into JAX, and later its tombstone

_NOWHERE = Record("", 0, 0, 0, None, None)


def item_of(number: int, model: bytes) -> bytes:
    return b"%d/%b" % (number, model)


def replay(
    blueprint: Blueprint, model: LiveModel, item: bytes, read: Callable[[bytes], bytes | None]
) -> bool:
    """Teach a model the rest of its journal, whose entries are `read` by their items.

    Says whether they all followed on. To a reader that is halfway through a commit, they may not.
    """
    tail = model.journal = model.journal or JournalTail(step_of(model))
    jobs: list[Lesson] = []
    while stored := read(item_of(tail.entries, item)):
        if (entry := entries.unpack(stored)).facts["step"] != tail.step:
            break
        messages = list(_jobs_in(blueprint, model, entry))
        model.active = entry.facts["active"] and tuple(entry.facts["active"])
        _advance(tail, messages)
        jobs += messages
    for _ in Runner(blueprint, late_labels=any(job.served or job.duties for job in jobs)).run(jobs):
        pass
    return not (stored or read(item_of(tail.entries + 1, item)))


def step_of(model: LiveModel) -> int:
    return int(model.state["step"]) + int(model.state["unreported"])


@final
class Journal(Table[bytes]):
    """`on_restore` is told of the model, number and value of each entry that a restore brings."""

    def __init__(
        self, store: Store, blueprint: Blueprint, on_restore: Callable[[bytes, int, bytes], None]
    ) -> None:
        super().__init__(store, JOURNAL, capacity=0)
        self._blueprint, self._on_restore = blueprint, on_restore

    def extend(self, item: bytes, model: LiveModel, budget: int) -> bool:
        """Write what a model has learned, unless it needs a snapshot instead."""
        tail = model.journal
        if not tail or tail.step < 0 or step_of(model) != tail.step + len(tail.unwritten):
            return False
        number, step, jobs = tail.entries, tail.step, tail.unwritten
        _advance(tail, jobs)
        if tail.cost > budget:
            return False
        self.put(item_of(number, item), self._entry(step, model, jobs))
        tail.unwritten = []
        return True

    def clear(self, item: bytes) -> None:
        for number in count():
            if self.get(item_of(number, item)) is None:
                return
            self.put(item_of(number, item), None)

    def restore(self, item: bytes, value: bytes | None) -> None:
        super().restore(item, value)
        if value:
            number, _, model = item.partition(b"/")
            self._on_restore(model, int(number), value)

    def encode(self, item: bytes, value: bytes) -> bytes:
        return value

    def decode(self, item: bytes, stored: bytes) -> bytes:
        return stored

    def checked(self, item: bytes, stored: bytes) -> bytes:
        entries.unpack(stored)
        return stored

    def _entry(self, step: int, model: LiveModel, jobs: list[Any]) -> bytes:
        listed = self._blueprint.listed
        messages = [
            [job.labels, [*map(listed, job.inputs)], [len(each or b"") for each in job.served]]
            + ([job.taught, job.duties] if job.duties else [])
            for job in jobs
        ]
        facts: dict[str, Any] = {"step": step, "active": model.active, "messages": messages}
        if served := [each for job in jobs for each in job.served if each]:
            facts |= describe_forecasts(self._blueprint)
        return entries.pack(facts, *served)


def _advance(tail: JournalTail, jobs: list[Any]) -> None:
    tail.entries, tail.step = tail.entries + 1, tail.step + len(jobs)
    tail.cost += ENTRY_COST + sum(len(job.inputs) for job in jobs)


def _jobs_in(blueprint: Blueprint, model: LiveModel, entry: Entry) -> Iterator[Lesson]:
    at = 0
    for labels, rows, sizes, *duties in entry.facts["messages"]:
        inputs = [*map(blueprint.unlisted, rows)]
        stored = [entry.body[at : (at := at + size)] for size in sizes]
        served = [load_forecast(blueprint, entry.facts, each) for each in stored]
        yield Lesson(_NOWHERE, None, model, inputs, None, labels, served, *duties)
