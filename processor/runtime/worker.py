"""The processor: sessions one after another, until it is stopped."""

import gc
import logging
import threading
import time
from typing import final

from kafka import errors

from processor.engine import Engine
from processor.runtime import clients
from processor.runtime.membership import namesake_error, new_worker_id
from processor.runtime.session import Session
from processor.runtime.status import Phase, Status
from processor.runtime.topology import Topology, prepare_topics
from processor.settings import Settings
from producers.connection import UnreachableError
from producers.errors import DriftlineError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5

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

    def __init__(self, settings: Settings) -> None:
        self.status = Status(settings.streams)
        self._settings = settings
        self._id = new_worker_id(settings)
        self._stopping = threading.Event()

    def run(self, until_idle: bool = False) -> None:
        """Work until `stop` or, with `until_idle`, until the whole group has caught up.

        A broker that cannot be reached at the start is an error. A later outage is waited out.
        """
        topology = self._prepare()
        engine = Engine(self._settings, partitions=topology.stream_partitions)
        engine.warm_up()  # The group would wait for a member that compiles.
        _calm_garbage_collector()
        while not self._stopping.is_set():
            try:
                with clients.open_admin(self._settings.kafka) as admin:
                    session = Session(
                        engine, topology, admin, self._id, self.status, self._stopping
                    )
                    session.run(until_idle)
            except UnreachableError as error:
                self.status.lose_broker(str(error))
            except errors.KafkaError as error:
                self._recover_from(error)
            self.status.phase = Phase.JOINING
            self.status.alive_at = time.monotonic()
            self._stopping.wait(_RETRY_SECONDS)
        log.info("Stopped.")

    def stop(self) -> None:
        """Finish the transaction under way and leave the group. Any thread may call it."""
        self._stopping.set()

    def _prepare(self) -> Topology:
        with clients.explaining_errors(), clients.open_admin(self._settings.kafka) as admin:
            return prepare_topics(admin, self._settings)

    def _recover_from(self, error: errors.KafkaError) -> None:
        if isinstance(error, errors.FencedInstanceIdError):
            raise namesake_error(self._settings) from error
        for name, remedy in _REMEDIES.items():
            if name in str(error):
                raise DriftlineError(f"Kafka refused: {error}. {remedy}.") from error
        self.status.failures.inc()
        if self.status.broker_is_reachable:
            log.warning("Going back to the last commit after: %s", error)


def _calm_garbage_collector() -> None:
    """A poll makes thousands of objects that all die together, so frequent sweeps find nothing."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
