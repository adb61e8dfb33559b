"""Events that were answered wait here until their label comes, or their time is up.

    an unlabelled event with an id ──add──▶ waiting ──────────────settle──▶ its resolution
                                               └───hold───▶ held ──┘

A waiting event keeps its inputs and the forecast that it was served, so that its label is learned
as one row and scored on what was really said. If the event is younger than `learn_after` the two
are held together, so that rows are learned in the order of their events, and not of their labels.
An event's resolution is remembered for a while. It tells a late or duplicate label from an orphan,
and keeps a row from being learned twice.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple, final

import numpy as np
import orjson
from jaxtyping import Float

from processor.documents import compact_json
from processor.learning.blueprint import Blueprint
from processor.learning.jobs import Job, Pending, Revised, ServedEarlier
from processor.messages.parser import Inputs
from processor.state.rows import dump_row, load_forecast, load_row
from processor.store import entries, format_1
from processor.store.store import Store
from processor.store.tables import Index, Table
from processor.store.timers import Timers
from producers.records import Record
from producers.values import spelling

EVENT = b"event"
CACHE_BYTES = 128 << 20  # for the events of a stream
SETTLED_KEPT = 100_000  # at least, however old they are

EventKey = bytes  # the JSON of a model's key and an event's id

_LONG_AGO = -(2**62)


class Resolution(StrEnum):
    LABELLED = "labelled"
    CAME_LABELLED = "came labelled"  # and never waited
    TIMED_OUT = "timed out"
    DEFAULTED = "defaulted"
    EVICTED = "evicted"  # since `max_waiting` left it no room
    EVICTED_AND_DEFAULTED = "evicted and defaulted"  # only up to format 2


class HeldLabel(NamedTuple):
    value: float
    record: Record  # without its value


@dataclass(slots=True)
class WaitingEvent:
    clock: int  # the source whose clock it goes by
    since: int
    sequence: int
    id: Any  # as it was sent
    record: Record  # without its value
    inputs: Inputs
    served: ServedEarlier
    label: HeldLabel | None = None
    number: int = 0  # among its model's events
    next_check: int | None = None  # how long after `since` its silence is next to be weighed
    taught: float | None = None  # the label that has been presumed


class Settled(NamedTuple):
    clock: int
    since: int
    sequence: int
    resolution: Resolution


@lru_cache(maxsize=2**12)  # A row asks for the same few several times.
def event_key(key: str | None, name: str) -> EventKey:
    return compact_json((key, name))


def event_keys(key: str | None, ids: Iterable[Any] | None) -> list[Any]:
    """Each row's `EventKey`, or None if it has no id."""
    return [None if each is None else compact_json((key, spelling(each))) for each in ids or ()]


def key_and_id(event_key: EventKey) -> tuple[str | None, str]:
    return orjson.loads(event_key)


def without_value(record: Record) -> Record:
    return tuple.__new__(Record, (*record[:4], None, None, ()))  # twice as quick as `Record`


