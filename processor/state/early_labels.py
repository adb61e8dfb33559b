"""Labels that have overtaken their events, and wait for them."""

from typing import NamedTuple, final

from processor.learning.blueprint import Blueprint
from processor.messages.parser import Inputs
from processor.state.events import key_and_id
from processor.state.rows import dump_annotations, load_annotations
from processor.store import entries
from processor.store.store import Store
from processor.store.tables import Table
from processor.store.timers import Timers
from producers.records import Record

QUOTED_BYTES = 2048  # of each message, for a dead letter


class EarlyLabel(NamedTuple):
    clock: int  # the source whose clock it goes by
    since: int
    sequence: int
    value: float
    annotations: Inputs
    record: Record  # with the start of its value
    is_cut: bool


@final
class EarlyLabels(Table[EarlyLabel]):
    """By `EventKey`. A label that names no model has the key None."""

    entry_bytes = QUOTED_BYTES // 4

    def __init__(self, store: Store, blueprint: Blueprint, shares: int) -> None:
        super().__init__(store, b"early", 20_000 // shares)
        self._blueprint = blueprint
        self.timeouts = Timers(store, "early", 1000 * blueprint.settings.labels_wait)

    def model_key(self, item: bytes) -> str | None:
        return key_and_id(item)[0]

    def index(self, item: bytes, value: EarlyLabel) -> None:
        self.store.note_sequence(value.sequence)
        self.timeouts.add(item, *value[:3])

    def unindex(self, item: bytes, value: EarlyLabel) -> None:
        self.timeouts.remove(item, *value[:3])

    def encode(self, item: bytes, value: EarlyLabel) -> bytes:
        facts = {
            "sequence": value.sequence,
            "label": value.value,
            "source": value.record[:4],
            "cut": value.is_cut,
            "since": (value.clock, value.since),
            **dump_annotations(self._blueprint, value.annotations),
        }
        return entries.pack(facts, value.record.value)

    def decode(self, item: bytes, stored: bytes) -> EarlyLabel:
        _, facts, body = entries.unpack(stored)
        (clock, since), (topic, partition, offset, timestamp) = facts["since"], facts["source"]
        record = Record(topic, partition, offset, timestamp, None, bytes(body))
        said = float(facts["label"]), load_annotations(self._blueprint, facts)
        return EarlyLabel(clock, since, facts["sequence"], *said, record, facts["cut"])


def start_of(record: Record, size: int) -> Record:
    value = (record.value or b"")[:size]
    return Record(record.topic, record.partition, record.offset, record.timestamp, None, value)
