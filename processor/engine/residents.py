"""One partition's models in memory: how many there may be, when they expire, and which changed."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, final

from processor.engine.clocks import Clock, Timeline
from processor.learning.blueprint import Blueprint, Memory
from processor.learning.model import Model
from processor.learning.redo import RedoLog
from processor.refusals import Reason, RefusalError
from processor.store import snapshots
from processor.store.entries import Entry, StateSection


@dataclass(slots=True, eq=False)
class Resident:
    """A model at work. Learning replaces its state and memory, and may use up the old state."""

    state: Any
    memory: Memory
    active: snapshots.Active = None
    redo: RedoLog | None = None  # where it is updated in place


@final
class Residents(StateSection):
    default_bytes = 2**30  # for each stream, where `max_models` is not set

    def __init__(self, blueprint: Blueprint, partitions: int) -> None:
        super().__init__(blueprint, partitions)
        largest = blueprint.model_bytes + blueprint.parts.estimator.growth_bytes
        most = blueprint.settings.max_models or max(1, self.default_bytes // largest)
        # A share for each partition, so that which worker holds it makes no difference.
        self.limit = math.ceil(most / partitions)
        self.by_key: dict[str | None, Resident] = {}
        self.changed: set[str | None] = set()
        self._created = 0
        self._prior = Resident(blueprint.program.prior, blueprint.empty_memory)
        self._idle_timeout = blueprint.settings.idle_timeout
        self._idle: Timeline[str | None] = Timeline()

    def for_predicting(self, key: str | None) -> Resident:
        return self.by_key.get(key, self._prior)

    def for_learning(self, key: str | None, source: int, now: int) -> Resident:
        resident = self.by_key.get(key) or self._create(key)
        if self._idle_timeout:
            if resident.active:
                self._idle.remove(key, resident.active[0])
            self._idle.add(key, source, now)
        resident.active = (source, now)
        self.changed.add(key)
        return resident

    def expire(self, source: int, clock: Clock) -> int:
        """Forget those that have been idle for too long, and say how many they were."""
        count = len(self.by_key)
        for key in self._idle.older_than(1000 * (self._idle_timeout or math.inf), source, clock):
            self._idle.remove(key, source)
            del self.by_key[key]
            self.changed.add(key)
        return count - len(self.by_key)

    def start_clocks(self, imported_at: snapshots.Active) -> None:
        """Line up the models for expiry. An imported one has had no label here to go by."""
        if self._idle_timeout:
            self._idle = Timeline()
            for model in self.by_key.values():
                model.active = model.active or imported_at
            active = {key: model.active for key, model in self.by_key.items() if model.active}
            # By the time alone: a sort holds up the group's heartbeats, and tuples take longer.
            for key in sorted(active, key=lambda key: active[key][1]):
                self._idle.add(key, *active[key])

    def get(self, key: str | None) -> Model:
        blueprint, resident = self._blueprint, self.by_key[key]
        state = (
            blueprint.program.arrays(resident.state) if blueprint.is_journaled else resident.state
        )
        return Model(key, blueprint, state, resident.memory)

    def put(self, model: Model) -> None:
        """The clocks must be started again afterwards."""
        self.by_key[model.key] = Resident(model.state, model.memory)
        self.changed.add(model.key)

    def load(self, item: bytes, entry: Entry | None) -> None:
        key = self.model_of(item)
        self.by_key.pop(key, None)
        if entry:
            model, active = snapshots.decode(key, entry, self._blueprint)
            self.by_key[key] = Resident(model.state, model.memory, active)

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        changed, self.changed, self._created = self.changed, set(), 0
        for key in changed:
            yield self._entry(key) if key in self.by_key else ((key or "").encode(), None)

    def everything(self) -> Iterator[tuple[bytes, bytes]]:
        return map(self._entry, self.by_key)

    def forget_changes(self) -> None:
        self.changed.clear()

    def changed_bytes(self) -> int:
        if self._blueprint.is_journaled:  # Only new ones are sure to be written.
            return self._created * self._blueprint.model_bytes
        each = self._blueprint.model_bytes + len(snapshots.header(self._blueprint))
        return len(self.changed) * each

    def rows_seen(self) -> int:
        arrays = (self._blueprint.program.arrays(each.state) for each in self.by_key.values())
        return round(sum(float(each["rows_seen"]) for each in arrays))

    def model_keys(self) -> Iterable[str | None]:
        return self.by_key

    @staticmethod
    def model_of(item: bytes) -> str | None:
        return item.decode() or None

    def require_room(self, key: str | None) -> None:
        if key not in self.by_key and len(self.by_key) >= self.limit:
            raise RefusalError(
                Reason.MODEL_LIMIT,
                f"this partition already holds its share of `max_models`, {self.limit:,}; "
                "raise that setting, or set `idle_timeout` to forget idle keys",
            )

    def _entry(self, key: str | None) -> tuple[bytes, bytes]:
        return (key or "").encode(), snapshots.encode(self.get(key), self.by_key[key].active)

    def _create(self, key: str | None) -> Resident:
        self.require_room(key)
        self._created += 1
        self.by_key[key] = Resident(self._blueprint.program.prior, self._blueprint.empty_memory)
        return self.by_key[key]
