"""Follow topics without a consumer group, for whoever only looks on."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, Self

from kafka.errors import KafkaError

from processor.runtime import clients
from producers.connection import Connection
from producers.topics import partition_counts

_LOOK_EVERY = 1.0


class TopicReader:
    """Reads the committed records of some topics, and waits for those that do not exist yet.

    `last` is how far before the end of each partition to start: None for its beginning, 0 for new
    records only. It counts offsets, of which every transaction uses one. A topic that appears
    later is read from its beginning. A broker outage is waited out; meanwhile `connected` is false.

        with TopicReader(connection, ["driftline.metrics"], last=1000) as reader:
            for records in reader:  # for ever; an empty list when all is quiet
                ...
    """

    def __init__(
        self, connection: Connection, topics: Iterable[str], last: int | None = None
    ) -> None:
        self.connected = True
        self.missing_topics = set(topics)
        self._topics = sorted(self.missing_topics)
        self._partitions: set[Any] = set()
        self._next_look = 0.0
        with ExitStack() as stack:
            self._admin = stack.enter_context(clients.open_admin(connection))
            self._consumer = clients.open_consumer(connection)
            stack.callback(clients.close_consumer, self._consumer)
            self._look_for_partitions(last)
            self._clients = stack.pop_all()

    def poll(self, timeout: float = 0.2) -> list[Any]:
        """The next records, each with `topic`, `partition`, `offset`, `key`, `value` and so on."""
        try:
            if time.monotonic() >= self._next_look:
                self._look_for_partitions(None)
            if self._partitions:
                batches = self._consumer.poll(timeout_ms=timeout * 1000)
                return [record for batch in batches.values() for record in batch]
        except KafkaError:
            self.connected = False
        time.sleep(timeout)
        return []

    def read_to_end(self) -> Iterator[Any]:
        """Each record up to where the topics end now, once open transactions there have ended."""
        self._look_for_partitions(None)
        ends = clients.high_watermarks(self._admin, self._partitions)
        while any((self._consumer.position(p, 1000) or 0) < end for p, end in ends.items()):
            yield from self.poll()

    def close(self) -> None:
        self._clients.close()

    def __iter__(self) -> Iterator[list[Any]]:
        while True:
            yield self.poll()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _look_for_partitions(self, last: int | None) -> None:
        self._next_look = time.monotonic() + _LOOK_EVERY
        counts = partition_counts(self._admin, self._topics)
        self.connected = True
        self.missing_topics = set(self._topics) - counts.keys()
        new = set(clients.partitions_of(counts)) - self._partitions
        if not new:
            return
        starts = clients.first_offsets(self._admin, new)
        if last is not None:
            ends = clients.high_watermarks(self._admin, new)
            starts = {p: max(starts[p], ends[p] - last) for p in new}
        starts |= {p: self._consumer.position(p, 1000) or 0 for p in self._partitions}
        self._partitions |= new
        self._consumer.assign(list(self._partitions))
        for partition, offset in starts.items():
            self._consumer.seek(partition, offset)
