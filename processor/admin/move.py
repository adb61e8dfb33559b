"""Migration: all that a stream has stored, brought to today's settings and partitions.

The stored entries are loaded under the settings that wrote them. Each is then converted, and goes
to the partition that its key has now. What moves goes by the clock of its new partition, and keeps
the age that it had.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, final

from processor.codecs.schemas import Schemas
from processor.engine import hand_overs
from processor.engine.stream import Stream
from processor.learning.blueprint import Blueprint
from processor.learning.jobs import Revised
from processor.learning.migration import Migration
from processor.messages.parser import Inputs
from processor.settings import Settings
from processor.state import contexts, rows
from processor.state.clocks import Clock
from processor.state.events import EVENT, Settled, WaitingEvent, key_and_id
from processor.state.known_rows import KnownRow
from processor.state.partition import PartitionState, models_first
from processor.state.progress import PROGRESS
from processor.state.seen_ids import SeenId
from processor.store import entries, snapshots
from processor.store.checkpoints import CHECKPOINT
from processor.store.snapshots import MODEL, SETTINGS
from processor.store.store import Store
from producers.errors import DriftlineError
from producers.records import Output, Record

_NO_ACTION, _NO_CLASS = "event(s) whose action is gone", "label(s) whose class is gone"


@final
class Move:
    """Go through its `steps`, and store the `states` of its `stream` in place of all there was."""

    def __init__(
        self, settings: Settings, name: str, partitions: int, stored: Mapping[int, Store]
    ) -> None:
        self.stream = new = Stream(settings, name, partitions, Schemas())
        try:
            old = _stored_blueprint(stored) or new.blueprint
        except entries.DAMAGE as error:
            raise DriftlineError(f"the stored settings cannot be used: {error}") from None
        self.migration = Migration(old, new.blueprint)
        self._olds: dict[int, PartitionState] = {}
        for partition, store in stored.items():
            state = PartitionState(Store(), old, (name, partition), len(stored), lambda _: True)
            found = models_first(store.entries)
            state.load(each for each in found if entries.split_name(each[0])[0] != CHECKPOINT)
            self._olds[partition] = state
        self.models = sum(state.models.count for state in self._olds.values())
        self.events = sum(state.events.timeouts.count for state in self._olds.values())
        self.checkpoints = sum(len(state.history.numbers) for state in self._olds.values())
        self.moved: set[str | None] = set()  # the keys that have another partition
        self.discarded: Counter[str] = Counter()
        for partition in range(partitions):
            self._copy_progress(new.open(partition))

    def steps(self) -> Iterator[None]:
        """One for each model."""
        for old in self._olds.values():
            for model, active in old.models.copies():
                active = active and self._restamped(old, model.key, *active)
                self._new_state(old, model.key).models.add(self.migration.model(model), active)
                yield
            self._move_events(old)
            self._move_early_labels(old)
            self._move_seen_ids(old)
            self._move_known_rows(old)
            self._move_entities(old)
            self._move_series(old)
            self._move_delays(old)
        for state in self.stream.states.values():
            self._finish(state)

    def forwarded(self, record: Record) -> Iterator[Output]:
        """What stands in for a record that is still unread in the repartition topic."""
        key = record.key.decode(errors="replace") if record.key else None
        partition, migration = self.stream.route.partition_of(key), self.migration
        if not hand_overs.is_hand_over(record):
            yield Output(record.topic, partition, record.key, record.value, record.headers)
            return
        _, facts, body = entries.unpack(record.value or b"")
        if facts["shape"] == migration.new.row_meaning:
            yield hand_overs.sent_on(record, record.value or b"", key, partition)
        elif inputs := self._inputs(rows.load_row(migration.old, facts)):
            served = migration.served(rows.load_forecast(migration.old, facts, body))
            facts |= rows.dump_row(migration.new, inputs, served) | {"format": entries.FORMAT}
            yield hand_overs.sent_on(record, entries.pack(facts, served or b""), key, partition)

    def _copy_progress(self, state: PartitionState) -> None:
        old = self._olds.get(state.partition)
        state.load([(PROGRESS, stored)] if old and (stored := old.store.get(PROGRESS)) else [])
        state.progress.seen_ids = max(each.progress.seen_ids for each in self._olds.values())
        clocks = [clock for each in self._olds.values() for clock in each.clocks.values()]
        latest = max(clocks, key=lambda clock: _time(clock, clock.now), default=Clock())
        own = self.stream.settings.source_of(state.partition)
        if own not in state.clocks and clocks:
            state.clocks[own] = replace(latest, pending=None)
            if self.migration.old.settings.clock != self.stream.settings.clock:
                state.clocks[own].skew = None

    def _new_state(self, old: PartitionState, key: str | None) -> PartitionState:
        if (partition := self.stream.route.partition_of(key)) != old.partition:
            self.moved.add(key)
        self.stream.states[partition].spill()
        return self.stream.states[partition]

    def _restamped(
        self, old: PartitionState, key: str | None, source: int, since: int
    ) -> tuple[int, int]:
        """The clock that something goes by from now on, and its reading for the same moment."""
        new, source_of = self._new_state(old, key), self.stream.settings.source_of
        stays = new.partition == old.partition and source_of(source) == source
        if stays or (was := old.clocks.get(source)) is None:
            return source, since
        clock = new.clocks[own := source_of(new.partition)]
        if since <= was.gap:
            return own, clock.gap
        if None in (was.skew, clock.skew):
            return own, max(clock.now - (was.now - since), clock.gap + 1)
        # Its readings may have begun later, and none may look as if it were from before a gap.
        clock.gap = min(clock.gap, -(2**53)) if clock.gap == -1 else clock.gap
        return own, max(_time(was, since) + (clock.skew or 0), clock.gap + 1)

    def _inputs(self, inputs: Inputs) -> Inputs | None:
        try:
            return self.migration.inputs(inputs)
        except ValueError:
            self.discarded[_NO_ACTION] += 1
            return None

    def _label(self, value: float) -> float | None:
        label = self.migration.label(value)
        self.discarded[_NO_CLASS] += label is None
        return label

    def _move_events(self, old: PartitionState) -> None:
        for event_key, found in old.events.items():
            key, _ = key_and_id(event_key)
            clock, since = self._restamped(old, key, found.clock, found.since)
            if isinstance(found, Settled):
                moved: Any = found._replace(clock=clock, since=since)
            else:
                moved = self._converted(replace(found, clock=clock, since=since))
            if moved:
                self._new_state(old, key).events.put(event_key, moved)

    def _converted(self, event: WaitingEvent) -> WaitingEvent | None:
        if event.label:
            if (value := self._label(event.label.value)) is None:
                return None
            event.label = event.label._replace(value=value)
        if not (inputs := self._inputs(event.inputs)):
            return None
        event.taught = None if event.taught is None else self.migration.label(event.taught)
        served: Any = event.served
        if isinstance(served, Revised):
            forecast = self.migration.served(served.forecast)
            return replace(event, inputs=inputs, served=forecast and Revised(forecast, served.told))
        return replace(event, inputs=inputs, served=self.migration.served(served))

    def _move_early_labels(self, old: PartitionState) -> None:
        for event_key, label in old.early.items():
            key, _ = key_and_id(event_key)
            try:
                said = rows.dump_annotations(self.migration.old, label.annotations)
                label = label._replace(annotations=rows.load_annotations(self.migration.new, said))
            except ValueError:
                self.discarded["reward(s) whose action is gone"] += 1
                continue
            if (value := self._label(label.value)) is not None:
                clock, since = self._restamped(old, key, label.clock, label.since)
                label = label._replace(clock=clock, since=since, value=value)
                self._new_state(old, key).early.put(event_key, label)

    def _move_seen_ids(self, old: PartitionState) -> None:
        for _, ids in old.seen.items():
            groups: dict[tuple[PartitionState, int], list[SeenId]] = defaultdict(list)
            for event_key, *stamp, number in ids:
                key, _ = key_and_id(event_key)
                new, (source, since) = self._new_state(old, key), self._restamped(old, key, *stamp)
                number += new.progress.seen_ids - old.progress.seen_ids
                groups[new, source].append(SeenId(event_key, source, since, number))
            for (new, _), group in groups.items():
                new.seen.add_entry(sorted(group, key=lambda each: each[2:]))

    def _move_known_rows(self, old: PartitionState) -> None:
        for event_key, row in old.rows.items():
            key, _ = key_and_id(event_key)
            label = None if row.label is None else self.migration.label(row.label)
            if (label is None) == (row.label is None) and (inputs := self._inputs(row.inputs)):
                clock, since = self._restamped(old, key, row.clock, row.since)
                served: Any = row.served
                moved = KnownRow(
                    clock, since, row.sequence, inputs, self.migration.served(served), label
                )
                self._new_state(old, key).rows.put(
                    event_key, replace(moved, unscored_for=row.unscored_for)
                )

    def _move_entities(self, old: PartitionState) -> None:
        was, now = self.migration.old.history, self.migration.new.history
        for item, summary in old.entities.items():
            key, name = key_and_id(item)
            if was and now and (moved := now.carried_summary(was, name, summary)):
                moved.stamp = moved.stamp and self._restamped(old, key, *moved.stamp)
                self._new_state(old, key).entities.put(item, moved)

    def _move_series(self, old: PartitionState) -> None:
        """Each comes to today's period and features when it is next used."""
        for table in (old.series, old.panels) if self.stream.blueprint.forecaster else ():
            for item, value in table.items():
                key, _ = key_and_id(item)
                stamp = value.stamp and self._restamped(old, key, *value.stamp)
                self._new_state(old, key).tables[table.kind].put(item, replace(value, stamp=stamp))

    def _move_delays(self, old: PartitionState) -> None:
        for item, own in old.delays.items() if self.stream.settings.label_timeout else ():
            key, _ = key_and_id(item)
            moved = replace(own)
            if own.origin is not None:
                moved.source, now = self._restamped(old, key, own.source, own.origin + own.now)
                moved.origin = now - own.now
            self._new_state(old, key).delays.carry(
                key, old.delays, moved, self.migration.label_sources.tolist()
            )

    def _finish(self, state: PartitionState) -> None:
        # The prior is the only checkpoint that fits, if all since can be read again from the input.
        old, history = self._olds.get(state.partition), state.history
        topics = {place.topic for place in old.history.ends} if old else set()
        if old and not self.moved and self.stream.repartition_topic not in topics:
            old.history.keep_checkpoints(0)
            history.load(entries.unpack(old.history.entry()))
        elif state.models.count or state.events.timeouts.count:
            history.know_only(state.clocks.values())
        for each in () if history.epochs else self._olds.values():  # Its keys came from any.
            epochs = each.history.before_epochs, *each.history.epochs
            history.before_epochs.cover(span for epoch in epochs for span in epoch.spans)
        history.has_changed = True
        state.meet_early_labels()
        if self.stream.settings.checkpoint_every and history.epochs and history.ends:
            state.take_checkpoint()
        state.flush()


def _time(clock: Clock, reading: int) -> int:
    return reading - (clock.skew or 0)


def _stored_blueprint(stored: Mapping[int, Store]) -> Blueprint | None:
    """That of any model or, where none has had a label yet, of the waiting events."""
    found = None
    for store in stored.values():
        settings = entries.unpack(entry) if (entry := store.get(SETTINGS)) else None
        others = str(settings.body, "utf-8") if settings else snapshots.ANY_SETTINGS
        for _, snapshot in store.entries(MODEL):
            return snapshots.decode(None, entries.unpack(snapshot), settings=others)[0].blueprint
        if settings and any(any(store.entries(kind)) for kind in (EVENT, *contexts.KINDS)):
            found = snapshots.stored_blueprint(settings.facts["shape"], others)
    return found
