"""The checks of the cluster itself: brokers, permissions, topics, and the workers that run."""

import difflib
import socket
from collections.abc import Iterator
from typing import final

from processor.admin.check.findings import Finding, Level, counted
from processor.settings import Settings
from processor.topics import topology
from processor.topics.permissions import missing_permissions, needed_on_topics
from processor.worker.agreement import Agreement
from producers.errors import DriftlineError
from producers.transport import Access, Admin

_LARGEST_BATCH = 1 << 20
_SAFE_REPLICAS = 3
_TIMEOUT_LIMITS = (
    ("session_timeout", "group.min.session.timeout.ms", max),
    ("session_timeout", "group.max.session.timeout.ms", min),
    ("transaction_timeout", "transaction.max.timeout.ms", min),
)
# A lone broker that has these at their default of 3 leaves every transaction waiting.
_KAFKAS_OWN = {
    "__consumer_offsets": "offsets.topic.replication.factor",
    "__transaction_state": "transaction.state.log.replication.factor",
}


@final
class Cluster:
    def __init__(self, settings: Settings, admin: Admin, access: Access) -> None:
        self._settings, self.admin, self._access = settings, admin, access
        self._topics = access.topics(list(needed_on_topics(settings)))
        # Of the topics that exist, and that this user may see.
        self.partitions = admin.partition_counts(
            name for name, topic in self._topics.items() if topic.replicas
        )

    def denies(self, operation: str, topic: str) -> bool:
        allowed = self._topics[topic].operations
        return allowed is not None and operation not in allowed

    def connection(self) -> Iterator[Finding]:
        kafka, brokers = self._settings.kafka, counted(self._access.brokers(), "broker")
        protocol = kafka.security_protocol
        how = f"{protocol}, {kafka.sasl_mechanism}" if "SASL" in protocol else protocol
        yield Finding(Level.OK, f"{kafka.bootstrap_servers} ({how}) answers, and has {brokers}")
        self.admin.require_transactions()
        yield Finding(Level.OK, "its version has the transactions that exactly-once needs")

    def limits(self) -> Iterator[Finding]:
        if not (configs := self._access.broker_configs()):
            yield Finding(Level.SKIPPED, "the brokers' limits need DescribeConfigs on the cluster")
            return
        found = []
        for setting, key, tighter in _TIMEOUT_LIMITS:
            own = getattr(self._settings, setting)
            if tighter(own, limit := int(configs.get(key) or 1000 * own) / 1000) != own:
                text = f"the brokers' {key} does not allow `{setting}` = {own:g}"
                found.append(Finding(Level.FAULT, f"{text}. Set it to {limit:g}"))
        brokers, topics = self._access.brokers(), self.admin.topics()
        for topic, key in _KAFKAS_OWN.items():
            if topic not in topics and (copies := int(configs.get(key) or 1)) > brokers:
                text = f"{key} is {copies}, so {counted(brokers, 'broker')} cannot create {topic!r}"
                found.append(Finding(Level.FAULT, f"{text}. Lower it, or start the others"))
        yield from found or [Finding(Level.OK, "the brokers' limits allow these timeouts")]

    def permissions(self) -> Iterator[Finding]:
        missing = list(missing_permissions(self._access, self._settings))
        for permission in missing:
            yield Finding(Level.FAULT, f"grant this Kafka user {permission}")
        if any(topic.operations is None for topic in self._topics.values()):
            yield Finding(Level.SKIPPED, "the cluster does not say what is allowed on each topic")
        elif not missing:
            yield Finding(Level.OK, "this user may use the topics, the group and transactions")

    def topics(self) -> Iterator[Iterator[Finding]]:
        """A check for each topic."""
        settings, widths = self._settings, []
        for name, stream in settings.streams.items():
            for topic in stream.topics:
                yield self._input(topic, stream.partitions)
            widths += [self.partitions.get(t, stream.partitions) or 0 for t in stream.topics]
            count = self.partitions.get(stream.topic, stream.partitions)
            yield self._own(settings.state_topic(name), count, topology.STATE, name)
            yield self._own(settings.repartition_topic(name), count, topology.REPARTITION, name)
        for topic in settings.output_topics:
            yield self._own(topic, max(widths) or None, {})

    def leftovers(self) -> Iterator[Finding]:
        settings = self._settings
        for name in topology.former_streams(self.admin, settings):
            yield Finding(
                Level.WARNING,
                f"the settings have no stream {name!r}, but its models are still stored. If it is "
                f"gone for good, delete {settings.state_topic(name)!r} and "
                f"{settings.repartition_topic(name)!r}",
            )

    def workers(self) -> Iterator[Finding]:
        settings = self._settings
        if not self._access.may_join(settings.name):
            yield Finding(Level.SKIPPED, "this user may not read the group")
            return
        members, found = self.admin.group_members(settings.name), []
        for name in settings.streams:
            try:
                Agreement(settings.only(name)).require("", members)
            except DriftlineError as error:
                found.append(Finding(Level.FAULT, str(error)))
        if silent := sum(not member.claim for member in members):
            text = (
                f"the settings of {counted(silent, 'member')} of the group are unknown. If it is "
                "rebalancing, check again. If other consumers use it, choose another `name`"
            )
            found.append(Finding(Level.WARNING, text))
        for member in members if settings.worker_name else ():
            # One on this machine is the worker that these settings are for, as in its own pod.
            if member.instance_id == settings.worker_name and not _is_local(member.address):
                text = f"{member.address} runs {settings.worker_name!r}, and a second would end it"
                found.append(Finding(Level.WARNING, f"{text}. Give each its own `worker_name`"))
        running = f"{len(members)} running, with no conflicting setting" if members else "none runs"
        yield from found or [Finding(Level.OK, running)]

    def _input(self, topic: str, partitions: int | None) -> Iterator[Finding]:
        if topic in self.partitions:
            yield self._described(topic)
        elif (finding := self._absent(topic, partitions, {})).level is not Level.OK:
            yield finding
        else:
            others = set(self.admin.topics()) - self._topics.keys()
            others = {each for each in others if not each.startswith(f"{self._settings.name}.")}
            similar = difflib.get_close_matches(topic, others, n=1, cutoff=0.8)
            advice = f"Did you mean {similar[0]!r}?" if similar else "Check its spelling"
            is_meant = partitions and not similar
            yield (
                finding if is_meant else Finding(Level.WARNING, f"{finding.text}, empty. {advice}")
            )

    def _own(
        self, topic: str, partitions: int | None, required: dict[str, str], stream: str = ""
    ) -> Iterator[Finding]:
        if topic not in self.partitions:
            yield self._absent(topic, partitions, required)
            return
        found = list(self._configuration(topic, required))
        try:
            if stream and partitions:
                counts = partitions, self.partitions[topic]
                topology.require_equal_counts(self._settings, stream, *counts)
        except DriftlineError as error:
            found.append(Finding(Level.FAULT, str(error)))
        yield from found or [self._described(topic)]

    def _configuration(self, topic: str, required: dict[str, str]) -> Iterator[Finding]:
        replicas, brokers = self._topics[topic].replicas, self._access.brokers()
        if replicas < (safe := min(brokers, _SAFE_REPLICAS)):
            text = f"{topic!r} has {counted(replicas, 'replica')} on a cluster of {brokers} brokers"
            yield Finding(
                Level.WARNING, f"{text}. Give it {safe} with kafka-reassign-partitions.sh"
            )
        if not (configs := self.admin.topic_configs(topic)):
            yield Finding(Level.SKIPPED, f"the configuration of {topic!r} needs DescribeConfigs")
            return
        for key, value in required.items():
            try:
                topology.require_configs(self.admin, topic, {key: value})
            except DriftlineError as error:
                yield Finding(Level.FAULT, str(error))
        if (most := int(configs.get("max.message.bytes") or _LARGEST_BATCH)) < _LARGEST_BATCH:
            text = f"{topic!r} has max.message.bytes={most}, less than a worker sends at once"
            yield Finding(Level.FAULT, f"{text}. Set it to {_LARGEST_BATCH} or more")
        in_sync = int(configs.get("min.insync.replicas") or 1)
        text = f"{topic!r} has min.insync.replicas={in_sync} and {counted(replicas, 'replica')}"
        if in_sync > replicas:
            yield Finding(Level.WARNING, f"{text}, so a broker may refuse every write. Lower it")
        elif in_sync == 1 and replicas >= _SAFE_REPLICAS:
            yield Finding(Level.WARNING, f"{text}, so one broker can lose a commit. Set it to 2")

    def _absent(self, topic: str, partitions: int | None, configs: dict[str, str]) -> Finding:
        if self.denies("Describe", topic):
            return Finding(Level.SKIPPED, f"{topic!r} is hidden from this user")
        try:
            self.admin.rehearse_creation(topic, partitions, configs)
        except DriftlineError as error:
            return Finding(Level.FAULT, str(error))
        return Finding(Level.OK, f"{topic!r} is missing, and a worker will create it")

    def _described(self, topic: str) -> Finding:
        partitions = counted(self.partitions[topic], "partition")
        replicas = counted(self._topics[topic].replicas, "replica")
        return Finding(Level.OK, f"{topic!r} has {partitions} and {replicas}")


def _is_local(address: str) -> bool:
    """Only an address of this machine can be bound."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True
