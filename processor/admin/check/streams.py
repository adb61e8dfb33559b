"""The checks of one stream: that its stored models load, and how its latest records would be read.

Records go through the worker's decoder and parser, and no further. So nothing is learned, and what
depends on earlier records, such as a label that finds no event, is not seen here.
"""

import difflib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, final

from processor.admin.check.cluster import Cluster
from processor.admin.check.findings import Finding, Level, counted
from processor.codecs import connect
from processor.codecs.schemas import Schemas
from processor.engine import Engine
from processor.learning.blueprint import Blueprint
from processor.messages.decoder import SKIPPED, Decoder
from processor.refusals import RefusalError
from processor.settings import Settings, StreamSettings
from processor.topics.reader import PATIENCE, read_between
from processor.topics.registry import Registry
from processor.topics.registry_api import RegistryApi
from processor.topics.topology import partitions_of
from producers.errors import RegistryUnavailableError
from producers.records import Offsets, Record
from producers.transport import Consumer

_SAMPLE, _LEAST_OF_EACH = 200, 20  # offsets of a topic, and of each of its partitions


def schema_registry(settings: Settings) -> Iterator[Finding]:
    RegistryApi(settings.schema_registry).require_registry()
    yield Finding(Level.OK, f"{settings.schema_registry.url} answers")


def state_folder(folder: Path) -> Iterator[Finding]:
    """Only a warning, since the workers may run on other machines."""
    nearest = next(filter(os.path.lexists, [folder.absolute(), *folder.absolute().parents]))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        text = f"a worker on this machine would stop: it cannot write in {nearest}; see `state_dir`"
        yield Finding(Level.WARNING, text)


def stored_models(cluster: Cluster, settings: Settings, name: str) -> Iterator[Finding]:
    """Restores each partition as a worker would, one at a time."""
    topic, models = settings.state_topic(name), 0
    if cluster.denies("Read", topic):
        yield Finding(Level.SKIPPED, "this user may not read the stored models")
        return
    if count := cluster.partitions.get(topic, 0):
        engine = Engine(settings, {name: count})
        for partition, end in _ends(cluster, topic).items():
            state = engine.open(name, partition.partition)
            for record in _records(cluster, {}, {partition: end}):
                state.restore(record.key, record.value)
                state.store.spill()
            state.finish_restoring()
            models += state.models.count
            engine.close(name, partition.partition)
    fitting = f"the settings fit the {counted(models, 'stored model')}"
    yield Finding(Level.OK, fitting if models else "no model is stored yet")


def latest_records(
    cluster: Cluster, stream: StreamSettings, topic: str, registry: Registry
) -> Iterator[Finding]:
    if cluster.denies("Read", topic):
        yield Finding(Level.SKIPPED, f"this user may not read {topic!r}")
        return
    if not (records := _latest(cluster, topic)):
        yield Finding(Level.SKIPPED, f"{topic!r} has no recent records to try")
        return
    try:
        registry.fetch_for(records, patience=None)
    except RegistryUnavailableError as error:
        yield Finding(Level.FAULT, f"the records of {topic!r} cannot be read: {error}")
        return
    trial = _Trial(stream, topic, registry.schemas)
    for record in records:
        trial.read(record)
    yield from trial.findings(f"of the latest {counted(len(records), 'record')} of {topic!r}")


