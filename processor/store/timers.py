"""Timers: the items of a table in the order in which they will be due, as ordered keys on disk.

Each goes by the clock of one *source*, and has the reading of that clock when it was set. Only the
earliest few thousand are in memory. Timers are derived from entries, and so are not logged.
"""

import heapq
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Protocol, final

from processor.store.store import LOCAL, Change, Store

NO_CLOCK = -1  # the source of what came before there was any time to go by

# A timer is a reading, a number that orders equal ones, and an item. Its bytes sort as they do.
_ORDER, _ZERO = struct.Struct(">QQ"), 2**63


class Ages(Protocol):
    now: int

    def age(self, since: int) -> float:
        """The later the reading, the lower."""


@final
class Timers:
    """They are due once older than `age`, in milliseconds, unless no more than `keep` are set.

    A very long silence makes all of them due, unless they `outlast_silence`.
    """

    def __init__(
        self, store: Store, name: str, age: float, keep: int = 0, outlast_silence: bool = False
    ) -> None:
        self._store, self._prefix = store, f"{LOCAL.decode()}{name} timers/"
        self.age, self._keep, self._outlast_silence = age, keep, outlast_silence
        self._queues: dict[int, _Queue] = {}
        for counted in [each for each in store.counts if each.startswith(self._prefix)]:
            self._open(int(counted.split("/")[1]))
        self.count = sum(queue.count for queue in self._queues.values())

    def add(self, item: bytes, source: int, since: int, sequence: int = 0) -> None:
        queue = self._queues.get(source) or self._open(source)
        queue.add(_ORDER.pack(since + _ZERO, sequence) + item)
        self.count += 1
        if since < queue.earliest:
            queue.earliest = since

    def remove(self, item: bytes, source: int, since: int, sequence: int = 0) -> None:
        self._queues[source].remove(_ORDER.pack(since + _ZERO, sequence) + item)
        self.count -= 1

    def first(self, source: int) -> bytes | None:
        timer = queue.first() if (queue := self._queues.get(source)) else None
        return timer and timer[_ORDER.size :]

    def firsts(self) -> list[bytes]:
        """Of each source that has any."""
        return [item for item in map(self.first, self._queues) if item is not None]

    def due(self, source: int, clock: Ages) -> bytes | None:
        """The item of the oldest that is due. It stays so until it is removed."""
        queue = self._queues.get(source) if self.count > self._keep else None
        while queue:
            since = queue.earliest
            if (clock.now - since if self._outlast_silence else clock.age(since)) <= self.age:
                break
            if not (timer := queue.first()):
                break
            queue.earliest = _ORDER.unpack_from(timer)[0] - _ZERO
            if queue.earliest == since:
                return timer[_ORDER.size :]
        return None

    def _open(self, source: int) -> "_Queue":
        self._queues[source] = _Queue(self._store, f"{self._prefix}{source}/".encode())
        return self._queues[source]


@final
class _Queue:
    """The timers of one source. Those up to `_horizon` are in memory, and with None all are."""

    read_at_once, most_in_memory = 2048, 32_768

    def __init__(self, store: Store, prefix: bytes) -> None:
        self._store, self._prefix = store, prefix
        self.count = store.counts[prefix.decode()]
        self.earliest = -_ZERO  # no timer has a lower reading
        self._heap: list[bytes] = []  # which may also hold some that were removed
        self._near: set[bytes] = set()
        self._horizon = b"" if self.count else None
        self._added: set[bytes] = set()
        self._removed: set[bytes] = set()
        store.on_commit.append(self._changes)

    def add(self, timer: bytes) -> None:
        self.count += 1
        if timer in self._removed:
            self._removed.remove(timer)
        else:
            self._added.add(timer)
        if self._horizon is None or timer <= self._horizon:
            self._near.add(timer)
            heapq.heappush(self._heap, timer)

    def remove(self, timer: bytes) -> None:
        self.count -= 1
        self._near.discard(timer)
        if timer in self._added:
            self._added.remove(timer)
        else:
            self._removed.add(timer)
        if not self._near or len(self._heap) > 2 * len(self._near) + self.read_at_once:
            self._heap = sorted(self._near)

    def first(self) -> bytes | None:
        while self.count:
            while self._heap:
                if self._heap[0] in self._near:
                    return self._heap[0]
                heapq.heappop(self._heap)
            self._read_on()
        return None

    def _changes(self) -> Iterator[Change]:
        yield from ((self._prefix + timer, None) for timer in self._removed)
        yield from ((self._prefix + timer, b"") for timer in sorted(self._added))
        self._added, self._removed = set(), set()
        self._store.counts[self._prefix.decode()] = self.count
        if len(self._near) > self.most_in_memory:
            self._heap = sorted(self._near)[: self.read_at_once]
            self._near, self._horizon = set(self._heap), self._heap[-1]

    def _read_on(self) -> None:
        if self._horizon is None:
            raise self._store.disk.damaged("timers are missing")
        stored = islice(self._store.disk.scan(self._prefix, self._horizon), self.read_at_once)
        found = [key[len(self._prefix) :] for key, _ in stored]
        end = self._horizon = found[-1] if len(found) == self.read_at_once else None
        unwritten = (each for each in self._added if end is None or each <= end)
        self._near = {*found, *unwritten} - self._removed
        self._heap = sorted(self._near)
