"""The second stage: taking each record to the partition that has its model.

That is the partition that Java's partitioner gives the model's key, or 0 for a shared model. A
record that arrived elsewhere goes straight there if the same worker has both partitions, and else
is *forwarded* through the stream's repartition topic. A stream with a label topic has all its
models in partition 0, where a label can find its event by the id alone.
"""

import zlib
from collections.abc import Callable, Container
from functools import cache
from typing import final

import orjson

from processor.codecs.schemas import VALUE_HEADER
from processor.engine.batch import Batch, Refused
from processor.messages.decoder import SKIPPED
from processor.refusals import MAX_RECORD_BYTES, Reason, RefusalError
from processor.settings import StreamSettings
from producers.records import Output, Record

_ORIGIN = "driftline-origin"
_REDRIVEN = ("driftline-redriven", b"1")
RETRY = "driftline-orphan"


@final
class Route:
    def __init__(self, topic: str, partitions: int, held: Container[int]) -> None:
        """`topic` is the repartition topic, and `held` has the partitions that are open here."""
        self._topic, self._partitions, self._held = topic, partitions, held

    def __call__(self, batch: Batch) -> Batch:
        if self._partitions == 1 and not any(batch.readers):
            return batch
        batch.owners = list(batch.readers)
        for at, (key, message) in enumerate(zip(batch.keys, batch.messages, strict=True)):
            if message is SKIPPED or type(message) is Refused:
                continue
            if (owner := self.partition_of(key)) in self._held:
                batch.owners[at] = owner
                continue
            try:
                batch.messages[at] = self.forward(batch.records[at], key)
            except RefusalError as why:
                batch.messages[at] = Refused(batch.records[at], key, why)
        return batch

    def partition_of(self, key: str | None) -> int:
        return partition_of(key, self._partitions)

    def forward(self, record: Record, key: str | None) -> Output:
        return forward(record, key, self._topic, self.partition_of(key))


def key_partitions(settings: StreamSettings, partitions: int) -> int:
    """Among how many of its partitions a stream's keys are dealt out."""
    return 1 if settings.label_topic else partitions


def partition_of(key: str | None, partitions: int) -> int:
    return 0 if key is None or partitions == 1 else _partitioner()(key.encode(), partitions)


@cache
def _partitioner() -> Callable[[bytes, int], int]:
    from producers import transport  # Not before, since the client is slow to load.

    return transport.partition_of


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
    # A serializer may have put the schema's id there.
    headers = [
        each for each in record.headers if each[0] == VALUE_HEADER and len(each[1] or b"") < 1000
    ]
    return Output(
        topic, partition, key.encode() if key else None, value, [(_ORIGIN, origin), *headers[-1:]]
    )


def original(record: Record) -> Record:
    """The user's record inside a forwarded one, under its model's key. Any that Driftline did not
    write is its own."""
    try:
        topic, partition, offset, timestamp, deflated = orjson.loads(dict(record.headers)[_ORIGIN])
        value = zlib.decompress(record.value or b"") if deflated else record.value
        place = str(topic), int(partition), int(offset), int(timestamp)
        return Record(*place, record.key, value, record.headers)
    except (KeyError, TypeError, ValueError, zlib.error):
        return record


def as_redriven(forwarded: Output) -> Output:
    return forwarded._replace(headers=[*forwarded.headers, _REDRIVEN])


def is_copy(arrived: Record) -> bool:
    """Whether a record of a repartition topic is one of the input, on its way to its model."""
    names = dict(arrived.headers)
    return _ORIGIN in names and _REDRIVEN[0] not in names and RETRY not in names
