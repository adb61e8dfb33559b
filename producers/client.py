"""A client for custom producers."""

import logging
from contextlib import closing
from typing import Self, final

from producers.connection import Connection
from producers.errors import DeliveryError, TransportError
from producers.messages import Message, encode

_log = logging.getLogger(__name__)

_MAX_MESSAGE_BYTES = 1_000_000


@final
class Producer:
    """Sends messages to one topic, which it creates if need be.

    Sending is asynchronous. A message that Kafka does not confirm within `timeout` seconds raises
    `DeliveryError` from a later `send`, from `flush`, or at the end of the `with` block.
    Without a `connection`, the `DRIFTLINE_KAFKA__*` environment variables describe it.
    """

    def __init__(
        self,
        topic: str,
        connection: Connection | None = None,
        *,
        partitions: int | None = None,
        timeout: float = 120.0,
    ) -> None:
        from producers.transport import Admin, Sender  # Not before: the client is slow to load.

        connection = connection or Connection.from_environment()
        with closing(Admin(connection)) as admin:
            try:
                if not admin.partition_counts([topic]):
                    admin.ensure_topic(topic, partitions)
                    _log.warning("created the topic %r, which did not exist", topic)
            except TransportError as error:
                failure = f"cannot look up or create the topic {topic!r}: {error.reason}"
                raise DeliveryError(failure) from error
        self._sender = Sender(connection, topic, timeout)

    @property
    def confirmed(self) -> int:
        """How many messages are known to have arrived."""
        return self._sender.confirmed

    def send(self, message: Message | bytes, key: str | bytes | None = None) -> None:
        """Queue a batch (`{"X": rows, "y": labels}`), a named event, or a list of named events.

        Messages of one key keep their order, and so do all messages without a key. Bytes are
        sent as they are.
        """
        value = message if isinstance(message, bytes) else encode(message)
        if len(value) > _MAX_MESSAGE_BYTES:
            raise DeliveryError(
                f"a message of {len(value):,} bytes is more than Kafka takes by default "
                f"({_MAX_MESSAGE_BYTES:,}). Send fewer rows at a time"
            )
        # Partition 0 is also where a shared model lives, so nothing has to be forwarded.
        encoded_key = key if isinstance(key, bytes | None) else str(key).encode()
        self._sender.send(value, encoded_key, 0 if key is None else None)

    def flush(self) -> None:
        """Wait until Kafka has confirmed every message."""
        self._sender.flush()

    def close(self) -> None:
        """Flush and disconnect."""
        self._sender.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
