"""Late labels: events that were answered wait here until their label comes, or their time is up.

    an unlabelled event with an id ──add──▶ waiting ──settle──▶ a trace of its fate

A label `join`s its event to get the event's inputs and the forecast that it was served, so that it
is learned as one row and scored on what was really said. A trace tells a late or duplicate label
from an orphan, and keeps a row from being learned twice. Each event or trace is an entry of its own
in the state topic, so a commit writes only those that changed.
"""

import zlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, final

import numpy as np
import orjson
from jaxtyping import Float

from processor.engine.progress import Timeline
from processor.engine.runner import Job, Pending, ServedEarlier
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Examples, Inputs
from processor.refusals import Reason, RefusalError, quoted
from processor.state import entries, format_1
from processor.state.entries import Entry, StateSection
from producers.records import Record
from producers.values import spelling

Ticket = tuple[str | None, str]  # the model's key and the event's id


class Fate(StrEnum):
    LABELLED = "labelled"
    DEFAULTED = "defaulted"
    TIMED_OUT = "timed out"
    EVICTED = "evicted"


_REFUSALS = {
    None: (Reason.ORPHAN_LABEL, "no event with this id is waiting"),
    Fate.LABELLED: (Reason.DUPLICATE_LABEL, "it has had its label already"),
    Fate.DEFAULTED: (Reason.LATE_LABEL, "it timed out, and was learned with `default_label`"),
    Fate.TIMED_OUT: (Reason.LATE_LABEL, "it timed out; see `label_timeout`"),
    Fate.EVICTED: (Reason.LATE_LABEL, "it gave way to newer events; see `max_waiting`"),
}
_WHAT_A_ROW_MEANS = ("task", "features", "categorical", "classes", "keyed", "key_field")


@dataclass(slots=True)
class WaitingEvent:
    sequence: int
    source: Record  # without its value
    since: int
    inputs: Inputs
    served: ServedEarlier


