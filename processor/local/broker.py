"""A real Apache Kafka broker for machines without Docker.

Java runs it as a tethered process, from a folder that holds its properties, its log and its topics.
"""

import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self, final

from filelock import FileLock, Timeout

from processor.http.server import LOOPBACK, free_port, listen
from processor.local.jars import cached_jars, find_java
from processor.local.tether import TetheredProcess
from producers.errors import DriftlineError

_START_SECONDS = 120
_SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "log.dirs": "topics",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    # After a crash the broker waits for its own earlier session to lapse.
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "4000",
}
# Warnings only, so that the log stays small, and the one logger that announces readiness.
_LOGGING = {
    "appender.out.type": "Console",
    "appender.out.name": "out",
    "appender.out.layout.type": "PatternLayout",
    "appender.out.layout.pattern": "%d %p %m%n",
    "rootLogger.level": "WARN",
    "rootLogger.appenderRef.out.ref": "out",
    "logger.server.name": "kafka.server.KafkaRaftServer",
    "logger.server.level": "INFO",
}


@final
class LocalBroker:
    """Apache Kafka on loopback, which ends with this process at the latest.

        with LocalBroker() as broker:
            ...  # connect to broker.bootstrap_servers

    Args:
        port: For clients in plain text. The default is a free one.
        data: Where topics are kept. The default is a temporary folder, removed on exit.
        properties: Further server properties, which win over the built-in ones.
        cluster_id: For a node of a cluster.
    """

    def __init__(
        self,
        port: int | None = None,
        data: Path | None = None,
        *,
        properties: Mapping[str, str] | None = None,
        cluster_id: str | None = None,
    ) -> None:
        self._cluster_id = cluster_id or new_cluster_id()
        self.port = port or free_port()
        self._properties = dict(properties or {})
        self._temporary = data is None
        scratch = Path(tempfile.gettempdir(), f"driftline-broker-{secrets.token_hex(8)}")
        self._folder = (data or scratch).absolute()
        self._lock = FileLock(self._folder / "broker.lock", blocking=False, thread_local=False)
        self._server: TetheredProcess | None = None

    @property
    def bootstrap_servers(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @property
    def running(self) -> bool:
        return self._server is not None and self._server.running

    @property
    def log(self) -> str:
        """Kafka's warnings and errors since the last start."""
        return self._server.output if self._server else ""

    @property
    def pid(self) -> int:
        """Of the tether, whose one child is Java."""
        assert self._server is not None
        return self._server.pid

    def start(self) -> None:
        """Return once clients can connect. After `stop`, the port and the topics are the same."""
        if not self.running:
            self.launch()
            self.await_readiness()

    def launch(self) -> None:
        java = [find_java(), "-XX:+UseSerialGC", "-Xmx1g", "-cp", str(cached_jars() / "*")]
        listen(LOOPBACK, self.port).close()
        try:
            self._prepare_folder()
            self._format_once(java)
            self._server = self._launch(java, "kafka.Kafka", "server.properties")
        except BaseException:
            self.stop(abruptly=True)
            raise

    def await_readiness(self) -> None:
        server, deadline = self._server, time.monotonic() + _START_SECONDS
        try:
            while server and "Kafka Server started" not in server.output:
                if not server.running or time.monotonic() > deadline:
                    raise _failure(server)
                time.sleep(0.05)
        except BaseException:
            self.stop(abruptly=True)
            raise

    def stop(self, *, abruptly: bool = False) -> None:
        """Shut down in good order or, `abruptly`, as in a crash."""
        if self._server is not None:
            self._server.end(abruptly=abruptly)
        self._lock.release(force=True)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(abruptly=self._temporary)
        if self._temporary:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _prepare_folder(self) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire()
            _write_properties(self._folder / "server.properties", self._server_properties())
            _write_properties(self._folder / "log4j2.properties", _LOGGING)
        except Timeout as error:
            raise DriftlineError(f"another broker is using {self._folder}") from error
        except OSError as error:
            raise DriftlineError(
                f"cannot keep the broker's data in {self._folder}: {error.strerror}"
            ) from error

    def _server_properties(self) -> dict[str, str]:
        controller = f"{LOOPBACK}:{free_port()}"
        public = f"PLAINTEXT://{self.bootstrap_servers}"
        return {
            **_SINGLE_NODE,
            # A static quorum stores no address with the data, so ports may change between runs.
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"{public},CONTROLLER://{controller}",
            "advertised.listeners": public,
            **self._properties,
        }

    def _format_once(self, java: list[str]) -> None:
        if (self._folder / "topics" / "meta.properties").exists():
            return
        arguments = ["format", "-t", self._cluster_id, "-c", "server.properties"]
        tool = self._launch(java, "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", *arguments)
        if not tool.succeeds():
            raise _failure(tool)

    def _launch(self, java: list[str], *arguments: str) -> TetheredProcess:
        command = [*java, "-Dlog4j2.configurationFile=log4j2.properties", *arguments]
        scratch = self._folder if self._temporary else None
        return TetheredProcess(command, self._folder, self._folder / "broker.log", scratch)


def _write_properties(path: Path, properties: Mapping[str, str]) -> None:
    lines = (f"{name}={value}".replace("\\", "\\\\") for name, value in properties.items())
    path.write_text("".join(line.replace("\n", "\\n") + "\n" for line in lines))


def _failure(process: TetheredProcess) -> DriftlineError:
    output = process.output
    causes = re.findall(r"(?:Exception|Error): (.+)", output) or output.strip().splitlines()
    return DriftlineError(f"Kafka did not start: {causes[-1] if causes else 'it logged nothing'}")


def new_cluster_id() -> str:
    return "A" + secrets.token_urlsafe(16)[1:]  # A leading dash would read as a flag.
