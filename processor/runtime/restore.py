"""Reading state topics back."""

import time
from collections.abc import Generator
from typing import Any

from kafka.errors import KafkaTimeoutError

from processor.runtime import clients
from producers.connection import Connection

STALL_SECONDS = 60.0


def read_state(
    connection: Connection, ends: dict[Any, int], starts: dict[Any, int] | None = None
) -> Generator[dict[Any, list[Any]], None, None]:
    """Committed records, poll by poll, until each partition has been read to its end.

    `ends` must be high watermarks, so that a transaction which a former owner left open is waited
    for. Progress goes by the consumer's position and not by records, because a partition may end in
    a marker or an aborted batch, or have been emptied.
    """
    starts = starts or {}
    remaining = {
        partition: end for partition, end in ends.items() if end > starts.get(partition, 0)
    }
    if not remaining:
        return
    consumer = clients.open_consumer(connection, max_partition_fetch_bytes=8 << 20)
    try:
        consumer.assign(list(remaining))
        for partition in remaining:
            consumer.seek(partition, starts.get(partition, 0))  # If that is gone, the earliest.
        positions: dict[Any, int] = {}
        moved_at = time.monotonic()
        while remaining:
            yield consumer.poll(timeout_ms=20)
            before, positions = positions, {p: consumer.position(p, 100) or 0 for p in remaining}
            for partition in [p for p in remaining if positions[p] >= remaining[p]]:
                consumer.pause(partition)
                del remaining[partition]
            if positions != before:
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at > STALL_SECONDS:
                topic, number = next(iter(remaining))
                raise KafkaTimeoutError(f"reading {topic}, partition {number}, makes no progress")
    finally:
        clients.close_consumer(consumer)
