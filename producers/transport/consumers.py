"""Consumers of committed records: a lone one, and a group's member."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, final

import kafka
from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.structs import MemberState

from producers.connection import Connection
from producers.errors import FencedInstanceError, TransportError
from producers.records import Assignment, GroupOffset, Offsets, Record, TopicPartition
from producers.transport.admin import Admin, GroupMember
from producers.transport.assignor import CopartitionAssignor
from producers.transport.connecting import REQUEST_TIMEOUT_MS, connect, translating_errors
from producers.transport.internals import MendedConsumer

_DEFAULTS = {
    "isolation_level": "read_committed",
    "enable_auto_commit": False,
    "allow_auto_create_topics": False,
    "auto_offset_reset": "earliest",
    "request_timeout_ms": REQUEST_TIMEOUT_MS,
    "fetch_max_wait_ms": 100,
    # With one fetch in hand and one under way, this bounds the memory that a backlog takes.
    "fetch_max_bytes": 8 << 20,
    "max_partition_fetch_bytes": 8 << 20,
    "retry_backoff_ms": 20,
    "metrics_enabled": False,
}


@translating_errors
class Consumer:
    """`options` are the client's own, and so for this package alone to give."""

    def __init__(self, connection: Connection, **options: Any) -> None:
        self._client = connect(connection, MendedConsumer, **_DEFAULTS | options)

    def assign(self, starts: Offsets) -> None:
        """Read these partitions alone, each from its offset or, if that is gone, the earliest."""
        self._client.assign([kafka.TopicPartition(*partition) for partition in starts])
        self.resume_at(starts)

    def resume_at(self, offsets: Offsets) -> None:
        # Client fault: positions survive a rebalance, ahead of what was committed.
        for partition, offset in offsets.items():
            self._client.seek(kafka.TopicPartition(*partition), offset)
        self.resume(*offsets)

    def pause(self, *partitions: TopicPartition) -> None:
        self._client.pause(*(kafka.TopicPartition(*partition) for partition in partitions))

    def resume(self, *partitions: TopicPartition) -> None:
        self._client.resume(*(kafka.TopicPartition(*partition) for partition in partitions))

    def poll(self, seconds: float, most: int = 5000) -> list[Record]:
        batches = self._client.poll(seconds * 1000, most).values()
        return [*chain.from_iterable(batches)]

    def committed_ends(self, partitions: Iterable[TopicPartition], seconds: float) -> Offsets:
        """How far each can be read now, which is up to any open transaction."""
        asked = [kafka.TopicPartition(*partition) for partition in partitions]
        try:
            ends = self._client.end_offsets(asked, seconds * 1000)
        except KeyError as late:  # Client fault: when time runs out, it may have only some of them.
            raise KafkaTimeoutError(f"no end of {late} came in time") from None
        return {TopicPartition(*partition): end for partition, end in ends.items()}

    def position(self, partition: TopicPartition, seconds: float) -> int:
        """The next offset to read, or 0 if that is not known in time."""
        return self._client.position(kafka.TopicPartition(*partition), seconds * 1000) or 0

    def close(self) -> None:
        # Client fault: with no timeout, closing blocks for 18 s while the broker is away.
        with suppress(KafkaError):
            self._client.close(autocommit=False, timeout_ms=1000)


