"""What a partition has been given since when, for `models unlearn` to go back by.

Its life is a row of *epochs*. The first starts from the prior, unless models were imported, and
each other from a checkpoint. An epoch notes the first record that was taken from each input
partition, and the times that its records bore. That is enough to choose an epoch, to tell whether
its input is still there, and to learn it again.
"""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import asdict, astuple, dataclass, field
from itertools import pairwise
from operator import attrgetter
from typing import Any, final

from processor.settings import StreamSettings
from processor.state.clocks import Clock
from processor.store import entries
from processor.store.entries import Entry
from producers.records import Offsets, Record, TopicPartition

HISTORY = b"history"
PRIOR = 0  # the number of the epoch that needs no checkpoint

_MOST_SPANS, _GAP = 16, 3_600_000


@dataclass(slots=True)
class Epoch:
    number: int
    period: int | None = None  # of length `checkpoint_every`, counted from 1970
    firsts: Offsets = field(default_factory=dict)
    spans: list[list[int]] = field(default_factory=list)  # so that one wrong time spoils no epoch

    def cover(self, spans: Iterable[list[int]]) -> None:
        merged: list[list[int]] = []
        for start, end in sorted([*self.spans, *spans]):
            if merged and start - merged[-1][1] <= _GAP:
                merged[-1][1] = max(merged[-1][1], end)
            else:
                merged.append([start, end])
        if len(merged) > _MOST_SPANS:
            gaps = sorted(pairwise(merged), key=lambda pair: pair[0][1] - pair[1][0])
            widest = sorted(gaps[: _MOST_SPANS - 1])
            starts = [merged[0][0], *(after[0] for _, after in widest)]
            ends = [*(before[1] for before, _ in widest), merged[-1][1]]
            merged = [[*span] for span in zip(starts, ends, strict=True)]
        self.spans = merged

    def may_hold(self, start: float, end: float) -> bool:
        return any(first < end and last >= start for first, last in self.spans)


