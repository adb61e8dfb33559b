"""A stream's output records, in the order of the input that caused them."""

import base64
from collections.abc import Callable, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
import orjson

from processor.engine.statistics import Statistics
from processor.learning.documents import Each, render
from processor.refusals import MAX_RECORD_BYTES, RefusalError
from processor.settings import Settings
from producers.records import Output, Record

SCHEMA = 1
# What the fields around a prediction's rows or a dead letter's value can take, escapes included.
ENVELOPE_BYTES = 16_000
_MAX_DETAIL_LENGTH = 1000
_SOURCE_FIELDS = ("topic", "partition", "offset", "timestamp")
_MAX_QUOTED_BYTES = (MAX_RECORD_BYTES - ENVELOPE_BYTES) // 4 * 3


class Outbox:
    """A message whose answer JAX has yet to compute reserves its place, and fills it later."""

    def __init__(self, settings: Settings, stream: str, statistics: Statistics) -> None:
        self._stream, self._statistics = stream, statistics
        self._metrics = settings.metrics_topic
        self._predictions = settings.predictions_topic
        self._dead_letters = settings.dead_letters_topic
        self._outputs: list[Output | None] = []
        self._postponed: list[Callable[[], None]] = []

    def reserve(self) -> int:
        self._outputs.append(None)
        return len(self._outputs) - 1

    def postpone(self, filling: Callable[[], None]) -> None:
        """Leave the filling of some places until Python would only be waiting for JAX."""
        self._postponed.append(filling)

    def catch_up(self) -> None:
        while self._postponed:
            self._postponed.pop()()

    def take(self) -> list[Output]:
        self.catch_up()
        outputs, self._outputs = self._outputs, []
        return [output for output in outputs if output]

    def forward(self, output: Output) -> None:
        self._statistics.forwarded += 1
        self._outputs.append(output)

    def reports(
        self,
        places: Sequence[int],
        records: Sequence[Record],
        keys: Sequence[str | None],
        fields: dict[str, Any],
    ) -> None:
        """`fields` is a shape for `documents.render`, with a value for each place."""
        sources = {name: Each(list(map(attrgetter(name), records))) for name in _SOURCE_FIELDS}
        envelope = self._envelope("report", SimpleNamespace(**sources), Each(keys))
        for place, key, value in zip(places, keys, render(envelope | fields), strict=True):
            if len(value) > MAX_RECORD_BYTES:
                value = _without_coefficients(value)
            self._put(place, self._metrics, key, value)

    def prediction(self, place: int, record: Record, key: str | None, rows: list[Any]) -> None:
        self._statistics.predictions += len(rows)
        prediction = self._envelope("prediction", record, key)
        prediction["predictions"] = rows
        self._put(place, self._predictions, key, orjson.dumps(prediction))

    def dead_letter(self, place: int, record: Record, key: str | None, why: RefusalError) -> None:
        self._statistics.dead_letters[why.reason.value] += 1
        value = record.value
        quoted = None if value is None else base64.b64encode(value[:_MAX_QUOTED_BYTES]).decode()
        letter = self._envelope("dead_letter", record, key) | {
            "reason": why.reason,
            "detail": str(why)[:_MAX_DETAIL_LENGTH],
            "value_base64": quoted,
            "truncated": len(value or b"") > _MAX_QUOTED_BYTES,
        }
        self._put(place, self._dead_letters, key, orjson.dumps(letter))

    def _envelope(self, kind: str, record: Any, key: Each | str | None) -> dict[str, Any]:
        return {
            "type": kind,
            "schema": SCHEMA,
            "stream": self._stream,
            "key": key,
            "source": {
                "topic": record.topic,
                "partition": record.partition,
                "offset": record.offset,
            },
            "timestamp": record.timestamp,
        }

    def _put(self, place: int, topic: str, key: str | None, value: bytes) -> None:
        kafka_key = self._stream if key is None else f"{self._stream}/{key}"
        self._outputs[place] = Output(topic, None, kafka_key.encode(), value)


def _without_coefficients(report: bytes) -> bytes:
    fields = orjson.loads(report)
    mean = np.array(fields["posterior"]["mean"], float)
    weights = {"min": mean.min(), "max": mean.max(), "rms": np.sqrt(np.mean(mean**2))}
    fields["posterior"].update(names=None, mean=None, std=None, weights=weights)
    return orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
