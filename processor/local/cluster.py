"""Several real brokers on loopback, each also a controller, that can lose one of their number."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self, final

from processor.http.server import LOOPBACK, listen
from processor.local.broker import LocalBroker, new_cluster_id
from producers.errors import DriftlineError

_INTERNAL_PARTITIONS = "6"  # so that every node coordinates some groups and transactions
_promised: set[int] = set()


@final
class LocalCluster:
    """Its `nodes` take clients at `port` and the ports after it.

    Args:
        port: The default is a free run of them.
        data: Where topics are kept. The default is temporary folders, removed on exit.
        properties: Further server properties for a node, given its number from 1. Any listeners
            are added to its own.
    """

    def __init__(
        self,
        size: int = 3,
        port: int | None = None,
        data: Path | None = None,
        properties: Callable[[int], Mapping[str, str]] = lambda node: {},
    ) -> None:
        first, numbers = port or lasting_ports(size)[0], range(1, size + 1)
        if first + size - 1 > 65535:
            raise DriftlineError(f"{size} nodes need the ports from {first} on; choose a lower one")
        controllers = dict(
            zip(numbers, lasting_ports(size, avoiding=range(first, first + size)), strict=True)
        )
        copies, cluster_id = str(min(size, 3)), _stored_id(data, size) or new_cluster_id()
        in_sync = "2" if size > 2 else "1"
        shared = {
            "controller.quorum.voters": ",".join(
                f"{n}@{LOOPBACK}:{controllers[n]}" for n in numbers
            ),
            "default.replication.factor": copies,
            "min.insync.replicas": in_sync,
            "offsets.topic.replication.factor": copies,
            "offsets.topic.num.partitions": _INTERNAL_PARTITIONS,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": in_sync,
            "transaction.state.log.num.partitions": _INTERNAL_PARTITIONS,
        }

        def node(number: int) -> LocalBroker:
            own = first + number - 1
            public = f"PLAINTEXT://{LOOPBACK}:{own}"
            listeners = f"{public},CONTROLLER://{LOOPBACK}:{controllers[number]}"
            chosen = {**shared, "node.id": str(number), **properties(number)}
            for name, value in (("listeners", listeners), ("advertised.listeners", public)):
                chosen[name] = ",".join(filter(None, [value, chosen.get(name)]))
            folder = data / f"node-{number}" if data else None
            return LocalBroker(own, folder, properties=chosen, cluster_id=cluster_id)

        self.nodes = [node(number) for number in numbers]

    @property
    def bootstrap_servers(self) -> str:
        return ",".join(node.bootstrap_servers for node in self.nodes)

    def __enter__(self) -> Self:
        """None is ready before most are running."""
        with ExitStack() as stack:
            for node in self.nodes:
                stack.push(node)
                node.launch()
            for node in self.nodes:
                node.await_readiness()
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """At once, since the last would wait for a quorum that has gone."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            list(pool.map(LocalBroker.__exit__, self.nodes))


def lasting_ports(count: int, avoiding: Iterable[int] = ()) -> range:
    """A free run below those that the system hands out, which a connection could take meanwhile."""
    _promised.update(avoiding)
    while True:
        ports = range(first := 20_000 + secrets.randbelow(10_000), first + count)
        with suppress(DriftlineError):
            for port in ports:
                listen(LOOPBACK, port).close()
            if _promised.isdisjoint(ports):
                _promised.update(ports)
                return ports


def _stored_id(data: Path | None, size: int) -> str | None:
    if data is None:
        return None
    stored = len(list(data.glob("node-*"))) or int((data / "topics").exists())
    if stored not in (0, size):
        raise DriftlineError(f"{data} holds a cluster of {stored}; use --nodes {stored}")
    for path in data.glob("node-*/topics/meta.properties"):
        return path.read_text().partition("cluster.id=")[2].split()[0]
    return None
