"""A read-only copy of one stream's models, which answers requests as a worker would.

One thread feeds it the records of the state topic, which go to a local store, and any number ask.
Models in use are cached. One that has been published is never written into: its successor is made,
and compiled for, beside it.
"""

import threading
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from processor.codecs.schemas import Schemas
from processor.engine import hand_overs
from processor.engine.emit import Emitter
from processor.features.history import summaries
from processor.learning.blueprint import Blueprint
from processor.learning.jobs import JournalTail, LiveModel
from processor.learning.model import Model
from processor.learning.redo import RedoLog
from processor.learning.series import forecasts, timeline
from processor.learning.series.forecaster import PANEL
from processor.messages.decoder import Decoder
from processor.messages.parser import Examples
from processor.refusals import Reason, RefusalError, identifier, quoted
from processor.serving.recent_events import RecentEvents
from processor.settings import Settings
from processor.state import series
from processor.state.entities import ENTITY
from processor.state.events import event_key
from processor.state.models import cached_models
from processor.state.reader import ModelReader, models_in
from processor.store import entries, snapshots
from processor.store.store import Store
from producers.records import Output, Record

_FEW_ROWS, _ROWS_A_CALL = 8, 64  # A few go one by one. Only these two sizes are ever compiled.
_WORTH_KEEPING_IN_JAX = 2**16  # bytes; a smaller model is copied there with each request

_ALSO = ENTITY, *series.KINDS

_Cached = tuple[Model, JournalTail | None]


class Reply(NamedTuple):
    key: str | None
    step: int | None
    predictions: list[dict[str, Any]]
    hand_overs: list[bytes]  # of the rows that are to wait for a label, or to be counted


