"""The worker: its group, its transactions and its restores, all through `producers.transport`."""

from processor.runtime.reader import TopicReader

__all__ = ["TopicReader"]
