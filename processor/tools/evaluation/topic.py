"""A stream's topics as they stand now, read as an onlooker: no group, no commit, no new topic.

Each reading gives the same records in the same order, which is the order of a worker that catches
up on them.
"""

import difflib
import time
from collections.abc import Iterator
from contextlib import closing
from operator import attrgetter
from typing import Any, final

from processor.runtime.merge import Merge, Timer
from processor.runtime.registry import Registry
from processor.runtime.topology import partitions_of
from processor.settings import Settings, parse_settings
from producers.errors import DriftlineError
from producers.records import Record, TopicPartition
from producers.tables.names import listing
from producers.transport import Admin, Consumer

EMPTY = "is empty: it has no committed records, or retention has deleted them"


@final
class Topics:
    """Those of the one stream in `settings`. `limit` cuts each reading short, in records."""

    most_records, most_bytes = 16_000, 32 << 20  # that are read ahead, over all partitions

    def __init__(self, settings: Settings, limit: int | None = None) -> None:
        (stream,) = settings.streams.values()
        self._settings, self._registry = settings, Registry(settings)
        self.schemas = self._registry.schemas
        with closing(Admin(settings.kafka)) as admin:
            self.partitions = admin.partition_counts(stream.topics)
            for topic in stream.topics:
                if topic not in self.partitions:
                    raise DriftlineError(_no_such_topic(topic, admin))
            # Among equal times, labels come after their events.
            order = partitions_of({topic: self.partitions[topic] for topic in stream.topics})
            self._starts = admin.first_offsets(order)
        with closing(Consumer(settings.kafka)) as consumer:
            ends = consumer.committed_ends(order, settings.partition_wait)
        self._ends = {each: ends[each] for each in order if ends[each] > self._starts[each]}
        for topic in stream.topics:
            if all(each.topic != topic for each in self._ends):
                raise DriftlineError(f"the topic {topic!r} {EMPTY}")
        # The markers of transactions, and what compaction has removed, take offsets too.
        self.offsets = sum(end - self._starts[each] for each, end in self._ends.items())
        self.length = min(self.offsets, limit or self.offsets)

    def read(self, timer: Timer = attrgetter("timestamp")) -> Iterator[list[Record]]:
        """Some thousands of records at a time, whose schemas have been fetched."""
        left = self.length
        with closing(Consumer(self._settings.kafka)) as consumer:
            for records in self._merged(consumer, timer):
                if records:
                    yield records[:left]
                if (left := left - len(records)) <= 0:
                    return

    def _merged(self, consumer: Consumer, timer: Timer) -> Iterator[list[Record]]:
        ends, merge = self._ends, Merge(dict.fromkeys(self._ends, timer))
        share = max(100, self.most_records // len(ends)), self.most_bytes // len(ends)
        behind = {partition: self._starts[partition] for partition in ends}  # with its position
        consumer.assign(behind)
        moved_at = time.monotonic()
        while behind:
            polled = consumer.poll(0.1, share[0])
            records = [r for r in polled if r.offset < ends[TopicPartition(r.topic, r.partition)]]
            self._registry.fetch_for(records, patience=None)
            merge.add(records)
            positions = {p: max(at, consumer.position(p, 0)) for p, at in behind.items()}
            if positions != behind:
                behind = {p: at for p, at in positions.items() if at < ends[p]}
                yield merge.take(behind)
                wanted = behind.keys() - merge.full(*share)
                consumer.pause(*ends.keys() - wanted)
                consumer.resume(*wanted)
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at > self._settings.partition_wait:
                topic, number = min(behind.keys() - merge.full(*share))
                raise DriftlineError(f"reading {topic!r}, partition {number}, makes no progress")


def with_stream(cluster: Settings, name: str, keys: dict[str, Any]) -> Settings:
    return parse_settings(dict(cluster) | {"streams": {name: keys}}, f"topic {keys['topic']!r}")


def _no_such_topic(topic: str, admin: Admin) -> str:
    known = sorted(name for name in admin.topics() if not name.startswith("__"))
    hint = f"Its topics are {listing(known)}" if known else "It has no topics at all"
    for nearest in difflib.get_close_matches(topic, known, n=1):
        hint = f"Did you mean {nearest!r}?"
    return f"Kafka at {admin.connection.bootstrap_servers} has no topic {topic!r}. {hint}"
