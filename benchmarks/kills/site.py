"""A cluster that workers reach through links which can be cut or slowed."""

import asyncio
import threading
from contextlib import ExitStack, closing, suppress
from typing import Self

from kafka import KafkaAdminClient

from processor.http.server import LOOPBACK
from processor.local.broker import LocalBroker
from processor.local.cluster import LocalCluster, lasting_ports
from producers.connection import Connection
from producers.transport.connecting import connect


class Link:
    """A TCP proxy before one broker."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.port, self.target = lasting_ports(2)
        self.delay = 0.0  # for each piece, in seconds
        self.is_silent = False  # as when packets are dropped: nothing arrives, and nothing fails
        self._is_cut, self._loop = False, loop
        self._open: set[asyncio.StreamWriter] = set()
        self._server = loop.run_until_complete(
            asyncio.start_server(self._serve, LOOPBACK, self.port)
        )

    def cut(self) -> None:
        self._is_cut = True
        self._loop.call_soon_threadsafe(lambda: [each.transport.abort() for each in self._open])

    def mend(self) -> None:
        self._is_cut, self.is_silent, self.delay = False, False, 0.0

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), closing(writer):
            if not self._is_cut:
                answers, onward = await asyncio.open_connection(LOOPBACK, self.target)
                await asyncio.gather(self._pass(reader, onward), self._pass(answers, writer))

    async def _pass(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open.add(writer)
        with suppress(OSError), closing(writer):
            while data := await reader.read(1 << 20):
                if self.delay:
                    await asyncio.sleep(self.delay)
                while self.is_silent:
                    await asyncio.sleep(0.05)
                writer.write(data)
                await writer.drain()
        self._open.discard(writer)


class Site(ExitStack):
    """The traffic, the checker and the brokers themselves use the `direct` connection."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self._loop = asyncio.new_event_loop()
        self.links = [Link(self._loop) for _ in range(nodes)]
        self._cluster = LocalCluster(nodes, properties=self._properties)
        self.nodes = self._cluster.nodes
        self.direct = Connection(bootstrap_servers=self._cluster.bootstrap_servers)
        self.linked = ",".join(f"{LOOPBACK}:{link.port}" for link in self.links)

    def __enter__(self) -> Self:
        self.enter_context(self._cluster)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self.callback(
            lambda: asyncio.run_coroutine_threadsafe(self._hang_up(), self._loop).result()
        )
        return self

    def holder_of(self, role: str, name: str) -> LocalBroker:
        """The controller, a topic's first leader, or the coordinator of a group or transaction."""
        with connect(self.direct, KafkaAdminClient) as admin:
            if role == "controller":
                number = admin.describe_metadata_quorum()["topics"][0]["partitions"][0]["leader_id"]
            elif role == "leader":
                number = admin.describe_topics([name])[0]["partitions"][0]["leader_id"]
            else:
                number = admin._manager.run(admin._find_coordinator_id, name, int(":" in name))
        return self.nodes[number - 1]

    def is_in_sync(self) -> bool:
        with connect(self.direct, KafkaAdminClient) as admin:
            partitions = [p for topic in admin.describe_topics() for p in topic["partitions"]]
        return all(len(p["isr_nodes"]) == len(p["replica_nodes"]) for p in partitions)

    async def _hang_up(self) -> None:
        for link in self.links:
            link.mend()
            link.cut()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    def _properties(self, node: int) -> dict[str, str]:
        link, names = self.links[node - 1], ("PLAINTEXT", "CONTROLLER", "LINKED")
        return {
            "listeners": f"LINKED://{LOOPBACK}:{link.target}",
            "advertised.listeners": f"LINKED://{LOOPBACK}:{link.port}",
            "listener.security.protocol.map": ",".join(f"{name}:PLAINTEXT" for name in names),
            # Leaders go back soon, so that every broker has something to lose.
            "leader.imbalance.check.interval.seconds": "20",
        }
