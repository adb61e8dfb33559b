"""One worker with much state: its memory, its rate, and how long it takes to come back.

python -m benchmarks.state events [--count 20000000]
python -m benchmarks.state models [--count 1000000]
python -m benchmarks.state series [--count 1000000]
"""

import random
import shutil
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import orjson
import psutil
import typer
from confluent_kafka import Producer
from kafka import KafkaAdminClient

from benchmarks import workloads
from benchmarks.fleet import DRIFTLINE, WorkerProcess
from benchmarks.throughput import committed_offset
from producers.connection import Connection
from producers.transport.connecting import connect

FEW, TURNS, TURN = 10_000, 5, 40_000
PAYMENTS = {"task": "binary", "features": 4, "label_timeout": "60d", "default_label": 0}
SALES = {"task": "count", "time": "day", "series": "item", "period": "1d", "horizon": 28}
SALES |= {"quantiles": [0.5, 0.9], "report_every": 1000}
_PATIENCE = 7200

Message = tuple[bytes | None, bytes]

app = typer.Typer()


class Subject(ExitStack):
    """An application and its one worker. Times are the worker's CPU time, of all its threads."""

    def __init__(
        self, connection: Connection, stream: dict[str, Any], command: Sequence[str] = DRIFTLINE
    ) -> None:
        super().__init__()
        self._topic, self._sent = workloads.new_topic(connection), 0
        application = workloads.application(
            connection, stream, self._topic, command, session_timeout=30
        )
        self._settings, self._fleet = self.enter_context(application)
        self._admin = self.enter_context(connect(connection, KafkaAdminClient))
        self._producer = self.enter_context(
            Producer({"bootstrap.servers": connection.bootstrap_servers})
        )
        self._worker = self._start()

    @property
    def cpu_seconds(self) -> float:
        return sum(psutil.Process(self._worker.pid).cpu_times()[:2])

    @property
    def peak(self) -> str:
        status = Path(f"/proc/{self._worker.pid}/status").read_text()
        return f"{int(status.split('VmHWM:')[1].split()[0]) * 1024 / 1e6:,.0f} MB at most"

    def feed(self, messages: Iterable[Message]) -> float:
        """Says how long they took. They are a backlog, since the worker is held meanwhile."""
        (process := psutil.Process(self._worker.pid)).suspend()
        began = self.cpu_seconds
        for number, (key, value) in enumerate(messages, start=1):
            self._producer.produce(self._topic, value, key)
            self._sent += 1
            if number % TURN == 0 or len(value) * len(self._producer) > 16 << 20:
                self._producer.flush()
                process.resume()
        self._producer.flush()
        process.resume()
        self._worker.wait_for(self._has_caught_up, _PATIENCE)
        return self.cpu_seconds - began

    def fill(self, what: str, messages: Iterable[Message]) -> None:
        seconds, files = self.feed(messages), self._fleet.state_dir.rglob("*")
        size = sum(file.stat().st_size for file in files if file.exists())
        print(f"{what}: {seconds:.0f} s of CPU, {self.peak}, a folder of {size / 1e6:,.0f} MB")

    def restart(self, with_folder: bool) -> None:
        self._fleet.kill(self._worker)
        if not with_folder:
            shutil.rmtree(self._fleet.state_dir)
        began, self._worker = time.monotonic(), self._start()
        print(
            f"  killed, and back {'with' if with_folder else 'without'} its folder in "
            f"{time.monotonic() - began:.1f} s: {self.cpu_seconds:.1f} s of CPU, {self.peak}"
        )

    def _start(self) -> WorkerProcess:
        (worker := self._fleet.start("--worker-name=a")).wait_until_working(_PATIENCE)
        return worker

    def _has_caught_up(self) -> bool:
        time.sleep(0.2)
        return committed_offset(self._admin, self._settings.name) >= self._sent


