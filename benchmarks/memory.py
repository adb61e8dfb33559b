"""A worker's memory while it drains a backlog, and one ten times as long.

python -m benchmarks.memory [--messages 1000000]
"""

import time

import numpy as np
import psutil
import typer

from benchmarks import workloads
from producers.connection import Connection


def resident_megabytes(connection: Connection, count: int) -> np.ndarray:
    """Samples from when the worker starts work until it has caught up."""
    workload = workloads.default_linear()
    topic = workloads.filled_topic(connection, workload, count)
    with workloads.application(connection, workload.stream, topic) as (_, fleet):
        worker = fleet.start("--until-idle")
        worker.wait_until_working()
        process, samples = psutil.Process(worker.pid), []
        while "Caught up" not in worker.log and worker.poll() is None:
            samples.append(process.memory_info().rss / 1e6)
            time.sleep(0.05)
        worker.finish()
    return np.array(samples)


def main(messages: int = 1_000_000, bootstrap_servers: str | None = None) -> None:
    with workloads.broker(bootstrap_servers) as connection:
        short, long = (
            resident_megabytes(connection, count) for count in (messages // 10, messages)
        )
    fifths = [part.max() for part in np.array_split(long, 5)]
    print(f"Peak MB in each fifth of {messages:,} messages:", *(f"{peak:.0f}" for peak in fifths))
    print(f"Last fifth / second: {fifths[-1] / fifths[1]:.2f}")
    print(f"Peak / peak with a tenth of the backlog: {long.max() / short.max():.2f}")


if __name__ == "__main__":
    typer.run(main)
