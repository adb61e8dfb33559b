"""The way of each record through one stream.

    record ─▶ decode ─▶ route ─▶ join labels ─▶ featurize ─▶ forecast, learn ─▶ emit
              └──── a record at a time ────┘    └──── many in each call into JAX ────┘

`Stream.process` and `_take` have these stages in order. None calls an earlier one.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, final

import numpy as np

from processor.codecs.keys import String
from processor.codecs.schemas import Schemas
from processor.engine import hand_overs, routing
from processor.engine.emitter import Emitter
from processor.engine.hand_overs import HandOver
from processor.engine.join import Join, Label, Refused
from processor.engine.late_labels import tickets_of
from processor.engine.runner import Job, Runner
from processor.engine.shard import Shard
from processor.engine.unwanted import GONE
from processor.features import UNCLAIMED
from processor.learning.blueprint import Blueprint
from processor.messages.decoder import SKIPPED, Decoder
from processor.messages.parser import Examples
from processor.refusals import Reason, RefusalError
from processor.settings import Settings
from producers.records import Output, Record, TopicPartition

_FEW_ROWS = 8
_OUTCOMES = (Refused, Output)


@final
class Stream:
    def __init__(
        self, settings: Settings, name: str, partitions: int, schemas: Schemas, looks_twice: bool
    ) -> None:
        self.name, self.settings = name, settings.streams[name]
        self.homes = 1 if self.settings.label_topic else partitions
        self.blueprint = Blueprint(self.settings)
        self.state_topic = settings.state_topic(name)
        self.repartition_topic = settings.repartition_topic(name)
        self.topics = {*self.settings.topics, self.repartition_topic}
        self.shards: dict[int, Shard] = {}
        self._events = Decoder(self.settings, schemas)
        self._labels = Decoder(self.settings, schemas, of_labels=True)
        self._forwarded_key = String(schemas).text
        self._uses_kafka_key = self.settings.uses_kafka_key
        self._uses_key_fields = bool(self.settings.key_fields)
        self._goes_by_event = self.settings.clock == "event"
        self._looks_twice = looks_twice
        self._emitter = Emitter(settings, name, self.blueprint)
        self.statistics = self._emitter.statistics
        self.sieve: Callable[..., Any] | None = None  # for unlearning: what becomes of a message
        self._awaits_checkpoint: Shard | None = None

    def open(self, partition: int) -> Shard:
        self.shards[partition] = Shard(self.name, partition, self.homes, self.blueprint)
        if self.statistics.health:
            self.statistics.health.start_afresh()
        return self.shards[partition]

    def process(self, records: Iterable[Record]) -> tuple[list[Output], bool]:
        """The outputs, in the order of their causes, and whether they are all there are."""
        join = Join(self.blueprint, self.statistics)
        # A pause can leave too many waiting, and so can a lower `max_waiting`.
        finished = all(map(join.make_room, self.shards.values())) and self._take(records, join)

        # Featurize, forecast and learn; and emit.
        runner = Runner(self.blueprint, self.name)
        emitted: dict[Job, Output] = {}
        for results in runner.run([step for step in join.agenda if type(step) is Job]):
            emitted.update(self._emitter.emit(results))
            for job in results.learned if self.blueprint.is_journaled else ():
                self.shards[routing.home(job.key, self.homes)].journal.add(runner.resolved(job))
        for shard in self.shards.values():
            shard.waiting.keep_forecasts(runner.forecasts)
            shard.history.note_taken()
        if self._awaits_checkpoint:
            self._awaits_checkpoint.take_checkpoint()
            self._awaits_checkpoint = None
        outputs = [
            emitted.get(step) if type(step) is Job else self._output(step) for step in join.agenda
        ]
        return list(filter(None, outputs)), finished

    def _take(self, records: Iterable[Record], join: Join) -> bool:
        """Decode, route and join labels. Says whether it finished."""
        label_topic, has_timeouts = self.settings.label_topic, self.settings.longest_timeout > 0
        keeps_checkpoints = self.settings.checkpoint_every
        for arrived in records:
            is_label = arrived.topic == label_topic
            reader = self.shards[0 if is_label else arrived.partition]
            place = reader.place(arrived.topic, arrived.partition) if is_label else arrived.topic
            if arrived.offset < reader.progress.offsets.get(place, 0):
                continue  # the restored state has had it already
            if join.rows_left < 0 or len(join.agenda) > join.most_steps:
                return False
            record, key, message, time, home = self._decode_and_route(arrived, reader)
            if self.sieve and (message := self.sieve(arrived, record, key, message, home)) is GONE:
                reader.progress.offsets[place] = arrived.offset + 1
                continue
            is_home = type(message) is not Output
            if keeps_checkpoints and is_home and home.history.needs_checkpoint(record):
                self._awaits_checkpoint = home
                return False

            # What was due by this record's time happens first.
            source = 0 if label_topic else record.partition
            for shard in (home,) if home is reader else (reader, home):
                wrong_times = shard.tick(source, time, record.offset)
                if wrong_times and shard is home:
                    self.statistics.doubted_timestamps += wrong_times
                is_timed = has_timeouts or shard.waiting.held_count
                if is_timed and not join.let_time_run_out(shard, source):
                    return False
            reader.progress.offsets[place] = arrived.offset + 1
            if is_home and (arrived is record or routing.is_copy(arrived)):
                home.history.taken.append(record)
            elif is_home:
                self._note_repeat(arrived, record, home)

            self.statistics.messages += arrived.topic != self.repartition_topic
            if home is not reader or not is_home:
                self.statistics.forwarded += 1
            if type(message) in _OUTCOMES:
                join.agenda.append(message)
            elif message is SKIPPED:
                self.statistics.skipped += 1
            else:
                self._join(join, home, record, key, message, source, arrived)
            if has_timeouts and not join.make_room(home):
                return False
        return True

    def _note_repeat(self, arrived: Record, record: Record, home: Shard) -> None:
        """A second look can have found only a hand-over, so without any a replay needs none."""
        place = TopicPartition(arrived.topic, arrived.partition)
        if not hand_overs.first_refusal(arrived) or place in home.history.ends:
            home.history.taken.append(Record(*place, arrived.offset, record.timestamp, None, None))

    def _decode_and_route(
        self, arrived: Record, reader: Shard
    ) -> tuple[Record, str | None, Any, int | None, Shard]:
        """The user's record, with its key, message and time, and the shard that is to have it.

        Where it is refused or forwarded, that outcome stands in the place of the message.
        """
        is_forwarded = arrived.topic == self.repartition_topic
        record = routing.original(arrived) if is_forwarded else arrived
        is_label = record.topic == self.settings.label_topic
        decoder = self._labels if is_label else self._events
        key, message, time = None, None, None if self._goes_by_event else record.timestamp
        try:
            if is_forwarded and hand_overs.is_hand_over(arrived):
                event = hand_overs.unpack(self.blueprint, arrived, self.homes)
                return record, event.key, event, event.time if self._goes_by_event else time, reader
            if self._uses_kafka_key and not is_label:
                read_key = self._forwarded_key if is_forwarded else decoder.kafka_key
                key = read_key(record.key, record.headers)
            message = decoder.message(record)
            if self._goes_by_event:
                time = decoder.time(message)
            if is_forwarded and arrived is not record and not routing.is_copy(arrived):
                time = None  # The clock has had it.
            if is_label or message is SKIPPED:  # A label's home is its reader.
                return record, key, message, time, reader
            if self._uses_key_fields:
                key = decoder.field_key(self.blueprint.parser.events(message))
            if key in reader.models.by_key:
                return record, key, message, time, reader
            if (home := routing.home(key, self.homes)) not in self.shards:
                message = routing.forward(record, key, self.repartition_topic, home)
            return record, key, message, time, self.shards.get(home, reader)
        except RefusalError as why:
            return record, key, Refused(record, key, decoder.explained(why, message)), time, reader

    def _join(
        self,
        join: Join,
        home: Shard,
        record: Record,
        key: str | None,
        message: Any,
        source: int,
        arrived: Record,
    ) -> None:
        is_label = record.topic == self.settings.label_topic
        try:
            if is_label:
                join.learn_from_label_topic(home, record, *self._labels_in(message, record))
                return
            if type(message) is HandOver:
                home.note_hand_over()
                join.ask(home, record, key, message.row, source, [message.served])
                self._emitter.note_handed_over(message.row.inputs, message.served)
                return
            rows = self.blueprint.parser.parse(message)
            if rows.labels:
                if arrived is not record:
                    self._uphold_first_refusal(arrived, home, key, rows)
                join.learn(home, record, key, rows, source)
            else:
                if self.settings.explain:
                    rows.sent = self.blueprint.parser.sent(message)
                self._emitter.require_room(rows, self.settings.explain)
                join.ask(home, record, key, rows, source)
            if rows.sent:  # The most that a message may have are a whole poll's work.
                share = len(rows.sent) / self.blueprint.explainer.most_rows
                join.rows_left -= math.ceil(2 * self.blueprint.max_rows * share)
            if len(rows.inputs) > _FEW_ROWS:
                join.rows_left -= len(rows.inputs)
        except RefusalError as why:
            decoder = self._labels if is_label else self._events
            outcome: Any = Refused(record, key, decoder.explained(why, message))
            if why.reason is Reason.ORPHAN_LABEL and self._looks_twice and arrived is record:
                with suppress(RefusalError):
                    forwarded = routing.forward(record, key, self.repartition_topic, home.partition)
                    outcome = hand_overs.for_second_look(forwarded, why)
            join.agenda.append(outcome)

    def _uphold_first_refusal(
        self, arrived: Record, home: Shard, key: str | None, rows: Examples
    ) -> None:
        """An event that has come by the topic since must not count, or timing would decide."""
        if refusal := hand_overs.first_refusal(arrived):
            events = map(home.waiting.events.get, tickets_of(key, rows.ids))
            if not any(event and event.source.topic == self.repartition_topic for event in events):
                raise refusal

    def time_of(self, arrived: Record) -> int | None:
        """When a record is from, by this stream's `clock`."""
        record = routing.original(arrived) if arrived.topic == self.repartition_topic else arrived
        if not self._goes_by_event:
            return record.timestamp
        decoder = self._labels if record.topic == self.settings.label_topic else self._events
        with suppress(RefusalError):
            if record.topic == self.repartition_topic and hand_overs.is_hand_over(record):
                return hand_overs.unpack(self.blueprint, record, self.homes).time
            return decoder.time(decoder.message(record))
        return None

    def message_of(self, record: Record) -> Any:
        is_label = record.topic == self.settings.label_topic
        return (self._labels if is_label else self._events).message(record)

    def redriven(self, record: Record, key: str | None) -> tuple[Output, list[Any]]:
        """A refused record, ready to go through again unless it is refused still, and its ids.

        `key` stands for a Kafka key that the record no longer has.
        """
        is_label, parser = record.topic == self.settings.label_topic, self.blueprint.parser
        decoder = self._labels if is_label else self._events
        if (message := decoder.message(record)) is SKIPPED:
            raise RefusalError(Reason.TOMBSTONE, "it is a delete, and would be skipped")
        if self._goes_by_event:
            decoder.time(message)
        if is_label:
            labels, kafka_key = self._labels_in(message, record)
            key, ids = kafka_key or key, [label.id for label in labels]
        else:
            if self._uses_key_fields:
                key = decoder.field_key(parser.events(message))
            elif not self._uses_kafka_key:
                key = None
            elif not key or record.key is not None:
                key = decoder.kafka_key(record.key, record.headers)
            if not (rows := parser.parse(message)).labels:
                self._emitter.require_room(rows, 0)
            ids = rows.ids or [None] * len(rows.inputs)
        sent = routing.forward(record, key, self.repartition_topic, routing.home(key, self.homes))
        return routing.as_redriven(sent), ids

    def learn_columns(self, columns: Mapping[str, list[Any]]) -> bool:
        """Learn each row as a message of its own, with no reports, where that is plain sailing.

        For a shared model on numbers, a row's way through `process` costs more than learning it.
        If any row would need a decision on that way, nothing is done, and the answer is False.
        """
        blueprint, settings = self.blueprint, self.settings
        labels = columns[settings.target]
        if blueprint.is_journaled:  # whose learning cannot be taken back
            return False
        if settings.missing or settings.deduplicate:
            return False
        if settings.has_keys or [*blueprint.parts.features] != [UNCLAIMED] or None in labels:
            return False
        rows = [columns[field] for field in settings.fields]
        if not all(set(map(type, column)) <= {float, int, bool, type(None)} for column in rows):
            return False
        x = np.array(rows, float).T
        try:
            y = blueprint.parts.task.labels(labels)
        except RefusalError:
            return False
        models = self.shards[0].models
        state = Runner(blueprint).learn_each(models.for_predicting(None).state, x, y)
        if state is None or np.isnan(x).all(axis=1).any():
            return False
        models.for_learning(None, source=0, now=0).state = state
        return True

    def _labels_in(self, message: Any, record: Record) -> tuple[list[Label], str | None]:
        """Those of a message on the label topic, and its Kafka key if that may name a model."""
        decoder, labels, kafka_key = self._labels, [], None
        for event in self.blueprint.parser.events(message):
            row_id, raw = decoder.label(event)
            if raw is not None:  # which a table's row is until its outcome is known
                (value,) = self.blueprint.parts.task.labels([raw])
                known = [event.get(field) is not None for field in self.settings.key_fields]
                key = decoder.field_key([event]) if known and all(known) else None
                labels.append(
                    Label(row_id, value, key, *self.blueprint.parser.annotations([event]))
                )
        self.statistics.skipped += not labels
        if self._uses_kafka_key:
            with suppress(RefusalError):
                kafka_key = decoder.kafka_key(record.key, record.headers)
        return labels, kafka_key

    def _output(self, step: Any) -> Output:
        return self._emitter.dead_letter(*step) if isinstance(step, Refused) else step
