"""A table file as input messages, fitted to the stream that will read them.

A key also travels as the Kafka key, so its field gives way to another of the same name.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from processor.settings import Settings, StreamSettings
from producers import DriftlineError
from producers.messages import Keyed
from producers.tables import Table, TableOptions, read_header, read_table
from producers.tables.names import fold, listing
from producers.tables.table import Row, rows

_DEFAULT_TARGET = "y"


@dataclass(frozen=True)
class Feed:
    """A table, and the form in which its rows are sent."""

    table: Table
    positional: bool
    label_fields: tuple[str, ...]
    # Whether the stream's settings chose that form.
    fitted: bool

    def messages(self, batch_size: int) -> Iterator[Keyed]:
        # One message has one key, and either all its labels or none.
        runs = itertools.groupby(rows(self.table), lambda row: (row.key, row.label is None))
        for (key, _), run in runs:
            while group := list(itertools.islice(run, batch_size)):
                if self.positional:
                    yield key, self._batch(group)
                else:
                    events = list(map(self._event, group))
                    yield key, events if batch_size > 1 else events[0]

    def notes(self) -> Iterator[str]:
        table = self.table
        yield from table.notes
        names = listing(table.feature_names)
        if self.positional:
            yield f"the columns of X are {names}"
            if table.target and self.label_fields[0] != _DEFAULT_TARGET and not self.fitted:
                yield f'the labels go under {table.target.name!r}, for `key_field = "y"`'
        elif names and not self.fitted:
            yield (
                f"the events' fields are {names}. The stream's `features` must spell them so; "
                "if it gives only a width, add --positional or --config"
            )
        if table.target is None:
            yield "the rows go without labels, to get predictions; --target names a label column"
        elif table.target.gaps:
            count = f"{table.target.gaps:,} of {table.rows:,} rows"
            yield f"{count} have no target; they get predictions and teach nothing"
        if table.key and table.key.gaps:
            yield f"{table.key.gaps:,} rows have no key; a keyed stream will refuse them"

    def _event(self, row: Row) -> dict[str, Any]:
        """The label stands under each of `label_fields`."""
        table, label_fields = self.table, self.label_fields
        roles = ((table.id, row.id), (table.key, row.key))
        fields = {r.name: v for r, v in roles if r and v is not None and r.name not in label_fields}
        fields.update(zip(table.feature_names, row.features, strict=True))
        return fields if row.label is None else fields | dict.fromkeys(label_fields, row.label)

    def _batch(self, group: list[Row]) -> dict[str, Any]:
        """The features under `X` in the table's order, and the labels under the first field."""
        table, batch = self.table, dict[str, Any]()
        if table.key and table.key.name not in ("X", *self.label_fields):
            batch[table.key.name] = group[0].key
        if table.id and table.id != table.key:
            batch[table.id.name] = [row.id for row in group]
        batch["X"] = [row.features for row in group]
        if group[0].label is not None:
            batch[self.label_fields[0]] = [row.label for row in group]
        return batch


def plain_feed(path: Path, options: TableOptions, positional: bool) -> Feed:
    """With no settings to ask, the label goes under its column's name and the default one."""
    table = read_table(path, replace(options, default_target=_DEFAULT_TARGET))
    if positional:
        target = table.target.name if table.target else ""
        return _in_batches(table, target, options.key, fitted=False)
    others = [column.name for column in (*table.features, table.key) if column]
    names = [table.target.name, _DEFAULT_TARGET] if table.target else []
    label_fields = tuple(name for name in names if name not in others)
    return Feed(table, False, label_fields, fitted=False)


def feed_for_stream(
    path: Path, options: TableOptions, stream: StreamSettings, positional: bool
) -> Feed:
    if stream.keyed and not (options.key or stream.key_field):
        raise DriftlineError("the stream is keyed, so name the column of keys with --key")
    key = stream.key_field or options.key
    options = replace(options, key=key, default_target=stream.target, id_field=stream.id_field)
    if stream.label_timeout and _holds_only_labels(path, options, stream):
        return Feed(read_table(path, options), False, (stream.target,), fitted=True)
    by_width = isinstance(stream.features, int)
    if not (by_width or options.features):
        as_text = (*options.categorical, *stream.categorical, *stream.series, *stream.text)
        options = replace(options, features=stream.fields, categorical=as_text, time=stream.time)
    elif not (by_width or positional):
        raise DriftlineError("the stream names its features; drop --features, or add --positional")
    table = read_table(path, options)
    if len(table.features) != len(stream.fields):
        raise DriftlineError(
            f"the stream takes {len(stream.fields)} features and {path} gives "
            f"{len(table.features)}: {listing(table.feature_names)}. "
            "Choose with --target, --features or --exclude"
        )
    if by_width or positional:
        return _in_batches(table, stream.target, stream.key_field, fitted=True)
    return Feed(table, False, (stream.target,), fitted=True)


def _in_batches(table: Table, target: str, key_field: str | None, fitted: bool) -> Feed:
    """A batch has its labels under `y`, or under the target's name where `y` is the key field."""
    label_fields = (target,) if key_field == _DEFAULT_TARGET else (_DEFAULT_TARGET, target)
    needed = [table.id and table.id != table.key and table.id.name, fitted and key_field]
    for name, count in Counter(["X", label_fields[0], *filter(None, needed)]).items():
        if count > 1:
            raise DriftlineError(
                f"a batch would have two fields named {name!r}. Rename that column, or name the "
                "stream's features and send without --positional"
            )
    return Feed(table, True, label_fields, fitted)


def _holds_only_labels(path: Path, options: TableOptions, stream: StreamSettings) -> bool:
    """Late labels: an id and a target, and none of the stream's features."""
    header = set(map(fold, read_header(path, options)))
    needed = {fold(stream.id_field), fold(options.target or stream.target)}
    others = header - needed - {fold(options.key or "")}
    if isinstance(stream.features, int):
        return needed <= header and not others
    return needed <= header and others.isdisjoint(map(fold, stream.fields))


def choose_stream(settings: Settings, name: str | None, topic: str | None) -> StreamSettings:
    """The stream of that name, else the only one, else the only one that reads the topic."""
    if name is not None:
        return settings.stream(name)
    streams = list(settings.streams.values())
    if len(streams) > 1:
        streams = [stream for stream in streams if stream.topic == topic]
    if len(streams) != 1:
        raise DriftlineError(f"choose a stream with --stream: {listing(list(settings.streams))}")
    return streams[0]
