"""From a worker's consumer to its pipelines' backlogs: records with their schemas, and in order.

Where several partitions feed one model, a record is taken only once each of the others has a newer
one queued, or has been read to where it ended *after* that record was fetched. So each fetch is
followed by a *check* of those ends.
"""

import logging
import time
from collections.abc import Callable
from typing import final

from processor.engine import route
from processor.engine.hand_overs import is_hand_over
from processor.topics.merge import size_of
from processor.topics.registry import Registry
from processor.topics.topology import Topology
from processor.worker.pacing import Pacing
from processor.worker.pipelines import Pipeline
from processor.worker.status import Status
from producers.errors import RegistryUnavailableError, TransportError
from producers.records import Offsets, Record, TopicPartition
from producers.transport import Consumer, GroupConsumer

log = logging.getLogger(__name__)


@final
class Intake:
    """For one assignment. It reads only a bounded way ahead, and pauses partitions past that.

    `ends_consumer` asks for the ends. On the consumer's connection that would wait behind its
    fetch.
    """

    def __init__(
        self,
        consumer: GroupConsumer,
        ends_consumer: Consumer,
        pipelines: list[Pipeline],
        ends: Offsets,
        topology: Topology,
        registry: Registry,
        status: Status,
        pacing: Pacing,
    ) -> None:
        self._consumer, self._pipelines, self._registry = consumer, pipelines, registry
        self._ends_consumer, self._status, self._pacing = ends_consumer, status, pacing
        self._patience = topology.settings.partition_wait
        self._forwarded, in_order = topology.repartition_topics, topology.read_in_order
        groups = {
            pipeline: [p for p in pipeline.partitions if p.topic in in_order]
            for pipeline in pipelines
        }
        self._watched = {pipeline: group for pipeline, group in groups.items() if len(group) > 1}
        watched = set().union(*self._watched.values())
        self._ends = {p: ends[p] for p in ends if p in watched or p.topic in self._forwarded}
        self._next_check = 0.0
        self._blind = 0.0  # seconds for which it could not be learned where partitions end
        shares = max(1, sum(p.topic not in self._forwarded for p in ends))
        self._share = max(1000, pacing.max_records // 2 // shares), pacing.max_bytes // shares
        self._unfetched: list[Record] = []
        self._paused: set[TopicPartition] = set()
        self._silence: dict[tuple[TopicPartition, int], float] = {}  # seconds, by position

    @property
    def is_held_back(self) -> bool:
        """By the registry. Each `poll` then tries that again, and reads nothing new."""
        return bool(self._unfetched)

    def poll(self, seconds: float, is_current: Callable[[], bool]) -> bool:
        """Says whether records await a check, which a quiet worker's poll of 0 `seconds` puts off.

        The group may rebalance within it, after which `is_current` is to say no.
        """
        began, count, size = time.monotonic(), 0, 0
        while count < self._pacing.max_records // 2 and size < self._pacing.max_bytes // 4:
            if (records := self._fetch(0 if count else seconds, is_current)) is None:
                return False
            count, size = count + len(records), size + size_of(records)
            if len(records) < self._share[0]:
                break
            self._pause_the_full()
        is_backlog = count >= self._share[0]
        is_quiet = not (is_backlog or any(pipeline.backlog for pipeline in self._pipelines))
        due = [] if is_quiet and not seconds else self._due_for_a_check(is_backlog)
        has_news = self._check_ends(due)
        if has_news and self._fetch(self._pacing.top_up_poll, is_current) is None:
            return False
        self._release(self._behind(min(time.monotonic() - began, 1.0)))
        self._pause_the_full()
        return any(
            not (pipeline.merge.is_empty or pipeline.merge.has_marked) for pipeline in self._watched
        )

    def first_offsets(self) -> Offsets:
        """Of each partition that has records which wait for their schemas."""
        return {TopicPartition(r.topic, r.partition): r.offset for r in reversed(self._unfetched)}

    def _fetch(self, seconds: float, is_current: Callable[[], bool]) -> list[Record] | None:
        """What it has queued, or None if the poll cannot go on."""
        records = self._unfetched or self._consumer.poll(seconds, self._share[0])
        return records if is_current() and (not records or self._queue(records)) else None

    def _release(self, behind: set[TopicPartition]) -> None:
        now, can_check = time.monotonic(), self._blind <= self._patience
        for pipeline in self._pipelines:
            awaited = pipeline.backfill.awaited(
                pipeline.merge, behind.isdisjoint(pipeline.partitions), now
            )
            if not pipeline.is_busy and not pipeline.backlog.is_full:
                to_mark = can_check and pipeline in self._watched
                pipeline.backlog.add(pipeline.merge.take(behind | awaited, to_mark))

    def _queue(self, records: list[Record]) -> bool:
        forwarded = self._forwarded
        try:
            self._registry.fetch_for(
                route.original(each) if each.topic in forwarded else each for each in records
            )
        except RegistryUnavailableError as error:
            self._unfetched = records
            self._status.lose_registry(str(error))
            return False
        self._unfetched = []
        self._status.find_registry()
        for pipeline in self._pipelines:
            pipeline.merge.add(records)
        self._watch_beside({r.topic for r in records if r.topic in forwarded and is_hand_over(r)})
        return True

    def _watch_beside(self, served: set[str]) -> None:
        """A server's events must keep pace with their labels, or a backlog would time them out."""
        for pipeline in self._pipelines if served else ():
            if any(partition.topic in served for partition in pipeline.partitions):
                self._watched[pipeline] = pipeline.partitions

    def _due_for_a_check(self, is_backlog: bool) -> list[Pipeline]:
        """Seldom before the last check's records have gone, or some partition might stay behind."""
        is_due = time.monotonic() >= self._next_check
        if self._blind:
            return list(self._watched) if is_due else []
        waiting = (pipeline for pipeline in self._watched if not pipeline.merge.is_empty)
        return [
            pipeline
            for pipeline in waiting
            if is_due or is_backlog or not pipeline.merge.has_marked
        ]

    def _check_ends(self, pipelines: list[Pipeline]) -> bool:
        """Says whether there is more to fetch."""
        if not (
            asked := [partition for pipeline in pipelines for partition in self._watched[pipeline]]
        ):
            return False
        interval = self._pacing.check_ends_every
        try:
            ends = self._ends_consumer.committed_ends(asked, interval)
        except TransportError:
            self._blind += interval
            self._next_check = time.monotonic() + 20 * interval * (self._blind > self._patience)
            return False
        now, self._blind = time.monotonic(), 0.0
        for pipeline in pipelines:
            pipeline.merge.mark()
            if any(
                ends[p] > self._ends.get(p, 0) for p in self._paused & {*self._watched[pipeline]}
            ):
                pipeline.backfill.note_growth(now)
        self._ends |= ends
        if now >= self._next_check:
            self._next_check = now + interval
        return any(self._consumer.position(p, 0) < ends[p] for p in ends.keys() - self._paused)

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
        full = set().union(*(pipeline.merge.full(*self._share) for pipeline in self._pipelines))
        if full != self._paused:
            self._consumer.pause(*full - self._paused)
            self._consumer.resume(*self._paused - full)
            self._paused = full
