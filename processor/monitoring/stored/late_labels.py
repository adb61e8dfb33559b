"""A stream's late labels: how long they take, and their scores by the week of their events.

A report tells a label and what was served, but not when the event came. The state tells that, by
the stream's clock, and also which events still wait. A week's scores are biased until it is
*complete*, since one class may be reported sooner than another.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import orjson

from processor.learning.blueprint import Blueprint
from processor.messages.schemas import LateLabel
from processor.monitoring.stored.label_scores import LabelScores
from processor.periods import DAY, Period
from processor.state.delays import DELAYS
from processor.state.events import EVENT, Resolution, event_key
from processor.state.progress import PROGRESS
from processor.store import entries
from processor.store.store import Store
from producers.values import spelling

_KEPT_WEEKS, _SHOWN_CLASSES = 104, 20
_WEEK_OF = b"week-of"
_WAITING, _LABELLED, _CLOSED = "waiting", "labelled", "closed"
_WAITED = Resolution.LABELLED, Resolution.DEFAULTED, Resolution.TIMED_OUT
_EXACT_ENOUGH = 1 / 7  # of a week, for the time of an event that was never seen to wait


@dataclass(slots=True)
class _Week:
    scores: LabelScores
    events: int = 0
    waiting: int = 0
    labelled: int = 0  # or given the default
    may_lack_events: bool = False


class _Clock(NamedTuple):
    """In milliseconds, as of the last commit that was read."""

    reading: int
    skew: int


@final
class LateLabelIndex:
    kinds = EVENT, DELAYS, PROGRESS

    def __init__(self, blueprint: Blueprint, store: Store) -> None:
        settings, self._store = blueprint.settings, store
        self._timeout, self._classes = settings.label_timeout or 0, blueprint.parts.task.classes
        self._names = self._classes or (spelling(settings.default_label or 0), "other")
        self._period = Period.of("1w" if self._timeout >= DAY else "1d")
        self._weeks: dict[int, _Week] = {}
        self._clocks: dict[tuple[int, int], _Clock] = {}  # by partition and source
        self._undated = defaultdict[int, list[tuple[bytes, dict[str, Any]]]](list)
        self.waiting = 0

    def prime(self, progress: Mapping[int, bytes]) -> None:
        """With each partition's latest entry, since a compacted topic has none before its end."""
        for partition, stored in progress.items():
            for source, clock in _clocks_in(stored).items():
                self._clocks[partition, source] = clock._replace(reading=0)

    def take(self, kind: bytes, item: bytes, stored: bytes | None, partition: int) -> None:
        if kind == DELAYS:
            self._store.restore(entries.name_of(kind, item), stored)
        elif kind == PROGRESS and stored:
            self._take_progress(stored, partition)
        elif kind == EVENT and stored:
            self._take_event(item, entries.unpack(stored).facts, partition)
        elif kind == EVENT:
            self._forget(item)

    def take_label(self, key: str | None, label: LateLabel) -> None:
        number, stage = self._stage_of(item := event_key(key, spelling(label.id)))
        if stage == _LABELLED and label.served:
            self._week(number).scores.add(label)
            self._set(item, number, _CLOSED)

    def overview(self, key: str | None) -> dict[str, Any]:
        """The delays are one model's, and the rest is of all."""
        now = max((self._time(*each) for each in self._clocks.values()), default=0.0)
        weeks = sorted(self._weeks.items())
        return {
            "waiting": self.waiting,
            "timeout": self._timeout,
            "delays": self._delays(key),
            "period": "week" if self._period.seconds > DAY else "day",
            "weeks": [self._shown(number, week, now) for number, week in weeks if week.events],
        }

    def _take_progress(self, stored: bytes, partition: int) -> None:
        clocks = {(partition, source): clock for source, clock in _clocks_in(stored).items()}
        self._clocks = {n: c._replace(reading=0) for n, c in clocks.items()} | self._clocks
        for item, facts in self._undated.pop(partition, ()):
            self._take_event(item, facts, partition)
        self._clocks |= clocks

    def _take_event(self, item: bytes, facts: dict[str, Any], partition: int) -> None:
        if not (clock := self._clocks.get((partition, facts["clock"]))):
            # It is in the partition's first commit, which ends with the clock.
            short = {name: facts[name] for name in facts.keys() & {"clock", "since", "fate"}}
            self._undated[partition].append((item, short))
            return
        (number, stage), resolution = self._stage_of(item), facts.get("fate")
        time = self._time(facts["since"], clock.skew)
        if resolution is None and stage != _WAITING:
            self._add(item, self._period.slot(time))
        elif resolution and stage == _WAITING:
            self._settle(item, number, resolution)
        elif resolution in _WAITED and stage is None:
            self._add_settled(item, resolution, time, self._time(*clock))

    def _add_settled(self, item: bytes, resolution: str, time: float, last_commit: float) -> None:
        """Its wait began and ended between two commits, or compaction has removed its start."""
        earliest = latest = time - self._timeout
        if resolution == Resolution.LABELLED:
            earliest, latest = max(earliest, last_commit), time
        first, last = map(self._period.slot, (earliest, latest))
        if first == last or latest - earliest <= _EXACT_ENOUGH * self._period.seconds:
            self._add(item, number := self._period.slot((earliest + latest) / 2))
            self._settle(item, number, resolution)
        else:
            for number in range(max(first, last - _KEPT_WEEKS), last + 1):
                self._week(number).may_lack_events = True

    def _add(self, item: bytes, number: int) -> None:
        week = self._week(number)
        week.events += 1
        week.waiting += 1
        self.waiting += 1
        self._set(item, number, _WAITING)

    def _settle(self, item: bytes, number: int, resolution: str | None) -> None:
        week = self._week(number)
        has_label = resolution in (Resolution.LABELLED, Resolution.DEFAULTED)
        week.waiting, self.waiting = week.waiting - 1, self.waiting - 1
        week.labelled += has_label
        self._set(item, number, _LABELLED if has_label else _CLOSED)

    def _forget(self, item: bytes) -> None:
        number, stage = self._stage_of(item)
        if stage == _WAITING:
            self._settle(item, number, None)
        if stage:
            self._store.restore(entries.name_of(_WEEK_OF, item), None)

    def _week(self, number: int) -> _Week:
        """One that is older than those which are kept is counted in vain."""
        if (week := self._weeks.get(number)) is None:
            week = self._weeks[number] = _Week(LabelScores(self._classes))
            if len(self._weeks) > _KEPT_WEEKS:
                del self._weeks[min(self._weeks)]
        return week

    def _stage_of(self, item: bytes) -> tuple[int, str | None]:
        return orjson.loads(self._store.get(entries.name_of(_WEEK_OF, item)) or b"[0,null]")

    def _set(self, item: bytes, number: int, stage: str) -> None:
        self._store.restore(
            entries.name_of(_WEEK_OF, item), b'[%d,"%b"]' % (number, stage.encode())
        )

    def _shown(self, number: int, week: _Week, now: float) -> dict[str, Any]:
        state = "complete"
        if week.waiting or number >= self._period.slot(now):
            state = "open"
        elif week.may_lack_events or week.scores.count < week.labelled:
            state = "partial"
        return {
            "start": self._period.start(number),
            "state": state,
            "events": week.events,
            "waiting": week.waiting,
            "scored": week.scores.count,
            "scores": week.scores.means(),
        }

    def _delays(self, key: str | None) -> list[dict[str, Any]]:
        if not (stored := self._store.get(entries.name_of(DELAYS, event_key(key, "")))):
            return []
        facts = entries.unpack(stored).facts
        ages = facts["law"]["delays"] if facts["law"] else [None] * len(self._names)
        rows = [
            {"class": name, "labels": count, "seconds": own and [age / 1000 for age in own]}
            for name, count, own in zip(self._names, facts["labels"], ages, strict=False)
            if count
        ]
        return sorted(rows, key=lambda row: -row["labels"])[:_SHOWN_CLASSES]

    @staticmethod
    def _time(reading: int, skew: int) -> float:
        return (reading - skew) / 1000


def _clocks_in(progress: bytes) -> dict[int, _Clock]:
    clocks = entries.unpack(progress).facts["clocks"]
    return {source: _Clock(now, skew) for source, now, skew, *_ in clocks if skew is not None}
