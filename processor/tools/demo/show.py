"""Feeding a pipeline and showing what comes out."""

import itertools
import socket
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

from rich.console import Console

from processor.board import Board, output_topics
from processor.http.dashboard import DEFAULT_PORT, serve_dashboard
from processor.http.ports import LOOPBACK, listen
from processor.tools import terminal
from processor.tools.demo.in_process import in_process
from processor.tools.demo.pipeline import Pipeline
from processor.tools.demo.through_kafka import on_broker, on_local_broker
from producers.errors import DriftlineError
from producers.synthetic import STREAMS


def run_demo(
    broker: str, steps: int | None, rate: float | None, dashboard: bool, port: int | None
) -> None:
    """Run until both streams have learned `steps` messages, or until a `KeyboardInterrupt`."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(port)) if dashboard else None
        pipeline = _start(broker, stack)
        board = Board(pipeline.settings)
        reader = pipeline.open_reader(output_topics(pipeline.settings), None)
        stack.enter_context(closing(reader))
        if listener:
            address = stack.enter_context(serve_dashboard(board, pipeline.open_reader, listener))
            _say(f"Dashboard: {address}")
        if steps is None:
            _say("Press Ctrl-C to stop.")
        feeding = _start_feeding(pipeline, board, steps, rate, stack)

        def done() -> bool:
            pipeline.check()
            return feeding.done() and _has_learned(board, feeding.result())

        with suppress(KeyboardInterrupt):
            terminal.watch(board, reader, done)
        Console().print(terminal.summary(board))


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(DriftlineError):
            return listen(LOOPBACK, DEFAULT_PORT)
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
