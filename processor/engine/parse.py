"""The third stage: from plain values to checked rows, or to the labels of a label topic."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, final

from processor.engine import hand_overs
from processor.engine.batch import Batch, Refused
from processor.engine.decode import Decode
from processor.engine.hand_overs import HandOver, Retry
from processor.learning.blueprint import Blueprint
from processor.messages.decoder import SKIPPED
from processor.messages.parser import Examples, Inputs
from processor.refusals import RefusalError
from producers.records import Output, Record

_DONE = {Examples, Refused, Output, HandOver}


class Label(NamedTuple):
    """A row of the label topic. It has a `key` only if it has the `key_field`."""

    id: Any
    value: float
    annotations: Inputs
    key: str | None


class Labels(NamedTuple):
    """A message of the label topic, and its Kafka key if that may name a model."""

    rows: list[Label]
    kafka_key: str | None


@final
class Parse:
    """`require_room` refuses rows whose answer, with so many reasons, might not fit in a record."""

    def __init__(
        self, blueprint: Blueprint, decode: Decode, require_room: Callable[[Examples, int], None]
    ) -> None:
        self._blueprint, self._settings = blueprint, blueprint.settings
        self._decode, self._require_room = decode, require_room

    def __call__(self, batch: Batch) -> Batch:
        messages = batch.messages
        for places, joined, sizes in self._alike(batch):
            # Together they cost far less. If any is at fault, each is read alone below.
            with suppress(RefusalError):
                for at, rows in zip(places, self.rows(joined).split(sizes), strict=True):
                    messages[at] = rows
        for at in [at for at, each in enumerate(messages) if type(each) not in _DONE]:
            facts = batch.arrived[at], batch.records[at], batch.keys[at]
            messages[at] = self._parsed(*facts, messages[at])
        return batch

    def rows(self, message: Any) -> Examples:
        parser, explain = self._blueprint.parser, self._settings.explain
        rows = parser.parse(message)
        if not rows.labels:
            rows.sent = parser.sent(message) if explain else ()
            self._require_room(rows, explain)
        return rows

    def labels(self, message: Any, record: Record) -> Labels:
        blueprint, decoder = self._blueprint, self._decode.decoder_of(record)
        labels, kafka_key = [], None
        for event in blueprint.parser.events(message):
            row_id, raw = decoder.label(event)
            if raw is not None:  # which a table's row is until its outcome is known
                (value,) = blueprint.parts.task.labels([raw])
                (annotations,) = blueprint.parser.annotations([event])
                known = [event.get(field) is not None for field in self._settings.key_fields]
                key = decoder.field_key([event]) if known and all(known) else None
                labels.append(Label(row_id, value, annotations, key))
        if self._settings.uses_kafka_key:
            with suppress(RefusalError):
                kafka_key = decoder.kafka_key(record.key, record.headers)
        return Labels(labels, kafka_key)

    def _alike(self, batch: Batch) -> Iterator[tuple[list[int], Any, list[int]]]:
        """The places of messages that can be read as one, that one, and their counts of rows.

        These are single events with a label, those with none, and batches with labels.
        """
        topic, target, messages = self._settings.topic, self._settings.target, batch.messages
        events: tuple[list[int], list[int]] = [], []
        places, sizes, all_x, all_y = list[int](), list[int](), list[Any](), list[Any]()
        joins_batches = self._blueprint.parser.reads_only_x_and_y
        for at, (arrived, message) in enumerate(zip(batch.arrived, messages, strict=True)):
            if type(message) is not dict or arrived.topic != topic:
                continue
            if "X" not in message:
                events[message.get(target) is None].append(at)
                continue
            x, y = message["X"], message.get("y", ())
            is_whole = type(x) is type(y) is list and len(x) == len(y) > 0
            if joins_batches and is_whole and y[0] is not None:
                places.append(at)
                sizes.append(len(x))
                all_x += x
                all_y += y
        for own in filter(None, events):
            yield own, [*map(messages.__getitem__, own)], [1] * len(own)
        if len(places) > 1:
            yield places, {"X": all_x, "y": all_y}, sizes

    def _parsed(self, arrived: Record, record: Record, key: str | None, message: Any) -> Any:
        if message is SKIPPED:
            return message
        try:
            if record.topic == self._settings.label_topic:
                return labels if (labels := self.labels(message, record)).rows else SKIPPED
            rows = self.rows(message)
        except RefusalError as why:
            return Refused(record, key, self._decode.decoder_of(record).explained(why, message))
        refusal = arrived is not record and hand_overs.first_refusal(arrived)
        return Retry(rows, refusal) if refusal and rows.labels else rows
