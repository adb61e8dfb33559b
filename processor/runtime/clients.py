"""Consumers that read what was committed, and calls that every part of the runtime makes."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import (
    CoordinatorNotAvailableError,
    KafkaError,
)

from processor.runtime import fetching
from producers.connection import Connection
from producers.errors import DriftlineError

REQUEST_TIMEOUT_MS = 15_000

fetching.mend_client()


def open_admin(connection: Connection) -> Any:
    return connection.connect(KafkaAdminClient, request_timeout_ms=REQUEST_TIMEOUT_MS)


def open_consumer(connection: Connection, **options: Any) -> Any:
    defaults = {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "request_timeout_ms": REQUEST_TIMEOUT_MS,
        "max_poll_records": 5000,
        "fetch_max_wait_ms": 100,
        # With one fetch in hand and one under way, this bounds the memory that a backlog takes.
        "fetch_max_bytes": 8 << 20,
        "retry_backoff_ms": 20,
        "metrics_enabled": False,
    }
    return connection.connect(KafkaConsumer, **defaults | options)


def close_consumer(consumer: Any) -> None:
    # Client fault: with no timeout, closing blocks for 18 s while the broker is away.
    with suppress(KafkaError):
        consumer.close(autocommit=False, timeout_ms=1000)


@contextmanager
def explaining_errors() -> Iterator[None]:
    """For work that is not tried again."""
    try:
        yield
    except KafkaError as error:
        raise DriftlineError(f"Kafka did not complete a request: {error}") from error


def high_watermarks(admin: Any, partitions: Iterable[Any]) -> dict[Any, int]:
    """Where each partition ends. A consumer's `end_offsets` would stop at an open transaction."""
    return _offsets(admin, partitions, OffsetSpec.LATEST)


def first_offsets(admin: Any, partitions: Iterable[Any]) -> dict[Any, int]:
    return _offsets(admin, partitions, OffsetSpec.EARLIEST)


def _offsets(admin: Any, partitions: Iterable[Any], which: Any) -> dict[Any, int]:
    found = admin.list_partition_offsets(dict.fromkeys(partitions, which))
    return {partition: answer.offset for partition, answer in found.items()}


def group_members(admin: Any, group: str) -> list[dict[str, Any]]:
    """A cluster that has only just started takes a moment to find its groups."""
    deadline = time.monotonic() + 5
    while True:
        try:
            description = admin.describe_groups([group])[group]
        except CoordinatorNotAvailableError as error:
            description = {"error": str(error)}
        problem = description["error"]
        if not problem or "GroupIdNotFound" in problem:
            return description["members"]
        if "Coordinator" not in problem or time.monotonic() > deadline:
            raise KafkaError(problem)
        time.sleep(0.1)


def partitions_of(counts: dict[str, int]) -> list[Any]:
    return [TopicPartition(topic, n) for topic, count in counts.items() for n in range(count)]
