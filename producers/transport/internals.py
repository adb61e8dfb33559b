"""The only file that touches the client's private parts, which is safe as its version is pinned.

Each mend is a subclass or belongs to one instance, so other clients in the process are unchanged.
"""

import itertools
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.consumer.fetcher import Fetcher, IsolationLevel
from kafka.coordinator.consumer import ConsumerCoordinator
from kafka.errors import CorruptRecordError, KafkaConnectionError, KafkaError, for_code
from kafka.net.compat import KafkaNetClient

from producers.errors import UndecodableError
from producers.records import Output, Record
from producers.transport import record_format

_MAY_CREATE = "allow_auto_create_topics"


class WatchedNetwork:
    """Opens a client's network layer, and notes why its latest connections failed."""

    def __init__(self) -> None:
        self.failures: deque[str] = deque(maxlen=100)
        self.failed_after_answer = False
        self.sign_in_failure: str | None = None  # on this side, such as for want of a token
        self.cleanup = ExitStack()

    def open(self, **configuration: Any) -> Any:
        network = self.cleanup.enter_context(closing(KafkaNetClient(**configuration)))
        manager, connect = network._manager, network._manager._connect
        manager._connect = lambda node, link, **rest: connect(node, self._watched(link), **rest)
        _take_turns_at_bootstrap(manager, configuration["bootstrap_servers"])
        # Client fault: this is not passed on, so a broker brings a deleted topic back, ill made.
        manager.cluster.config[_MAY_CREATE] = configuration.get(_MAY_CREATE, False)
        return network

    def _watched(self, link: Any) -> Any:
        def note(error: Exception) -> None:
            self.failures.append(repr(error))
            self.failed_after_answer |= link.broker_version is not None

        # A broker hangs up as it refuses a client, so the future may miss the refusal itself.
        def note_and_close(error: Exception | None = None) -> None:
            if error is not None:
                note(error)
            close(error)

        async def sign_in_or_hang_up(*deadline: float) -> None:
            """Client fault: a mechanism's own error is not retried, and reaches any caller."""
            try:
                await sign_in(*deadline)
            except KafkaError:
                raise
            except Exception as error:
                self.sign_in_failure = str(error)
                raise KafkaConnectionError(f"cannot sign in: {error}") from None

        close, link.close = link.close, note_and_close
        sign_in, link._sasl_authenticate = link._sasl_authenticate, sign_in_or_hang_up
        link.close_future.add_errback(note)
        return link


def _take_turns_at_bootstrap(manager: Any, addresses: list[str]) -> None:
    """Client fault: it picks brokers at random, and one that is frozen uses up all its time."""
    order = {address.rpartition(":")[::2]: at for at, address in enumerate(addresses)}
    brokers = manager.cluster.bootstrap_brokers()
    if len(brokers) > 1:
        brokers.sort(key=lambda each: order.get((each.host, str(each.port)), 0))
        turns, open_link = itertools.cycle(brokers), manager.get_connection
        manager.cluster.bootstrap_brokers = lambda: [next(turns)]

        def open_briefly(node: Any, timeout_ms: float | None = None, **rest: Any) -> Any:
            return open_link(
                node, timeout_ms and max(min(timeout_ms, 1000), timeout_ms / 3), **rest
            )

        manager.get_connection = open_briefly


class MendedAdmin(KafkaAdminClient):
    def forget_roles(self) -> None:
        """Client fault: it keeps to the first coordinator and controller that it has found."""
        self._controller_id = None
        self._manager.cluster._coordinators.clear()

    def look_for_brokers(self) -> None:
        """Client fault: it does not learn of a broker that was down when it connected."""
        self._manager.cluster.request_update()

    def newest_version(self, api_key: int) -> int:
        """Client fault: `api_versions` fails on a broker with an API that it has not heard of."""
        return self._manager.broker_version_data.api_versions.get(api_key, (0, -1))[1]

    def error_of(self, request: Any) -> type[Exception]:
        """The client has no call for sending any broker a request of one's own."""
        return for_code(self._manager.run(self._answer_to, request).error_code)

    async def _answer_to(self, request: Any) -> Any:
        return await self._manager.send(request)

    def any_broker(self) -> int:
        return self._manager.cluster.brokers()[0].node_id

    def addresses(self) -> list[str]:
        hosts = ((each.host, each.port) for each in self._manager.cluster.brokers())
        return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in hosts]


class MendedConsumer(KafkaConsumer):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fetcher.__class__ = _MendedFetcher  # The client offers no way to pass one in.
        self._coordinator.__class__ = _MendedCoordinator

    def topic_id(self, topic: str) -> str | None:
        found = self._fetcher._manager.cluster.topic_id(topic)
        return str(found) if found else None

    def poll_group(self, timeout_ms: int) -> None:
        """Take part in the group as a poll does, but fetch nothing."""
        self._coordinator.poll(timeout_ms=timeout_ms)


class _MendedCoordinator(ConsumerCoordinator):
    """Client fault: a join that finishes between two polls is thrown away, and made again.

    The group then rebalances twice, and every member has to restore all that it had.
    """

    _unclaimed: tuple[Any, bytes] | None = None  # a generation, and its assignment

    async def _do_join_and_sync_async(self) -> bytes:
        if self._unclaimed and self._unclaimed[0] is self._generation:
            return self._unclaimed[1]
        assignment = await super()._do_join_and_sync_async()
        self._unclaimed = self._generation, assignment
        return assignment

    async def _on_join_complete_async(self, *result: Any) -> None:
        self._unclaimed = None
        await super()._on_join_complete_async(*result)


