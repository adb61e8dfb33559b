"""Whether a stream's workers are alive and keep up, as far as their consumer group shows.

With each commit, a worker notes a `beat` beside the offset of each repartition partition.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Literal, NamedTuple, Self, final

import orjson
from pydantic import BaseModel

from processor.settings import Settings
from producers.errors import DriftlineError
from producers.records import GroupOffsets, Offsets, TopicPartition
from producers.transport import Admin

log = logging.getLogger(__name__)


class _Heartbeat(BaseModel):
    at: int  # in milliseconds
    topics: list[str]
    models: int
    waiting: int


def beat(topics: Sequence[str], models: int, waiting: int) -> str:
    """One word."""
    facts = {"at": time.time_ns() // 10**6, "topics": topics, "models": models, "waiting": waiting}
    return orjson.dumps(facts).decode()


class GroupHealth(NamedTuple):
    state: Literal["working", "stalled", "stopped"]
    workers: int
    lag: int  # offsets
    committed_at: float  # seconds; of the partition that has stalled, if one has
    topics: list[str]
    models: int
    waiting: int


@final
class GroupWatcher(threading.Thread):
    """`latest` has each stream that has committed, and is empty while the group cannot be seen."""

    every, patience = 2.0, 30.0  # seconds; the second is for input to be committed

    def __init__(self, settings: Settings) -> None:
        super().__init__(name="group_health", daemon=True)
        self._settings, self._stopping = settings, threading.Event()
        self._stuck: dict[tuple[TopicPartition, int], float] = {}  # at an offset, since when
        self.latest: dict[str, GroupHealth] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def run(self) -> None:
        with ExitStack() as stack:
            admin, trouble = None, ""
            while not self._stopping.is_set():
                try:
                    admin = admin or stack.enter_context(closing(Admin(self._settings.kafka)))
                    self.latest = self._take(admin)
                except DriftlineError as error:
                    self.latest = {}
                    if trouble != (trouble := str(error)):
                        log.warning("Cannot see the workers of %r: %s", self._settings.name, error)
                self._stopping.wait(self.every)

    def _take(self, admin: Admin) -> dict[str, GroupHealth]:
        name, now = self._settings.name, time.monotonic()
        workers, notes = len(admin.group_members(name)), admin.group_notes(name)
        # Read after the offsets, so that no lag is negative.
        ends = admin.high_watermarks(notes) if notes else {}
        lags = {place: max(0, end - notes[place].offset) for place, end in ends.items()}
        behind = ((place, notes[place].offset) for place, lag in lags.items() if lag)
        self._stuck = {spot: self._stuck.get(spot, now) for spot in behind}
        stalled = {
            place for (place, _), since in self._stuck.items() if now - since > self.patience
        }
        return {
            stream: _group_health(beats, workers, lags, stalled)
            for stream, beats in _beats(notes).items()
        }


def _beats(notes: GroupOffsets) -> dict[str, dict[TopicPartition, _Heartbeat]]:
    found: dict[str, dict[TopicPartition, _Heartbeat]] = defaultdict(dict)
    for place, note in notes.items():
        with suppress(ValueError):  # Most notes have none.
            _, stream, word = note.metadata.split()
            parsed = _Heartbeat.model_validate_json(word)
            found[stream][place] = parsed
    return found


def _group_health(
    beats: dict[TopicPartition, _Heartbeat],
    workers: int,
    lags: Offsets,
    stalled: set[TopicPartition],
) -> GroupHealth:
    latest = max(beats.values(), key=lambda each: each.at)
    places = [place for place in lags if place in beats or place.topic in latest.topics]
    numbers = {place.partition for place in places if place in stalled}
    times = [each.at for place, each in beats.items() if place.partition in numbers]
    return GroupHealth(
        state="stopped" if not workers else "stalled" if numbers else "working",
        workers=workers,
        lag=sum(lags[place] for place in places),
        committed_at=min(times, default=latest.at) / 1000,
        topics=latest.topics,
        models=sum(each.models for each in beats.values()),
        waiting=sum(each.waiting for each in beats.values()),
    )
