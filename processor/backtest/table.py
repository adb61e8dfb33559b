"""A table as the source of a backtest: each row becomes the records that a producer would send."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, final

from processor.backtest import labelled
from processor.backtest.findings import logged_fields, review
from processor.backtest.problem import Entry, Keys, Problem, Steps, Wanted
from processor.backtest.timing import Lateness, Timing, timing_of
from processor.backtest.written import keys_of, plain_value
from processor.codecs.schemas import Schemas
from processor.documents import compact_json
from processor.producing.feeding import feed_for_stream
from processor.settings import Settings, StreamSettings, parse_settings
from processor.topics.merge import Timer
from producers.errors import DriftlineError
from producers.records import Record
from producers.tables import Column, Kind, Table, TableOptions, read_header
from producers.tables.names import listing
from producers.values import fold, spelling

# The records are flat JSON under a Kafka key, on one topic, and stamped with their rows' times.
_ONLY_FOR_TOPICS = {
    *("format", "root", "missing", "key_field", "key_format", "deduplicate", "max_seen_ids"),
    *("label_topic", "label_root", "label_id_field", "label_format", "label_time"),
    *("topic", "early_label_timeout", "clock", "idle_timeout", "checkpoint_every", "checkpoints"),
}
_ONLY_IN_TIME = {"learn_after", "max_waiting"}


class _Row(NamedTuple):
    number: int  # in the file
    key: str | None
    event: dict[str, Any]
    time: int
    label_time: float  # NaN for never


@final
class TableSource:
    """`table` has the stream's features, in order. A row with no key is skipped, and so is one
    with no target, unless the table is played in time."""

    stream, unit, partitions = "table", "rows", 1

    def __init__(
        self, table: Table, target: Column, has_actions: bool, timing: Timing | None = None
    ) -> None:
        self.table, self.target, self.has_actions = table, target, has_actions
        self.timing = timing = timing or Timing()
        self.delay, self.is_complete, self.has_times = (
            timing.rows,
            not timing.has_silence,
            bool(table.clock),
        )
        self.name, self.length, self.schemas = table.path.name, table.rows, Schemas()
        self.key = repr(table.key and table.key.name)
        needed = {"target": None if timing.is_in_time else target, "key": table.key}
        needed |= {"action": table.annotations[0]} if has_actions else {}
        self.skipped: Mapping[str, int] | None = {p: c.gaps for p, c in needed.items() if c}

    def settings(self, keys: Keys) -> Settings:
        return parse_settings({"streams": {self.stream: keys}}, str(self.table.path))

    def playable(self, keys: Keys) -> Keys:
        live = self.settings(keys).stream(self.stream)
        unused = (
            _ONLY_FOR_TOPICS
            | live.clock_only
            | (set() if self.timing.is_in_time else _ONLY_IN_TIME)
        )
        own = {key: v for key, v in keys.items() if key not in unused} | {"keyed": live.has_keys}
        if self.timing.span >= (live.label_timeout or math.inf):  # These labels all come.
            own["label_timeout"] = 2 * self.timing.span
        return own | {"learn_after": live.label_timeout} if self.timing.is_assumed else own

    def steps(self, stream: StreamSettings, timer: Timer, wanted: Wanted) -> Steps:
        offsets = itertools.count()

        def entry(row: _Row, event: dict[str, Any], time: float, probe: bool = False) -> Entry:
            key, value = row.key.encode() if row.key else None, compact_json(event)
            return Entry(
                Record(stream.topic, 0, next(offsets), int(time), key, value), row.number, probe
            )

        rows = self._rows(stream, wanted)
        if self.timing.is_in_time:
            return self._in_time(stream, rows, entry)
        return self._by_rows(stream, rows, entry, wanted.probes)

    def _by_rows(
        self,
        stream: StreamSettings,
        rows: Iterable[_Row],
        entry: Callable[..., Entry],
        probes: bool,
    ) -> Steps:
        """With a delay, row i asks for its prediction, and then row i - delay gets its label."""
        target, due, now = stream.target, deque[tuple[_Row, dict[str, Any]] | None](), 0
        for row in rows:
            step, late, event, now = [], None, row.event, row.time
            has_label = row.key is not None and event[target] is not None
            if has_label and self.delay:
                late = row, {stream.id_field: row.number, target: event.pop(target)}
                event[stream.id_field] = row.number
            elif probes and row.key is not None:
                step.append(entry(row, event | {target: None}, now, probe=True))
            if has_label:
                step.append(entry(row, event, now))
            due.append(late)
            if len(due) > self.delay and (label := due.popleft()):
                step.append(entry(*label, now))
            yield step
        yield from ([entry(*label, now)] if label else [] for label in due)

    def _in_time(
        self, stream: StreamSettings, rows: Iterable[_Row], entry: Callable[..., Entry]
    ) -> Steps:
        """Each row asks for its prediction, after the labels that have come before its time."""
        due: list[tuple[float, int, _Row, Any]] = []
        # Unless the table says that it was reported, a default label is what silence stands for.
        silent = (
            None
            if self.timing.column or stream.default_label is None
            else spelling(stream.default_label)
        )

        def next_label() -> Entry:
            time, _, row, label = heapq.heappop(due)
            return entry(row, {stream.id_field: row.number, stream.target: label}, time)

        for position, row in enumerate(rows):
            step = []
            while due and due[0][0] < row.time:
                step.append(next_label())
            label = row.event.pop(stream.target)
            if row.key is not None and (label is not None or not self.has_actions):
                step.append(entry(row, row.event | {stream.id_field: row.number}, row.time))
                if label is not None and row.label_time >= row.time and spelling(label) != silent:
                    heapq.heappush(due, (row.label_time, position, row._replace(event={}), label))
            yield step
        while due:
            yield [next_label()]

    def _rows(self, stream: StreamSettings, wanted: Wanted) -> Iterator[_Row]:
        table = self.table
        names = [stream.target, *stream.fields, *(column.name for column in table.annotations)]
        columns = [self.target, *table.features, *table.annotations, *filter(None, [table.key])]
        if wanted.column and fold(wanted.column) not in map(fold, names):
            names.append(wanted.column)
            columns.insert(
                len(names) - 1,
                Column(
                    name=table.name_of(wanted.column), kind=Kind.TEXT, gap_words=frozenset({""})
                ),
            )
        has_stamps = self.timing.is_in_time or (table.clock and (wanted.times or stream.entities))
        moments = self.timing.moments(table) if has_stamps else itertools.repeat(None)
        for (numbers, chunk), times in zip(table.numbered_chunks(columns), moments, strict=False):
            keys = chunk.pop() if table.key else [""] * len(numbers)
            if self.has_actions:  # Or the reward would go to the model's pick, which was not made.
                pairs = zip(chunk[names.index(stream.action_field)], chunk[0], strict=True)
                chunk[0] = [None if action is None else reward for action, reward in pairs]
            events = map(dict, map(zip, itertools.repeat(names), zip(*chunk, strict=True)))
            stamps = [each.tolist() for each in times] if times else [itertools.repeat(0)] * 2
            yield from map(_Row, numbers, keys, events, *stamps)


def delayed(
    problem: Problem[TableSource], late: Lateness, options: TableOptions | None = None
) -> Problem[TableSource]:
    """With its labels as late as the user or the settings say, and the settings that this needs."""
    source, table = problem.source, problem.source.table
    timing, keys, notes = timing_of(table, options or TableOptions(), problem.keys, late)
    if "label_timeout" in keys and "label_timeout" not in problem.keys:
        taken = {c.name for c in (*table.features, source.target, table.key) if c}
        if problem.row_id:
            keys["id_field"] = problem.row_id
            notes.append(f"a live label will name its event by {problem.row_id!r}; see `id_field`")
        while (name := keys.get("id_field", "id")) in taken:
            keys["id_field"] = f"event_{name}"
    source = TableSource(table, source.target, source.has_actions, timing)
    return replace(problem, source=source, keys=keys, notes=(*problem.notes, *notes))


def with_label_time(path: Path, options: TableOptions, stream: StreamSettings) -> TableOptions:
    """A column that is named as the stream's `label_time` serves for --label-time."""
    name = stream.label_time if stream.label_time != stream.time else None
    is_there = name and fold(name) in map(fold, read_header(path, options))
    return replace(options, label_time=name) if is_there and not options.label_time else options


