"""A table's rows as input messages.

A key also travels as the Kafka key, so its field gives way to another of the same name.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from producers.sending import Keyed
from producers.tables.table import Table


class Row(NamedTuple):
    key: str | None
    id: str | None
    label: Any
    features: tuple[Any, ...]


def rows(table: Table) -> Iterator[Row]:
    roles = [table.key, table.id, table.target]
    present = [column for column in roles if column is not None]
    for chunk in table.chunks([*present, *table.features]):
        columns = iter(chunk)
        leading = [itertools.repeat(None) if role is None else next(columns) for role in roles]
        features = zip(*columns, strict=True) if table.features else [()] * len(chunk[0])
        yield from map(Row, *leading, features)


def named_events(table: Table, batch_size: int, label_fields: Sequence[str]) -> Iterator[Keyed]:
    """An event a row, or arrays of them. The label stands under each of `label_fields`."""
    names = [column.name for column in table.features]

    def event(row: Row) -> dict[str, Any]:
        roles = ((table.id, row.id), (table.key, row.key))
        fields = {r.name: v for r, v in roles if r and v is not None and r.name not in label_fields}
        fields.update(zip(names, row.features, strict=True))
        return fields if row.label is None else fields | dict.fromkeys(label_fields, row.label)

    for group in _groups(table, batch_size):
        events = list(map(event, group))
        yield group[0].key, events if batch_size > 1 else events[0]


def positional_batches(table: Table, size: int, label_fields: Sequence[str]) -> Iterator[Keyed]:
    """The features under `X` in the table's order, and the labels under the first label field."""
    key = table.key if table.key and table.key.name not in ("X", *label_fields) else None
    for group in _groups(table, size):
        batch: dict[str, Any] = {key.name: group[0].key} if key else {}
        if table.id and table.id != table.key:
            batch[table.id.name] = [row.id for row in group]
        batch["X"] = [row.features for row in group]
        if group[0].label is not None:
            batch[label_fields[0]] = [row.label for row in group]
        yield group[0].key, batch


def _groups(table: Table, size: int) -> Iterator[list[Row]]:
    # One message has one key, and either all its labels or none.
    for _, run in itertools.groupby(rows(table), lambda row: (row.key, row.label is None)):
        while group := list(itertools.islice(run, size)):
            yield group
