"""The errors that Driftline raises. None of the Kafka client's own gets past the transport."""


class DriftlineError(Exception):
    """A mistake in input, settings or surroundings. The message names the cause and the remedy."""


class UnreachableError(DriftlineError):
    """No broker could be reached or signed in to."""


class DeliveryError(DriftlineError):
    """Kafka did not confirm a message."""


class UndecodableError(DriftlineError):
    """A partition holds a batch of records that the client cannot take apart."""


class TransportError(DriftlineError):
    """A request failed or got no answer. `reason` holds the name of Kafka's error, if any."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Kafka did not complete a request: {reason}")
        self.reason = reason


class OffsetOutOfRangeError(TransportError):
    """A consumer's position is no longer in its partition."""


class UnknownTopicError(TransportError):
    """The broker does not know a topic or partition."""


class FencedInstanceError(TransportError):
    """Another member of the group has taken this one's instance id."""


class RegistryUnavailableError(DriftlineError):
    """The schema registry gave no usable answer. That says nothing against any record."""
