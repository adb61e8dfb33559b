"""Labels that have overtaken their events, and wait for them."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, final

import orjson

from processor.engine.clocks import Clock, Timeline
from processor.engine.late_labels import Ticket, waiting_limit
from processor.engine.stored_rows import dump_annotations, load_annotations
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Inputs
from processor.store import entries
from processor.store.entries import Entry, StateSection
from producers.records import Record

NO_CLOCK = -1  # the source of a label that came before there was any time to go by


class EarlyLabel(NamedTuple):
    sequence: int
    value: float
    record: Record  # with the start of its value, for a dead letter
    is_cut: bool
    source: int
    since: int
    annotations: Inputs


@final
class EarlyLabels(StateSection):
    """Oldest first. A label that names no model has the key None."""

    quoted_bytes = 2048  # of each message

    def __init__(self, blueprint: Blueprint, partitions: int) -> None:
        super().__init__(blueprint, partitions)
        self.timeout = 1000 * blueprint.settings.labels_wait
        self._limit = waiting_limit(blueprint, partitions)
        self.labels: OrderedDict[Ticket, EarlyLabel] = OrderedDict()
        self.met: deque[Ticket] = deque()  # waiting events, whose labels are still here
        self._timeline: Timeline[Ticket] = Timeline()
        self._changed: set[Ticket] = set()
        self._sequence = 0

    def add(
        self,
        values: dict[Ticket, float],
        annotations: dict[Ticket, Inputs],
        record: Record,
        source: int,
        now: int,
    ) -> None:
        kept = start_of(record, self.quoted_bytes // len(values))
        is_cut = kept.value != record.value
        for ticket, value in values.items():
            self._sequence += 1
            self.labels[ticket] = EarlyLabel(
                self._sequence, value, kept, is_cut, source, now, annotations.get(ticket, ())
            )
            self._timeline.add(ticket, source, now)
            self._changed.add(ticket)

    def meet(self, events: Iterable[Ticket]) -> None:
        labels = self.labels
        self.met.extend(each for each in events if each in labels or (None, each[1]) in labels)

    def pop(self, ticket: Ticket) -> EarlyLabel | None:
        if label := self.labels.pop(ticket, None):
            self._timeline.remove(ticket, label.source)
            self._changed.add(ticket)
        return label

    def due(self, source: int, clock: Clock) -> Iterator[Ticket]:
        """Pop each before the next, as with `surplus`."""
        return self._timeline.older_than(self.timeout, source, clock)

    @property
    def is_overfull(self) -> bool:
        return len(self.labels) > self._limit

    def surplus(self) -> Iterator[Ticket]:
        while self.is_overfull:
            yield next(iter(self.labels))

    def load(self, item: bytes, entry: Entry | None) -> None:
        key, event_id = orjson.loads(item)
        self.labels.pop((key, event_id), None)
        if entry:
            facts, (topic, partition, offset, timestamp) = entry.facts, entry.facts["source"]
            record = Record(topic, partition, offset, timestamp, None, bytes(entry.body))
            about = facts["sequence"], float(facts["label"]), record, facts["cut"], *facts["since"]
            self.labels[key, event_id] = EarlyLabel._make(
                [*about, load_annotations(self._blueprint, facts)]
            )

    def finish_loading(self) -> None:
        self.labels = OrderedDict(sorted(self.labels.items(), key=lambda item: item[1].sequence))
        for ticket, label in self.labels.items():
            self._timeline.add(ticket, label.source, label.since)
            self._sequence = label.sequence

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        changed, self._changed = self._changed, set()
        for ticket in changed:
            label = self.labels.get(ticket)
            yield orjson.dumps(ticket), _encode(self._blueprint, label) if label else None

    def everything(self) -> Iterator[tuple[bytes, bytes]]:
        return (
            (orjson.dumps(ticket), _encode(self._blueprint, label))
            for ticket, label in self.labels.items()
        )

    def changed_bytes(self) -> int:
        return len(self._changed) * self.quoted_bytes // 4

    def model_keys(self) -> Iterable[str | None]:
        return {key for key, _ in self.labels if key is not None}


def start_of(record: Record, size: int) -> Record:
    value = (record.value or b"")[:size]
    return Record(record.topic, record.partition, record.offset, record.timestamp, None, value)


def _encode(blueprint: Blueprint, label: EarlyLabel) -> bytes:
    facts = {
        "sequence": label.sequence,
        "label": label.value,
        "source": label.record[:4],
        "cut": label.is_cut,
        "since": (label.source, label.since),
        **dump_annotations(blueprint, label.annotations),
    }
    return entries.pack(facts, label.record.value)