@final
class Replica:
    def __init__(self, settings: Settings, stream: str) -> None:
        self.settings = settings.stream(stream)
        self.blueprint = blueprint = Blueprint(self.settings)
        self.faults: dict[str | None, str] = {}  # why a key's latest entry could not be used
        self._decoder = Decoder(self.settings.model_copy(update={"format": "json"}), Schemas())
        self._require_room = Emitter(settings, stream, blueprint).require_room
        self._published = self._incoming = ModelReader(also=_ALSO)
        self._recent = blueprint.history and RecentEvents(
            blueprint, blueprint.history, self._entity
        )
        self._cache: dict[str | None, _Cached] = {}
        self._capacity = max(1, cached_models(blueprint))
        self._outdated: dict[str | None, bool] = {}  # with whether its journal has only grown
        self._lock = threading.Lock()  # for changing those two
        self._compiled: set[tuple[Any, ...]] = set()
        self._periods: set[str | None] = set()  # that have been compiled for
        if blueprint.forecaster:
            self._warm_up(blueprint.forecaster, None)
        self._prior = self._ready(None, blueprint.program.prior, blueprint.empty_memory)

    @property
    def count(self) -> int:
        return sum(store.counts["model"] for store in self._published.stores.values())

    @property
    def may_replay(self) -> bool:
        """Whether a request could find its model on disk, with a journal to learn first."""
        return self.blueprint.is_journaled and self.count > len(self._cache)

    def model(self, key: str | None) -> Model | None:
        if cached := self._cache.get(key):
            return cached[0]
        if cached := self._loaded(self._published, key):
            self._keep(key, cached)
            self._outdate(key, has_only_grown=False)  # in case it changed meanwhile
        return cached and cached[0]

    def start_afresh(self, stores: dict[int, Store] | None = None) -> None:
        """Go on with another copy of the topic. Until the next `publish`, nothing changes."""
        self._incoming, self.faults = ModelReader(stores, also=_ALSO), {}

    def take(self, records: Iterable[Record | Output]) -> None:
        """Of the state topic. Where a snapshot is unusable, the old model stays."""
        for store, name, value in self._incoming.entries_in(records):
            kind, item = entries.split_name(name)
            if kind in _ALSO:
                store.restore(name, value)
            if kind == ENTITY and self._recent and self._incoming is self._published:
                self._recent.refresh(item)
            if kind == PANEL.encode() and value and (forecaster := self.blueprint.forecaster):
                self._warm_up(forecaster, timeline.load(value))
            is_snapshot = kind == snapshots.MODEL
            for key in models_in(name):
                if not is_snapshot or self._accepts(store, key, name, value):
                    store.restore(name, value)
                    self._outdate(key, has_only_grown=bool(value) and not is_snapshot)
            store.spill()

    def publish(self) -> None:
        """Answer from all that has been taken."""
        reader, is_journaled = self._incoming, self.blueprint.is_journaled
        if reader is not self._published:
            keys = islice(reader.keys(), self._capacity if is_journaled else 0)
            cache = {key: cached for key in keys if (cached := self._loaded(reader, key))}
            with self._lock:
                self._published, self._cache, self._outdated = reader, cache, {}
            if self._recent:
                self._recent.refresh()
        with self._lock:
            outdated, self._outdated = self._outdated, {}
        for key, has_only_grown in outdated.items():
            if key not in self.faults:
                earlier = self._cache.get(key) if has_only_grown else None
                self._keep(
                    key, self._taught(key, *earlier) if earlier else self._loaded(reader, key)
                )

    def answer(
        self, body: bytes, key: str | None = None, explain: int = 0, received: int | None = None
    ) -> Reply:
        """The reply to a JSON message, or a `RefusalError`. `received` is in milliseconds."""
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
        model = self.model(key) or self._prior
        marks = self._recent.recall(key, rows, received and received / 1000) if self._recent else ()
        if blueprint.forecaster:
            blueprint.forecaster.require_places(rows.inputs)
            blueprint.forecaster.look_ahead(rows.inputs, partial(self._timeline, key))
        rows_a_call = 1 if len(rows.inputs) <= _FEW_ROWS else _ROWS_A_CALL
        items, served = model.answer(rows, rows_a_call, explain)
        if not np.isfinite(served).all():
            detail = "its prediction would give numbers that are not finite; look for huge values"
            raise RefusalError(Reason.NON_FINITE_RESULT, detail)
        waiting: list[bytes] = []
        if self.settings.label_timeout or self._recent:
            time = self._decoder.time(message) if self.settings.clock == "event" else None
            waiting += hand_overs.pack(blueprint, key, message, rows, served, time, marks)
        return Reply(key, blueprint.steps(served[:1])[0], items, waiting)

    def forecast(self, name: str, key: str | None, steps: int | None) -> dict[str, Any]:
        key = identifier(key, "?key=", Reason.INVALID_KEY) if self.settings.has_keys else None
        find = partial(self._timeline, key)
        return {"key": key, **forecasts.of(self.blueprint.forecaster, name, steps, find)}

    def _entity(self, item: bytes) -> Any:
        stored = self._stored(ENTITY, item)
        return stored and summaries.load(entries.unpack(stored).facts)

    def _timeline(self, key: str | None, kind: str, name: str) -> Any:
        stored = self._stored(kind.encode(), event_key(key, name))
        return stored and timeline.load(stored)

    def _stored(self, kind: bytes, item: bytes) -> bytes | None:
        name, stores = entries.name_of(kind, item), self._published.stores.values()
        return next(filter(None, (store.get(name) for store in stores)), None)

    def _warm_up(self, forecaster: Any, panel: Any) -> None:
        if (period := forecaster.period_of(panel)) not in self._periods:
            forecaster.warm_up_to_answer(panel)
            self._periods.add(period)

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

    def _accepts(self, store: Store, key: str | None, name: bytes, snapshot: bytes | None) -> bool:
        try:
            if snapshot is not None:
                snapshots.decode(key, entries.unpack(snapshot), self.blueprint)
        except entries.DAMAGE as error:
            self.faults[key] = str(error)
            return False
        self.faults.pop(key, None)
        store.counts["model"] += (snapshot is not None) - (store.get(name) is not None)
        return True

    def _outdate(self, key: str | None, has_only_grown: bool) -> None:
        """Large models are loaded before anyone asks, as far as there is room."""
        has_room = len(self._cache) + len(self._outdated) < self._capacity
        if key in self._cache or (has_room and self.blueprint.is_journaled):
            with self._lock:
                self._outdated[key] = has_only_grown and self._outdated.get(key, True)

    def _keep(self, key: str | None, cached: _Cached | None) -> None:
        with self._lock:
            if cached is None:
                self._cache.pop(key, None)
                return
            self._cache[key] = cached
            if (surplus := len(self._cache) - self._capacity) > 0:
                for oldest in list(islice(self._cache, surplus + self._capacity // 8)):
                    del self._cache[oldest]

    def _loaded(self, reader: ModelReader, key: str | None) -> _Cached | None:
        if (found := reader.live(key, self.blueprint)) is None:
            return None
        return self._ready(key, found[0].state, found[0].memory), found[0].journal

    def _taught(self, key: str | None, model: Model, journal: JournalTail | None) -> _Cached:
        """With the entries that its journal has gained."""
        redo, tail = RedoLog(model.state), journal and replace(journal)
        pupil = LiveModel(_copy(model.state), model.memory, redo=redo, journal=tail)
        self._published.catch_up(key, pupil, self.blueprint)
        return self._ready(key, pupil.state, pupil.memory), pupil.journal

    def _ready(self, key: str | None, state: Any, memory: Any) -> Model:
        """A model for which no request will have to compile anything."""
        blueprint = self.blueprint
        if blueprint.is_journaled or blueprint.model_bytes > _WORTH_KEEPING_IN_JAX:
            state = blueprint.program.in_jax(state)
        model = Model(key, blueprint, state, memory)
        sizes = tuple(state[name].shape for name in blueprint.parts.estimator.storage.growing)
        if sizes not in self._compiled:
            for rows_a_call in (1, _ROWS_A_CALL):
                model.answer(Examples([blueprint.blank], None, None), rows_a_call)
            model.summary()
            blueprint.explainer.warm_up(state)
            self._compiled.add(sizes)
        return model


@jax.jit
def _copy(state: Any) -> Any:
    """For the kernel to use up."""
    return jax.tree.map(jnp.copy, state)
