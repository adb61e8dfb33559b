"""A worker's place in the consumer group."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, final

from kafka import ConsumerRebalanceListener
from kafka.admin import MemberToRemove
from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.structs import MemberState

from processor.runtime import clients
from processor.runtime.assignor import ShardAssignor
from processor.runtime.topology import Topology
from processor.settings import Settings
from producers.errors import DriftlineError

JOIN_SECONDS = 60.0
MAX_POLL_INTERVAL_SECONDS = 300.0


def new_worker_id(settings: Settings) -> str:
    """The transactional id and client id. No name holds a colon, so applications cannot clash."""
    return f"{settings.name}:{settings.worker_name or secrets.token_hex(6)}"


@dataclass(frozen=True)
class Tenure:
    """The partitions that one rebalance gave this worker, and its proof of that.

    Client fault: once a member is evicted, `group_metadata()` gives generation -1, which the broker
    accepts from anyone. So every commit uses this copy, taken as the partitions were assigned.
    """

    partitions: frozenset[Any]
    metadata: Any

    def follows(self, earlier: Self) -> bool:
        """Whether no generation lay between, in which another worker may have had them."""
        return (
            self.metadata.member_id == earlier.metadata.member_id
            and self.metadata.generation_id - earlier.metadata.generation_id in (0, 1)
        )


@final
class Membership(ConsumerRebalanceListener):
    """The group consumer. Partitions arrive paused, and stay so until `resume_at`."""

    def __init__(self, topology: Topology, worker_id: str, admin: Any) -> None:
        self._settings = settings = topology.settings
        self._admin = admin
        self._tenure: Tenure | None = None
        self._remove_outdated_self(set(topology.consumed))
        self.consumer = clients.open_consumer(
            settings.kafka,
            client_id=worker_id,
            group_id=settings.name,
            group_instance_id=settings.worker_name,
            partition_assignment_strategy=[ShardAssignor(topology.companions)],
            session_timeout_ms=int(settings.session_timeout * 1000),
            # Heartbeats also bring the news of a rebalance, for which the whole group waits.
            heartbeat_interval_ms=int(min(settings.session_timeout / 3, 0.5) * 1000),
            max_poll_interval_ms=int(MAX_POLL_INTERVAL_SECONDS * 1000),
            # A lost position is for `offsets.py` to settle, aloud.
            auto_offset_reset="none",
            max_poll_records=16_000,
            max_partition_fetch_bytes=8 << 20,
        )
        self.consumer.subscribe(list(topology.consumed), listener=self)

    # The two listeners run on the client's I/O thread, where a blocking call would raise.
    def on_partitions_revoked(self, revoked: set[Any]) -> None:
        self._tenure = None

    def on_partitions_assigned(self, assigned: set[Any]) -> None:
        self.consumer.pause(*assigned)
        for partition in assigned:
            self.consumer.seek(partition, 0)  # With no position at all, a poll would raise.
        self._tenure = Tenure(frozenset(assigned), self.consumer.group_metadata())

    def holds(self, tenure: Tenure) -> bool:
        return self._tenure is tenure and self.consumer.group_metadata() == tenure.metadata

    def join(self, tick: Callable[[], None]) -> Tenure:
        for topic in self.consumer.subscription():
            # Client fault: as the leader, it deals out nothing of a topic it has yet to look up.
            self.consumer.partitions_for_topic(topic)
        # Client fault: a join that finishes between two polls is thrown away. So wait inside the
        # client, and give this consumer up if that never comes to an end.
        deadline = time.monotonic() + JOIN_SECONDS
        while time.monotonic() < deadline:
            self.consumer._coordinator.poll(timeout_ms=1000)
            if (tenure := self._tenure) is not None and self.holds(tenure):
                return tenure
            tick()
        raise KafkaTimeoutError(f"the group did not settle in {JOIN_SECONDS:.0f} s")

    def keep_alive(self) -> None:
        """Client fault: a restore that outlasts the poll interval would start over for ever."""
        self.consumer._coordinator.poll(timeout_ms=100)

    def resume_at(self, offsets: dict[Any, int]) -> None:
        # Client fault: positions survive a rebalance, ahead of what was committed.
        for partition, offset in offsets.items():
            self.consumer.seek(partition, offset)
        self.consumer.resume(*offsets)

    def refuse_namesake(self) -> None:
        """Two workers of one name would fence each other without end, so the earlier one stops."""
        own = self.consumer.group_metadata()
        if own.group_instance_id is None or own.state != MemberState.STABLE:
            return
        with suppress(KafkaError):
            holder = self._holder_of_name()
            if holder is not None and holder["member_id"] != own.member_id:
                raise namesake_error(self._settings)

    def leave(self) -> None:
        own = self.consumer.group_metadata()
        clients.close_consumer(self.consumer)
        # The client keeps a named member in the group, and its partitions idle, after closing.
        if own.group_instance_id is not None and own.member_id:
            with suppress(KafkaError):
                self._remove(own.member_id)

    def _remove_outdated_self(self, topics: set[str]) -> None:
        """A named worker that returns gets its old partitions, even if its streams have changed."""
        holder = self._holder_of_name() if self._settings.worker_name else None
        if holder is not None:
            subscription = holder["member_metadata"]
            if not subscription or set(subscription["topics"]) != topics:
                self._remove(holder["member_id"])

    def _holder_of_name(self) -> dict[str, Any] | None:
        members = clients.group_members(self._admin, self._settings.name)
        name = self._settings.worker_name
        return next((member for member in members if member["group_instance_id"] == name), None)

    def _remove(self, member_id: str) -> None:
        member = MemberToRemove(member_id, self._settings.worker_name)
        self._admin.remove_group_members(self._settings.name, [member])


def namesake_error(settings: Settings) -> DriftlineError:
    return DriftlineError(
        f"another worker of {settings.name!r} has taken the name {settings.worker_name!r}. "
        "Give each running worker its own `worker_name`, or give them none."
    )
