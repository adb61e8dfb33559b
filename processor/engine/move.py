"""Migration: all that a stream has stored, brought to today's settings and partitions.

The stored entries are loaded under the settings that wrote them. Each is then converted, and goes
to the home that its key has now. What moves goes by the clock of its new partition, and keeps the
age that it had.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, final

import orjson

from processor.codecs.schemas import Schemas
from processor.engine import hand_overs, routing
from processor.engine.clocks import Clock
from processor.engine.history import CHECKPOINT, HISTORY
from processor.engine.shard import Shard
from processor.engine.stored_rows import dump_row, load_annotations, load_forecast, load_row
from processor.engine.stream import Stream
from processor.learning.blueprint import Blueprint
from processor.learning.migration import Migration
from processor.settings import Settings
from processor.store import entries, snapshots
from processor.store.snapshots import MODEL, SETTINGS
from producers.errors import DriftlineError
from producers.records import Output, Record

Stored = Mapping[int, Mapping[bytes, bytes]]  # each partition's latest records, in their order
_Timed = tuple[tuple[float, int], bytes, dict[str, Any], Any]  # its turn, name, facts and body


@final
class Move:
    """Go through its `steps`, and store the `shards` of its `stream` in place of all there was."""

    def __init__(self, settings: Settings, name: str, partitions: int, stored: Stored) -> None:
        self.stream = new = Stream(settings, name, partitions, Schemas(), looks_twice=False)
        try:
            old = _stored_blueprint(stored) or new.blueprint
        except entries.DAMAGE as error:
            raise DriftlineError(f"the stored settings cannot be used: {error}") from None
        self.migration = Migration(old, new.blueprint)
        self._olds = {partition: Shard(name, partition, 1, old) for partition in stored}
        for partition, shard in self._olds.items():
            for key, value in stored[partition].items():
                if entries.split_name(key)[0] != CHECKPOINT:
                    shard.load(key, value)
            shard.finish_loading(wherever=True)
        self._shards = [new.open(partition) for partition in range(partitions)]
        self._timed: dict[int, list[_Timed]] = defaultdict(list)
        self._seen: dict[int, list[tuple[float, list[Any]]]] = defaultdict(list)
        self.models = sum(len(shard.models.by_key) for shard in self._olds.values())
        self.events = sum(len(shard.waiting.events) for shard in self._olds.values())
        self.checkpoints = sum(len(shard.history.numbers) for shard in self._olds.values())
        self.moved: set[str | None] = set()  # the keys that have another home
        self.discarded: Counter[str] = Counter()
        for shard in self._shards:
            self._copy_progress(shard)

    def steps(self) -> Iterator[None]:
        """One for each model."""
        for old in self._olds.values():
            for key, resident in old.models.by_key.items():
                model, active = self.migration.model(old.models.get(key)), resident.active
                active = active and self._restamped(old, key, *active)
                name = entries.name_of(MODEL, (key or "").encode())
                self._home(old, key).load(name, snapshots.encode(model, active))
                yield
            self._move_events(old)
            self._move_early_labels(old)
            self._move_seen_ids(old)
        for shard in self._shards:
            self._finish(shard)

    def forwarded(self, record: Record) -> Iterator[Output]:
        """What stands in for a record that is still unread in the repartition topic."""
        stream, key = self.stream, record.key.decode(errors="replace") if record.key else None
        home = routing.home(key, stream.homes)
        if not hand_overs.is_hand_over(record):
            yield Output(record.topic, home, record.key, record.value, record.headers)
            return
        _, facts, served = entries.unpack(record.value or b"")
        if facts["shape"] == stream.blueprint.row_meaning:
            yield hand_overs.sent_on(record, record.value or b"", key, home)
        elif row := self._row(facts, served):
            yield hand_overs.sent_on(record, entries.pack(*row), key, home)

    def _copy_progress(self, shard: Shard) -> None:
        if old := self._olds.get(shard.partition):
            for _, entry in old.progress.everything():
                shard.load(b"progress", entry)
        clocks = [clock for each in self._olds.values() for clock in each.clocks.values()]
        latest = max(clocks, key=lambda clock: _time(clock, clock.now), default=Clock())
        own = self.stream.settings.source_of(shard.partition)
        if own not in shard.clocks and clocks:
            shard.clocks[own] = replace(latest, doubted=None)
            if self.migration.old.settings.clock != self.stream.settings.clock:
                shard.clocks[own].skew = None

    def _home(self, old: Shard, key: str | None) -> Shard:
        if (home := routing.home(key, self.stream.homes)) != old.partition:
            self.moved.add(key)
        return self._shards[home]

    def _restamped(self, old: Shard, key: str | None, source: int, since: int) -> tuple[int, int]:
        """The clock that something goes by from now on, and its reading for the same moment."""
        home, source_of = self._home(old, key), self.stream.settings.source_of
        stays = home.partition == old.partition and source_of(source) == source
        if stays or (was := old.clocks.get(source)) is None:
            return source, since
        clock = home.clocks[own := source_of(home.partition)]
        if since <= was.gap:
            return own, clock.gap
        if None in (was.skew, clock.skew):
            return own, max(clock.now - (was.now - since), clock.gap + 1)
        # Its readings may have begun later, and none may look as if it were from before a gap.
        clock.gap = min(clock.gap, -(2**53)) if clock.gap == -1 else clock.gap
        return own, max(_time(was, since) + (clock.skew or 0), clock.gap + 1)

    def _row(self, facts: dict[str, Any], served: Any) -> tuple[dict[str, Any], bytes] | None:
        migration = self.migration
        inputs = load_row(migration.old, facts)
        served = migration.served(load_forecast(migration.old, facts, served))
        try:
            inputs = migration.inputs(inputs)
        except ValueError:
            self.discarded["event(s) whose action is gone"] += 1
            return None
        facts = facts | dump_row(migration.new, inputs, served) | {"format": entries.FORMAT}
        return facts, served or b""

    def _is_relabelled(self, facts: dict[str, Any]) -> bool:
        if "label" in facts:
            facts["label"] = self.migration.label(facts["label"])
            self.discarded["label(s) whose class is gone"] += facts["label"] is None
        return facts.get("label", 0) is not None

    def _has_its_action(self, facts: dict[str, Any]) -> bool:
        try:
            load_annotations(self.migration.new, facts)
        except ValueError:
            self.discarded["reward(s) whose action is gone"] += 1
            return False
        return True

    def _move_events(self, old: Shard) -> None:
        for item, entry in old.waiting.everything():
            (key, event_id), (_, facts, served) = orjson.loads(item), entries.unpack(entry)
            since, body = -float("inf"), b""
            if event := old.waiting.events.get((key, event_id)):
                if not (self._is_relabelled(facts) and (row := self._row(facts, served))):
                    continue
                facts, body = row
                facts["clock"], facts["since"] = self._restamped(old, key, event.clock, event.since)
                since = self._time_at_home(old, key, facts["clock"], facts["since"])
            self._line_up(old, key, since, entries.name_of(b"event", item), facts, body)

    def _move_early_labels(self, old: Shard) -> None:
        for item, entry in old.early.everything():
            (key, _), (_, facts, body) = orjson.loads(item), entries.unpack(entry)
            if self._is_relabelled(facts) and self._has_its_action(facts):
                facts["since"] = self._restamped(old, key, *facts["since"])
                since = self._time_at_home(old, key, *facts["since"])
                self._line_up(old, key, since, entries.name_of(b"early", item), facts, body)

    def _move_seen_ids(self, old: Shard) -> None:
        for _, entry in old.seen.everything():
            for key, event_id, *stamp in entries.unpack(entry).facts["ids"]:
                source, since = self._restamped(old, key, *stamp)
                turn = self._time_at_home(old, key, source, since)
                self._seen[self._home(old, key).partition].append(
                    (turn, [key, event_id, source, since])
                )

    def _time_at_home(self, old: Shard, key: str | None, source: int, since: int) -> float:
        return _time(self._home(old, key).clocks.get(source, Clock()), since)

    def _line_up(
        self, old: Shard, key: str | None, since: float, name: bytes, facts: Any, body: Any
    ) -> None:
        turn = since, facts["sequence"]
        self._timed[self._home(old, key).partition].append((turn, name, facts, body))

    def _finish(self, shard: Shard) -> None:
        timed = sorted(self._timed.pop(shard.partition, ()), key=lambda each: each[0])
        for sequence, (_, name, facts, body) in enumerate(timed, start=1):
            shard.load(
                name, entries.pack(facts | {"format": entries.FORMAT, "sequence": sequence}, body)
            )
        if seen := sorted(self._seen.pop(shard.partition, ()), key=lambda each: each[0]):
            shard.load(b"seen/0", entries.pack({"ids": [each for _, each in seen]}))
        # The prior is the only checkpoint that fits, if all since can be read again from the input.
        old = self._olds.get(shard.partition)
        topics = {place.topic for place in old.history.ends} if old else set()
        if old and not self.moved and self.stream.repartition_topic not in topics:
            old.history.keep_checkpoints(0)
            for _, entry in old.history.everything():
                shard.load(HISTORY, entry)
        shard.finish_loading()
        for each in () if shard.history.eras else self._olds.values():  # Its keys came from any.
            eras = each.history.before_eras, *each.history.eras
            shard.history.before_eras.cover(span for era in eras for span in era.spans)
        if self.stream.settings.checkpoint_every and shard.history.eras and shard.history.ends:
            shard.take_checkpoint()


def _time(clock: Clock, reading: int) -> int:
    return reading - (clock.skew or 0)


def _stored_blueprint(stored: Stored) -> Blueprint | None:
    """That of any model or, where none has had a label yet, of the waiting events."""
    found = None
    for records in stored.values():
        firsts = _first_of_each_kind(records.items())
        settings = entries.unpack(firsts[SETTINGS]) if SETTINGS in firsts else None
        others = str(settings.body, "utf-8") if settings else snapshots.ANY_SETTINGS
        if MODEL in firsts:
            return snapshots.decode(None, entries.unpack(firsts[MODEL]), settings=others)[
                0
            ].blueprint
        if settings and b"event" in firsts:
            found = snapshots.stored_blueprint(settings.facts["shape"], others)
    return found


def _first_of_each_kind(records: Iterable[tuple[bytes, bytes]]) -> dict[bytes, Any]:
    chunker, firsts = entries.Chunker(), {}
    for key, value in records:
        if (kind := entries.split_name(key)[0]) not in firsts and (
            whole := chunker.join(key, value)
        ):
            firsts[kind] = whole[1]
    return firsts
