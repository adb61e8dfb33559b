"""A stream's topics as they stand now, read as an onlooker: no group, no commit, no new topic.

Each reading gives the same records in the same order, which is the order of a worker that catches
up on them.
"""

import difflib
from collections.abc import Iterator
from contextlib import closing
from operator import attrgetter
from typing import Any, final

from processor.settings import Settings, parse_settings
from processor.topics.merge import Timer
from processor.topics.merged_reader import read_merged
from processor.topics.registry import Registry
from processor.topics.topology import partitions_of
from producers.errors import DriftlineError
from producers.records import Record
from producers.tables.names import listing
from producers.transport import Admin, Consumer

EMPTY = "is empty: it has no committed records, or retention has deleted them"


@final
class Topics:
    """Those of the one stream in `settings`. `limit` cuts each reading short, in records."""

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
        with closing(
            read_merged(self._settings, self._registry, self._starts, self._ends, timer)
        ) as polls:
            for records in polls:
                yield records[:left]
                if (left := left - len(records)) <= 0:
                    return


def with_stream(cluster: Settings, name: str, keys: dict[str, Any]) -> Settings:
    return parse_settings(dict(cluster) | {"streams": {name: keys}}, f"topic {keys['topic']!r}")


def _no_such_topic(topic: str, admin: Admin) -> str:
    known = sorted(name for name in admin.topics() if not name.startswith("__"))
    hint = f"Its topics are {listing(known)}" if known else "It has no topics at all"
    for nearest in difflib.get_close_matches(topic, known, n=1):
        hint = f"Did you mean {nearest!r}?"
    return f"Kafka at {admin.connection.bootstrap_servers} has no topic {topic!r}. {hint}"
