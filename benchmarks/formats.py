"""Avro and Protobuf beside flat JSON: the same events through the real broker, exactly once.

python -m benchmarks.formats [--messages 150000] [--repeats 3] [--cpu]

The bytes are those of Confluent's serializers, and the rates are taken as in `throughput`. The
formats take turns, so that a change in the machine's speed falls on all. On a busy machine,
`--cpu` counts the seconds of the worker's CPU time in place of the wall clock's.
"""

import itertools
import random
import statistics
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson
import typer

from benchmarks import workloads
from benchmarks.throughput import committed_rate, spread
from benchmarks.workloads import Workload
from producers.connection import Connection
from tests.support import protos
from tests.support.registry import LocalRegistry
from tests.support.samples import logical, record

STREAM = {"task": "regression", "features": 4, "keyed": True, "unset_label": "learn"}
# The types in Avro and in Protobuf.
NUMBER, TEXT = (["null", "double"], "optional double"), ("string", "string")
TIME = logical("long", "timestamp-millis"), "google.protobuf.Timestamp"
NARROW = dict.fromkeys(["x0", "x1", "x2", "x3", "y"], NUMBER)
WIDE = (
    NARROW
    | {f"amount{n}": NUMBER for n in range(7)}
    | {f"name{n}": TEXT for n in range(6)}
    | {"created": TIME, "updated": TIME}
)


def events(fields: dict[str, Any], count: int = 5003) -> list[dict[str, Any]]:
    chance, start = random.Random(0), datetime(2025, 1, 1, tzinfo=UTC)

    def draw(kind: Any) -> Any:
        if kind is TIME:
            return start + timedelta(milliseconds=chance.randrange(10**10))
        return f"name-{chance.randrange(1000)}" if kind is TEXT else chance.gauss()

    rows = [{name: draw(kind) for name, kind in fields.items()} for _ in range(count)]
    return [row | {"y": row["x0"] - row["x1"] + row["y"] / 2} for row in rows]


def serializers(registry: LocalRegistry, fields: dict[str, Any]) -> dict[str, Callable]:
    subject = f"of-{len(fields)}-fields"
    avro = record("Event", **{name: kind for name, (kind, _) in fields.items()})
    message = protos.message("Event", **{name: kind for name, (_, kind) in fields.items()})
    event_class = protos.compiled("Event", protos.file(message))
    write = registry.protobuf(f"protobuf-{subject}", event_class)
    return {
        "json": orjson.dumps,
        "avro": registry.avro(f"avro-{subject}", avro),
        "protobuf": lambda event: write(event_class(**event)),
    }


def rate(connection: Connection, url: str, name: str, topic: str, count: int, cpu: bool) -> float:
    stream, registry = STREAM | {"format": name}, {"url": url}
    with workloads.application(connection, stream, topic, schema_registry=registry) as (app, fleet):
        found = committed_rate(connection, app.name, count, worker := fleet.start(), cpu)
        fleet.stop(worker)
    return found


def main(messages: int = 150_000, repeats: int = 3, cpu: bool = False) -> None:
    with workloads.broker() as connection, LocalRegistry() as registry:
        for fields in (NARROW, WIDE):
            rows = events(fields)
            topics = {
                name: workloads.filled_topic(
                    connection, Workload(STREAM, rows, 1000, write), messages
                )
                for name, write in serializers(registry, fields).items()
            }
            rates: dict[str, list[float]] = {name: [] for name in topics}
            for _, name in itertools.product(range(repeats), topics):
                rates[name].append(
                    rate(connection, registry.url, name, topics[name], messages, cpu)
                )
            print(f"Default linear stream, 1,000 keys, events of {len(fields)} fields")
            for name, runs in rates.items():
                ratio = statistics.median(a / b for a, b in zip(runs, rates["json"], strict=True))
                print(f"  {name:10}{spread(runs)}   of JSON's: {ratio:.2f}", flush=True)


if __name__ == "__main__":
    typer.run(main)
