"""Late labels: events that were answered wait here until their label comes, or their time is up.

    an unlabelled event with an id ──add──▶ waiting ──────────────settle──▶ a trace of its fate
                                               └──accept──▶ held ──┘

A label `join`s its event to get the event's inputs and the forecast that it was served, so that it
is learned as one row and scored on what was really said. If the event is younger than `learn_after`
the two are held together, so that rows are learned in the order of their events, and not of their
labels. A trace tells a late or duplicate label from an orphan, and keeps a row from being learned
twice. Each event or trace is an entry of its own in the state topic, so a commit writes only those
that changed.
"""

import heapq
from collections import OrderedDict, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, final

import numpy as np
import orjson
from jaxtyping import Float

from processor.engine.clocks import Clock, Timeline
from processor.engine.runner import Job, Pending, Revised, ServedEarlier
from processor.engine.stored_rows import dump_row, load_forecast, load_row
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Examples, Inputs
from processor.refusals import Reason, RefusalError, quoted
from processor.store import entries, format_1
from processor.store.entries import Entry, StateSection
from producers.records import Record
from producers.values import spelling

Ticket = tuple[str | None, str]  # the model's key and the event's id


class Fate(StrEnum):
    LABELLED = "labelled"
    CAME_LABELLED = "came labelled"  # and never waited
    TIMED_OUT = "timed out"
    DEFAULTED = "defaulted"
    EVICTED = "evicted"
    EVICTED_AND_DEFAULTED = "evicted and defaulted"


WITH_DEFAULT = {Fate.TIMED_OUT: Fate.DEFAULTED, Fate.EVICTED: Fate.EVICTED_AND_DEFAULTED}
_UNLEARNED = (None, *WITH_DEFAULT)
_REFUSALS = {
    None: (Reason.ORPHAN_LABEL, "no event with this id is waiting; see `early_label_timeout`"),
    Fate.LABELLED: (Reason.DUPLICATE_LABEL, "it has had its label already"),
    Fate.CAME_LABELLED: (Reason.DUPLICATE_LABEL, "it came with its label"),
    Fate.TIMED_OUT: (Reason.LATE_LABEL, "it timed out; see `label_timeout`"),
    Fate.DEFAULTED: (Reason.LATE_LABEL, "it timed out, and was learned with `default_label`"),
    Fate.EVICTED: (Reason.LATE_LABEL, "it gave way to newer events; see `max_waiting`"),
    Fate.EVICTED_AND_DEFAULTED: (
        Reason.LATE_LABEL,
        "it gave way to newer events, and was learned with `default_label`; see `max_waiting`",
    ),
}
_DEFAULT_LIMIT, _DEFAULT_BYTES = 100_000, 2**28


class HeldLabel(NamedTuple):
    value: float
    source: Record  # without its value


@dataclass(slots=True)
class WaitingEvent:
    sequence: int
    id: Any  # as it was sent
    source: Record  # without its value
    clock: int  # the source whose clock it goes by
    since: int
    inputs: Inputs
    served: ServedEarlier
    label: HeldLabel | None = None


class JoinedRow(NamedTuple):
    """A row of a labelled message, with what its event adds."""

    ticket: Ticket | None
    inputs: Inputs
    label: float
    served: ServedEarlier
    event_id: Any  # None if no event has waited