class _MendedRecords(Fetcher.PartitionRecords):
    def _is_wanted(self, batch: Any) -> bool:
        """Not a transaction's marker, nor an aborted batch. Each must be asked about in order."""
        if batch.magic < 2:
            return True
        self.leader_epoch = batch.leader_epoch
        if self.isolation_level == IsolationLevel.READ_COMMITTED and batch.has_producer_id():
            self._consume_aborted_transactions_up_to(batch.last_offset)
            # Client fault: it crashes on the empty batch that compaction leaves of a marker.
            marker = next(batch, None) if batch.is_control_batch else None
            if marker is not None and marker.abort:
                self.aborted_producer_ids.discard(batch.producer_id)
            elif self._is_batch_aborted(batch):
                return False
        return not batch.is_control_batch

    def _unpack_records(self, partition: Any, records: Any, *_: Any) -> Iterator[Record]:
        """Client fault: a decoding error does not say where, and the next poll never returns."""
        batch = None
        try:
            while (following := records.next_batch()) is not None:
                batch = following
                if not batch.validate_crc():
                    raise CorruptRecordError("its checksum is wrong")
                for record in _records_in(batch, partition) if self._is_wanted(batch) else ():
                    self.next_fetch_offset = record.offset + 1
                    yield record
                if batch.magic == 2:  # Compaction may have removed its last records.
                    self.next_fetch_offset = batch.next_offset
            self.drain()
        except Exception as error:  # Each codec has an error of its own.
            self.drain()
            offset = self.next_fetch_offset
            # A batch is decoded from its start, so there is no way into the rest of it.
            after = max(getattr(batch, "next_offset", 0), offset + 1)
            raise UndecodableError(
                f"cannot decode topic {partition.topic!r}, partition {partition.partition}, at "
                f"offset {offset} ({type(error).__name__}: {error}). To skip that batch, stop "
                "every worker and move the group there with `kafka-consumer-groups.sh "
                f"--reset-offsets --to-offset {after}`."
            ) from error


def _records_in(batch: Any, place: Any) -> Iterator[Record]:
    if batch.magic < 2:
        topic, partition = place
        return (Record(topic, partition, r.offset, r.timestamp, r.key, r.value) for r in batch)
    batch._maybe_uncompress()
    has_own_times = batch.timestamp_type != batch.LOG_APPEND_TIME
    time = batch.first_timestamp if has_own_times else batch.max_timestamp
    data, count = bytes(memoryview(batch._buffer)[batch._pos :]), batch.records_count
    return record_format.read(data, count, place, batch.base_offset, time, has_own_times)


class _MendedFetcher(Fetcher):
    PartitionRecords = _MendedRecords

    def _fetchable_partitions(self) -> list[Any]:
        """Client fault: while a busy partition has records in hand, it asks for idle ones alone.

        The broker holds that request for the whole `fetch_max_wait_ms`, and no other may pass it.
        """
        ready = super()._fetchable_partitions()
        return ready if len(ready) == len(self._subscriptions.fetchable_partitions()) else []


class MendedProducer(KafkaProducer):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        network = self._sender._client
        await_ready = network.await_ready

        def is_ready_in_time(node: Any, timeout_ms: float) -> bool:
            """Client fault: this raises, which drops the transaction's next request unsent."""
            try:
                return await_ready(node, timeout_ms)
            except KafkaConnectionError:
                return False

        network.await_ready = is_ready_in_time

    def force_close(self) -> None:
        """Client fault: with unsent records, `close` raises and leaves its thread running."""
        self._sender.force_close()

    def send_all(self, partition: Any, outputs: list[Output]) -> list[Any]:
        """Queue these in order, stamped with the present time. Returns a future for each batch.

        `send` takes about as long as learning from a small message, most of it in checks that are
        the same for a whole partition and in a future for each record. So only the first record of
        a batch goes through it. The rest are appended to that batch, and share that record's
        future.
        """
        # The client would split a batch that is refused as too large; no future would follow half.
        self._sender._can_split = lambda *_: False
        now, rest, futures = int(time.time() * 1000), iter(outputs), []
        leader = next(rest, None)
        while leader is not None:
            topic, _, key, value, headers = leader
            futures.append(self.send(topic, value, key, list(headers), partition.partition, now))
            leader = self._fill(partition, futures[-1]._produce_future, rest, now)
        return futures

    def _fill(self, place: Any, outcome: Any, rest: Iterator[Output], now: int) -> Output | None:
        """Returns the first record that the batch with this outcome did not take."""
        with self._accumulator._tp_lock(place):
            queue = self._accumulator._batches[place]
            if not queue or queue[-1].produce_future is not outcome:  # It is on its way already.
                return next(rest, None)
            records = queue[-1].records
            if records.is_full():
                return next(rest, None)
            batch, offset = records._builder, records.next_offset()
            delta, room = now - batch._first_timestamp, batch._batch_size - batch.size()
            data, count, left_over = record_format.write(rest, offset, delta, room)
            batch._buffer += data
            batch._num_records += count
            batch._last_offset = offset + count - 1
            records.skip(count)
        return left_over
