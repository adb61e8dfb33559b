"""Start a processor, feed it two synthetic streams, and show what comes out.

It runs on a real broker, or with none: then the same engine is called directly, and its topics are
lists in memory.
"""

import itertools
import secrets
import socket
import sys
import threading
import time
import tomllib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, final

from rich.console import Console

from processor.engine import Engine, Record
from processor.http.server import LOOPBACK, listen
from processor.local.broker import LocalBroker
from processor.monitoring import terminal
from processor.monitoring.board import Board, OpenReader, output_topics
from processor.monitoring.dashboard.server import DEFAULT_PORT, serve_dashboard
from processor.serving import routes
from processor.serving.endpoints import AlwaysCurrent, Endpoint, following
from processor.serving.replica import Replica
from processor.settings import Settings, parse_settings
from processor.topics.group_health import GroupWatcher
from processor.topics.reader import TopicReader
from processor.topics.topology import topics_removed_after
from processor.worker.worker import Worker
from producers import Connection, DriftlineError, Producer
from producers.messages import Message, encode
from producers.synthetic import STREAMS

_BYTES_PER_TOPIC = 8 << 20


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    send: Callable[[str, Message], None]  # To the stream of this name.
    open_reader: OpenReader
    open_endpoints: Callable[[], AbstractContextManager[tuple[dict[str, Endpoint], Any]]]
    check: Callable[[], None] = lambda: None  # Raises whatever has stopped the processor.
    watcher: GroupWatcher | None = None


