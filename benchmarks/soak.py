"""Do a worker's memory and its state topics stay bounded while keys and ids come and go?

python -m benchmarks.soak [--minutes 30] [--rate 100]
"""

import heapq
import itertools
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import psutil
import tomli_w
import typer
from kafka import KafkaProducer

from benchmarks.fleet import Fleet
from processor.local.broker import LocalBroker
from processor.settings import Settings, load_settings
from processor.topics.reader import TopicReader
from producers.transport import Admin
from producers.transport.connecting import connect

_COMING_AND_GOING = {
    "task": "binary",
    "features": ["amount", "place"],
    "keyed": True,
    "idle_timeout": 30,
    "label_timeout": 20,
    "early_label_timeout": 10,
    "deduplicate": 30,
    # This many settled events are kept. At the default, a short run would not reach the bound.
    "max_waiting": 2000,
}
STREAMS: dict[str, dict[str, Any]] = {
    "filter": _COMING_AND_GOING | {"categorical": {"place": 4}},
    "auto": _COMING_AND_GOING | {"model": "auto", "categorical": ["place"], "default_label": 0},
}
EVENTS_A_KEY = {"filter": 10, "auto": 100}
# Kafka's defaults would leave the topics as they are for days.
_EAGER_CLEANER = {
    "log.roll.ms": "20000",
    "log.cleaner.backoff.ms": "5000",
    "log.cleaner.min.cleanable.ratio": "0.01",
    "log.cleaner.delete.retention.ms": "20000",
    "log.segment.delete.delay.ms": "1000",
}
_SAMPLE_SECONDS, _PARTS = 5, 6


def traffic(events_a_key: int, seed: int = 0) -> Iterator[tuple[bytes, bytes]]:
    """Endless keys and values. No key comes back once ten newer ones have appeared."""
    chance, queue = random.Random(seed), list[tuple[int, bytes, bytes]]()
    # How many events later each of an event's labels is sent: never, late, twice, or early.
    delays = [(), (), (), (), (50,), (100,), (200,), (50, 60), (-20,)]
    for number in itertools.count():
        key = b"key-%d" % (number // events_a_key + chance.randrange(10))
        amount = chance.gauss()
        event = {"id": number, "amount": amount, "place": f"place-{chance.randrange(number + 1)}"}
        label = {"id": number, "y": int(amount + chance.gauss() > 0)}
        if chance.random() < 0.95:  # or its labels are orphans
            heapq.heappush(queue, (number + 20, key, orjson.dumps(event)))
        for delay in chance.choice(delays):
            heapq.heappush(queue, (number + 20 + delay, key, orjson.dumps(label)))
        while queue and queue[0][0] <= number:
            yield heapq.heappop(queue)[1:]


def _stored_megabytes(data: Path, topic: str) -> float:
    size = 0
    for segment in data.glob(f"topics/{topic}-*/*.log"):
        with suppress(FileNotFoundError):  # The cleaner has just replaced it.
            size += segment.stat().st_size
    return size / 1e6


def _soak(settings: Settings, pid: int, data: Path, seconds: float, rate: float) -> np.ndarray:
    """Rows of the worker's resident megabytes, and each state topic's."""
    sources = {name: traffic(EVENTS_A_KEY[name]) for name in STREAMS}
    samples, sent, began = list[list[float]](), 0, time.monotonic()
    with connect(settings.kafka, KafkaProducer, linger_ms=50) as producer:
        while (elapsed := time.monotonic() - began) < seconds:
            while sent < rate * elapsed:
                for name, source in sources.items():
                    key, value = next(source)
                    producer.send(name, value, key)
                sent += len(sources)
            if elapsed >= _SAMPLE_SECONDS * len(samples):
                stored = (_stored_megabytes(data, settings.state_topic(name)) for name in STREAMS)
                samples.append([psutil.Process(pid).memory_info().rss / 1e6, *stored])
            time.sleep(0.1)
    print(f"Sent {sent:,} messages.")
    return np.array(samples)


def _print_parts(samples: np.ndarray, minutes: float) -> None:
    """A topic is at its least just after the cleaner has been."""
    print("| minutes | worker, most MB |", *(f"{name} state, MB |" for name in STREAMS))
    for number, part in enumerate(np.array_split(samples, _PARTS)):
        stored = (f"{column.min():.1f} to {column.max():.1f} |" for column in part.T[1:])
        span = f"{minutes * number / _PARTS:g} to {minutes * (number + 1) / _PARTS:g}"
        print(f"| {span} | {part[:, 0].max():.0f} |", *stored)


def _print_totals(settings: Settings) -> None:
    """What shows that the work was done, and that it was compaction which kept the topics small."""
    outputs = [settings.metrics_topic, settings.predictions_topic, settings.dead_letters_topic]
    with TopicReader(settings.kafka, outputs) as reader:
        kinds, keys = Counter[str](), set()
        for record in reader.read_to_end():
            output = orjson.loads(record.value or b"")
            kinds[f"{output['stream']} {output.get('reason', output['type'])}"] += 1
            keys.add(record.key)
    print(f"{len(keys):,} keys;", ", ".join(f"{n:,} {kind}" for kind, n in sorted(kinds.items())))
    for name in STREAMS:
        with TopicReader(settings.kafka, [settings.state_topic(name)]) as reader:
            offsets = [record.offset for record in reader.read_to_end()]
        print(f"{name}: {len(offsets):,} state records are left of {offsets[-1] + 1:,} offsets.")


def main(minutes: float = 30, rate: float = 100) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalBroker(data=Path(folder, "kafka"), properties=_EAGER_CLEANER) as broker,
    ):
        config, kafka = Path(folder, "soak.toml"), {"bootstrap_servers": broker.bootstrap_servers}
        table = {"name": "soak", "kafka": kafka, "commit_interval": 1.0, "streams": STREAMS}
        config.write_text(tomli_w.dumps(table))
        settings = load_settings(config)
        with closing(Admin(settings.kafka)) as admin:
            for name in STREAMS:
                admin.ensure_topic(name, 1)
        with Fleet(config) as fleet:
            worker = fleet.start()
            worker.wait_for(lambda: "Working on" in worker.log, seconds=600)
            samples = _soak(settings, worker.pid, Path(folder, "kafka"), 60 * minutes, rate)
            _print_parts(samples, minutes)
            fleet.stop(worker)
            print(worker.log)
        _print_totals(settings)


if __name__ == "__main__":
    typer.run(main)