@final
class WaitingEvents(StateSection):
    """One partition's waiting events and traces, oldest first, and at most `limit` of each."""

    default_limit, default_bytes = 100_000, 2**28

    def __init__(self, blueprint: Blueprint, partitions: int) -> None:
        super().__init__(blueprint, partitions)
        self._event_bytes = 8 * (blueprint.program.width + blueprint.program.served.size) + 200
        affordable = min(self.default_limit, self.default_bytes // self._event_bytes)
        self.limit = -(-(blueprint.settings.max_waiting or affordable) // partitions)
        meaning = [blueprint.shape[key] for key in _WHAT_A_ROW_MEANS]
        self._shape = zlib.crc32(orjson.dumps(meaning, option=orjson.OPT_SORT_KEYS))
        self.events: OrderedDict[Ticket, WaitingEvent] = OrderedDict()
        self._traces: OrderedDict[Ticket, tuple[int, Fate]] = OrderedDict()
        self._timeline: Timeline[Ticket] = Timeline()
        self._unanswered: list[tuple[WaitingEvent, Pending]] = []
        self._changed: set[Ticket] = set()
        self._sequence = 0

    def add(self, job: Job, now: int) -> int:
        """Have each row with an id wait for its answer, and then for its label.

        Where that id is waiting already, the first is kept. Returns how many events gave way.
        """
        self._refuse_overflow(job.inputs)
        record = job.record
        source = Record(record.topic, record.partition, record.offset, record.timestamp, None, None)
        for row, (ticket, inputs) in enumerate(_tickets(job.key, job)):
            if ticket and ticket not in self.events:
                self._sequence += 1
                pending = Pending(job, row)
                self.events[ticket] = WaitingEvent(self._sequence, source, now, inputs, pending)
                self._unanswered.append((self.events[ticket], pending))
                self._traces.pop(ticket, None)
                self._timeline.add(ticket, record.partition, now)
                self._changed.add(ticket)
        excess = max(0, len(self.events) - self.limit)
        for _ in range(excess):
            self.settle([next(iter(self.events))], Fate.EVICTED)
        return excess

    def keep_forecasts(self, by_job: Mapping[Job, Float[np.ndarray, "rows served"]]) -> None:
        for event, (job, row) in self._unanswered:
            event.served = by_job[job][row].tobytes()
        self._unanswered.clear()

    def join(
        self, key: str | None, examples: Examples
    ) -> tuple[list[Inputs], list[ServedEarlier], list[Ticket]]:
        """For each label its inputs and what it was served, and the tickets to `settle`.

        It changes nothing, and refuses a label that has nothing to teach or would teach it twice.
        """
        all_inputs, served, settled = [], [], {}
        for ticket, inputs in _tickets(key, examples):
            event = None if ticket in settled else self.events.get(ticket)
            if ticket and not event:
                fate = (
                    Fate.LABELLED if ticket in settled else self._traces.get(ticket, (0, None))[1]
                )
                if inputs is None or fate in (Fate.LABELLED, Fate.DEFAULTED):
                    reason, cause = _REFUSALS[fate]
                    raise RefusalError(reason, f"id {quoted(ticket[1])}: {cause}")
            if event or ticket in self._traces:
                settled[ticket] = True
            all_inputs.append(event.inputs if event and inputs is None else inputs)
            served.append(event.served if event else None)
        return all_inputs, served, list(settled)

    def overdue(self, source: int, now: int) -> Iterator[Ticket]:
        """The caller settles each before it asks for the next."""
        timeout = self._blueprint.settings.label_timeout or np.inf
        return self._timeline.older_than(source, now - 1000 * timeout)

    def settle(self, tickets: Iterable[Ticket], fate: Fate) -> None:
        for ticket in tickets:
            if event := self.events.pop(ticket, None):
                self._timeline.remove(ticket, event.source.partition)
            self._sequence += 1
            self._traces.pop(ticket, None)
            self._traces[ticket] = (self._sequence, fate)
            self._changed.add(ticket)
            while len(self._traces) > self.limit:
                self._changed.add(self._traces.popitem(last=False)[0])

    def load(self, item: bytes, entry: Entry | None) -> None:
        key, event_id = orjson.loads(item)
        ticket = (key, event_id)
        self.events.pop(ticket, None)
        self._traces.pop(ticket, None)
        if entry is None:
            return
        self._sequence = max(self._sequence, entry.facts["sequence"])
        if "fate" in entry.facts:
            self._traces[ticket] = (entry.facts["sequence"], Fate(entry.facts["fate"]))
        else:
            self.events[ticket] = self._decode(entry)

    def finish_loading(self) -> None:
        self.events = OrderedDict(sorted(self.events.items(), key=lambda item: item[1].sequence))
        self._traces = OrderedDict(sorted(self._traces.items(), key=lambda item: item[1]))
        for ticket, event in self.events.items():
            self._timeline.add(ticket, event.source.partition, event.since)

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        changed, self._changed = self._changed, set()
        for ticket in changed:
            entry = None
            if event := self.events.get(ticket):
                entry = self._encode(event)
            elif trace := self._traces.get(ticket):
                entry = entries.pack({"sequence": trace[0], "fate": trace[1]})
            yield orjson.dumps(ticket), entry

    def changed_bytes(self) -> int:
        return len(self._changed) * self._event_bytes

    def model_keys(self) -> Iterable[str | None]:
        return {key for key, _ in self.events}

    def _refuse_overflow(self, inputs: Sequence[Inputs]) -> None:
        """An overflow shows only once the kernel has run, by when the event would be waiting."""
        blueprint = self._blueprint
        if (largest := blueprint.parts.estimator.largest_input) < np.inf:
            x = blueprint.featurize(inputs, [blueprint.empty_memory] * len(inputs))
            if (np.abs(x) > largest).any():
                detail = f"its prediction could overflow, as a feature is beyond ±{largest:g}"
                raise RefusalError(Reason.NON_FINITE_RESULT, detail)

    def _encode(self, event: WaitingEvent) -> bytes:
        kinds = zip(self._blueprint.parts.features.items(), event.inputs, strict=True)
        facts = {
            "sequence": event.sequence,
            "shape": self._shape,
            "source": event.source[:4],
            "since": event.since,
            "inputs": {name: kind.dump(value) for (name, kind), value in kinds},
        }
        return entries.pack(facts, event.served or b"")

    def _decode(self, entry: Entry) -> WaitingEvent:
        (_, facts, served), kinds = entry, self._blueprint.parts.features
        if facts["shape"] != self._shape:
            raise ValueError("it arrived when the stream had other features, classes or keys")
        if entry.format == 1:
            numbers = kinds["number"].width if "number" in kinds else 0
            facts, served = format_1.event(facts, served, numbers)
        topic, partition, offset, timestamp = facts["source"]
        return WaitingEvent(
            facts["sequence"],
            Record(topic, partition, offset, timestamp, None, None),
            facts["since"],
            tuple(kind.load(facts["inputs"][name]) for name, kind in kinds.items()),
            # Other settings may have served another kind of forecast, which is of no use now.
            bytes(served) if len(served) == 8 * self._blueprint.program.served.size else None,
        )


def _tickets(key: str | None, rows: Examples | Job) -> Iterator[tuple[Any, Any]]:
    """Each row's ticket, or None if it has no id, and its inputs."""
    for row_id, inputs in zip(rows.ids or (), rows.inputs, strict=True):
        yield None if row_id is None else (key, spelling(row_id)), inputs
