"""A stream's entities: each one's history, and its latest events with the scores that they got.

The state knows an entity by a digest of its value, so any value can be looked up, but none can be
listed. The values that are searched and shown are those that the input has had lately.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, final
from urllib.parse import unquote

import numpy as np
import orjson

from processor.features.categories import text_of
from processor.features.history import POPULATION, History, Past, summaries
from processor.learning.blueprint import Blueprint
from processor.learning.model import Model
from processor.messages.parser import Inputs, Sent
from processor.messages.schemas import LateLabel
from processor.monitoring.stored.catalog import Catalog
from processor.state.entities import ENTITY
from processor.state.events import EVENT, event_key, key_and_id
from processor.state.rows import load_forecast, load_row
from processor.store import entries
from processor.store.store import Store
from producers.values import category, joined, spelling

_CATALOG_BYTES = 64 << 20
_LATEST_EVENTS, _LISTED = 2000, 10  # among which the highest scores are listed
_SHOWN_EVENTS, _REASONS = 16, 3  # of an entity, and of each event
_ROW, _BY_ENTITY, _OUTCOME = b"row", b"by-entity", b"outcome"
_END_OF_TIME = 2**62


class _Event(NamedTuple):
    key: str | None
    id: str
    inputs: Inputs
    served: bytes | None
    outcome: dict[str, Any]


@final
class EntityIndex:
    """It keeps each event that the state has had, until the state forgets what became of it."""

    kinds = ENTITY, EVENT, _ROW

    def __init__(self, blueprint: Blueprint, history: History, store: Store) -> None:
        self._blueprint, self._history, self._store = blueprint, history, store
        settings = blueprint.settings
        self._fields = {
            name: (each,) if isinstance(each, str) else each
            for name, each in zip(history.entities, settings.entities, strict=True)
        }
        self._values = Catalog[str, str](_CATALOG_BYTES, lambda _, value: value)  # by item
        self._categories = Catalog[tuple[str, float], str](_CATALOG_BYTES // 8, lambda _, v: v)
        self._latest: list[tuple[float, bytes, bytes]] = []  # a heap of times, names and forecasts
        self.entities, self.count = history.entities, 0

    def take(self, kind: bytes, item: bytes, stored: bytes | None, partition: int) -> None:
        name = entries.name_of(kind, item)
        if kind == ENTITY:
            is_new = bool(stored) - bool(self._store.get(name))
            self.count += is_new * (key_and_id(item)[1] != POPULATION)
            self._store.restore(name, stored)
        elif stored is None:
            self._forget(name)
        elif "fate" in (entry := entries.unpack(stored)).facts:
            self._note_outcome(name, {"resolution": entry.facts["fate"]})
        else:
            self._keep(name, entry, stored)

    def take_label(self, key: str | None, label: LateLabel) -> None:
        name = entries.name_of(EVENT, event_key(key, spelling(label.id)))
        self._note_outcome(name, {"label": label.label, "is_default": label.is_default})

    def take_input(self, inputs: Inputs, sent: Sent) -> None:
        """Learn the values behind a row's digests and hashes."""
        row = dict(zip(self._blueprint.settings.fields, sent, strict=True))
        items = self._history.past_of(inputs).items
        for item, fields in zip(items, self._fields.values(), strict=True):
            if item:
                self._values.put(item, joined([_text(row[field], field) for field in fields]))
        for field, code in self._by_field(inputs, "id").items():
            if field not in self._fields and not math.isnan(code):
                self._categories.put((field, code), _text(row[field], field))

    def values(self) -> Iterator[tuple[str, str]]:
        """The entity and the value of each that the input has had, the latest first."""
        return ((item.rpartition(":")[0], value) for item, value in self._values.items())

    def has(self, key: str | None, entity: str, value: str) -> bool:
        return bool((item := self._item(entity, value)) and self._summary(key, item))

    def overview(self, key: str | None) -> dict[str, Any]:
        """The events with the highest scores lately: of one model, or with None of all."""
        latest = [each for each in self._latest if key in (None, _key_and_id(each[1])[0])]
        scores = [_score(self._blueprint, item) for item in self._items([s for *_, s in latest])]
        ranked = sorted(zip(scores, latest, strict=True), key=_by_score_then_time, reverse=True)
        events = (self._event(name) for _, (_, name, _) in ranked)
        return {
            "count": self.count,
            "entities": self.entities,
            "among": len(latest),
            "highest": [self._shown(each) for each in islice(filter(None, events), _LISTED)],
        }

    def detail(self, key: str | None, entity: str, value: str) -> dict[str, Any] | None:
        if not ((item := self._item(entity, value)) and (summary := self._summary(key, item))):
            return None
        # The columns that an event of this entity alone would get now.
        past = Past([item if each == entity else None for each in self._fields], None)
        blank = self._history.with_past(self._blueprint.blank, past)
        past = self._history.past_of(
            self._history.recall(blank, None, partial(self._summary, key))[0]
        )
        columns = zip(self._history.names(None), self._history.shown(past), strict=True)
        own = [
            (n.removeprefix(f"{entity}: "), c) for n, c in columns if n.startswith(f"{entity}: ")
        ]
        usual = zip(self._history.numbers, summary.usual, strict=False)
        return {
            "entities": self.entities,
            "now": past.time,
            "last_event": summary.last,
            "history": [(name, column) for name, column in own if not name.endswith("new to it")],
            "usual": [(name, math.sinh(mean)) for name, (weight, mean) in usual if weight],
            "events": [*map(self._shown, self._events_of(key, item))],
        }

    def explaining(
        self, key: str | None, entity: str, value: str
    ) -> tuple[tuple[str, ...], Callable[[Model], dict[str, Any]]]:
        """The ids of its latest events, and what gives a model's reasons for them, by id."""
        events = self._events_of(key, self._item(entity, value) or "")
        sent = [[*map(self._sent(e).get, self._blueprint.settings.fields)] for e in events]
        return tuple(each.id for each in events), partial(_reasons, events, sent)

    def _keep(self, name: bytes, entry: entries.Entry, stored: bytes) -> None:
        earlier = self._store.get(name)
        # A waiting event is written again whenever its silence is weighed.
        if earlier and entries.unpack(earlier).facts["sequence"] == entry.facts["sequence"]:
            return
        served = load_forecast(self._blueprint, entry.facts, entry.body) or b""
        past = self._history.past_of(load_row(self._blueprint, entry.facts))
        self._forget(name)
        self._store.restore(name, stored)
        for place in _places(name, past):
            self._store.restore(place, name)
        # Where events wait, a row is a second entry of one whose label has come.
        if name.startswith(EVENT) or not self._blueprint.settings.label_timeout:
            push = heapq.heappush if len(self._latest) < _LATEST_EVENTS else heapq.heappushpop
            push(self._latest, (past.time or 0.0, name, served))

    def _forget(self, name: bytes) -> None:
        if event := self._event(name):
            for place in (*_places(name, self._history.past_of(event.inputs)), name):
                self._store.restore(place, None)
            self._store.restore(entries.name_of(_OUTCOME, name), None)

    def _note_outcome(self, name: bytes, facts: dict[str, Any]) -> None:
        if self._store.get(name):
            outcome = orjson.dumps(self._outcome(name) | facts)
            self._store.restore(entries.name_of(_OUTCOME, name), outcome)

    def _outcome(self, name: bytes) -> dict[str, Any]:
        return orjson.loads(self._store.get(entries.name_of(_OUTCOME, name)) or b"{}")

    def _event(self, name: bytes) -> _Event | None:
        if not (stored := self._store.get(name)):
            return None
        (_, facts, body), blueprint = entries.unpack(stored), self._blueprint
        outcome = {"resolution": "waiting" if name.startswith(EVENT) else None}
        if facts.get("label") is not None:
            outcome["label"] = blueprint.parts.task.as_sent(facts["label"])
        row = load_row(blueprint, facts), load_forecast(blueprint, facts, body)
        return _Event(*_key_and_id(name), *row, outcome | self._outcome(name))

    def _events_of(self, key: str | None, item: str) -> list[_Event]:
        """The latest first."""
        places = self._store.scan(b"%b/%b/" % (_BY_ENTITY, event_key(key, item)))
        by_id: dict[str, _Event] = {}
        for event in filter(None, (self._event(n) for _, n in islice(places, 2 * _SHOWN_EVENTS))):
            by_id.setdefault(event.id, event)
        return [*by_id.values()][:_SHOWN_EVENTS]

    def _shown(self, event: _Event) -> dict[str, Any]:
        past = self._history.past_of(event.inputs)
        return {
            "key": event.key,
            "id": event.id,
            "time": past.time,
            "entities": [item and self._values.get(item) for item in past.items],
            "numbers": [*islice(self._by_field(event.inputs, "number").items(), 2)],
            **_score(self._blueprint, *self._items([event.served or b""])),
            **event.outcome,
        }

    def _items(self, forecasts: Sequence[bytes]) -> list[dict[str, Any] | None]:
        """The prediction that each was, if one was kept."""
        size = self._blueprint.program.served.size
        served = np.frombuffer(b"".join(forecasts)).reshape(-1, size)
        items = iter(self._blueprint.predictions(served) if len(served) else ())
        return [next(items) if each else None for each in forecasts]

    def _sent(self, event: _Event) -> dict[str, Any]:
        """The values of its fields, as far as they can be told."""
        codes = self._by_field(event.inputs, "id").items()
        past = self._history.past_of(event.inputs)
        items, time = zip(self._fields, past.items, strict=True), past.time or 0
        return (
            {self._blueprint.settings.time: f"{datetime.fromtimestamp(time, UTC):%a %H:%M} UTC"}
            | self._by_field(event.inputs, "number")
            | {field: self._categories.get((field, code)) for field, code in codes}
            | {entity: self._values.get(item) for entity, item in items if item}
        )

    def _by_field(self, inputs: Inputs, kind_name: str) -> dict[str, Any]:
        for (name, kind), value in zip(self._blueprint.parts.features.items(), inputs, strict=True):
            if name == kind_name:
                return dict(zip(kind.fields, kind.dump(value), strict=False))
        return {}

    def _item(self, entity: str, value: str) -> str | None:
        fields = self._fields.get(entity, ())
        parts = [*map(unquote, value.split("/"))] if len(fields) > 1 else [value]
        if len(parts) != len(fields):
            return None
        row = dict(zip(fields, parts, strict=True))
        (past,) = self._history.read([[*map(row.get, self._history.fields)]])
        return past.items[self.entities.index(entity)]

    def _summary(self, key: str | None, item: str) -> Any:
        stored = self._store.get(entries.name_of(ENTITY, event_key(key, item)))
        return stored and summaries.load(entries.unpack(stored).facts)


