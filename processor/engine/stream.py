"""The path of each record through one stream: clock, key, home partition, checks, job."""

from collections.abc import Iterable

import orjson

from processor.engine import forwarding, late_labels
from processor.engine.outbox import ENVELOPE_BYTES, Outbox
from processor.engine.residents import StateTable
from processor.engine.scheduler import Scheduler
from processor.engine.shard import Shard
from processor.engine.statistics import Statistics
from processor.engine.waiting import Fate, Ticket
from processor.learning import answers
from processor.learning.blueprint import Blueprint
from processor.messages import values
from processor.messages.parser import Message
from processor.refusals import MAX_RECORD_BYTES, Reason, RefusalError
from processor.settings import Settings
from producers.records import Output, Record

_ID_FIELD_BYTES = len('"id":,')
_TIMEOUTS_AT_ONCE = 1000
_NUMBERS_AT_ONCE = 2**18  # in their reports


class Stream:
    def __init__(self, settings: Settings, name: str, partitions: int) -> None:
        self.name, self.partitions = name, partitions
        self.settings = settings.streams[name]
        self.blueprint = Blueprint(self.settings)
        self.state_topic = settings.state_topic(name)
        self.repartition_topic = settings.repartition_topic(name)
        self.shards: dict[int, Shard] = {}
        self.statistics = Statistics()
        self._parser = self.blueprint.parser
        self._table = StateTable(self.blueprint)
        self._outbox = Outbox(settings, name, self.statistics)
        self._scheduler = Scheduler(self.blueprint, self._table, self._outbox, self.statistics)
        self._prediction_bytes = answers.most_prediction_bytes(self.blueprint)
        self._default_label = late_labels.default_label(self.blueprint)
        reports = _NUMBERS_AT_ONCE // self.blueprint.program.summary.size
        self._timeouts_left = self._timeouts_at_once = max(1, min(reports, _TIMEOUTS_AT_ONCE))

    def open(self, partition: int) -> Shard:
        self.close(partition)
        shard = Shard(self.name, partition, self.partitions, self.blueprint, self._table)
        self.shards[partition] = shard
        return shard

    def close(self, partition: int) -> None:
        if shard := self.shards.pop(partition, None):
            for key in list(shard.models.by_key):
                shard.models.drop(key)

    def process(self, records: Iterable[Record]) -> tuple[list[Output], bool]:
        """The outputs, and whether they are all. Records that it has had before are skipped."""
        self._timeouts_left = self._timeouts_at_once
        finished = all(map(self._take, records))
        self._scheduler.finish_all()
        return self._outbox.take(), finished

    def _take(self, arrived: Record) -> bool:
        shard = self.shards[arrived.partition]
        if arrived.offset < shard.offsets.get(arrived.topic, 0):
            return True
        is_forwarded = arrived.topic == self.repartition_topic
        record = forwarding.original(arrived) if is_forwarded else arrived
        now = shard.tick(record.partition, record.timestamp)
        if not self._let_time_run_out(shard, record.partition, now):
            return False
        shard.skip_to(arrived.topic, arrived.offset + 1)
        self.statistics.messages += not is_forwarded
        self._handle(shard, record, now)
        return True

    def _let_time_run_out(self, shard: Shard, source: int, now: int) -> bool:
        """False if events are left for the next call. Each record earns the right to one more."""
        settings = self.settings
        if settings.label_timeout:
            deadline = now - 1000 * settings.label_timeout
            for ticket in shard.waiting.timeline.older_than(source, deadline):
                if not self._timeouts_left:
                    return False
                self._timeouts_left -= 1
                self._time_out(shard, ticket, now)
            self._timeouts_left += 1
        if shard.models.idle and settings.idle_timeout:
            for key in shard.models.idle.older_than(source, now - 1000 * settings.idle_timeout):
                self._scheduler.finish(key)
                shard.models.expire(key)
                self.statistics.expired_models += 1
        return True

    def _handle(self, shard: Shard, record: Record, now: int) -> None:
        key: str | None = None
        try:
            if self.settings.keyed and not self.settings.key_field:
                key = values.kafka_key(record.key)
            document = values.decode(record.value)
            if self.settings.key_field:
                key = self._parser.key(document)
            if key not in shard.models.by_key:
                home = forwarding.home(key, self.partitions)
                if home != shard.partition:
                    self._outbox.forward(
                        forwarding.forward(record, key, self.repartition_topic, home)
                    )
                    return
            message = self._parser.parse(document)
            if message.labels:
                self._learn(shard, record, key, message, now)
            else:
                self._predict(shard, record, key, message, now)
        except RefusalError as refusal:
            self._outbox.dead_letter(self._outbox.reserve(), record, key, refusal)

    def _learn(
        self, shard: Shard, record: Record, key: str | None, message: Message, now: int
    ) -> None:
        if message.ids:
            late_labels.check_labels(shard.waiting, key, message)
        model = shard.models.for_learning(key, record.partition, now)
        events = late_labels.settle_labels(shard.waiting, key, message) if message.ids else ()
        self._scheduler.submit(record, key, message, model, events)

    def _predict(
        self, shard: Shard, record: Record, key: str | None, message: Message, now: int
    ) -> None:
        self._check_answer_fits(message)
        events = []
        if self.settings.label_timeout:
            late_labels.check_features(self.settings, message)
            events = late_labels.start_waiting(shard.waiting, key, message, record, now)
            self.statistics.evicted_events += shard.waiting.evict_excess()
        model = shard.models.by_key.get(key, self._table.prior)
        self._scheduler.submit(record, key, message, model, events)

    def _time_out(self, shard: Shard, ticket: Ticket, now: int) -> None:
        self.statistics.label_timeouts += 1
        key, event, fate = ticket[0], shard.waiting.events[ticket], Fate.TIMED_OUT
        if self._default_label is not None:
            categories = [event.categories] if event.categories else None
            try:
                model = shard.models.for_learning(key, event.source.partition, now)
            except RefusalError as refusal:
                self._outbox.dead_letter(self._outbox.reserve(), event.source, key, refusal)
            else:
                message = Message([event.numbers], categories, [self._default_label], None)
                self._scheduler.submit(event.source, key, message, model, [event])
                fate = Fate.DEFAULTED
        shard.waiting.settle(ticket, fate)

    def _check_answer_fits(self, message: Message) -> None:
        rows = len(message.numbers)
        size = rows * self._prediction_bytes
        if message.ids:
            size += rows * _ID_FIELD_BYTES + len(orjson.dumps(message.ids))
        if size > (room := MAX_RECORD_BYTES - ENVELOPE_BYTES):
            raise RefusalError(
                Reason.TOO_LARGE,
                f"the predictions for {rows:,} rows might not fit in one record; "
                f"send at most {rows * room // size:,} a message",
            )
