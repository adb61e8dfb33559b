"""The demo's streams, and the threads that send them."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from processor.local.demo import business
from processor.local.demo.pipelines import Pipeline
from producers.messages import Message
from producers.synthetic import STREAMS

_DAYS_OF_SALES, _DAYS_OF_PAYMENTS = 112, 42


class Source(NamedTuple):
    steps: Callable[[], Iterator[list[Message]]]  # the messages of each
    history: int = 0  # steps that are sent as fast as they are learned, so there is a past to see
    pace: float = 1.0  # its share of the rate


def _synthetic(name: str) -> Iterator[list[Message]]:
    return ([message] for message in STREAMS[name]())


SOURCES = {
    "moons": Source(partial(_synthetic, "moons")),
    "linear": Source(partial(_synthetic, "linear")),
    "demand": Source(business.demand, _DAYS_OF_SALES, pace=0.1),
    "payments": Source(business.payments, _DAYS_OF_PAYMENTS * business.PAYMENT_STEPS_A_DAY, 0.5),
}
_STEPS_AT_ONCE = business.PAYMENT_STEPS_A_DAY // 2  # of a history


def feed(
    pipeline: Pipeline, name: str, steps: int | None, rate: float | None, stopping: threading.Event
) -> None:
    """Until the stream has learned so many steps, or is `stopping`."""
    source = SOURCES[name]

    def wait_for_worker() -> None:
        while not (pipeline.has_caught_up(name) or stopping.wait(0.05)):
            pass

    for step, messages in enumerate(islice(source.steps(), steps)):
        began = time.monotonic()
        pipeline.send(name, messages)
        # The first messages are compiled for, and later ones would pile up behind them.
        if step <= source.history and step % _STEPS_AT_ONCE == 0:
            wait_for_worker()
        pause = 1 / (rate * source.pace) if rate and step >= source.history else 0
        if stopping.wait(began + pause - time.monotonic()):
            return
    wait_for_worker()
