"""Every line that knows kafka-python. Plain values come out, and the errors of `producers.errors`.

kafka-python 3.0.13 is not exactly-once as it comes. Each defence against one of its faults stands
where it applies, in a comment that starts with "Client fault". A second client library would need
the classes named here, and nothing else.
"""

from producers.transport.access import Access
from producers.transport.admin import Admin, GroupMember
from producers.transport.assignor import linked
from producers.transport.consumers import Consumer, GroupConsumer
from producers.transport.writers import Sender, TransactionWriter, partition_of

__all__ = [
    "Access",
    "Admin",
    "Consumer",
    "GroupConsumer",
    "GroupMember",
    "Sender",
    "TransactionWriter",
    "linked",
    "partition_of",
]