def given_problem(
    path: Path, options: TableOptions, stream: StreamSettings
) -> Problem[TableSource]:
    """Read the table as `produce file` would for this stream."""
    marks = (*stream.missing, *map(plain_value, options.missing))
    options = replace(options, missing=tuple(map(spelling, marks)))
    # A table needs no column for a time that only serves the clock.
    has_time = fold(stream.time or "") in map(fold, read_header(path, options))
    timeless = stream.model_copy(update={} if has_time or not stream.clock_only else {"time": None})
    feed = feed_for_stream(path, options, timeless, positional=False)
    table = feed.table.with_key(stream.key_fields) if feed.key_parts else feed.table
    if table.target is None or not table.features:
        wanted = listing([*stream.fields, stream.target])
        raise DriftlineError(f"{path} needs the stream's features and its target: {wanted}")
    action, propensity = logged_fields(stream, [column.name for column in table.annotations])
    if stream.actions and not action:
        raise DriftlineError(f"{path} needs the action that was taken: {stream.action_field!r}")
    keys = keys_of(stream) | ({"missing": list(dict.fromkeys(marks))} if marks else {})
    features, classes = table.feature_names, tuple(stream.parts().task.classes)
    sample = partial(labelled.of_table, table)
    findings = review(sample, table.target.name, features, action, propensity)
    source = TableSource(table, table.target, bool(action))
    return Problem(source, keys, features, classes, table.notes, findings)
