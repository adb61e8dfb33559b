"""The entries of a state partition, and the Kafka records that carry them.

| record key        | entry                                               |
|-------------------|-----------------------------------------------------|
| `progress`        | the input offsets and clocks of this partition      |
| `model`           | the model of a shared stream                        |
| `model/KEY`       | the model of one key                                |
| `event/[KEY,ID]`  | an event that waits, or waited, for its label       |
| `part/N/NAME`     | a piece of the entry NAME, when it is too large     |

An entry is a line of JSON, which gives the format, and then any bytes. The pieces of a large one
are written before its own record, which counts them, and in the same transaction. So a reader
that has reached the end of a compacted topic has met the right pieces just before that record.
"""

import zlib
from collections.abc import Iterator
from typing import Any

import orjson

from processor.refusals import MAX_RECORD_BYTES
from producers.errors import DriftlineError

FORMAT = 1
PROGRESS, MODEL, EVENT, _PART = b"progress", b"model", b"event", b"part"
_IN_PARTS = b'{"parts":'

# What reading damaged bytes can raise.
DAMAGE = (DriftlineError, ValueError, LookupError, TypeError, AttributeError)


def model_name(key: str | None) -> bytes:
    return MODEL if key is None else b"model/" + key.encode()


def model_key(name: bytes) -> str | None:
    return name.partition(b"/")[2].decode() or None


def kind(name: bytes) -> bytes:
    return name.partition(b"/")[0]


def name_of(record_key: bytes) -> bytes:
    """The entry that a record holds, whole or in part."""
    return record_key.split(b"/", 2)[-1] if kind(record_key) == _PART else record_key


def holds_progress(record_key: bytes | None) -> bool:
    """Whether a reset leaves this record in place."""
    return record_key == PROGRESS


def progress(
    offsets: dict[str, int], clocks: dict[int, int], first_record: tuple[int, int] | None = None
) -> bytes:
    return pack({"offsets": offsets, "clocks": list(clocks.items()), "first_record": first_record})


def pack(facts: dict[str, Any], *body: Any) -> bytes:
    return b"".join((orjson.dumps({"format": FORMAT, **facts}), b"\n", *body))


def unpack(entry: bytes) -> tuple[dict[str, Any], memoryview]:
    if entry.startswith(_IN_PARTS):
        raise ValueError("some of its parts are missing or damaged")
    end = entry.find(b"\n")
    if not entry.startswith(b'{"format":') or end < 0:
        raise ValueError("it is not a Driftline snapshot")
    facts = orjson.loads(entry[:end])
    check_format(facts["format"])
    return facts, memoryview(entry)[end + 1 :]


def check_format(found: Any) -> None:
    if found != FORMAT:
        raise ValueError(f"it has format {found}, which needs a newer Driftline")


class Chunker:
    """Turns entries into records and back, for one partition."""

    def __init__(self) -> None:
        self._pieces: dict[bytes, bytes] = {}
        self._part_counts: dict[bytes, int] = {}  # so that parts no longer needed get tombstones

    def split(self, name: bytes, entry: bytes | None) -> Iterator[tuple[bytes, bytes | None]]:
        """The records that store an entry or, given None, delete it."""
        stale, count = self._part_counts.pop(name, 0), 0
        if entry is not None and len(entry) > MAX_RECORD_BYTES:
            for count, start in enumerate(range(0, len(entry), MAX_RECORD_BYTES), start=1):
                yield _part_name(count, name), entry[start : start + MAX_RECORD_BYTES]
            self._part_counts[name] = count
            entry = orjson.dumps({"parts": count, "crc32": zlib.crc32(entry)})
        yield name, entry
        for number in range(count + 1, stale + 1):
            yield _part_name(number, name), None

    def join(self, key: bytes, value: bytes | None) -> tuple[bytes, bytes | None] | None:
        """The name and entry that this record completes, if any. `unpack` refuses a broken one."""
        if kind(key) == _PART:
            if value is None:
                self._pieces.pop(key, None)
            else:
                self._pieces[key] = value
            return None
        self._part_counts.pop(key, None)
        if value is None or not value.startswith(_IN_PARTS):
            return key, value
        try:
            manifest = orjson.loads(value)
            count = self._part_counts[key] = manifest["parts"]
            entry = b"".join(self._pieces.pop(_part_name(n, key)) for n in range(1, count + 1))
            return key, entry if zlib.crc32(entry) == manifest["crc32"] else value
        except DAMAGE:
            return key, value


def _part_name(number: int, name: bytes) -> bytes:
    return b"part/%d/%b" % (number, name)
