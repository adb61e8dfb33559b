"""Around the join: which records are new, which have been taken, and when a checkpoint is due."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import ne
from typing import Any, final

from processor.engine import hand_overs, route
from processor.engine.batch import Batch
from processor.engine.statistics import Statistics
from processor.settings import StreamSettings
from processor.state.partition import PartitionState
from producers.records import Output, Record, TopicPartition


@final
class Bookkeeping:
    """For one poll."""

    def __init__(
        self,
        settings: StreamSettings,
        states: Mapping[int, PartitionState],
        statistics: Statistics,
        repartition_topic: str,
    ) -> None:
        self._states, self._statistics = states, statistics
        self._settings, self._repartition_topic = settings, repartition_topic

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
        if not self._settings.checkpoint_every:
            return batch, None
        end, due = len(batch), None
        for state, places, records in self._taken_by_each(batch):
            at = state.history.next_checkpoint(records)
            if at is not None and places[at] < end:
                end, due = places[at], state
        return batch.first(end), due

    def note_taken(self, batch: Batch) -> None:
        ends = {(each.topic, each.partition): each.offset + 1 for each in batch.arrived}
        for place, end in ends.items():
            self._reader_of(*place).advance_to(*place, end)
        for state, _, records in self._taken_by_each(batch):
            state.history.note_taken(records)
        topics = [each.topic for each in batch.arrived]
        self._statistics.messages += len(batch) - topics.count(self._repartition_topic)
        self._statistics.forwarded += sum(map(ne, batch.readers, batch.owners))
        self._statistics.forwarded += [*map(type, batch.messages)].count(Output)

    def _reader_of(self, topic: str, partition: int) -> PartitionState:
        return self._states[self._settings.reader_of(topic, partition)]

    def _taken_by_each(
        self, batch: Batch
    ) -> Iterator[tuple[PartitionState, list[int], list[Record]]]:
        """Each state's records with their places in the batch, as a replay would find them."""
        records, by_owner = self._as_replayed(batch), defaultdict[int, list[int]](list)
        for at, owner in enumerate(batch.owners):
            if records[at]:
                by_owner[owner].append(at)
        for owner, places in by_owner.items():
            yield self._states[owner], places, [records[at] for at in places]

    def _as_replayed(self, batch: Batch) -> list[Any]:
        """None for each that a replay can do without."""
        found: list[Record | None] = []
        has_had = set[int]()  # owners
        columns = batch.arrived, batch.records, batch.messages, batch.owners
        for arrived, record, message, owner in zip(*columns, strict=True):
            if arrived is record or type(message) is Output or route.is_copy(arrived):
                found.append(None if type(message) is Output else record)
                continue
            place = TopicPartition(arrived.topic, arrived.partition)
            has_had_any = place in self._states[owner].history.ends or owner in has_had
            # A retry can only find a hand-over, so it needs one to have come.
            if hand_overs.first_refusal(arrived) and not has_had_any:
                found.append(None)
            else:
                has_had.add(owner)
                found.append(Record(*place, arrived.offset, record.timestamp, None, None))
        return found
