"""The only part of the processor that touches the Kafka client.

kafka-python 3.0.13 is not exactly-once as it comes. Each defence against one of its faults stands
where it applies, in a comment that starts with "Client fault".
"""

from processor.runtime.reader import TopicReader

__all__ = ["TopicReader"]
