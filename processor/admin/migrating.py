"""`models migrate` on a cluster: the stored state in, and one transaction out.

Partitions cannot be added inside a transaction, so they come first. If it ends there, the old state
is whole, and the next run finds less to do.
"""

from collections.abc import Iterator
from typing import final

from processor.admin.move import Move
from processor.admin.stored_models import StoredModels
from processor.engine import hand_overs
from processor.settings import Settings
from processor.store import entries
from processor.topics.progress import Show
from processor.topics.topology import partitions_of, require_equal_counts
from producers.errors import DriftlineError
from producers.records import Offsets, Output, TopicPartition


@final
class Migrating:
    """Making one does all the work in temporary stores, for the one stream in `settings`."""

    def __init__(self, store: StoredModels, settings: Settings, show: Show) -> None:
        ((name, stream),) = settings.streams.items()
        self._store, self._topics = (
            store,
            (settings.state_topic(name), settings.repartition_topic(name)),
        )
        self._ends = store.begin_edit(create_topics=False)
        counts = store.admin.partition_counts([stream.topic, *self._topics])
        self._before = min((counts.get(topic, 0) for topic in self._topics), default=0)
        if not self._before:
            raise DriftlineError(f"stream {name!r} of {settings.name!r} has stored nothing yet")
        self._count = counts.get(stream.topic, len(self._ends))
        if self._count < len(self._ends):
            require_equal_counts(settings, name, self._count, len(self._ends))
        self._stored = store.copy(self._ends, show)
        # One that was killed may have added partitions, and stored nothing in them.
        in_use = (number + 1 for number, stored in self._stored.items() if any(stored.entries()))
        self._before = min(self._before, max(in_use, default=self._before))
        try:
            self._move = move = Move(settings, name, self._count, self._stored)
            for done, _ in enumerate(move.steps()):
                show("migrating", done, move.models)
            self._forwarded = self._unread()
        except entries.DAMAGE as error:
            raise DriftlineError(f"stream {name!r}: {error}. Nothing was changed") from None

    @property
    def changes(self) -> list[str]:
        """In words. With none, there is nothing to store."""
        move, changes = self._move, list(self._move.migration.changes)
        if self._before < self._count:
            changes.append(f"go from {self._before:,} partition(s) to {self._count:,}")
        if move.moved:
            changes.append(f"move {len(move.moved):,} key(s) to other partitions")
        if changes and move.checkpoints:
            changes.append(f"drop {move.checkpoints:,} checkpoint(s), so do any unlearning first")
        return changes + [
            f"discard {count:,} {what}" for what, count in move.discarded.items() if count
        ]

    @property
    def extent(self) -> str:
        return f"{self._move.models:,} model(s) and {self._move.events:,} waiting event(s)"

    def commit(self) -> None:
        admin, stream = self._store.admin, self._move.stream
        for topic in self._topics:
            admin.grow_topic(topic, self._count)
        added = range(self._before, self._count)
        if admin.partition_counts([stream.settings.topic]):  # Nothing in them is to be passed over.
            places = [TopicPartition(stream.settings.topic, number) for number in added]
            for place, first in admin.first_offsets(places).items():
                if stream.states[place.partition].offset(*place) is None:
                    stream.states[place.partition].advance_to(*place, first)
        everywhere = partitions_of(dict.fromkeys(self._topics, self._count))
        self._store.commit_edit(self._outputs(), dict.fromkeys(everywhere, 0) | self._ends)

    def _unread(self) -> list[Output]:
        """What a server handed over is of the old shape, so all that is unread is sent anew."""
        admin, stream = self._store.admin, self._move.stream
        places = partitions_of(admin.partition_counts([stream.repartition_topic]))
        firsts, ends = admin.first_offsets(places), admin.high_watermarks(places)
        starts: Offsets = {
            p: max(stream.states[p.partition].offset(*p) or 0, firsts[p]) for p in places
        }
        unread = list(self._store.records(starts, ends))
        if not any(map(hand_overs.is_hand_over, unread)):
            return []
        self._ends |= ends
        for place, end in ends.items():
            stream.states[place.partition].advance_to(*place, end)
        unread.sort(key=lambda record: not hand_overs.is_hand_over(record))  # before their labels
        return [output for record in unread for output in self._move.forwarded(record)]

    def _outputs(self) -> Iterator[Output]:
        states = self._move.stream.states
        for state in states.values():
            state.flush()
        yield from self._store.differences(self._stored, {p: s.store for p, s in states.items()})
        yield from self._forwarded