@final
class History:
    def __init__(self, settings: StreamSettings) -> None:
        self.epochs = [Epoch(PRIOR)]
        self.before_epochs = Epoch(-1)  # the times of records that no epoch can go back for
        self.ends: Offsets = {}  # past the last record taken from each partition
        self.unlearned: list[dict[str, Any]] = []  # which no later replay may bring back
        self.skipped: list[tuple[str, int, int, int]] = []  # unread: topic, partition, from, to
        self.dropped: list[int] = []  # checkpoints whose entries have yet to be deleted
        self.has_changed = False
        self._number, self._clock = PRIOR, Clock()
        self._every = 1000 * (settings.checkpoint_every or math.inf)
        self._most = settings.checkpoints if settings.checkpoint_every else 0
        self._longest_jump = max(1000 * settings.longest_jump, 2 * self._every)

    @property
    def numbers(self) -> set[int]:
        """Of the checkpoints to keep."""
        return {epoch.number for epoch in self.epochs} - {PRIOR}

    @property
    def latest_checkpoint(self) -> int:
        return self.epochs[-1].number if self.epochs else PRIOR

    def lacks_a_way_back(self, start: float, end: float) -> bool:
        """To before the rows of those times. What an imported model had learned bears no time."""
        has_prior = any(epoch.number == PRIOR for epoch in self.epochs)
        return self.before_epochs.may_hold(start, end) or (start == -math.inf and not has_prior)

    @property
    def reachable_from(self) -> int | None:
        """The time from which on there is a way back, if any."""
        if self.epochs and (before := self.before_epochs.spans):
            return before[-1][1] + 1
        return min((each.spans[0][0] for each in self.epochs if each.spans), default=None)

    def next_checkpoint(self, records: Sequence[Record]) -> int | None:
        """The position of the first of these before which one is due."""
        if not (self._most and records):
            return None
        if not self.epochs:
            return 0
        clock, period = (
            copy(self._clock),
            self.epochs[-1].period if self.epochs[-1].firsts else None,
        )
        if not clock.pending and all(each.timestamp // self._every == period for each in records):
            return None
        for at, record in enumerate(records):
            earlier, period = period, self._period_after(record, clock)
            if earlier not in (None, period):
                return at
        return None

    def begin_epoch(self) -> None:
        self._number, self.has_changed = self._number + 1, True
        self.epochs.append(Epoch(self._number))
        self.keep_checkpoints(self._most)

    def note_taken(self, taken: Sequence[Record]) -> None:
        if not taken:
            return
        epoch, self.has_changed = self.epochs[-1] if self.epochs else self.before_epochs, True
        periods = [self._period_after(record, self._clock) for record in taken if self._most]
        if periods and (epoch.period is None or not epoch.firsts):
            epoch.period = periods[0]
        places = [*map(attrgetter("topic", "partition"), taken)]
        offsets, times = [each.offset for each in taken], [each.timestamp for each in taken]
        for place, last_offset in dict(zip(places, offsets, strict=True)).items():
            self.ends[TopicPartition(*place)] = last_offset + 1
            if place not in epoch.firsts:
                epoch.firsts[TopicPartition(*place)] = offsets[places.index(place)]
        first, last = min(times), max(times)
        epoch.cover([[first, last]] if last - first <= _GAP else [[t, t] for t in set(times)])

    def firsts_since(self, at: int) -> Offsets:
        """Where the input begins that the epoch at this position and all later ones have taken."""
        return {p: first for epoch in self.epochs[at:][::-1] for p, first in epoch.firsts.items()}

    def ways_back(self) -> list[Offsets]:
        """Where the input begins for each checkpoint, oldest first, and for a recent prior."""
        return [self.firsts_since(at) for at in range(len(self.epochs))[-self._most :]]

    def go_back(self, at: int) -> None:
        self.epochs[at:], self._clock = [Epoch(self.epochs[at].number)], Clock()
        self.has_changed = True

    def forget(self) -> None:
        """The models are no longer just what the input made of them."""
        self.before_epochs.cover(span for epoch in self.epochs for span in epoch.spans)
        self.dropped += sorted(self.numbers)
        self.epochs, self.unlearned, self.has_changed = [], [], True

    @staticmethod
    def forgotten(entry: Entry) -> bytes:
        """The same for one that is stored."""
        facts = entry.facts
        before = Epoch(-1, spans=facts["before_eras"])
        before.cover(span for epoch in facts["eras"] for span in epoch["spans"])
        emptied = {"format": entries.FORMAT, "eras": [], "unlearned": [], "dropped": []}
        return entries.pack(facts | emptied | {"before_eras": before.spans})

    def note_skipped(self, place: TopicPartition, start: int, end: int) -> None:
        self.skipped.append((*place, start, end))
        self.has_changed = True

    def has_skipped(self, place: TopicPartition, offset: int) -> bool:
        return any((t, p) == place and start <= offset < end for t, p, start, end in self.skipped)

    def know_only(self, clocks: Iterable[Clock]) -> None:
        """For models that were stored with no history: they may have learned anything until now."""
        self.epochs = []
        self.before_epochs.cover([0, clock.now - (clock.skew or 0)] for clock in clocks)

    def load(self, entry: Entry) -> None:
        facts = entry.facts
        self.epochs = [
            Epoch(**epoch | {"firsts": _offsets(epoch["firsts"])}) for epoch in facts["eras"]
        ]
        self.ends, self.unlearned = _offsets(facts.get("ends", ())), facts.get("unlearned", [])
        self.skipped = facts.get("skipped", [])
        self.dropped = facts.get("dropped", [])
        self.before_epochs = Epoch(-1, spans=facts.get("before_eras", []))
        self._number, self._clock = facts.get("number", PRIOR), Clock(*facts.get("clock", ()))
        self.keep_checkpoints(self._most)

    def keep_checkpoints(self, most: int) -> None:
        """The oldest give way, and their input falls to the prior's epoch, if there is one."""
        while len(self.numbers) > most:
            has_prior, self.has_changed = self.epochs[0].number == PRIOR, True
            oldest = self.epochs.pop(has_prior)
            self.dropped.append(oldest.number)
            earlier = self.epochs[0] if has_prior else self.before_epochs
            earlier.firsts = oldest.firsts | earlier.firsts
            earlier.cover(oldest.spans)

    def entry(self) -> bytes:
        self.has_changed = False
        facts = {
            "eras": [asdict(epoch) | {"firsts": _listed(epoch.firsts)} for epoch in self.epochs],
            "before_eras": self.before_epochs.spans,
            "ends": _listed(self.ends),
            "unlearned": self.unlearned,
            "skipped": self.skipped,
            "dropped": self.dropped,
            "number": self._number,
            "clock": astuple(self._clock),
        }
        return entries.pack(facts)

    def _period_after(self, record: Record, clock: Clock) -> int:
        clock.tick(record.timestamp, record.offset, self._longest_jump)
        return int((clock.now - (clock.skew or 0)) // self._every)


def _listed(offsets: Offsets) -> list[tuple[str, int, int]]:
    return [(*place, offset) for place, offset in offsets.items()]


def _offsets(listed: Iterable[Any]) -> Offsets:
    return {TopicPartition(topic, partition): offset for topic, partition, offset in listed}
