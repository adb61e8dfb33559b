"""The way of each record through one stream.

    record ─▶ decode ─▶ route ─▶ join labels ─▶ featurize ─▶ forecast, learn ─▶ emit
              └──── a record at a time ────┘    └──── many in each call into JAX ────┘

`Stream.process` shows these stages in order. Each returns values, and none calls an earlier one.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, final

import numpy as np

from processor.engine import routing
from processor.engine.emitter import Emitter
from processor.engine.late_labels import WITH_DEFAULT, Fate, Ticket
from processor.engine.runner import Job, Runner
from processor.engine.shard import Shard
from processor.features import UNCLAIMED
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Examples
from processor.refusals import RefusalError
from processor.settings import Settings
from producers.records import Output, Record


@final
class Stream:
    # One record can end more waits than a transaction could report on.
    most_endings, most_numbers_in_their_reports = 1000, 2**18

    def __init__(self, settings: Settings, name: str, partitions: int) -> None:
        self.name, self.partitions, self.settings = name, partitions, settings.streams[name]
        self.blueprint = Blueprint(self.settings)
        self.state_topic = settings.state_topic(name)
        self.repartition_topic = settings.repartition_topic(name)
        self.shards: dict[int, Shard] = {}
        self._emitter = Emitter(settings, name, self.blueprint)
        self.statistics = self._emitter.statistics
        default = self.settings.default_label
        self._default_labels = (
            None if default is None else self.blueprint.parts.task.labels([default])
        )
        reports = self.most_numbers_in_their_reports // self.blueprint.program.summary.size
        self._endings_left = self._endings_at_once = max(1, min(reports, self.most_endings))

    def process(self, records: Iterable[Record]) -> tuple[list[Output], bool]:
        """The outputs, in the order of their causes, and whether they are all there are."""
        parser, key_field = self.blueprint.parser, self.settings.key_field
        uses_kafka_key = self.settings.keyed and not key_field
        has_timeouts = self.settings.label_timeout or self.settings.idle_timeout
        self._endings_left, finished = self._endings_at_once, True
        agenda: list[Job | Output] = []  # each output, or the job that leads to it

        for arrived in records:
            shard = self.shards[arrived.partition]
            waiting = shard.waiting
            # A pause can leave too many waiting, and so can a lower `max_waiting`.
            if waiting.events and not (finished := self._evict(shard, agenda)):
                break
            if arrived.offset < shard.progress.offsets.get(arrived.topic, 0):
                continue  # the restored state has had it already
            is_forwarded = arrived.topic == self.repartition_topic
            record = routing.original(arrived) if is_forwarded else arrived
            now = shard.tick(record.partition, record.timestamp)
            if has_timeouts or waiting.held_count:
                finished = self._let_time_run_out(shard, record.partition, now, agenda)
                if not finished:
                    break
            shard.skip_to(arrived.topic, arrived.offset + 1)
            self.statistics.messages += not is_forwarded
            key = None
            try:
                # Decode.
                if uses_kafka_key:
                    key = routing.kafka_key(record.key)
                message = parser.decode(record.value)
                # Route.
                if key_field:
                    key = routing.field_key(parser.events(message), key_field)
                if key not in shard.models.by_key and (away := self._forward(shard, record, key)):
                    agenda.append(away)
                    continue
                # Join labels.
                if job := self._join(shard, record, key, parser.parse(message), now):
                    agenda.append(job)
            except RefusalError as refusal:
                agenda.append(self._emitter.dead_letter(record, key, refusal))
            if waiting.events and not (finished := self._evict(shard, agenda)):
                break

        # Featurize, forecast and learn; and emit.
        runner = Runner(self.blueprint)
        emitted: dict[Job, Output] = {}
        for results in runner.run([step for step in agenda if type(step) is Job]):
            emitted.update(self._emitter.emit(results))
            for job in results.learned if self.blueprint.is_journaled else ():
                self.shards[routing.home(job.key, self.partitions)].journal.add(
                    runner.resolved(job)
                )
        for shard in self.shards.values():
            shard.waiting.keep_forecasts(runner.forecasts)
        outputs = (emitted.get(step) if isinstance(step, Job) else step for step in agenda)
        return [output for output in outputs if output], finished

    def learn_columns(self, columns: Mapping[str, list[Any]]) -> bool:
        """Learn each row as a message of its own, with no reports, where that is plain sailing.

        For a shared model on numbers, a row's way through `process` costs more than learning it.
        If any row would need a decision on that way, nothing is done, and the answer is False.
        """
        blueprint, settings = self.blueprint, self.settings
        labels = columns[settings.target]
        if blueprint.is_journaled:  # whose learning cannot be taken back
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

    def _forward(self, shard: Shard, record: Record, key: str | None) -> Output | None:
        if (home := routing.home(key, self.partitions)) == shard.partition:
            return None
        forwarded = routing.forward(record, key, self.repartition_topic, home)
        self.statistics.forwarded += 1
        return forwarded

    def _join(
        self, shard: Shard, record: Record, key: str | None, rows: Examples, now: int
    ) -> Job | None:
        """A request's events start to wait, and labels find theirs. A refusal changes nothing.

        There is no job yet where every label is held.
        """
        inputs: Any = rows.inputs
        labels, served = rows.labels, []
        if not labels:
            self._emitter.require_room(rows)
            job = Job(record, key, shard.models.for_predicting(key), inputs, None, rows.ids)
            if rows.ids and self.settings.label_timeout:
                shard.waiting.add(job, now)
            return job
        if rows.ids:
            joined = shard.waiting.join(key, rows)
            shard.models.require_room(key)
            if not (ripe := shard.waiting.accept(joined, record, shard.progress.clocks)):
                return None
            _, inputs, labels, served = map(list, zip(*ripe, strict=True))
        model = shard.models.for_learning(key, record.partition, now)
        return Job(record, key, model, inputs, labels, served=served)

    def _let_time_run_out(
        self, shard: Shard, source: int, now: int, agenda: list[Job | Output]
    ) -> bool:
        """Says whether it finished. Each record earns the right to end one more wait."""
        if not self._end_waits(shard, shard.waiting.due(source, now), Fate.TIMED_OUT, agenda):
            return False
        self._endings_left += 1
        self.statistics.expired_models += shard.models.expire(source, now)
        return True

    def _evict(self, shard: Shard, agenda: list[Job | Output]) -> bool:
        if not shard.waiting.is_overfull:
            return True
        return self._end_waits(shard, shard.waiting.surplus(), Fate.EVICTED, agenda)

    def _end_waits(
        self, shard: Shard, tickets: Iterator[Ticket], cause: Fate, agenda: list[Job | Output]
    ) -> bool:
        """Each is learned with its held label, or else any default. Says whether it finished."""
        for ticket in tickets:
            if not self._endings_left:
                return False
            self._endings_left -= 1
            key, event = ticket[0], shard.waiting.events[ticket]
            self.statistics.evicted_events += cause is Fate.EVICTED
            self.statistics.label_timeouts += cause is Fate.TIMED_OUT and not event.label
            record, labels, fate = event.source, self._default_labels, cause
            if event.label:
                record, labels = event.label.source, [event.label.value]
            if labels:
                source = event.source.partition
                try:
                    model = shard.models.for_learning(key, source, shard.progress.clocks[source])
                    job = Job(record, key, model, [event.inputs], labels, served=[event.served])
                    agenda.append(job)
                    fate = Fate.LABELLED if event.label else WITH_DEFAULT[cause]
                except RefusalError as refusal:
                    agenda.append(self._emitter.dead_letter(record, key, refusal))
            shard.waiting.settle(ticket, fate)
        return True
