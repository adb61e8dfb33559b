"""How soon does work go on after a start or a kill, and what do many models cost to restore?

python -m benchmarks.restore [--models 100000] [--repeats 3] [--session-timeout 6]
"""

import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException

import orjson
import psutil
import typer
from kafka import KafkaProducer

from benchmarks import workloads
from benchmarks.fleet import Fleet
from processor.http.server import LOOPBACK, free_port
from processor.local.broker import LocalBroker
from processor.settings import Settings
from processor.topics.reader import TopicReader
from producers.connection import Connection
from producers.transport.connecting import connect


def _application(
    servers: str, models: int = 100, **top_level: float
) -> AbstractContextManager[tuple[Settings, Fleet]]:
    connection = Connection(bootstrap_servers=servers)
    stream = workloads.default_linear().stream | {"max_models": models}
    return workloads.application(connection, stream, workloads.new_topic(connection), **top_level)


def _send(producer: KafkaProducer, settings: Settings, key: int) -> None:
    row = [random.gauss() for _ in range(4)]
    topic = settings.streams["bench"].topic
    producer.send(topic, orjson.dumps({"X": [row], "y": [sum(row)]}), b"%d" % key)


def _watch(fleet: Fleet, what: str) -> None:
    """A worker until it has caught up. Its log would show a lost group or a stalled read."""
    port, began = free_port(), time.monotonic()
    worker = fleet.start("--until-idle", f"--http-port={port}")
    peak, process, probes = 0, psutil.Process(worker.pid), Counter[int]()
    while process.status() != psutil.STATUS_ZOMBIE:
        peak, seconds = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
        with closing(HTTPConnection(LOOPBACK, port)) as probe, suppress(OSError, HTTPException):
            probe.request("GET", "/healthz")
            probes[probe.getresponse().status] += 1
        time.sleep(0.5)
    worker.finish()
    print(
        f"{what}: {time.monotonic() - began:.0f} s, {seconds:.0f} s of CPU, {peak / 1e6:,.0f} MB "
        f"at most. Answers of /healthz: {dict(probes)}\n{worker.log}"
    )


def many_models(servers: str, models: int, session_timeout: float) -> None:
    with _application(servers, models, session_timeout=session_timeout) as (settings, fleet):
        with connect(settings.kafka, KafkaProducer, linger_ms=50) as producer:
            for key in range(models):
                _send(producer, settings, key)
                if key % 20_000 == 0:  # The client queues without limit.
                    producer.flush()
        _watch(fleet, f"Learning {models:,} models")
        _watch(fleet, "Restoring them")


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


def main(models: int = 100_000, repeats: int = 3, session_timeout: float = 6) -> None:
    """The session timeout is for the many models, whose worker a busy machine may starve."""
    with LocalBroker() as broker:
        many_models(broker.bootstrap_servers, models, session_timeout)
        if repeats:
            pause_after_kill(broker.bootstrap_servers, "unnamed", [], repeats)
            pause_after_kill(broker.bootstrap_servers, "named", ["--worker-name=a"], repeats)


if __name__ == "__main__":
    typer.run(main)
