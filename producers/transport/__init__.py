"""Every line that knows kafka-python."""

from functools import lru_cache

from kafka.partitioner import murmur2


def partition_of(key: bytes, partitions: int) -> int:
    """Where Java's partitioner would put this key."""
    return 0 if partitions == 1 else _hash(key) % partitions


@lru_cache(maxsize=2**17)
def _hash(key: bytes) -> int:
    return murmur2(key) & 0x7FFFFFFF
