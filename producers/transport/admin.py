"""Asking the cluster about topics, offsets, groups and transactions, and changing them."""

import re
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, final

import kafka
from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource, MemberToRemove, OffsetSpec

from producers.connection import Connection
from producers.errors import DriftlineError
from producers.records import Offsets, TopicPartition
from producers.transport.connecting import REQUEST_TIMEOUT_MS, translating_errors


class Member(NamedTuple):
    member_id: str
    instance_id: str | None
    client_id: str
    topics: set[str]


@final
@translating_errors
class Admin:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._client = connection.connect(KafkaAdminClient, request_timeout_ms=REQUEST_TIMEOUT_MS)

    def close(self) -> None:
        self._client.close()

    def topics(self) -> list[str]:
        return self._client.list_topics()

    def partition_counts(self, topics: Iterable[str]) -> dict[str, int]:
        """The number of partitions of each of these topics that exists.

        Ask here before a producer or consumer names a topic: those ignore
        `allow_auto_create_topics=False`, and would have the broker create a mistyped one.
        """
        counts = {}
        for topic in self._client.describe_topics([_checked(name) for name in topics]):
            error = errors.for_code(topic["error_code"])
            if error is errors.TopicAuthorizationFailedError:
                raise DriftlineError(f"this Kafka user may not use the topic {topic['name']!r}")
            if error is errors.NoError:
                counts[topic["name"]] = len(topic["partitions"])
            elif error is not errors.UnknownTopicOrPartitionError:
                raise error(topic["name"])
        return counts

    def ensure_topic(
        self, topic: str, partitions: int | None = None, configs: Mapping[str, str] | None = None
    ) -> int:
        """Create the topic unless it exists, and return the number of partitions that it has.

        What is left as None is the broker's to choose. An existing topic is never changed.
        """
        if counts := self.partition_counts([topic]):
            return counts[topic]
        description = {
            "num_partitions": partitions or -1,
            "replication_factor": self.connection.replication_factor or -1,
            "configs": dict(configs or {}),
        }
        [result] = self._client.create_topics({topic: description}, raise_errors=False)["topics"]
        error = errors.for_code(result["error_code"])
        if issubclass(error, errors.RetriableError):
            raise error(topic)
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            reason = result["error_message"] or error.__name__
            raise DriftlineError(f"cannot create the topic {topic!r}: {reason}")
        self._client.wait_for_topics([topic], timeout_ms=30_000)
        return self.partition_counts([topic])[topic]

    def topic_configs(self, topic: str) -> dict[str, str]:
        """Empty where this user may not see them."""
        found = self._client.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        return {key: config["value"] for key, config in found["topic"][topic].items()}

    def delete_topics(self, topics: Iterable[str]) -> None:
        self._client.delete_topics(list(topics))

    def first_offsets(self, partitions: Iterable[TopicPartition]) -> Offsets:
        return self._offsets(partitions, OffsetSpec.EARLIEST)

    def high_watermarks(self, partitions: Iterable[TopicPartition]) -> Offsets:
        """Where each ends. A consumer's `end_offsets` would stop at an open transaction."""
        return self._offsets(partitions, OffsetSpec.LATEST)

    def delete_records(self, before: Offsets) -> None:
        self._client.delete_records({kafka.TopicPartition(*p): at for p, at in before.items()})

    def group_offsets(self, group: str) -> Offsets:
        return _plain(self._client.list_group_offsets(group)[group])

    def group_members(self, group: str) -> list[Member]:
        """A cluster that has only just started takes a moment to find its groups."""
        deadline = time.monotonic() + 5
        while True:
            try:
                description = self._client.describe_groups([group])[group]
            except errors.CoordinatorNotAvailableError as error:
                description = {"error": str(error)}
            problem = description["error"]
            if not problem or "GroupIdNotFound" in problem:
                return [_member(each) for each in description["members"]]
            if "Coordinator" not in problem or time.monotonic() > deadline:
                raise errors.KafkaError(problem)
            time.sleep(0.1)

    def remove_member(self, group: str, member_id: str, instance_id: str | None) -> None:
        self._client.remove_group_members(group, [MemberToRemove(member_id, instance_id)])

    def delete_group(self, group: str) -> None:
        self._client.delete_groups([group])

    def open_transactions(self) -> set[str]:
        """Their transactional ids."""
        listed = self._client.list_transactions(state_filters=["Ongoing"]).values()
        return {each.transactional_id for broker in listed for each in broker}

    def _offsets(self, partitions: Iterable[TopicPartition], which: OffsetSpec) -> Offsets:
        asked = {kafka.TopicPartition(*partition): which for partition in partitions}
        return _plain(self._client.list_partition_offsets(asked))


def _plain(answers: dict[Any, Any]) -> Offsets:
    return {TopicPartition(*partition): answer.offset for partition, answer in answers.items()}


def _member(found: dict[str, Any]) -> Member:
    topics = set(found["member_metadata"]["topics"] if found["member_metadata"] else ())
    return Member(found["member_id"], found["group_instance_id"], found["client_id"], topics)


def _checked(topic: str) -> str:
    if topic in (".", "..") or not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
        raise DriftlineError(
            f"{topic!r} cannot name a topic: use up to 249 letters, digits, '.', '_' and '-'"
        )
    return topic
