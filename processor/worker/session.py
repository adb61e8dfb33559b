"""One set of clients, from joining the group until a stop or the first failure.

A session joins the group, restores its state and works in cycles: poll, learn, begin, send, flush,
check every send, add the input offsets, commit, and only then write the local stores. The group can
only rebalance within a poll. The models hold no uncommitted work across one, but for a pipeline
whose cycle has dragged on, so a rebalance costs nothing for the other partitions that stay.
"""

import gc
import logging
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import final

from processor.engine import Engine
from processor.topics.registry import Registry
from processor.topics.topology import Topology
from processor.topics.transactions import abort_orphans
from processor.worker.agreement import Agreement
from processor.worker.intake import Intake
from processor.worker.monitor import Monitor
from processor.worker.pacing import Cadence, Pacing, Timeouts, TransactionTimeout
from processor.worker.partitions import Partitions
from processor.worker.pipelines import Pipeline
from processor.worker.status import Phase, Status
from producers import errors
from producers.records import Assignment, GroupOffsets, Offsets, Output
from producers.transport import Admin, Consumer, GroupConsumer, TransactionWriter

log = logging.getLogger(__name__)


@dataclass
class WorkerContext:
    """What a worker keeps from one session to the next."""

    id: str
    engine: Engine
    registry: Registry
    agreement: Agreement
    status: Status
    stopping: threading.Event
    pacing: Pacing
    timeouts: Timeouts
    transaction_timeout: TransactionTimeout


class _InterruptedError(Exception):
    """A stop or a rebalance has overtaken a join or a restore."""


