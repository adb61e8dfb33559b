"""Whether a stream's workers are alive and keep up, as far as their group and its topics tell."""

import logging
import math
import threading
import time
from contextlib import ExitStack, closing, suppress
from typing import Literal, NamedTuple, Self, final

from processor.settings import Settings
from processor.topics.group_health import Heartbeat, beats_by_stream
from processor.topics.reader import read_between
from processor.topics.topology import former_streams, partitions_of
from producers.errors import DriftlineError
from producers.records import GroupOffsets, Offsets, TopicPartition
from producers.transport import Admin

log = logging.getLogger(__name__)

# In seconds: for input to be committed, for a new worker to join, and then for its first progress.
PATIENCE, PATIENCE_TO_JOIN, PATIENCE_AT_START = 30.0, 90.0, 300.0
_USUAL_WAIT, _LOOK_EVERY = 3.0, 2.0
_LAST_OFFSETS = 4  # among which a partition has a record, and not only transaction markers


class GroupHealth(NamedTuple):
    """Times are in seconds since 1970."""

    state: Literal["working", "starting", "stalled", "stopped"]
    workers: int
    lag: int  # offsets
    committed_at: float | None  # of the partition that has stalled, if one has
    input_at: float | None
    topics: list[str]
    models: int
    waiting: int


class GroupSnapshot(NamedTuple):
    members: frozenset[str]
    notes: GroupOffsets
    topics: dict[str, list[str]]  # the input of each stream, as far as it is known
    prepared: frozenset[str]  # the streams whose topics a worker has created
    starts: Offsets  # the committed offsets, or else the first ones
    ends: Offsets


@final
class GroupHistory:
    """A stall shows only over time, so this compares each snapshot with those before."""

    def __init__(self) -> None:
        self.input_at: dict[str, float] = {}  # by topic
        self._last = GroupSnapshot(frozenset(), {}, {}, frozenset(), {}, {})
        self._joined_at, self._prepared_at = 0.0, dict[str, float]()
        self._stuck_since: dict[tuple[TopicPartition, int], float] = {}  # by offset
        self._advanced: set[TopicPartition] = set()  # since a member last joined

    def update(self, group: GroupSnapshot, now: float) -> dict[str, GroupHealth]:
        last, self._last = self._last, group
        if group.members - last.members:
            self._joined_at, self._advanced = now, set()
        else:
            self._advanced |= {p for p, at in group.starts.items() if at > last.starts.get(p, at)}
        for place, end in group.ends.items():
            if end > last.ends.get(place, end):
                self.input_at[place.topic] = now
        self._prepared_at = {name: self._prepared_at.get(name, now) for name in group.prepared}
        behind = [(p, group.starts[p]) for p, end in group.ends.items() if end > group.starts[p]]
        self._stuck_since = {spot: self._stuck_since.get(spot, now) for spot in behind}
        beats = beats_by_stream(group.notes)
        return {name: self._health(name, beats.get(name, {}), now) for name in group.topics}

    def _health(self, name: str, beats: dict[TopicPartition, Heartbeat], now: float) -> GroupHealth:
        group = self._last
        places = {p for p in group.ends if p in beats or p.topic in group.topics[name]}
        waits = {p: now - since for (p, _), since in self._stuck_since.items() if p in places}
        stalled = {place.partition for place, wait in waits.items() if wait > PATIENCE}
        is_new = now - self._joined_at < PATIENCE_AT_START and not places & self._advanced
        is_awaited = not beats or max(waits.values(), default=0) > _USUAL_WAIT
        state: Literal["working", "starting", "stalled", "stopped"] = "working"
        if not group.members:
            # A worker creates its topics and compiles, and only then joins.
            is_joining = (
                not beats and now - self._prepared_at.get(name, -math.inf) < PATIENCE_TO_JOIN
            )
            state = "starting" if is_joining else "stopped"
        elif is_new and is_awaited:
            state = "starting"
        elif stalled or not beats:
            state = "stalled"
        commits = [each.at / 1000 for each in beats.values()]
        overdue = [each.at / 1000 for place, each in beats.items() if place.partition in stalled]
        return GroupHealth(
            state=state,
            workers=len(group.members),
            lag=sum(max(0, group.ends[place] - group.starts[place]) for place in places),
            committed_at=min(overdue, default=max(commits, default=None)),
            input_at=max(filter(None, (self.input_at.get(p.topic) for p in places)), default=None),
            topics=group.topics[name],
            models=sum(each.models for each in beats.values()),
            waiting=sum(each.waiting for each in beats.values()),
        )


@final
class GroupWatcher(threading.Thread):
    """`latest` has each stream that is known, and is empty while the group cannot be seen."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(name="group_health", daemon=True)
        self._settings, self._stopping = settings, threading.Event()
        self._history, self._dated_topics = GroupHistory(), set[str]()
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
                    self._date_new_topics(group := self._snapshot(admin))
                    self.latest = self._history.update(group, time.time())
                except DriftlineError as error:
                    self.latest = {}
                    if trouble != (trouble := str(error)):
                        log.warning("Cannot see the workers of %r: %s", self._settings.name, error)
                self._stopping.wait(_LOOK_EVERY)

    def _snapshot(self, admin: Admin) -> GroupSnapshot:
        settings = self._settings
        members = frozenset(each.member_id for each in admin.group_members(settings.name))
        notes = admin.group_notes(settings.name)
        topics = {name: [*stream.topics] for name, stream in settings.streams.items()}
        topics = topics or {name: [] for name in former_streams(admin, settings)}
        for name, beats in beats_by_stream(notes).items():
            topics[name] = max(beats.values(), key=lambda each: each.at).topics
        counts = admin.partition_counts({topic for each in topics.values() for topic in each})
        states = admin.partition_counts(map(settings.state_topic, topics))
        prepared = frozenset(name for name in topics if settings.state_topic(name) in states)
        unread = set(partitions_of(counts)) - notes.keys()
        starts = admin.first_offsets(unread) if unread else {}
        starts |= {place: note.offset for place, note in notes.items()}
        # Read after the offsets, so that no lag is negative.
        ends = admin.high_watermarks(starts) if starts else {}
        return GroupSnapshot(members, notes, topics, prepared, starts, ends)

    def _date_new_topics(self, group: GroupSnapshot) -> None:
        """Input from before the first snapshot goes by the timestamps of the last records."""
        new = {topic for each in group.topics.values() for topic in each} - self._dated_topics
        self._dated_topics |= new
        ends = {place: end for place, end in group.ends.items() if place.topic in new}
        starts = {place: max(0, end - _LAST_OFFSETS) for place, end in ends.items()}
        input_at = self._history.input_at
        with suppress(DriftlineError):  # This user may only be allowed to describe them.
            for records in read_between(self._settings.kafka, starts, ends, _USUAL_WAIT):
                for record in records:
                    at = min(record.timestamp / 1000, time.time())
                    input_at[record.topic] = max(input_at.get(record.topic, 0), at)
