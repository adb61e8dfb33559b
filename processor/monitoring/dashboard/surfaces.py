"""The decision surface of a classifier with two features, and the points to draw on it."""

import math
from collections import OrderedDict, deque
from contextlib import suppress
from typing import Any, final

import numpy as np
from jaxtyping import Float

from processor.codecs.schemas import Schemas
from processor.learning.model import Model
from processor.messages.decoder import Decoder
from processor.messages.parser import Examples, Inputs
from processor.refusals import RefusalError
from processor.settings import StreamSettings
from producers.records import Record

_MAX_CLASSES = 8
_GRID = 32
_SHOWN_POINTS = 128
_REMEMBERED_POINTS = 10_000


def has_surface(settings: StreamSettings) -> bool:
    parts = settings.parts()
    kinds = (kind for kind in parts.features.values() if not kind.is_annotation)
    columns = [bool(kind.levels) for kind in kinds for _ in range(kind.width)]
    is_stored_whole = not parts.estimator.storage.journal_rows  # at every commit
    return (
        is_stored_whole
        and columns == [False, False]
        and 0 < len(parts.task.classes) <= _MAX_CLASSES
    )


@final
class Plane:
    """One model's latest input, and a frame around it that seldom moves."""

    def __init__(self, model: Model) -> None:
        self._settings, self._key = model.settings, model.key
        self._blueprint, self._decoder = model.blueprint, Decoder(model.settings, Schemas())
        self._seen: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED_POINTS)
        self._labelled: deque[tuple[tuple[float, float], int]] = deque(maxlen=_SHOWN_POINTS)
        self._unlabelled: OrderedDict[str, tuple[float, float]] = OrderedDict()
        self._frame = np.zeros((2, 2))

    def add(self, record: Record) -> bool:
        """Take in an input record, and say whether it was a message for this model."""
        settings, decoder, parser = self._settings, self._decoder, self._blueprint.parser
        with suppress(RefusalError):  # The processor makes a dead letter of it.
            key = decoder.kafka_key(record.key) if settings.uses_kafka_key else None
            message = decoder.message(record) if settings.key_fields or key == self._key else None
            if settings.key_fields:
                key = decoder.field_key(parser.events(message))
            if key == self._key:
                self._add_rows(parser.parse(message))
                return True
        return False

    def surface(self, model: Model) -> dict[str, Any] | None:
        if not self._seen:
            return None
        low, high = self._framed()
        x, y = np.linspace(low, high, _GRID).T.copy()
        grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
        rows = model.predict({"X": grid})
        probabilities = np.array([list(row["probabilities"].values()) for row in rows], np.float32)
        classes = self._blueprint.parts.task.classes
        return {
            "features": self._settings.fields,
            "classes": classes,
            "x": x,
            "y": y,
            "probabilities": probabilities.T.copy().reshape(-1, _GRID, _GRID),
            "points": [
                [point for point, label in self._labelled if label == position]
                for position in range(len(classes))
            ],
        }

    def _add_rows(self, message: Examples) -> None:
        for row, inputs in enumerate(message.inputs):
            name = str(message.ids[row]) if message.ids else ""
            # A late label has no features: they came with its event.
            point = self._point(inputs) if inputs else self._unlabelled.pop(name, None)
            if point is None or not all(map(math.isfinite, point)):
                continue
            self._seen.append(point)
            if message.labels:
                self._labelled.append((point, int(message.labels[row])))
            elif name:
                self._unlabelled[name] = point
                if len(self._unlabelled) > _REMEMBERED_POINTS:
                    self._unlabelled.popitem(last=False)

    def _point(self, inputs: Inputs) -> Any:
        (row,) = self._blueprint.featurize([inputs], [self._blueprint.empty_memory])[:, :2]
        return tuple(row.tolist())

    def _framed(self) -> Float[np.ndarray, "2 2"]:
        """The lower left and upper right corners. They move when the points no longer fit well."""
        low, high = np.quantile(np.array(self._seen), [0.005, 0.995], axis=0)
        span = np.where(high > low, high - low, 1.0)
        outside = (low < self._frame[0]) | (high > self._frame[1])
        if (outside | (2 * span < self._frame[1] - self._frame[0])).any() or not self._frame.any():
            self._frame = np.array([low - 0.15 * span, high + 0.15 * span])
        return self._frame
