"""Partitions advance together in time, so that catching up gives what keeping up would have.

Kafka hands a backlog over in large pieces, one partition after another. Here each partition's
records queue, and leave oldest first, but only as far as no partition that is `behind` could still
bring an older one. A partition that has been read to its end holds nobody back.

Each partition's own order is kept, so a record counts as no older than those before it.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import final

from producers.records import Offsets, Record, TopicPartition

Timer = Callable[[Record], float | None]
"""When a record is from, in milliseconds. None puts it straight after the one before."""

_FAR = 86_400_000
_LONGEST_SPIKE = 100


@final
class _Queue:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.times: list[float] = []
        self.bytes = 0

    @property
    def certain_until(self) -> float:
        """No later record can be older. The last one may yet turn out to be a spike."""
        return self.times[-2] if len(self.times) > 1 else -math.inf

    def add(self, records: list[Record], timer: Timer) -> None:
        times = self.times
        latest = times[-1] if times else -math.inf
        for time in map(timer, records):
            if time is not None and (time > latest or (time < latest - _FAR and self._level(time))):
                latest = time
            times.append(latest)
        self.records += records
        self.bytes += size_of(records)

    def pop(self, count: int) -> tuple[list[Record], list[float]]:
        records, times = self.records[:count], self.times[:count]
        del self.records[:count], self.times[:count]
        self.bytes = self.bytes - size_of(records) if self.records else 0
        return records, times

    def _level(self, time: float) -> bool:
        """Bring a few wrong times far in the future down, or they would hold up all after them."""
        times = self.times
        first = bisect_right(times, time + _FAR)
        is_leap = times[first] - times[first - 1] > _FAR if first else len(times) == 1
        if not is_leap or len(times) - first > _LONGEST_SPIKE:
            return False
        later = bisect_right(times, time)
        times[later:] = [time] * (len(times) - later)
        return True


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

    def take(self, behind: Container[TopicPartition] = ()) -> list[Record]:
        queues = list(self._queues.items())
        limits = [(q.certain_until, rank) for rank, (p, q) in enumerate(queues) if p in behind]
        until, last_rank = min(limits, default=(math.inf, 0))
        records: list[Record] = []
        times: list[float] = []
        for rank, (_, queue) in enumerate(queues):
            count = (bisect_right if rank <= last_rank else bisect_left)(queue.times, until)
            if count:
                some, their_times = queue.pop(count)
                records += some
                times += their_times
        return [records[at] for at in sorted(range(len(times)), key=times.__getitem__)]

    def full(self, records: int, size: int) -> set[TopicPartition]:
        """Those that need not be read on for now. None of them is ever what others wait for."""
        return {
            partition
            for partition, queue in self._queues.items()
            if len(queue.records) > 1 and (len(queue.records) >= records or queue.bytes >= size)
        }

    def first_offsets(self) -> Offsets:
        """Of each partition that has records waiting."""
        return {p: queue.records[0].offset for p, queue in self._queues.items() if queue.records}


def size_of(records: Sequence[Record]) -> int:
    return sum(len(record.value or b"") + len(record.key or b"") for record in records)
