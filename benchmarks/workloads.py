"""The streams that the speed benchmarks share, and an application on a broker to run one."""

import itertools
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import tomli_w
from kafka import KafkaProducer

from benchmarks.fleet import DRIFTLINE, Fleet
from processor.local.broker import LocalBroker
from processor.settings import Settings, load_settings
from producers.connection import Connection
from producers.messages import encode
from producers.synthetic import LinearStream, MoonsStream
from producers.transport import Admin
from producers.transport.connecting import connect


@dataclass(frozen=True)
class Workload:
    stream: dict[str, Any]
    source: Iterable[Any]
    keys: int = 0
    write: Callable[[Any], bytes] = encode
    distinct: int | None = 5003  # messages, sent in a cycle; a prime, so every key sees them all

    def messages(self, count: int) -> Iterator[tuple[bytes | None, bytes]]:
        values = map(self.write, itertools.islice(self.source, self.distinct))
        keys = itertools.cycle([b"key-%d" % number for number in range(self.keys)] or [None])
        endless = itertools.cycle(values) if self.distinct else values
        return itertools.islice(zip(keys, endless, strict=True), count)


def default_linear(rows: int = 5, keys: int = 1000) -> Workload:
    stream = {"task": "regression", "features": 4, "keyed": True}
    return Workload(stream, LinearStream(rows=rows), keys)


_AS_PUBLISHED = {"standardize": False, "robust": False}
REFERENCE_LINEAR = Workload(
    {"task": "regression", "features": 4, "q": 0.0, "noise_variance": 1.0, "prior_variance": 2.0}
    | {"intercept": False, **_AS_PUBLISHED},
    LinearStream(),
)
REFERENCE_MOONS = Workload(
    {"task": "binary", "features": 2, "hidden": [32], "skip": False, "q": 0.1}
    | {"prior_variance": 5.0, **_AS_PUBLISHED},
    MoonsStream(),
)


_IDS = [f"id{number}" for number in range(9)]


class _AccessRequests:
    """Nine ids of a Zipf law, among which new values never stop coming."""

    def __iter__(self) -> Iterator[dict[str, int]]:
        random = np.random.default_rng(0)
        while True:
            ids = random.zipf(1.3, (2000, len(_IDS))) % 10**9
            granted = random.random(len(ids)) < np.where(ids[:, 0] % 3 == 0, 0.6, 0.97)
            for row, label in zip(ids.tolist(), granted.tolist(), strict=True):
                yield dict(zip(_IDS, row, strict=True)) | {"y": label}


ACCESS_REQUESTS = Workload(
    {"task": "binary", "model": "auto", "features": _IDS, "categorical": _IDS},
    _AccessRequests(),
    write=orjson.dumps,
    distinct=None,
)


@contextmanager
def broker(bootstrap_servers: str | None = None) -> Iterator[Connection]:
    """The one at this address, or else a local one for as long as the block lasts."""
    with ExitStack() as stack:
        address = bootstrap_servers or stack.enter_context(LocalBroker()).bootstrap_servers
        yield Connection(bootstrap_servers=address)


def new_topic(connection: Connection) -> str:
    topic = f"bench-{secrets.token_hex(4)}"
    with closing(Admin(connection)) as admin:
        admin.ensure_topic(topic, 1)
    return topic


def filled_topic(connection: Connection, workload: Workload, count: int) -> str:
    topic = new_topic(connection)
    with connect(connection, KafkaProducer, linger_ms=50, batch_size=256 << 10) as producer:
        for number, (key, value) in enumerate(workload.messages(count), start=1):
            producer.send(topic, value, key, partition=0)
            if number % 20_000 == 0:
                producer.flush()
    return topic


@contextmanager
def application(
    connection: Connection,
    stream: dict[str, Any],
    topic: str,
    command: Sequence[str] = DRIFTLINE,
    **top_level: Any,
) -> Iterator[tuple[Settings, Fleet]]:
    """A new application, with nothing stored, whose one stream reads `topic`."""
    table = {
        "name": f"app-{secrets.token_hex(4)}",
        "kafka": {"bootstrap_servers": connection.bootstrap_servers},
        "streams": {"bench": stream | {"topic": topic}},
    }
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "driftline.toml")
        config.write_text(tomli_w.dumps(table | top_level))
        with Fleet(config, command) as fleet:
            yield load_settings(config), fleet
