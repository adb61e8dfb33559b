"""The demo on a real broker."""

import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial

from processor.runtime import TopicReader
from processor.runtime.removal import topics_removed_after
from processor.runtime.worker import Worker
from processor.settings import Settings
from processor.tools.broker import LocalBroker
from processor.tools.demo.pipeline import Pipeline, demo_settings
from producers import Producer
from producers.connection import Connection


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
    worker = Worker(settings)
    with ExitStack() as stack:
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
            check=check,
        )
