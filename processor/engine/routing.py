"""Which model a record is for, and taking it to the partition where that model lives.

A model's *home* is the partition that Java's partitioner gives its key, or 0 for a shared model.
A record that arrived elsewhere is forwarded there through the stream's repartition topic.
"""

import zlib
from typing import Any

import orjson

from processor.refusals import MAX_KEY_BYTES, MAX_RECORD_BYTES, Reason, RefusalError, identifier
from producers.records import Output, Record
from producers.transport import partition_of

_ORIGIN = "driftline-origin"


def kafka_key(key: bytes | None) -> str:
    if not key:
        raise RefusalError(Reason.INVALID_KEY, "this stream is keyed, and the record has no key")
    if len(key) > MAX_KEY_BYTES:
        raise RefusalError(Reason.INVALID_KEY, f"the key is longer than {MAX_KEY_BYTES:,} bytes")
    try:
        return key.decode()
    except UnicodeDecodeError:
        raise RefusalError(Reason.INVALID_KEY, "the key is not UTF-8 text") from None


def field_key(events: list[dict[str, Any]], field: str) -> str:
    keys = {identifier(event.get(field), field, Reason.INVALID_KEY) for event in events}
    if len(keys) > 1:
        detail = f"the events have {len(keys)} values of {field!r}; send one message for each"
        raise RefusalError(Reason.MIXED_KEYS, detail)
    return keys.pop()


def home(key: str | None, partitions: int) -> int:
    return 0 if key is None else partition_of(key.encode(), partitions)


def forward(record: Record, key: str | None, topic: str, partition: int) -> Output:
    # A value that the user's producer compressed can be larger than a broker would take plain.
    value = record.value or b""
    deflated = len(value) > MAX_RECORD_BYTES
    if deflated and len(value := zlib.compress(value)) > MAX_RECORD_BYTES:
        detail = f"even compressed it is over {MAX_RECORD_BYTES:,} bytes, too large to forward"
        raise RefusalError(Reason.TOO_LARGE, detail)
    origin = orjson.dumps(
        [record.topic, record.partition, record.offset, record.timestamp, deflated]
    )
    return Output(topic, partition, key.encode() if key else None, value, [(_ORIGIN, origin)])


def original(record: Record) -> Record:
    """The user's record inside a forwarded one. One that Driftline did not write is its own."""
    try:
        topic, partition, offset, timestamp, deflated = orjson.loads(dict(record.headers)[_ORIGIN])
        value = zlib.decompress(record.value or b"") if deflated else record.value
        return Record(str(topic), int(partition), int(offset), int(timestamp), record.key, value)
    except (KeyError, TypeError, ValueError, zlib.error):
        return record
