"""The stream partitions that a worker has open, and bringing them in line with its assignment.

A restore opens each one's local store, reads the rest of its changelog, and works out at which
input offsets it goes on.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import final

from processor.engine import Engine
from processor.state.partition import PartitionState, UnusableStateError
from processor.store.store import Store
from processor.topics.group_health import beat
from processor.topics.reader import read_between
from processor.topics.topology import StreamPartition, Topology
from processor.worker.status import Status
from producers.records import GroupOffset, GroupOffsets, Offsets, TopicPartition
from producers.transport import Admin, GroupConsumer

log = logging.getLogger(__name__)

_SIGNATURE = "driftline"  # Tells a worker's group offset from an operator's.
_MAX_NOTE = 4000  # Brokers accept 4,096 bytes.


@final
class Partitions:
    def __init__(
        self, engine: Engine, topology: Topology, admin: Admin, status: Status, patience: float
    ) -> None:
        self._engine = engine
        self._topology = topology
        self._admin = admin
        self._status = status
        self._patience = patience
        self._open: dict[StreamPartition, PartitionState] = {}

    def keep_only(self, kept: set[StreamPartition]) -> None:
        for owned in self._open.keys() - kept:
            self._engine.close(*owned)
            del self._open[owned]

    def restore(
        self, wanted: set[StreamPartition], consumer: GroupConsumer, tick: Callable[[], None]
    ) -> None:
        """Load those that are not in memory. `tick` is called often, and may raise to give up."""
        missing = sorted(wanted - self._open.keys())
        if not missing:
            return
        began = time.monotonic()
        sources = {source for each in missing for source in self._topology.sources_of(each)}
        committed = {source: consumer.committed(source, tick, self._patience) for source in sources}
        try:
            records = self._load(missing, tick)
            self._place(missing, committed)
        except BaseException:
            self.keep_only(self._open.keys() - set(missing))
            raise
        seconds = time.monotonic() - began
        self._status.restores.observe(seconds)
        log.info("Restored %d partition(s), %d records, in %.1f s.", len(missing), records, seconds)

    def advance(self, streams: Container[str], positions: Offsets) -> None:
        """Take note of offsets that held no record, such as transaction markers."""
        for _, state, source in self._readers(streams):
            if positions[source] > (state.offset(*source) or 0):
                state.advance_to(*source, positions[source])

    def group_offsets(self, streams: Container[str]) -> GroupOffsets:
        """How far each partition's slowest stream has come. The note says who read it.

        On a stream's own topic it also has the `beat` that the dashboard shows.
        """
        readers: dict[TopicPartition, dict[str, int]] = defaultdict(dict)
        for stream, state, source in self._readers(streams):
            readers[source][stream] = state.offset(*source) or 0
        notes = {p: " ".join([_SIGNATURE, *sorted(readers[p])])[:_MAX_NOTE] for p in readers}
        settings = self._topology.settings
        for (stream, number), state in self._open.items():
            if (own := TopicPartition(settings.repartition_topic(stream), number)) in notes:
                sizes = state.models.count, state.events.timeouts.count
                notes[own] += f" {beat(settings.streams[stream].topics, *sizes)}"
        return {p: GroupOffset(min(readers[p].values()), notes[p]) for p in readers}

    def ways_back(self, streams: Container[str]) -> dict[TopicPartition, list[Offsets]]:
        """By repartition partition, the input that `models unlearn` would need for each epoch."""
        topic_of = self._topology.settings.repartition_topic
        return {
            TopicPartition(topic_of(stream), number): state.history.ways_back()
            for (stream, number), state in self._open.items()
            if stream in streams
        }

    def _readers(
        self, streams: Container[str]
    ) -> Iterator[tuple[str, PartitionState, TopicPartition]]:
        for owned, state in self._open.items():
            for source in self._topology.sources_of(owned) if owned.stream in streams else ():
                yield owned.stream, state, source

    def _load(
        self, missing: list[StreamPartition], tick: Callable[[], None], afresh: bool = False
    ) -> int:
        """Says how many records it read. A local store that proves unsound is made anew."""
        changelogs = {self._topology.state_of(owned): owned for owned in missing}
        ends, count = self._admin.high_watermarks(changelogs), 0
        firsts = self._admin.first_offsets(changelogs)
        for place, owned in changelogs.items():
            self._open_store(owned, range(firsts[place], 0 if afresh else ends[place]))
            tick()
        states = {place: self._open[owned] for place, owned in changelogs.items()}
        starts = {place: state.store.offset for place, state in states.items()}
        with closing(read_between(self._admin.connection, starts, ends, self._patience)) as polls:
            for records in polls:
                count += len(records)
                for record in records:
                    state = states[TopicPartition(record.topic, record.partition)]
                    state.restore(record.key, record.value)
                    state.store.spill(record.offset + 1)
                tick()
        unsound = []
        for place, state in states.items():
            if _finishes(state, is_reused=starts[place] > 0):
                state.store.commit(ends[place])
            else:
                log.info("The local state of %s[%d] is out of date.", *changelogs[place])
                unsound.append(changelogs[place])
            tick()
        return count + (self._load(unsound, tick, afresh=True) if unsound else 0)

    def _open_store(self, owned: StreamPartition, offsets: range) -> None:
        topology, (stream, partition) = self._topology, owned
        self._engine.close(*owned)
        folder = topology.settings.state_folder(stream) / f"worker-{partition}"
        topic_id = topology.ids.get(topology.state_of(owned).topic)
        store = Store.of_changelog(folder, topic_id, offsets, self._engine.streams[stream].layout)
        self._open[owned] = self._engine.open(stream, partition, store)

    def _place(
        self, restored: list[StreamPartition], committed: dict[TopicPartition, GroupOffset | None]
    ) -> None:
        firsts = self._admin.first_offsets(committed)
        ends = self._admin.high_watermarks(committed)
        for owned in restored:
            state, stream = self._open[owned], owned.stream
            sources, settings = self._topology.sources_of(owned), self._topology.settings
            # Nothing is passed over in what was forwarded, or in a partition that was added since.
            begun = {source.topic for source in sources if state.offset(*source) is not None}
            begun.add(settings.repartition_topic(stream))
            remade = self._remade_topics(owned)
            for source in sources:
                start = "earliest" if source.topic in begun else settings.streams[stream].start
                stored, group = state.offset(*source), committed[source]
                if source.topic in remade and group and group.metadata.startswith(_SIGNATURE):
                    group = None
                known = KnownOffsets(stream, source, stored, group, firsts[source], ends[source])
                offset, lost = known.resume(start)
                if stored is not None and offset > stored:
                    state.history.note_skipped(source, stored, offset)
                if offset != stored:
                    state.advance_to(*source, offset)
                self._status.lost_offsets.labels(stream).inc(lost)

    def _remade_topics(self, owned: StreamPartition) -> set[str]:
        """Those that are not the ones which the state has read. It forgets its place in them."""
        state, changelog = self._open[owned], self._topology.state_of(owned).topic
        topics = {changelog, *(source.topic for source in self._topology.sources_of(owned))}
        ids = {topic: known for topic, known in self._topology.ids.items() if topic in topics}
        stored = state.progress.topic_ids
        remade = {topic for topic in ids if stored.get(topic, ids[topic]) != ids[topic]}
        # State that was copied to another cluster has come with its input, offsets and all.
        remade = set() if changelog in remade else remade
        for topic in remade:
            log.warning(
                "Stream %r, topic %r, partition %d: the topic was deleted and made anew, so "
                "reading it from its start.",
                *(owned.stream, topic, owned.partition),
            )
        state.note_topics(ids, remade)
        return remade


def _finishes(state: PartitionState, is_reused: bool) -> bool:
    """Only a store that has read the whole changelog can show that to be at fault."""
    try:
        state.finish_restoring()
    except UnusableStateError:
        if is_reused:
            return False
        raise
    return not is_reused or state.has_what_was_logged


@final
@dataclass(frozen=True)
class KnownOffsets:
    """All that is known of one stream's place in one partition, and so where it goes on.

    The offset stored with the models decides, since the group's can expire, and one group offset
    serves all streams of a topic. The group's counts if an operator set it, or the models are gone.
    """

    stream: str
    partition: TopicPartition
    stored: int | None
    committed: GroupOffset | None
    first: int
    end: int

    def resume(self, start: str) -> tuple[int, int]:
        """The offset to go on from, and how many aged out unread."""
        wanted = self._wanted()
        if wanted is None:
            return (self.end if start == "latest" else self.first), 0
        if wanted < self.first:
            self._warn(f"offsets {wanted} to {self.first - 1} were deleted before they were read")
            return self.first, self.first - wanted
        if wanted <= self.end:
            return wanted, 0
        # Deleting a topic deletes the group's offsets too, which a truncation does not.
        if self.committed is None:
            self._warn(f"offset {wanted} is past its end, so reading it as a new topic")
            return self.first, 0
        self._warn(f"offset {wanted} is past its end, so going on from {self.end}")
        return self.end, 0

    def _wanted(self) -> int | None:
        if self.committed is None:
            return self.stored
        offset, note = self.committed.offset, self.committed.metadata.split()
        if note[:1] == [_SIGNATURE]:
            if self.stored is None and self.stream in note[1:]:
                self._warn(f"no offset is stored, so going on from {offset}")
                return offset
        elif self.stored is None or self.stored > self.end:
            return offset
        elif offset > self.stored:
            self._warn(f"the group's offset was moved from {self.stored} to {offset}")
            return offset
        elif offset < self.stored:
            moved = f"the group's offset was moved back to {offset}"
            self._warn(f"{moved}, but no row is learned twice")
        return self.stored

    def _warn(self, what: str) -> None:
        log.warning("Stream %r, topic %r, partition %d: %s.", self.stream, *self.partition, what)
