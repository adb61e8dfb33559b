"""A worker's CPU time for a message, through Kafka, beside that of the last release.

python -m benchmarks.against_release [--release 95b52a3] [--turns 5] [--only late]
"""

import itertools
import random
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import orjson
import typer

from benchmarks import workloads
from benchmarks.fleet import DRIFTLINE, RELEASE, released
from benchmarks.state import PAYMENTS, Message, Payments, Subject

TURN = 40_000


def _payments() -> Iterator[Message]:
    yield from (payments := Payments()).events(10_000)
    while True:
        yield from payments.traffic()


def _rows(**rest: Any) -> Iterator[Message]:
    chance = random.Random(0)
    for number in itertools.count():
        row = {f"x{n}": f"{chance.randrange(10 ** (1 + n % 4))}" for n in range(9)}
        yield None, orjson.dumps(row | {"id": number, "y": int(chance.random() < 0.2)} | rest)


def _cases() -> dict[str, tuple[dict[str, Any], Iterator[Message]]]:
    one, five = workloads.default_linear(rows=1), workloads.default_linear()
    ids = {"task": "binary", "categorical": [f"x{n}" for n in range(9)], "model": "auto"}
    numbers = {"task": "regression", "features": 4}
    return {
        "keyed": (one.stream, one.messages(2**40)),
        "five rows": (five.stream, five.messages(2**40)),
        "deduplicate": (numbers | {"deduplicate": 3600}, _rows()),
        "late": (PAYMENTS | {"label_timeout": 86_400}, _payments()),
        "timeouts": (numbers | {"label_timeout": 0.1, "default_label": 0}, _rows(y=None)),
        "auto": (ids, _rows()),
    }


def main(
    release: str = RELEASE,
    turns: int = 5,
    only: str | None = None,
    bootstrap_servers: str | None = None,
) -> None:
    with workloads.broker(bootstrap_servers) as connection, tempfile.TemporaryDirectory() as folder:
        commands = released(release, Path(folder)), DRIFTLINE
        for name, (stream, messages) in _cases().items():
            if only not in (None, name):
                continue
            with ExitStack() as stack:
                both = [stack.enter_context(Subject(connection, stream, c)) for c in commands]
                backlogs = (list(itertools.islice(messages, TURN)) for _ in range(turns + 1))
                _, *seconds = ([each.feed(some) for each in both] for some in backlogs)
            old, new = (1e6 * statistics.median(own) / TURN for own in zip(*seconds, strict=True))
            ratios = sorted(round(ours / theirs, 2) for theirs, ours in seconds)
            print(f"{name}: {old:.0f} µs then, {new:.0f} µs now, {ratios}", flush=True)


if __name__ == "__main__":
    typer.run(main)
