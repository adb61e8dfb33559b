"""Does `model = "auto"` keep its pace through Kafka, over millions of rows and many series?

python -m benchmarks.auto_scale kafka [--messages 1000000]
python -m benchmarks.auto_scale rows [--rows 2000000]
python -m benchmarks.auto_scale series
"""

from processor import compute
from producers.transport.connecting import connect

compute.configure()

import itertools
import re
import time
from collections.abc import Iterator

import numpy as np
import orjson
import psutil
import typer
from kafka import KafkaAdminClient

from benchmarks import workloads
from benchmarks.throughput import committed_offset
from benchmarks.timing import cpu_seconds
from benchmarks.workloads import ACCESS_REQUESTS as ACCESS
from processor.engine import Engine, Record
from processor.settings import parse_settings

SALES = {"task": "count", "model": "auto", "features": ["price"], "series": "item", "time": "day"}
POLL = 2000

app = typer.Typer()


def daily_sales(series: int) -> Iterator[bytes]:
    random = np.random.default_rng(0)
    levels = random.lognormal(1, 1, series)
    for day in itertools.count():
        date = str(np.datetime64("2020-01-01") + day)
        prices = random.uniform(1, 3, series).round(2)
        for item, sold in enumerate(random.poisson(levels / prices).tolist()):
            yield orjson.dumps({"day": date, "item": item, "price": prices[item].item(), "y": sold})


class Feed:
    """One stream's engine, which commits after each poll."""

    def __init__(self, stream: dict[str, object], messages: Iterator[bytes]) -> None:
        self.engine = Engine(parse_settings({"streams": {"bench": stream}}), has_changelog=True)
        self._records = (Record("bench", 0, n, 0, None, each) for n, each in enumerate(messages))
        self.prepare()

    def prepare(self) -> None:
        self._poll = list(itertools.islice(self._records, POLL))

    def learn(self) -> None:
        self.engine.process(self._poll)
        self.engine.changes()
        self.engine.commit()

    def skip(self, rows: int) -> None:
        for _ in range(rows // POLL):
            self.learn()
            self.prepare()

    def megabytes(self) -> float:
        (model,) = self.engine.models("bench")
        return sum(array.nbytes for array in model.state.values()) / 1e6


@compute.working_in_bulk()
def compare(feeds: dict[str, Feed]) -> None:
    """They take turns, and each figure is the median of eleven polls."""
    turns = []
    for _ in range(11):
        turns += list(cpu_seconds([feed.learn for feed in feeds.values()], 1))
        for feed in feeds.values():
            feed.prepare()
    times = 1e6 * np.median(turns, axis=0) / POLL
    for (name, feed), each in zip(feeds.items(), times, strict=True):
        print(f"{name}: {each:.0f} µs a row, {each / times[0]:.2f}×; {feed.megabytes():.1f} MB")


@app.command()
def rows(rows: int = 2_000_000) -> None:
    young, old = (Feed(ACCESS.stream, map(ACCESS.write, ACCESS.source)) for _ in range(2))
    young.skip(20_000)
    for fifth in range(1, 6):
        old.skip(rows // 5)
        memory = psutil.Process().memory_info().rss / 1e6
        print(f"After {fifth * rows // 5:,} rows the process holds {memory:.0f} MB.", flush=True)
    compare({"after 20,000 rows": young, f"after {rows:,} rows": old})


@app.command()
def series() -> None:
    feeds = {f"{count:,} series": Feed(SALES, daily_sales(count)) for count in (100, 100_000)}
    for feed in feeds.values():
        feed.skip(200_000)
    compare(feeds)


@app.command()
def kafka(messages: int = 1_000_000) -> None:
    with workloads.broker() as connection:
        topic = workloads.filled_topic(connection, ACCESS, messages)
        with (
            workloads.application(connection, ACCESS.stream, topic) as (settings, fleet),
            connect(connection, KafkaAdminClient) as admin,
        ):
            worker = fleet.start("--worker-name=a")

            def reached(offset: float) -> tuple[float, int]:
                while (committed := committed_offset(admin, settings.name)) < offset:
                    worker.wait_for(lambda: worker.poll() is None)
                    time.sleep(0.2)
                return time.monotonic(), committed

            (began, first), (ended, last) = reached(messages / 10), reached(messages)
            print(f"{(last - first) / (ended - began):,.0f} messages a second.", flush=True)
            fleet.kill(worker)
            worker = fleet.start("--worker-name=a", "--until-idle")
            worker.finish()
            print("After a kill:", *re.findall(r"Restored .*", worker.log))


if __name__ == "__main__":
    app()
