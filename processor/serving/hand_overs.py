"""Taking a server's hand-overs to Kafka, and saying of each request whether they arrived."""

import logging
import queue
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple, final

from processor.engine import hand_overs
from processor.engine.route import key_partitions
from processor.serving.follower import Follower
from processor.settings import Settings
from producers.errors import DriftlineError
from producers.transport import Sender

log = logging.getLogger(__name__)


class _Request(NamedTuple):
    key: str | None
    values: list[bytes]
    timestamp: int
    arrived: Future[bool]


@final
class HandOverSender:
    """Its thread calls `run`. Requests that come while it waits for Kafka share the next trip."""

    timeout = 5.0  # seconds, after which it takes a new connection

    def __init__(self, settings: Settings, stream: str, follower: Follower) -> None:
        self._kafka, self._topic = settings.kafka, settings.repartition_topic(stream)
        self._settings = settings.stream(stream)
        self._follower = follower
        self._requests: queue.SimpleQueue[_Request] = queue.SimpleQueue()
        self._sender: Sender | None = None
        self._is_failing = False

    def hand_over(self, key: str | None, values: list[bytes], timestamp: int) -> Future[bool]:
        """Cancel it to give up. In a known outage the answer is no, at once."""
        request = _Request(key, values, timestamp, Future())
        if self._follower.partitions:
            self._requests.put(request)
        else:
            request.arrived.set_result(False)
        return request.arrived

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            requests = []
            with suppress(queue.Empty):
                requests.append(self._requests.get(timeout=0.2))
                requests += [self._requests.get() for _ in range(self._requests.qsize())]
            requests = [each for each in requests if each.arrived.set_running_or_notify_cancel()]
            arrived = self._deliver(requests)
            for request in requests:
                request.arrived.set_result(arrived)
        self._hang_up()

    def _deliver(self, requests: list[_Request]) -> bool:
        """With none it only connects, so that the first request need not."""
        if not (partitions := self._follower.partitions):
            return False
        partitions = key_partitions(self._settings, partitions)
        try:
            self._sender = self._sender or Sender(self._kafka, self._topic, self.timeout, linger=0)
            for key, values, timestamp, _ in requests:
                for value in values:
                    record = hand_overs.addressed(value, key, self._topic, partitions)
                    self._sender.send(
                        value, record.key, record.partition, record.headers, timestamp
                    )
            self._sender.flush()
        except DriftlineError as error:
            if not self._is_failing:
                log.warning("Events are not being handed over: %s", error)
            self._is_failing = True
            self._hang_up()
            return False
        self._is_failing &= not requests
        return True

    def _hang_up(self) -> None:
        sender, self._sender = self._sender, None
        if sender:
            with suppress(DriftlineError):
                sender.close()
