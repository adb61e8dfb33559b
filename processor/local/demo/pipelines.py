"""What the demo's messages go through: a worker on a real broker, or the same engine with none."""

import secrets
import threading
import tomllib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from processor.engine import Engine
from processor.local.broker import LocalBroker
from processor.local.demo.memory_topics import MemoryTopics
from processor.monitoring.topics import KafkaTopics, Topics
from processor.monitoring.workers import GroupWatcher
from processor.serving.endpoints import AlwaysCurrent, Endpoint, following
from processor.serving.replica import Replica
from processor.settings import Settings, parse_settings
from processor.topics.topology import partitions_of, topics_removed_after
from processor.worker.worker import Worker
from producers import Connection, DriftlineError, Producer
from producers.messages import Message, encode
from producers.transport import Admin

_Endpoints = AbstractContextManager[tuple[dict[str, Endpoint], Any]]


@dataclass(frozen=True)
class Pipeline:
    """Its functions take a stream's name."""

    settings: Settings
    send: Callable[[str, Sequence[Message]], None]
    topics: Topics
    open_endpoint: Callable[[str], _Endpoints]
    is_ready: Callable[[], bool] = lambda: True  # Nothing is to be sent before.
    has_caught_up: Callable[[str], bool] = lambda _: True  # with all that was sent
    check: Callable[[], None] = lambda: None  # Raises whatever has stopped the processor.
    watcher: GroupWatcher | None = None


def demo_settings(streams: Sequence[str], topic_prefix: str = "", **overrides: Any) -> Settings:
    """With no `streams`, of them all."""
    texts = (
        (files(__package__) / n).read_text("utf-8") for n in ("business.toml", "settings.toml")
    )
    known = {name: own for text in texts for name, own in tomllib.loads(text)["streams"].items()}
    for name in set(streams) - known.keys():
        raise DriftlineError(f"the demo has no stream {name!r}; it has {', '.join(known)}")
    chosen = {name: known[name] | {"topic": topic_prefix + name} for name in streams or known}
    return parse_settings({"streams": chosen, **overrides})


@contextmanager
def on_local_broker(streams: Sequence[str]) -> Iterator[Pipeline]:
    with LocalBroker() as broker:
        connection = Connection(bootstrap_servers=broker.bootstrap_servers)
        with _running(demo_settings(streams, kafka=connection)) as pipeline:
            yield pipeline


@contextmanager
def on_broker(streams: Sequence[str], bootstrap_servers: str) -> Iterator[Pipeline]:
    """As a guest: under a name of its own, and leaving no topic behind."""
    name = f"driftline-demo-{secrets.token_hex(3)}"
    connection = Connection.from_environment(bootstrap_servers)
    settings = demo_settings(streams, f"{name}.", name=name, kafka=connection)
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

        admin, asking = stack.enter_context(closing(Admin(settings.kafka))), threading.Lock()
        inputs = {stream.topic for stream in settings.streams.values()}
        while admin.partition_counts(inputs).keys() < inputs:  # The worker creates them.
            wait([work], timeout=0.1)
            check()
        producers = {
            name: stack.enter_context(Producer(stream.topic, settings.kafka, timeout=10))
            for name, stream in settings.streams.items()
        }

        def send(name: str, messages: Sequence[Message]) -> None:
            for message in messages:
                producers[name].send(message)

        def has_caught_up(name: str) -> bool:
            producers[name].flush()
            with asking:
                places = partitions_of(admin.partition_counts([settings.streams[name].topic]))
                ends, committed = admin.high_watermarks(places), admin.group_offsets(settings.name)
            return all(committed.get(place, 0) >= end for place, end in ends.items())

        yield Pipeline(
            settings,
            send=send,
            topics=KafkaTopics(settings.kafka),
            open_endpoint=lambda name: following(settings.only(name)),
            is_ready=lambda: worker.status.is_ready,
            has_caught_up=has_caught_up,
            check=check,
            watcher=stack.enter_context(GroupWatcher(settings)),
        )


def in_process(settings: Settings) -> Pipeline:
    """Each stream may be sent to from a thread of its own."""
    engines, topics = Engine(settings, has_changelog=True), MemoryTopics()
    endpoints: dict[str, Endpoint] = {}

    def open_endpoint(name: str) -> _Endpoints:
        endpoints[name] = Endpoint(Replica(settings, name), AlwaysCurrent())
        return nullcontext((endpoints, None))

    def send(stream: str, messages: Sequence[Message]) -> None:
        engine, topic = engines.only([stream]), settings.streams[stream].topic
        records = [topics.append(topic, None, encode(message)) for message in messages]
        outputs, snapshots = engine.process(records), engine.changes()
        engine.commit()
        if endpoint := endpoints.get(stream):
            endpoint.replica.take(snapshots)
            endpoint.replica.publish()
        with topics.changed:
            for output in [*outputs, *snapshots]:
                topics.append(output.topic, output.key, output.value)

    return Pipeline(settings, send, topics, open_endpoint)
