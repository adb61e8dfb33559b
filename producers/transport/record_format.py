"""The records inside a batch of Kafka's message format 2, read and written many at a time.

The client does this too, but with several objects and a dozen calls for each record, which cost as
much as learning from it. Batches, their checksums and their compression are left to the client.

    length, attributes, timestamp delta, offset delta, key, value, count of headers, headers

Each number is a zigzag varint, and bytes follow their length, which is -1 for null.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from kafka.errors import CorruptRecordError
from kafka.record.util import decode_varint, encode_varint

from producers.records import Headers, Output, Record, TopicPartition

_NULL = b"\1"


def read(
    data: bytes,
    count: int,
    place: TopicPartition,
    base_offset: int,
    base_time: int,
    has_own_times: bool,
) -> Iterator[Record]:
    """Without `has_own_times`, the broker has stamped them all with the `base_time`."""
    (topic, partition), new, at = place, tuple.__new__, 0
    for _ in range(count):
        length, at = decode_varint(data, at)
        end = at + length
        time, at = decode_varint(data, at + 1)
        offset, at = decode_varint(data, at)
        size, at = decode_varint(data, at)
        key = None if size < 0 else data[at : (at := at + size)]
        size, at = decode_varint(data, at)
        value = None if size < 0 else data[at : (at := at + size)]
        headers, at = _read_headers(data, at) if data[at] else ((), at + 1)
        if at != end:
            raise CorruptRecordError(f"a record is not {length} bytes long, as it says")
        time = base_time + time if has_own_times else base_time
        yield new(Record, (topic, partition, base_offset + offset, time, key, value, headers))
    if at != len(data):
        raise CorruptRecordError("a batch does not end with its last record")


def write(
    outputs: Iterator[Output], first_offset: int, time_delta: int, room: int
) -> tuple[bytes, int, Output | None]:
    """Those that fit in so many bytes, their count, and the first that did not fit."""
    start, offset, left_over = b"\0" + _varint(time_delta), first_offset, None
    pieces: list[bytes] = []
    for output in outputs:
        _, _, key, value, headers = output
        fields = (
            start,
            _varint(offset),
            _NULL if key is None else _varint(len(key)) + key,
            _NULL if value is None else _varint(len(value)),
            value or b"",
            _written_headers(headers) if headers else b"\0",
        )
        length = _varint(len(body := b"".join(fields)))
        if (room := room - len(length) - len(body)) < 0:
            left_over = output
            break
        pieces += length, body
        offset += 1
    return b"".join(pieces), offset - first_offset, left_over


def _read_headers(data: bytes, at: int) -> tuple[Headers, int]:
    (count, at), headers = decode_varint(data, at), list[Any]()
    for _ in range(count):
        size, at = decode_varint(data, at)
        if size < 0:
            raise CorruptRecordError("a header has no name")
        name = data[at : (at := at + size)].decode()
        size, at = decode_varint(data, at)
        headers.append((name, None if size < 0 else data[at : (at := at + size)]))
    return headers, at


def _written_headers(headers: Headers) -> bytes:
    fields = (each for name, value in headers for each in (name.encode(), value))
    sized = (_NULL if each is None else _varint(len(each)) + each for each in fields)
    return _varint(len(headers)) + b"".join(sized)


@lru_cache(maxsize=2**15)
def _varint(number: int) -> bytes:
    encode_varint(number, (written := bytearray()).append)
    return bytes(written)
