"""Asking a broker what this user may do, without doing it.

Reading the ACLs takes a permission that few users have, and hosted clusters keep theirs elsewhere.
But a broker lists the allowed operations beside a topic's metadata. For a group and a transactional
id it is sent a request in the name of a member or producer that cannot exist. It checks the
permission first and turns the request down either way, so only its choice of error tells.
"""

from typing import Any, NamedTuple, final

from kafka import errors
from kafka.admin import ConfigResource
from kafka.protocol.consumer import HeartbeatRequest
from kafka.protocol.producer import EndTxnRequest

from producers.connection import Connection
from producers.transport.connecting import REQUEST_TIMEOUT_MS, connect, translating_errors
from producers.transport.internals import MendedAdmin

_NOBODY = -1  # as a generation, a producer's id or its epoch


class TopicAccess(NamedTuple):
    operations: set[str] | None  # such as "Read"; None where the cluster does not say
    replicas: int  # 0 if it is missing or hidden


@final
@translating_errors
class Access:
    def __init__(self, connection: Connection) -> None:
        self._client = connect(connection, MendedAdmin, request_timeout_ms=REQUEST_TIMEOUT_MS)

    def close(self) -> None:
        self._client.close()

    def brokers(self) -> int:
        return len(self._client.addresses())

    def broker_configs(self) -> dict[str, str | None]:
        """Of one broker. Empty where this user may not see them."""
        node = str(self._client.any_broker())
        found = self._client.describe_configs([ConfigResource("broker", node)], False, "all")
        return {key: config["value"] for key, config in found["broker"][node].items()}

    def topics(self, names: list[str]) -> dict[str, TopicAccess]:
        return {each["name"]: _access(each) for each in self._client.describe_topics(names)}

    def may_join(self, group: str) -> bool:
        request = HeartbeatRequest(
            group_id=group, generation_id=_NOBODY, member_id="nobody", group_instance_id=None
        )
        return self._client.error_of(request) is not errors.GroupAuthorizationFailedError

    def may_transact(self, transactional_id: str) -> bool:
        request = EndTxnRequest(
            transactional_id=transactional_id,
            producer_id=_NOBODY,
            producer_epoch=_NOBODY,
            committed=False,
        )
        return self._client.error_of(request) is not errors.TransactionalIdAuthorizationFailedError


def _access(topic: dict[str, Any]) -> TopicAccess:
    if errors.for_code(topic["error_code"]) is errors.TopicAuthorizationFailedError:
        return TopicAccess(set(), 0)
    allowed = {name.title().replace("_", "") for name in topic.get("authorized_operations") or ()}
    replicas = min((len(each["replica_nodes"]) for each in topic["partitions"]), default=0)
    return TopicAccess(allowed or None, replicas)