@final
class WaitingEvents(StateSection):
    """One partition's waiting events and traces, oldest first, and at most `limit` of each."""

    def __init__(self, blueprint: Blueprint, partitions: int) -> None:
        super().__init__(blueprint, partitions)
        self._event_bytes, self.limit = (
            _event_bytes(blueprint),
            waiting_limit(blueprint, partitions),
        )
        settings = blueprint.settings
        self._timeout = 1000 * (settings.label_timeout or np.inf)
        self._ripe_age = 1000 * settings.learn_after
        self._has_default = settings.default_label is not None
        if self._has_default and self._ripe_age == self._timeout:
            # Of events with one timestamp, the labelled ones must not go ahead of the defaulted.
            self._ripe_age += 1
        self.events: OrderedDict[Ticket, WaitingEvent] = OrderedDict()
        self._traces: OrderedDict[Ticket, tuple[int, Fate]] = OrderedDict()
        self._timeline: Timeline[Ticket] = Timeline()
        # A label on its own topic may not know its key. These are by id, for events and traces.
        self._keys: dict[str, tuple[str | None, ...]] = {}
        self._finds_keys = bool(settings.label_topic) and settings.has_keys
        # For each source partition, a heap of the sequences and tickets of its held events.
        self._held: dict[int, list[tuple[int, Ticket]]] = defaultdict(list)
        self.held_count = 0
        self._unanswered: list[tuple[WaitingEvent, Pending]] = []
        self._changed: set[Ticket] = set()
        self._sequence = 0

    def add(self, job: Job, now: int, learned: Container[Ticket]) -> list[Ticket]:
        """Have each row with an id wait for its answer, and then for its label. Says which do.

        Where that id is waiting already, the first is kept. One that was learned stays settled,
        where a default label would teach it again.
        """
        self._refuse_overflow(job.inputs)
        source, added = _without_value(job.record), []
        clock = self._blueprint.settings.source_of(source.partition)
        ids = job.ids or []
        for row, ticket in enumerate(tickets_of(job.key, ids)):
            is_settled = self._has_default and ticket and self._fate(ticket) not in _UNLEARNED
            if ticket and ticket not in self.events and ticket not in learned and not is_settled:
                self._sequence += 1
                facts = self._sequence, ids[row], source, clock, now
                served = job.served[row] if job.served else Pending(job, row)
                self.events[ticket] = event = WaitingEvent(*facts, job.inputs[row], served)
                if isinstance(served, Pending):
                    self._unanswered.append((event, served))
                self._traces.pop(ticket, None)
                self._timeline.add(ticket, clock, now)
                self._changed.add(ticket)
                self._index(ticket)
                added.append(ticket)
        return added

    def serve_anew(self, job: Job) -> None:
        """A server cannot repeat a pick. A caller who asks again acts on the last answer."""
        for row, ticket in enumerate(tickets_of(job.key, job.ids)):
            if (event := self.events.get(ticket)) and not event.label:
                event.inputs, event.served = job.inputs[row], job.served[row]
                self._changed.add(ticket)

    def knows(self, ticket: Ticket) -> bool:
        return ticket in self.events or ticket in self._traces

    def key_of(self, event_id: str, likely: str | None) -> str | None:
        """The model of the event with this id, if one is known."""
        keys = self._keys.get(event_id, ())
        if likely in keys:
            return likely
        waiting = [key for key in keys if (key, event_id) in self.events]
        if len(waiting) > 1:
            detail = (
                f"id {quoted(event_id)} waits under {len(waiting)} keys, and the label has none"
            )
            raise RefusalError(Reason.INVALID_KEY, detail)
        return min(waiting or keys, key=str, default=None)

    def keep_forecasts(self, by_job: Mapping[Job, Float[np.ndarray, "rows served"]]) -> None:
        for event, (job, row) in self._unanswered:
            event.served = by_job[job][row].tobytes()
        self._unanswered.clear()

    def join(self, tickets: Sequence[Any], examples: Examples) -> list[JoinedRow]:
        """It changes nothing, and refuses a label that would teach nothing, or a row twice."""
        rows, joined = [], set()
        for ticket, inputs, label in zip(
            tickets, examples.inputs, examples.labels or (), strict=True
        ):
            event = self.events.get(ticket)
            fate = Fate.LABELLED if ticket in joined or (event and event.label) else None
            if ticket and (fate or not event):
                fate = fate or self._fate(ticket)
                # Events that never wait may share an id.
                if inputs is None or fate not in (*_UNLEARNED, Fate.CAME_LABELLED):
                    reason, cause = _REFUSALS[fate]
                    raise RefusalError(reason, f"id {quoted(ticket[1])}: {cause}")
            if event or fate in WITH_DEFAULT:
                joined.add(ticket)
            if event:
                inputs = self._blueprint.completed(inputs, event.inputs) if inputs else event.inputs
            earlier = (event.served, event.id) if event else (None, None)
            rows.append(JoinedRow(ticket, inputs or (), label, *earlier))
        return rows

    def accept(
        self, rows: Iterable[JoinedRow], record: Record, clocks: Mapping[int, Clock]
    ) -> list[JoinedRow]:
        """Hold those whose events are too young, and settle and return the others."""
        ripe = []
        for row in rows:
            if ticket := row.ticket:
                event = self.events.get(ticket)
                if event and not self._is_ripe(event, clocks[event.clock]):
                    event.inputs = row.inputs
                    event.label = HeldLabel(row.label, _without_value(record))
                    self._hold(ticket, event)
                    self._changed.add(ticket)
                    continue
                if event or self._fate(ticket) in WITH_DEFAULT:
                    self.settle(ticket, Fate.LABELLED)
                elif self._has_default:  # which it would be taught, were it scored later
                    self.settle(ticket, Fate.CAME_LABELLED)
            ripe.append(row)
        return ripe

    def due(self, source: int, clock: Clock) -> Iterator[Ticket]:
        """The overdue events and the ripe held ones, oldest first. Settle each before the next."""
        yield from self._timeline.older_than(self._timeout, source, clock)
        held = self._held[source]
        while held and self._is_ripe(self.events[ticket := held[0][1]], clock):
            yield ticket

    @property
    def is_overfull(self) -> bool:
        return len(self.events) > self.limit

    def surplus(self) -> Iterator[Ticket]:
        """The events that must give way, oldest first. Settle each before the next."""
        while self.is_overfull:
            yield next(iter(self.events))

    def settle(self, ticket: Ticket, fate: Fate) -> None:
        if event := self.events.pop(ticket, None):
            self._timeline.remove(ticket, event.clock)
            if event.label:  # Whatever ends a hold ends the oldest first.
                heapq.heappop(self._held[event.clock])
                self.held_count -= 1
        self._sequence += 1
        self._traces.pop(ticket, None)
        self._traces[ticket] = (self._sequence, fate)
        self._changed.add(ticket)
        self._index(ticket)
        while len(self._traces) > self.limit:
            (key, event_id), _ = self._traces.popitem(last=False)
            self._changed.add((key, event_id))
            if others := tuple(each for each in self._keys.pop(event_id, ()) if each != key):
                self._keys[event_id] = others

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
            self.events[ticket] = self._decode(event_id, entry)

    def finish_loading(self) -> None:
        self.events = OrderedDict(sorted(self.events.items(), key=lambda item: item[1].sequence))
        self._traces = OrderedDict(sorted(self._traces.items(), key=lambda item: item[1]))
        for ticket, event in self.events.items():
            self._timeline.add(ticket, event.clock, event.since)
            if event.label:
                self._hold(ticket, event)
        for ticket in (*self._traces, *self.events):
            self._index(ticket)

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        changed, self._changed = self._changed, set()
        for ticket in changed:
            yield self._entry(ticket) if self.knows(ticket) else (orjson.dumps(ticket), None)

    def everything(self) -> Iterator[tuple[bytes, bytes]]:
        return map(self._entry, (*self.events, *self._traces))

    def forget_changes(self) -> None:
        self._changed.clear()

    def changed_bytes(self) -> int:
        return len(self._changed) * self._event_bytes

    def model_keys(self) -> Iterable[str | None]:
        return {key for key, _ in self.events}

    def _fate(self, ticket: Ticket) -> Fate | None:
        return trace[1] if (trace := self._traces.get(ticket)) else None

    def _index(self, ticket: Ticket) -> None:
        key, event_id = ticket
        if self._finds_keys and key not in (keys := self._keys.get(event_id, ())):
            self._keys[event_id] = (*keys, key)

    def _is_ripe(self, event: WaitingEvent, clock: Clock) -> bool:
        return clock.age(event.since) >= self._ripe_age

    def _hold(self, ticket: Ticket, event: WaitingEvent) -> None:
        heapq.heappush(self._held[event.clock], (event.sequence, ticket))
        self.held_count += 1

    def _refuse_overflow(self, inputs: Sequence[Inputs]) -> None:
        """An overflow shows only once the kernel has run, by when the event would be waiting."""
        blueprint = self._blueprint
        if (largest := blueprint.parts.estimator.largest_input) < np.inf:
            x = blueprint.featurize(inputs, [blueprint.empty_memory] * len(inputs))
            if (np.abs(x) > largest).any():
                detail = f"its prediction could overflow, as a feature is beyond ±{largest:g}"
                raise RefusalError(Reason.NON_FINITE_RESULT, detail)

    def _entry(self, ticket: Ticket) -> tuple[bytes, bytes]:
        if event := self.events.get(ticket):
            return orjson.dumps(ticket), self._encode(event)
        sequence, fate = self._traces[ticket]
        return orjson.dumps(ticket), entries.pack({"sequence": sequence, "fate": fate})

    def _encode(self, event: WaitingEvent) -> bytes:
        served: Any = event.served
        served, told = served if isinstance(served, Revised) else (served, None)
        facts = {
            "sequence": event.sequence,
            "source": event.source[:4],
            "since": event.since,
            **dump_row(self._blueprint, event.inputs, served),
        }
        if told:
            facts["told"] = told
        if not isinstance(event.id, str):
            facts["id"] = event.id
        if event.clock != self._blueprint.settings.source_of(event.source.partition):
            facts["clock"] = event.clock  # It has moved.
        if event.label:
            facts |= {"label": event.label.value, "label_source": event.label.source[:4]}
        return entries.pack(facts, served or b"")

    def _decode(self, event_id: str, entry: Entry) -> WaitingEvent:
        (_, facts, served), kinds = entry, self._blueprint.parts.features
        if entry.format == 1 and facts["shape"] == self._blueprint.row_meaning:
            numbers = kinds["number"].width if "number" in kinds else 0
            facts, served = format_1.event(facts, served, numbers)
        forecast = load_forecast(self._blueprint, facts, served)
        return WaitingEvent(
            facts["sequence"],
            facts.get("id", event_id),
            source := _stored_source(facts["source"]),
            self._blueprint.settings.source_of(facts.get("clock", source.partition)),
            facts["since"],
            load_row(self._blueprint, facts),
            Revised(forecast, facts["told"]) if forecast and "told" in facts else forecast,
            HeldLabel(float(facts["label"]), _stored_source(facts["label_source"]))
            if "label" in facts
            else None,
        )


def _without_value(record: Record) -> Record:
    """By name, since the transport's records have other fields between these."""
    return Record(record.topic, record.partition, record.offset, record.timestamp, None, None)


def _stored_source(place: Sequence[Any]) -> Record:
    topic, partition, offset, timestamp = place
    return Record(topic, partition, offset, timestamp, None, None)


def tickets_of(key: str | None, ids: Iterable[Any] | None) -> list[Any]:
    """Each row's, or None if it has no id."""
    return [None if row_id is None else (key, spelling(row_id)) for row_id in ids or ()]


def waiting_limit(blueprint: Blueprint, partitions: int) -> int:
    """A partition's share of `max_waiting`. The events of a shared model are all in one."""
    affordable = min(_DEFAULT_LIMIT, _DEFAULT_BYTES // _event_bytes(blueprint))
    homes = partitions if blueprint.settings.has_keys else 1
    return -(-(blueprint.settings.max_waiting or affordable) // homes)


def _event_bytes(blueprint: Blueprint) -> int:
    return 8 * (blueprint.program.width + blueprint.program.served.size) + 200
