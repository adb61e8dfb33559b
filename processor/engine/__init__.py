"""The processor's logic, with no I/O: records in, records and snapshots out."""

from processor.engine.emitter import Statistics
from processor.engine.engine import Engine
from processor.engine.shard import Shard
from producers.records import Output, Record

__all__ = ["Engine", "Output", "Record", "Shard", "Statistics"]
