"""An application's dead letters, and the ledger of those whose messages were sent through again."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, final

import orjson

from processor.refusals import Reason
from processor.settings import Settings
from processor.topics.progress import Show, metered
from processor.topics.reader import read_between
from processor.topics.topology import partitions_of
from producers.records import Offsets, Output, Record
from producers.transport import Admin

# These say what had become of an event. They are no fault of the message, or of the settings.
OF_THE_JOIN = {Reason.ORPHAN_LABEL, Reason.LATE_LABEL, Reason.DUPLICATE_LABEL}


class Message(NamedTuple):
    """Which one a letter is about. The timestamp tells a topic from one made anew."""

    stream: str
    topic: str
    partition: int
    offset: int
    timestamp: int


class Letter(NamedTuple):
    message: Message
    place: tuple[int, int]  # its own partition and offset
    fields: dict[str, Any]

    @property
    def value(self) -> bytes | None:
        text = self.fields["value_base64"]
        return None if text is None else base64.b64decode(text)


@final
class DeadLetters:
    """It joins no group, and creates no topic. If only `looking`, it waits for no transaction."""

    def __init__(self, admin: Admin, settings: Settings, show: Show, looking: bool = False) -> None:
        self._ends_of = admin.committed_ends if looking else admin.high_watermarks
        self._admin, self._settings, self._show = admin, settings, show

    @cached_property
    def ledger(self) -> dict[Message, list[tuple[int, int]]]:
        """Each message that was redriven, with the places of the letters that it had by then."""
        records = self._read(self._ends(self._settings.redriven_topic), "reading the ledger")
        return {
            Message(*orjson.loads(record.key)): [*map(tuple, orjson.loads(record.value))]
            for record in records
            if record.key and record.value
        }

    def letters(self) -> Iterator[Letter]:
        """Up to the end of the topic as it is now, each partition in order."""
        for record in self._read(self._ends(self._settings.dead_letters_topic), "reading"):
            with suppress(ValueError, LookupError, TypeError):  # Anyone can write to a topic.
                fields = orjson.loads(record.value or b"")
                source = (fields["source"][name] for name in ("topic", "partition", "offset"))
                if fields["type"] == "dead_letter":
                    message = Message._make([fields["stream"], *source, fields["timestamp"]])
                    yield Letter(message, (record.partition, record.offset), fields)

    def settled(self, message: Message, places: Iterable[tuple[int, int]]) -> Output:
        """The ledger's entry after which these letters of a message are never sent."""
        known = orjson.dumps([*self.ledger.get(message, ()), *places])
        return Output(self._settings.redriven_topic, 0, orjson.dumps([*message]), known)

    def create_ledger(self) -> None:
        self._admin.ensure_topic(self._settings.redriven_topic, 1, {"cleanup.policy": "compact"})

    def is_redriven(self, letter: Letter) -> bool:
        return letter.place in self.ledger.get(letter.message, ())

    def never_read(self, stream: str) -> set[tuple[str, int, int, int]]:
        """The input records that were refused where they stood, and taught nothing there."""
        # An event that could not be given its default label has a letter with no value.
        refused = (
            letter.message
            for letter in self.letters()
            if letter.fields["reason"] not in OF_THE_JOIN
            and letter.fields["value_base64"] is not None
        )
        return {each[1:] for each in (*refused, *self.ledger) if each.stream == stream}

    def _ends(self, topic: str) -> Offsets:
        return self._ends_of(partitions_of(self._admin.partition_counts([topic])))

    def _read(self, ends: Offsets, what: str) -> Iterator[Record]:
        records = chain.from_iterable(read_between(self._settings.kafka, {}, ends))
        return metered(records, ends, what, self._show)
