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
        for places in self._single_events(batch):
            # Together they cost far less. If any is at fault, each is read alone below.
            with suppress(RefusalError):
                rows = self.rows([messages[at] for at in places]).one_by_one()
                for at, row in zip(places, rows, strict=True):
                    messages[at] = row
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

    def _single_events(self, batch: Batch) -> Iterator[list[int]]:
        """The places of those with a label, and of those with none."""
        topic, target = self._settings.topic, self._settings.target
        places: tuple[list[int], list[int]] = [], []
        for at, (arrived, message) in enumerate(zip(batch.arrived, batch.messages, strict=True)):
            if type(message) is dict and arrived.topic == topic and "X" not in message:
                places[message.get(target) is None].append(at)
        return filter(None, places)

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
