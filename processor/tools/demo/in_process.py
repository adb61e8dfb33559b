"""The demo with no broker: the engine is called directly, and its topics are lists in memory."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import final

from processor.engine import Engine, Record
from processor.tools.demo.pipeline import Pipeline, demo_settings
from producers.messages import Message, encode

_BYTES_PER_TOPIC = 8 << 20


def in_process() -> Pipeline:
    settings = demo_settings()
    engine, topics = Engine(settings), _Topics()

    def send(stream: str, message: Message) -> None:
        record = topics.append(settings.streams[stream].topic, None, encode(message))
        for output in [*engine.process([record]), *engine.snapshots()]:
            topics.append(output.topic, output.key, output.value)

    return Pipeline(settings, send, lambda names, last: _Reader(topics, names, last))


@final
class _Topics:
    """The latest records of each topic."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.records: dict[str, deque[Record]] = defaultdict(deque)
        self.ends: dict[str, int] = defaultdict(int)
        self._sizes: dict[str, int] = defaultdict(int)

    def append(self, topic: str, key: bytes | None, value: bytes | None) -> Record:
        with self.changed:
            record = Record(topic, 0, self.ends[topic], time.time_ns() // 10**6, key, value)
            self.records[topic].append(record)
            self.ends[topic] += 1
            self._sizes[topic] += len(value or b"")
            while self._sizes[topic] > _BYTES_PER_TOPIC:
                self._sizes[topic] -= len(self.records[topic].popleft().value or b"")
            self.changed.notify_all()
        return record


@final
class _Reader:
    def __init__(self, topics: _Topics, names: Iterable[str], last: int | None) -> None:
        self.connected = True
        self.missing_topics: set[str] = set()
        self._topics = topics
        with topics.changed:
            self._positions = {n: 0 if last is None else topics.ends[n] - last for n in names}

    def poll(self, timeout: float = 0.2) -> list[Record]:
        with self._topics.changed:
            return self._topics.changed.wait_for(self._take_new, timeout)

    def close(self) -> None:
        self._positions = {}

    def _take_new(self) -> list[Record]:
        new = []
        for name, position in self._positions.items():
            if position < self._topics.ends[name]:
                new += [r for r in self._topics.records[name] if r.offset >= position]
                self._positions[name] = self._topics.ends[name]
        return new
