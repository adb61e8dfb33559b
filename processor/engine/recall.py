"""The part of the join that gives rows their entities' history, and adds to that history.

It is no stage of its own, since a row must see just the labels and timeouts that came before it.

An event counts once, when it first comes, whether or not it has a label. An unlabelled row with no
id is only a question, and does not count.
"""

from collections.abc import Sequence
from typing import Any, final

from processor.features.history import POPULATION, Event, History, Population, summaries
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Inputs
from processor.state.events import EventKey, WaitingEvent
from processor.state.known_rows import KnownRow
from processor.state.partition import PartitionState
from producers.records import Record

Mark = Sequence[Any]  # of a hand-over: its server's name, and its number there
_MOST_SERVERS = 8


@final
class Recall:
    def __init__(self, blueprint: Blueprint, history: History) -> None:
        self._blueprint, self._history = blueprint, history
        self._keeps_events = not blueprint.settings.label_timeout

    def asked(
        self,
        state: PartitionState,
        record: Record,
        key: str | None,
        source: int,
        inputs: Sequence[Inputs],
        event_keys: Sequence[EventKey | None],
    ) -> list[Inputs]:
        """Unlabelled rows. One that is asked about again gets the history that it had."""
        rows = []
        in_message: dict[EventKey | None, Inputs] = {}
        for row, event_key in zip(inputs, event_keys or [None] * len(inputs), strict=True):
            earlier = in_message.get(event_key) or self._earlier(state, event_key)
            if earlier and self._blueprint.is_same_row(row, earlier):
                row = self._history.with_past(row, self._history.past_of(earlier))
            else:
                row, event = self._recalled(state, record, key, row)
                if (
                    event_key
                    and event_key not in in_message
                    and self._is_new(state, event_key, row)
                ):
                    self._count(state, key, source, event)
                    self._keep(state, event_key, source, row)
            if event_key:
                in_message.setdefault(event_key, row)
            rows.append(row)
        return rows

    def handed_over(
        self,
        state: PartitionState,
        key: str | None,
        source: int,
        row: Inputs,
        event_key: EventKey,
        mark: Mark | None,
    ) -> None:
        """A row that has its history from a server."""
        event = self._history.event_of(row, self._history.past_of(row).time or 0.0)
        if self._is_new(state, event_key, row):
            self._count(state, key, source, event)
            self._keep(state, event_key, source, row)
        find, now = state.entities.finder(key), state.clocks[source].now
        for item in filter(None, event.items) if mark else ():
            if mark and (summary := find(item)):
                others = [each for each in summary.servers.items() if each[0] != mark[0]]
                summary.servers = dict(others[1 - _MOST_SERVERS :]) | {
                    mark[0]: max(mark[1], summary.servers.get(mark[0], 0))
                }
                state.entities.keep(key, item, summary, source, now)

    def labelled(
        self,
        state: PartitionState,
        record: Record,
        key: str | None,
        source: int,
        row: Inputs,
        event_key: EventKey | None,
        was_counted: bool,
    ) -> Inputs:
        """A row that has come with its label, and whose event is not waiting."""
        known = state.rows.get(event_key) if event_key else None
        if known and known.label is None:
            return self._history.with_past(row, self._history.past_of(known.inputs))
        row, event = self._recalled(state, record, key, row)
        if not was_counted:
            self._count(state, key, source, event)
        return row

    def note_label(
        self,
        state: PartitionState,
        key: str | None,
        source: int,
        row: Inputs,
        new: float | None,
        old: float | None,
    ) -> None:
        """The model is taught `new` in the place of `old`, and so are the row's entities."""
        find, now = state.entities.finder(key), state.clocks[source].now
        if new == old or (population := find(POPULATION)) is None:
            return
        change = self._history.outputs(new), self._history.outputs(old)
        population.note_label(*change)
        state.entities.keep(key, POPULATION, population, source, now)
        for item in filter(None, self._history.past_of(row).items):
            if summary := find(item):
                summaries.note_label(summary, population.now, *change)
                state.entities.keep(key, item, summary, source, now)

    def _recalled(
        self, state: PartitionState, record: Record, key: str | None, row: Inputs
    ) -> tuple[Inputs, Event]:
        time = record.timestamp / 1000 if record.timestamp >= 0 else None
        return self._history.recall(row, time, state.entities.finder(key))

    def _count(self, state: PartitionState, key: str | None, source: int, event: Event) -> None:
        find, now = state.entities.finder(key), state.clocks[source].now
        population = find(POPULATION) or Population()
        time = population.note_event(event.time, event.numbers)
        state.entities.keep(key, POPULATION, population, source, now)
        for item, bits in zip(event.items, event.bits, strict=True):
            if item:
                summary = summaries.current(find(item), time)
                summaries.note_event(summary, time, event.numbers, bits)
                state.entities.keep(key, item, summary, source, now)

    def _earlier(self, state: PartitionState, event_key: EventKey | None) -> Inputs | None:
        found = event_key and (state.events.waiting(event_key) or state.rows.get(event_key))
        return found.inputs if isinstance(found, WaitingEvent | KnownRow) else None

    def _is_new(self, state: PartitionState, event_key: EventKey, row: Inputs) -> bool:
        """Once a row has had its label, its id may serve for another."""
        known = state.rows.get(event_key)
        if known and (known.label is None or self._blueprint.is_same_row(row, known.inputs)):
            return False
        return not (state.events.get(event_key) or state.seen.has(event_key))

    def _keep(self, state: PartitionState, event_key: EventKey, source: int, row: Inputs) -> None:
        if self._keeps_events:
            stamp = source, state.clocks[source].now, state.store.next_sequence()
            state.rows.put(event_key, KnownRow(*stamp, row))
