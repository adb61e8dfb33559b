"""Events that were answered and now wait for their labels.

Each event is an entry of its own in the state topic, so a commit writes only those that changed.
One that stops waiting leaves a trace, which tells a late or duplicate label from an orphan and
keeps a row from being learned twice.
"""

import zlib
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import orjson

from processor.engine.timeline import Timeline
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Categories
from processor.state import entries
from producers.records import Record

DEFAULT_MAX_WAITING = 100_000
DEFAULT_WAITING_MEMORY = 2**28  # lowers that default for very wide rows

Ticket = tuple[str | None, str]  # the model's key and the event's id


class Fate(StrEnum):
    LABELLED = "labelled"
    DEFAULTED = "defaulted"
    TIMED_OUT = "timed out"
    EVICTED = "evicted"


@dataclass(slots=True)
class Event:
    sequence: int
    source: Record  # without its value
    since: int
    numbers: bytes
    categories: Categories
    served: bytes = b""  # empty until its job has run, and after the forecast's layout has changed
    row_in_call: int | None = None  # where its forecast will be, while its job is still queued


class Waiting:
    """One partition's waiting events and traces, oldest first, and at most `limit` of each."""

    def __init__(self, blueprint: Blueprint, partitions: int) -> None:
        self._program = program = blueprint.program
        self.event_bytes = 8 * (program.width + program.served.size) + 200
        affordable = min(DEFAULT_MAX_WAITING, DEFAULT_WAITING_MEMORY // self.event_bytes)
        self.limit = -(-(blueprint.settings.max_waiting or affordable) // partitions)
        shape = blueprint.settings.shape()
        meaning = [shape[key] for key in _WHAT_A_ROW_MEANS]
        self._shape = zlib.crc32(orjson.dumps(meaning, option=orjson.OPT_SORT_KEYS))
        self.events: OrderedDict[Ticket, Event] = OrderedDict()
        self.traces: OrderedDict[Ticket, tuple[int, Fate]] = OrderedDict()
        self.timeline: Timeline[Ticket] = Timeline()
        self.changed: set[Ticket] = set()
        self._sequence = 0

    def add(
        self, ticket: Ticket, record: Record, now: int, numbers: bytes, categories: Categories
    ) -> Event:
        self._sequence += 1
        source = Record(record.topic, record.partition, record.offset, record.timestamp, None, None)
        event = self.events[ticket] = Event(self._sequence, source, now, numbers, categories)
        self.traces.pop(ticket, None)
        self.timeline.add(ticket, record.partition, now)
        self.changed.add(ticket)
        return event

    def settle(self, ticket: Ticket, fate: Fate) -> Event | None:
        event = self.events.pop(ticket, None)
        if event:
            self.timeline.remove(ticket, event.source.partition)
        self._sequence += 1
        self.traces.pop(ticket, None)
        self.traces[ticket] = (self._sequence, fate)
        self.changed.add(ticket)
        while len(self.traces) > self.limit:
            self.changed.add(self.traces.popitem(last=False)[0])
        return event

    def evict_excess(self) -> int:
        excess = max(0, len(self.events) - self.limit)
        for _ in range(excess):
            self.settle(next(iter(self.events)), Fate.EVICTED)
        return excess

    def fate(self, ticket: Ticket) -> Fate | None:
        return self.traces.get(ticket, (0, None))[1]

    def changed_entries(self) -> Iterator[tuple[bytes, bytes | None]]:
        changed, self.changed = self.changed, set()
        for ticket in changed:
            yield b"%b/%b" % (entries.EVENT, orjson.dumps(ticket)), self._entry(ticket)

    def load(self, name: bytes, entry: bytes | None) -> None:
        key, event_id = orjson.loads(name.partition(b"/")[2])
        ticket = (key, event_id)
        self.events.pop(ticket, None)
        self.traces.pop(ticket, None)
        if entry is None:
            return
        facts, body = entries.unpack(entry)
        self._sequence = max(self._sequence, facts["sequence"])
        if "fate" in facts:
            self.traces[ticket] = (facts["sequence"], Fate(facts["fate"]))
            return
        if facts["shape"] != self._shape:
            raise ValueError("it arrived when the stream had other features, classes or keys")
        end = 8 * self._program.numeric
        numbers, served = bytes(body[:end]), bytes(body[end:])
        if len(numbers) != end:
            raise ValueError("it is cut short")
        topic, partition, offset, timestamp = facts["source"]
        self.events[ticket] = Event(
            facts["sequence"],
            Record(topic, partition, offset, timestamp, None, None),
            facts["since"],
            numbers,
            tuple(facts["categories"]),
            served if len(served) == 8 * self._program.served.size else b"",
        )

    def start_clocks(self) -> None:
        """Put what was restored back in the order it came."""
        self.events = OrderedDict(sorted(self.events.items(), key=lambda item: item[1].sequence))
        self.traces = OrderedDict(sorted(self.traces.items(), key=lambda item: item[1]))
        for ticket, event in self.events.items():
            self.timeline.add(ticket, event.source.partition, event.since)

    def _entry(self, ticket: Ticket) -> bytes | None:
        if event := self.events.get(ticket):
            facts = {
                "sequence": event.sequence,
                "shape": self._shape,
                "source": event.source[:4],
                "since": event.since,
                "categories": event.categories,
            }
            return entries.pack(facts, event.numbers, event.served)
        if trace := self.traces.get(ticket):
            return entries.pack({"sequence": trace[0], "fate": trace[1]})
        return None


_WHAT_A_ROW_MEANS = ("task", "features", "categorical", "classes", "keyed", "key_field")
