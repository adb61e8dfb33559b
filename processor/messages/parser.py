"""From a batch, a named event or an array of events to checked rows.

Plain numbers are the common case, and `struct` checks and packs a whole row of them in one call.
Whatever it rejects is read again value by value, which converts it or names the fault.
"""

import math
import struct
from dataclasses import dataclass
from itertools import starmap
from typing import Any

from processor.messages import values
from processor.refusals import MAX_LABEL, MAX_ROWS, Reason, RefusalError, quoted
from processor.settings import StreamSettings
from processor.settings.classes import Classes

Categories = tuple[str | None, ...]


@dataclass(slots=True)
class Message:
    """Each list has an item per row."""

    numbers: list[bytes | None]  # packed float64s; None for a late label, which has no features
    categories: list[Categories] | None
    labels: list[float] | None
    ids: list[Any] | None


class Parser:
    """Reads the messages of one stream, or raises `RefusalError`."""

    def __init__(self, settings: StreamSettings, max_rows: int = MAX_ROWS) -> None:
        self._max_rows = max_rows
        self._fields = settings.fields
        self._numeric = settings.numeric_fields
        self._categorical = settings.categorical_fields
        self._target = settings.target
        self._id_field = settings.id_field
        self._key_field = settings.key_field
        self._waits = settings.label_timeout is not None
        self._classes = None if settings.task == "regression" else Classes(settings.classes)
        self._pack = struct.Struct(f"{len(self._numeric)}d").pack
        # A late label repeats the key field, so that one cannot tell it from an event.
        self._telling = [f for f in self._fields if f != self._key_field] or self._fields

    def key(self, document: Any) -> str:
        """The value of the stream's `key_field`."""
        field = self._key_field or ""
        keys = {
            values.name(e.get(field), field, Reason.INVALID_KEY) for e in self._events(document)
        }
        if len(keys) > 1:
            detail = f"the events have {len(keys)} values of {field!r}; send one message for each"
            raise RefusalError(Reason.MIXED_KEYS, detail)
        return keys.pop()

    def parse(self, document: Any) -> Message:
        if type(document) is dict and type(document.get("X")) is list:
            return self._parse_batch(document)
        return self._parse_events(self._events(document))

    def label(self, value: Any) -> float:
        """A number, or the position of a class."""
        if self._classes is None:
            label = values.number(value, self._target, Reason.INVALID_LABEL)
            if math.isnan(label):
                detail = f"{self._target!r} is {quoted(value)}; send null to ask for a prediction"
                raise RefusalError(Reason.INVALID_LABEL, detail)
            if abs(label) > MAX_LABEL:
                detail = f"{self._target!r} is {label:g}; the limit is ±{MAX_LABEL:g}"
                raise RefusalError(Reason.INVALID_LABEL, detail)
            return label
        position = self._classes.position(value)
        if position is None:
            classes = quoted(list(self._classes.labels))
            detail = f"{self._target!r} is {quoted(value)}, which is none of the classes {classes}"
            raise RefusalError(Reason.INVALID_LABEL, detail)
        return position

    def _events(self, document: Any) -> list[dict[str, Any]]:
        if type(document) is dict:
            return [document]
        if type(document) is not list or not all(type(event) is dict for event in document):
            detail = "a message is a JSON object, or an array of objects"
            raise RefusalError(Reason.INVALID_SHAPE, detail)
        self._check_row_count(len(document))
        return document

    def _parse_batch(self, batch: dict[str, Any]) -> Message:
        rows, y = batch["X"], batch.get("y", batch.get(self._target))
        self._check_row_count(len(rows))
        numbers, categories = self._batch_features(rows)
        if y is not None and (type(y) is not list or len(y) != len(rows)):
            detail = f"y must be a list with a label for each of the {len(rows)} rows of X"
            raise RefusalError(Reason.INVALID_SHAPE, detail)
        labels = None if y is None else self._labels(y)
        ids = self._batch_ids(batch, len(rows)) if labels is None or self._waits else None
        return Message(numbers, categories, labels, ids)

    def _batch_features(
        self, rows: list[Any]
    ) -> tuple[list[bytes | None], list[Categories] | None]:
        if not self._categorical:
            try:
                return list(starmap(self._pack, rows)), None
            except (struct.error, TypeError):
                pass
        for index, row in enumerate(rows):
            if type(row) is not list or len(row) != len(self._fields):
                found = f"has {len(row)} values" if type(row) is list else "is not a list"
                detail = f"row {index} of X {found}; this stream has {len(self._fields)} features"
                raise RefusalError(Reason.INVALID_SHAPE, detail)
        events = [dict(zip(self._fields, row, strict=True)) for row in rows]
        return [self._numbers(event) for event in events], self._categories(events)

    def _batch_ids(self, batch: dict[str, Any], rows: int) -> list[Any] | None:
        ids = batch.get(self._id_field)
        ids = ids if type(ids) is list else [ids]
        if len(ids) == rows:
            return self._ids(ids)
        if self._waits and ids != [None]:
            detail = f"{self._id_field!r} must be a list with an id for each row of X"
            raise RefusalError(Reason.INVALID_ID, detail)
        return None

    def _parse_events(self, events: list[dict[str, Any]]) -> Message:
        labels = self._labels([event.get(self._target) for event in events])
        ids = None
        if labels is None or self._waits:
            ids = self._ids([event.get(self._id_field) for event in events])
        numbers = [self._event_numbers(event, labels is not None) for event in events]
        return Message(numbers, self._categories(events), labels, ids)

    def _event_numbers(self, event: dict[str, Any], labelled: bool) -> bytes | None:
        has_id = labelled and event.get(self._id_field) is not None
        may_be_late_label = has_id and self._waits
        for field in self._telling if may_be_late_label else self._fields:
            if not values.is_gap(event.get(field), field in self._categorical):
                return self._numbers(event)
        if may_be_late_label:
            return None
        detail = f"the event has none of the features {quoted(list(self._fields))}"
        hint = "; late labels need `label_timeout` in the stream's settings" if has_id else ""
        raise RefusalError(Reason.NO_FEATURES, detail + hint)

    def _numbers(self, event: dict[str, Any]) -> bytes:
        try:
            return self._pack(*map(event.get, self._numeric))
        except struct.error:
            reason = Reason.INVALID_FEATURE
            return self._pack(*(values.number(event.get(f), f, reason) for f in self._numeric))

    def _categories(self, events: list[dict[str, Any]]) -> list[Categories] | None:
        if not self._categorical:
            return None
        return [tuple(values.category(e.get(f), f) for f in self._categorical) for e in events]

    def _labels(self, labels: list[Any]) -> list[float] | None:
        are_numbers = self._classes is None and set(map(type, labels)) <= {float, int}
        if are_numbers and max(map(abs, labels)) <= MAX_LABEL:
            return labels
        if None not in labels:
            return [self.label(label) for label in labels]
        if labels.count(None) < len(labels):
            detail = "some rows have a label and some have none; send them in separate messages"
            raise RefusalError(Reason.MIXED_LABELS, detail)
        return None

    def _ids(self, ids: list[Any]) -> list[Any]:
        for row_id in ids:
            if row_id is not None:
                values.name(row_id, self._id_field, Reason.INVALID_ID)
        return ids

    def _check_row_count(self, rows: int) -> None:
        if rows == 0:
            raise RefusalError(Reason.INVALID_SHAPE, "the message has no rows")
        if rows > self._max_rows:
            detail = f"the message has {rows:,} rows; this stream's limit is {self._max_rows:,}"
            raise RefusalError(Reason.TOO_LARGE, detail)
