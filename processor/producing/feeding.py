"""A table file as input messages, fitted to the stream that will read them.

A key also travels as the Kafka key, so its field gives way to another of the same name. Where a
stream's names are paths, or it has a `root`, the fields are nested accordingly.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from processor.messages import paths
from processor.settings import Settings, StreamSettings
from producers import DriftlineError
from producers.messages import Keyed
from producers.tables import Table, TableOptions, in_order, read_header, read_table
from producers.tables.columns import Column, Kind
from producers.tables.names import listing
from producers.tables.table import Row, rows
from producers.values import fold, joined

DEFAULT_TARGET = "y"


@dataclass(frozen=True)
class Feed:
    """A table, and the form in which its rows are sent."""

    table: Table
    positional: bool
    label_fields: tuple[str, ...]
    # Whether the stream's settings chose that form.
    fitted: bool
    # Columns that are sent and are no features: the parts of a key of several, and a clock's time.
    key_parts: tuple[Column, ...] = ()
    times: tuple[Column, ...] = ()
    format: str = "json"
    root: str | None = None
    is_for_label_topic: bool = False
    renamed: Mapping[str, str] = field(default_factory=dict)
    # A value of the right type for each field that a schema of the topic should have.
    examples: Mapping[str, Any] = field(default_factory=dict)
    # The fields that the stream can do without, should the topic's schema have no place for them.
    spare: tuple[str, ...] = ()

    @property
    def has_keys(self) -> bool:
        return bool(self.table.key or self.key_parts)

    def example(self) -> Any:
        return self._rooted(_nested(self.examples))

    def messages(self, batch_size: int) -> Iterator[Keyed]:
        # One message has one key, and either all its labels or none.
        runs = itertools.groupby(self._rows(), lambda row: (row.key, row.label is None))
        for (key, _), run in runs:
            while group := list(itertools.islice(run, batch_size)):
                if self.positional:
                    yield key, self._rooted(self._batch(group))
                else:
                    events = list(map(self._event, group))
                    yield key, self._rooted(events if batch_size > 1 else events[0])

    def notes(self) -> Iterator[str]:
        table = self.table
        yield from table.notes
        names = listing(table.feature_names)
        if self.positional:
            yield f"the columns of X are {names}"
            if table.target and self.label_fields[0] != DEFAULT_TARGET and not self.fitted:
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
            effect = (
                "are skipped" if self.is_for_label_topic else "get predictions and teach nothing"
            )
            yield f"{count} have no target; they {effect}"
        if table.key and table.key.gaps and not self.is_for_label_topic:
            yield f"{table.key.gaps:,} rows have no key; a keyed stream will refuse them"

    @cached_property
    def _columns(self) -> tuple[Column, ...]:
        """What each row's `features` hold. Of a name that comes twice, the last counts."""
        return (*self.key_parts, *self.times, *self.table.annotations, *self.table.features)

    @cached_property
    def _names(self) -> list[str]:
        return [self.renamed.get(column.name, column.name) for column in self._columns]

    @cached_property
    def _gaps(self) -> dict[str, None]:
        """What is spelled out as null, lest a schema's default or a dead letter come of it."""
        return dict.fromkeys(
            self.examples if self.format != "json" or self.is_for_label_topic else ()
        )

    @cached_property
    def _has_paths(self) -> bool:
        return any(len(paths.steps(name)) > 1 for name in self.examples)

    def _rows(self) -> Iterator[Row]:
        for row in rows(replace(self.table, features=self._columns)):
            parts = row.features[: len(self.key_parts)]
            yield row._replace(key=joined(parts)) if parts and None not in parts else row

    def _rooted(self, message: Any) -> Any:
        return paths.nested({self.root: message}) if self.root else message

    def _event(self, row: Row) -> dict[str, Any]:
        """The label stands under each of `label_fields`."""
        table, fields = self.table, dict[str, Any](self._gaps)
        for role, value in ((table.id, row.id), (table.key, row.key)):
            if role and value is not None and role.name not in self.label_fields:
                fields[self.renamed.get(role.name, role.name)] = value
        fields.update(zip(self._names, row.features, strict=True))
        if row.label is not None:
            fields |= dict.fromkeys(self.label_fields, row.label)
        return _nested(fields) if self._has_paths else fields

    def _batch(self, group: list[Row]) -> dict[str, Any]:
        """The features under `X` in the table's order, and the labels under the first field."""
        table, others = self.table, len(self.key_parts) + len(self.times)
        batch = dict(zip(self._names[:others], group[-1].features, strict=False))
        if table.key and table.key.name not in ("X", *self.label_fields):
            batch[table.key.name] = group[0].key
        if table.id and table.id != table.key:
            batch[table.id.name] = [row.id for row in group]
        for at, column in enumerate(table.annotations, others):
            batch[column.name] = [row.features[at] for row in group]
        batch["X"] = [row.features[others + len(table.annotations) :] for row in group]
        if group[0].label is not None:
            batch[self.label_fields[0]] = [row.label for row in group]
        return batch


