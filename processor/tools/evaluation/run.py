"""Test-then-train over a table: its rows go through the engine as a live stream's events would."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, final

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
_Row = tuple[int, str | None, dict[str, Any]]  # its number, its key and its event


class _Message(NamedTuple):
    key: str | None
    event: dict[str, Any]
    row: int
    counts: bool = True  # if refused; not so a request that only `predictions` calls for


@dataclass(frozen=True)
class PooledScores:
    """Of all a stream's models. As in a report, each part holds `recent` and `total`."""

    rows: int
    metrics: dict[str, Averages]
    baseline: dict[str, Averages]
    baseline_name: str


class FirstRows(NamedTuple):
    """The scores of the first rows, and the `warm_up` that would leave them all out."""

    warm_up: int
    scores: PooledScores


@dataclass(frozen=True)
class Evaluation:
    """`history` has the scores at each checkpoint, and at the end."""

    problem: Problem
    keys: dict[str, Any]  # the settings with which a live stream gets these scores
    delay: int
    warm_up: int
    models: list[Model]
    history: list[PooledScores]
    first_rows: FirstRows | None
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
    """Compiles when it is made, and runs once.

    With a delay, labels arrive as real late labels. The first `warm_up` rows are learned and not
    scored. Each row's prediction is written to `predictions` as a line of JSON.
    """

    rows_at_once = 2048
    most_first_rows = 100

    def __init__(
        self,
        problem: Problem,
        hidden: Sequence[int] = (),
        delay: int = 0,
        warm_up: int = 0,
        predictions: IO[bytes] | None = None,
    ) -> None:
        if warm_up >= problem.table.rows:
            raise DriftlineError(
                f"--warm-up leaves none of the {problem.table.rows:,} rows to score"
            )
        self._problem, self._delay, self._warm_up = problem, delay, warm_up
        self._predictions = predictions
        self._keys = problem.stream_keys(hidden, delay)
        self._live = Blueprint(self._settings().stream(_STREAM))
        # No reports are needed, and nothing times out, since the clock stands still.
        settings = self._settings(topic=_STREAM, report_every=_NEVER, max_waiting=delay + 1)
        self._engine, self._topics = Engine(settings), settings
        self._engine.warm_up()
        self._offset = 0
        self._labels_due: deque[_Message | None] = deque()
        self._unscored: dict[str | None, int] = {}  # by key
        self._refused, self._first_refusal = 0, None

    def run(
        self, checkpoints: Collection[int] = (), advance: Callable[[int], None] = lambda rows: None
    ) -> Evaluation:
        """`checkpoints` are counts of the table's rows. `advance` is told of those done."""
        table, history, start = self._problem.table, [], None
        lag = min(self._delay, table.rows)
        # Those that are answered before any label has come are among the first rows.
        first_rows = lag + min(self.most_first_rows, table.rows // 10)
        warm = self._warm_up and self._warm_up + lag  # when the warm-up's last label has come
        for done in self._steps(lag, {*checkpoints, warm, first_rows + lag}, advance):
            if done == warm:
                self._restart_scores()
            elif done > warm and done in checkpoints:
                history.append(self._scores())
            if done == first_rows + lag and done > warm:
                start = FirstRows(first_rows, self._scores())
        models = [model.under(self._live) for model in self._engine.models(_STREAM)]
        history.append(pool(models, self._unscored))
        if not history[-1].rows:
            cause = self._first_refusal or "none has both a target and a key"
            what = "no row after the warm-up" if self._warm_up else "no row"
            raise DriftlineError(f"{table.path}: {what} could be learned: {cause}")
        setting = self._problem, self._keys, self._delay, self._warm_up
        return Evaluation(*setting, models, history, start, self._refused, self._first_refusal)

    def _steps(self, lag: int, stops: set[int], advance: Callable[[int], None]) -> Iterator[int]:
        """Counts the rows sent, and then `lag` more, in which only labels come."""
        table, done = self._problem.table, 0

        def spans(end: int) -> Iterator[tuple[int, int]]:
            edges = {*range(done, end, self.rows_at_once), *stops, end}
            return itertools.pairwise(sorted(edge for edge in edges if done <= edge <= end))

        columns = [self._problem.target, *table.features, *filter(None, [table.key])]
        for chunk in table.chunks(columns):
            for first, stop in spans(done + len(chunk[0])):
                self._feed([column[first - done : stop - done] for column in chunk], first)
                advance(stop - first)
                yield stop
            done += len(chunk[0])
        for first, stop in spans(done + lag):
            self._send(filter(None, [self._labels_due.popleft() for _ in range(first, stop)]))
            yield stop

    def _settings(self, **changes: Any) -> Settings:
        streams = {_STREAM: self._keys | changes}
        return parse_settings({"streams": streams}, str(self._problem.table.path))

    def _scores(self) -> PooledScores:
        return pool(self._engine.models(_STREAM), self._unscored)

    def _restart_scores(self) -> None:
        for model in list(self._engine.models(_STREAM)):
            self._unscored[model.key] = model.summary()["rows_seen"]
            self._engine.put(_STREAM, model.without_scores())

    def _feed(self, columns: list[list[Any]], first_row: int) -> None:
        """The labels, each feature and any keys. A row with no key is skipped."""
        stream, table = self._live.settings, self._problem.table
        names = [stream.target, *stream.fields, *filter(None, [stream.key_field])]
        by_name = dict(zip(names, columns, strict=False))
        if not (self._delay or self._predictions or table.key) and self._learn_at_once(by_name):
            return
        keys = columns[-1] if table.key else [""] * len(columns[0])
        events = (
            dict(zip(by_name, row, strict=True)) for row in zip(*by_name.values(), strict=True)
        )
        rows = zip(itertools.count(first_row), keys, events)
        self._send(self._delayed(rows) if self._delay else self._undelayed(rows))

    def _learn_at_once(self, columns: dict[str, list[Any]]) -> bool:
        labelled = [label is not None for label in columns[self._live.settings.target]]
        if not all(labelled):
            columns = {name: list(itertools.compress(c, labelled)) for name, c in columns.items()}
        return not any(labelled) or self._engine.learn_columns(_STREAM, columns)

    def _undelayed(self, rows: Iterable[_Row]) -> Iterator[_Message]:
        """A request changes no model, so one before each row shows what that row is scored on."""
        target = self._live.settings.target
        for row, key, event in rows:
            is_labelled = event[target] is not None
            if key is not None and self._predictions:
                yield _Message(key, event | {target: None}, row, counts=False)
            if key is not None and is_labelled:
                yield _Message(key, event, row)

    def _delayed(self, rows: Iterable[_Row]) -> Iterator[_Message]:
        """Row i asks for its prediction, and then the label of row i - delay arrives."""
        stream = self._live.settings
        repeated = [*filter(None, [stream.id_field, stream.key_field])]
        for row, key, event in rows:
            label, late = event.pop(stream.target), None
            if key is not None and label is not None:
                event[stream.id_field] = row
                late = _Message(key, {n: event[n] for n in repeated} | {stream.target: label}, row)
            if late or (key is not None and self._predictions):
                yield _Message(key, event, row, counts=late is not None)
            self._labels_due.append(late)
            if len(self._labels_due) > self._delay and (due := self._labels_due.popleft()):
                yield due

    def _send(self, messages: Iterable[_Message]) -> None:
        sent = dict(enumerate(messages, self._offset))
        self._offset += len(sent)
        records = [
            Record(_STREAM, 0, offset, 0, key.encode() if key else None, orjson.dumps(event))
            for offset, (key, event, _, _) in sent.items()
        ]
        refusals, answers = self._topics.dead_letters_topic, self._topics.predictions_topic
        for output in self._engine.process(records):
            if output.topic == refusals and output.value:
                letter = orjson.loads(output.value)
                if sent[letter["source"]["offset"]].counts:
                    self._refused += 1
                    self._first_refusal = self._first_refusal or letter["detail"]
            elif self._predictions and output.topic == answers and output.value:
                answer = orjson.loads(output.value)
                line = {"row": sent[answer["source"]["offset"]].row} | answer["predictions"][0]
                line.pop("id", None)  # it is the row's number, and no id of the table's
                self._predictions.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))


