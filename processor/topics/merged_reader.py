"""Reading a stream's topics from here to there, in order and with no consumer group."""

import time
from collections.abc import Generator
from contextlib import closing

from processor.engine import routing
from processor.settings import Settings
from processor.topics.merge import Merge, Timer
from processor.topics.registry import Registry
from producers.errors import DriftlineError
from producers.records import Offsets, Record, TopicPartition
from producers.transport import Consumer

MOST_RECORDS, MOST_BYTES = 16_000, 32 << 20  # that are read ahead, over all partitions


def read_merged(
    settings: Settings, registry: Registry, starts: Offsets, ends: Offsets, timer: Timer
) -> Generator[list[Record], None, None]:
    """Thousands at a time, with their schemas fetched, in the order of a worker that catches up.

    Among equal times, partitions go in the order of `ends`.
    """
    if not (ends := {place: end for place, end in ends.items() if end > starts[place]}):
        return
    merge, forwarded = (
        Merge(dict.fromkeys(ends, timer)),
        {*map(settings.repartition_topic, settings.streams)},
    )
    share = max(100, MOST_RECORDS // len(ends)), MOST_BYTES // len(ends)
    behind = {partition: starts[partition] for partition in ends}  # with its position
    with closing(Consumer(settings.kafka)) as consumer:
        consumer.assign(behind)
        moved_at = time.monotonic()
        while behind:
            polled = consumer.poll(0.1, share[0])
            records = [r for r in polled if r.offset < ends[TopicPartition(r.topic, r.partition)]]
            originals = (routing.original(r) if r.topic in forwarded else r for r in records)
            registry.fetch_for(originals, patience=None)
            merge.add(records)
            positions = {p: max(at, consumer.position(p, 0)) for p, at in behind.items()}
            if positions != behind:
                behind = {p: at for p, at in positions.items() if at < ends[p]}
                if ready := merge.take(behind):
                    yield ready
                wanted = behind.keys() - merge.full(*share)
                consumer.pause(*ends.keys() - wanted)
                consumer.resume(*wanted)
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at > settings.partition_wait:
                topic, number = min(behind.keys() - merge.full(*share))
                raise DriftlineError(f"reading {topic!r}, partition {number}, makes no progress")
