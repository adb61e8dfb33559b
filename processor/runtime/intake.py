"""From a worker's consumer to records that the engine may see: with their schemas, and in order."""

import logging
import math
import time
from contextlib import suppress
from operator import attrgetter
from typing import final

from processor.engine import Engine, routing
from processor.runtime.merge import Merge, Timer, size_of
from processor.runtime.pacing import Pacing
from processor.runtime.registry import Registry
from processor.runtime.status import Status
from processor.runtime.topology import Topology
from producers.errors import RegistryUnavailableError, TransportError
from producers.records import Offsets, Record, TopicPartition
from producers.transport import GroupConsumer

log = logging.getLogger(__name__)


@final
class Intake:
    """For one assignment. `ends` has where each of its partitions ended when it was taken over.

    Records that were forwarded before then go first, since the engine now takes later ones from
    the same partition straight to their model.
    """

    def __init__(
        self,
        consumer: GroupConsumer,
        ends: Offsets,
        topology: Topology,
        engine: Engine,
        registry: Registry,
        status: Status,
        pacing: Pacing,
    ) -> None:
        self._consumer, self._registry, self._status = consumer, registry, status
        self._pacing, self._patience = pacing, topology.settings.partition_wait
        self._forwarded = topology.repartition_topics
        self._merges = [
            Merge(timers)
            for topics in topology.read_together
            if (timers := _timers(topics, ends, topology, engine))
        ]
        inputs = [p for p in ends if p.topic in topology.read_in_order]
        groups = ([p for p in inputs if p.topic in topics] for topics in topology.read_together)
        self._watched = [p for group in groups if len(group) > 1 for p in group]
        self._ends = {p: ends[p] for p in ends if p in self._watched or p.topic in self._forwarded}
        self._next_look = 0.0
        shares = max(1, len(self._watched))
        self._share = max(1000, pacing.max_records // 2 // shares), pacing.max_bytes // shares
        self._unfetched: list[Record] = []
        self._paused: set[TopicPartition] = set()
        self._silence: dict[tuple[TopicPartition, int], float] = {}  # seconds, by position

    @property
    def is_held_back(self) -> bool:
        """By the registry. Each `poll` then tries that again, and reads nothing new."""
        return bool(self._unfetched)

    def poll(self, seconds: float) -> list[Record]:
        began, count, size = time.monotonic(), 0, 0
        while count < self._pacing.max_records // 2 and size < self._pacing.max_bytes // 4:
            records = self._unfetched or self._consumer.poll(
                0 if count else seconds, self._share[0]
            )
            if not records or not self._queue(records):
                break
            count, size = count + len(records), size + size_of(records)
            if not self._watched:
                break
            self._pause_the_full()
        if self._unfetched:
            return []
        if count and self._watched and time.monotonic() >= self._next_look:
            self._look_at_ends()
        behind = self._behind(min(time.monotonic() - began, 1.0))
        records = [record for merge in self._merges for record in merge.take(behind)]
        self._pause_the_full()
        return records

    def rest(self) -> list[Record]:
        """All that is queued, where nothing more will come."""
        return [record for merge in self._merges for record in merge.take()]

    def first_offsets(self) -> Offsets:
        """Of each partition that has records which were read and not yet given out."""
        firsts = {TopicPartition(r.topic, r.partition): r.offset for r in reversed(self._unfetched)}
        for merge in self._merges:
            firsts |= merge.first_offsets()
        return firsts

    def _queue(self, records: list[Record]) -> bool:
        forwarded = self._forwarded
        try:
            self._registry.fetch_for(
                routing.original(each) if each.topic in forwarded else each for each in records
            )
        except RegistryUnavailableError as error:
            self._unfetched = records
            self._status.lose_registry(str(error))
            return False
        self._unfetched = []
        self._status.find_registry()
        for merge in self._merges:
            merge.add(records)
        return True

    def _look_at_ends(self) -> None:
        """Not at every poll, or under steady traffic some partition would always be behind."""
        began = time.monotonic()
        with suppress(TransportError):
            self._ends |= self._consumer.committed_ends(self._watched, self._pacing.look_every)
        self._next_look = began + self._pacing.look_every + 10 * (time.monotonic() - began)

    def _behind(self, waited: float) -> set[TopicPartition]:
        """Those known to have more records, unless they have brought none for too long."""
        behind, earlier, self._silence = set(), self._silence, {}
        for partition, end in self._ends.items():
            if (position := self._consumer.position(partition, 0)) >= end:
                continue
            before = earlier.get((partition, position), 0.0)
            silence = before + (0 if partition in self._paused else waited)
            self._silence[partition, position] = silence
            if silence <= self._patience:
                behind.add(partition)
            elif before <= self._patience:
                log.warning(
                    "Topic %r, partition %d, has records that do not arrive. Going on without them "
                    "after `partition_wait`, so they will be out of order.",
                    *partition,
                )
        return behind

    def _pause_the_full(self) -> None:
        full = set().union(*(merge.full(*self._share) for merge in self._merges))
        if full != self._paused:
            self._consumer.pause(*full - self._paused)
            self._consumer.resume(*self._paused - full)
            self._paused = full


def _timers(
    topics: set[str], ends: Offsets, topology: Topology, engine: Engine
) -> dict[TopicPartition, Timer]:
    """Among equal times, forwarded records come first, and labels after their events."""
    settings, by_topic = topology.settings, dict[str, tuple[int, Timer]]()
    # Where the streams of one topic disagree, the last of these has its way.
    streams = sorted(
        settings.streams.items(), key=lambda s: (bool(s[1].label_topic), s[1].clock == "event")
    )
    for name, stream in streams:
        if stream.topic in topics:
            timer = engine.timer(name)
            by_topic[settings.repartition_topic(name)] = (0, _after_the_earlier(timer, ends))
            direct = timer if stream.clock == "event" else attrgetter("timestamp")
            by_topic |= {topic: (rank, direct) for rank, topic in enumerate(stream.topics, 1)}
    ranked = sorted((by_topic[p.topic][0], p) for p in ends if p.topic in by_topic)
    return {partition: by_topic[partition.topic][1] for _, partition in ranked}


def _after_the_earlier(timer: Timer, ends: Offsets) -> Timer:
    def time_of(record: Record) -> float | None:
        is_earlier = record.offset < ends[TopicPartition(record.topic, record.partition)]
        return -math.inf if is_earlier else timer(record)

    return time_of
