"""Messages a second through the real broker, exactly once, beside a bare client and Quix Streams.

python -m benchmarks.throughput [--messages 200000] [--repeats 3] [--quix-python PATH]

Each contender drains the same backlog with one worker. Its rate is that of its committed offset,
from the first commit past a tenth of the backlog, which leaves out start-up and compilation,
for 8 seconds or to the end.
"""

import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import typer
from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from benchmarks import workloads
from benchmarks.workloads import Workload
from processor.local.broker import LocalBroker
from processor.topics.reader import TopicReader
from producers.connection import Connection
from producers.transport.connecting import connect

RIVALS = Path(__file__).parent / "rivals"
QUIX_ENVIRONMENT = Path("out/quix")
LONGEST_RUN = 8.0


def committed_offset(admin: KafkaAdminClient, group: str) -> int:
    try:
        offsets = admin.list_group_offsets([group])[group].values()
    except KafkaError:  # a new broker has no group coordinator yet
        return 0
    return max((each.offset for each in offsets), default=0)


def committed_rate(
    connection: Connection,
    group: str,
    count: int,
    process: subprocess.Popen,
    clock: Callable[[], float] = time.monotonic,
) -> float:
    commits: dict[int, float] = {}
    with connect(connection, KafkaAdminClient) as admin:
        while max(commits, default=0) < count:
            if process.poll() is not None:
                raise RuntimeError(f"{process.args} ended with status {process.returncode}")
            if (offset := committed_offset(admin, group)) >= count / 10:
                commits.setdefault(offset, clock())
                if commits[offset] - commits[min(commits)] > LONGEST_RUN:
                    break
            time.sleep(0.05)
    first, last = min(commits), max(commits)
    return (last - first) / (commits[last] - commits[first])


def driftline(
    connection: Connection, workload: Workload, topic: str, count: int
) -> tuple[float, int]:
    """Its rate, and the size of a report."""
    with workloads.application(connection, workload.stream, topic) as (settings, fleet):
        rate = committed_rate(connection, settings.name, count, worker := fleet.start())
        fleet.stop(worker)
        with TopicReader(connection, [settings.metrics_topic], last=100) as reader:
            return rate, int(statistics.mean(len(record.value) for record in reader.read_to_end()))


def rival(
    connection: Connection, topic: str, count: int, python: str, script: str, *options: str
) -> float:
    group, output = f"rival-{secrets.token_hex(4)}", workloads.new_topic(connection)
    command = [python, RIVALS / script, connection.bootstrap_servers, group, topic, output]
    with subprocess.Popen([*command, *options]) as process:
        try:
            return committed_rate(connection, group, count, process)
        finally:
            process.kill()


def install_quix() -> str:
    python = QUIX_ENVIRONMENT / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", QUIX_ENVIRONMENT], check=True)
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "quixstreams>=3,<4", "river~=0.27.0"], check=True
    )
    return str(python)


def compare(connection: Connection, rows: int, count: int, repeats: int, quix: str) -> None:
    workload = workloads.default_linear(rows)
    topic = workloads.filled_topic(connection, workload, count)
    run: Callable[..., float] = partial(rival, connection, topic, count)
    rates: dict[str, list[float]] = {}
    for _ in range(repeats):
        ours, size = driftline(connection, workload, topic, count)
        found = {
            "Driftline": ours,
            "bare pass-through": run(sys.executable, "pass_through.py", str(size)),
            "Quix and River, models in its state": run(quix, "quix_river.py", "state", "0.1"),
            "the same, with a commit each second": run(quix, "quix_river.py", "state", "1"),
            "Quix and River, models in memory only": run(quix, "quix_river.py", "memory", "0.1"),
        }
        for name, rate in found.items():
            rates.setdefault(name, []).append(rate)
    print(f"Default linear stream, 1,000 keys, {rows} row(s) a message, reports of {size} bytes")
    for name, runs in rates.items():
        ratio = statistics.median(rates["Driftline"]) / statistics.median(runs)
        print(f"  {name:38}{spread(runs)}   Driftline / this: {ratio:.2f}", flush=True)


def spread(rates: list[float]) -> str:
    return f"{statistics.median(rates):7,.0f}/s ({min(rates):,.0f} to {max(rates):,.0f})"


def main(messages: int = 200_000, repeats: int = 3, quix_python: str | None = None) -> None:
    quix = quix_python or install_quix()
    with LocalBroker() as broker:
        connection = Connection(bootstrap_servers=broker.bootstrap_servers)
        for rows in (5, 1):
            compare(connection, rows, messages, repeats, quix)
        moons, count = workloads.REFERENCE_MOONS, messages // 20
        topic = workloads.filled_topic(connection, moons, count)
        rates = [driftline(connection, moons, topic, count)[0] for _ in range(repeats)]
        print(f"Moons at q = 0.1, 64 rows a message: {spread(rates)}")


if __name__ == "__main__":
    typer.run(main)
