"""The processor's logic, with no Kafka and no wall clock: records in, records and changes out."""

from processor.engine.engine import Engine
from processor.engine.statistics import Statistics
from producers.records import Output, Record

__all__ = ["Engine", "Output", "Record", "Statistics"]
