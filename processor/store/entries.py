"""The entries of a state partition, and the Kafka records that carry them.

An entry's name is its record's key: `KIND`, or `KIND/ITEM` where there are many of the kind. Its
value is a line of JSON, which gives the format, and then any bytes.

An entry too large for a record goes in pieces named `part/N/NAME`. They are written before its own
record, which counts them, and in the same transaction. So a reader that has reached the end of a
compacted topic has met the right pieces just before that record.
"""

import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from processor.refusals import MAX_RECORD_BYTES
from producers.errors import DriftlineError

FORMAT = 3
_PART, _IN_PARTS = b"part", b'{"parts":'

# What reading damaged bytes can raise.
DAMAGE = (DriftlineError, ValueError, LookupError, TypeError, AttributeError)


class Entry(NamedTuple):
    format: int
    facts: dict[str, Any]
    body: memoryview


def name_of(kind: bytes, item: bytes) -> bytes:
    return b"%b/%b" % (kind, item) if item else kind


def split_name(record_key: bytes) -> tuple[bytes, bytes]:
    """The kind and item of the entry that a record holds, whole or in part."""
    kind, _, item = record_key.partition(b"/")
    return split_name(item.partition(b"/")[2]) if kind == _PART else (kind, item)


def pack(facts: dict[str, Any], *body: Any) -> bytes:
    return b"".join((orjson.dumps({"format": FORMAT, **facts}), b"\n", *body))


def unpack(entry: bytes) -> Entry:
    if entry.startswith(_IN_PARTS):
        raise ValueError("some of its parts are missing or damaged")
    end = entry.find(b"\n")
    if not entry.startswith(b'{"format":') or end < 0:
        raise ValueError("it is not a Driftline snapshot")
    facts = orjson.loads(entry[:end])
    return Entry(known_format(facts["format"]), facts, memoryview(entry)[end + 1 :])


def known_format(found: Any) -> int:
    if found not in range(1, FORMAT + 1):
        raise ValueError(f"it has format {found}, which needs a newer Driftline")
    return found


class Chunker:
    """Turns entries into records and back, for one partition."""

    def __init__(self, part_counts: dict[bytes, int]) -> None:
        self._pieces: dict[bytes, bytes] = {}
        self.part_counts = part_counts  # by name, so that parts no longer needed get tombstones

    @property
    def awaits_parts(self) -> bool:
        return bool(self._pieces)

    def split(self, name: bytes, entry: bytes | None) -> Iterator[tuple[bytes, bytes | None]]:
        """The records that store an entry or, given None, delete it."""
        stale, count = self.part_counts.pop(name, 0), 0
        if entry is not None and len(entry) > MAX_RECORD_BYTES:
            for count, start in enumerate(range(0, len(entry), MAX_RECORD_BYTES), start=1):
                yield _part_name(count, name), entry[start : start + MAX_RECORD_BYTES]
            self.part_counts[name] = count
            entry = orjson.dumps({"parts": count, "crc32": zlib.crc32(entry)})
        yield name, entry
        for number in range(count + 1, stale + 1):
            yield _part_name(number, name), None

    def join(self, key: bytes, value: bytes | None) -> tuple[bytes, bytes | None] | None:
        """The name and entry that this record completes, if any. `unpack` refuses a broken one."""
        if key.startswith(_PART + b"/"):
            if value is None:
                self._pieces.pop(key, None)
            else:
                self._pieces[key] = value
            return None
        self.part_counts.pop(key, None)
        if value is None or not value.startswith(_IN_PARTS):
            return key, value
        try:
            manifest = orjson.loads(value)
            count = self.part_counts[key] = manifest["parts"]
            entry = b"".join(self._pieces.pop(_part_name(n, key)) for n in range(1, count + 1))
            return key, entry if zlib.crc32(entry) == manifest["crc32"] else value
        except DAMAGE:
            return key, value


def _part_name(number: int, name: bytes) -> bytes:
    return b"part/%d/%b" % (number, name)