def _reasons(events: list[_Event], sent: Sequence[Sent], model: Model) -> dict[str, Any]:
    """Each event keeps the history that it was served."""
    blueprint, inputs = model.blueprint, [each.inputs for each in events]
    x = blueprint.featurize(inputs, [model.memory] * len(inputs))
    served = model.served(x, 64)
    explanations = blueprint.explainer.explain(model.state, x, served, inputs, sent, _REASONS)
    answers = zip(events, blueprint.predictions(served), explanations, strict=True)
    return {e.id: _score(blueprint, item) | {"effects": why["effects"]} for e, item, why in answers}


def _score(blueprint: Blueprint, item: dict[str, Any] | None) -> dict[str, Any]:
    """A prediction as one number, and the class or action that this is of."""
    classes = blueprint.parts.task.classes
    if item is None or "mean" in item:
        return {"score": item and item["mean"], "of": None}
    if "action" in item:
        return {"score": item["expected"][spelling(item["action"])], "of": spelling(item["action"])}
    if len(classes) == 2:
        return {"score": item["probabilities"][classes[1]], "of": None}
    return {"score": max(item["probabilities"].values()), "of": spelling(item["label"])}


def _by_score_then_time(each: tuple[dict[str, Any], tuple[float, bytes, bytes]]) -> Any:
    return each[0]["score"] or 0.0, each[1][0]


def _places(name: bytes, past: Past) -> list[bytes]:
    """Where an event stands among those of each of its entities, the latest first."""
    key, rank = _key_and_id(name)[0], _END_OF_TIME - round(1000 * (past.time or 0.0))
    items = (event_key(key, item) for item in past.items if item)
    return [b"%b/%b/%016x%b" % (_BY_ENTITY, item, rank, name) for item in items]


def _key_and_id(name: bytes) -> tuple[str | None, str]:
    return key_and_id(entries.split_name(name)[1])


def _text(raw: Any, field: str) -> str:
    return category(text_of(raw, field) or "")
