"""Taking a record to the partition where its model lives."""

import zlib

import orjson

from processor.refusals import MAX_RECORD_BYTES, Reason, RefusalError
from producers.records import Output, Record
from producers.transport import partition_of

_ORIGIN = "driftline-origin"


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
