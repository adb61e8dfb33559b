"""Watching the cluster from beside the work, so that a broker which does not answer stalls none."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import final

from processor.topics.topology import Topology, partitions_of
from processor.worker.pacing import Timeouts
from processor.worker.status import Status
from producers.errors import (
    FencedInstanceError,
    TransportError,
    UnknownTopicError,
    UnreachableError,
)
from producers.records import Offsets, TopicPartition
from producers.transport import Admin

log = logging.getLogger(__name__)


@final
class Monitor(threading.Thread):
    """For one session. It keeps readiness and lag, and deletes what was forwarded and is learned.

    What must end the session, such as a topic that has changed, it leaves in `fault`.
    """

    def __init__(
        self,
        topology: Topology,
        status: Status,
        timeouts: Timeouts,
        refuse_namesake: Callable[[Admin], None],
    ) -> None:
        super().__init__(name="monitor", daemon=True)
        self._topology, self._status, self._timeouts = topology, status, timeouts
        self._refuse_namesake = refuse_namesake
        self._consumed = partitions_of(topology.consumed)
        self._ending = threading.Event()
        self._began = self._purged_at = time.monotonic()
        self._silence = timeouts.silent_topic
        self._ends: Offsets = {}
        self._purged: Offsets = {}
        self._ways_back: dict[TopicPartition, list[Offsets]] = {}
        self._committed_at = -math.inf
        self.committed: Offsets = {}
        self.fault: Exception | None = None

    def end(self) -> None:
        """It does not wait for a request that is under way."""
        self._ending.set()

    def note_commit(
        self,
        offsets: Offsets,
        ways_back: dict[TopicPartition, list[Offsets]],
        fetched_ends: Offsets,
    ) -> None:
        """A commit shows that Kafka is there, whatever became of the last check."""
        self._ways_back = self._ways_back | ways_back  # first, since `purge` reads it last
        self.committed, self._committed_at = self.committed | offsets, time.monotonic()
        self._status.find_broker()
        self._show_lag(fetched_ends)

    def forget_commits(self) -> None:
        self.committed = self._status.lag = {}

    def run(self) -> None:
        with ExitStack() as stack:
            admin = None
            while not self._ending.is_set():
                try:
                    kafka = self._topology.settings.kafka
                    admin = admin or stack.enter_context(closing(Admin(kafka)))
                    self._check(admin)
                except FencedInstanceError as error:
                    self.fault = error
                except (TransportError, UnreachableError) as error:
                    self._note_outage(error)
                except Exception as error:  # The session's own thread raises it.
                    self.fault = error
                self._ending.wait(self._timeouts.check_every)

    def purge(self, admin: Admin) -> None:
        """Delete what has been learned from the repartition topics.

        What a server or a redrive sent is nowhere else, so it stays for `models unlearn` until
        retention has taken the input that came with it.
        """
        self._purged_at, committed = time.monotonic(), self.committed
        ways_back = {
            place: ways
            for place, ways in self._ways_back.items()
            if committed.get(place, 0) > self._purged.get(place, 0)
        }
        if not ways_back:
            return
        try:
            # An offset means nothing in a topic that was made anew.
            self._topology.check_unchanged(admin)
            oldest = admin.first_offsets(self._consumed)
            for place, ways in ways_back.items():
                whole = (w for w in ways if all(oldest.get(p, math.inf) <= w[p] for p in w))
                needed_from = min(next(whole, {}).get(place, math.inf), committed[place])
                if needed_from > oldest[place]:
                    admin.delete_records({place: int(needed_from)})
                self._purged[place] = int(needed_from)
        except TransportError as error:
            log.warning("Could not delete forwarded records that are done with: %s", error.reason)

    def group_has_caught_up(self, admin: Admin) -> bool:
        """Offsets are read before ends, so that whatever they led to being forwarded is seen."""
        with suppress(TransportError):
            committed = admin.group_offsets(self._topology.settings.name)
            ends = admin.high_watermarks(self._consumed)
            return all(p in committed and committed[p] >= end for p, end in ends.items())
        return False

    def _check(self, admin: Admin) -> None:
        self._topology.check_unchanged(admin)
        ends = admin.high_watermarks(self._consumed)
        if self._ending.is_set():
            return
        self._status.find_broker()
        self._show_lag(ends)
        self._mention_empty_topics(ends)
        self._refuse_namesake(admin)
        if time.monotonic() - self._purged_at >= self._timeouts.purge_every:
            self.purge(admin)

    def _note_outage(self, error: Exception) -> None:
        """A poll says nothing during one, and the models in memory remain good."""
        is_working = time.monotonic() - self._committed_at < 2 * self._timeouts.check_every
        if not is_working and not self._ending.is_set():
            gone = error.reason if isinstance(error, UnknownTopicError) else None
            self._status.lose_broker(f"a topic is missing ({gone})" if gone else "no answer.")

    def _show_lag(self, ends: Offsets) -> None:
        known = self._ends
        self._ends = known = known | {p: max(end, known.get(p, 0)) for p, end in ends.items()}
        self._status.lag = {p: max(0, known.get(p, 0) - at) for p, at in self.committed.items()}

    def _mention_empty_topics(self, ends: Offsets) -> None:
        """A mistyped topic must not idle without a word. The reminders grow rarer."""
        if time.monotonic() - self._began < self._silence:
            return
        self._silence += min(2 * self._silence, 3600)
        written = {topic for (topic, _), end in ends.items() if end}
        for name, stream in self._topology.settings.streams.items():
            for topic in set(stream.topics) - written:
                log.warning(
                    "Stream %r is waiting: nothing has ever been sent to its topic, %r.",
                    *(name, topic),
                )
