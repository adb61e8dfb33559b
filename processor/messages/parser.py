"""From the plain values of a batch, a named event or an array of events to checked examples.

This knows the shapes of a message. What a field's value may be is for its `Feature` to say, and a
label's for the `Task`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, compress, pairwise, repeat, starmap
from typing import Any, final

from processor.parts import Feature, Parts
from processor.refusals import Reason, RefusalError, identifier, quoted
from processor.settings import StreamSettings

Inputs = tuple[Any, ...]  # one row's: a value for each kind of feature
Sent = Sequence[Any]  # one row's: the plain value of each field


@dataclass(slots=True)
class Examples:
    """The rows of one message. A late label has no inputs until it has met its event."""

    inputs: Sequence[Inputs | None]
    labels: list[float] | None
    ids: list[Any] | None
    annotations: Mapping[int, Inputs] | None = None  # what late labels say besides, by row
    sent: Sequence[Sent] = ()  # where they are to be explained

    def split(self, sizes: Iterable[int]) -> Iterator["Examples"]:
        """Into messages of so many rows each."""
        spans = [*starmap(slice, pairwise(accumulate(sizes, initial=0)))]

        def parts(column: Any, default: Any) -> Iterable[Any]:
            return map(column.__getitem__, spans) if column else repeat(default)

        said: Iterable[Any] = repeat(None)
        if known := self.annotations:
            by_row = parts([*map(known.get, range(len(self.inputs)))], None)
            said = ({at: row for at, row in enumerate(rows) if row} or None for rows in by_row)
        columns = parts(self.inputs, ()), parts(self.labels, None), parts(self.ids, None)
        return map(Examples, *columns, said, parts(self.sent, ()))


@final
class Parser:
    """Reads the messages of one stream, or raises `RefusalError`."""

    def __init__(self, settings: StreamSettings, parts: Parts, max_rows: float) -> None:
        self._max_rows = max_rows
        self._task = parts.task
        self._features = list(parts.features.values())
        self._fields = settings.fields
        self._target, self._id_field = settings.target, settings.id_field
        self._targets = repeat(settings.target)
        self._waits = settings.label_timeout is not None
        self._labels_have_ids = self._waits or settings.deduplicate is not None
        # There a row is known again by its id, if it happens to have a usable one.
        self._may_have_ids = settings.has_changing_rows or bool(settings.entities)
        # A batch has its labels under "y", unless that is the name of something else in it.
        is_taken = "y" in settings.key_fields or (
            self._labels_have_ids and settings.id_field == "y"
        )
        self._batch_target = settings.target if is_taken else "y"
        self._annotations = [kind for kind in self._features if kind.is_annotation]
        proper = [kind for kind in self._features if not kind.is_annotation]
        self.reads_only_x_and_y = not (
            self._labels_have_ids or self._may_have_ids or self._annotations or is_taken
        )
        """Of a batch that has labels."""
        self._gaps = [(name, kind.is_gap) for kind in proper for name in kind.fields]
        # A late label repeats the key field, and perhaps a time or a series, and is still no event.
        repeated = {name for kind in self._features if kind.places_a_row for name in kind.fields}
        others = [gap for gap in self._gaps if gap[0] not in settings.key_fields]
        self._telling = [gap for gap in others if gap[0] not in repeated] or others or self._gaps

    def parse(self, message: Any, with_labels: bool = True) -> Examples:
        if type(message) is not dict:
            return self._parse_events(self.events(message), with_labels)
        if type(message.get("X")) is list:
            return self._parse_batch(message, with_labels)
        return self._parse_events([message], with_labels)

    def events(self, message: Any) -> list[dict[str, Any]]:
        if type(message) is dict:
            return [message]
        if type(message) is not list or not all(type(event) is dict for event in message):
            detail = "a message is a JSON object, or an array of objects"
            raise RefusalError(Reason.INVALID_SHAPE, detail)
        self._check_row_count(len(message))
        return message

    def sent(self, message: Any) -> list[Sent]:
        """The values in a message that `parse` has accepted."""
        if type(message) is dict and type(message.get("X")) is list:
            return message["X"]
        return [[*map(event.get, self._fields)] for event in self.events(message)]

    def _parse_batch(self, batch: dict[str, Any], with_labels: bool) -> Examples:
        rows, width = batch["X"], len(self._fields)
        self._check_row_count(len(rows))
        for row in rows:
            if type(row) is not list or len(row) != width:
                found = f"has {len(row)} values" if type(row) is list else "is not a list"
                detail = f"row {rows.index(row)} of X {found}; this stream has {width} features"
                raise RefusalError(Reason.INVALID_SHAPE, detail)
        if len(self._features) == 1:
            inputs = list(zip(self._features[0].read(rows)))
        else:
            events = [dict(zip(self._fields, row, strict=True)) for row in rows]
            inputs = self._inputs(self._with_annotations(events, batch))
        y = batch.get(self._batch_target, batch.get(self._target)) if with_labels else None
        if y is not None and (type(y) is not list or len(y) != len(rows)):
            detail = f"y must be a list with a label for each of the {len(rows)} rows of X"
            raise RefusalError(Reason.INVALID_SHAPE, detail)
        labels = None if y is None else self._labels(y)
        ids = self._batch_ids(batch, len(rows)) if labels is None or self._labels_have_ids else None
        if ids is None and self._may_have_ids:
            with suppress(RefusalError):
                ids = self._batch_ids(batch, len(rows))
        return Examples(inputs, labels, ids)

    def _with_annotations(self, events: list[dict[str, Any]], batch: dict[str, Any]) -> list[Any]:
        """A batch has a list of each, or one value for all its rows."""
        for field in (field for kind in self._annotations for field in kind.fields):
            values = batch.get(field)
            values = values if type(values) is list else [values] * len(events)
            if len(values) != len(events):
                detail = f"{field!r} must have a value for each of the {len(events)} rows of X"
                raise RefusalError(Reason.INVALID_SHAPE, detail)
            for event, value in zip(events, values, strict=True):
                event[field] = value
        return events

    def _batch_ids(self, batch: dict[str, Any], rows: int) -> list[Any] | None:
        ids = batch.get(self._id_field)
        ids = ids if type(ids) is list else [ids]
        if len(ids) == rows:
            return self._ids(ids)
        if self._labels_have_ids and ids != [None]:
            detail = f"{self._id_field!r} must be a list with an id for each row of X"
            raise RefusalError(Reason.INVALID_ID, detail)
        return None

    def _parse_events(self, events: list[dict[str, Any]], with_labels: bool) -> Examples:
        raw = [*map(dict.get, events, self._targets)]
        labels = self._labels(raw) if with_labels else None
        ids = None
        if labels is None or self._labels_have_ids:
            ids = self._ids([event.get(self._id_field) for event in events])
        elif self._may_have_ids:
            ids = [self._usable(event.get(self._id_field)) for event in events]
        has_features = [*map(self._has_features, events, repeat(labels is not None))]
        if all(has_features):
            return Examples(self._inputs(events), labels, ids)
        inputs = iter(self._inputs(list(compress(events, has_features))))
        rows = Examples([next(inputs) if has else None for has in has_features], labels, ids)
        if self._annotations:
            late = [at for at, has in enumerate(has_features) if not has]
            rows.annotations = dict(
                zip(late, self.annotations([events[at] for at in late]), strict=True)
            )
        return rows

    def annotations(self, labels: list[dict[str, Any]]) -> list[Inputs]:
        """What each late label says besides its value, such as its weight."""
        return self._inputs(labels, self._annotations) if self._annotations else [()] * len(labels)

    def _has_features(self, event: dict[str, Any], is_labelled: bool) -> bool:
        """Only a late label may have none."""
        has_id = is_labelled and event.get(self._id_field) is not None
        may_be_late_label = has_id and self._waits
        for field, is_gap in self._telling if may_be_late_label else self._gaps:
            if not is_gap(event.get(field)):
                return True
        if may_be_late_label:
            return False
        detail = f"the event has none of the features {quoted(list(self._fields))}"
        hint = "; late labels need `label_timeout` in the stream's settings" if has_id else ""
        raise RefusalError(Reason.NO_FEATURES, detail + hint)

    def _inputs(self, events: list[dict[str, Any]], kinds: Sequence[Feature] = ()) -> list[Inputs]:
        by_kind = [
            kind.read([[*map(event.get, kind.fields)] for event in events])
            for kind in kinds or self._features
        ]
        return list(zip(*by_kind, strict=True))

    def _labels(self, raw: list[Any]) -> list[float] | None:
        if None not in raw:
            return self._task.labels(raw)
        if raw.count(None) < len(raw):
            detail = "some rows have a label and some have none; send them in separate messages"
            raise RefusalError(Reason.MIXED_LABELS, detail)
        return None

    def _ids(self, ids: list[Any]) -> list[Any]:
        for row_id in ids:
            if row_id is not None:
                identifier(row_id, self._id_field, Reason.INVALID_ID)
        return ids

    def _usable(self, row_id: Any) -> Any:
        with suppress(RefusalError):
            return self._ids([row_id])[0]
        return None

    def _check_row_count(self, rows: int) -> None:
        if rows == 0:
            raise RefusalError(Reason.INVALID_SHAPE, "the message has no rows")
        if rows > self._max_rows:
            detail = f"the message has {rows:,} rows; this stream's limit is {self._max_rows:,}"
            raise RefusalError(Reason.TOO_LARGE, detail)