def _latest(cluster: Cluster, topic: str) -> list[Record]:
    if topic not in cluster.partitions:
        return []
    ends = _ends(cluster, topic)
    firsts, each = cluster.admin.first_offsets(ends), max(_SAMPLE // len(ends), _LEAST_OF_EACH)
    return list(_records(cluster, {p: max(firsts[p], ends[p] - each) for p in ends}, ends))


def _ends(cluster: Cluster, topic: str) -> Offsets:
    """Before any open transaction, since half of a running worker's commit would look damaged."""
    partitions = partitions_of({topic: cluster.partitions[topic]})
    with closing(Consumer(cluster.admin.connection)) as consumer:
        return consumer.committed_ends(partitions, PATIENCE)


def _records(cluster: Cluster, starts: Offsets, ends: Offsets) -> Iterator[Record]:
    return chain.from_iterable(read_between(cluster.admin.connection, starts, ends))


@final
class _Trial:
    """Counts what the records of one topic turn out to be."""

    def __init__(self, stream: StreamSettings, topic: str, schemas: Schemas) -> None:
        self._stream, self._of_labels = stream, topic == stream.label_topic
        self._decoder = Decoder(stream, schemas, self._of_labels)
        self._blueprint = Blueprint(stream)
        self._kinds = Counter[str]()
        self._refused: dict[str, list[str]] = defaultdict(list)
        self._events: list[dict[str, Any]] = []
        self._default: Any = None  # that Connect may write in place of a null label

    def read(self, record: Record) -> None:
        message = SKIPPED
        try:
            if self._stream.uses_kafka_key and not self._of_labels:
                self._decoder.kafka_key(record.key, record.headers)
            if (message := self._decoder.message(record)) is SKIPPED:
                self._kinds["to skip"] += 1
            else:
                self._kinds[self._label(message) if self._of_labels else self._event(message)] += 1
                self._default = self._decoder.default_label(record)
        except RefusalError as refusal:
            detail = self._decoder.explained(refusal, message)
            place = f"partition {record.partition}, offset {record.offset}"
            self._refused[refusal.reason].append(f"At {place}: {detail}")

    def findings(self, sample: str) -> Iterator[Finding]:
        if self._kinds:
            kinds = ", ".join(f"{count} {kind}" for kind, count in self._kinds.most_common())
            yield Finding(Level.OK, f"{sample}: {kinds}")
        level = Level.WARNING if self._kinds.keys() - {"to skip"} else Level.FAULT
        for reason, details in self._refused.items():
            text = f"{len(details)} {sample} would be dead letters ({reason}). {details[-1]}"
            yield Finding(level, text)
        has_nulls = self._kinds["to skip" if self._of_labels else "to predict"]
        if self._default is not None and not has_nulls:
            yield Finding(Level.WARNING, connect.default_advice(self._stream.target, self._default))
        if not self._events:
            return
        for kind in self._blueprint.parts.features.values():
            for field in kind.fields:
                if all(kind.is_gap(event.get(field)) for event in self._events):
                    text = f"none {sample} has the feature {field!r}. {self._advice(field)}"
                    yield Finding(Level.WARNING, text)
        if self._kinds.keys() <= {"to predict", "to skip"} and not self._stream.label_topic:
            target = self._stream.target
            text = f"none {sample} has the `target` {target!r}. {self._advice(target)}"
            yield Finding(Level.WARNING, text)

    def _event(self, message: Any) -> str:
        parser, fields = self._blueprint.parser, self._stream.fields
        if self._stream.key_fields:
            self._decoder.field_key(parser.events(message))
        rows = parser.parse(message)
        if all(inputs is None for inputs in rows.inputs):
            return "with a late label"
        if type(message) is dict and type(message.get("X")) is list:
            self._events += [dict(zip(fields, row, strict=True)) for row in message["X"]]
        else:
            self._events += parser.events(message)
        return "to learn from" if rows.labels else "to predict"

    def _label(self, message: Any) -> str:
        events = self._blueprint.parser.events(message)
        labels = [raw for _, raw in map(self._decoder.label, events) if raw is not None]
        if not labels:
            return "to skip"
        self._blueprint.parts.task.labels(labels)
        return "with a label"

    def _advice(self, field: str) -> str:
        unused = set().union(*self._events) - {*self._stream.fields, self._stream.target}
        similar = difflib.get_close_matches(field, unused, n=1)
        return f"Did you mean {similar[0]!r}?" if similar else "Check its name"
