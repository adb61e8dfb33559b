"""Noticing that a backfill is being sent beside a running worker.

In a backfill a moment of sending spans many timeouts. A partition that has been read to its end may
then still be about to get records that are older than those in hand: its producer's batch is a
little late, or its topic is sent second. So while the records' times run much faster than the wall
clock, the worker waits for every partition, as it does in a backlog. This changes only when records
are taken, and a stream whose time keeps pace with the wall clock never waits.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass
from typing import final

from processor.state.clocks import JITTER
from processor.topics.merge import Merge
from producers.records import TopicPartition

# A backfill is so many gains on the wall clock, each of this share of the timeout. Times that are
# merely scattered, or come from a few wrong clocks, do not make that many in a row.
_GAINS, _SHARE = 16, 0.01


@dataclass(slots=True)
class _Lead:
    """How far a partition's times have been ahead of the wall clock lately, in milliseconds."""

    most: float = -math.inf
    gains: int = 0
    gained_at: float = -math.inf


@final
class Backfill:
    """For the event and label partitions of one pipeline. All arguments are in seconds.

    One is over when it has brought nothing for `pause`. No partition is awaited beyond `patience`.
    """

    def __init__(
        self, partitions: list[TopicPartition], timeout: float, pause: float, patience: float
    ) -> None:
        self._leads = {partition: _Lead() for partition in partitions}
        self._gain = max(1000 * timeout * _SHARE, JITTER)
        self._pause, self._patience = pause, patience
        self._began = self._seen_at = self._caught_up_at = -math.inf

    def awaited(self, merge: Merge, is_caught_up: bool, now: float) -> set[TopicPartition]:
        """The partitions to wait for, given what has reached `merge` since the last call."""
        # A backlog is read fast too, but all of it is there already.
        is_arriving = now - max(self._caught_up_at, self._seen_at) <= self._pause
        for partition, lead in self._leads.items():
            times = merge.arrivals(partition)
            if not is_arriving or now - lead.gained_at > self._pause:
                lead.most, lead.gains = -math.inf, 0
            while (at := bisect_right(times, lead.most + 1000 * now + self._gain)) < len(times):
                lead.most, lead.gains, lead.gained_at = times[at] - 1000 * now, lead.gains + 1, now
            if is_arriving and lead.gains >= _GAINS and lead.gained_at == now:
                self._began = self._began if self._is_under_way(now) else now
                self._seen_at = now
        if is_caught_up:
            self._caught_up_at = now
        if not self._is_under_way(now):
            return set()
        return {
            partition
            for partition, lead in self._leads.items()
            if now - max(lead.gained_at, self._began) <= self._patience
        }

    def note_growth(self, now: float) -> None:
        """Records are arriving in a partition that is too far ahead to be read on."""
        if self._is_under_way(now):
            self._seen_at = now

    def _is_under_way(self, now: float) -> bool:
        return now - self._seen_at <= self._pause
