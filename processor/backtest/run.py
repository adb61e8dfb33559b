"""Test-then-train over a table: its rows go through the engine as a live stream's events would."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple, final

import orjson

from processor.backtest.problem import Problem
from processor.backtest.scoring import NEVER, Advance, Scorer, Source
from processor.engine import Engine, Record
from processor.learning.blueprint import Blueprint
from processor.settings import Settings, StreamSettings, parse_settings
from producers.errors import DriftlineError

_STREAM = "table"
# The engine gets flat JSON under a Kafka key, with its gaps marked and a clock that stands still.
_FOR_TOPICS = {
    *("format", "root", "missing", "key_field", "key_format", "deduplicate", "max_seen_ids"),
    *("label_topic", "label_root", "label_id_field", "label_format", "label_time"),
    *("early_label_timeout", "clock"),
}

_Row = tuple[int, str | None, dict[str, Any]]  # its number in the file, its key and its event


class _Message(NamedTuple):
    key: str | None
    event: dict[str, Any]
    row: int
    counts: bool = True  # if refused; not so a request that only `predictions` calls for


@final
class Evaluator(Scorer):
    """Compiles when it is made, and runs once.

    With a delay, labels arrive as real late labels. The first `warm_up` rows are learned and not
    scored. Each row's prediction is written to `predictions` as a line of JSON.
    """

    rows_at_once = 2048

    def __init__(
        self,
        problem: Problem,
        hidden: Sequence[int] = (),
        delay: int = 0,
        warm_up: int = 0,
        predictions: IO[bytes] | None = None,
    ) -> None:
        rows, keys = problem.table.rows, problem.stream_keys(hidden, delay)
        if warm_up >= rows:
            raise DriftlineError(f"--warm-up leaves none of the {rows:,} rows to score")
        self._problem, self._predictions = problem, predictions
        live = Blueprint(self._settings(keys).stream(_STREAM))
        unread = {} if predictions else {"explain": 0}
        self._topics = self._settings(_for_a_table(keys, live.settings, delay) | unread)
        self._offset = 0
        self._labels_due: deque[_Message | None] = deque()
        self._refused, self._first_refusal = 0, ""
        engine = Engine(self._topics)
        setting = keys, problem.classes, rows, delay, warm_up
        super().__init__(engine, _STREAM, live, *setting, problem.findings)

    def _points(self) -> int:
        key = self._problem.table.key
        return 50 if key and key.values else super()._points()

    def _source(self) -> Source:
        table, gaps, omissions = self._problem.table, self._problem.target.gaps, []
        roles = {"target": self._problem.target, "key": table.key}
        roles |= {"action": table.annotations[0]} if self.live.settings.actions else {}
        for what, count in ((what, column and column.gaps) for what, column in roles.items()):
            if count:
                omissions += [f"{count:,} of {table.rows:,} rows have no {what} and were skipped"]
        if self._refused:
            omissions += [
                f"{self._refused:,} message(s) were refused, first: {self._first_refusal}"
            ]
        described = (
            table.path.name,
            table.feature_names,
            repr(table.key.name) if table.key else None,
        )
        return Source(*described, table.rows, gaps, self._refused, omissions)

    def _failure(self, what: str) -> str:
        cause = self._first_refusal or "none has both a target and a key"
        return f"{self._problem.table.path}: {what}: {cause}"

    def _steps(self, lag: int, stops: set[int], advance: Advance) -> Iterator[int]:
        """Counts the rows sent, and then `lag` more, in which only labels come."""
        table, done = self._problem.table, 0

        def spans(end: int) -> Iterator[tuple[int, int]]:
            edges = {*range(done, end, self.rows_at_once), *stops, end}
            return itertools.pairwise(sorted(edge for edge in edges if done <= edge <= end))

        columns = [
            self._problem.target,
            *table.features,
            *table.annotations,
            *filter(None, [table.key]),
        ]
        for numbers, chunk in table.numbered_chunks(columns):
            for first, stop in spans(done + len(chunk[0])):
                span = slice(first - done, stop - done)
                self._feed([column[span] for column in chunk], numbers[span])
                advance(stop - first)
                yield stop
            done += len(chunk[0])
        for first, stop in spans(done + lag):
            self._send(filter(None, [self._labels_due.popleft() for _ in range(first, stop)]))
            yield stop

    def _settings(self, keys: dict[str, Any]) -> Settings:
        return parse_settings({"streams": {_STREAM: keys}}, str(self._problem.table.path))

    def _feed(self, columns: list[list[Any]], numbers: Sequence[int]) -> None:
        """The labels, each feature and any keys. A row with no key is skipped."""
        stream, table = self.live.settings, self._problem.table
        names = [stream.target, *stream.fields, *(column.name for column in table.annotations)]
        by_name = dict(zip(names, columns, strict=False))
        if stream.actions:  # Or a reward would go to its own pick, which was not made.
            pairs = zip(by_name[stream.action_field], by_name[stream.target], strict=True)
            by_name[stream.target] = [None if taken is None else y for taken, y in pairs]
        if not (self.delay or self._predictions or table.key) and self._learn_at_once(by_name):
            return
        keys = columns[-1] if table.key else [""] * len(columns[0])
        events = (
            dict(zip(by_name, row, strict=True)) for row in zip(*by_name.values(), strict=True)
        )
        rows = zip(numbers, keys, events, strict=True)
        self._send(self._delayed(rows) if self.delay else self._undelayed(rows))

    def _learn_at_once(self, columns: dict[str, list[Any]]) -> bool:
        labelled = [label is not None for label in columns[self.live.settings.target]]
        if not all(labelled):
            columns = {name: list(itertools.compress(c, labelled)) for name, c in columns.items()}
        return not any(labelled) or self.engine.learn_columns(_STREAM, columns)

    def _undelayed(self, rows: Iterable[_Row]) -> Iterator[_Message]:
        """A request changes no model, so one before each row shows what that row is scored on."""
        target = self.live.settings.target
        for row, key, event in rows:
            is_labelled = event[target] is not None
            if key is not None and self._predictions:
                yield _Message(key, event | {target: None}, row, counts=False)
            if key is not None and is_labelled:
                yield _Message(key, event, row)

    def _delayed(self, rows: Iterable[_Row]) -> Iterator[_Message]:
        """Row i asks for its prediction, and then the label of row i - delay arrives."""
        stream = self.live.settings
        for row, key, event in rows:
            label, late = event.pop(stream.target), None
            if key is not None and label is not None:
                event[stream.id_field] = row
                late = _Message(key, {stream.id_field: row, stream.target: label}, row)
            if late or (key is not None and self._predictions):
                yield _Message(key, event, row, counts=late is not None)
            self._labels_due.append(late)
            if len(self._labels_due) > self.delay and (due := self._labels_due.popleft()):
                yield due

    def _send(self, messages: Iterable[_Message]) -> None:
        sent = dict(enumerate(messages, self._offset))
        self._offset += len(sent)
        records = [
            Record(_STREAM, 0, offset, 0, key.encode() if key else None, orjson.dumps(event))
            for offset, (key, event, _, _) in sent.items()
        ]
        refusals, answers = self._topics.dead_letters_topic, self._topics.predictions_topic
        for output in self.engine.process(records):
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


def _for_a_table(keys: dict[str, Any], live: StreamSettings, delay: int) -> dict[str, Any]:
    unused = _FOR_TOPICS | live.clock_only
    own = {
        "topic": _STREAM,
        "keyed": live.has_keys,
        "report_every": NEVER,
        "max_waiting": delay + 1,
    }
    return {key: value for key, value in keys.items() if key not in unused} | own
