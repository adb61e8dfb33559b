"""The processor: sessions one after another, until it is stopped."""

import logging
import secrets
import threading
import time
from contextlib import closing, suppress
from typing import final

from processor import compute
from processor.engine import Engine
from processor.settings import Settings
from processor.store.disk import DamagedStoreError
from processor.topics.permissions import missing_permissions
from processor.topics.registry import Registry
from processor.topics.topology import TopicsChangedError, Topology, former_streams, prepare_topics
from processor.worker.agreement import Agreement
from processor.worker.namesake import name_stays_taken
from processor.worker.pacing import Pacing, Timeouts, TransactionTimeout
from processor.worker.session import Session, WorkerContext
from processor.worker.status import Phase, Status
from producers import errors
from producers.transport import Access, Admin

log = logging.getLogger(__name__)

# Trying again would not help with these. The client often passes on no more than an error's name.
_REMEDIES = {
    "AuthorizationFailed": "Grant this Kafka user the permissions that `driftline check` names",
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
        self._registry = Registry(settings)

    def run(self, until_idle: bool = False) -> None:
        """Work until `stop` or, with `until_idle`, until the whole group has caught up.

        A broker that cannot be reached at the start is an error. A later outage is waited out.
        """
        settings = self._settings
        # Settings that the engine refuses must leave no topic behind.
        Engine(settings, partitions=dict.fromkeys(settings.streams, 1))
        first = self._prepare_topics()
        counts = {name: first.partitions[stream.topic] for name, stream in settings.streams.items()}
        engine = Engine(
            settings, counts, self._registry.schemas, retries_orphans=True, has_changelog=True
        )
        engine.warm_up()  # The group would wait for a member that compiles.
        own = self.id, engine, self._registry, Agreement(settings), self.status, self.stopping
        timeout = TransactionTimeout(settings.transaction_timeout, self.pacing, self.timeouts)
        context = WorkerContext(*own, self.pacing, self.timeouts, timeout)
        with compute.working_in_bulk():
            self._run_sessions(context, first, until_idle)
        log.info("Stopped.")

    def _run_sessions(self, context: WorkerContext, first: Topology, until_idle: bool) -> None:
        settings = self._settings
        topology: Topology | None = first
        while not self.stopping.is_set():
            try:
                with closing(Admin(settings.kafka)) as admin:
                    topology = topology or first.again(admin)
                    Session(context, topology, admin).run(until_idle)
            except TopicsChangedError as news:
                log.info("%s", news)
                topology = None
            except DamagedStoreError as error:
                self.status.failures.inc()
                log.warning("Restoring from the state topic, since %s.", error)
            except errors.UnreachableError as error:
                self.status.lose_broker(str(error))
            except errors.FencedInstanceError:
                self._yield_to_any_namesake()
            except errors.TransportError as error:
                self._recover_from(error)
            self._pause()

    def stop(self) -> None:
        """Finish the transaction under way and leave the group. Any thread may call it."""
        self.stopping.set()

    def _prepare_topics(self) -> Topology:
        """A cluster that answers may still be electing a leader."""
        deadline = time.monotonic() + self.timeouts.join
        while True:
            try:
                with closing(Admin(self._settings.kafka)) as admin:
                    _mention_missing_permissions(self._settings)
                    _mention_former_streams(admin, self._settings)
                    return prepare_topics(admin, self._settings)
            except errors.TransportError as error:
                self._recover_from(error)
                if time.monotonic() > deadline or self.stopping.wait(self.timeouts.retry_after):
                    raise

    def _pause(self) -> bool:
        """Between sessions. Says whether the worker is to stop."""
        self.status.phase = Phase.JOINING
        self.status.alive_at = time.monotonic()
        return self.stopping.wait(self.timeouts.retry_after)

    def _yield_to_any_namesake(self) -> None:
        """Two members of one name would fence each other without end, so the earlier one stops."""
        name = self._settings.worker_name
        self.status.failures.inc()
        log.warning("Another member has joined as %r. Waiting to see whether it stays.", name)
        if name_stays_taken(self._settings, self._pause):
            raise errors.DriftlineError(
                f"another worker of {self._settings.name!r} has taken the name {name!r}. "
                "Give each running worker its own `worker_name`, or give them none."
            )

    def _recover_from(self, error: errors.TransportError) -> None:
        for name, remedy in _REMEDIES.items():
            if name in error.reason:
                raise errors.DriftlineError(f"Kafka refused: {error.reason}. {remedy}.") from error
        self.status.failures.inc()
        if self.status.broker_is_reachable:
            log.warning("Going back to the last commit after: %s", error.reason)


def _mention_missing_permissions(settings: Settings) -> None:
    with closing(Access(settings.kafka)) as access, suppress(errors.TransportError):
        for permission in missing_permissions(access, settings):
            log.warning("This Kafka user lacks %s.", permission)


def _mention_former_streams(admin: Admin, settings: Settings) -> None:
    for stream in former_streams(admin, settings):
        log.warning(
            "The settings have no stream %r, but its models are still stored. If it is gone for "
            "good, delete the topics %r and %r.",
            *(stream, settings.state_topic(stream), settings.repartition_topic(stream)),
        )
