"""Lines of text as input records, for running the engine with no broker.

    [MILLIS<TAB>][KEY<TAB>][label:]JSON
    [MILLIS<TAB>][KEY<TAB>][label:]base64:BYTES

A key is its text, unless the `key_format` is one of the registry's. Then it is `base64:` too.
"""

import base64
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase

from processor.codecs.json import decode_leniently
from processor.codecs.keys import KEY_FORMATS, String, WholeNumber
from processor.refusals import RefusalError, quoted
from processor.settings import StreamSettings
from producers import DriftlineError
from producers.records import Record

BINARY, LABEL = b"base64:", b"label:"

_READ_BYTES = 2**20


def polls(source: BufferedIOBase, stream: StreamSettings) -> Iterator[list[Record]]:
    """The records of the lines, as they arrive. Each topic has offsets of its own."""
    offsets, timestamp, key_format = Counter[str](), 0, KEY_FORMATS[stream.key_format]
    for lines in _arrived_lines(source):
        records = []
        for line in filter(bytes.strip, lines):
            timestamp, key, value = _split(line, timestamp)
            topic = stream.label_topic if value.startswith(LABEL) else stream.topic
            if topic is None:
                raise DriftlineError("a line starts with label:, which needs a `label_topic`")
            if key_format is not String:
                key = _key(key, key_format)
            value = _bytes(value.removeprefix(LABEL))
            records.append(Record(topic, 0, offsets[topic], timestamp, key or None, value))
            offsets[topic] += 1
        yield records


def _key(text: bytes, key_format: type) -> bytes:
    if issubclass(key_format, WholeNumber) and re.fullmatch(rb"-?\d{1,19}", text):
        with suppress(OverflowError):
            return int(text).to_bytes(key_format.size, signed=True)
    return _bytes(text)


def _bytes(text: bytes) -> bytes:
    if not text.startswith(BINARY):
        return text
    try:
        return base64.b64decode(text.removeprefix(BINARY).strip(), validate=True)
    except ValueError:
        raise DriftlineError(f"{quoted(text.decode(errors='replace'))} is not base64") from None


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