def run_demo(
    broker: str, steps: int | None, rate: float | None, dashboard: bool, port: int | None
) -> None:
    """Run until both streams have learned `steps` messages, or until a `KeyboardInterrupt`."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(port, DEFAULT_PORT)) if dashboard else None
        pipeline = _start(broker, stack)
        board = Board(pipeline.settings)
        reader = pipeline.open_reader(output_topics(pipeline.settings), None)
        stack.enter_context(closing(reader))
        if listener:
            serving = serve_dashboard(board, pipeline.open_reader, listener, pipeline.watcher)
            address = stack.enter_context(serving)
            _say(f"Dashboard: {address}")
            _serve(pipeline, None if port is None else 0, stack)
        if steps is None:
            _say("Press Ctrl-C to stop.")
        feeding = _start_feeding(pipeline, board, steps, rate, stack)

        def done() -> bool:
            pipeline.check()
            return feeding.done() and _has_learned(board, feeding.result())

        with suppress(KeyboardInterrupt):
            terminal.watch(board, reader, done)
        Console().print(terminal.summary(board))


def _serve(pipeline: Pipeline, port: int | None, stack: ExitStack) -> None:
    listener = stack.enter_context(_listen(port, routes.DEFAULT_PORT))
    endpoints, _ = stack.enter_context(pipeline.open_endpoints())
    address = stack.enter_context(routes.serve_predictions(pipeline.settings, endpoints, listener))
    _say(f"""Ask: curl {address}/v1/streams/moons/predict -d '{{"x0": 0.5, "x1": 1}}'""")


def _listen(port: int | None, usual: int) -> socket.socket:
    if port is None:
        with suppress(DriftlineError):
            return listen(LOOPBACK, usual)
    return listen(LOOPBACK, port or 0)


def _start(broker: str, stack: ExitStack) -> Pipeline:
    if broker == "none":
        return in_process()
    try:
        kafka = on_local_broker() if broker in ("auto", "local") else on_broker(broker)
        pipeline = stack.enter_context(kafka)
    except DriftlineError as error:
        if broker != "auto":
            raise
        _say(f"Running the same engine in this process, without Kafka: {error}")
        return in_process()
    settings = pipeline.settings
    _say(f"Kafka: {settings.kafka.bootstrap_servers}, reports on {settings.metrics_topic}")
    return pipeline


def _start_feeding(
    pipeline: Pipeline, board: Board, steps: int | None, rate: float | None, stack: ExitStack
) -> Future[int]:
    """Send both streams from a thread. The result is how many messages each has been sent."""
    stopping = threading.Event()

    def feed() -> int:
        streams = {name: iter(STREAMS[name]()) for name in pipeline.settings.streams}
        for sent in itertools.count():
            began = time.monotonic()
            if sent == steps or stopping.is_set():
                break
            for name, messages in streams.items():
                pipeline.send(name, next(messages))
            # The first messages are compiled for, and later ones would pile up behind them.
            while not (sent or _has_learned(board, 1) or stopping.wait(0.05)):
                pass
            if rate is not None:
                stopping.wait(began + 1 / rate - time.monotonic())
        return sent

    pool = stack.enter_context(ThreadPoolExecutor(1))
    stack.callback(stopping.set)
    return pool.submit(feed)


def _has_learned(board: Board, steps: int) -> bool:
    with board.lock:
        latest = [board.streams[name].models.latest(None, 1) for name in board.settings.streams]
    return all(points and points[0].step >= steps for points in latest)


def _say(line: str) -> None:
    print(line, file=sys.stderr)


def demo_settings(topic_prefix: str = "", **overrides: Any) -> Settings:
    table = tomllib.loads(files(__package__).joinpath("settings.toml").read_text("utf-8"))
    for name, stream in table["streams"].items():
        stream["topic"] = topic_prefix + name
    return parse_settings(table | overrides)


@contextmanager
def on_local_broker() -> Iterator[Pipeline]:
    with LocalBroker() as broker:
        connection = Connection(bootstrap_servers=broker.bootstrap_servers)
        with _running(demo_settings(kafka=connection)) as pipeline:
            yield pipeline


@contextmanager
def on_broker(bootstrap_servers: str) -> Iterator[Pipeline]:
    """As a guest: under a name of its own, and leaving no topic behind."""
    name = f"driftline-demo-{secrets.token_hex(3)}"
    connection = Connection.from_environment(bootstrap_servers)
    settings = demo_settings(f"{name}.", name=name, kafka=connection)
    with topics_removed_after(settings), _running(settings) as pipeline:
        yield pipeline


@contextmanager
def _running(settings: Settings) -> Iterator[Pipeline]:
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        worker = Worker(settings := settings.model_copy(update={"state_dir": Path(folder)}))
        work = stack.enter_context(ThreadPoolExecutor(1)).submit(worker.run)
        stack.callback(worker.stop)

        def check() -> None:
            if work.done():
                work.result()

        while not worker.status.is_ready:
            wait([work], timeout=0.05)
            check()
        producers = {
            name: stack.enter_context(Producer(stream.topic, settings.kafka, timeout=10))
            for name, stream in settings.streams.items()
        }
        yield Pipeline(
            settings,
            send=lambda name, message: producers[name].send(message),
            open_reader=partial(TopicReader, settings.kafka),
            open_endpoints=partial(following, settings),
            check=check,
            watcher=stack.enter_context(GroupWatcher(settings)),
        )


def in_process() -> Pipeline:
    settings = demo_settings()
    engine, topics = Engine(settings, has_changelog=True), _Topics()
    endpoints: dict[str, Endpoint] = {}

    def open_endpoints() -> AbstractContextManager[tuple[dict[str, Endpoint], None]]:
        endpoints.update(
            {n: Endpoint(Replica(settings, n), AlwaysCurrent()) for n in settings.streams}
        )
        return nullcontext((endpoints, None))

    def send(stream: str, message: Message) -> None:
        record = topics.append(settings.streams[stream].topic, None, encode(message))
        outputs, snapshots = engine.process([record]), engine.changes()
        engine.commit()
        if endpoint := endpoints.get(stream):
            endpoint.replica.take(snapshots)
            endpoint.replica.publish()
        for output in [*outputs, *snapshots]:
            topics.append(output.topic, output.key, output.value)

    return Pipeline(
        settings, send, lambda names, last: _Reader(topics, names, last), open_endpoints
    )


@final
class _Topics:
    """The latest records of each topic."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.records: dict[str, deque[Record]] = defaultdict(deque)
        self.ends: dict[str, int] = defaultdict(int)
        self._sizes: dict[str, int] = defaultdict(int)

    def append(self, topic: str, key: bytes | None, value: bytes | None) -> Record:
        with self.changed:
            record = Record(topic, 0, self.ends[topic], time.time_ns() // 10**6, key, value)
            self.records[topic].append(record)
            self.ends[topic] += 1
            self._sizes[topic] += len(value or b"")
            while self._sizes[topic] > _BYTES_PER_TOPIC:
                self._sizes[topic] -= len(self.records[topic].popleft().value or b"")
            self.changed.notify_all()
        return record


@final
class _Reader:
    def __init__(self, topics: _Topics, names: Iterable[str], last: int | None) -> None:
        self.connected = True
        self.missing_topics: set[str] = set()
        self._topics = topics
        with topics.changed:
            self._positions = {n: 0 if last is None else topics.ends[n] - last for n in names}

    def poll(self, timeout: float = 0.2) -> list[Record]:
        with self._topics.changed:
            return self._topics.changed.wait_for(self._take_new, timeout)

    def close(self) -> None:
        self._positions = {}

    def _take_new(self) -> list[Record]:
        new = []
        for name, position in self._positions.items():
            if position < self._topics.ends[name]:
                new += [r for r in self._topics.records[name] if r.offset >= position]
                self._positions[name] = self._topics.ends[name]
        return new
