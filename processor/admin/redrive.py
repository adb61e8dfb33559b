"""Sending the messages of dead letters through again, each once.

They go by the stream's repartition topic, so that no other reader of the input sees them twice, and
keep their `source`. The same transaction enters them in a ledger. All runs share one transactional
id, so each ends whatever an earlier one left open before it reads that ledger.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, final

import orjson

from processor.admin.dead_letters import DeadLetters, Letter, Message
from processor.engine import route
from processor.engine.stream import Stream
from processor.messages.decoder import SKIPPED
from processor.refusals import Reason, RefusalError
from processor.settings import Settings
from processor.topics.progress import Show
from processor.topics.reader import Reader
from processor.topics.registry import Registry
from processor.topics.transactions import command_id
from producers.errors import DriftlineError
from producers.records import Output, Record, TopicPartition
from producers.transport import Admin, TransactionWriter
from producers.values import spelling

# Their events are gone, and a second try could only teach a row twice.
_HOPELESS = {Reason.LATE_LABEL, Reason.DUPLICATE_LABEL}
# What is said of a label that waited for its event, apart from the other rows of its message.
_WAITED = ("came within", "gave way")
_MOST_MESSAGES, _MOST_BYTES = 2000, 16 << 20  # of a transaction

# Their places in Kafka, or None for those sent before, and in the spool.
_Letters = list[tuple[tuple[int, int] | None, int]]


@dataclass
class Counts:
    sent: int = 0
    sent_before: int = 0
    refused: Counter[str] = field(default_factory=Counter)  # by today's reason
    examples: dict[str, str] = field(default_factory=dict)


@final
class Redrive(ExitStack):
    """For the streams in `settings`. Workers may be running."""

    def __init__(self, admin: Admin, settings: Settings, show: Show) -> None:
        super().__init__()
        self._admin, self._settings, self._show = admin, settings, show
        self._registry, self._letters = Registry(settings), DeadLetters(admin, settings, show)
        self._streams: dict[str, Stream] = {}
        self._fetched: dict[tuple[str, int, int], Record] = {}
        # Letters may be large, and have to be put in the order of their messages.
        self._spool = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.counts = Counts()

    def run(self, reason: str | None, again: bool, dry_run: bool) -> None:
        """With `again`, also those that were sent before and have been refused since."""
        if not self._admin.partition_counts([self._settings.dead_letters_topic]):
            return
        writer = None if dry_run else self._writer()
        outputs, size = list[Output](), 0
        for sent, entry in self._accepted(self._due(reason, again), reason):
            outputs += sent, entry
            size += len(sent.value or b"")
            if len(outputs) >= 2 * _MOST_MESSAGES or size >= _MOST_BYTES:
                self._commit(writer, outputs)
                outputs, size = [], 0
        self._commit(writer, outputs)

    def _writer(self) -> TransactionWriter:
        settings = self._settings
        self._letters.create_ledger()
        # Short, since one that is killed holds up the repartition topic until it times out.
        timeout = settings.transaction_timeout
        writer = TransactionWriter(settings.kafka, command_id(settings, "redrive"), timeout)
        return self.enter_context(closing(writer))

    def _commit(self, writer: TransactionWriter | None, outputs: list[Output]) -> None:
        if writer and outputs:
            writer.write(outputs)
            writer.commit()
        self.counts.sent += len(outputs) // 2

    def _due(self, reason: str | None, again: bool) -> dict[Message, _Letters]:
        """The oldest comes first."""
        ledger, due, before = self._letters.ledger, defaultdict(list), set()
        for letter in self._letters.letters():
            message, its_reason = letter.message, letter.fields["reason"]
            if not (stream := self._settings.streams.get(message.stream)):
                continue
            # An event's label became an orphan for want of it, and has to go with it.
            is_chosen, has_partners = reason in (None, its_reason), reason and stream.label_timeout
            was_sent = self._letters.is_redriven(letter) or (message in ledger and not again)
            if was_sent and is_chosen:
                before.add(message)
            is_partner = has_partners and (
                is_chosen if was_sent else its_reason == Reason.ORPHAN_LABEL
            )
            if is_partner or (is_chosen and not was_sent):
                due[message].append((None if was_sent else letter.place, self._spool.tell()))
                self._spool.write(orjson.dumps(letter.fields, option=orjson.OPT_APPEND_NEWLINE))
        self.counts.sent_before = sum(not _places(due.get(message, [])) for message in before)

        def order(message: Message) -> tuple[int, bool, int]:
            is_label = message.topic == self._settings.streams[message.stream].label_topic
            return message.timestamp, is_label, message.offset

        return {message: due[message] for message in sorted(due, key=order)}

    def _accepted(
        self, due: dict[Message, _Letters], reason: str | None
    ) -> Iterator[tuple[Output, Output]]:
        chosen_ids: set[tuple[str, str]] = set()
        for count, (message, letters) in enumerate(due.items()):
            self._show("sending", count, len(due))
            self._spool.seek(letters[0][1])
            letter = Letter(message, (0, 0), orjson.loads(self._spool.readline()))
            is_chosen, places = reason in (None, letter.fields["reason"]), _places(letters)
            try:
                sent, row_ids = self._ready(letter)
            except RefusalError as refusal:
                if is_chosen and places:
                    self.counts.refused[refusal.reason] += 1
                    self.counts.examples.setdefault(refusal.reason, str(refusal))
                continue
            ids = {
                (message.stream, spelling(each)) for each in row_ids if reason and each is not None
            }
            chosen_ids |= ids if is_chosen else set()
            if places and (is_chosen or ids & chosen_ids):
                yield sent, self._letters.settled(message, places)

    def _ready(self, letter: Letter) -> tuple[Output, list[Any]]:
        message, fields = letter.message, letter.fields
        stream = self._stream(message.stream)
        if fields["reason"] in _HOPELESS or letter.value is None:
            raise RefusalError(Reason(fields["reason"]), fields["detail"])
        if message.topic not in stream.settings.topics:
            detail = f"it came by {message.topic!r}, which is not this stream's input"
            raise RefusalError(Reason(fields["reason"]), detail)
        record = Record(*message[1:], None, letter.value)
        formats = {stream.settings.format, stream.settings.label_format or "json"}
        lacks_key = stream.settings.uses_kafka_key and fields["key"] is None
        if fields["truncated"] or lacks_key or formats != {"json"}:  # A header may name its schema.
            original = self._original(message)
            if not original and fields["truncated"]:
                detail = "its dead letter has only the start of it, and the input no longer does"
                raise RefusalError(Reason(fields["reason"]), detail)
            record = original or record
        self._registry.fetch_for([record], patience=None)
        sent, ids = _redriven(stream, record, fields["key"])
        goes_by_row = stream.settings.label_topic or any(s in fields["detail"] for s in _WAITED)
        if fields["reason"] == Reason.ORPHAN_LABEL and goes_by_row and len(ids) > 1:
            raise RefusalError(Reason.ORPHAN_LABEL, "its other rows may have been learned")
        return sent, ids

    def _stream(self, name: str) -> Stream:
        if name not in self._streams:
            topic = self._settings.repartition_topic(name)
            if not (count := self._admin.partition_counts([topic]).get(topic)):
                raise DriftlineError(f"there is no topic {topic!r}; `driftline run` creates it")
            self._streams[name] = Stream(self._settings, name, count, self._registry.schemas)
        return self._streams[name]

    @cached_property
    def _reader(self) -> Reader:
        return self.enter_context(closing(Reader(self._settings.kafka)))

    def _original(self, message: Message) -> Record | None:
        """The input record, if it is still there. Those just after it are kept at hand."""
        if message[1:4] not in self._fetched and self._is_in_range(message):
            self._reader.assign({(place := TopicPartition(*message[1:3])): message.offset})
            polls = self._reader.until(
                {place: message.offset + 1}, self._settings.partition_wait, 200
            )
            records = [record for poll in polls for record in poll]
            others = {at: each for at, each in self._fetched.items() if at[:2] != message[1:3]}
            self._fetched = others | {(r.topic, r.partition, r.offset): r for r in records}
        record = self._fetched.get(message[1:4])
        return record if record and record.timestamp == message.timestamp else None

    def _is_in_range(self, message: Message) -> bool:
        place = TopicPartition(*message[1:3])
        if place.partition >= self._admin.partition_counts([place.topic]).get(place.topic, 0):
            return False
        first, end = self._admin.first_offsets([place]), self._admin.high_watermarks([place])
        return first[place] <= message.offset < end[place]


def _redriven(stream: Stream, record: Record, key: str | None) -> tuple[Output, list[Any]]:
    """A refused record, ready to go through again unless it is refused still, and its ids.

    `key` stands for a Kafka key that the record no longer has.
    """
    settings, decoder = stream.settings, stream.decode.decoder_of(record)
    if (message := decoder.message(record)) is SKIPPED:
        raise RefusalError(Reason.TOMBSTONE, "it is a delete, and would be skipped")
    if settings.clock == "event":
        decoder.time(message)
    if record.topic == settings.label_topic:
        labels = stream.parse.labels(message, record)
        key, ids = labels.kafka_key or key, [label.id for label in labels.rows]
    else:
        if settings.key_fields:
            key = decoder.field_key(stream.blueprint.parser.events(message))
        elif not settings.uses_kafka_key:
            key = None
        elif not key or record.key is not None:
            key = decoder.kafka_key(record.key, record.headers)
        rows = stream.parse.rows(message)
        ids = rows.ids or [None] * len(rows.inputs)
    return route.as_redriven(stream.route.forward(record, key)), ids


def _places(letters: _Letters) -> list[tuple[int, int]]:
    return [place for place, _ in letters if place]
