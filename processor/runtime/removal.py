"""For an application that is only visiting a broker."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kafka.errors import KafkaError

from processor.runtime import clients
from processor.settings import Settings

log = logging.getLogger(__name__)


@contextmanager
def topics_removed_after(settings: Settings) -> Iterator[None]:
    """After the block, delete the application's group and every topic named `NAME.…`."""
    with clients.open_admin(settings.kafka) as admin:
        try:
            yield
        finally:
            try:
                own = [t for t in admin.list_topics() if t.startswith(f"{settings.name}.")]
                admin.delete_topics(own)
            except KafkaError as error:
                log.error("Could not delete the topics %s.*: %s", settings.name, error)
            with suppress(KafkaError):  # Kafka forgets a group by itself in time.
                admin.delete_groups([settings.name])
