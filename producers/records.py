"""The plain values that pass between the transport, the worker and the engine."""

from collections.abc import Sequence
from typing import NamedTuple, Self

Headers = Sequence[tuple[str, bytes]]


class Record(NamedTuple):
    """An input record."""

    topic: str
    partition: int
    offset: int
    timestamp: int  # milliseconds
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class Output(NamedTuple):
    """A record to send. Where `partition` is None, the key chooses it."""

    topic: str
    partition: int | None
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class TopicPartition(NamedTuple):
    topic: str
    partition: int


class GroupOffset(NamedTuple):
    """What a consumer group has committed for one partition."""

    offset: int
    metadata: str


class Assignment(NamedTuple):
    """The partitions that one rebalance gave a member, and its proof of that."""

    partitions: frozenset[TopicPartition]
    group: str
    generation: int
    member_id: str
    instance_id: str | None

    def follows(self, earlier: Self) -> bool:
        """Whether no generation lay between, in which another member may have had them."""
        is_same_member = self.member_id == earlier.member_id
        return is_same_member and self.generation - earlier.generation in (0, 1)


Offsets = dict[TopicPartition, int]
GroupOffsets = dict[TopicPartition, GroupOffset]
