"""Reading without a consumer group: following topics, and reading state topics back."""

import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing

from processor.topics.topology import partitions_of
from producers.connection import Connection
from producers.errors import TransportError
from producers.records import Offsets, Record, TopicPartition
from producers.transport import Admin, Consumer


class TopicReader(ExitStack):
    """Reads the committed records of some topics, and waits for those that do not exist yet.

    `last` is how far before the end of each partition to start: None for its beginning, 0 for new
    records only. It counts offsets, of which every transaction uses one. A topic that appears
    later is read from its beginning. A broker outage is waited out; meanwhile `connected` is false.
    """

    def __init__(
        self, connection: Connection, topics: Iterable[str], last: int | None = None
    ) -> None:
        super().__init__()
        self.connected = True
        self.missing_topics = set(topics)
        self._topics = sorted(self.missing_topics)
        self._partitions: set[TopicPartition] = set()
        self._next_look = 0.0
        with ExitStack() as stack:
            self._admin = stack.enter_context(closing(Admin(connection)))
            self._consumer = stack.enter_context(closing(Consumer(connection)))
            self._look_for_partitions(last)
            self.push(stack.pop_all())

    def poll(self, timeout: float = 0.2) -> list[Record]:
        try:
            if time.monotonic() >= self._next_look:
                self._look_for_partitions(None)
            if self._partitions:
                return self._consumer.poll(timeout)
        except TransportError:
            self.connected = False
        time.sleep(timeout)
        return []

    def read_to_end(self) -> Iterator[Record]:
        """Each record up to where the topics end now, once open transactions there have ended."""
        self._look_for_partitions(None)
        ends = self._admin.high_watermarks(self._partitions)
        while any(self._consumer.position(p, 1) < end for p, end in ends.items()):
            yield from self.poll()

    def _look_for_partitions(self, last: int | None) -> None:
        self._next_look = time.monotonic() + 1
        counts = self._admin.partition_counts(self._topics)
        self.connected = True
        self.missing_topics = set(self._topics) - counts.keys()
        new = set(partitions_of(counts)) - self._partitions
        if not new:
            return
        starts = self._admin.first_offsets(new)
        if last is not None:
            ends = self._admin.high_watermarks(new)
            starts = {p: max(starts[p], ends[p] - last) for p in new}
        starts |= {p: self._consumer.position(p, 1) for p in self._partitions}
        self._partitions |= new
        self._consumer.assign(starts)


def read_state(
    connection: Connection, ends: Offsets, starts: Offsets, patience: float
) -> Generator[list[Record], None, None]:
    """Committed records, poll by poll, until each partition has been read to its end.

    `ends` must be high watermarks, so that a transaction which a former owner left open is waited
    for. Progress goes by the consumer's position and not by records, because a partition may end in
    a marker or an aborted batch, or have been emptied.
    """
    remaining = {p: end for p, end in ends.items() if end > starts.get(p, 0)}
    if not remaining:
        return
    with closing(Consumer(connection)) as consumer:
        consumer.assign({partition: starts.get(partition, 0) for partition in remaining})
        positions: Offsets = {}
        moved_at = time.monotonic()
        while remaining:
            yield consumer.poll(0.02)
            before, positions = positions, {p: consumer.position(p, 0.1) for p in remaining}
            for partition in [p for p in remaining if positions[p] >= remaining[p]]:
                consumer.pause(partition)
                del remaining[partition]
            if positions != before:
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at > patience:
                topic, number = next(iter(remaining))
                raise TransportError(f"reading {topic}, partition {number}, makes no progress")
