"""The table as the messages that a live stream would have seen, one row in each."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, final

import orjson

from processor.engine import Engine, Record
from processor.learning.model import Model
from processor.settings import Settings, StreamSettings
from processor.tools.evaluation.feeder import Feeder
from producers.tables import Table
from producers.tables.messages import Row, rows

# The messages that lead up to one label, and that label.
_Step = tuple[bytes, ...]


@final
class MessageFeeder(Feeder):
    """`settings` has one stream, named after its topic."""

    def __init__(self, table: Table, settings: Settings, delay: int) -> None:
        ((self._name, stream),) = settings.streams.items()
        self._engine, self._dead_letters = Engine(settings), settings.dead_letters_topic
        self._steps = _late_labels(table, stream, delay) if delay else _instant_labels(table)
        self._offsets = itertools.count()

    def warm_up(self) -> None:
        self._engine.warm_up()

    def feed(self, labels: int) -> int:
        steps = list(itertools.islice(self._steps, labels))
        values = zip(itertools.chain.from_iterable(steps), self._offsets, strict=False)
        records = [Record(self._name, 0, offset, 0, None, value) for value, offset in values]
        for output in self._engine.process(records):
            if output.topic == self._dead_letters and output.value:
                self._note_refusals(1, orjson.loads(output.value)["detail"])
        return len(steps)

    def models(self) -> list[Model]:
        return list(self._engine.models(self._name))


def _instant_labels(table: Table) -> Iterator[_Step]:
    for row in rows(table):
        if _can_teach(table, row):
            yield (orjson.dumps({"X": (row.features,), "y": (row.label,), **_key(table, row)}),)


def _late_labels(table: Table, stream: StreamSettings, delay: int) -> Iterator[_Step]:
    """Row i asks for its prediction, and then the label of row i - delay arrives."""
    asked: list[bytes] = []
    labels: deque[bytes | None] = deque()
    for number, row in enumerate(rows(table)):
        label = None
        if _can_teach(table, row):
            common = {stream.id_field: number, **_key(table, row)}
            asked.append(orjson.dumps({"X": (row.features,), **common}))
            label = orjson.dumps({stream.target: row.label, **common})
        labels.append(label)
        if len(labels) > delay and (due := labels.popleft()):
            yield (*asked, due)
            asked = []
    for due in filter(None, labels):
        yield (*asked, due)
        asked = []


def _can_teach(table: Table, row: Row) -> bool:
    return row.label is not None and (table.key is None or row.key is not None)


def _key(table: Table, row: Row) -> dict[str, Any]:
    return {table.key.name: row.key} if table.key else {}
