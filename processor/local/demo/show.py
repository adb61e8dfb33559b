"""Start a processor, feed it simulated streams, and show what comes out."""

import socket
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

from rich.console import Console

from processor.http.server import LOOPBACK, listen
from processor.local.demo.feeding import feed
from processor.local.demo.pipelines import (
    Pipeline,
    demo_settings,
    in_process,
    on_broker,
    on_local_broker,
)
from processor.monitoring import terminal
from processor.monitoring.board import Board, output_topics
from processor.monitoring.dashboard.server import DEFAULT_PORT, serve_dashboard
from processor.serving import routes
from producers import DriftlineError

_SERVED = "moons"


def run_demo(
    broker: str,
    streams: Sequence[str],
    steps: int | None,
    rate: float | None,
    dashboard: bool,
    port: int | None,
) -> None:
    """Run until each stream has learned so many `steps`, or until a `KeyboardInterrupt`."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(port, DEFAULT_PORT)) if dashboard else None
        pipeline = _start(broker, streams, stack)
        board = Board(pipeline.settings)
        reader = pipeline.topics.follow(output_topics(pipeline.settings), None)
        stack.enter_context(closing(reader))
        if listener:
            serving = serve_dashboard(board, pipeline.topics, listener, pipeline.watcher)
            _say(f"Dashboard: {stack.enter_context(serving)}")
        _say("Compiling the models. The first run takes a minute or two.")
        while not pipeline.is_ready():
            pipeline.check()
            board.follow(reader)
        if listener and _SERVED in pipeline.settings.streams:
            _serve(pipeline, None if port is None else 0, stack)
        if steps is None:
            _say("Press Ctrl-C to stop.")
        feeds = _start_feeding(pipeline, steps, rate, stack)

        def done() -> bool:
            pipeline.check()
            return len([each.result() for each in feeds if each.done()]) == len(feeds)

        with suppress(KeyboardInterrupt):
            terminal.watch(board, reader, done)
            board.take(reader.read_to_end())
        Console().print(terminal.summary(board))


def _serve(pipeline: Pipeline, port: int | None, stack: ExitStack) -> None:
    listener = stack.enter_context(_listen(port, routes.DEFAULT_PORT))
    endpoints, _ = stack.enter_context(pipeline.open_endpoint(_SERVED))
    serving = routes.serve_predictions(pipeline.settings.only(_SERVED), endpoints, listener)
    address = stack.enter_context(serving)
    _say(f"""Ask: curl {address}/v1/streams/{_SERVED}/predict -d '{{"x0": 0.5, "x1": 1}}'""")


def _listen(port: int | None, usual: int) -> socket.socket:
    if port is None:
        with suppress(DriftlineError):
            return listen(LOOPBACK, usual)
    return listen(LOOPBACK, port or 0)


def _start(broker: str, streams: Sequence[str], stack: ExitStack) -> Pipeline:
    without_kafka = demo_settings(streams)
    if broker == "none":
        return in_process(without_kafka)
    try:
        is_local = broker in ("auto", "local")
        kafka = on_local_broker(streams) if is_local else on_broker(streams, broker)
        pipeline = stack.enter_context(kafka)
    except DriftlineError as error:
        if broker != "auto":
            raise
        _say(f"Running the same engine in this process, without Kafka: {error}")
        return in_process(without_kafka)
    settings = pipeline.settings
    _say(f"Kafka: {settings.kafka.bootstrap_servers}, reports on {settings.metrics_topic}")
    return pipeline


def _start_feeding(
    pipeline: Pipeline, steps: int | None, rate: float | None, stack: ExitStack
) -> list[Future[None]]:
    """A thread for each stream, so that none waits while another compiles."""
    stopping, names = threading.Event(), pipeline.settings.streams
    pool = stack.enter_context(ThreadPoolExecutor(len(names)))
    stack.callback(stopping.set)
    return [pool.submit(feed, pipeline, name, steps, rate, stopping) for name in names]


def _say(line: str) -> None:
    print(line, file=sys.stderr)
