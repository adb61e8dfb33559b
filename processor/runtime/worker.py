"""The processor: sessions one after another, until it is stopped.

A session joins the group, restores its shards and works in cycles: poll, learn, begin, send, flush,
check every send, add the input offsets, commit. The group can only rebalance within a poll, and the
models hold no uncommitted work across one, so a rebalance costs nothing for partitions that stay.
"""

import gc
import logging
import secrets
import threading
import time
from contextlib import ExitStack, closing, suppress
from typing import final

from processor.engine import Engine
from processor.runtime.intake import Intake
from processor.runtime.pacing import Backlog, Pacing, Timeouts
from processor.runtime.registry import Registry
from processor.runtime.shards import Shards, abort_orphans
from processor.runtime.status import Phase, Status, TopicMonitor
from processor.runtime.topology import TopicGrewError, Topology, prepare_topics
from processor.settings import Settings
from producers import errors
from producers.records import Assignment, GroupOffsets, Offsets
from producers.transport import Admin, GroupConsumer, TransactionWriter

log = logging.getLogger(__name__)

# Trying again would not help with these. The client often passes on no more than an error's name.
_REMEDIES = {
    "AuthorizationFailed": "Grant this Kafka user the application's topics, group and ids",
    "InvalidSessionTimeout": "Set `session_timeout` within the broker's limits",
    "InvalidTransactionTimeout": "Lower `transaction_timeout` to the broker's limit",
    "InconsistentGroupProtocol": "Other consumers use this group; choose another `name`",
    "MessageSizeTooLarge": "Allow Kafka's default of 1 MiB in max.message.bytes",
    "RecordListTooLarge": "Allow Kafka's default of 1 MiB in max.message.bytes",
}


@final
class Worker:
    """Learns from its share of the partitions, each message exactly once.

    After any failure it drops its clients and its models, and takes up what Kafka has committed.
    That one path also serves when the outcome of a commit is unknown.
    """

    def __init__(
        self, settings: Settings, pacing: Pacing | None = None, timeouts: Timeouts | None = None
    ) -> None:
        self.pacing, self.timeouts = pacing or Pacing(), timeouts or Timeouts()
        self.status = Status(settings.streams, self.timeouts.stuck_loop)
        # The transactional id and client id. No name holds a colon, so applications cannot clash.
        self.id = f"{settings.name}:{settings.worker_name or secrets.token_hex(6)}"
        self.stopping = threading.Event()
        self._settings = settings
        self.registry = Registry(settings)

    def run(self, until_idle: bool = False) -> None:
        """Work until `stop` or, with `until_idle`, until the whole group has caught up.

        A broker that cannot be reached at the start is an error. A later outage is waited out.
        """
        streams = self._settings.streams
        # Settings that the engine refuses must leave no topic behind.
        Engine(self._settings, partitions=dict.fromkeys(streams, 1))
        with closing(Admin(self._settings.kafka)) as admin:
            topology = prepare_topics(admin, self._settings)
        counts = {name: topology.partitions[stream.topic] for name, stream in streams.items()}
        engine = Engine(self._settings, counts, self.registry.schemas)
        engine.warm_up()  # The group would wait for a member that compiles.
        # A poll makes thousands of objects that all die together, so frequent sweeps find nothing.
        gc.freeze()
        gc.set_threshold(50_000, 10, 10)
        while not self.stopping.is_set():
            try:
                with closing(Admin(self._settings.kafka)) as admin:
                    _Session(self, engine, topology, admin).run(until_idle)
            except TopicGrewError as news:
                log.info("%s", news)
            except errors.UnreachableError as error:
                self.status.lose_broker(str(error))
            except errors.TransportError as error:
                self._recover_from(error)
            self.status.phase = Phase.JOINING
            self.status.alive_at = time.monotonic()
            self.stopping.wait(self.timeouts.retry_after)
        log.info("Stopped.")

    def stop(self) -> None:
        """Finish the transaction under way and leave the group. Any thread may call it."""
        self.stopping.set()

    def _recover_from(self, error: errors.TransportError) -> None:
        if isinstance(error, errors.FencedInstanceError):
            raise errors.DriftlineError(
                f"another worker of {self._settings.name!r} has taken the name "
                f"{self._settings.worker_name!r}. Give each running worker its own `worker_name`, "
                "or give them none."
            ) from error
        for name, remedy in _REMEDIES.items():
            if name in error.reason:
                raise errors.DriftlineError(f"Kafka refused: {error.reason}. {remedy}.") from error
        self.status.failures.inc()
        if self.status.broker_is_reachable:
            log.warning("Going back to the last commit after: %s", error.reason)


