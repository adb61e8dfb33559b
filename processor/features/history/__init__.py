"""What is known of the `entities` that a row names, such as its card and its merchant.

`read` only finds the entities and the row's time. Their past is in the state, so `recall` fills in
the columns later, and from then on they travel with the row: it is learned with the history that it
was served. The maths is in `summaries`.
"""

import hashlib
import math
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, final

import numpy as np
from jaxtyping import Float
from pydantic import Field, field_validator

from processor import keys
from processor.features.categories import is_gap, text_of
from processor.features.history import summaries
from processor.features.history.summaries import EVENT_SPANS, LABEL_SPANS, Population, Summary
from processor.features.times import Moments
from processor.parts import Feature
from producers.values import category, spelling

POPULATION = ""  # the item of its summary, beside the entities'
Find = Callable[[str], Any]  # from an item to its `Summary` or the `Population`, or None

_MOST_ENTITIES, _MOST_NUMBERS, _MOST_CLASSES = 8, 6, 8


class Past(NamedTuple):
    """A row's value."""

    items: Sequence[str | None]  # each entity's name and a digest of its value, if it has one
    time: float | None  # in seconds
    columns: bytes | None = None


class Event(NamedTuple):
    """What a row adds to its entities."""

    items: Sequence[str | None]
    time: float
    numbers: Sequence[float]
    bits: Sequence[int]  # by entity: of the row's other categories


class Column(NamedTuple):
    name: str
    shown: Callable[[float], float] = lambda column: round(column, 2)  # from a column, for people


