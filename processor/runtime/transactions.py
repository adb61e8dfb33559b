"""Writing records and input offsets so that all of them count, or none."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, final

from kafka import KafkaProducer, TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError

from processor.engine import Output
from processor.runtime import batching, clients
from processor.settings import Settings
from producers.transport import partition_of

log = logging.getLogger(__name__)


@final
class TransactionWriter:
    """A transactional producer: `write`, then `commit`. After any error, only `close`.

    Client fault: the offsets of an aborted transaction leak into the next, so a writer that has
    failed is never used again. Making a new one with the same id ends whatever the old left open.
    """

    def __init__(self, settings: Settings, worker_id: str, partitions: Mapping[str, int]) -> None:
        self._partitions = partitions
        self._timeout = settings.transaction_timeout
        self._is_open = False
        self._producer = settings.kafka.connect(
            KafkaProducer,
            transactional_id=worker_id,
            client_id=worker_id,
            transaction_timeout_ms=int(self._timeout * 1000),
            request_timeout_ms=clients.REQUEST_TIMEOUT_MS,
            max_block_ms=clients.REQUEST_TIMEOUT_MS,
            # Client fault: nearly every transaction sleeps this long, on CONCURRENT_TRANSACTIONS.
            retry_backoff_ms=5,
            # Nothing is visible before the commit, which flushes, so batches may as well fill up.
            batch_size=1_000_000,
            linger_ms=1000,
            metrics_enabled=False,
        )
        batching.keep_batches_whole(self._producer)
        try:
            self._producer.init_transactions()
        except BaseException:
            self.close()
            raise

    def write(self, outputs: Iterable[Output]) -> dict[tuple[str, int], int]:
        """Begin a transaction and send these. Returns the first offset written to each partition.

        Records bear the present time. Under their input's, retention might delete them at once.
        """
        self._producer.begin_transaction()
        self._is_open = True
        futures = {
            partition: batching.send_all(self._producer, partition, records)
            for partition, records in self._by_partition(outputs).items()
        }
        self._producer.flush(self._timeout)
        # Client fault: neither flush nor commit raises when a batch has expired, or when the broker
        # has timed the transaction out. Only the futures tell.
        return {
            partition: min(future.get(self._timeout).offset for future in batches)
            for partition, batches in futures.items()
        }

    def commit(self, offsets: Mapping[Any, Any] | None = None, group_metadata: Any = None) -> None:
        """The broker refuses `offsets` unless `group_metadata` is the group's present one."""

        def finish() -> None:
            if offsets:
                self._producer.send_offsets_to_transaction(offsets, group_metadata)
            self._producer.commit_transaction()

        _within(self._timeout, finish)
        self._is_open = False

    def close(self) -> None:
        if self._is_open:
            # Readers wait behind an open transaction, so end it if that is still possible.
            with suppress(KafkaError):
                _within(1.0, self._producer.abort_transaction)
        # Client fault: with unsent records, `close` raises and leaves its thread running.
        self._producer._sender.force_close()
        with suppress(KafkaError):
            self._producer.close(timeout=1)

    def _by_partition(self, outputs: Iterable[Output]) -> dict[Any, list[Output]]:
        groups = defaultdict(list)
        for output in outputs:
            topic, partition = output.topic, output.partition
            if partition is None:
                partition = partition_of(output.key or b"", self._partitions[topic])
            groups[topic, partition].append(output)
        return {TopicPartition(*place): records for place, records in groups.items()}


def abort_orphans(admin: Any, settings: Settings) -> None:
    """Abort the open transactions of workers that have left the group.

    Restores and readers would otherwise wait for the broker to time them out, which it looks into
    only every 10 s. Fencing is always safe, and nothing but speed depends on it.
    """
    with suppress(KafkaError):
        listed = admin.list_transactions(state_filters=["Ongoing"]).values()
        unfinished = {each.transactional_id for broker in listed for each in broker}
        for member in clients.group_members(admin, settings.name):
            unfinished -= {member["client_id"]}
        for worker_id in unfinished:
            if worker_id.startswith(f"{settings.name}:"):
                TransactionWriter(settings, worker_id, {}).close()
                log.info("Aborted the open transaction of %s, which has left.", worker_id)


def _within(seconds: float, action: Callable[[], None]) -> None:
    """Client fault: ending a transaction has no timeout, and an outage can hang it for ever."""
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
        raise KafkaTimeoutError(f"the transaction did not end in {seconds:g} s") from None