class _InterruptedError(Exception):
    """A stop or a rebalance has overtaken a join or a restore."""


@final
class _Session:
    """One set of clients, from joining the group until a stop or the first failure."""

    def __init__(self, worker: Worker, engine: Engine, topology: Topology, admin: Admin) -> None:
        self._worker, self._status, self._stopping = worker, worker.status, worker.stopping
        self._engine, self._topology, self._admin = engine, topology, admin
        settings, timeouts = topology.settings, worker.timeouts
        self._shards = Shards(engine, topology, admin, self._status, timeouts.stalled_restore)
        self._monitor = TopicMonitor(topology, admin, self._status, timeouts)
        self._backlog = Backlog(settings.commit_interval, worker.pacing)
        self._committed: Offsets = {}
        self._swept_at = 0
        self._consumer = GroupConsumer(
            admin,
            topology.companions,
            undivided=topology.undivided,
            partitions=sum(topology.partitions[topic] for topic in topology.companions),
            group=settings.name,
            client_id=worker.id,
            instance_id=settings.worker_name,
            session_timeout=settings.session_timeout,
            max_poll_interval=timeouts.max_poll_interval,
        )

    def run(self, until_idle: bool) -> None:
        with ExitStack() as stack, suppress(_InterruptedError):
            stack.callback(self._shards.keep_only, set())
            stack.callback(self._consumer.close)
            try:
                assignment = self._join()
                # After the join, so that a namesake learns why it has been fenced.
                timeout = self._topology.settings.transaction_timeout
                writer = TransactionWriter(self._admin.connection, self._worker.id, timeout)
                self._serve(assignment, stack.enter_context(closing(writer)), until_idle)
            except errors.TransportError:
                self._consumer.refuse_namesake()
                raise

    def _serve(self, assignment: Assignment, writer: TransactionWriter, until_idle: bool) -> None:
        while not self._stopping.is_set():
            try:
                self._work(assignment, self._take_over(assignment), writer, until_idle)
            except _InterruptedError:
                pass
            except errors.OffsetOutOfRangeError:
                # Retention has overtaken this worker. A restore works out how far, and says so.
                self._shards.keep_only(set())
            earlier, assignment = assignment, self._join()
            if not assignment.follows(earlier):
                self._shards.keep_only(set())

    def _join(self) -> Assignment:
        self._status.phase = Phase.JOINING
        self._backlog.clear()
        self._committed = {}
        self._tick()
        return self._consumer.join(self._tick, self._worker.timeouts.join)

    def _take_over(self, assignment: Assignment) -> Intake:
        def tick() -> None:
            self._tick()
            self._consumer.keep_alive()
            if not self._consumer.holds(assignment):
                raise _InterruptedError

        self._status.phase = Phase.RESTORING
        self._topology.check_unchanged(self._admin)
        self._topology.check_whole(assignment.partitions)
        abort_orphans(self._admin, self._topology.settings)
        wanted = self._topology.shards(assignment.partitions)
        self._shards.keep_only(wanted)
        self._shards.restore(wanted, self._consumer, tick)
        self._status.update(self._engine.statistics())
        self._consumer.resume_at(_plain(self._shards.group_offsets()))
        ends = self._admin.high_watermarks(assignment.partitions)
        names = ", ".join(f"{stream}[{partition}]" for stream, partition in sorted(wanted))
        log.info("Working on %s.", names or "nothing: every partition has another worker")
        worker = self._worker
        return Intake(
            self._consumer,
            ends,
            self._topology,
            self._engine,
            worker.registry,
            self._status,
            worker.pacing,
        )

    def _work(
        self, assignment: Assignment, intake: Intake, writer: TransactionWriter, until_idle: bool
    ) -> None:
        # Storing where each shard starts makes `start = "latest"` mean the first start alone.
        self._commit(assignment, intake, writer)
        self._status.find_broker()
        self._status.find_registry()
        self._status.phase = Phase.RUNNING
        while not self._stopping.is_set():
            with suppress(_InterruptedError):  # A stop ends this loop in good order.
                self._tick()
            try:
                self._poll(intake)
            except errors.UndecodableError:
                # Or skipping the bad batch would also skip the good records before it.
                self._backlog.add(intake.rest())
                while self._backlog and self._consumer.holds(assignment):
                    self._commit(assignment, intake, writer)
                raise
            if not self._consumer.holds(assignment):
                return
            if self._backlog.seconds_until_due > 0:
                continue
            if self._backlog or self._has_passed_markers(assignment, intake):
                self._commit(assignment, intake, writer)
            elif until_idle and self._monitor.group_has_caught_up():
                log.info("Caught up.")
                self._stopping.set()
        if self._engine.journaled_topics and self._consumer.holds(assignment):
            self._commit(assignment, intake, writer, whole=True)
        self._monitor.purge(self._committed)

    def _poll(self, intake: Intake) -> None:
        pacing = self._worker.pacing
        # Records that gather at the broker meanwhile cost one fetch instead of many.
        self._stopping.wait(min(self._backlog.seconds_until_due, pacing.longest_poll))
        if self._backlog.is_full:
            self._consumer.keep_alive()
            return
        self._backlog.add(intake.poll(0))
        if intake.is_held_back:
            self._consumer.keep_alive()
            self._stopping.wait(self._worker.timeouts.retry_after)
            return
        # What the client fetched ahead is as old as the last commit, so ask for what came since.
        self._backlog.add(intake.poll(pacing.top_up_poll if self._backlog else pacing.longest_poll))

    def _has_passed_markers(self, assignment: Assignment, intake: Intake) -> bool:
        positions = self._positions(assignment, intake)
        return any(positions[partition] > done for partition, done in self._committed.items())

    def _positions(self, assignment: Assignment, intake: Intake) -> Offsets:
        """How far the engine has had each partition."""
        read = {each: self._consumer.position(each, 0) for each in assignment.partitions}
        return read | intake.first_offsets() | self._backlog.first_offsets()

    def _commit(
        self, assignment: Assignment, intake: Intake, writer: TransactionWriter, whole: bool = False
    ) -> None:
        if not assignment.partitions:
            return
        # Learning may compile, which can take longer than a transaction may.
        outputs = self._backlog.feed(self._engine)
        self._shards.advance(self._positions(assignment, intake))
        snapshots = self._engine.snapshots(whole)
        # Never empty: it is by its offsets that the group fences an evicted worker's transaction.
        offsets = self._shards.group_offsets()
        with self._status.commits.time():
            writer.write([*outputs, *snapshots], self._topology.partitions)
            writer.commit((assignment, offsets))
        self._committed = _plain(offsets)
        self._status.update(self._engine.statistics())
        self._status.snapshot_bytes.inc(sum(len(each.value or b"") for each in snapshots))
        # A journaled model's snapshot is rare, and waiting would not make it rarer.
        recurring = (each for each in snapshots if each.topic not in self._engine.journaled_topics)
        self._backlog.stretch_for([len(each.value or b"") for each in recurring])

    def _tick(self) -> None:
        if self._stopping.is_set():
            raise _InterruptedError
        self._status.alive_at = time.monotonic()
        if self._monitor.is_due:
            self._sweep()
            self._monitor.check(self._committed)
            self._consumer.refuse_namesake()

    def _sweep(self) -> None:
        """The client leaves its buffers in reference cycles, which the collector seldom reaches."""
        position = sum(self._committed.values())
        if abs(position - self._swept_at) >= self._worker.pacing.records_between_sweeps:
            self._swept_at = position
            gc.collect()


def _plain(offsets: GroupOffsets) -> Offsets:
    return {partition: each.offset for partition, each in offsets.items()}
