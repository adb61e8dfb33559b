"""Messages a second through the real broker, exactly once, beside bare clients and Quix Streams.

python -m benchmarks.throughput [--messages 200000] [--repeats 3] [--cpu] [--only auto]

Each contender drains the same backlog with one worker. Its rate is that of its committed offset,
from the first commit past a tenth of the backlog, which leaves out start-up and compilation,
for 8 seconds or to the end. On a busy machine, `--cpu` counts the seconds of the worker's CPU time,
over all its threads, in place of the wall clock's.
"""

import secrets
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from operator import truediv
from pathlib import Path

import psutil
import typer
from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from benchmarks import workloads
from benchmarks.workloads import Workload
from processor.topics.reader import TopicReader
from producers.connection import Connection
from producers.transport.connecting import connect

RIVALS = Path(__file__).parent / "rivals"
QUIX_ENVIRONMENT = Path("out/quix")
LONGEST_RUN = 8.0
WORKLOADS = {
    "five rows": workloads.default_linear(rows=5),
    "one row": workloads.default_linear(rows=1),
    "auto": workloads.ACCESS_REQUESTS,
    "moons": workloads.REFERENCE_MOONS,
}


def committed_offset(admin: KafkaAdminClient, group: str) -> int:
    try:
        offsets = admin.list_group_offsets([group])[group].values()
    except KafkaError:  # a new broker has no group coordinator yet
        return 0
    return max((each.offset for each in offsets), default=0)


def committed_rate(
    connection: Connection, group: str, count: int, process: subprocess.Popen, cpu: bool
) -> float:
    commits, usage = dict[int, float](), psutil.Process(process.pid)
    with connect(connection, KafkaAdminClient) as admin:
        while max(commits, default=0) < count:
            if process.poll() is not None:
                raise RuntimeError(f"{process.args} ended with status {process.returncode}")
            if (offset := committed_offset(admin, group)) >= count / 10:
                commits.setdefault(offset, sum(usage.cpu_times()[:2]) if cpu else time.monotonic())
                if commits[offset] - commits[min(commits)] > LONGEST_RUN:
                    break
            time.sleep(0.05)
    first, last = min(commits), max(commits)
    return (last - first) / (commits[last] - commits[first])


def driftline(
    connection: Connection, workload: Workload, topic: str, count: int, cpu: bool
) -> tuple[float, int]:
    """Its rate, and the size of a report."""
    with workloads.application(connection, workload.stream, topic) as (settings, fleet):
        rate = committed_rate(connection, settings.name, count, worker := fleet.start(), cpu)
        fleet.stop(worker)
        with TopicReader(connection, [settings.metrics_topic], last=100) as reader:
            return rate, int(statistics.mean(len(record.value) for record in reader.read_to_end()))


def rival(
    connection: Connection,
    topic: str,
    count: int,
    cpu: bool,
    python: str,
    script: str,
    *options: str,
) -> float:
    group, output = f"rival-{secrets.token_hex(4)}", workloads.new_topic(connection)
    command = [python, RIVALS / script, connection.bootstrap_servers, group, topic, output]
    with subprocess.Popen([*command, *options]) as process:
        try:
            return committed_rate(connection, group, count, process, cpu)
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


def rivals(name: str, report_size: int, quix: str | None) -> dict[str, tuple[str, ...]]:
    """Each one's Python, script and options. River is a rival only for the linear filter."""
    found: dict[str, tuple[str, ...]] = {
        "kafka-python's pass-through": (sys.executable, "pass_through.py", str(report_size)),
        "librdkafka's pass-through": (sys.executable, "librdkafka.py", str(report_size)),
    }
    if name in ("five rows", "one row"):
        river = quix or install_quix(), "quix_river.py"
        found["Quix and River, models in its state"] = *river, "state", "0.1"
        found["the same, with a commit each second"] = *river, "state", "1"
        found["Quix and River, models in memory only"] = *river, "memory", "0.1"
    return found


def compare(
    connection: Connection, name: str, count: int, repeats: int, cpu: bool, quix: str | None
) -> None:
    topic = workloads.filled_topic(connection, WORKLOADS[name], count)
    rates = defaultdict[str, list[float]](list)
    for _ in range(repeats):
        ours, size = driftline(connection, WORKLOADS[name], topic, count, cpu)
        rates["Driftline"].append(ours)
        for other, command in rivals(name, size, quix).items():
            rates[other].append(rival(connection, topic, count, cpu, *command))
    print(f"{name}, with reports of {size} bytes")
    for other, runs in rates.items():
        ratio = statistics.median(map(truediv, rates["Driftline"], runs))
        print(f"  {other:38}{spread(runs)}   Driftline / this: {ratio:.2f}", flush=True)


def spread(rates: list[float]) -> str:
    return f"{statistics.median(rates):7,.0f}/s ({min(rates):,.0f} to {max(rates):,.0f})"


def main(
    messages: int = 200_000,
    repeats: int = 3,
    cpu: bool = False,
    only: str | None = None,
    quix_python: str | None = None,
    bootstrap_servers: str | None = None,
) -> None:
    with workloads.broker(bootstrap_servers) as connection:
        for name in [only] if only else WORKLOADS:
            count = messages // 20 if name == "moons" else messages
            compare(connection, name, count, repeats, cpu, quix_python)


if __name__ == "__main__":
    typer.run(main)
