"""Reading committed records with no consumer group."""

import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import final

from processor.topics.topology import partitions_of
from producers.connection import Connection
from producers.errors import TransportError
from producers.records import Offsets, Record, TopicPartition
from producers.transport import Admin, Consumer

PATIENCE = 60.0  # seconds, for a partition that has records to bring any


@final
class Reader:
    """Reads some partitions from given offsets on, and knows how far it has come in each."""

    def __init__(self, connection: Connection) -> None:
        self.consumer = Consumer(connection)
        self.positions: Offsets = {}
        self._paused: set[TopicPartition] = set()

    def assign(self, starts: Offsets) -> None:
        self.positions, self._paused = dict(starts), set()
        self.consumer.assign(starts)

    def poll(
        self, seconds: float, most: int = 5000, only: Collection[TopicPartition] | None = None
    ) -> list[Record]:
        paused = set() if only is None else self.positions.keys() - only
        self.consumer.pause(*paused - self._paused)
        self.consumer.resume(*self._paused - paused)
        self._paused, records = paused, self.consumer.poll(seconds, most)
        for partition in self.positions.keys() - paused:
            self.positions[partition] = (
                self.consumer.position(partition, 0) or self.positions[partition]
            )
        return records

    def behind(self, ends: Offsets) -> set[TopicPartition]:
        return {partition for partition, end in ends.items() if self.positions[partition] < end}

    def until(
        self,
        ends: Offsets,
        patience: float = PATIENCE,
        most: int = 5000,
        held_back: Callable[[], set[TopicPartition]] = set,
    ) -> Iterator[list[Record]]:
        """Poll by poll, until each partition has been read at least to its end.

        Given high watermarks, it waits for the transactions that are open. Progress goes by the
        consumer's position and not by records, because a partition may end in a marker or an
        aborted batch, or have been emptied.
        """
        moved_at = time.monotonic()
        while wanted := self.behind(ends) - held_back():
            before = dict(self.positions)
            yield self.poll(0.02, most, wanted)
            if self.positions != before:
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at > patience:
                topic, number = min(wanted)
                raise TransportError(f"reading {topic}, partition {number}, makes no progress")

    def close(self) -> None:
        self.consumer.close()


def before(ends: Offsets, records: list[Record]) -> list[Record]:
    return [each for each in records if each.offset < ends[each.topic, each.partition]]  # type: ignore[index]


def read_between(
    connection: Connection, starts: Offsets, ends: Offsets, patience: float = PATIENCE
) -> Generator[list[Record], None, None]:
    """Poll by poll. A partition that has no start is read from its beginning."""
    if ends := {place: end for place, end in ends.items() if end > starts.get(place, 0)}:
        with closing(Reader(connection)) as reader:
            reader.assign({place: starts.get(place, 0) for place in ends})
            yield from (before(ends, records) for records in reader.until(ends, patience))


class TopicReader(ExitStack):
    """Follows whole topics, and waits for those that do not exist yet.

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
        self._next_look = 0.0
        with ExitStack() as stack:
            self._admin = stack.enter_context(closing(Admin(connection)))
            self._reader = stack.enter_context(closing(Reader(connection)))
            self._look_for_partitions(last)
            self.push(stack.pop_all())

    def poll(self, timeout: float = 0.2) -> list[Record]:
        try:
            if time.monotonic() >= self._next_look:
                self._look_for_partitions(None)
            if self._reader.positions:
                return self._reader.poll(timeout)
        except TransportError:
            self.connected = False
        time.sleep(timeout)
        return []

    def read_to_end(self) -> Iterator[Record]:
        """Each record up to where the topics end now, once open transactions there have ended."""
        self._look_for_partitions(None)
        for records in self._reader.until(self._admin.high_watermarks(self._reader.positions)):
            yield from records

    def _look_for_partitions(self, last: int | None) -> None:
        self._next_look = time.monotonic() + 1
        counts = self._admin.partition_counts(self._topics)
        self.connected = True
        self.missing_topics = set(self._topics) - counts.keys()
        if not (new := set(partitions_of(counts)) - self._reader.positions.keys()):
            return
        starts = self._admin.first_offsets(new)
        if last is not None:
            ends = self._admin.high_watermarks(new)
            starts = {p: max(starts[p], ends[p] - last) for p in new}
        self._reader.assign(self._reader.positions | starts)
