"""A real single-node Apache Kafka for machines without Docker."""

from processor.http.server import free_port
from processor.tools.broker.jars import BrokerUnavailableError
from processor.tools.broker.local import LocalBroker

__all__ = ["BrokerUnavailableError", "LocalBroker", "free_port"]
