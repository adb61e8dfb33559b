"""The streams under test, steady traffic for them, and how long its answers take."""

import itertools
import random
import statistics
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import orjson
from kafka import KafkaProducer

from processor.topics.reader import TopicReader
from producers.connection import Connection
from producers.transport import Admin
from producers.transport.connecting import connect

Message = tuple[str, str, Any]  # its topic, key and value

KEYS = 200
TIMEOUT = 10_000  # in record time, in which messages are a second apart
PARTITIONS = {"batches": 4, "events": 4, "orders": 3, "outcomes": 2, "sales": 1}
_EXACT = {"q": 0.0, "noise_variance": 1.0, "standardize": False, "robust": False}
_REGRESSION = {"task": "regression", "features": 2}
STREAMS: dict[str, dict[str, Any]] = {
    "keyed": _REGRESSION | {"topic": "batches", "keyed": True},
    # Every partition feeds this one model, in any order, which only at q = 0 makes no difference.
    "shared": _REGRESSION | _EXACT | {"topic": "batches", "one_worker": False},
    "late": {"topic": "events", "task": "binary", "features": ["a", "b"], "key_field": "shop"}
    | {"label_timeout": 300, "default_label": 0, "checkpoint_every": 10_000, "checkpoints": 2},
    "joined": _REGRESSION
    | _EXACT
    | {"topic": "orders", "key_field": "shop", "label_topic": "outcomes", "default_label": 0}
    | {"label_timeout": TIMEOUT, "deduplicate": TIMEOUT},
    "auto": {"topic": "sales", "task": "regression", "features": ["price"], "series": "item"}
    | {"label_timeout": 300},
}


def messages(seed: int) -> Iterator[Message]:
    """Batches, events to predict, their labels (some too late, some never), and some rubbish."""
    rng = random.Random(seed)
    labels: list[Message] = []
    for number in itertools.count():
        key, kind = f"k{rng.randrange(KEYS)}", rng.random()
        a, b = rng.gauss(), rng.gauss()
        if kind < 0.01:
            yield "batches", key, {"X": [[a]], "y": [b]}
        elif kind < 0.1:
            yield from _sale(rng, {"shop": key, "id": number, "x0": a, "x1": b})
        elif kind < 0.45:
            yield "batches", key, {"X": [[a, b]], "y": [a - 2 * b + rng.gauss()]}
        elif kind < 0.55:
            labels.append(("sales", key, {"id": number, "y": 3 * a + b}))
            yield "sales", key, {"id": number, "item": key, "price": a}
        elif kind < 0.75 or not labels:
            labels.append(("events", key, {"shop": key, "id": number, "y": int(a + b > 0)}))
            yield "events", key, {"shop": key, "id": number, "a": a, "b": b}
        else:
            yield labels.pop(rng.randrange(max(0, len(labels) - 100), len(labels)))


def _sale(rng: random.Random, order: dict[str, Any]) -> list[Message]:
    """Each record comes up to three times. The label names no shop, and may overtake its order."""
    label = {"id": order["id"], "y": order["x0"] + rng.gauss()}
    orders = [("orders", f"order {order['id']}", order)] * rng.randint(1, 3)
    labels = [("outcomes", str(order["id"]), label)] * rng.randint(0, 3)
    return labels + orders if rng.random() < 0.2 else orders + labels


class Feeder(threading.Thread):
    """Partitions by CRC32, as librdkafka does, so that most records have to be forwarded."""

    handful, pause = 10, 0.1
    closing = 50  # records after the last silence, enough for a clock to believe it

    def __init__(self, connection: Connection, prefix: str, seed: int) -> None:
        super().__init__(daemon=True)
        with closing(Admin(connection)) as admin:
            for topic, partitions in PARTITIONS.items():
                admin.ensure_topic(f"{prefix}-{topic}", partitions, {"retention.ms": "-1"})
        self._prefix, self._messages, self._second = prefix, messages(seed), 1_600_000_000
        self._producer = connect(connection, KafkaProducer, linger_ms=5, request_timeout_ms=5000)
        self._ending = threading.Event()
        self.batches: list[tuple[float, Any]] = []  # when each was sent, and its future

    def run(self) -> None:
        while not self._ending.wait(self.pause):
            for message in itertools.islice(self._messages, self.handful):
                self._send(*message)
            self._producer.flush()

    def finish(self) -> None:
        self._ending.set()
        self.join()
        self._second += 2 * TIMEOUT - 1  # so that no order is left waiting
        for _ in range(self.closing):
            self._send("orders", "last", {"shop": "k0", "x0": 1})
        self._producer.close()

    def _send(self, topic: str, key: str, value: Any) -> None:
        self._second += 1
        partition = zlib.crc32(key.encode()) % PARTITIONS[topic]
        record = orjson.dumps(value), key.encode(), None, partition, 1000 * self._second
        future = self._producer.send(f"{self._prefix}-{topic}", *record)
        if topic == "batches" and len(value["X"][0]) == 2:
            self.batches.append((time.monotonic(), future))


class Stopwatch(threading.Thread):
    """From each batch's send to its report in the stream "keyed", under read_committed."""

    def __init__(self, connection: Connection, topic: str, feeder: Feeder) -> None:
        super().__init__(daemon=True)
        self._connection, self._topic, self._feeder = connection, topic, feeder
        self._read_at: dict[tuple[int, int], float] = {}
        self.ending = threading.Event()

    def run(self) -> None:
        with TopicReader(self._connection, [self._topic]) as reader:
            while not self.ending.is_set():
                for record in reader.poll(0.05):
                    if record.key.startswith(b"keyed/"):
                        source = orjson.loads(record.value)["source"]
                        self._read_at[source["partition"], source["offset"]] = time.monotonic()

    def latency(self, start: float, end: float) -> float:
        """The median of those sent between these times. Infinite until all have their report."""
        recent = itertools.takewhile(lambda sent: sent[0] >= start, self._feeder.batches[::-1])
        seconds = [self._seconds(*sent) for sent in recent if sent[0] < end]
        is_whole = len(seconds) >= 10 and max(seconds) < float("inf")
        return statistics.median(seconds) if is_whole else float("inf")

    def usual(self) -> float | None:
        latency = self.latency(time.monotonic() - 20, time.monotonic() - 5)
        return latency if latency < float("inf") else None

    def _seconds(self, sent_at: float, future: Any) -> float:
        place = (future.value.partition, future.value.offset) if future.succeeded() else None
        return self._read_at.get(place, float("inf")) - sent_at
