"""What large models have learned since their snapshots.

A model of megabytes cannot be written at every commit, and a row changes cells all over it. But
learning is deterministic, so it is enough to write the messages: a restore loads the snapshot and
learns them again. Once that would take more than a few seconds, the models with the longest
journals are written whole, and their entries are deleted in the same transaction.

The entry `journal/N/KEY` has the messages of one commit, counted from the model's snapshot.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, final

from processor.engine.residents import Resident
from processor.engine.runner import Job, Runner
from processor.engine.stored_rows import describe_forecasts, load_forecast
from processor.learning.blueprint import Blueprint
from processor.store import entries
from processor.store.entries import Entry, StateSection
from producers.records import Record

JOURNAL = b"journal"

_NOWHERE = Record("", 0, 0, 0, None, None)


@dataclass(slots=True)
class _Trail:
    """One model's stored entries."""

    model: Resident  # which a deletion or an import replaces
    step: int  # the messages that it had learned by the end of them
    count: int = 0
    cost: int = 0  # of replaying them, in rows
    unwritten: list[Job] = field(default_factory=list)


@final
class Journal(StateSection):
    entry_cost = 10  # in rows: reading it, a call into JAX, and later its tombstone
    allowance = 300  # further rows for each model, which replay about as fast as its snapshot loads

    def __init__(self, blueprint: Blueprint, partitions: int) -> None:
        super().__init__(blueprint, partitions)
        self._trails: dict[str | None, _Trail] = {}
        self._loaded: dict[str | None, dict[int, Entry]] = defaultdict(dict)
        self._changes: list[tuple[bytes, bytes | None]] = []
        self._cost = self._unwritten_rows = 0

    def add(self, job: Job) -> None:
        """A message that has been learned. No forecast that it was served may still be pending."""
        if trail := self._trails.get(job.key):
            trail.unwritten.append(job)
            self._unwritten_rows += len(job.inputs)

    def cover(
        self, changed: set[str | None], models: Mapping[str | None, Resident], whole: bool
    ) -> set[str | None]:
        """Write what these models have learned, and say which need a snapshot instead."""
        due = {key for key, trail in self._trails.items() if trail.count} if whole else set()
        written = {}
        for key in changed:
            trail, model = self._trails.get(key), models.get(key)
            follows = (
                trail
                and trail.model is model
                and step_of(trail.model) == trail.step + len(trail.unwritten)
            )
            if whole or not trail or not follows:
                due.add(key)
            elif trail.unwritten:
                written[key] = trail
                cost = self.entry_cost + sum(len(job.inputs) for job in trail.unwritten)
                trail.cost, self._cost = trail.cost + cost, self._cost + cost
        due |= self._longest()
        for key, trail in written.items():
            if key not in due:
                self._changes.append((_item(trail.count, key), self._encode(trail)))
                trail.count, trail.step = trail.count + 1, trail.step + len(trail.unwritten)
                trail.unwritten = []
        for key in due:
            if trail := self._trails.pop(key, None):
                self._changes += ((_item(number, key), None) for number in range(trail.count))
                self._cost -= trail.cost
            if model := models.get(key):
                self._trails[key] = _Trail(model, step_of(model))
        self._unwritten_rows = 0
        return due

    def replay(self, models: Mapping[str | None, Resident], strictly: bool = True) -> None:
        """Bring restored models up to date. An onlooker may have read half a commit."""
        self._trails = {key: _Trail(model, step_of(model)) for key, model in models.items()}
        jobs: list[Job] = []
        for key, loaded in self._loaded.items():
            for number in range(len(loaded)):
                trail, entry = self._trails.get(key), loaded.get(number)
                if not trail or not entry or entry.facts["step"] != trail.step:
                    if strictly:
                        raise ValueError(f"the journal of key {key!r} does not follow its snapshot")
                    break
                messages = list(jobs_in(self._blueprint, key, trail.model, entry))
                trail.model.active = tuple(entry.facts["active"])
                trail.count, trail.step = trail.count + 1, trail.step + len(messages)
                trail.cost += self.entry_cost + sum(len(job.inputs) for job in messages)
                jobs += messages
        self._cost = sum(trail.cost for trail in self._trails.values())
        self._loaded.clear()
        for _ in Runner(self._blueprint).run(jobs):
            pass

    def load(self, item: bytes, entry: Entry | None) -> None:
        loaded, number = self._loaded[self.model_of(item)], int(item.partition(b"/")[0])
        loaded.pop(number, None)
        if entry:
            loaded[number] = entry

    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        changes, self._changes = self._changes, []
        return changes

    def everything(self) -> Iterable[tuple[bytes, bytes]]:
        """A fresh snapshot has it all."""
        return ()

    def forget_changes(self) -> None:
        self._trails.clear()

    def changed_bytes(self) -> int:
        return (
            self._unwritten_rows
            * 8
            * (self._blueprint.program.width + self._blueprint.program.served.size)
        )

    @staticmethod
    def model_of(item: bytes) -> str | None:
        return item.partition(b"/")[2].decode() or None

    def _longest(self) -> set[str | None]:
        """Over the budget, enough of the models to get well under it."""
        cost, chosen = self._cost, set()
        budget = self._blueprint.parts.estimator.journal_rows + self.allowance * len(self._trails)
        if cost > budget:
            for key, trail in sorted(self._trails.items(), key=lambda item: -item[1].cost):
                if cost <= 0.9 * budget:
                    break
                chosen.add(key)
                cost -= trail.cost
        return chosen

    def _encode(self, trail: _Trail) -> bytes:
        messages = [
            [
                job.labels,
                [*map(self._blueprint.listed, job.inputs)],
                [len(served or b"") for served in job.served],
            ]
            for job in trail.unwritten
        ]
        facts: dict[str, Any] = {
            "step": trail.step,
            "active": trail.model.active,
            "messages": messages,
        }
        if served := [each for job in trail.unwritten for each in job.served if each]:
            facts |= describe_forecasts(self._blueprint)
        return entries.pack(facts, *served)


def jobs_in(blueprint: Blueprint, key: str | None, model: Resident, entry: Entry) -> Iterator[Job]:
    at = 0
    for labels, rows, sizes in entry.facts["messages"]:
        inputs = [*map(blueprint.unlisted, rows)]
        stored = [entry.body[at : (at := at + size)] for size in sizes]
        served = [load_forecast(blueprint, entry.facts, each) for each in stored]
        yield Job(_NOWHERE, key, model, inputs, labels, served=served)


def _item(number: int, key: str | None) -> bytes:
    return b"%d/%b" % (number, (key or "").encode())


def step_of(model: Resident) -> int:
    arrays: Any = model.state
    return int(arrays["step"])
