"""How soon does work go on after a start or a kill?

python -m benchmarks.restore [--repeats 3]
"""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import orjson
import typer
from kafka import KafkaProducer

from benchmarks import workloads
from benchmarks.fleet import Fleet
from processor.local.broker import LocalBroker
from processor.settings import Settings
from processor.topics.reader import TopicReader
from producers.connection import Connection
from producers.transport.connecting import connect


def _application(servers: str) -> AbstractContextManager[tuple[Settings, Fleet]]:
    connection, stream = Connection(bootstrap_servers=servers), workloads.default_linear().stream
    return workloads.application(connection, stream, workloads.new_topic(connection))


def _send(producer: KafkaProducer, settings: Settings, key: int) -> None:
    row = [random.gauss() for _ in range(4)]
    topic = settings.streams["bench"].topic
    producer.send(topic, orjson.dumps({"X": [row], "y": [sum(row)]}), b"%d" % key)


@contextmanager
def _steady_input(settings: Settings) -> Iterator[None]:
    done = threading.Event()

    def feed() -> None:
        with connect(settings.kafka, KafkaProducer) as producer:
            while not done.wait(0.005):
                _send(producer, settings, random.randrange(100))

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        yield
    finally:
        done.set()
        feeder.join()


def _seconds_to_report(reader: TopicReader, since: float) -> float:
    """Until a committed read shows a report that was written after that moment."""
    while not any(record.timestamp > since * 1000 for record in reader.poll(0.02)):
        if time.time() - since > 120:
            raise RuntimeError("work did not resume")
    return time.time() - since


def pause_after_kill(servers: str, name: str, options: list[str], repeats: int) -> None:
    with (
        _application(servers) as (settings, fleet),
        _steady_input(settings),
        TopicReader(settings.kafka, [settings.metrics_topic]) as reader,
    ):
        pauses = []
        for _ in range(repeats + 1):
            began, worker = time.time(), fleet.start(*options)
            pauses.append(f"{_seconds_to_report(reader, began):.1f}")
            time.sleep(random.uniform(1, 2))
            fleet.kill(worker)
    first, *later = pauses
    print(f"{name}: first report {first} s after the start, {', '.join(later)} s after a kill.")


def main(repeats: int = 3) -> None:
    with LocalBroker() as broker:
        pause_after_kill(broker.bootstrap_servers, "unnamed", [], repeats)
        pause_after_kill(broker.bootstrap_servers, "named", ["--worker-name=a"], repeats)


if __name__ == "__main__":
    typer.run(main)