@final
class Events(Table[WaitingEvent | Settled]):
    def __init__(self, store: Store, blueprint: Blueprint, partition: int, shares: int) -> None:
        """Each of the `shares` partitions has an equal part of the cache and of `max_waiting`."""
        self.entry_bytes = 8 * (blueprint.program.width + blueprint.program.served.size) + 400
        super().__init__(store, EVENT, CACHE_BYTES // (self.entry_bytes + 1200) // shares)
        self._blueprint, settings = blueprint, blueprint.settings
        self._own_clock = settings.source_of(partition)
        self._limit = math.ceil(settings.max_waiting / shares) if settings.max_waiting else math.inf
        timeout, release_age = (
            1000 * (settings.label_timeout or math.inf),
            1000 * settings.learn_after,
        )
        # Of events with one timestamp, the labelled ones must not go ahead of the defaulted.
        release_age += settings.default_label is not None and release_age == timeout
        self.timeouts = Timers(store, "waiting", timeout)
        self.held = Timers(store, "held", math.ceil(release_age) - 1)
        kept = math.ceil((settings.max_waiting or SETTLED_KEPT) / shares)
        self.settled = Timers(store, "settled", timeout, kept)
        # A label on its own topic may not know its key.
        finds_keys = settings.label_topic and settings.has_keys
        self._keys_by_id = Index(store, b"keys") if finds_keys else None
        self.checks = Timers(store, "looks", 0)
        self._counts = Index(store, b"waiting") if settings.has_keys else None  # by key
        self._unanswered: list[tuple[EventKey, Pending]] = []

    @property
    def is_full(self) -> bool:
        return self.timeouts.count >= self._limit

    def waiting(self, event_key: EventKey | None) -> WaitingEvent | None:
        found = event_key and self.get(event_key)
        return found if type(found) is WaitingEvent else None

    def count_waiting(self, key: str | None) -> int:
        """Of one model, and with no label yet."""
        if self._counts is None:
            return self.timeouts.count - self.held.count
        return self._counts.get((key or "").encode()) or 0

    def resolution(self, event_key: EventKey) -> Resolution | None:
        return found.resolution if type(found := self.get(event_key)) is Settled else None

    def keys_with(self, event_id: str) -> Collection[str | None]:
        """The models that have an event with this id, or its resolution."""
        if self._keys_by_id is None:
            return (None,)
        return self._keys_by_id.get(event_id.encode()) or ()

    def add(self, event_key: EventKey, event: WaitingEvent) -> None:
        self.put(event_key, event)
        if type(event.served) is Pending:
            self._unanswered.append((event_key, event.served))

    def keep_forecasts(self, by_job: Mapping[Job, Float[np.ndarray, "rows served"]]) -> None:
        """Give the new events the forecasts that their jobs have now made."""
        for event_key, pending in self._unanswered:
            if (event := self.waiting(event_key)) and event.served is pending:
                event.served = by_job[pending.job][pending.row].tobytes()
        self._unanswered.clear()

    def hold(
        self, event_key: EventKey, event: WaitingEvent, inputs: Inputs, label: HeldLabel
    ) -> None:
        self.put(event_key, replace(event, inputs=inputs, label=label, next_check=None))

    def note_check(
        self, event_key: EventKey, event: WaitingEvent, check: int | None, taught: float | None
    ) -> None:
        """In place, which spares moving its other timers."""
        self.checks.remove(
            event_key, event.clock, event.since + (event.next_check or 0), event.sequence
        )
        if check is not None:
            self.checks.add(event_key, event.clock, event.since + check, event.sequence)
        event.next_check, event.taught = check, taught
        self.touch(event_key)

    def settle(self, event_key: EventKey, resolution: Resolution, source: int, now: int) -> None:
        self.put(event_key, Settled(source, now, self.store.next_sequence(), resolution))

    def restore(self, item: bytes, value: WaitingEvent | Settled | None) -> None:
        super().restore(item, value)
        self.store.note_sequence(value.sequence if value else 0)

    def model_key(self, item: bytes) -> str | None:
        return key_and_id(item)[0]

    def index(self, item: bytes, value: WaitingEvent | Settled) -> None:
        self._derive(item, value, Timers.add, 1)

    def unindex(self, item: bytes, value: WaitingEvent | Settled) -> None:
        self._derive(item, value, Timers.remove, -1)

    def encode(self, item: bytes, value: WaitingEvent | Settled) -> bytes:
        facts: dict[str, Any] = {
            "sequence": value.sequence,
            "clock": value.clock,
            "since": value.since,
        }
        if isinstance(value, Settled):
            return entries.pack(facts | {"fate": value.resolution})
        served: Any = value.served
        if isinstance(served, Revised):
            served, facts["told"] = served
        facts |= {"source": value.record[:4], "number": value.number}
        facts |= {"look": value.next_check, "taught": value.taught}
        facts |= dump_row(self._blueprint, value.inputs, served)
        if not isinstance(value.id, str):
            facts["id"] = value.id
        if value.label:
            facts |= {"label": value.label.value, "label_source": value.label.record[:4]}
        return entries.pack(facts, served or b"")

    def decode(self, item: bytes, stored: bytes) -> WaitingEvent | Settled:
        (its_format, facts, served), blueprint = entries.unpack(stored), self._blueprint
        source_of = blueprint.settings.source_of
        if "fate" in facts:
            stamp = source_of(facts.get("clock", self._own_clock)), facts.get("since", _LONG_AGO)
            return Settled(*stamp, facts["sequence"], Resolution(facts["fate"]))
        if its_format == 1 and facts["shape"] == blueprint.row_meaning:
            numbers = blueprint.parts.features.get("number")
            facts, served = format_1.event(facts, served, numbers.width if numbers else 0)
        forecast, source = load_forecast(blueprint, facts, served), _stored_source(facts["source"])
        return WaitingEvent(
            source_of(facts.get("clock", source.partition)),
            facts["since"],
            facts["sequence"],
            facts["id"] if "id" in facts else key_and_id(item)[1],
            source,
            load_row(blueprint, facts),
            Revised(forecast, facts["told"]) if forecast and "told" in facts else forecast,
            HeldLabel(float(facts["label"]), _stored_source(facts["label_source"]))
            if "label" in facts
            else None,
            facts.get("number", 0),
            facts.get("look"),
            facts.get("taught"),
        )

    def _derive(
        self, item: bytes, value: WaitingEvent | Settled, change: Callable[..., None], step: int
    ) -> None:
        """Add or remove an entry's timers, its place in the counts, and its key under its id."""
        clock, since, sequence = value.clock, value.since, value.sequence
        if isinstance(value, Settled):
            change(self.settled, item, clock, since, sequence)
        else:
            change(self.timeouts, item, clock, since, sequence)
            if value.next_check is not None:
                change(self.checks, item, clock, since + value.next_check, sequence)
            if value.label:
                change(self.held, item, clock, since, sequence)
            elif self._counts is not None:
                name = (key_and_id(item)[0] or "").encode()
                self._counts.put(name, (self._counts.get(name) or 0) + step or None)
        if self._keys_by_id is not None:
            key, event_id = key_and_id(item)
            # In place, since a date may be the id under every key.
            keys = self._keys_by_id.get(event_id.encode()) or {}
            if step > 0:
                keys[key] = None
            else:
                keys.pop(key, None)
            self._keys_by_id.put(event_id.encode(), keys or None)


def _stored_source(place: Sequence[Any]) -> Record:
    topic, partition, offset, timestamp = place
    return Record(topic, partition, offset, timestamp, None, None)