def plain_feed(path: Path, options: TableOptions, positional: bool) -> Feed:
    """With no settings to ask, the label goes under its column's name and the default one."""
    table = in_order(read_table(path, replace(options, default_target=DEFAULT_TARGET)), options)
    if positional:
        target = table.target.name if table.target else ""
        return _in_batches(Feed(table, True, (target,), fitted=False), options.key)
    others = [column.name for column in (*table.features, table.key) if column]
    names = [table.target.name, DEFAULT_TARGET] if table.target else []
    label_fields = tuple(name for name in names if name not in others)
    return Feed(table, False, label_fields, fitted=False)


def feed_for_stream(
    path: Path,
    options: TableOptions,
    stream: StreamSettings,
    positional: bool,
    topic: str | None = None,
) -> Feed:
    """A file of labels is for the `label_topic`, unless `topic` is that of the events."""
    options = replace(options, default_target=stream.target, id_field=stream.id_field)
    options = options if stream.time else options.with_time_only_for_order()
    logged = {"action": stream.action_field, "propensity": stream.propensity_field}
    options = with_annotations(
        path, options, weight=stream.weight_field, **(logged if stream.actions else {})
    )
    if stream.label_timeout and (feed := _label_feed(path, options, stream, topic)):
        return feed
    if stream.uses_kafka_key and not options.key:
        raise DriftlineError("the stream is keyed, so name the column of keys with --key")
    by_width = isinstance(stream.features, int)
    if not (by_width or options.features):
        as_text = (
            *options.categorical,
            *stream.categorical,
            *stream.series,
            *stream.text,
            *stream.fields_of("id"),
        )
        options = replace(options, features=stream.fields, categorical=as_text, time=stream.time)
        options = replace(options, naming=stream.series)
    elif not (by_width or positional):
        raise DriftlineError("the stream names its features; drop --features, or add --positional")
    clock = stream.time if stream.time not in stream.fields else None
    feed = _read(path, options, stream, stream.key_fields, clock, stream.fields)
    names = feed.table.feature_names
    if len(names) != len(stream.fields):
        raise DriftlineError(
            f"the stream takes {len(stream.fields)} features and {path} gives "
            f"{len(names)}: {listing(names)}. Choose with --target, --features or --exclude"
        )
    if positional or (by_width and stream.format == "json"):
        feed = _in_batches(feed, next(iter(stream.key_fields), None))
    elif by_width:
        feed = replace(feed, renamed=dict(zip(names, stream.fields, strict=True)))
    return _with_examples(feed, stream, stream.id_field, stream.fields)


def with_annotations(path: Path, options: TableOptions, **names: str | None) -> TableOptions:
    """Columns of these names have those parts, unless the options have another use for them."""
    wanted = {part: name for part, name in names.items() if name and not getattr(options, part)}
    if not wanted:
        return options
    others = {fold(name) for name in (*options.wanted, *options.exclude)}
    free = set(map(fold, read_header(path, options))) - others
    found: dict[str, Any] = {part: name for part, name in wanted.items() if fold(name) in free}
    return replace(options, **found)


def _label_feed(
    path: Path, options: TableOptions, stream: StreamSettings, topic: str | None
) -> Feed | None:
    """For late labels: a file with an id and a target, and none of the stream's features."""
    header = {fold(name): name for name in read_header(path, options)}
    is_apart = bool(stream.label_topic) and topic != stream.topic
    id_field = (is_apart and stream.label_id_field) or stream.id_field
    id_column = id_field if fold(id_field) in header else stream.id_field
    clock = (stream.label_time or stream.time) if is_apart else None
    clock = clock if clock and fold(clock) in header and stream.fields != (clock,) else None
    needed = {fold(id_column), fold(options.target or stream.target)}
    placing = filter(None, [options.key, clock, *stream.key_fields, *options.annotations])
    others = header.keys() - needed - set(map(fold, placing))
    features = others if isinstance(stream.features, int) else map(fold, stream.fields)
    if not needed <= header.keys() or others.intersection(features):
        return None
    # On their own topic, labels find their events by the id alone.
    has_key = all(fold(name) in header for name in stream.key_fields)
    if stream.uses_kafka_key and not (options.key or is_apart):
        raise DriftlineError("the stream is keyed, so name the column of keys with --key")
    unused = (*options.exclude, *(header[name] for name in others))
    options = replace(options, id_field=id_column, exclude=unused)
    feed = _read(path, options, stream, stream.key_fields if has_key or not is_apart else (), clock)
    if not is_apart:
        return _with_examples(
            feed, stream, id_field, stream.fields if stream.format != "json" else ()
        )
    feed = replace(
        feed,
        table=replace(feed.table, features=()),
        format=stream.label_format or stream.format,
        root=stream.root if stream.label_root is None else stream.label_root,
        is_for_label_topic=True,
        renamed={id_column: id_field},
    )
    return _with_examples(feed, stream, id_field, ())


