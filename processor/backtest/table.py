"""A table as the source of a backtest: each row becomes the records that a producer would send."""

import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, final

from processor.backtest import labelled
from processor.backtest.findings import logged_fields, review
from processor.backtest.problem import Entry, Keys, Problem, Steps
from processor.backtest.written import keys_of, plain_value
from processor.codecs.schemas import Schemas
from processor.documents import compact_json
from processor.producing.feeding import feed_for_stream
from processor.settings import Settings, StreamSettings, parse_settings
from processor.topics.merge import Timer
from producers.errors import DriftlineError
from producers.records import Record
from producers.tables import Column, Table, TableOptions, read_header
from producers.tables.names import listing
from producers.values import fold, spelling

# The records are flat JSON under a Kafka key, on one topic, with a clock that stands still.
_ONLY_FOR_TOPICS = {
    *("format", "root", "missing", "key_field", "key_format", "deduplicate", "max_seen_ids"),
    *("label_topic", "label_root", "label_id_field", "label_format", "label_time"),
    *("topic", "early_label_timeout", "learn_after", "clock", "max_waiting"),
}

_Row = tuple[int, str | None, dict[str, Any]]  # its number in the file, its key and its event


@final
class TableSource:
    """`table` has the stream's features, in order. A row with no target or no key is skipped."""

    stream, unit, partitions = "table", "rows", 1

    def __init__(self, table: Table, target: Column, has_actions: bool, delay: int = 0) -> None:
        self.table, self.target, self.has_actions, self.delay = table, target, has_actions, delay
        self.name, self.length, self.schemas = table.path.name, table.rows, Schemas()
        self.key = repr(table.key and table.key.name)
        needed = {"target": target, "key": table.key}
        needed |= {"action": table.annotations[0]} if has_actions else {}
        self.skipped: Mapping[str, int] | None = {p: c.gaps for p, c in needed.items() if c}

    def settings(self, keys: Keys) -> Settings:
        return parse_settings({"streams": {self.stream: keys}}, str(self.table.path))

    def playable(self, keys: Keys) -> Keys:
        live = self.settings(keys).stream(self.stream)
        unused = _ONLY_FOR_TOPICS | live.clock_only
        return {key: v for key, v in keys.items() if key not in unused} | {"keyed": live.has_keys}

    def steps(self, stream: StreamSettings, timer: Timer, probes: bool) -> Steps:
        """With a delay, row i asks for its prediction, and then row i - delay gets its label."""
        topic, target, offsets = stream.topic, stream.target, itertools.count()
        due = deque[_Row | None]()

        def entry(row: int, key: str | None, event: dict[str, Any], probe: bool = False) -> Entry:
            kafka_key = key.encode() if key else None
            record = Record(topic, 0, next(offsets), 0, kafka_key, compact_json(event))
            return Entry(record, row, probe)

        for row, key, event in self._rows(stream):
            step, late, has_label = [], None, key is not None and event[target] is not None
            if has_label and self.delay:
                late = row, key, {stream.id_field: row, target: event.pop(target)}
                event[stream.id_field] = row
            elif probes and key is not None:
                step.append(entry(row, key, event | {target: None}, probe=True))
            if has_label:
                step.append(entry(row, key, event))
            due.append(late)
            if len(due) > self.delay and (label := due.popleft()):
                step.append(entry(*label))
            yield step
        yield from ([entry(*label)] if label else [] for label in due)

    def _rows(self, stream: StreamSettings) -> Iterator[_Row]:
        table = self.table
        names = [stream.target, *stream.fields, *(column.name for column in table.annotations)]
        columns = [self.target, *table.features, *table.annotations, *filter(None, [table.key])]
        for numbers, chunk in table.numbered_chunks(columns):
            keys = chunk.pop() if table.key else [""] * len(numbers)
            if self.has_actions:  # Or the reward would go to the model's pick, which was not made.
                pairs = zip(chunk[names.index(stream.action_field)], chunk[0], strict=True)
                chunk[0] = [None if action is None else reward for action, reward in pairs]
            events = map(dict, map(zip, itertools.repeat(names), zip(*chunk, strict=True)))
            yield from zip(numbers, keys, events, strict=True)


def delayed(problem: Problem[TableSource], rows: int) -> Problem[TableSource]:
    """With each label so many rows late, and the settings that late labels need."""
    source, keys = problem.source, dict(problem.keys)
    if rows and "label_timeout" not in keys:
        # A delay in rows says nothing of time, so this is a start for the user to edit.
        keys["label_timeout"] = "1d"
        taken = {c.name for c in (*source.table.features, source.target, source.table.key) if c}
        while (name := keys.get("id_field", "id")) in taken:
            keys["id_field"] = f"event_{name}"
    late = TableSource(source.table, source.target, source.has_actions, rows)
    return replace(problem, source=late, keys=keys)


def given_problem(
    path: Path, options: TableOptions, stream: StreamSettings
) -> Problem[TableSource]:
    """Read the table as `produce file` would for this stream."""
    marks = (*stream.missing, *map(plain_value, options.missing))
    options = replace(options, missing=tuple(map(spelling, marks)))
    # A table needs no column for the clock, which stands still.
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
