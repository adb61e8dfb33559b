"""The models in memory: their numbers in one array for the stream, the rest by partition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from processor.engine.timeline import Timeline
from processor.learning.blueprint import Blueprint
from processor.learning.model import Model
from processor.learning.vocabulary import Vocabulary
from processor.refusals import Reason, RefusalError
from processor.state import entries, snapshots

DEFAULT_MODEL_MEMORY = 2**30  # for each stream, where `max_models` is not set


@dataclass(slots=True)
class Resident:
    slot: int
    vocabulary: Vocabulary
    active: tuple[int, int] | None = None  # the source partition and clock of its latest label


class StateTable:
    """A row of `states` for each model. The row `prior` answers for keys that have no model."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.states = np.empty((2, blueprint.program.state.size))
        self._used = 0
        self._free: list[int] = []
        self.prior = Resident(self.allocate(blueprint.program.prior), blueprint.empty_vocabulary)

    def allocate(self, state: np.ndarray) -> int:
        if not self._free:
            if self._used == len(self.states):
                # The new half takes no memory until it is written to.
                grown = np.empty((2 * self._used, self.states.shape[1]))
                grown[: self._used] = self.states
                self.states = grown
            self._free.append(self._used)
            self._used += 1
        slot = self._free.pop()
        self.states[slot] = state
        return slot

    def release(self, slot: int) -> None:
        self._free.append(slot)


class Residents:
    """One partition's models, and which of them changed since the last snapshot."""

    def __init__(self, blueprint: Blueprint, table: StateTable, partitions: int) -> None:
        self._blueprint, self._table = blueprint, table
        settings = blueprint.settings
        most = settings.max_models or max(1, DEFAULT_MODEL_MEMORY // blueprint.model_bytes)
        # A share for each partition, so that which worker holds it makes no difference.
        self.limit = math.ceil(most / partitions)
        self.by_key: dict[str | None, Resident] = {}
        self.changed: set[str | None] = set()
        self.idle: Timeline[str | None] | None = Timeline() if settings.idle_timeout else None

    def for_learning(self, key: str | None, source: int, now: int) -> Resident:
        resident = self.by_key.get(key) or self._create(key)
        if self.idle:
            if resident.active:
                self.idle.remove(key, resident.active[0])
            self.idle.add(key, source, now)
        resident.active = (source, now)
        self.changed.add(key)
        return resident

    def put(self, model: Model, active: tuple[int, int] | None = None) -> None:
        self.drop(model.key)
        slot = self._table.allocate(model.state)
        self.by_key[model.key] = Resident(slot, model.vocabulary, active)

    def drop(self, key: str | None) -> None:
        if resident := self.by_key.pop(key, None):
            self._table.release(resident.slot)

    def expire(self, key: str | None) -> None:
        if self.idle and key in self.by_key and (active := self.by_key[key].active):
            self.idle.remove(key, active[0])
        self.drop(key)
        self.changed.add(key)

    def start_clocks(self, imported_at: tuple[int, int] | None) -> None:
        """Line up the models for expiry. An imported one has had no label here to go by."""
        if self.idle:
            self.idle = Timeline()
            for model in self.by_key.values():
                model.active = model.active or imported_at
            active = {key: model.active for key, model in self.by_key.items() if model.active}
            for key in sorted(active, key=active.__getitem__):
                self.idle.add(key, *active[key])

    def model(self, key: str | None) -> Model:
        resident = self.by_key[key]
        state = self._table.states[resident.slot].copy()
        return Model(key, self._blueprint, state, resident.vocabulary)

    def changed_entries(self) -> Iterator[tuple[bytes, bytes | None]]:
        changed, self.changed = self.changed, set()
        for key in changed:
            entry = None
            if resident := self.by_key.get(key):
                state = self._table.states[resident.slot]
                entry = snapshots.encode(
                    self._blueprint, state, resident.vocabulary, resident.active
                )
            yield entries.model_name(key), entry

    def _create(self, key: str | None) -> Resident:
        if len(self.by_key) >= self.limit:
            raise RefusalError(
                Reason.MODEL_LIMIT,
                f"this partition already holds its share of `max_models`, {self.limit:,}; "
                "raise that setting, or set `idle_timeout` to forget idle keys",
            )
        slot = self._table.allocate(self._blueprint.program.prior)
        self.by_key[key] = Resident(slot, self._blueprint.empty_vocabulary)
        return self.by_key[key]