@final
class Session:
    def __init__(self, worker: WorkerContext, topology: Topology, admin: Admin) -> None:
        self._worker, self._status, self._stopping = worker, worker.status, worker.stopping
        self._topology, self._admin = topology, admin
        settings, timeouts = topology.settings, worker.timeouts
        self._partitions = Partitions(
            worker.engine, topology, admin, self._status, timeouts.stalled_restore
        )
        self._cadence = Cadence(settings.commit_interval, worker.pacing)
        self._pipelines: list[Pipeline] = []
        self._state_is_stale = False
        self._swept_at, self._full_sweep_due = (0, 0.0), 0.0
        self._consumer = GroupConsumer(
            admin,
            topology.companions,
            undivided=topology.undivided,
            facts=worker.agreement.facts,
            partitions=sum(topology.partitions[topic] for topic in topology.companions),
            group=settings.name,
            client_id=worker.id,
            instance_id=settings.worker_name,
            session_timeout=settings.session_timeout,
            max_poll_interval=timeouts.max_poll_interval,
        )
        self._monitor = Monitor(topology, self._status, timeouts, self._consumer.refuse_namesake)

    def run(self, until_idle: bool) -> None:
        with ExitStack() as stack, suppress(_InterruptedError):
            stack.callback(self._partitions.keep_only, set())
            stack.callback(self._close_pipelines)
            stack.callback(self._consumer.close)
            stack.callback(self._monitor.end)
            self._monitor.start()
            try:
                ends_consumer = stack.enter_context(closing(Consumer(self._admin.connection)))
                assignment = self._join()
                # After the join, so that a namesake learns why it has been fenced.
                timeout = self._worker.transaction_timeout.seconds
                writer = TransactionWriter(self._admin.connection, self._worker.id, timeout)
                self._serve(
                    assignment, stack.enter_context(closing(writer)), ends_consumer, until_idle
                )
            except errors.TransportError:
                self._consumer.refuse_namesake(self._admin)
                raise

    def _serve(
        self,
        assignment: Assignment,
        writer: TransactionWriter,
        ends_consumer: Consumer,
        until_idle: bool,
    ) -> None:
        while not self._stopping.is_set():
            try:
                self._work(
                    assignment, self._take_over(assignment, ends_consumer), writer, until_idle
                )
            except _InterruptedError:
                pass
            except errors.OffsetOutOfRangeError:
                # Retention has overtaken this worker. A restore works out how far, and says so.
                self._state_is_stale = True
            earlier, assignment = assignment, self._join()
            self._state_is_stale |= not assignment.follows(earlier)

    def _join(self) -> Assignment:
        self._status.phase = Phase.JOINING
        self._monitor.forget_commits()
        self._tick()
        return self._consumer.join(self._tick, self._worker.timeouts.join)

    def _take_over(self, assignment: Assignment, ends_consumer: Consumer) -> Intake:
        worker, topology, tick = self._worker, self._topology, partial(self._hold, assignment)
        self._status.phase = Phase.RESTORING
        worker.agreement.require(assignment.member_id, self._consumer.members(assignment, tick))
        topology.check_unchanged(self._admin)
        topology.check_whole(assignment.partitions)
        abort_orphans(self._admin, topology.settings)

        self._await_pipelines(assignment)
        # The records of a cycle that was not committed are read again, so its models must go.
        spoiled = {
            name
            for pipeline in self._pipelines
            if pipeline.has_uncommitted_work
            for name in pipeline.streams
        }
        self._close_pipelines()
        wanted = topology.stream_partitions(assignment.partitions)
        kept = {each for each in wanted if each.stream not in spoiled}
        self._partitions.keep_only(set() if self._state_is_stale else kept)
        self._state_is_stale = False
        self._partitions.restore(wanted, self._consumer, tick)

        self._status.update(worker.engine.statistics())
        self._consumer.resume_at(_plain(self._partitions.group_offsets(topology.settings.streams)))
        ends = self._admin.high_watermarks(assignment.partitions)
        groups = [group for group in topology.read_together if any(p.topic in group for p in ends)]
        pacing = replace(
            worker.pacing, max_bytes=worker.pacing.max_bytes // max(1, min(len(groups), 8))
        )
        self._pipelines = [
            Pipeline(group, ends, topology, worker.engine, pacing) for group in groups
        ]
        names = ", ".join(f"{stream}[{partition}]" for stream, partition in sorted(wanted))
        log.info("Working on %s.", names or "nothing: every partition has another worker")
        return Intake(
            self._consumer,
            ends_consumer,
            self._pipelines,
            ends,
            topology,
            worker.registry,
            self._status,
            worker.pacing,
        )

    def _work(
        self, assignment: Assignment, intake: Intake, writer: TransactionWriter, until_idle: bool
    ) -> None:
        commit = partial(self._process_and_commit, assignment, intake, writer)
        # Storing where each partition starts makes `start = "latest"` mean the first start alone.
        commit()
        self._status.find_broker()
        self._status.find_registry()
        self._status.phase = Phase.RUNNING
        while not self._stopping.is_set():
            with suppress(_InterruptedError):  # A stop ends this loop in good order.
                self._tick()
            try:
                self._poll(assignment, intake)
            except errors.UndecodableError:
                # Or skipping the bad batch would also skip the good records before it.
                self._finish_what_was_read(assignment, intake, writer)
                raise
            if not self._consumer.holds(assignment):
                return
            if self._seconds_until_due() > 0:
                continue
            if self._has_work() or self._has_passed_markers(intake):
                commit()
            elif until_idle and self._monitor.group_has_caught_up(self._admin):
                log.info("Caught up.")
                self._stopping.set()
        for pipeline in self._pipelines:
            while pipeline.is_busy:
                pipeline.wait(1)
        engine = self._worker.engine
        if (self._is_unsaved() or engine.journaled_topics) and self._consumer.holds(assignment):
            commit(is_last=True)
        if not self._is_unsaved():
            engine.commit()
        self._monitor.purge(self._admin)

    def _poll(self, assignment: Assignment, intake: Intake) -> None:
        pacing, is_current = self._worker.pacing, partial(self._consumer.holds, assignment)
        # Records that gather at the broker meanwhile cost one fetch instead of many.
        self._stopping.wait(min(self._seconds_until_due(), pacing.longest_poll))
        for pipeline in self._pipelines:
            pipeline.wait(0)
        awaits_check = intake.poll(0, is_current)
        if intake.is_held_back:
            self._consumer.keep_alive()
            self._stopping.wait(self._worker.timeouts.retry_after)
        elif is_current() and not self._is_full():
            # What the client fetched ahead is as old as the last commit, so ask for newer.
            is_pressed = awaits_check or self._has_work()
            intake.poll(pacing.top_up_poll if is_pressed else pacing.longest_poll, is_current)

    def _finish_what_was_read(
        self, assignment: Assignment, intake: Intake, writer: TransactionWriter
    ) -> None:
        self._await_pipelines(assignment)
        for pipeline in self._pipelines:
            pipeline.backlog.add(pipeline.merge.take())
        while self._has_work() and self._consumer.holds(assignment):
            self._process_and_commit(assignment, intake, writer)
            self._await_pipelines(assignment)

    def _process_and_commit(
        self,
        assignment: Assignment,
        intake: Intake,
        writer: TransactionWriter,
        is_last: bool = False,
    ) -> None:
        # Learning may compile, which can take longer than a transaction may. So it comes first.
        seconds = self._cadence.begin_cycle()
        for pipeline in () if is_last else self._pipelines:
            pipeline.run_cycle(seconds)
        if not (pipelines := self._free_pipelines()):
            return
        streams = [name for pipeline in pipelines for name in pipeline.streams]
        engine = self._worker.engine.only(streams)
        outputs = [output for pipeline in pipelines for output in pipeline.collect()]
        self._topology.check_ids(self._consumer.topic_ids())
        self._partitions.advance(streams, self._positions(pipelines, intake))
        changes = engine.changes(whole=is_last)
        # Never empty: it is by its offsets that the group fences an evicted worker's transaction.
        offsets = self._partitions.group_offsets(streams)
        with self._status.commits.time():
            firsts = self._write(writer, [*outputs, *changes], assignment, offsets)
        # Too low an offset, as where a zombie's records lie between, only means reading some twice.
        written = Counter((each.topic, each.partition) for each in changes)
        ends = {place: first + written[place] for place, first in firsts.items()}
        engine.commit(ends, self._worker.pacing.write_every)
        ways_back = self._partitions.ways_back(streams)
        self._monitor.note_commit(_plain(offsets), ways_back, self._consumer.fetched_ends(offsets))
        self._status.update(engine.statistics())
        self._status.snapshot_bytes.inc(sum(len(each.value or b"") for each in changes))
        # A journaled model's snapshot is rare, and waiting would not make it rarer.
        recurring = (each for each in changes if each.topic not in engine.journaled_topics)
        self._cadence.stretch_for([len(each.value or b"") for each in recurring])
        self._sweep()

    def _write(
        self,
        writer: TransactionWriter,
        outputs: list[Output],
        assignment: Assignment,
        offsets: GroupOffsets,
    ) -> Offsets:
        began = time.monotonic()
        try:
            firsts = writer.write(outputs, self._topology.partitions)
            writer.commit((assignment, offsets))
        except errors.TransportError:
            size = sum(len(each.value or b"") for each in outputs)
            self._worker.transaction_timeout.note_failure(size, began, time.monotonic())
            raise
        return firsts

    def _free_pipelines(self) -> list[Pipeline]:
        return [pipeline for pipeline in self._pipelines if not pipeline.is_busy]

    def _has_work(self) -> bool:
        return any(
            pipeline.backlog or pipeline.has_uncommitted_work for pipeline in self._free_pipelines()
        )

    def _is_unsaved(self) -> bool:
        return any(pipeline.has_uncommitted_work for pipeline in self._pipelines)

    def _is_full(self) -> bool:
        return any(pipeline.backlog.is_full for pipeline in self._free_pipelines())

    def _seconds_until_due(self) -> float:
        return 0 if self._is_full() else self._cadence.seconds_until_due

    def _has_passed_markers(self, intake: Intake) -> bool:
        positions, committed = (
            self._positions(self._free_pipelines(), intake),
            self._monitor.committed,
        )
        return any(offset > committed[partition] for partition, offset in positions.items())

    def _positions(self, pipelines: list[Pipeline], intake: Intake) -> Offsets:
        """How far the engine has had each partition of these pipelines."""
        positions: Offsets = {}
        for pipeline in pipelines:
            waiting = intake.first_offsets() | pipeline.first_offsets()
            positions |= {
                p: waiting.get(p, self._consumer.position(p, 0)) for p in pipeline.partitions
            }
        return positions

    def _await_pipelines(self, assignment: Assignment) -> None:
        for pipeline in self._pipelines:
            while pipeline.is_busy:
                pipeline.wait(0.5)
                self._hold(assignment)

    def _close_pipelines(self) -> None:
        while self._pipelines:
            self._pipelines.pop().close()

    def _hold(self, assignment: Assignment) -> None:
        """Stay in the group through long work, and give that up if the assignment is overtaken."""
        self._tick()
        self._consumer.keep_alive()
        if not self._consumer.holds(assignment):
            raise _InterruptedError

    def _tick(self) -> None:
        if self._stopping.is_set():
            raise _InterruptedError
        self._status.alive_at = time.monotonic()
        if self._monitor.fault:
            raise self._monitor.fault

    def _sweep(self) -> None:
        """The client leaves its buffers in reference cycles, which the collector seldom reaches.

        Most are young. A full collection visits every model, so it gets a fixed share of the time.
        """
        position, (swept, when) = sum(self._monitor.committed.values()), self._swept_at
        is_due = time.monotonic() - when >= self._worker.timeouts.check_every
        if not is_due:
            return
        is_busy = abs(position - swept) >= self._worker.pacing.records_between_sweeps
        if (began := time.monotonic()) < self._full_sweep_due or not is_busy:
            gc.collect(1)
        else:
            gc.collect()
            took, swept = time.monotonic() - began, position
            self._full_sweep_due = began + took / self._worker.pacing.full_sweep_share
        self._swept_at = swept, time.monotonic()


def _plain(offsets: GroupOffsets) -> Offsets:
    return {partition: each.offset for partition, each in offsets.items()}
