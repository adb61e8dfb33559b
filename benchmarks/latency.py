"""From a producer's `send` to the report in a read_committed consumer, at a steady rate.

python -m benchmarks.latency [--rate 500] [--seconds 20]
"""

import threading
import time

import numpy as np
import orjson
import typer
from kafka import KafkaProducer

from benchmarks import workloads
from processor.cli.produce import paced
from processor.topics.reader import TopicReader
from producers.connection import Connection
from producers.transport.connecting import connect

WARM_UP_SECONDS = 10  # for the worker's compiler and the broker's


def latencies(
    connection: Connection, rate: int, seconds: int, commit_interval: float
) -> np.ndarray:
    workload, topic = workloads.REFERENCE_LINEAR, workloads.new_topic(connection)
    count = rate * (WARM_UP_SECONDS + seconds)
    messages, sent, found = list(workload.messages(count)), [], []

    def send() -> None:
        with connect(connection, KafkaProducer, linger_ms=0) as producer:
            for key, value in paced(messages, rate):
                sent.append(time.perf_counter())
                producer.send(topic, value, key)

    with (
        workloads.application(
            connection, workload.stream, topic, commit_interval=commit_interval
        ) as (
            settings,
            fleet,
        ),
        TopicReader(connection, [settings.metrics_topic]) as reader,
    ):
        worker = fleet.start()
        worker.wait_until_working()
        threading.Thread(target=send, daemon=True).start()
        while len(found) < count and worker.poll() is None:
            reports, now = reader.poll(), time.perf_counter()
            found += [now - sent[orjson.loads(r.value)["source"]["offset"]] for r in reports]
        fleet.stop(worker)
    return 1000 * np.array(found[rate * WARM_UP_SECONDS :])


def main(rate: int = 500, seconds: int = 20, bootstrap_servers: str | None = None) -> None:
    with workloads.broker(bootstrap_servers) as connection:
        for interval in (0.1, 0.005):
            median, p99 = np.percentile(latencies(connection, rate, seconds, interval), [50, 99])
            print(f"commit_interval = {interval}: median {median:.0f} ms, p99 {p99:.0f} ms")


if __name__ == "__main__":
    typer.run(main)
