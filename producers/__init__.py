"""What goes into Driftline: messages, a client, synthetic streams and table files."""

from producers.client import Producer
from producers.connection import Connection
from producers.errors import DeliveryError, DriftlineError

__all__ = ["Connection", "DeliveryError", "DriftlineError", "Producer"]
