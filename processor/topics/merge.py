"""Partitions advance together in time, so that catching up gives what keeping up would have.

Kafka hands a backlog over in large pieces, one partition after another. Here each partition's
records queue, and leave oldest first, but only as far as no partition that is `behind` could still
bring an older one. A partition that has been read to its end holds nobody back.

Each partition's own order is kept, so a record counts as no older than those before it. A wrong
time far ahead would then hold up all that follow it. So a record that most of the next ones are
older than is a *spike*, and counts as no newer than the one before it.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import final

from processor.state.clocks import JITTER
from producers.records import Offsets, Record, TopicPartition

Timer = Callable[[Record], float | None]
"""When a record is from, in milliseconds. None puts it straight after the one before."""

_MARGIN, _MOST_VOTES = 100, 500  # of later records that clear one of being a spike
_MOST_UNSETTLED_BYTES = 4 << 20
_KEY_AND_VALUE = attrgetter("key"), attrgetter("value")


@final
class _Queue:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.times: list[float] = []  # that they count as having, which never fall
        self.settled = 0  # how many of those no later record can change
        self.marked = 0  # how many records were here at the last `Merge.mark`
        self.arrived = 0  # since the last `Merge.arrivals`
        self.bytes = 0
        self._stated: list[float] = []  # the records' own times
        self._last_taken = -math.inf

    @property
    def certain_until(self) -> float:
        """No record that is unsettled, or yet to come, can count as older."""
        return self.times[self.settled - 1] if self.settled else self._last_taken

    def add(self, records: list[Record], timer: Timer) -> None:
        self.records += records
        self.arrived += len(records)
        self.bytes += size_of(records)
        self._stated += [-math.inf if time is None else time for time in map(timer, records)]
        latest, times, first_unsure = self.certain_until, self.times, len(self.records)
        del times[self.settled :]
        for at, time in enumerate(self._stated[self.settled :], self.settled):
            if time > latest + JITTER:
                is_spike, is_sure = self._judge(at, latest)
                latest = latest if is_spike else time
                first_unsure = first_unsure if is_sure else min(first_unsure, at)
            elif time > latest:
                latest = time
            times.append(latest)
        is_heavy = size_of(self.records[first_unsure + 1 :]) > _MOST_UNSETTLED_BYTES
        self.settled = len(times) - 1 if is_heavy else first_unsure

    def pop(self, count: int, is_behind: bool) -> tuple[list[Record], list[float]]:
        records, times = self.records[:count], self.times[:count]
        del self.records[:count], self.times[:count], self._stated[:count]
        self.bytes = self.bytes - size_of(records) if self.records else 0
        # At the partition's end it starts afresh, so that no wrong time binds it for good.
        self._last_taken = times[-1] if self.records or is_behind else -math.inf
        self.settled, self.marked = max(self.settled - count, 0), max(self.marked - count, 0)
        return records, times

    def _judge(self, at: int, before: float) -> tuple[bool, bool]:
        """Whether this record is a spike, and whether enough have followed it to be sure."""
        stated, lead = self._stated, 0
        as_late, as_early = stated[at] - JITTER, before - JITTER
        if min(stated[at + 1 : at + 1 + _MARGIN], default=math.inf) >= as_late:
            return False, at + _MARGIN < len(stated)
        for time in stated[at + 1 : at + 1 + _MOST_VOTES]:
            if time > as_early:  # One that is behind both says nothing.
                lead += 1 if time >= as_late else -1
                if lead in (
                    -2,
                    _MARGIN,
                ):  # Time catches up with a spike, so the older count at once.
                    return lead < 0, True
        return lead < 0, at + _MOST_VOTES < len(stated)


@final
class Merge:
    """Of partitions that belong together. Among equal times, they go in the order given here."""

    def __init__(self, timers: dict[TopicPartition, Timer]) -> None:
        self._timers = timers
        self._queues = {partition: _Queue() for partition in timers}

    def add(self, records: Iterable[Record]) -> None:
        """Those of other partitions are passed over."""
        for place, run in groupby(records, attrgetter("topic", "partition")):
            if (partition := TopicPartition(*place)) in self._queues:
                self._queues[partition].add(list(run), self._timers[partition])

    def mark(self) -> None:
        """Note the records that are here, as the caller learns where their partitions end."""
        for queue in self._queues.values():
            queue.marked = len(queue.records)

    @property
    def has_marked(self) -> bool:
        return any(queue.marked for queue in self._queues.values())

    @property
    def is_empty(self) -> bool:
        return not any(queue.records for queue in self._queues.values())

    def arrivals(self, partition: TopicPartition) -> list[float]:
        """The times of its waiting records that were added since the last call. They never fall."""
        queue = self._queues[partition]
        count, queue.arrived = queue.arrived, 0
        return queue.times[-count:] if count else []

    def take(self, behind: Container[TopicPartition] = (), to_mark: bool = False) -> list[Record]:
        """With `to_mark`, none that is newer than all the marked ones."""
        queues = list(self._queues.items())
        limits = [(q.certain_until, rank) for rank, (p, q) in enumerate(queues) if p in behind]
        if to_mark:
            marks = (queue.times[queue.marked - 1] for _, queue in queues if queue.marked)
            limits.append((max(marks, default=-math.inf), len(queues)))
        until, last_rank = min(limits, default=(math.inf, 0))
        records: list[Record] = []
        times: list[float] = []
        for rank, (partition, queue) in enumerate(queues):
            most = queue.settled if partition in behind else len(queue.times)
            cut = bisect_right if rank <= last_rank else bisect_left
            if count := cut(queue.times, until, hi=most):
                some, their_times = queue.pop(count, partition in behind)
                records += some
                times += their_times
        return [*map(records.__getitem__, sorted(range(len(times)), key=times.__getitem__))]

    def full(self, records: int, size: int) -> set[TopicPartition]:
        """Those that need not be read on for now. None of them is ever what others wait for."""
        return {
            partition
            for partition, queue in self._queues.items()
            if queue.settled and (len(queue.records) >= records or queue.bytes >= size)
        }

    def first_offsets(self) -> Offsets:
        """Of each partition that has records waiting."""
        return {p: queue.records[0].offset for p, queue in self._queues.items() if queue.records}


def size_of(records: Sequence[Record]) -> int:
    return sum(sum(map(len, filter(None, map(field, records)))) for field in _KEY_AND_VALUE)
