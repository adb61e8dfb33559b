"""How much goes into one transaction, and when."""

import time
from collections import deque
from typing import Any, final

from processor.engine import Engine, Output
from processor.refusals import MAX_RECORD_BYTES

# Commits grow rarer so that snapshots take no more than this, while the input allows it.
SNAPSHOT_BYTES_PER_SECOND = 8 << 20
_LONGEST_STRETCH = 10.0
_MAX_RECORDS = 32_000
_MAX_BYTES = 32 << 20
_WORK_SECONDS = 1.0  # after which a transaction takes no further slice
_SLICE_SECONDS = 0.4
_FIRST_SLICE = 8


@final
class Backlog:
    """Records that were polled and not yet learned from. It is bounded, whatever the lag.

    A message takes from microseconds to seconds, so the engine is fed in slices sized by the last,
    and a transaction stays well within its timeout.
    """

    def __init__(self, commit_interval: float) -> None:
        self._commit_interval = self._interval = commit_interval
        self._records: deque[Any] = deque()
        self._bytes = 0
        self._slice = _FIRST_SLICE
        self._last_turn = float("-inf")

    def __bool__(self) -> bool:
        return bool(self._records)

    @property
    def is_full(self) -> bool:
        return len(self._records) >= _MAX_RECORDS or self._bytes >= _MAX_BYTES

    @property
    def seconds_until_due(self) -> float:
        return 0 if self.is_full else max(0, self._last_turn + self._interval - time.monotonic())

    def add(self, batches: dict[Any, list[Any]]) -> None:
        for records in batches.values():
            self._records.extend(records)
            self._bytes += _size(records)

    def clear(self) -> None:
        self._records.clear()
        self._bytes = 0

    def first_offsets(self) -> dict[Any, int]:
        """Of each partition that has records waiting."""
        return {(each.topic, each.partition): each.offset for each in reversed(self._records)}

    def feed(self, engine: Engine) -> list[Output]:
        """One transaction's worth of work."""
        self._last_turn = time.monotonic()
        deadline = self._last_turn + max(self._interval, _WORK_SECONDS)
        outputs: list[Output] = []
        written = changed = 0
        while self._records and time.monotonic() < deadline:
            began = time.monotonic()
            records = [self._records.popleft() for _ in range(min(self._slice, len(self._records)))]
            some, finished = engine.process_some(records)
            outputs += some
            size = sum(len(output.value or b"") for output in some)
            written += size
            before, changed = changed, engine.snapshot_bytes()
            if finished:
                self._bytes -= _size(records)
                self._resize(len(records), time.monotonic() - began, size + changed - before)
            else:
                self._records.extendleft(reversed(records))
            # One huge model costs the same however often it changes; many do not.
            is_growing = before and changed - before > _MAX_BYTES / 100
            if written > _MAX_BYTES or (is_growing and changed > _MAX_BYTES):
                break
        return outputs

    def stretch_for(self, snapshot_sizes: list[int]) -> None:
        """Wait longer after large snapshots. Small ones are not worth the latency: where many add
        up, each message changes another model, and waiting would save nothing."""
        for_traffic = sum(snapshot_sizes) / SNAPSHOT_BYTES_PER_SECOND
        allowed = _LONGEST_STRETCH * max(snapshot_sizes, default=0) / MAX_RECORD_BYTES
        self._interval = max(self._commit_interval, min(for_traffic, allowed))

    def _resize(self, count: int, seconds: float, size: int) -> None:
        room = min(_SLICE_SECONDS / max(seconds, 1e-6), _MAX_BYTES / max(size, 1))
        if room < 1 or count == self._slice:
            self._slice = max(1, min(int(count * min(room, 8)), _MAX_RECORDS))


def _size(records: list[Any]) -> int:
    return sum(record.serialized_value_size + record.serialized_key_size + 2 for record in records)
