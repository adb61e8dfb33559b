"""The fourth stage: from rows, labels and the passing of time to jobs for the models.

    rows with no label ──▶ a job to predict them, and each with an id waits for its label
    labels ──────────────▶ `lessons` from those that `matching` finds ready
    time ────────────────▶ whatever the timers that are due call for

On the way, `recall` gives each new row the history of its entities, and `series` its outlook.

This is the one stage that decides from the state, so it takes a record at a time. A refusal changes
nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, final

from processor.engine import matching, picks
from processor.engine.agenda import Agenda
from processor.engine.batch import Batch, Refused
from processor.engine.hand_overs import AFRESH, HandOver, Retry
from processor.engine.lessons import Lessons, ReadyRow
from processor.engine.parse import Label, Labels
from processor.engine.punctuator import Punctuator
from processor.engine.statistics import Statistics
from processor.learning.blueprint import Blueprint
from processor.learning.jobs import Learn, Pending, Predict, ServedEarlier
from processor.messages.decoder import SKIPPED
from processor.messages.parser import Examples
from processor.refusals import MAX_RECORD_BYTES, Reason, RefusalError, quoted
from processor.state.early_labels import QUOTED_BYTES, EarlyLabel, start_of
from processor.state.events import (
    EventKey,
    HeldLabel,
    Resolution,
    Settled,
    WaitingEvent,
    event_keys,
    key_and_id,
    without_value,
)
from processor.state.known_rows import KnownRow
from processor.state.partition import PartitionState
from processor.store.timers import NO_CLOCK
from producers.records import Output, Record
from producers.values import spelling


@final
class Join:
    """For one poll, whose work it puts on the `agenda`."""

    def __init__(
        self,
        blueprint: Blueprint,
        states: Mapping[int, PartitionState],
        agenda: Agenda,
        statistics: Statistics,
    ) -> None:
        self._blueprint, self._settings, self._states = blueprint, blueprint.settings, states
        self._agenda, self._statistics = agenda, statistics
        self._lessons = Lessons(blueprint, agenda, statistics)
        self._recall, self._has_changing_rows = (
            self._lessons.recall,
            self._settings.has_changing_rows,
        )
        self._series = self._lessons.series
        self.punctuator = Punctuator(blueprint, states, agenda, statistics, self._lessons)

    def __call__(self, batch: Batch) -> Batch:
        """The records that it has taken: all, unless the agenda fills up first."""
        agenda, states, source_of = self._agenda, self._states, self._settings.source_of
        advance, has_periods = self.punctuator.advance, self._settings.period
        columns = batch.records, batch.keys, batch.messages, batch.times, batch.readers
        for at, (record, key, message, time, reader) in enumerate(zip(*columns, strict=True)):
            state, source = states[batch.owners[at]], source_of(record.partition)
            # What was due by this record's time happens first.
            if not advance(states[reader], state, source, time, record.offset):
                return batch.first(at)
            try:
                self._TAKERS[type(message)](self, state, record, key, message, source)
            except RefusalError as why:
                agenda.add(Refused(record, key, why, is_first_try=batch.arrived[at] is record))
            if state.met and not self.learn_early_labels(state):
                return batch.first(at + 1)
            if has_periods and not self.punctuator.close_periods(state, record, source):
                return batch.first(at + 1)
        return batch

    def learn_early_labels(self, state: PartitionState) -> bool:
        """Those whose events have come. Says whether it finished."""
        while state.met:
            if not self._agenda.admits(state):
                return False
            key, row_id = key_and_id(event_key := state.met.popleft())
            if (found := self._early_label_of(state, event_key)) and (
                event := state.events.waiting(event_key)
            ):
                its_key, label = found
                state.early.put(its_key, None)
                rows = _late_labels([Label(row_id, label.value, label.annotations, key)])
                try:
                    self._learn(state, label.record, key, rows, event.clock)
                except RefusalError as why:
                    self._agenda.add(Refused(label.record, key, why, label.is_cut))
        return True

    def _take_rows(
        self, state: PartitionState, record: Record, key: str | None, rows: Examples, source: int
    ) -> None:
        (self._learn if rows.labels else self._predict)(state, record, key, rows, source)
        self._agenda.count_rows(rows)

    def _take_labels(
        self, state: PartitionState, record: Record, _: None, labels: Labels, source: int
    ) -> None:
        """Each goes to the model that its event was for. A record may have labels for several."""
        by_key = defaultdict(list)
        for label in labels.rows:
            by_key[label.key or _key_of(state, spelling(label.id), labels.kafka_key)].append(label)
        shown = record  # The first dead letter quotes all of it, and the others share a record.
        for key, own in by_key.items():
            try:
                self._learn(state, record, key, rows := _late_labels(own), source)
                self._agenda.count_rows(rows)
            except RefusalError as why:
                self._agenda.add(Refused(shown, key, why, shown.value != record.value))
                shown = start_of(record, MAX_RECORD_BYTES // len(by_key))

    def _take_hand_over(
        self, state: PartitionState, record: Record, key: str | None, event: HandOver, source: int
    ) -> None:
        """A server has answered it, so it only waits."""
        state.note_hand_over()
        if event.served == AFRESH:
            self._predict(state, record, key, event.row, source)
        else:
            if self._recall:
                row: Any = event.row.inputs[0], *event_keys(key, event.row.ids)
                self._recall.handed_over(state, key, source, row[0], row[1], event.mark)
            if self._settings.label_timeout:
                self._wait(state, record, key, event.row, source, [event.served])
        self._statistics.note_hand_over(event.row.inputs, event.served)

    def _take_retry(
        self, state: PartitionState, record: Record, key: str | None, retry: Retry, source: int
    ) -> None:
        """An event that has come by the topic since must not count, or timing would decide."""
        events = map(state.events.waiting, event_keys(key, retry.rows.ids))
        if all(not event or event.record.topic == record.topic for event in events):
            raise retry.first_refusal
        self._take_rows(state, record, key, retry.rows, source)

    def _pass_on(self, _: PartitionState, __: Record, ___: Any, outcome: Any, source: int) -> None:
        self._agenda.add(outcome)

    def _skip(self, *_: Any) -> None:
        self._statistics.skipped += 1

    # Bound methods would make a cycle, which keeps a whole poll in memory until a collection.
    _TAKERS: ClassVar[dict[type, Callable[..., None]]] = {
        Examples: _take_rows,
        Labels: _take_labels,
        HandOver: _take_hand_over,
        Retry: _take_retry,
        Refused: _pass_on,
        Output: _pass_on,
        type(SKIPPED): _skip,
    }

    def _predict(
        self, state: PartitionState, record: Record, key: str | None, rows: Examples, source: int
    ) -> None:
        inputs: Any = rows.inputs
        if self._recall:
            asked = inputs, event_keys(key, rows.ids)
            rows.inputs = inputs = self._recall.asked(state, record, key, source, *asked)
        if self._series:
            self._series.check(state, record, key, inputs, False)
            for row in inputs:
                self._series.asked(state, record, key, source, row)
        job = Predict(record, key, state.models.for_predicting(key), inputs, rows.ids, rows.sent)
        if rows.ids and self._settings.label_timeout:
            served = [Pending(job, row) for row in range(len(inputs))]
            self._wait(state, record, key, rows, source, served)
        self._agenda.add(job)

    def _wait(
        self,
        state: PartitionState,
        record: Record,
        key: str | None,
        rows: Examples,
        source: int,
        served: Sequence[ServedEarlier],
    ) -> None:
        """Where an id waits already, the first event is kept. One that was learned stays settled,
        where a default label would teach it again."""
        settings, events, now = self._settings, state.events, state.clocks[source].now
        inputs: Any = rows.inputs
        ids, origin = rows.ids or (), without_value(record)
        self._blueprint.refuse_overflow(inputs)
        for row, event_key in enumerate(event_keys(key, ids)):
            if event_key is None:
                continue
            found = events.get(event_key)
            is_new = not isinstance(found, WaitingEvent) and (
                not found
                or settings.default_label is None
                or found.resolution in matching.UNLEARNED
            )
            if self._has_changing_rows and is_new and (known := state.rows.get(event_key)):
                is_new = not self._blueprint.is_same_row(inputs[row], known.inputs)
            if not is_new or state.seen.has(event_key):
                self._statistics.duplicates += bool(settings.deduplicate)
                if settings.actions and isinstance(found, WaitingEvent):
                    picks.ask_again(
                        state, self._lessons, event_key, found, inputs[row], served[row]
                    )
            elif events.is_full:
                # Which event goes must not depend on its label, as it would if the oldest went.
                events.settle(event_key, Resolution.EVICTED, source, now)
                self._statistics.evicted_events += 1
            else:
                facts = source, now, state.store.next_sequence(), ids[row], origin
                event = WaitingEvent(*facts, inputs[row], served[row])
                self._lessons.begin_wait(state, event_key, key, event)
                if state.early.count and self._early_label_of(state, event_key):
                    state.met.append(event_key)

    def _learn(
        self, state: PartitionState, record: Record, key: str | None, rows: Examples, source: int
    ) -> None:
        """There is no job yet where every label is a copy, is early or is held."""
        if self._settings.actions:
            picks.require_actions(state, key, rows, self._settings)
        inputs: Any = rows.inputs
        labels = rows.labels or []
        if self._series and not rows.ids:
            state.models.require_room(key)
            self._series.check(state, record, key, inputs, True)
        if rows.ids:
            ready = self._meet_their_events(state, record, key, rows, source)
        elif self._recall:
            state.models.require_room(key)
            rows_now = (
                self._recall.labelled(state, record, key, source, r, None, False) for r in inputs
            )
            ready = [
                ReadyRow(None, row, label) for row, label in zip(rows_now, labels, strict=True)
            ]
        elif self._settings.label_timeout or self._series:
            ready = [ReadyRow(None, row, label) for row, label in zip(inputs, labels, strict=True)]
        else:
            model = state.models.for_learning(key, source, state.clocks[source].now)
            self._agenda.add(Learn(record, key, model, inputs, None, labels))
            return
        if ready:
            self._lessons.teach(state, record, key, source, ready)

    def _meet_their_events(
        self, state: PartitionState, record: Record, key: str | None, rows: Examples, source: int
    ) -> list[ReadyRow]:
        """The rows that are to be learned now."""
        may_change = self._has_changing_rows and self._settings.is_change_log(record.topic)
        matched, early, copies = matching.match(self._blueprint, state, key, rows, may_change)
        if matched:
            state.models.require_room(key)
        if self._series:
            news = [row.inputs for row in matched if not isinstance(row.found, KnownRow)]
            self._series.check(state, record, key, news, True)

        # Nothing is refused from here on.
        settings, events, clock, ready = self._settings, state.events, state.clocks[source], []
        self._statistics.duplicates += copies
        for event_key, said in early.items():
            start = start_of(record, QUOTED_BYTES // len(early))
            stamp = (
                NO_CLOCK if clock.skew is None else source,
                clock.now,
                state.store.next_sequence(),
            )
            state.early.put(
                event_key, EarlyLabel(*stamp, *said, start, start.value != record.value)
            )
        for its_key, inputs, label, found in matched:
            if isinstance(found, KnownRow):
                ready.append(ReadyRow(its_key, inputs, label, found))
                continue
            if settings.deduplicate and its_key:
                self._statistics.forgotten_ids += state.seen.add(its_key, source, clock.now)
            elif settings.deduplicate:
                self._statistics.rows_without_id += 1
            if its_key and isinstance(found, WaitingEvent):
                age = state.clocks[found.clock].age(found.since)
                if not found.label:
                    state.delays.note_end(key, found, label, age)
                if age <= events.held.age:
                    events.hold(its_key, found, inputs, HeldLabel(label, without_value(record)))
                else:
                    events.settle(its_key, Resolution.LABELLED, source, clock.now)
                    ready.append(ReadyRow(its_key, inputs, label, found))
                continue
            was_asked = isinstance(found, Settled) and found.resolution in matching.UNLEARNED
            if self._recall:
                inputs = self._recall.labelled(
                    state, record, key, source, inputs, its_key, was_asked
                )
            if its_key and was_asked:
                events.settle(its_key, Resolution.LABELLED, source, clock.now)
            elif its_key and (
                settings.default_label is not None or (self._recall and settings.label_timeout)
            ):
                # Or it would be taught that default, or counted again, were it asked about later.
                events.settle(its_key, Resolution.CAME_LABELLED, source, clock.now)
            ready.append(ReadyRow(its_key, inputs, label))
        return ready

    def _early_label_of(
        self, state: PartitionState, event_key: EventKey
    ) -> tuple[EventKey, EarlyLabel] | None:
        """One that names the event's model, or else one that names none."""
        for each in (event_key, *event_keys(None, key_and_id(event_key)[1:])):
            if label := state.early.get(each):
                return each, label
        return None


def _late_labels(labels: list[Label]) -> Examples:
    ids, values, annotations, _ = map(list, zip(*labels, strict=True))
    return Examples([None] * len(ids), values, ids, dict(enumerate(annotations)))


def _key_of(state: PartitionState, event_id: str, likely: str | None) -> str | None:
    """The model of the event with this id, if one is known."""
    keys = state.events.keys_with(event_id)
    if likely in keys:
        return likely
    waiting = [key for key in keys if state.events.waiting(*event_keys(key, [event_id]))]
    if len(waiting) > 1:
        detail = f"id {quoted(event_id)} waits under {len(waiting)} keys, and the label has none"
        raise RefusalError(Reason.INVALID_KEY, detail)
    return min(waiting or keys, key=str, default=None)
