"""Around the join: which records are new, which have been taken, and when a checkpoint is due."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import final

from processor.engine import hand_overs, route
from processor.engine.batch import Batch
from processor.engine.statistics import Statistics
from processor.state.partition import PartitionState
from producers.records import Output, Record, TopicPartition


@final
class Bookkeeping:
    """For one poll."""

    def __init__(
        self,
        states: Mapping[int, PartitionState],
        statistics: Statistics,
        label_topic: str | None,
        repartition_topic: str,
    ) -> None:
        self._states, self._statistics = states, statistics
        self._label_topic, self._repartition_topic = label_topic, repartition_topic

    def unread(self, records: Iterable[Record]) -> Iterator[Record]:
        """Not those that a restored state, or a poll that paused, has had already."""
        starts: dict[tuple[str, int], int] = {}
        for record in records:
            if (start := starts.get(place := (record.topic, record.partition))) is None:
                start = starts[place] = self._reader_of(*place).offset(*place) or 0
            if record.offset >= start:
                yield record

    def until_checkpoint(self, batch: Batch) -> tuple[Batch, PartitionState | None]:
        """The records before the next checkpoint, and the state that is due for it."""
        end, due = len(batch), None
        for state, places, records in self._taken_by_each(batch):
            at = state.history.next_checkpoint(records)
            if at is not None and places[at] < end:
                end, due = places[at], state
        return batch.first(end), due

    def note_taken(self, batch: Batch) -> None:
        ends = {(each.topic, each.partition): each.offset + 1 for each in batch.arrived}
        for place, end in ends.items():
            self._reader_of(*place).skip_to(*place, end)
        for state, _, records in self._taken_by_each(batch):
            state.history.note_taken(records)
        self._statistics.messages += sum(r.topic != self._repartition_topic for r in batch.arrived)
        ways = zip(batch.readers, batch.owners, batch.messages, strict=True)
        self._statistics.forwarded += sum(a != b or type(each) is Output for a, b, each in ways)

    def _reader_of(self, topic: str, partition: int) -> PartitionState:
        return self._states[0 if topic == self._label_topic else partition]

    def _taken_by_each(
        self, batch: Batch
    ) -> Iterator[tuple[PartitionState, list[int], list[Record]]]:
        """Each state's records with their places in the batch, as a replay would find them."""
        places, records = defaultdict[int, list[int]](list), defaultdict[int, list[Record]](list)
        columns = batch.arrived, batch.records, batch.messages, batch.owners
        for at, (arrived, record, message, owner) in enumerate(zip(*columns, strict=True)):
            if type(message) is Output:
                continue
            if arrived is not record and not route.is_copy(arrived):
                place = TopicPartition(arrived.topic, arrived.partition)
                has_had_any = place in self._states[owner].history.ends or any(
                    each.topic == arrived.topic for each in reversed(records[owner])
                )
                # A second look can only find a hand-over. With none, a replay can do without it.
                if hand_overs.first_refusal(arrived) and not has_had_any:
                    continue
                record = Record(*place, arrived.offset, record.timestamp, None, None)
            places[owner].append(at)
            records[owner].append(record)
        return ((self._states[owner], places[owner], records[owner]) for owner in places)
