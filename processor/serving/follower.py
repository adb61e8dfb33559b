"""Keeping a replica up with its state topic, and knowing how far behind it may be."""

import logging
import math
import threading
import time
from contextlib import closing
from typing import final

from processor.serving.replica import Replica
from processor.settings import Settings
from processor.store.disk import DamagedStoreError
from processor.store.store import Store
from processor.topics.reader import Reader
from processor.topics.topology import partitions_of
from producers.errors import DriftlineError, TransportError, UnreachableError
from producers.records import Offsets, Record, TopicPartition
from producers.transport import Admin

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
        self._folder = settings.state_folder(stream)
        self._stores: dict[TopicPartition, Store] = {}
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
                with closing(Admin(self._kafka)) as admin, closing(Reader(self._kafka)) as reader:
                    self._follow(admin, reader, stopping)
            except DamagedStoreError as error:
                self._identity = None
                self._say(f"{error}, so reading the state topic again")
            except (TransportError, UnreachableError) as error:
                self._lose_touch(f"waiting for Kafka: {error}")
            stopping.wait(self.check_every)
        for store in self._stores.values():
            store.disk.close()

    def _follow(self, admin: Admin, reader: Reader, stopping: threading.Event) -> None:
        while not stopping.is_set():
            if not self._find_topics(admin):
                stopping.wait(self.check_every)
                continue
            if reader.positions is not self._positions:
                reader.assign(self._positions)
                self._positions = reader.positions
            asked_at = time.monotonic()
            ends = reader.consumer.committed_ends(self._positions, self.patience)
            self.partitions = len(ends)
            for records in reader.until(ends, 5 * self.patience):
                if stopping.is_set():
                    return
                self._take(records)
            # During a first pass, compaction may drop a snapshot in favour of one past its end.
            self._passes_left = max(0, self._passes_left - 1)
            if not self._passes_left:
                self._replica.publish()
                self._note_caught_up(asked_at)
                while time.monotonic() < asked_at + self.check_every:
                    self._take(reader.poll(0.05))

    def _find_topics(self, admin: Admin) -> bool:
        found = admin.describe_topics(self._topics)
        for topic in sorted(set(self._topics) - found.keys())[-1:]:
            self._lose_touch(f"waiting for the topic {topic!r}, which `driftline run` creates")
            return False
        identity = found[self._topic][:2]
        if identity != self._identity or time.monotonic() - self._seen_at > self.longest_absence:
            self._open_stores(admin, *identity)
            self._identity, self._passes_left = identity, 2
        self._seen_at = time.monotonic()
        return True

    def _open_stores(self, admin: Admin, partitions: int, topic_id: str | None) -> None:
        ends = admin.high_watermarks(partitions_of({self._topic: partitions}))
        firsts = admin.first_offsets(ends)
        self._stores = {
            place: Store.of_changelog(
                self._folder / f"server-{place.partition}",
                topic_id,
                range(firsts[place], end),
                self._replica.blueprint.shape,
                self.longest_absence,
            )
            for place, end in ends.items()
        }
        self._positions = {place: store.offset for place, store in self._stores.items()}
        by_partition = {place.partition: store for place, store in self._stores.items()}
        self._replica.start_afresh(by_partition)

    def _take(self, records: list[Record]) -> None:
        if records:
            self._seen_at = time.monotonic()
            self._replica.take(records)
            if not self._passes_left:
                self._replica.publish()

    def _note_caught_up(self, as_of: float) -> None:
        for key, fault in self._replica.faults.items():
            model = "model" if key is None else f"model of the key {key!r}"
            trouble = f"the stored {model} cannot be used: {fault}"
            if self.staleness == math.inf:
                raise DriftlineError(f"stream {self._stream!r}: {trouble}")
            self._say(trouble)
            return
        for place, store in self._stores.items():
            if store.staged_bytes or store.disk.damage or time.time() - store.current_at > 60:
                store.commit(self._positions[place])
        if self.trouble:
            log.info("Stream %r is current, with %d model(s).", self._stream, self._replica.count)
        self._current_at, self.trouble = as_of, None

    def _lose_touch(self, trouble: str) -> None:
        self.partitions = 0
        self._say(trouble)

    def _say(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.warning("Stream %r: %s", self._stream, trouble)
        self.trouble = trouble
