"""Keeping a replica up with its state topic, and knowing how far behind it may be."""

import logging
import math
import threading
import time
from contextlib import ExitStack, closing
from typing import final

from processor.serving.replica import Replica
from processor.settings import Settings
from processor.topics.topology import partitions_of
from producers.errors import DriftlineError, TransportError, UnreachableError
from producers.records import Offsets
from producers.transport import Admin, Consumer

log = logging.getLogger(__name__)


@final
class Follower:
    """Its thread calls `run`. It joins no group, and waits out an outage of any length."""

    check_every, patience = 0.5, 2.0  # seconds, for asking where the topic ends
    # After so long out of touch, compaction may have removed a deletion that it has not seen.
    longest_absence = 3600.0

    def __init__(self, settings: Settings, stream: str, replica: Replica) -> None:
        self._kafka, self._stream, self._replica = settings.kafka, stream, replica
        self._topic = settings.state_topic(stream)
        self._topics = [self._topic, settings.repartition_topic(stream)]
        self.trouble: str | None = "starting"
        self.partitions = 0  # while Kafka answers, and has the stream's topics
        self._current_at = self._seen_at = -math.inf
        self._identity: tuple[int, str | None] | None = None
        self._positions: Offsets = {}
        self._passes_left = 0

    @property
    def staleness(self) -> float:
        """Seconds since it was last known to have all that the workers had committed."""
        return time.monotonic() - self._current_at

    def run(self, stopping: threading.Event) -> None:
        """Raises if the stored models do not suit the settings from the start."""
        while not stopping.is_set():
            try:
                with ExitStack() as stack:
                    admin = stack.enter_context(closing(Admin(self._kafka)))
                    self._follow(
                        admin, stack.enter_context(closing(Consumer(self._kafka))), stopping
                    )
            except (TransportError, UnreachableError) as error:
                self._lose_touch(f"waiting for Kafka: {error}")
            stopping.wait(self.check_every)

    def _follow(self, admin: Admin, consumer: Consumer, stopping: threading.Event) -> None:
        assigned = None
        while not stopping.is_set():
            if not self._find_topics(admin):
                stopping.wait(self.check_every)
                continue
            if assigned is not self._positions:
                consumer.assign(assigned := self._positions)
            asked_at = time.monotonic()
            ends = consumer.committed_ends(self._positions, self.patience)
            self.partitions = len(ends)
            self._read_to(ends, consumer, stopping)
            # During a first pass, compaction may drop a snapshot in favour of one past its end.
            self._passes_left = max(0, self._passes_left - 1)
            if not self._passes_left and not stopping.is_set():
                self._replica.publish()
                self._note_caught_up(asked_at)
                while time.monotonic() < asked_at + self.check_every:
                    self._poll(consumer)

    def _find_topics(self, admin: Admin) -> bool:
        found = admin.describe_topics(self._topics)
        for topic in sorted(set(self._topics) - found.keys())[-1:]:
            self._lose_touch(f"waiting for the topic {topic!r}, which `driftline run` creates")
            return False
        identity = found[self._topic][:2]
        if identity != self._identity or time.monotonic() - self._seen_at > self.longest_absence:
            self._identity, self._passes_left = identity, 2
            self._positions = dict.fromkeys(partitions_of({self._topic: identity[0]}), 0)
            self._replica.start_afresh()
        self._seen_at = time.monotonic()
        return True

    def _read_to(self, ends: Offsets, consumer: Consumer, stopping: threading.Event) -> None:
        moved_at = time.monotonic()
        while any(self._positions[p] < end for p, end in ends.items()) and not stopping.is_set():
            before = dict(self._positions)
            self._poll(consumer)
            if self._positions != before:
                moved_at = self._seen_at = time.monotonic()
            elif time.monotonic() - moved_at > 5 * self.patience:
                raise TransportError(f"reading {self._topic!r} makes no progress")

    def _poll(self, consumer: Consumer) -> None:
        self._replica.take(records := consumer.poll(0.05))
        for partition, known in self._positions.items():
            self._positions[partition] = consumer.position(partition, 0) or known
        if records and not self._passes_left:
            self._replica.publish()

    def _note_caught_up(self, as_of: float) -> None:
        for key, fault in self._replica.faults.items():
            model = "model" if key is None else f"model of the key {key!r}"
            trouble = f"the stored {model} cannot be used: {fault}"
            if self.staleness == math.inf:
                raise DriftlineError(f"stream {self._stream!r}: {trouble}")
            self._say(trouble)
            return
        if self.trouble:
            log.info(
                "Stream %r is current, with %d model(s).", self._stream, len(self._replica.models)
            )
        self._current_at, self.trouble = as_of, None

    def _lose_touch(self, trouble: str) -> None:
        self.partitions = 0
        self._say(trouble)

    def _say(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.warning("Stream %r: %s", self._stream, trouble)
        self.trouble = trouble
