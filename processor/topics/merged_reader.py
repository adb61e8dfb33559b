"""Reading a stream's topics from here to there, in order and with no consumer group."""

from collections.abc import Generator
from contextlib import closing

from processor.engine import route
from processor.settings import Settings
from processor.topics.merge import Merge, Timer
from processor.topics.reader import Reader, before
from processor.topics.registry import Registry
from producers.records import Offsets, Record, TopicPartition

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
    with closing(Reader(settings.kafka)) as reader:
        reader.assign({place: starts[place] for place in ends})

        def full() -> set[TopicPartition]:
            """Never all that are behind, or nothing could move."""
            found = merge.full(*share)
            return set() if reader.behind(ends) <= found else found

        for polled in reader.until(ends, settings.partition_wait, share[0], full):
            records = before(ends, polled)
            originals = (route.original(r) if r.topic in forwarded else r for r in records)
            registry.fetch_for(originals, patience=None)
            merge.add(records)
            if ready := merge.take(reader.behind(ends)):
                yield ready
