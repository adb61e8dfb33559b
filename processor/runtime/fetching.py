"""Repairs inside the client's fetcher, which are safe to make because its version is pinned."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from kafka.consumer.fetcher import Fetcher

from producers.errors import DriftlineError

_unpack_records = Fetcher.PartitionRecords._unpack_records
_fetchable_partitions = Fetcher._fetchable_partitions


class UndecodableError(DriftlineError):
    """A partition holds a batch of records that the client cannot take apart."""


def mend_client() -> None:
    Fetcher.PartitionRecords._unpack_records = _unpack_or_name_the_place
    Fetcher.PartitionRecords._contains_abort_marker = _contains_abort_marker
    Fetcher._fetchable_partitions = _all_partitions_or_none


def _all_partitions_or_none(fetcher: Any) -> list[Any]:
    """Client fault: while a busy partition has records in hand, it asks for the idle ones alone.

    The broker holds that request for the whole `fetch_max_wait_ms`, and no other may pass it.
    """
    ready = _fetchable_partitions(fetcher)
    return ready if len(ready) == len(fetcher._subscriptions.fetchable_partitions()) else []


def _contains_abort_marker(_fetched: Any, batch: Any) -> bool:
    """Client fault: it crashes on the empty control batch that compaction leaves of an abort."""
    marker = next(batch, None) if batch.is_control_batch else None
    return marker is not None and marker.abort


def _unpack_or_name_the_place(
    fetched: Any, partition: Any, records: Any, *deserializers: Any
) -> Iterator[Any]:
    """Client fault: a decoding error does not say where, and the next poll never returns."""
    batch = None

    def next_batch() -> Any:
        nonlocal batch
        batch = records.next_batch()
        return batch

    try:
        watched = SimpleNamespace(next_batch=next_batch)
        yield from _unpack_records(fetched, partition, watched, *deserializers)
    except Exception as error:  # Each codec has an error of its own.
        fetched.drain()
        offset = fetched.next_fetch_offset
        # A batch is decoded from its start, so there is no way into the rest of it.
        after = max(getattr(batch, "next_offset", 0), offset + 1)
        raise UndecodableError(
            f"cannot decode topic {partition.topic!r}, partition {partition.partition}, at offset "
            f"{offset} ({type(error).__name__}: {error}). To skip that batch, stop every worker "
            f"and move the group there with `kafka-consumer-groups.sh --reset-offsets "
            f"--to-offset {after}`."
        ) from error