@final
@translating_errors
class GroupConsumer(Consumer, kafka.ConsumerRebalanceListener):
    """A member of a group. Partitions arrive paused, and stay so until `resume_at`.

    It reads the topics that are keys of `companions`, and with each the topics that it lists.
    `partitions` counts those of the first. With each join it tells the group its `facts`.
    """

    def __init__(
        self,
        admin: Admin,
        companions: dict[str, list[str]],
        *,
        undivided: Sequence[Sequence[str]],
        facts: Mapping[str, Any],
        partitions: int,
        group: str,
        client_id: str,
        instance_id: str | None,
        session_timeout: float,
        max_poll_interval: float,
    ) -> None:
        self._admin, self._group, self._instance_id = admin, group, instance_id
        self._assignment: Assignment | None = None
        topics = set(companions).union(*companions.values())
        # A named member that returns gets its old partitions, even if its topics have changed.
        if instance_id and (holder := self._holder_of_name(admin)) and holder.topics != topics:
            admin.remove_member(group, holder.member_id, instance_id)
        super().__init__(
            admin.connection,
            client_id=client_id,
            group_id=group,
            group_instance_id=instance_id,
            partition_assignment_strategy=[CopartitionAssignor(companions, undivided, facts)],
            session_timeout_ms=int(session_timeout * 1000),
            # Heartbeats also bring the news of a rebalance, for which the whole group waits.
            heartbeat_interval_ms=int(min(session_timeout / 3, 0.5) * 1000),
            max_poll_interval_ms=int(max_poll_interval * 1000),
            auto_offset_reset="none",  # A lost position is for the caller to settle, aloud.
            # What was fetched for a paused partition stays in memory.
            max_partition_fetch_bytes=max(1 << 20, min(8 << 20, (32 << 20) // partitions)),
        )
        self._client.subscribe(sorted(topics), listener=self)

    # The two listeners run on the client's I/O thread, where a blocking call would raise.
    def on_partitions_revoked(self, revoked: set[Any]) -> None:
        self._assignment = None

    def on_partitions_assigned(self, assigned: set[Any]) -> None:
        self._client.pause(*assigned)
        for partition in assigned:
            self._client.seek(partition, 0)  # With no position at all, a poll would raise.
        partitions = frozenset(TopicPartition(*partition) for partition in assigned)
        # Client fault: once a member is evicted, this gives generation -1, which the broker accepts
        # from anyone. So every commit uses the copy taken here.
        self._assignment = Assignment(partitions, *self._client.group_metadata()[:4])

    def holds(self, assignment: Assignment) -> bool:
        is_latest = self._assignment is assignment
        return is_latest and self._client.group_metadata() == (*assignment[1:], MemberState.STABLE)

    def join(self, tick: Callable[[], None], seconds: float) -> Assignment:
        """`tick` is called while it waits, and may raise to give up."""
        for topic in self._client.subscription():
            # Client fault: as the leader, it deals out nothing of a topic it has yet to look up.
            self._client.partitions_for_topic(topic)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._client.poll_group(1000)
            if (assignment := self._assignment) is not None and self.holds(assignment):
                return assignment
            tick()
        raise TransportError(f"the group did not settle in {seconds:.0f} s")

    def members(self, assignment: Assignment, tick: Callable[[], None]) -> list[GroupMember]:
        """While a group rebalances their claims are withheld, and some services never show them."""
        deadline = time.monotonic() + 5
        while True:
            found = self._admin.group_members(self._group)
            has_own = any(each.member_id == assignment.member_id for each in found)
            if (has_own and all(each.claim for each in found)) or time.monotonic() > deadline:
                return found
            time.sleep(0.05)
            tick()

    def topic_ids(self) -> dict[str, str | None]:
        """As the client last saw them, which costs no request."""
        return {topic: self._client.topic_id(topic) for topic in self._client.subscription()}

    def fetched_ends(self, partitions: Iterable[TopicPartition]) -> Offsets:
        """Where each ended at its last fetch."""
        return {p: self._client.highwater(kafka.TopicPartition(*p)) or 0 for p in partitions}

    def keep_alive(self) -> None:
        """Client fault: a restore that outlasts the poll interval would start over for ever."""
        self._client.poll_group(100)

    def committed(
        self, partition: TopicPartition, tick: Callable[[], None], seconds: float
    ) -> GroupOffset | None:
        """This answer waits for pending transactions, which the admin's does not."""
        deadline, asked = time.monotonic() + seconds, kafka.TopicPartition(*partition)
        while True:
            try:
                found = self._client.committed(asked, metadata=True, timeout_ms=500)
                return GroupOffset(found.offset, found.metadata or "") if found else None
            except KafkaTimeoutError:
                if time.monotonic() > deadline:
                    raise
                tick()

    def refuse_namesake(self, admin: Admin) -> None:
        """Raises if the group knows another member by this one's name."""
        own, holder = self._client.group_metadata(), None
        if self._instance_id is not None and own.state == MemberState.STABLE:
            with suppress(TransportError):
                holder = self._holder_of_name(admin)
        # Another thread may have joined the group again meanwhile.
        if holder and holder.member_id != own.member_id and self._client.group_metadata() == own:
            raise FencedInstanceError(f"{holder.member_id} has this member's instance id")

    def close(self) -> None:
        member_id = self._client.group_metadata().member_id
        super().close()
        # The client keeps a named member in the group, and its partitions idle, after closing.
        if self._instance_id is not None and member_id:
            with suppress(TransportError):
                self._admin.remove_member(self._group, member_id, self._instance_id)

    def _holder_of_name(self, admin: Admin) -> GroupMember | None:
        members = admin.group_members(self._group)
        return next((each for each in members if each.instance_id == self._instance_id), None)
