"""The part of the join that moves stream time, and does what the timers that are due call for."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, final

from processor.engine.agenda import Agenda
from processor.engine.batch import Refused
from processor.engine.lessons import Lessons, ReadyRow
from processor.engine.statistics import Statistics
from processor.learning.blueprint import Blueprint
from processor.refusals import Reason, RefusalError, quoted
from processor.state.events import EventKey, Resolution, key_and_id
from processor.state.partition import PartitionState
from processor.store.tables import Table
from processor.store.timers import NO_CLOCK, Timers
from producers.records import Record

_FORGETTING, _LESSON = 1 / 32, 1 / 4  # of the work of ending a wait, since they have no output

_Action = tuple[Timers, Callable[["Punctuator", PartitionState, bytes], None], float]


@final
class Punctuator:
    """For one poll."""

    def __init__(
        self,
        blueprint: Blueprint,
        states: Mapping[int, PartitionState],
        agenda: Agenda,
        statistics: Statistics,
        lessons: Lessons,
    ) -> None:
        self._lessons, self._states = lessons, states
        self._settings, self._agenda, self._statistics = blueprint.settings, agenda, statistics
        default = self._settings.default_label
        self._default_labels = None if default is None else blueprint.parts.task.labels([default])
        self._actions = {partition: self._actions_of(state) for partition, state in states.items()}

    def advance(
        self,
        reader: PartitionState,
        owner: PartitionState,
        source: int,
        time: int | None,
        offset: int,
    ) -> bool:
        """Move the clocks on to a record's time. Says whether the record may now be taken."""
        if not self._agenda.admits_a_record(owner):
            return False
        if reader is not owner:
            reader.tick(source, time, offset)
            if not self._fire(reader, source):
                return False
        self._statistics.doubted_timestamps += owner.tick(source, time, offset)
        return not self._actions[owner.partition] or self._fire(owner, source)

    def close_periods(self, state: PartitionState, record: Record, source: int) -> bool:
        """Those whose end the rows' time has passed, as of this record. Says if it finished."""
        watermark: Any = state.progress.watermark
        while watermark.now is not None and (item := state.series.closing.due(0, watermark)):
            watermark.cause = (
                record.topic,
                record.partition,
                record.offset,
                record.timestamp,
                source,
            )
            if not self._agenda.admits(state):
                return False
            self._lessons.series.close_next(state, record, source, item)
        watermark.cause = None
        return True

    def go_on_closing(self, state: PartitionState) -> bool:
        """After a pause."""
        if not (self._settings.period and (cause := state.progress.watermark.cause)):
            return True
        state.progress.has_moved = True
        topic, partition, offset, timestamp, source = cause
        record = Record(topic, partition, offset, timestamp, None, None)
        return self.close_periods(state, record, source)

    def finish(self, ends_waits: bool) -> None:
        """As `Stream.finish` says, as far as the agenda has room."""
        for state in self._states.values():
            while ends_waits and (items := state.events.timeouts.firsts()):
                if not self._agenda.admits(state):
                    return
                self._end_wait(state, items[0])
            while not state.events.timeouts.count and (items := state.rows.unscored.firsts()):
                if not self._agenda.admits(state):
                    return
                self._lessons.score(state, items[0])

    def _actions_of(self, state: PartitionState) -> list[_Action]:
        """Each kind of timer that can be set, with what it calls for and the cost of that."""
        actions: list[_Action] = [
            (state.events.timeouts, Punctuator._end_wait, 1),
            (state.events.held, Punctuator._end_wait, 1),
            (state.rows.unscored, lambda own, *row: own._lessons.score(*row), _LESSON),
            (state.events.checks, lambda own, *event: own._lessons.check_silence(*event), _LESSON),
            (state.early.timeouts, Punctuator._give_up, 1),
            (
                state.events.settled,
                lambda _, state, item: state.events.put(item, None),
                _FORGETTING,
            ),
            (state.seen.expiry, lambda _, state, item: state.seen.put(item, None), 1),
            (state.models.idle, Punctuator._expire, _FORGETTING),
        ]
        settings = self._settings
        uses = settings.entities, self._lessons.series, self._lessons.series
        lasting: list[tuple[Any, _Action]] = [
            *(
                (is_used, (table.idle, partial(_forget, table), _FORGETTING))
                for is_used, table in zip(uses, state.remembered, strict=True)
            ),
            (
                settings.entities or settings.has_changing_rows,
                (state.rows.expiry, lambda _, state, item: state.rows.put(item, None), _FORGETTING),
            ),
            (
                settings.label_timeout,
                (
                    state.delays.idle,
                    lambda _, state, item: state.delays.forget(key_and_id(item)[0]),
                    _FORGETTING,
                ),
            ),
        ]
        wanted = [*((settings.longest_timeout, each) for each in actions), *lasting]
        return [each for may_be_set, each in wanted if may_be_set or each[0].count]

    def _fire(self, state: PartitionState, source: int) -> bool:
        clock = state.clocks[source]
        for timers, act, cost in self._actions[state.partition]:
            while timers.count and (item := timers.due(source, clock)) is not None:
                if not self._agenda.admits(state, cost):
                    return False
                act(self, state, item)
        self._agenda.earn_an_ending()
        return not state.models.idle.count or self._expire_imports(state, source)

    def _end_wait(self, state: PartitionState, event_key: EventKey) -> None:
        """The event is learned with its held label, or else with any default."""
        event, (key, _) = state.events.waiting(event_key), key_and_id(event_key)
        assert event
        record, labels, now = event.record, self._default_labels, state.clocks[event.clock].now
        if event.label:
            record, labels = event.label.record, [event.label.value]
        else:
            self._statistics.label_timeouts += 1
            state.delays.note_end(key, event, None, math.inf)
        is_learned = labels and state.models.has_room_for(key)
        resolution = (
            (Resolution.LABELLED if event.label else Resolution.DEFAULTED)
            if is_learned
            else Resolution.TIMED_OUT
        )
        state.events.settle(event_key, resolution, event.clock, now)
        if not labels:
            self._lessons.take_back(state, key, event)
            return
        try:
            row = ReadyRow(event_key, event.inputs, labels[0], event)
            self._lessons.teach(state, record, key, event.clock, [row], not event.label)
        except RefusalError as why:
            self._agenda.add(Refused(record, key, why))

    def _give_up(self, state: PartitionState, event_key: EventKey) -> None:
        label, (key, row_id) = state.early.get(event_key), key_and_id(event_key)
        assert label
        state.early.put(event_key, None)
        detail = f"id {quoted(row_id)}: no event with this id came within `early_label_timeout`"
        if self._settings.clock == "event" and self._settings.label_topic:
            detail += "; to keep their place in a backlog, labels need a `label_time`"
        why = RefusalError(Reason.ORPHAN_LABEL, detail)
        self._agenda.add(Refused(label.record, key, why, label.is_cut))

    def _expire(self, state: PartitionState, item: bytes) -> None:
        state.models.put(item, None)
        state.delays.forget(state.models.model_key(item))
        self._statistics.expired_models += 1

    def _expire_imports(self, state: PartitionState, source: int) -> bool:
        """They have had no label here, and so are idle from the first record after the import."""
        idle, (its_source, since) = state.models.idle, state.progress.first_record or (None, 0)
        while (item := idle.first(NO_CLOCK)) is not None and its_source == source:
            if state.clocks[source].age(since) <= idle.age:
                break
            if not self._agenda.admits(state, _FORGETTING):
                return False
            self._expire(state, item)
        return True


def _forget(table: Table[Any], _: Punctuator, __: PartitionState, item: bytes) -> None:
    table.put(item, None)
