"""The two ways to write: messages confirmed one by one, and transactions that count whole."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, final

import kafka
from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.partitioner import murmur2

from producers.connection import Connection
from producers.errors import DeliveryError, TransportError
from producers.records import Assignment, GroupOffsets, Headers, Offsets, Output, TopicPartition
from producers.transport.connecting import REQUEST_TIMEOUT_MS, connect, translating_errors
from producers.transport.internals import MendedProducer

# The client queues without limit, so a fast sender has to be held back here.
_MAX_PENDING_MESSAGES = 20_000
_MAX_PENDING_BYTES = 32 << 20


def partition_of(key: bytes, partitions: int) -> int:
    """Where Java's partitioner would put this key."""
    return 0 if partitions == 1 else _hash(key) % partitions


@lru_cache(maxsize=2**17)
def _hash(key: bytes) -> int:
    return murmur2(key) & 0x7FFFFFFF


@final
class Sender:
    """An idempotent producer for one topic, whose every failure is a `DeliveryError`."""

    def __init__(
        self, connection: Connection, topic: str, timeout: float, linger: float = 0.005
    ) -> None:
        self._topic, self._timeout = topic, timeout
        self._pending: deque[tuple[Any, int]] = deque()
        self._pending_bytes = self.confirmed = 0
        self._producer = connect(
            connection,
            MendedProducer,
            allow_auto_create_topics=False,
            enable_idempotence=True,
            acks="all",
            linger_ms=int(linger * 1000),
            batch_size=256 << 10,
            delivery_timeout_ms=int(timeout * 1000),
            request_timeout_ms=int(min(30, timeout / 2) * 1000),
            max_block_ms=int(timeout * 1000),
        )

    def send(
        self,
        value: bytes,
        key: bytes | None,
        partition: int | None,
        headers: Headers = (),
        timestamp: int | None = None,
    ) -> None:
        try:
            future = self._producer.send(
                self._topic, value, key, list(headers), partition, timestamp
            )
        except KafkaError as error:
            raise self._failure(error) from error
        self._pending.append((future, len(value)))
        self._pending_bytes += len(value)
        while self._pending and (self._pending[0][0].is_done or self._is_full()):
            self._confirm_oldest()

    def flush(self) -> None:
        while self._pending:
            self._confirm_oldest()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            try:
                self._producer.close(timeout=2)
            except KafkaError:
                self._producer.force_close()

    def _is_full(self) -> bool:
        too_many = len(self._pending) > _MAX_PENDING_MESSAGES
        return too_many or self._pending_bytes > _MAX_PENDING_BYTES

    def _confirm_oldest(self) -> None:
        # The client's own flush() returns normally after a batch has expired; a future does not.
        future, size = self._pending[0]
        try:
            future.get(timeout=self._timeout)
        except KafkaError as error:
            raise self._failure(error) from error
        self._pending.popleft()
        self._pending_bytes -= size
        self.confirmed += 1

    def _failure(self, cause: Exception) -> DeliveryError:
        """One error accounts for everything still in flight."""
        in_doubt = len(self._pending)
        self._pending.clear()
        self._pending_bytes = 0
        return DeliveryError(
            f"delivery to {self._topic!r} failed ({cause}). {self.confirmed:,} message(s) were "
            f"confirmed, and the next {in_doubt:,} may not have arrived"
        )


@final
@translating_errors
class TransactionWriter:
    """A transactional producer: `write`, then `commit`. After any error, only `close`.

    Client fault: the offsets of an aborted transaction leak into the next, so a writer that has
    failed is never used again. Making a new one with the same id ends whatever the old left open.
    """

    def __init__(self, connection: Connection, transactional_id: str, timeout: float) -> None:
        self._timeout = timeout
        self._is_open = False
        self._producer = connect(
            connection,
            MendedProducer,
            transactional_id=transactional_id,
            client_id=transactional_id,
            transaction_timeout_ms=int(self._timeout * 1000),
            request_timeout_ms=REQUEST_TIMEOUT_MS,
            max_block_ms=REQUEST_TIMEOUT_MS,
            delivery_timeout_ms=int(max(120, timeout) * 1000),
            # Client fault: nearly every transaction sleeps this long, on CONCURRENT_TRANSACTIONS.
            retry_backoff_ms=5,
            # Nothing is visible before the commit, which flushes, so batches may as well fill up.
            batch_size=1_000_000,
            linger_ms=1000,
            metrics_enabled=False,
        )
        try:
            _within(2 * REQUEST_TIMEOUT_MS / 1000, self._producer.init_transactions)
        except BaseException:
            self.close()
            raise

    def write(self, outputs: Iterable[Output], counts: Mapping[str, int] | None = None) -> Offsets:
        """Send these in the transaction. Returns the first offset written to each partition.

        `counts` has the number of partitions of each topic in which keys choose the partition.
        Records bear the present time. Under their input's, retention might delete them at once.
        """
        if not self._is_open:
            self._producer.begin_transaction()
        self._is_open = True
        futures = {}
        for place, records in _by_partition(outputs, counts or {}).items():
            with _naming(partition := TopicPartition(*place)):
                futures[partition] = self._producer.send_all(kafka.TopicPartition(*place), records)
        with suppress(KafkaTimeoutError):
            self._producer.flush(self._timeout)
        # Client fault: neither flush nor commit raises when a batch has expired, or when the broker
        # has timed the transaction out. Only the futures tell.
        firsts = {}
        for partition, batches in futures.items():
            with _naming(partition):
                firsts[partition] = min(future.get(0.1).offset for future in batches)
        return firsts

    def commit(self, consumed: tuple[Assignment, GroupOffsets] | None = None) -> None:
        """The broker refuses the offsets unless their assignment is the group's present one."""

        def finish() -> None:
            if consumed is not None:
                self._send_offsets(*consumed)
            self._producer.commit_transaction()

        _within(self._timeout, finish)
        self._is_open = False

    def close(self) -> None:
        if self._is_open:
            # Readers wait behind an open transaction, so end it if that is still possible.
            with suppress(KafkaError):
                _within(1.0, self._producer.abort_transaction)
        self._producer.force_close()
        with suppress(KafkaError):
            self._producer.close(timeout=1)

    def _send_offsets(self, assignment: Assignment, offsets: GroupOffsets) -> None:
        theirs = {kafka.TopicPartition(*p): kafka.OffsetAndMetadata(*offsets[p]) for p in offsets}
        member = kafka.ConsumerGroupMetadata(*assignment[1:])
        self._producer.send_offsets_to_transaction(theirs, member)


@contextmanager
def _naming(partition: TopicPartition) -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        cause = "KafkaTimeoutError: no answer" if isinstance(error, KafkaTimeoutError) else error
        place = f"topic {partition.topic!r}, partition {partition.partition}"
        raise TransportError(f"writing to {place}: {cause}") from error


def _by_partition(
    outputs: Iterable[Output], counts: Mapping[str, int]
) -> dict[tuple[str, int], list[Output]]:
    groups = defaultdict(list)
    for output in outputs:
        topic, partition = output.topic, output.partition
        if partition is None:
            partition = partition_of(output.key or b"", counts[topic])
        groups[topic, partition].append(output)
    return groups


def _within(seconds: float, action: Callable[[], None]) -> None:
    """Client fault: a transaction's steps have no timeout, and an outage can hang them for ever."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            action()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="transaction", daemon=True).start()
    try:
        outcome.result(seconds)
    except TimeoutError:
        raise KafkaTimeoutError(f"no answer from the coordinator in {seconds:g} s") from None
