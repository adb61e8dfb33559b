"""What a worker looks after between transactions."""

import gc
import logging
import time
from collections import Counter
from contextlib import suppress
from typing import Any, final

from kafka.errors import KafkaError, UnknownTopicOrPartitionError

from processor.runtime import clients
from processor.runtime.status import Status
from processor.runtime.topology import Topology

log = logging.getLogger(__name__)

CHECK_SECONDS = 2.0
PURGE_SECONDS = 30.0
SWEEP_RECORDS = 20_000
SILENCE_SECONDS = 10.0


@final
class Upkeep:
    """Watches the broker and the topics, and deletes forwarded records that have been learned."""

    def __init__(self, topology: Topology, admin: Any, status: Status) -> None:
        self._topology = topology
        self._admin = admin
        self._status = status
        self._began = self._purged_at = time.monotonic()
        self._checked_at = float("-inf")
        self._silence = SILENCE_SECONDS
        self._purged: dict[Any, int] = {}
        self._swept_at = 0

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._checked_at >= CHECK_SECONDS

    def run(self, committed: dict[Any, int]) -> None:
        self._sweep(committed)
        try:
            self._topology.check_unchanged(self._admin)
            ends = clients.high_watermarks(self._admin, self._consumed())
        except KafkaError as error:
            # A poll says nothing during an outage, and the models in memory remain good.
            is_gone = isinstance(error, UnknownTopicOrPartitionError)
            self._status.lose_broker(f"a topic is missing ({error})" if is_gone else "no answer.")
        else:
            self._status.find_broker()
            self._measure_lag(committed, ends)
            self._mention_empty_topics(ends)
            if time.monotonic() - self._purged_at >= PURGE_SECONDS:
                self.purge(committed)
        self._checked_at = time.monotonic()

    def _sweep(self, committed: dict[Any, int]) -> None:
        """The client leaves its buffers in reference cycles, which the collector seldom reaches."""
        position = sum(committed.values())
        if abs(position - self._swept_at) >= SWEEP_RECORDS:
            self._swept_at = position
            gc.collect()

    def purge(self, committed: dict[Any, int]) -> None:
        self._purged_at = time.monotonic()
        inputs = self._topology.companions
        learned = {
            partition: offset
            for partition, offset in committed.items()
            if partition.topic not in inputs and offset > self._purged.get(partition, 0)
        }
        if learned:
            try:
                self._admin.delete_records(learned)
                self._purged |= learned
            except KafkaError as error:
                log.warning("Could not delete forwarded records that are done with: %s", error)

    def group_has_caught_up(self) -> bool:
        """Offsets are read before ends, so that whatever they led to being forwarded is seen."""
        group = self._topology.settings.name
        with suppress(KafkaError):
            committed = self._admin.list_group_offsets(group)[group]
            ends = clients.high_watermarks(self._admin, self._consumed())
            return all(p in committed and committed[p].offset >= end for p, end in ends.items())
        return False

    def _consumed(self) -> list[Any]:
        return clients.partitions_of(self._topology.consumed)

    def _measure_lag(self, committed: dict[Any, int], ends: dict[Any, int]) -> None:
        self._status.lag = {p: max(0, ends[p] - offset) for p, offset in committed.items()}

    def _mention_empty_topics(self, ends: dict[Any, int]) -> None:
        """A mistyped topic must not idle without a word. The reminders grow rarer."""
        if time.monotonic() - self._began < self._silence:
            return
        self._silence += min(2 * self._silence, 3600)
        written: Counter[str] = Counter()
        for (topic, _), end in ends.items():
            written[topic] += end
        for name, stream in self._topology.settings.streams.items():
            if not written[stream.topic]:
                log.warning(
                    "Stream %r is waiting: nothing has ever been sent to its topic, %r.",
                    *(name, stream.topic),
                )