def _read(
    path: Path,
    options: TableOptions,
    stream: StreamSettings,
    key_fields: tuple[str, ...],
    clock: str | None,
    features: tuple[str, ...] = (),
) -> Feed:
    """The table's reader knows one key and no clock, so it reads those columns as features."""
    parts = key_fields if len(key_fields) > 1 else ()
    key = None if parts else next(iter(key_fields), options.key)
    others = tuple(name for name in parts if name not in features)
    as_text = (*options.categorical, *others)
    options = replace(options, key=key, categorical=as_text, time=clock or options.time)
    table = in_order(read_table(path, options), options, parts)
    own = tuple(each for each in table.features if each.name not in (*others, clock))
    return Feed(
        replace(table, features=own),
        positional=False,
        label_fields=(stream.target,),
        fitted=True,
        key_parts=tuple(Column(name=n, kind=Kind.TEXT, gap_words=frozenset({""})) for n in parts),
        times=tuple(each for each in table.features if each.name == clock),
        format=stream.format,
        root=stream.root,
    )


def _with_examples(
    feed: Feed, stream: StreamSettings, id_field: str, features: tuple[str, ...]
) -> Feed:
    """They follow the settings and not the file, so that a schema also suits the next file."""
    times = [
        each
        for each in (*feed.times, *feed.table.features)
        if each.name in (stream.time, stream.label_time)
    ]
    texts = {
        *stream.categorical,
        *stream.series,
        *stream.text,
        *stream.fields_of("id"),
        stream.time,
    }
    examples: dict[str, Any] = dict.fromkeys([id_field, *stream.key_fields], "")
    examples |= {name: "" if name in texts else 0.0 for name in features}
    examples |= {each.name: 0.0 if each.kind is Kind.NUMBER else "" for each in times}
    examples[stream.target] = "" if stream.parts().task.classes else 0.0
    needs_id = stream.label_timeout or stream.deduplicate
    spare = [] if needs_id else [id_field]
    if feed.table.key and feed.table.key.name not in examples:
        spare.append(feed.table.key.name)
    if feed.is_for_label_topic:
        spare += stream.key_fields
    elif stream.actions:
        examples |= {stream.action_field: "", stream.propensity_field: 0.0}
        spare += {*stream.annotation_fields} - {column.name for column in feed.table.annotations}
    return replace(feed, examples=examples, spare=tuple(spare))


def _nested(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A name such as `[0]` stays as it is, since a message is no list."""
    literal = {name: v for name, v in fields.items() if isinstance(paths.steps(name)[0], int)}
    return paths.nested({name: v for name, v in fields.items() if name not in literal}) | literal


def _in_batches(feed: Feed, key_field: str | None) -> Feed:
    """A batch has its labels under `y`, or under the target's name where `y` is the key field."""
    table, (target,) = feed.table, feed.label_fields
    others = [column.name for column in (*feed.key_parts, *feed.times)]
    is_taken = DEFAULT_TARGET in (key_field, *(column.name for column in feed.key_parts))
    label_fields = (target,) if is_taken else (DEFAULT_TARGET, target)
    needed = [table.id and table.id != table.key and table.id.name, *others]
    needed.append(feed.fitted and not feed.key_parts and key_field)
    for name, count in Counter(["X", label_fields[0], *filter(None, needed)]).items():
        if count > 1:
            raise DriftlineError(
                f"a batch would have two fields named {name!r}. Rename that column, or name the "
                "stream's features and send without --positional"
            )
    return replace(feed, positional=True, label_fields=label_fields)


def choose_stream(settings: Settings, name: str | None, topic: str | None) -> StreamSettings:
    """The stream of that name, else the only one, else the only one that reads the topic."""
    if name is not None:
        return settings.stream(name)
    streams = list(settings.streams.values())
    if len(streams) > 1:
        streams = [stream for stream in streams if topic in stream.topics]
    if len(streams) != 1:
        raise DriftlineError(f"choose a stream with --stream: {listing(list(settings.streams))}")
    return streams[0]
