"""What a shard has been given since when, and the checkpoints that `models unlearn` goes back to.

Its life is a row of *eras*. The first starts from the prior, unless models were imported, and each
other from a checkpoint: a copy of all its entries. An era notes the first record that the shard
took from each partition, and the times that its records bore. That is enough to choose an era, to
tell whether its input is still there, and to learn it again.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, astuple, dataclass, field
from itertools import pairwise
from operator import attrgetter
from typing import Any, final

from processor.engine.clocks import Clock
from processor.learning.blueprint import Blueprint
from processor.store import entries
from processor.store.entries import Entry, StateSection
from producers.records import Offsets, Record, TopicPartition

HISTORY, CHECKPOINT = b"history", b"checkpoint"
PRIOR = 0  # the number of the era that needs no checkpoint

_MOST_SPANS, _GAP = 16, 3_600_000


@dataclass(slots=True)
class Era:
    number: int
    period: int | None = None  # of length `checkpoint_every`, counted from 1970
    firsts: Offsets = field(default_factory=dict)
    spans: list[list[int]] = field(default_factory=list)  # so that one wrong time spoils no era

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
class History(StateSection):
    def __init__(self, blueprint: Blueprint, partitions: int) -> None:
        super().__init__(blueprint, partitions)
        self.eras = [Era(PRIOR)]
        self.before_eras = Era(-1)  # the times of records that no era can go back for
        self.ends: Offsets = {}  # past the last record taken from each partition
        self.unlearned: list[dict[str, Any]] = []  # which no later replay may bring back
        self.skipped: list[tuple[str, int, int, int]] = []  # unread: topic, partition, from, to
        self.taken: list[Record] = []  # in this poll
        self.is_stored = self.has_changed = False
        self._number, self._clock = PRIOR, Clock()
        self._every = 1000 * (blueprint.settings.checkpoint_every or math.inf)
        self._most = blueprint.settings.checkpoints if blueprint.settings.checkpoint_every else 0
        self._longest_jump = max(1000 * blueprint.settings.longest_jump, 2 * self._every)

    @property
    def numbers(self) -> set[int]:
        """Of the checkpoints to keep."""
        return {era.number for era in self.eras} - {PRIOR}

    def needs_checkpoint(self, record: Record) -> bool:
        """Before this record is taken."""
        self._clock.tick(record.timestamp, record.offset, self._longest_jump)
        if not self.eras:
            return True
        era = self.eras[-1]
        if era.period is None or not (era.firsts or self.taken):
            era.period = self._period
        return era.period != self._period

    def begin_era(self) -> int:
        self._number, self.has_changed = self._number + 1, True
        self.eras.append(Era(self._number, self._period))
        self.finish_loading()
        return self._number

    def note_taken(self) -> None:
        taken, self.taken = self.taken, []
        if not taken:
            return
        era, self.has_changed = self.eras[-1] if self.eras else self.before_eras, True
        places = [*map(attrgetter("topic", "partition"), taken)]
        offsets, times = [each.offset for each in taken], [each.timestamp for each in taken]
        for place, last_offset in dict(zip(places, offsets, strict=True)).items():
            self.ends[TopicPartition(*place)] = last_offset + 1
            if place not in era.firsts:
                era.firsts[TopicPartition(*place)] = offsets[places.index(place)]
        first, last = min(times), max(times)
        era.cover([[first, last]] if last - first <= _GAP else [[t, t] for t in set(times)])

    def firsts_since(self, at: int) -> Offsets:
        """Where the input begins that the era at this position and all later ones have taken."""
        return {p: first for era in self.eras[at:][::-1] for p, first in era.firsts.items()}

    def ways_back(self) -> list[Offsets]:
        """Where the input begins for each checkpoint, oldest first, and for a recent prior."""
        return [self.firsts_since(at) for at in range(len(self.eras))[-self._most :]]

    def go_back(self, at: int) -> None:
        self.eras[at:], self._clock = [Era(self.eras[at].number)], Clock()
        self.has_changed = True

    def forget(self) -> None:
        """The models are no longer just what the input made of them."""
        self.before_eras.cover(span for era in self.eras for span in era.spans)
        self.eras, self.unlearned, self.has_changed = [], [], True

    @staticmethod
    def forgotten(entry: Entry) -> bytes:
        """The same for one that is stored."""
        facts = entry.facts
        before = Era(-1, spans=facts["before_eras"])
        before.cover(span for era in facts["eras"] for span in era["spans"])
        return entries.pack(facts | {"eras": [], "unlearned": [], "before_eras": before.spans})

    def note_skipped(self, place: TopicPartition, start: int, end: int) -> None:
        self.skipped.append((*place, start, end))
        self.has_changed = True

    def has_skipped(self, place: TopicPartition, offset: int) -> bool:
        return any((t, p) == place and start <= offset < end for t, p, start, end in self.skipped)

    def know_only(self, clocks: Iterable[Clock]) -> None:
        """For models that were stored with no history: they may have learned anything until now."""
        self.eras = []
        self.before_eras.cover([0, clock.now - (clock.skew or 0)] for clock in clocks)

    def load(self, item: bytes, entry: Entry | None) -> None:
        self.is_stored = entry is not None
        facts: Any = entry.facts if entry else {"eras": [asdict(Era(PRIOR))]}
        self.eras = [Era(**era | {"firsts": _offsets(era["firsts"])}) for era in facts["eras"]]
        self.ends, self.unlearned = _offsets(facts.get("ends", ())), facts.get("unlearned", [])
        self.skipped = facts.get("skipped", [])
        self.before_eras = Era(-1, spans=facts.get("before_eras", []))
        self._number, self._clock = facts.get("number", PRIOR), Clock(*facts.get("clock", ()))

    def finish_loading(self) -> None:
        self.keep_checkpoints(self._most)

    def keep_checkpoints(self, most: int) -> None:
        """The oldest give way, and their input falls to the prior's era, if there is one."""
        while len(self.numbers) > most:
            has_prior, self.has_changed = self.eras[0].number == PRIOR, True
            oldest = self.eras.pop(has_prior)
            heir = self.eras[0] if has_prior else self.before_eras
            heir.firsts = oldest.firsts | heir.firsts
            heir.cover(oldest.spans)

    def changes(self) -> Iterator[tuple[bytes, bytes]]:
        if self.has_changed:
            self.has_changed = False
            yield from self.everything()

    def forget_changes(self) -> None:
        self.has_changed = False

    def everything(self) -> Iterator[tuple[bytes, bytes]]:
        facts = {
            "eras": [asdict(era) | {"firsts": _listed(era.firsts)} for era in self.eras],
            "before_eras": self.before_eras.spans,
            "ends": _listed(self.ends),
            "unlearned": self.unlearned,
            "skipped": self.skipped,
            "number": self._number,
            "clock": astuple(self._clock),
        }
        yield b"", entries.pack(facts)

    @property
    def _period(self) -> int:
        return int((self._clock.now - (self._clock.skew or 0)) // self._every)


@final
class Checkpoints(StateSection):
    """A worker holds one only until it is written."""

    def __init__(self, blueprint: Blueprint, partitions: int) -> None:
        super().__init__(blueprint, partitions)
        self._stored: set[int] = set()
        self._changed: dict[int, bytes | None] = {}

    def add(self, number: int, contents: Iterable[tuple[bytes, bytes]]) -> None:
        named = dict(contents)
        sizes = [(name.decode(), len(entry)) for name, entry in named.items()]
        self._changed[number] = entries.pack({"entries": sizes}, *named.values())

    def keep_only(self, numbers: set[int]) -> None:
        self._changed = {n: entry for n, entry in self._changed.items() if n in numbers}
        self._changed |= dict.fromkeys(self._stored - numbers)

    def load(self, item: bytes, entry: Entry | None) -> None:
        (self._stored.add if entry else self._stored.discard)(int(item))

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        changed, self._changed = self._changed, {}
        for number, entry in changed.items():
            (self._stored.add if entry else self._stored.discard)(number)
            yield b"%d" % number, entry

    def forget_changes(self) -> None:
        """No more wait than are to be kept."""

    def everything(self) -> Iterator[tuple[bytes, bytes]]:
        """That has yet to be written."""
        return ((b"%d" % number, entry) for number, entry in self._changed.items() if entry)

    def changed_bytes(self) -> int:
        return sum(len(entry or b"") for entry in self._changed.values())


def contents_of(checkpoint: Entry) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    for name, size in checkpoint.facts["entries"]:
        yield name.encode(), bytes(checkpoint.body[at : (at := at + size)])


def _listed(offsets: Offsets) -> list[tuple[str, int, int]]:
    return [(*place, offset) for place, offset in offsets.items()]


def _offsets(listed: Iterable[Any]) -> Offsets:
    return {TopicPartition(topic, partition): offset for topic, partition, offset in listed}
