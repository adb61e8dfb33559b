"""One partition's models: how many there may be, when they expire, and how they are stored."""

import math
from collections.abc import Iterator
from typing import Any, final

from processor.learning.blueprint import Blueprint
from processor.learning.jobs import JournalTail, Lesson, LiveModel
from processor.learning.model import Model
from processor.refusals import Reason, RefusalError
from processor.state import journal
from processor.store import entries, snapshots
from processor.store.store import Store
from processor.store.tables import Index, Table
from processor.store.timers import NO_CLOCK, Timers
from producers.errors import DriftlineError

CACHE_BYTES = 320 << 20  # for the models of a stream


def item_of(key: str | None) -> bytes:
    return key.encode() if key else b""


def cached_models(blueprint: Blueprint) -> int:
    """How many fit in `CACHE_BYTES`. Few of a stream's models grow to their full size.

    One with a journal takes long to load, so there a user who has set a limit has them all cached.
    """
    if blueprint.is_journaled and blueprint.settings.max_models:
        return blueprint.settings.max_models
    each = blueprint.model_bytes + blueprint.parts.estimator.storage.growth_bytes // 4 + 500
    return CACHE_BYTES // each


@final
class LastActive(Index):
    """For `idle_timeout`: each model's source, its clock's reading, and the journal entry that said
    so. An imported model has had no label here, and so has `NO_CLOCK`."""

    def __init__(self, store: Store, timeout: float | None) -> None:
        super().__init__(store, b"active")
        self.timers = Timers(store, "idle", 1000 * (timeout or math.inf))

    def index(self, item: bytes, value: Any) -> None:
        self.timers.add(item, *value[:2])

    def unindex(self, item: bytes, value: Any) -> None:
        self.timers.remove(item, *value[:2])


@final
class Models(Table[LiveModel]):
    allowance = 300  # rows of journal, which replay about as fast as a snapshot loads

    def __init__(self, store: Store, blueprint: Blueprint, shares: int) -> None:
        """Each of the `shares` partitions has an equal part of the cache and of `max_models`."""
        super().__init__(store, snapshots.MODEL, max(1, cached_models(blueprint) // shares))
        self._blueprint, settings = blueprint, blueprint.settings
        self.limit = math.ceil(settings.max_models / shares) if settings.max_models else math.inf
        self.journal = journal.Journal(store, blueprint, self._note_journal_entry)
        self._last_active = LastActive(store, settings.idle_timeout)
        self.idle, self._expires = self._last_active.timers, bool(settings.idle_timeout)
        self._prior = LiveModel(blueprint.program.prior, blueprint.empty_memory)
        self._is_journaled, self._journaled_bytes = blueprint.is_journaled, 0
        self._row_bytes = 8 * (blueprint.program.width + blueprint.program.served.size)
        if not self._is_journaled:
            self.entry_bytes = blueprint.model_bytes + len(snapshots.header(blueprint))

    def find(self, key: str | None) -> LiveModel | None:
        """With all that its journal adds."""
        model = self.get(item := item_of(key))
        if self._is_journaled and model and not model.journal:
            if not journal.replay(self._blueprint, model, item, self.journal.get):
                raise DriftlineError(f"the journal of key {key!r} does not follow its snapshot")
            self.journal.trim()
        return model

    def for_predicting(self, key: str | None) -> LiveModel:
        return self.find(key) or self._prior

    def for_learning(self, key: str | None, source: int, now: int) -> LiveModel:
        item = item_of(key)
        if (model := self.find(key) if self._is_journaled else self.get(item)) is None:
            self.require_room(key)
            prior = self._blueprint.program.prior, self._prior.memory
            model = self._add(key, *prior, (source, now))
        elif self._expires and model.active != (source, now):
            self._last_active.put(item, (source, now, -1))
        model.active, self.changed[item] = (source, now), None
        return model

    def note_learned(self, job: Lesson) -> None:
        """For the journal. No forecast that its rows were served may still be pending."""
        if tail := job.model.journal:
            tail.unwritten.append(job)
            self._journaled_bytes += len(job.inputs) * self._row_bytes

    def add(self, model: Model, active: snapshots.Active = None) -> None:
        self._add(model.key, model.state, model.memory, active)

    def copies(self) -> Iterator[tuple[Model, snapshots.Active]]:
        for item, _ in self.items():
            if model := self.find(self.model_key(item)):
                yield self._copy(item, model), model.active

    def has_room_for(self, key: str | None) -> bool:
        return self.count < self.limit or self.get(item_of(key)) is not None

    def require_room(self, key: str | None) -> None:
        if not self.has_room_for(key):
            raise RefusalError(
                Reason.MODEL_LIMIT,
                f"this partition already holds its share of `max_models`, {self.limit:,}; "
                "raise that setting, or set `idle_timeout` to forget idle keys",
            )

    def end_journals(self) -> None:
        """Have each model in memory written whole, so that loading it replays nothing."""
        for item, model in self._cache.items():
            if model and (tail := model.journal) and (tail.entries or tail.unwritten):
                tail.step = -1
                self.touch(item)

    def model_key(self, item: bytes) -> str | None:
        return item.decode() or None

    @property
    def pending_bytes(self) -> int:
        return super().pending_bytes + self._journaled_bytes

    def flush(self) -> None:
        super().flush()
        self.journal.flush()
        self._journaled_bytes = 0

    def index(self, item: bytes, value: LiveModel) -> None:
        if self._expires:
            self._last_active.put(item, (*(value.active or (NO_CLOCK, 0)), -1))

    def unindex(self, item: bytes, value: LiveModel) -> None:
        if self._expires:
            self._last_active.put(item, None)

    def encode(self, item: bytes, value: LiveModel) -> bytes:
        return snapshots.encode(self._copy(item, value), value.active)

    def decode(self, item: bytes, stored: bytes) -> LiveModel:
        key = self.model_key(item)
        model, active = snapshots.decode(key, entries.unpack(stored), self._blueprint)
        return LiveModel(model.state, model.memory, active)

    def _add(self, key: str | None, state: Any, memory: Any, active: snapshots.Active) -> LiveModel:
        model = LiveModel(state, memory, active)
        if self._is_journaled:
            model.journal = JournalTail()
            self._journaled_bytes += self._blueprint.model_bytes
        self.put(item_of(key), model)
        return model

    def _copy(self, item: bytes, model: LiveModel) -> Model:
        state = self._blueprint.program.arrays(model.state) if self._is_journaled else model.state
        return Model(self.model_key(item), self._blueprint, state, model.memory)

    def _write(self, item: bytes, value: LiveModel | None) -> None:
        if self._is_journaled:
            rows = self._blueprint.parts.estimator.storage.journal_rows // max(1, self.count)
            if value and self.journal.extend(item, value, self.allowance + rows):
                return
            self.journal.clear(item)
            if value:
                value.journal = JournalTail(journal.step_of(value))
        super()._write(item, value)

    def _note_journal_entry(self, item: bytes, number: int, stored: bytes) -> None:
        if (known := self._last_active.get(item)) and number > known[2]:
            active = entries.unpack(stored).facts["active"]
            self._last_active.put(item, (*active, number))