class Payments:
    """Their ids are scattered, and any that waits may get its label, so no cache helps."""

    def __init__(self) -> None:
        self._count, self._labelled, self._random = 0, set[int](), random.Random(0)
        self._rows = [{f"x{n}": self._random.gauss() for n in range(4)} for _ in range(5003)]

    def events(self, count: int) -> Iterator[Message]:
        """A hundred a message, to be quick."""
        if not self._count:  # The prior's forecasts would compress too well.
            yield None, orjson.dumps([row | {"y": int(row["x0"] > 1)} for row in self._rows[:100]])
        for _ in range(count // 100):
            yield None, orjson.dumps([self._event() for _ in range(100)])

    def traffic(self) -> Iterator[Message]:
        """Single events and labels in turn, so that as many wait afterwards as before."""
        for _ in range(TURN // 2):
            yield None, orjson.dumps(self._event())
            while (number := self._random.randrange(self._count)) in self._labelled:
                pass
            self._labelled.add(number)
            yield None, orjson.dumps({"id": _scattered(number), "y": int(number % 20 == 0)})

    def _event(self) -> dict[str, Any]:
        self._count += 1
        return self._rows[self._count % 5003] | {"id": _scattered(self._count - 1)}


def _scattered(number: int) -> str:
    return f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}"


def _keyed(keys: Iterable[int]) -> Iterator[Message]:
    values = [value for _, value in workloads.default_linear(rows=1).messages(5003)]
    return ((_scattered(key).encode(), values[at % 5003]) for at, key in enumerate(keys))


def _measure(
    stream: dict[str, Any],
    count: int,
    more: Callable[[int, int, int], Iterable[Message]],
    traffic: Callable[[int, int], Iterable[Message]],
) -> None:
    """Both are told which of the two applications they are for, and its size."""
    with workloads.broker() as connection, ExitStack() as stack:
        few, many = (stack.enter_context(Subject(connection, stream)) for _ in range(2))
        few.fill(f"{FEW:,}", more(0, 0, FEW))
        many.fill(f"{count // 10:,}", more(1, 0, count // 10))
        many.restart(with_folder=False)
        many.fill(f"{count:,}", more(1, count // 10, count))
        turns = [
            (few.feed(traffic(0, FEW)), many.feed(traffic(1, count))) for _ in range(TURNS + 1)
        ][1:]  # The first compiles.
        rates = [TURN / statistics.median(each) for each in zip(*turns, strict=True)]
        ratios = sorted(round(small / large, 2) for small, large in turns)
        print(f"  {rates[1]:,.0f} messages a second, and {rates[0]:,.0f} with {FEW:,}: {ratios}")
        print(f"  {many.peak}")
        many.restart(with_folder=True)
        many.restart(with_folder=False)


@app.command()
def events(count: int = 20_000_000) -> None:
    each = Payments(), Payments()
    _measure(
        PAYMENTS,
        count,
        lambda which, have, wanted: each[which].events(wanted - have),
        lambda which, _: each[which].traffic(),
    )


@app.command()
def models(count: int = 1_000_000) -> None:
    _measure(
        workloads.default_linear().stream,
        count,
        lambda _, have, wanted: _keyed(range(have, wanted)),
        lambda _, keys: _keyed(random.choices(range(keys), k=TURN)),
    )


@app.command()
def series(count: int = 1_000_000) -> None:
    """Each series begins with today's row and one from 900 days ago, so its window is full."""

    def rows(items: int, *days: int) -> Iterator[Message]:
        dates = [(date(2025, 1, 1) + timedelta(day)).isoformat() for day in days]
        for item in map(_scattered, range(items)):
            own = [{"day": day, "item": item, "y": random.randint(1, 9)} for day in dates]
            yield None, orjson.dumps(own if len(own) > 1 else own[0])

    with workloads.broker() as connection, ExitStack() as stack:
        few, many = (stack.enter_context(Subject(connection, SALES)) for _ in range(2))
        few.feed(rows(1000, 0, -900))
        each = few.feed(row for day in range(1, 31) for row in rows(1000, day)) / 30_000
        many.fill(f"{count:,}", rows(count, 0, -900))
        began, seconds = time.monotonic(), many.feed(rows(count, 1))
        print(f"a day's rows: {(time.monotonic() - began) / 60:.1f} minutes, {many.peak}")
        print(f"  {1e6 * seconds / count:.0f} µs of CPU a row, and {1e6 * each:.0f} with 1,000")


if __name__ == "__main__":
    app()
