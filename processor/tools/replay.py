"""Lines of text as input records, for running the engine with no broker."""

from collections.abc import Iterator
from io import BufferedIOBase

from processor.codecs.json import decode_leniently
from processor.engine import Record
from processor.refusals import RefusalError

_READ_BYTES = 2**20


def polls(source: BufferedIOBase, topic: str) -> Iterator[list[Record]]:
    """Records from `JSON`, `KEY<TAB>JSON` or `MILLIS<TAB>KEY<TAB>JSON` lines, as they arrive."""
    offset = timestamp = 0
    for lines in _arrived_lines(source):
        records = []
        for line in filter(bytes.strip, lines):
            timestamp, key, value = _split(line, timestamp)
            records.append(Record(topic, 0, offset, timestamp, key or None, value))
            offset += 1
        yield records


def _arrived_lines(source: BufferedIOBase) -> Iterator[list[bytes]]:
    # Taking only what is there answers a typed line at once, and still reads a file in bulk.
    unfinished = bytearray()
    while chunk := source.read1(_READ_BYTES):
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            yield (bytes(unfinished) + chunk[:end]).splitlines()
            unfinished.clear()
        unfinished += chunk[end:]
    yield [bytes(unfinished)]


def _split(line: bytes, last_timestamp: int) -> tuple[int, bytes, bytes]:
    line = line.removeprefix(b"\xef\xbb\xbf")
    first, *rest = line.split(b"\t", 2)
    if not rest or (first.lstrip().startswith((b"{", b"[")) and _is_json(line)):
        return last_timestamp, b"", line
    if len(rest) == 2 and first.isdigit() and len(first) < 19:
        return int(first), rest[0], rest[1]
    return last_timestamp, first, b"\t".join(rest)


def _is_json(line: bytes) -> bool:
    """A value may hold tabs of its own, and a key may look like the start of one."""
    try:
        decode_leniently(line)
    except RefusalError:
        return False
    return True
