"""All the state of one partition of one stream, and its way to and from the changelog."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, final

from processor.learning.blueprint import Blueprint
from processor.learning.model import Context
from processor.state.clocks import Clock
from processor.state.delays import DELAYS, Delays
from processor.state.early_labels import EarlyLabels
from processor.state.entities import Entities
from processor.state.events import EventKey, Events, event_key, event_keys, key_and_id
from processor.state.history import HISTORY, History
from processor.state.known_rows import KnownRows
from processor.state.models import Models
from processor.state.progress import PROGRESS, Progress
from processor.state.seen_ids import SeenIds
from processor.state.series import Panels, SeriesTable
from processor.state.watermark import Watermark
from processor.store import checkpoints, entries, snapshots
from processor.store.checkpoints import CHECKPOINT
from processor.store.snapshots import MODEL, SETTINGS
from processor.store.store import Change, Store
from processor.store.tables import Index, Table
from producers.errors import DriftlineError

_FEWEST_DELETIONS, _MOST_DELETED_BYTES = 2000, 64 << 20  # of dropped checkpoints, in one commit


class UnusableStateError(DriftlineError):
    """The changelog holds something that these settings, or this version, cannot go on from."""


@final
class PartitionState:
    """To restore one, `restore` each record from `store.offset` on, and then `finish_restoring`.

    `shares` counts the partitions that have models, and `has_key` says which keys belong here.
    """

    def __init__(
        self,
        store: Store,
        blueprint: Blueprint,
        place: tuple[str, int],
        shares: int,
        has_key: Callable[[str], bool],
    ) -> None:
        self.store, self._blueprint, self._settings = store, blueprint, blueprint.settings
        (self._stream, self.partition), self._has_key = place, has_key
        self.progress, self.history = Progress(), History(self._settings)
        self.clocks = self.progress.clocks
        self.models = Models(store, blueprint, shares)
        self.events = Events(store, blueprint, self.partition, shares)
        self.early = EarlyLabels(store, blueprint, shares)
        self.seen = SeenIds(store, self._settings, self.progress, shares)
        self.rows = KnownRows(store, blueprint, shares)
        self.entities = Entities(store, shares)
        self.series = SeriesTable(store, blueprint.forecaster, shares)
        self.panels = Panels(store, shares)
        self.remembered = self.entities, self.series, self.panels
        self.delays = Delays(store, blueprint, shares)
        self.scores_from = 0  # For a backtest: events of a lower sequence are not scored.
        self.met: deque[EventKey] = deque()  # events that have come for early labels
        # In the order in which a commit writes them.
        tables: Any = self.models, self.models.journal, self.events, self.early, self.seen
        tables += self.rows, *self.remembered, self.delays.waits, self.delays
        self.tables: dict[bytes, Table[Any]] = {table.kind: table for table in tables}
        # A later record may replace or delete a bad one, so faults wait until a restore's end.
        self._faults = Index(store, b"faults")
        self._deleted_up_to = b""  # in the oldest dropped checkpoint
        self._longest_jump = 1000 * self._settings.longest_jump
        self._timeout = 1000 * self._settings.longest_timeout

    def place(self, topic: str, partition: int) -> str:
        """The name of an offset. It reads all of a label topic, and its own partition of others."""
        return f"{topic}:{partition}" if topic == self._settings.label_topic else topic

    def offset(self, topic: str, partition: int) -> int | None:
        """The next one to read."""
        return self.progress.offsets.get(self.place(topic, partition))

    def advance_to(self, topic: str, partition: int, offset: int) -> None:
        self.progress.offsets[self.place(topic, partition)], self.progress.has_moved = offset, True

    def note_topics(self, ids: dict[str, str], remade: Container[str]) -> None:
        """Keep the ids of the topics, and forget the offsets in those that were made anew."""
        progress = self.progress
        for place in [place for place in progress.offsets if place.partition(":")[0] in remade]:
            del progress.offsets[place]
        if any(place.topic in remade for place in self.history.ends):
            self.history.forget()
        self.history.skipped = [each for each in self.history.skipped if each[0] not in remade]
        progress.has_moved |= not ids.items() <= progress.topic_ids.items()
        progress.topic_ids |= ids

    def tick(self, source: int, time: int | None, offset: int) -> int:
        """Tell a source's clock a record's time, if any. Says how many times that showed wrong."""
        if (clock := self.clocks.get(source)) is None:
            clock = self.clocks[source] = Clock(max(time or 0, 0))
        wrong = 0 if time is None else clock.tick(time, offset, self._longest_jump, self._timeout)
        progress = self.progress
        progress.has_moved = True
        progress.first_record = progress.first_record or (source, clock.now)
        return wrong

    def note_hand_over(self) -> None:
        """A server's events come by another topic, and another clock, than their labels."""
        self.progress.has_hand_overs = True
        self.let_labels_overtake()

    def let_labels_overtake(self) -> None:
        self.early.timeouts.age = 1000 * self._settings.early_wait(can_overtake=True)

    def note_import(self) -> None:
        self.progress.first_record, self.progress.has_moved = None, True
        self.progress.watermark = Watermark()
        self.history.forget()

    def replace_contexts(self, contexts: Mapping[str | None, Context]) -> None:
        """With those of imported models. They have been taught nothing of the waiting events."""
        for own in self.remembered:
            for item, _ in own.items():
                if own.model_key(item) in contexts:
                    own.put(item, None)
                    self.spill()
        for key, context in contexts.items():
            self.delays.forget(key)
            for name, stored in sorted(context.items(), key=lambda each: each[0] == "delays/"):
                kind, _, own_name = name.partition("/")
                table, item = self.tables[kind.encode()], event_key(key, own_name)
                value = table.decode(item, stored)
                if table.kind == DELAYS:
                    self.delays.adopt(key, value)
                else:
                    table.put(
                        item, replace(value, stamp=None) if table in self.remembered else value
                    )
                self.spill()

    def take_checkpoint(self) -> None:
        self.flush()
        self.history.begin_epoch()

    def restore(self, key: bytes | None, value: bytes | None) -> None:
        """Take a record of the changelog."""
        if whole := self.store.whole_entry(key, value):
            self.restore_entry(*whole)

    def restore_entry(self, name: bytes, stored: bytes | None) -> None:
        kind, item = entries.split_name(name)
        table, value, fault = self.tables.get(kind), None, None
        try:
            value = None if stored is None else self._checked(table, kind, item, stored)
        except entries.DAMAGE as error:
            stored, fault = None, str(error)
        if fault or self._faults.count:
            self._faults.put(name, fault)
        if table:
            table.restore(item, value)
        self.store.restore(name, stored)

    def finish_restoring(self) -> None:
        for name, fault in self._faults.items():
            raise self._unusable(f"the stored {name.decode(errors='replace')!r} {fault}")
        try:
            if progress := self.store.get(PROGRESS):
                self.progress.load(entries.unpack(progress), self._settings.clock)
            if history := self.store.get(HISTORY):
                self.history.load(entries.unpack(history))
            elif self.models.count or self.events.timeouts.count:
                self.history.know_only(self.clocks.values())
            self.models.find(None)  # A shared model replays its journal now, and not in a cycle.
        except entries.DAMAGE as error:
            raise self._unusable(f"what is stored cannot be used: {error}") from None
        self.progress.has_moved = bool(progress) and not self.has_what_was_logged
        if self.progress.has_hand_overs:
            self.note_hand_over()
        if self.progress.has_met_labels:
            self.meet_early_labels()

    @property
    def has_what_was_logged(self) -> bool:
        """A copy that was away for long can have missed deletions, which compaction removes."""
        return self.progress.counts == self._counts()

    def meet_early_labels(self) -> None:
        events = self.events
        named = (key_and_id(item) for item, _ in self.early.items())
        candidates = (
            event_keys(each, [event_id])[0]
            for key, event_id in named
            for each in ([key] if key else events.keys_with(event_id))
        )
        met = {k: e.sequence for k in candidates if (e := events.waiting(k)) and not e.label}
        self.met = deque(sorted(met, key=met.__getitem__))

    @property
    def pending_bytes(self) -> int:
        """About how much `changes` would give now."""
        return self.store.staged_bytes + sum(table.pending_bytes for table in self.tables.values())

    def flush(self) -> None:
        """Stage all that has changed. No job may be under way."""
        store, progress = self.store, self.progress
        store.epoch = self.history.latest_checkpoint
        has_rows = any(table.changed for table in (self.models, self.events, *self.remembered))
        for table in self.tables.values():
            table.flush()
        self._delete_dropped_checkpoints()
        if self.history.has_changed:
            store.stage(HISTORY, self.history.entry(), is_versioned=False)
        if has_rows:  # So that it is at the topic's end, for the dashboard.
            store.stage(SETTINGS, snapshots.settings_entry(self._blueprint), is_versioned=False)
        if progress.has_moved or store.unlogged:
            progress.has_moved, progress.has_met_labels = False, bool(self.met)
            progress.counts = self._counts()
            store.stage(PROGRESS, progress.entry(self._settings.clock))

    def changes(self) -> Iterator[Change]:
        """The changelog's records for all that has changed. `store.commit` must follow."""
        self.flush()
        return self.store.changes()

    def trim(self) -> None:
        """Bring the caches back within their bounds. No job may be under way."""
        for table in self.tables.values():
            table.trim()
        if self.models.is_overfull:
            self.flush()
            self.models.trim()

    def spill(self) -> None:
        """Bound the memory of a state that has no changelog to commit to."""
        if self.pending_bytes > 4 * self.store.most_staged_bytes:
            self.flush()
        self.store.spill()

    def load(self, stored: Iterable[tuple[bytes, bytes]]) -> None:
        """Restore from another store's entries."""
        for name, value in stored:
            self.restore_entry(name, value)
            self.store.spill()
        self.finish_restoring()

    def _checked(self, table: Table[Any] | None, kind: bytes, item: bytes, stored: bytes) -> Any:
        try:
            if table is None and kind not in (PROGRESS, HISTORY, SETTINGS, CHECKPOINT):
                raise ValueError("Driftline did not write it, or a newer Driftline did")
            value = table.checked(item, stored) if table else entries.unpack(stored)
        except entries.DAMAGE as error:
            raise ValueError(f"cannot be used: {error}") from None
        if table and (key := table.model_key(item)) and not self._has_key(key):
            raise ValueError(
                "belongs in another partition: the topic has gained partitions, or `label_topic` "
                "was added or removed"
            )
        return value

    def _counts(self) -> dict[str, int]:
        return {kind.decode(): table.count for kind, table in self.tables.items() if table.count}

    def _delete_dropped_checkpoints(self) -> None:
        """A part at a time, since there may be millions of entries, but faster than they come."""
        store, history = self.store, self.history
        count, size = max(_FEWEST_DELETIONS, 2 * store.unlogged), 0
        while history.dropped:
            prefix = checkpoints.kept_name(history.dropped[0], b"")
            for name, value in islice(store.scan(prefix, self._deleted_up_to), count):
                store.stage(name, None, is_versioned=False)
                self._deleted_up_to, count, size = name[len(prefix) :], count - 1, size + len(value)
                if not count or size > _MOST_DELETED_BYTES:
                    return
            if store.get(whole_copy := prefix[:-1]):
                store.stage(whole_copy, None, is_versioned=False)
            history.dropped, history.has_changed = history.dropped[1:], True
            self._deleted_up_to = b""

    def _unusable(self, cause: str) -> UnusableStateError:
        remedy = (
            "If the settings or partitions have changed, run `driftline models migrate CONFIG "
            f"{self._stream}`. Otherwise give the stream a new name and the old `topic`, or "
            f"discard what it has learned with `driftline models reset CONFIG {self._stream}`"
        )
        if "needs a newer Driftline" in cause:
            remedy = "Upgrade this worker"
        place = f"stream {self._stream!r}, partition {self.partition}"
        return UnusableStateError(f"{place}: {cause}. Nothing was changed. {remedy}")


def models_first(
    stored: Callable[[], Iterable[tuple[bytes, bytes]]],
) -> Iterator[tuple[bytes, bytes]]:
    """Entries in an order that a restore can take: each journal after its snapshot."""
    for is_model in (True, False):
        yield from (
            each for each in stored() if (entries.split_name(each[0])[0] == MODEL) == is_model
        )
