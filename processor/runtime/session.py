"""One set of clients, from joining the group until a stop or the first failure.

The order of a cycle: poll, learn, begin, send, flush, check every send, add the input offsets,
commit. The group can only rebalance within a poll, and the models never hold uncommitted work
across one, so a rebalance costs nothing for the partitions that stay.
"""

import logging
import threading
import time
from contextlib import ExitStack, closing, suppress
from typing import Any, final

from kafka.errors import KafkaError, OffsetOutOfRangeError

from processor.engine import Engine
from processor.runtime.fetching import UndecodableError
from processor.runtime.membership import Membership, Tenure
from processor.runtime.pacing import Backlog
from processor.runtime.shards import Shards
from processor.runtime.status import Phase, Status
from processor.runtime.topology import Topology
from processor.runtime.transactions import TransactionWriter, abort_orphans
from processor.runtime.upkeep import Upkeep

log = logging.getLogger(__name__)

_LONGEST_POLL = 0.1
_TOP_UP = 0.01


class _InterruptedError(Exception):
    """A stop or a rebalance has overtaken a join or a restore."""


@final
class Session:
    def __init__(
        self,
        engine: Engine,
        topology: Topology,
        admin: Any,
        worker_id: str,
        status: Status,
        stopping: threading.Event,
    ) -> None:
        self._engine = engine
        self._topology = topology
        self._admin = admin
        self._worker_id = worker_id
        self._status = status
        self._stopping = stopping
        self._shards = Shards(engine, topology, admin, status)
        self._upkeep = Upkeep(topology, admin, status)
        self._backlog = Backlog(topology.settings.commit_interval)
        self._committed: dict[Any, int] = {}
        self._membership = Membership(topology, worker_id, admin)

    def run(self, until_idle: bool) -> None:
        with ExitStack() as stack, suppress(_InterruptedError):
            stack.callback(self._shards.keep_only, set())
            stack.callback(self._membership.leave)
            try:
                tenure = self._join()
                # After the join, so that a namesake learns why it has been fenced.
                writer = TransactionWriter(
                    self._topology.settings, self._worker_id, self._topology.partitions
                )
                self._serve(tenure, stack.enter_context(closing(writer)), until_idle)
            except KafkaError:
                self._membership.refuse_namesake()
                raise

    def _serve(self, tenure: Tenure, writer: TransactionWriter, until_idle: bool) -> None:
        while not self._stopping.is_set():
            try:
                self._take_over(tenure)
                self._work(tenure, writer, until_idle)
            except _InterruptedError:
                pass
            except OffsetOutOfRangeError:
                # Retention has overtaken this worker. A restore works out how far, and says so.
                self._shards.keep_only(set())
            earlier, tenure = tenure, self._join()
            if not tenure.follows(earlier):
                self._shards.keep_only(set())

    def _join(self) -> Tenure:
        self._status.phase = Phase.JOINING
        self._backlog.clear()
        self._committed = {}
        self._tick()
        return self._membership.join(self._tick)

    def _take_over(self, tenure: Tenure) -> None:
        def tick() -> None:
            self._tick()
            self._membership.keep_alive()
            if not self._membership.holds(tenure):
                raise _InterruptedError

        self._status.phase = Phase.RESTORING
        self._topology.check_unchanged(self._admin)
        abort_orphans(self._admin, self._topology.settings)
        wanted = self._topology.shards(tenure.partitions)
        self._shards.keep_only(wanted)
        self._shards.restore(wanted, self._membership.consumer, tick)
        self._status.streams = self._engine.statistics()
        self._membership.resume_at(_plain(self._shards.group_offsets()))
        names = ", ".join(f"{stream}[{partition}]" for stream, partition in sorted(wanted))
        log.info("Working on %s.", names or "nothing: every partition has another worker")

    def _work(self, tenure: Tenure, writer: TransactionWriter, until_idle: bool) -> None:
        # Storing where each shard starts makes `start = "latest"` mean the first start alone.
        self._commit(tenure, writer)
        self._status.find_broker()
        self._status.phase = Phase.RUNNING
        while not self._stopping.is_set():
            self._tick()
            try:
                self._poll()
            except UndecodableError:
                # Or skipping the bad batch would also skip the good records before it.
                while self._backlog and self._membership.holds(tenure):
                    self._commit(tenure, writer)
                raise
            if not self._membership.holds(tenure):
                return
            if self._backlog.seconds_until_due > 0:
                continue
            if self._backlog or self._has_passed_markers(tenure):
                self._commit(tenure, writer)
            elif until_idle and self._upkeep.group_has_caught_up():
                log.info("Caught up.")
                self._stopping.set()
        self._upkeep.purge(self._committed)

    def _poll(self) -> None:
        # Records that gather at the broker meanwhile cost one fetch instead of many.
        self._stopping.wait(min(self._backlog.seconds_until_due, _LONGEST_POLL))
        if self._backlog.is_full:
            self._membership.keep_alive()
            return
        # What the client fetched ahead is as old as the last commit, so ask for what came since.
        consumer = self._membership.consumer
        self._backlog.add(consumer.poll(timeout_ms=0))
        self._backlog.add(consumer.poll(1000 * (_TOP_UP if self._backlog else _LONGEST_POLL)))

    def _has_passed_markers(self, tenure: Tenure) -> bool:
        positions = self._positions(tenure)
        return any(positions[partition] > done for partition, done in self._committed.items())

    def _positions(self, tenure: Tenure) -> dict[Any, int]:
        position = self._membership.consumer.position
        return {partition: position(partition, 0) or 0 for partition in tenure.partitions}

    def _commit(self, tenure: Tenure, writer: TransactionWriter) -> None:
        if not tenure.partitions:
            return
        # Learning may compile, which can take longer than a transaction may.
        outputs = self._backlog.feed(self._engine)
        self._shards.advance(self._positions(tenure) | self._backlog.first_offsets())
        snapshots = self._engine.snapshots()
        # Never empty: it is by its offsets that the group fences an evicted worker's transaction.
        offsets = self._shards.group_offsets()
        with self._status.commits.time():
            writer.write([*outputs, *snapshots])
            writer.commit(offsets, tenure.metadata)
        self._committed = _plain(offsets)
        self._status.streams = self._engine.statistics()
        sizes = [len(each.value or b"") for each in snapshots]
        self._backlog.stretch_for(sizes)
        self._status.snapshot_bytes.inc(sum(sizes))

    def _tick(self) -> None:
        if self._stopping.is_set():
            raise _InterruptedError
        self._status.alive_at = time.monotonic()
        if self._upkeep.is_due:
            self._upkeep.run(self._committed)
            self._membership.refuse_namesake()


def _plain(offsets: dict[Any, Any]) -> dict[Any, int]:
    return {partition: each.offset for partition, each in offsets.items()}