def evenly_spaced(table: Table) -> set[int]:
    """Checkpoints for a plot. Taking the scores costs time for every key."""
    many_keys = table.key is not None and table.key.values is None
    points = 10 if many_keys else 50 if table.key else 200
    return {table.rows * point // points for point in range(1, points)}


def pool(models: Iterable[Model], unscored: Mapping[str | None, int]) -> PooledScores:
    """Every row counts equally, whichever model it went to."""
    models = list(models)
    summaries = [model.summary() for model in models]
    rows = [summary["rows_seen"] - unscored.get(summary["key"], 0) for summary in summaries]
    names = {summary["baseline"]["name"] for summary in summaries}

    def spans(part: str) -> dict[str, Averages]:
        return {
            span: _pool_metrics([summary[part][span] for summary in summaries], rows)
            for span in ("recent", "total")
        }

    name = names.pop() if len(names) == 1 else "best per key"
    scores = PooledScores(sum(rows), spans("metrics"), spans("baseline"), name)
    if len(models) > 1:
        _pool_ranks(models, scores)
    return scores


def _pool_ranks(models: Sequence[Model], scores: PooledScores) -> None:
    """Replace the scores that are no means over rows. The baselines keep too little for that."""
    program = models[0].blueprint.program
    tallies = (program.tree(model.state).tally for model in models)
    for name, (_, *values) in program.scoreboard.pooled(tallies).items():
        for span, value in zip(("recent", "total"), values, strict=True):
            scores.metrics[span][name] = None if math.isnan(value) else float(value)
            scores.baseline[span][name] = None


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
