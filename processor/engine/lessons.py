"""The part of the join that decides what a model is taught of a row, and when.

    an event waits ──its lot comes up──▶ Presume: learn the label that its silence suggests
          │                                  │
          └────── its label, or its timeout ─┴─▶ Learn: report, and learn what is still news
                                                   │
                                                   └─ if it was quick ──later──▶ Score

So a model sees each class as far along as the quickest, and scores see each as far as the slowest.
`filters.delays` says at which ages. While that is still being found out, an event is checked
again from time to time.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, final

from processor.engine.agenda import Agenda
from processor.engine.recall import Recall
from processor.engine.series import Periods, Timelines
from processor.engine.statistics import Statistics
from processor.learning.blueprint import Blueprint
from processor.learning.duties import Duty
from processor.learning.jobs import Learn, Pending, Presume, Score
from processor.messages.parser import Inputs
from processor.refusals import RefusalError
from processor.state.delays import ModelDelays
from processor.state.events import EventKey, WaitingEvent, key_and_id, without_value
from processor.state.known_rows import KnownRow
from processor.state.partition import PartitionState
from producers.records import Record

_NOWHERE = Record("", 0, 0, 0, None, None)
# The lots of an event are multiples of these: when to act on it, and which class to presume.
_WHEN, _WHICH = (5**0.5 - 1) / 2, 3**0.5
_SHORTEST_CHECK = 1000  # milliseconds from one check to the next


class ReadyRow(NamedTuple):
    """A row to be learned now, and what there was of it before."""

    event_key: EventKey | None
    inputs: Inputs
    label: float
    earlier: WaitingEvent | KnownRow | None = None  # its event, or the row whose label it replaces


@final
class Lessons:
    """For one poll."""

    def __init__(self, blueprint: Blueprint, agenda: Agenda, statistics: Statistics) -> None:
        self._blueprint, self._agenda, self._statistics = blueprint, agenda, statistics
        self._settings = settings = blueprint.settings
        self.recall = blueprint.history and Recall(blueprint, blueprint.history)
        kind = Periods if settings.period else Timelines
        self.series: Any = blueprint.forecaster and kind(blueprint, agenda, statistics)
        self._timeout, self._learn_after = (
            1000 * (settings.label_timeout or 0),
            1000 * settings.learn_after,
        )
        self._keeps_rows = settings.has_changing_rows or bool(self.recall and not self._timeout)
        self._has_changing_rows = settings.has_changing_rows

    def begin_wait(
        self, state: PartitionState, event_key: EventKey, key: str | None, event: WaitingEvent
    ) -> None:
        delays = state.delays.note_event(key, event)
        event.next_check = self._next_check(state, delays, event, age=0)
        state.events.add(event_key, event)

    def check_silence(self, state: PartitionState, event_key: EventKey) -> None:
        """Presume the label of a waiting event, if it has been silent for long enough."""
        event, (key, _) = state.events.waiting(event_key), key_and_id(event_key)
        assert event
        age, check, label = state.clocks[event.clock].age(event.since), None, None
        if delays := state.delays.of_event(key, event):
            if delays.law and self._age_to_presume(delays, event) <= age:
                traits, lot = self._blueprint.traits(event.inputs), event.number * _WHICH % 1
                label = delays.latest[delays.law.presumed_class(traits, age, lot)]
                label = label if self._presume(state, key, event, label) else None
            else:
                check = self._next_check(state, delays, event, age)
        state.events.note_check(event_key, event, check, label)

    def take_back(self, state: PartitionState, key: str | None, event: WaitingEvent) -> None:
        """Whatever has been presumed of it."""
        if self._taught(state, key, event) is not None:
            self._presume(state, key, event, None)

    def teach(
        self,
        state: PartitionState,
        record: Record,
        key: str | None,
        source: int,
        rows: Sequence[ReadyRow],
        is_defaulted: bool = False,
    ) -> None:
        """One job, and so one report. If there is no room for its model, nothing has changed."""
        model = state.models.for_learning(key, source, state.clocks[source].now)
        ids: list[Any] = []
        served: list[Any] = []
        taught: list[float | None] = []
        duties: list[int] = []
        inputs, labels = [row.inputs for row in rows], [row.label for row in rows]
        job = Learn(
            record,
            key,
            model,
            inputs,
            ids,
            labels,
            served,
            taught,
            duties,
            is_defaulted=is_defaulted,
        )
        for at, (event_key, row, label, earlier) in enumerate(rows):
            old, duty, known = None, Duty.USUAL, None
            if isinstance(earlier, WaitingEvent):
                self._statistics.joined_rows += 1
                if (old := self._taught(state, key, earlier)) is not None and row != earlier.inputs:
                    self.take_back(state, key, earlier)
                    old = None
                delay = None if is_defaulted else self._unscored_for(state, key, earlier, label)
                if delay is not None or self._keeps_rows:
                    known = KnownRow(
                        earlier.clock,
                        earlier.since,
                        earlier.sequence,
                        row,
                        earlier.served,
                        label,
                        delay,
                    )
            elif earlier:
                self._statistics.changed_labels += 1
                old, duty = earlier.label, Duty.REPORT | Duty.SCORE | Duty.UNSCORE
                known = replace(earlier, label=label)
            elif event_key and self._keeps_rows:
                job.is_kept = self._has_changing_rows and not self._settings.aggregate
                stamp = source, state.clocks[source].now, state.store.next_sequence()
                known = KnownRow(*stamp, row, Pending(job, at) if job.is_kept else None, label)
            if (known and known.unscored_for is not None) or (
                earlier and earlier.sequence < state.scores_from
            ):
                duty &= ~(Duty.SCORE | Duty.UNSCORE)
            if known and event_key:
                if not isinstance(earlier, KnownRow):
                    self.score(state, event_key)  # that of an earlier row with this id
                state.rows.add(event_key, known)
            ids.append(earlier.id if isinstance(earlier, WaitingEvent) else None)
            served.append(earlier and earlier.served)
            taught.append(old)
            duties.append(duty)
            if self.recall:
                self.recall.note_label(state, key, source, row, label, old)
            if self.series:
                self.series.labelled(state, job, source, row, label, old)
        if not self._blueprint.has_late_labels:
            job.served = job.taught = job.duties = ()
        elif self._timeout:
            job.waiting = state.events.count_waiting(key), state.delays.summary(key)
        # Under `aggregate` a period is learned when it closes. Only a table has a label of NaN.
        if not (self._settings.aggregate or math.isnan(labels[0])):
            self._agenda.add(job)

    def score(self, state: PartitionState, event_key: EventKey) -> None:
        """A row's label, if that is still to be done."""
        if not (row := state.rows.get(event_key)) or row.unscored_for is None:
            return
        key, row_id = key_and_id(event_key)
        state.rows.put(event_key, replace(row, unscored_for=None) if self._keeps_rows else None)
        if row.sequence >= state.scores_from and state.models.find(key):
            model = state.models.for_learning(key, row.clock, state.clocks[row.clock].now)
            lesson = [row.label], [row.served], [row.label], [Duty.SCORE]
            self._agenda.add(Score(_NOWHERE, key, model, [row.inputs], [row_id], *lesson))

    def _presume(
        self, state: PartitionState, key: str | None, event: WaitingEvent, label: float | None
    ) -> bool:
        """Says whether there was room for the model."""
        with suppress(RefusalError):
            model = state.models.for_learning(key, event.clock, state.clocks[event.clock].now)
            lesson = [label], [event.served], [event.taught], [0]
            self._agenda.add(
                Presume(without_value(event.record), key, model, [event.inputs], None, *lesson)
            )
            if self.recall:
                self.recall.note_label(state, key, event.clock, event.inputs, label, event.taught)
            return True
        return False

    def _taught(self, state: PartitionState, key: str | None, event: WaitingEvent) -> float | None:
        is_known = event.taught is not None and state.delays.of_event(key, event)
        return event.taught if is_known else None

    def _age_to_presume(self, delays: ModelDelays, event: WaitingEvent) -> float:
        if not (delays.law and delays.law.presumed):
            return math.inf
        age = delays.law.age_to_presume(
            self._blueprint.traits(event.inputs), event.number * _WHEN % 1
        )
        return max(age, self._learn_after)

    def _next_check(
        self, state: PartitionState, delays: ModelDelays, event: WaitingEvent, age: float
    ) -> int | None:
        """When its lot comes up or, if sooner, when it is older than any that the law has seen."""
        if not state.delays.may_differ:
            return None
        due, law = self._age_to_presume(delays, event), delays.law
        if (horizon := law.horizon if law else delays.now) < self._timeout:
            growth = 17 / 16 if law and law.presumed else 2
            due = min(due, max(horizon, age * growth, age + _SHORTEST_CHECK, self._learn_after))
        if due >= self._timeout:
            return None
        return state.clocks[event.clock].now - event.since + math.ceil(due - age)

    def _unscored_for(
        self, state: PartitionState, key: str | None, event: WaitingEvent, label: float
    ) -> int | None:
        clock, delays = state.clocks[event.clock], state.delays.of_event(key, event)
        outcome, law = state.delays.class_of(label), delays and delays.law
        if law:
            due = law.age_to_score(
                self._blueprint.traits(event.inputs), outcome, event.number * _WHEN % 1
            )
        else:
            due = 0 if state.delays.default in (None, outcome) else math.inf
        if (due := min(due, self._timeout)) <= clock.age(event.since):
            return None
        return clock.counts_from(event.since) - event.since + math.ceil(due)
