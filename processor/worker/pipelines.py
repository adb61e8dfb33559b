"""Streams that share no topic need not wait for one another.

A *pipeline* is the streams of some topics, with their records in order, like a sub-topology of
Kafka Streams. In each commit cycle they feed the engine one after another, each on a thread of its
own, and one transaction holds the work of all. A cycle that a slow message or a compilation drags
out is left to run, and goes into whichever transaction follows its end.
"""

import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from operator import attrgetter
from typing import final

from processor.engine import Engine
from processor.engine.hand_overs import is_hand_over
from processor.topics.merge import Merge, Timer
from processor.topics.topology import Topology
from processor.worker.backfill import Backfill
from processor.worker.pacing import Backlog, Pacing
from producers.records import Offsets, Output, Record, TopicPartition

log = logging.getLogger(__name__)


@final
class Pipeline:
    """For one assignment. `ends` has where each of its partitions ended when it was taken over.

    Records that were forwarded before then go first, since the engine now takes later ones from
    the same partition straight to their model.
    """

    def __init__(
        self, topics: set[str], ends: Offsets, topology: Topology, engine: Engine, pacing: Pacing
    ) -> None:
        streams = topology.settings.streams
        self.streams = [name for name, stream in streams.items() if stream.topic in topics]
        self.engine = engine.only(self.streams)
        timers = _timers(self.streams, ends, topology, engine)
        self.partitions, self.merge, self.backlog = list(timers), Merge(timers), Backlog(pacing)
        joining = [streams[name] for name in self.streams if streams[name].label_topic]
        self.backfill = Backfill(
            [p for p in timers if any(p.topic in stream.topics for stream in joining)],
            min((stream.label_timeout or 0 for stream in joining), default=0),
            pacing.backfill_pause,
            topology.settings.partition_wait,
        )
        self._thread = ThreadPoolExecutor(1, "pipeline")
        self._cycle: Future[list[Output]] | None = None
        self._pacing, self._began, self._warn_after = pacing, 0.0, math.inf

    @property
    def is_busy(self) -> bool:
        """While it is, nothing else may touch its backlog or its streams."""
        return self._cycle is not None and not self._cycle.done()

    @property
    def has_uncommitted_work(self) -> bool:
        return self._cycle is not None

    def first_offsets(self) -> Offsets:
        """Of each partition that has records which the engine has not had."""
        return self.merge.first_offsets() | self.backlog.first_offsets()

    def run_cycle(self, seconds: float) -> None:
        """Work for about this long, unless an earlier cycle has yet to be collected."""
        if self._cycle is None and self.backlog:
            self._began, self._warn_after = time.monotonic(), seconds + self._pacing.slow_cycle
            self._cycle = self._thread.submit(self.backlog.feed, self.engine, seconds)
            self.wait(seconds + self._pacing.overtime)

    def wait(self, seconds: float) -> None:
        """For the cycle to end. If it is slow, say so, ever more rarely."""
        wait([self._cycle] if self._cycle else [], seconds)
        if self.is_busy and (spent := time.monotonic() - self._began) > self._warn_after:
            self._warn_after *= 4
            records = self.backlog.at_work
            log.warning(
                "Stream %s has spent %.0f s on %d message(s) from topic %r, partition %d, offset "
                "%d. A large one is slow, and so is the first of its size. Other topics go on.",
                *(" or ".join(map(repr, self.streams)), spent, len(records), *_place(records[0])),
            )

    def collect(self) -> list[Output]:
        """The outputs of a cycle that has ended."""
        cycle, self._cycle = self._cycle, None
        return cycle.result() if cycle else []

    def close(self) -> None:
        self._thread.shutdown()


def _place(record: Record) -> tuple[str, int, int]:
    return record.topic, record.partition, record.offset


def _timers(
    names: list[str], ends: Offsets, topology: Topology, engine: Engine
) -> dict[TopicPartition, Timer]:
    """Among equal times, forwarded records come first, and labels after their events."""
    settings, by_topic = topology.settings, dict[str, tuple[int, Timer]]()
    streams = settings.streams
    # Where the streams of one topic disagree, the last of these has its way.
    for name in sorted(names, key=lambda n: (len(streams[n].topics), streams[n].clock == "event")):
        stream, timer = streams[name], engine.timer(name)
        by_topic[settings.repartition_topic(name)] = (0, _after_the_earlier(timer, ends))
        direct = timer if stream.clock == "event" else attrgetter("timestamp")
        by_topic |= {topic: (rank, direct) for rank, topic in enumerate(stream.topics, 1)}
    ranked = sorted((by_topic[p.topic][0], p) for p in ends if p.topic in by_topic)
    return {partition: by_topic[partition.topic][1] for _, partition in ranked}


def _after_the_earlier(timer: Timer, ends: Offsets) -> Timer:
    def time_of(record: Record) -> float | None:
        is_earlier = record.offset < ends[TopicPartition(record.topic, record.partition)]
        return None if is_earlier and not is_hand_over(record) else timer(record)

    return time_of