@final
class History(Feature):
    model = "auto"
    examples = ("card-1", "card-2")
    is_derived = True

    class Keys(keys.Keys):
        entities: Annotated[
            tuple[keys.FieldName | Annotated[tuple[keys.FieldName, ...], Field(min_length=1)], ...],
            Field(max_length=_MOST_ENTITIES),
            keys.one_of(f"a list of up to {_MOST_ENTITIES} fields, or of lists of fields"),
            keys.SHAPE,
        ] = ()
        """Up to eight things that recur and get a history, such as `["card", ["card",
        "merchant"]]`. An inner list is a combination of fields."""

        @field_validator("entities", mode="before")
        @classmethod
        def _one_name_is_a_list(cls, entities: Any) -> Any:
            return [entities] if isinstance(entities, str) else entities

    def __init__(self, settings: Any, fields: Sequence[str]) -> None:
        super().__init__(settings, fields)
        parts = [(each,) if isinstance(each, str) else each for each in settings.entities]
        self.entities = ["/".join(each) for each in parts]
        keys.refuse_repeats("entities", ("/".join(sorted(each)) for each in parts))
        if settings.time in fields_of(settings):
            raise ValueError(f"the `time` {settings.time!r} cannot also be one of the `entities`")
        self._places = [[fields.index(field) for field in each] for each in parts]
        self._time = settings.time and (
            fields.index(settings.time),
            Moments(settings, settings.time),
        )
        numbers, ids = settings.fields_of("number"), settings.fields_of("id")
        self.numbers, self._at = numbers[:_MOST_NUMBERS], int(bool(numbers))
        self._first_numbers, self._ids = (struct.Struct(f"{len(n)}d") for n in (self.numbers, ids))
        self._salts = [zlib.crc32(field.encode()) for field in ids]
        self._others = [[at for at, f in enumerate(ids) if f not in each] for each in parts]
        self._are_classes = settings.task in ("binary", "multiclass")
        many = settings.classes or () if settings.task == "multiclass" else ()
        self.classes = [*map(spelling, many)][:_MOST_CLASSES]
        self._columns = [
            column
            for entity, others in zip(self.entities, self._others, strict=True)
            for column in self._columns_of(entity, bool(others))
        ]
        self.width, self._row = len(self._columns), struct.Struct(f"{len(self._columns)}d")

    @staticmethod
    def claims(settings: Any) -> Iterable[str]:
        fields = fields_of(settings)
        return [*fields, settings.time] if fields and settings.time else fields

    @staticmethod
    def example_keys(field: str) -> dict[str, Any]:
        return {"entities": [field]}

    def shape(self) -> dict[str, Any]:
        return {"entities": self.entities}

    def is_gap(self, raw: Any) -> bool:
        return is_gap(raw)

    def read(self, rows: Sequence[Sequence[Any]]) -> list[Past]:
        return list(map(self._read, rows))

    def completed(self, value: Past, earlier: Past) -> Past:
        return earlier

    def encode(
        self, values: Sequence[Past], memories: Iterable[None]
    ) -> Float[np.ndarray, "n width"]:
        gaps = self._row.pack(*[math.nan] * self.width)
        packed = b"".join([value.columns or gaps for value in values])
        return np.frombuffer(packed).reshape(len(values), self.width)

    def past_of(self, inputs: Sequence[Any]) -> Past:
        return inputs[self._at]

    def with_past(self, inputs: Sequence[Any], past: Past) -> tuple[Any, ...]:
        return (*inputs[: self._at], past, *inputs[self._at + 1 :])

    def recall(
        self, inputs: Sequence[Any], time: float | None, find: Find
    ) -> tuple[tuple[Any, ...], Event]:
        """The row with its columns, and its event. `time` serves where the stream has no `time`."""
        population = find(POPULATION) or Population()
        items, own, _ = inputs[self._at]
        time = own if self._time or own is not None else time
        event = self.event_of(inputs, population.now if time is None else time)
        columns: list[float] = []
        outputs, now = len(self.classes) or 1, event.time
        for item, bits, others in zip(items, event.bits, self._others, strict=True):
            summary = summaries.current(find(item) if item else None, now)
            columns += summaries.event_columns(summary, now)
            columns += summaries.number_columns(summary, now, event.numbers, population)
            columns += summaries.label_columns(summary, now, population, outputs, self._are_classes)
            if others:
                columns.append(math.sqrt((bits & ~summary.seen).bit_count()) * bool(summary.events))
        return self.with_past(inputs, Past(items, now, self._row.pack(*columns))), event

    def event_of(self, inputs: Sequence[Any], time: float) -> Event:
        numbers = self._first_numbers.unpack_from(inputs[0]) if self.numbers else ()
        codes = zip(self._salts, self._ids.unpack(inputs[self._at + 1]), strict=True)
        bits = [summaries.bit_of(salt, code) if code == code else 0 for salt, code in codes]
        by_entity = [sum({bits[at] for at in others}) for others in self._others]
        return Event(inputs[self._at].items, time, [*map(math.asinh, numbers)], by_entity)

    def outputs(self, label: float | None) -> list[float] | None:
        """A label as its entities sum it."""
        if label is None:
            return None
        return [float(label == at) for at in range(len(self.classes))] or [float(label)]

    def names(self, memory: None) -> list[str]:
        return [column.name for column in self._columns]

    @property
    def players(self) -> list[tuple[str, ...]]:
        return list(zip(self.names(None)))

    def shown(self, value: Past) -> list[float | None]:
        numbers = self.encode([value], ())[0].tolist()
        return [c.shown(n) if n == n else None for c, n in zip(self._columns, numbers, strict=True)]

    @property
    def watched_fields(self) -> list[str]:
        return []

    def dump(self, value: Past) -> list[Any]:
        return [value.items, value.time, value.columns and self._row.unpack(value.columns)]

    def load(self, stored: Sequence[Any]) -> Past:
        items, time, columns = stored
        if len(items) != len(self.entities) or (columns and len(columns) != self.width):
            raise ValueError("it has another history of its entities")
        numbers = [math.nan if each is None else each for each in columns or ()]
        return Past(tuple(items), time, self._row.pack(*numbers) if numbers else None)

    def carried(self, old: Any, value: Past) -> Past:
        items, time, columns = old.dump(value)
        by_entity = dict(zip(old.entities, items, strict=True))
        by_name = dict(zip(old.names(None), columns or (), strict=False))
        return self.load(
            [[*map(by_entity.get, self.entities)], time, [*map(by_name.get, self.names(None))]]
        )

    def carried_summary(self, old: "History", item: str, value: Any) -> Any:
        """A `Summary` or the `Population` from under other settings. None if its entity is gone."""
        if item != POPULATION and item.rpartition(":")[0] not in self.entities:
            return None

        def by_number(values: Sequence[Any], none: Any) -> list[Any]:
            return _by_name(values, old.numbers, self.numbers, none)

        def by_class(values: Sequence[Any], none: Any) -> list[Any]:
            return _by_name(values, old.classes or [""], self.classes or [""], none)

        if isinstance(value, Population):
            rows = value.outputs[0][0] if value.outputs else 0
            outputs = by_class(value.outputs, (rows, 0.0, 0.0))
            return replace(value, numbers=by_number(value.numbers, (0, 0.0, 0.0)), outputs=outputs)
        return replace(
            value,
            usual=by_number(value.usual, (0.0, 0.0)),
            recent=value.recent if old.numbers[:1] == self.numbers[:1] else (0.0, 0.0),
            labels=[[count, *by_class(sums, 0.0)] for count, *sums in value.labels],
            latest=by_class(value.latest, 0.0),
        )

    def _read(self, row: Sequence[Any]) -> Past:
        items: list[str | None] = []
        for entity, places in zip(self.entities, self._places, strict=True):
            texts = [text_of(row[at], self.fields[at]) for at in places]
            joined = all(texts) and "\0".join([category(text or "") for text in texts]).encode()
            items.append(
                f"{entity}:{hashlib.blake2b(joined, digest_size=8).hexdigest()}" if joined else None
            )
        moment = self._time and self._time[1].read(row[self._time[0]])
        return Past(tuple(items), moment.timestamp() if moment else None)

    def _columns_of(self, entity: str, has_others: bool) -> Iterator[Column]:
        for span in EVENT_SPANS:
            yield Column(f"{entity}: events in the last {span}", summaries.events_in)
        yield Column(f"{entity}: seconds since its last event", summaries.seconds_in)
        yield from (Column(f"{number} against the {entity}'s usual") for number in self.numbers)
        for number in self.numbers[:1]:
            yield Column(f"{entity}: the last day's {number} against its usual")
        if self.classes:
            yield from (Column(f"{entity}: share of {name}") for name in self.classes)
        else:
            yield from (Column(f"{entity}: labels in the last {span}") for span in LABEL_SPANS)
            yield Column(f"{entity}: latest label")
            yield Column(f"{entity}: run of its latest label")
        if has_others:
            yield Column(
                f"{entity}: categories that are new to it", lambda column: round(column**2)
            )


def _by_name(values: Sequence[Any], old: Sequence[str], new: Sequence[str], none: Any) -> list[Any]:
    known = dict(zip(old, values, strict=False))
    return [known.get(name, none) for name in new] if values else []


def fields_of(settings: Any) -> list[str]:
    """Those that name the entities."""
    parts = ((each,) if isinstance(each, str) else each for each in settings.entities)
    return list(dict.fromkeys(field for each in parts for field in each))


__all__ = ["POPULATION", "Event", "Find", "History", "Past", "Population", "Summary", "fields_of"]
