"""Test-then-train over a table: its rows go through the engine as a live stream's events would."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, final

import orjson

from processor.engine import Engine, Record
from processor.learning.blueprint import Blueprint
from processor.learning.model import Model
from processor.settings import Settings, parse_settings
from processor.tools.evaluation.problem import Problem
from producers.errors import DriftlineError
from producers.tables import Table

_STREAM = "table"
_NEVER = 2**40

Averages = dict[str, float | None]
_Keyed = tuple[str | None, dict[str, Any]]


@dataclass(frozen=True)
class PooledScores:
    """Of all a stream's models. As in a report, each part holds `recent` and `total`."""

    rows: int
    metrics: dict[str, Averages]
    baseline: dict[str, Averages]
    baseline_name: str


@dataclass(frozen=True)
class Evaluation:
    """`history` has the scores at each checkpoint, and at the end."""

    problem: Problem
    keys: dict[str, Any]  # the settings with which a live stream gets these scores
    delay: int
    models: list[Model]
    history: list[PooledScores]
    refused: int
    first_refusal: str | None

    @property
    def scores(self) -> PooledScores:
        return self.history[-1]

    @property
    def loss(self) -> str:
        """The name of the metric by which model and baseline are compared."""
        return self.models[0].blueprint.program.scoreboard.loss

    @property
    def titles(self) -> dict[str, str]:
        fields = self.models[0].blueprint.parts.task.Metrics.model_fields
        return {name: field.title or name for name, field in fields.items()}


@final
class Evaluator:
    """Compiles when it is made, and runs once. With a delay, labels arrive as real late labels."""

    rows_at_once = 2048

    def __init__(self, problem: Problem, hidden: Sequence[int] = (), delay: int = 0) -> None:
        self._problem, self._delay = problem, delay
        self._keys = problem.stream_keys(hidden, delay)
        self._live = Blueprint(self._settings().stream(_STREAM))
        # No reports are needed, and nothing times out, since the clock stands still.
        settings = self._settings(topic=_STREAM, report_every=_NEVER, max_waiting=delay + 1)
        self._engine, self._dead_letters = Engine(settings), settings.dead_letters_topic
        self._engine.warm_up()
        self._offsets, self._row_numbers = itertools.count(), itertools.count()
        self._labels_due: deque[_Keyed | None] = deque()
        self._refused, self._first_refusal = 0, None

    def run(
        self, checkpoints: Collection[int] = (), advance: Callable[[int], None] = lambda rows: None
    ) -> Evaluation:
        """`checkpoints` are counts of the table's rows. `advance` is told of those done."""
        table, history, done = self._problem.table, [], 0
        columns = [self._problem.target, *table.features, *filter(None, [table.key])]
        for chunk in table.chunks(columns):
            end = done + len(chunk[0])
            stops = {*range(done, end, self.rows_at_once), *checkpoints, end}
            for first, stop in itertools.pairwise(sorted(s for s in stops if done <= s <= end)):
                self._feed([column[first - done : stop - done] for column in chunk])
                advance(stop - first)
                if stop in checkpoints:
                    history.append(pool(self._engine.models(_STREAM)))
            done = end
        while self._labels_due:
            count = min(self.rows_at_once, len(self._labels_due))
            self._send(filter(None, [self._labels_due.popleft() for _ in range(count)]))
        models = [model.under(self._live) for model in self._engine.models(_STREAM)]
        history.append(pool(models))
        if not history[-1].rows:
            cause = self._first_refusal or "none has both a target and a key"
            raise DriftlineError(f"{table.path}: no row could be learned: {cause}")
        refusals = self._refused, self._first_refusal
        return Evaluation(self._problem, self._keys, self._delay, models, history, *refusals)

    def _settings(self, **changes: Any) -> Settings:
        streams = {_STREAM: self._keys | changes}
        return parse_settings({"streams": streams}, str(self._problem.table.path))

    def _feed(self, columns: list[list[Any]]) -> None:
        """The labels, each feature and any keys. A row with no label or no key is skipped."""
        stream, has_keys = self._live.settings, self._problem.table.key is not None
        names = [stream.target, *stream.fields, *filter(None, [stream.key_field])]
        if not (self._delay or has_keys) and None in columns[0]:
            labelled = [label is not None for label in columns[0]]
            columns = [list(itertools.compress(column, labelled)) for column in columns]
        if not columns[0]:
            return
        by_name = dict(zip(names, columns, strict=False))
        if self._delay or not self._engine.learn_columns(_STREAM, by_name):
            keys = columns[-1] if has_keys else [""] * len(columns[0])
            events = (
                dict(zip(by_name, row, strict=True)) for row in zip(*by_name.values(), strict=True)
            )
            rows = (
                None if key is None or event[stream.target] is None else (key, event)
                for key, event in zip(keys, events, strict=True)
            )
            self._send(self._delayed(rows) if self._delay else filter(None, rows))

    def _delayed(self, rows: Iterable[_Keyed | None]) -> Iterator[_Keyed]:
        """Row i asks for its prediction, and then the label of row i - delay arrives."""
        stream = self._live.settings
        repeated = [*filter(None, [stream.id_field, stream.key_field])]
        for row, number in zip(rows, self._row_numbers, strict=False):
            if row:
                key, event = row
                event[stream.id_field] = number
                label = {name: event[name] for name in repeated}
                row = key, label | {stream.target: event.pop(stream.target)}
                yield key, event
            self._labels_due.append(row)
            if len(self._labels_due) > self._delay and (due := self._labels_due.popleft()):
                yield due

    def _send(self, events: Iterable[_Keyed]) -> None:
        encode = self._live.parts.codec.encode
        records = [
            Record(_STREAM, 0, offset, 0, key.encode() if key else None, encode(event))
            for (key, event), offset in zip(events, self._offsets, strict=False)
        ]
        for output in self._engine.process(records):
            if output.topic == self._dead_letters and output.value:
                self._refused += 1
                self._first_refusal = self._first_refusal or orjson.loads(output.value)["detail"]


def evenly_spaced(table: Table) -> set[int]:
    """Checkpoints for a plot. Taking the scores costs time for every key."""
    many_keys = table.key is not None and table.key.values is None
    points = 10 if many_keys else 50 if table.key else 200
    return {table.rows * point // points for point in range(1, points)}


def pool(models: Iterable[Model]) -> PooledScores:
    """Every row counts equally, whichever model it went to."""
    summaries = [model.summary() for model in models]
    rows = [summary["rows_seen"] for summary in summaries]
    names = {summary["baseline"]["name"] for summary in summaries}

    def spans(part: str) -> dict[str, Averages]:
        return {
            span: _pool_metrics([summary[part][span] for summary in summaries], rows)
            for span in ("recent", "total")
        }

    name = names.pop() if len(names) == 1 else "best per key"
    return PooledScores(sum(rows), spans("metrics"), spans("baseline"), name)


def _pool_metrics(parts: Sequence[dict[str, Any]], rows: Sequence[int]) -> Averages:
    if len(parts) == 1:
        return parts[0]
    names = parts[0] if parts else ()
    return {name: _mean(name, [part[name] for part in parts], rows) for name in names}


def _mean(name: str, values: Sequence[float | None], rows: Sequence[int]) -> float | None:
    known = [(value, count) for value, count in zip(values, rows, strict=True) if value is not None]
    if not (total := sum(count for _, count in known)):
        return None
    if name == "rmse":
        return math.hypot(*(value * math.sqrt(count / total) for value, count in known))
    return sum(value * count for value, count in known) / total
