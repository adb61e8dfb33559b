"""A read-only copy of one stream's models, which answers requests as a worker would.

One thread feeds it the records of the state topic, and any number ask. They share no lock: a model
that has been published is never written into, and its successor is made, and compiled for, aside.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from processor.codecs.schemas import Schemas
from processor.engine import hand_overs, journal
from processor.engine.emitter import Emitter
from processor.engine.residents import Resident, Residents
from processor.engine.runner import Job, Runner
from processor.learning.blueprint import Blueprint
from processor.learning.kernel import in_jax
from processor.learning.model import Model
from processor.learning.redo import RedoLog
from processor.messages.decoder import Decoder
from processor.messages.parser import Examples
from processor.refusals import Reason, RefusalError, identifier, quoted
from processor.settings import Settings
from processor.store import entries, snapshots
from producers.records import Output, Record

_FEW_ROWS, _ROWS_A_CALL = 8, 64  # A few go one by one. Only these two sizes are ever compiled.
_WORTH_KEEPING_IN_JAX = 2**16  # bytes; a smaller model is copied there with each request

_Place = tuple[int | None, str | None]  # a partition and a key


class Reply(NamedTuple):
    key: str | None
    step: int | None
    predictions: list[dict[str, Any]]
    hand_overs: list[bytes]  # of the rows that are to wait for a label


@final
class Replica:
    def __init__(self, settings: Settings, stream: str) -> None:
        self.settings = settings.stream(stream)
        self.blueprint = blueprint = Blueprint(self.settings)
        self.models: dict[str | None, Model] = {}
        self.faults: dict[str | None, str] = {}  # why a key's latest entry could not be used
        self._decoder = Decoder(self.settings.model_copy(update={"format": "json"}), Schemas())
        self._require_room = Emitter(settings, stream, blueprint).require_room
        # By partition, since a migration leaves a key's old records in another than its new ones.
        self._chunkers: dict[int | None, entries.Chunker] = defaultdict(entries.Chunker)
        self._snapshots: dict[_Place, bytes | None] = {}
        self._journals: dict[_Place, list[bytes]] = defaultdict(list)
        self._homes: dict[str | None, int | None] = {}
        self._compiled: set[tuple[Any, ...]] = set()
        self._prior = self._ready(None, blueprint.program.prior, blueprint.empty_memory)

    def take(self, records: Iterable[Record | Output]) -> None:
        """Of the state topic. This is cheap, since most of a backlog is soon superseded."""
        for record in records:
            kind, item = entries.split_name(record.key or b"")
            if kind not in (snapshots.MODEL, journal.JOURNAL):
                continue
            home = record.partition
            if (joined := self._chunkers[home].join(record.key or b"", record.value)) is None:
                continue
            if kind == snapshots.MODEL:
                self._snapshots[place := (home, Residents.model_of(item))] = joined[1]
                self._journals.pop(place, None)
            elif joined[1]:
                self._journals[home, journal.Journal.model_of(item)].append(joined[1])

    def publish(self) -> None:
        """Answer from all that has been taken. Where that is unusable, the old model stays."""
        pending = {*self._snapshots, *self._journals}
        for place in sorted(pending, key=lambda place: not self._snapshots.get(place)):
            (home, key), snapshot = place, self._snapshots.pop(place, b"")
            if not snapshot and self._homes.get(key) != home:
                continue
            model, self._homes[key] = self.models.get(key), home
            try:
                if snapshot != b"":
                    self.faults.pop(key, None)
                    model = self._decode(key, snapshot)
                if model:
                    self.models[key] = self._taught(model, self._journals.get(place, []))
                else:
                    self.models.pop(key, None)
                    del self._homes[key]
            except entries.DAMAGE as error:
                self.faults[key] = str(error)
        self._journals.clear()

    def start_afresh(self) -> None:
        """For reading the topic again from its start. Until the next `publish`, nothing changes."""
        self._snapshots = {(home, key): None for key, home in self._homes.items()}
        for each in (self._chunkers, self._journals, self.faults):
            each.clear()

    def answer(self, body: bytes, key: str | None = None, explain: int = 0) -> Reply:
        """The reply to a JSON message, or a `RefusalError`."""
        blueprint, message = self.blueprint, self._decoder.request(body)
        try:
            key = self._key(message, key)
            rows = blueprint.parser.parse(message)
        except RefusalError as refusal:
            raise self._decoder.explained(refusal, message) from None
        if rows.labels:
            detail = f"it has a label; to teach the model, send it to {self.settings.topic!r}"
            raise RefusalError(Reason.INVALID_LABEL, detail)
        if explain:
            rows.sent = blueprint.parser.sent(message)
        self._require_room(rows, explain)
        model = self.models.get(key, self._prior)
        rows_a_call = 1 if len(rows.inputs) <= _FEW_ROWS else _ROWS_A_CALL
        items, served = model.answer(rows, rows_a_call, explain)
        if not np.isfinite(served).all():
            detail = "its prediction would give numbers that are not finite; look for huge values"
            raise RefusalError(Reason.NON_FINITE_RESULT, detail)
        waiting: list[bytes] = []
        if self.settings.label_timeout:
            time = self._decoder.time(message) if self.settings.clock == "event" else None
            waiting += hand_overs.pack(blueprint, key, message, rows, served, time)
        return Reply(key, blueprint.steps(served[:1])[0], items, waiting)

    def _key(self, message: Any, given: str | None) -> str | None:
        if not self.settings.has_keys:
            return None
        if fields := self.settings.key_fields:
            events = self.blueprint.parser.events(message)
            if given is None or any(e.get(name) is not None for e in events for name in fields):
                key = self._decoder.field_key(events)
                if given in (None, key):
                    return key
                detail = f"?key= says {quoted(given)}, and the `key_field` {quoted(key)}"
                raise RefusalError(Reason.MIXED_KEYS, detail)
        return identifier(given, "?key=", Reason.INVALID_KEY)

    def _decode(self, key: str | None, snapshot: bytes | None) -> Model | None:
        if snapshot is None:
            return None
        model, _ = snapshots.decode(key, entries.unpack(snapshot), self.blueprint)
        return self._ready(key, model.state, model.memory)

    def _taught(self, model: Model, stored: list[bytes]) -> Model:
        """With those entries of its journal that follow on. Compaction may have left a gap."""
        if not stored:
            return model
        pupil = Resident(_copy(model.state), model.memory, redo=RedoLog(model.state))
        step = journal.step_of(pupil)
        jobs: list[Job] = []
        for entry in map(entries.unpack, stored):
            if entry.facts["step"] == step + len(jobs):
                jobs += journal.jobs_in(self.blueprint, model.key, pupil, entry)
        for _ in Runner(self.blueprint).run(jobs):
            pass
        return self._ready(model.key, pupil.state, pupil.memory)

    def _ready(self, key: str | None, state: Any, memory: Any) -> Model:
        """A model for which no request will have to compile anything."""
        blueprint = self.blueprint
        if blueprint.is_journaled or blueprint.model_bytes > _WORTH_KEEPING_IN_JAX:
            state = in_jax(state)
        model = Model(key, blueprint, state, memory)
        sizes = tuple(state[name].shape for name in blueprint.parts.estimator.growing)
        if sizes not in self._compiled:
            kinds = blueprint.parts.features.values()
            row = tuple(kind.read([[None] * len(kind.fields)])[0] for kind in kinds)
            for rows_a_call in (1, _ROWS_A_CALL):
                model.answer(Examples([row], None, None), rows_a_call)
            model.summary()
            blueprint.explainer.warm_up(state)
            self._compiled.add(sizes)
        return model


@jax.jit
def _copy(state: Any) -> Any:
    """For the kernel to use up."""
    return jax.tree.map(jnp.copy, state)
