"""What only a stored model can show: its standing, its inspection and its decision surface.

A thread follows the state topic for each model that someone is looking at, and ends when they look
away. For a surface it follows the input topic too.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any, Literal, Self, final

from processor.learning.inspection import inspection
from processor.learning.model import Model
from processor.messages.schemas import Standing
from processor.monitoring.board.points import point_of
from processor.monitoring.dashboard.surfaces import Plane, has_surface
from processor.monitoring.topics import Reader, Topics
from processor.settings import Settings
from processor.state.reader import ModelReader, models_in
from producers.errors import DriftlineError
from producers.records import Record

log = logging.getLogger(__name__)

_MAX_TRACKED = 4
_FORGOTTEN_AFTER = _RETRY_AFTER = 5.0
_LULL, _CATCH_UP = 0.04, 0.5
_RECENT_SNAPSHOTS = 20
_PATIENCE = 2.0  # For a model to show among those, before the whole topic is read.
_RECENT_INPUT = {False: 150, True: 20_000}  # By whether other keys' messages lie between.
_RESTS = 1.0, 15.0  # between inspections: the least and the most, and else four times the work

Wanted = Literal["model", "point", "inspection", "surface"]
_VIEWS: dict[str, Callable[[Model], Any]] = {
    "model": lambda model: model,
    "point": lambda model: point_of(Standing.model_validate(model.summary())),
    "inspection": inspection,
}


@final
class Trackers:
    def __init__(self, settings: Settings, topics: Topics) -> None:
        self._settings, self._topics = settings, topics
        self._lock = threading.Lock()
        self._trackers: dict[tuple[str, str | None], _Tracker] = {}

    def latest(self, stream: str, key: str | None, what: Wanted) -> Any:
        """None until it is known. It never waits."""
        with self._lock:
            self._trackers = {name: t for name, t in self._trackers.items() if t.is_alive()}
            if (stream, key) not in self._trackers:
                if len(self._trackers) >= _MAX_TRACKED:
                    min(self._trackers.values(), key=lambda t: t.asked_at).stopping.set()
                    return None
                tracker = _Tracker(self._settings.state_topic(stream), key, self._topics)
                self._trackers[stream, key] = tracker
                tracker.start()
            tracker = self._trackers[stream, key]
            tracker.asked_at = tracker.asked_for[what] = time.monotonic()
            return tracker.found.get(what)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for tracker in self._trackers.values():
            tracker.stopping.set()
        for tracker in self._trackers.values():
            tracker.join()


@final
class _Stored:
    """One key's latest model in a state topic."""

    def __init__(self, states: Reader, key: str | None) -> None:
        self._states, self._key = states, key
        self._reader, self._has_changed = ModelReader(), False

    def catch_up(self) -> None:
        for record in _caught_up(self._states, _CATCH_UP):
            if (keys := models_in(record.key)) in ([], [self._key]):
                self._reader.take([record])
                self._has_changed |= bool(keys)

    def newer(self) -> Model | None:
        has_changed, self._has_changed = self._has_changed, False
        with suppress(DriftlineError):  # Reading may have begun in the middle of a commit.
            return self._reader.model(self._key) if has_changed else None
        return None


@final
class _Tracker(threading.Thread):
    def __init__(self, state_topic: str, key: str | None, topics: Topics) -> None:
        super().__init__(name="tracker")
        self._state_topic, self._key, self._topics = state_topic, key, topics
        self.stopping = threading.Event()
        self.asked_at = self._next_inspection = time.monotonic()
        self.found: dict[str, Any] = {}
        self.asked_for: dict[str, float] = {}  # when last

    def run(self) -> None:
        try:
            for last, patience in ((_RECENT_SNAPSHOTS, _PATIENCE), (None, float("inf"))):
                with closing(self._topics.follow([self._state_topic], last)) as states:
                    stored, deadline = _Stored(states, self._key), time.monotonic() + patience
                    while self._is_wanted() and time.monotonic() < deadline:
                        stored.catch_up()
                        if model := stored.newer():
                            self._follow(model, stored)
                            return
        except DriftlineError as error:
            log.warning("No model to show from %s: %s", self._state_topic, error)
            self.stopping.wait(_RETRY_AFTER)

    def _is_wanted(self) -> bool:
        return not self.stopping.is_set() and time.monotonic() < self.asked_at + _FORGOTTEN_AFTER

    def _follow(self, model: Model, stored: _Stored) -> None:
        """Until it has other settings."""
        settings, viewed = model.settings, dict[str, Model]()
        with ExitStack() as stack:
            if plane := has_surface(settings) and Plane(model):
                rows = self._topics.follow([settings.topic], _RECENT_INPUT[settings.has_keys])
                stack.enter_context(closing(rows))
            while self._is_wanted() and model.settings == settings:
                # Points first, so that the model has had time to learn those that are shown.
                added = plane and sum(map(plane.add, _caught_up(rows, _LULL)))
                stored.catch_up()
                if not plane and time.monotonic() < self._next_inspection:
                    continue
                began, newer = time.monotonic(), stored.newer()
                model = newer or model
                if plane and (added or newer) and model.settings == settings:
                    self.found = self.found | {"surface": plane.surface(model)}
                if began >= self._next_inspection and self._renew(model, viewed):
                    rest = min(max(_RESTS[0], 4 * (time.monotonic() - began)), _RESTS[1])
                    self._next_inspection = time.monotonic() + rest

    def _renew(self, model: Model, viewed: dict[str, Model]) -> bool:
        """Each view that is still asked for, and was of an older model. Says whether any was."""
        since = time.monotonic() - _FORGOTTEN_AFTER
        due = [
            w for w in _VIEWS if self.asked_for.get(w, since) > since and viewed.get(w) is not model
        ]
        for what in due:
            self.found, viewed[what] = self.found | {what: _VIEWS[what](model)}, model
        return bool(due)


def _caught_up(reader: Reader, timeout: float) -> Iterator[Record]:
    """Records until there is a lull, since one poll may bring only one large snapshot of many."""
    deadline = time.monotonic() + timeout + _CATCH_UP
    while time.monotonic() < deadline and (records := reader.poll(timeout)):
        yield from records
        is_behind = records[-1].timestamp / 1000 < time.time() - _CATCH_UP
        timeout = _CATCH_UP if is_behind else _LULL
