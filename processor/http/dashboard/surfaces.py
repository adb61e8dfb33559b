"""The decision surface of a classifier with two features, and the points to draw on it.

Reports hold neither, so a thread follows the state and input topics for each model that someone is
looking at, and ends when they look away.
"""

import logging
import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, Self, final

import numpy as np
from jaxtyping import Float

from processor.board import OpenReader, Reader
from processor.codecs.schemas import Schemas
from processor.engine.reader import ModelReader
from processor.learning.model import Model
from processor.messages.decoder import Decoder
from processor.messages.parser import Examples, Inputs
from processor.refusals import RefusalError
from processor.settings import Settings, StreamSettings
from producers.errors import DriftlineError
from producers.records import Record

log = logging.getLogger(__name__)

_MAX_CLASSES = 8
_GRID = 32
_SHOWN_POINTS = 128
_REMEMBERED_POINTS = 10_000

_MAX_TRACKED = 4
_FORGOTTEN_AFTER = 5.0
_RETRY_AFTER = 5.0
_LULL, _CATCH_UP = 0.04, 0.5
_RECENT_SNAPSHOTS = 20
_PATIENCE = 2.0  # For a model to show among those, before the whole topic is read.
_RECENT_INPUT = {False: 150, True: 20_000}  # By whether other keys' messages lie between.

_Snapshot = tuple[str | None, bytes | None]


def has_surface(settings: StreamSettings) -> bool:
    parts = settings.parts()
    columns = [bool(kind.levels) for kind in parts.features.values() for _ in range(kind.width)]
    is_stored_whole = not parts.estimator.journal_rows  # at every commit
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
        (row,) = self._blueprint.featurize([inputs], [self._blueprint.empty_memory])
        return tuple(row.tolist())

    def _framed(self) -> Float[np.ndarray, "2 2"]:
        """The lower left and upper right corners. They move when the points no longer fit well."""
        low, high = np.quantile(np.array(self._seen), [0.005, 0.995], axis=0)
        span = np.where(high > low, high - low, 1.0)
        outside = (low < self._frame[0]) | (high > self._frame[1])
        if (outside | (2 * span < self._frame[1] - self._frame[0])).any() or not self._frame.any():
            self._frame = np.array([low - 0.15 * span, high + 0.15 * span])
        return self._frame


@final
class Surfaces:
    def __init__(self, settings: Settings, open_reader: OpenReader) -> None:
        self._settings, self._open_reader = settings, open_reader
        self._lock = threading.Lock()
        self._trackers: dict[tuple[str, str | None], _Tracker] = {}

    def latest(self, stream: str, key: str | None) -> dict[str, Any] | None:
        """None until the surface is known, and for a model that has none. It never waits."""
        with self._lock:
            self._trackers = {name: t for name, t in self._trackers.items() if t.is_alive()}
            if (stream, key) not in self._trackers:
                if len(self._trackers) >= _MAX_TRACKED:
                    min(self._trackers.values(), key=lambda t: t.asked_at).stopping.set()
                    return None
                tracker = _Tracker(self._settings.state_topic(stream), key, self._open_reader)
                self._trackers[stream, key] = tracker
                tracker.start()
            self._trackers[stream, key].asked_at = time.monotonic()
            return self._trackers[stream, key].surface

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for tracker in self._trackers.values():
            tracker.stopping.set()
        for tracker in self._trackers.values():
            tracker.join()


@final
class _Tracker(threading.Thread):
    """Keeps one model's surface fresh for as long as it is asked for."""

    def __init__(self, state_topic: str, key: str | None, open_reader: OpenReader) -> None:
        super().__init__(name="surface")
        self._state_topic, self._key, self._open_reader = state_topic, key, open_reader
        self._models = ModelReader()
        self.stopping = threading.Event()
        self.asked_at = time.monotonic()
        self.surface: dict[str, Any] | None = None

    def run(self) -> None:
        try:
            if not self._follow(_RECENT_SNAPSHOTS, _PATIENCE):
                self._follow(None, float("inf"))
            # While this thread lives, no other looks again for a surface that does not exist.
            while self._is_wanted():
                self.stopping.wait(1)
        except DriftlineError as error:
            log.warning("No decision surface from %s: %s", self._state_topic, error)
            self.stopping.wait(_RETRY_AFTER)

    def _is_wanted(self) -> bool:
        return not self.stopping.is_set() and time.monotonic() < self.asked_at + _FORGOTTEN_AFTER

    def _follow(self, last: int | None, patience: float) -> bool:
        """False if the model may have a surface, but did not show in time."""
        with closing(self._open_reader([self._state_topic], last)) as states:
            deadline = time.monotonic() + patience
            while self._is_wanted():
                own, other = self._next_snapshots(states)
                # Any key's snapshot has the stream's settings.
                if (sample := self._decode(own or other)) and not has_surface(sample.settings):
                    break
                if own and sample:
                    self._draw_while_wanted(sample, states)
                elif time.monotonic() > deadline:
                    return False
        return True

    def _draw_while_wanted(self, model: Model, states: Reader) -> None:
        plane, settings = Plane(model), model.settings
        with closing(self._open_reader([settings.topic], _RECENT_INPUT[settings.has_keys])) as rows:
            while self._is_wanted():
                # Points first, so that the model has had time to learn those that are shown.
                added = sum(map(plane.add, _caught_up(rows, _LULL)))
                newer = self._decode(self._next_snapshots(states)[0])
                model = newer or model
                if model.settings != settings:
                    break
                if added or newer:
                    self.surface = plane.surface(model)
        self.stopping.set()

    def _next_snapshots(self, states: Reader) -> tuple[_Snapshot | None, _Snapshot | None]:
        """Since the last call, this key's newest and the newest of any other key."""
        newest = {}
        for record in _caught_up(states, _CATCH_UP):
            if added := self._models.add(record.key, record.value):
                newest[added[0] == self._key] = added
        return newest.get(True), newest.get(False)

    def _decode(self, snapshot: _Snapshot | None) -> Model | None:
        key, stored = snapshot or (None, None)
        # Reading may have begun in the middle of a commit.
        with suppress(DriftlineError):
            return self._models.decode(key, stored) if stored else None
        return None


def _caught_up(reader: Reader, timeout: float) -> Iterator[Record]:
    """Records until there is a lull, since one poll may bring only one large snapshot of many."""
    deadline = time.monotonic() + timeout + _CATCH_UP
    while time.monotonic() < deadline and (records := reader.poll(timeout)):
        yield from records
        is_behind = records[-1].timestamp / 1000 < time.time() - _CATCH_UP
        timeout = _CATCH_UP if is_behind else _LULL
