"""How much goes into one transaction and when, and how long a worker waits for what."""

import logging
import math
import time
from collections import deque
from dataclasses import dataclass
from typing import final

from processor.engine import Engine
from processor.refusals import MAX_RECORD_BYTES
from processor.topics.merge import size_of
from producers.records import Offsets, Output, Record, TopicPartition

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pacing:
    """The size of transactions. Times are in seconds."""

    # Commits grow rarer so that snapshots take no more than this, while the input allows it.
    snapshot_bytes_per_second: int = 8 << 20
    longest_stretch: float = 10.0
    max_records: int = 32_000
    max_bytes: int = 32 << 20
    work: float = 1.0  # after which a transaction takes no further slice
    overtime: float = 1.0  # after which the other pipelines go on without it
    slow_cycle: float = 4.0  # after which the log says so
    slowest_link: int = 100_000  # bytes a second; a transaction that needs more may be too large
    slice_seconds: float = 0.4
    first_slice: int = 8
    longest_slice: int = 4096  # records; the jobs of more would keep the garbage collector busy
    longest_poll: float = 0.1
    top_up_poll: float = 0.01
    check_ends_every: float = 0.5  # where partitions end, while records wait for others
    backfill_pause: float = 5.0  # after which the sending of one is taken to be over
    write_every: float = 5.0  # to the local stores
    records_between_sweeps: int = 20_000  # of all objects
    full_sweep_share: float = 0.02  # of the time


@dataclass(frozen=True)
class Timeouts:
    """A worker's waits and intervals, in seconds."""

    join: float = 60.0
    max_poll_interval: float = 300.0
    stalled_restore: float = 60.0
    stuck_loop: float = 300.0
    silent_topic: float = 10.0
    longest_transaction: float = 600.0
    between_overruns: float = 3600.0  # within which two are no coincidence
    retry_after: float = 0.5
    check_every: float = 2.0
    purge_every: float = 30.0


@final
class TransactionTimeout:
    """A transaction too large for its timeout would fail for ever, so the timeout grows.

    An outage looks the same, but only once: the second attempt comes after Kafka is back.
    """

    def __init__(self, seconds: float, pacing: Pacing, timeouts: Timeouts) -> None:
        self.seconds, self._pacing, self._timeouts = seconds, pacing, timeouts
        self._overran_at = -math.inf

    def note_failure(self, size: int, began: float, ended: float) -> None:
        """Of a transaction of so many bytes."""
        if size <= self._pacing.slowest_link * self.seconds or ended - began < self.seconds:
            return
        is_repeat = began - self._overran_at < self._timeouts.between_overruns
        self._overran_at, longest = ended, self._timeouts.longest_transaction
        if is_repeat and self.seconds < longest:
            self.seconds = min(2 * self.seconds, longest)
            log.warning(
                "Writing %.0f MB outlasted `transaction_timeout` again. Allowing %g s from now on.",
                *(size / 1e6, self.seconds),
            )


@final
class Cadence:
    """When the next transaction is due."""

    def __init__(self, commit_interval: float, pacing: Pacing) -> None:
        self._pacing = pacing
        self._commit_interval = self._interval = commit_interval
        self._last_cycle = float("-inf")

    @property
    def seconds_until_due(self) -> float:
        return max(0, self._last_cycle + self._interval - time.monotonic())

    def begin_cycle(self) -> float:
        """Says how long a pipeline may work for it."""
        self._last_cycle = time.monotonic()
        return max(self._interval, self._pacing.work)

    def stretch_for(self, snapshot_sizes: list[int]) -> None:
        """Wait longer after large snapshots. Small ones are not worth the latency: where many add
        up, each message changes another model, and waiting would save nothing."""
        for_traffic = sum(snapshot_sizes) / self._pacing.snapshot_bytes_per_second
        allowed = self._pacing.longest_stretch * max(snapshot_sizes, default=0) / MAX_RECORD_BYTES
        self._interval = max(self._commit_interval, min(for_traffic, allowed))


@final
class Backlog:
    """Records that were polled and not yet learned from. It is bounded, whatever the lag.

    A message takes from microseconds to seconds, so the engine is fed in slices sized by the last,
    and a transaction stays well within its timeout.
    """

    def __init__(self, pacing: Pacing) -> None:
        self._pacing = pacing
        self._records: deque[Record] = deque()
        self._bytes = 0
        self._slice = pacing.first_slice
        self.at_work: list[Record] = []  # the latest slice

    def __bool__(self) -> bool:
        return bool(self._records)

    @property
    def is_full(self) -> bool:
        pacing = self._pacing
        return len(self._records) >= pacing.max_records or self._bytes >= pacing.max_bytes

    def add(self, records: list[Record]) -> None:
        self._records.extend(records)
        self._bytes += size_of(records)

    def first_offsets(self) -> Offsets:
        """Of each partition that has records waiting."""
        firsts = {(each.topic, each.partition): each.offset for each in reversed(self._records)}
        return {TopicPartition(*place): offset for place, offset in firsts.items()}

    def feed(self, engine: Engine, seconds: float) -> list[Output]:
        """One transaction's worth of work."""
        deadline = time.monotonic() + seconds
        outputs: list[Output] = []
        written, changed, limit = 0, 0, self._pacing.max_bytes
        while self._records and time.monotonic() < deadline:
            began = time.monotonic()
            records = [self._records.popleft() for _ in range(min(self._slice, len(self._records)))]
            self.at_work = records
            some, finished = engine.process_some(records)
            outputs += some
            size = sum(len(output.value or b"") for output in some)
            written += size
            before, changed = changed, engine.pending_bytes()
            if finished:
                self._bytes -= size_of(records)
                self._resize(len(records), time.monotonic() - began, size + changed - before)
            else:
                self._records.extendleft(reversed(records))
            # One huge model costs the same however often it changes; many do not.
            is_growing = before and changed - before > limit / 100
            if written > limit or (is_growing and changed > limit):
                break
        return outputs

    def _resize(self, count: int, seconds: float, size: int) -> None:
        pacing = self._pacing
        room = min(pacing.slice_seconds / max(seconds, 1e-6), pacing.max_bytes / max(size, 1))
        if room < 1 or count == self._slice:
            self._slice = max(1, min(int(count * min(room, 8)), pacing.longest_slice))
