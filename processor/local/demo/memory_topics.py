"""Topics in memory, for the demo that runs without a broker."""

import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import final

from producers.records import Record, TopicPartition


@final
class _Topic:
    """Its latest records. Of older ones, a state topic keeps the last of each key."""

    def __init__(self, room: int) -> None:
        self.recent: OrderedDict[int, Record] = OrderedDict()  # by offset
        self.compacted: dict[bytes | None, Record] = {}
        self.end, self._room = 0, room  # bytes

    def append(self, record: Record) -> None:
        self.recent[self.end], self.end = record, self.end + 1
        self._room -= len(record.value or b"")
        while self._room < 0:
            _, old = self.recent.popitem(last=False)
            self._room += len(old.value or b"")
            if old.topic.endswith(".state"):
                self.compacted.pop(old.key, None)
                self.compacted |= {old.key: old} if old.value else {}

    def since(self, offset: int) -> list[Record]:
        parts = self.recent.values(), self.compacted.values()
        newer = (takewhile(lambda each: each.offset >= offset, reversed(part)) for part in parts)
        return [record for records in newer for record in records][::-1]


@final
class MemoryTopics:
    def __init__(self, bytes_per_topic: int = 8 << 20) -> None:
        self.changed = threading.Condition()  # Records appended under it show all at once.
        self.topics: dict[str, _Topic] = defaultdict(lambda: _Topic(bytes_per_topic))

    def append(self, topic: str, key: bytes | None, value: bytes | None) -> Record:
        with self.changed:
            record = Record(topic, 0, self.topics[topic].end, time.time_ns() // 10**6, key, value)
            self.topics[topic].append(record)
            self.changed.notify_all()
        return record

    def follow(self, names: list[str], last: int | None) -> "_Reader":
        return _Reader(self, names, last)

    def record_at(self, place: TopicPartition, offset: int) -> Record | None:
        with self.changed:
            return self.topics[place.topic].recent.get(offset)


@final
class _Reader:
    def __init__(self, memory: MemoryTopics, names: Iterable[str], last: int | None) -> None:
        self.connected, self.missing_topics, self._memory = True, set[str](), memory
        with memory.changed:
            self._positions = {n: 0 if last is None else memory.topics[n].end - last for n in names}

    def poll(self, timeout: float = 0.2) -> list[Record]:
        with self._memory.changed:
            return self._memory.changed.wait_for(self._take_new, timeout)

    def read_to_end(self) -> Iterator[Record]:
        return iter(self.poll(0))

    def close(self) -> None:
        self._positions = {}

    def _take_new(self) -> list[Record]:
        new = []
        for name, position in self._positions.items():
            new += self._memory.topics[name].since(position)
            self._positions[name] = self._memory.topics[name].end
        return new
