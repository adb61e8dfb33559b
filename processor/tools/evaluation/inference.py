"""The stream that a table calls for: its task, its classes and which columns to learn from."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from producers.errors import DriftlineError
from producers.tables import Column, Kind, Table, TableOptions, read_table
from producers.tables.names import listing

# More distinct whole numbers than this are taken for counts, fewer for classes.
_MAX_NUMBERED_CLASSES = 10
# A model's cost grows with the square of its columns, so further values of a category share some.
_MAX_SLOTS = 128
_DEFAULT_CLASSES = ((0, 1), (-1, 1), (False, True))


@dataclass(frozen=True)
class Problem:
    """`table` keeps only the usable features. `notes` tells the user what was inferred."""

    table: Table
    target: Column
    task: str
    classes: tuple[Any, ...]
    notes: tuple[str, ...]

    def stream_keys(self) -> dict[str, Any]:
        """The `[streams.NAME]` table that this problem needs, without what is default."""
        features = self.table.features
        usual = self.task == "binary" and self.classes in _DEFAULT_CLASSES
        keys = {
            "task": self.task,
            "target": self.target.name,
            "classes": None if usual else list(self.classes),
            "features": [column.name for column in features],
            "categorical": {c.name: _slots(c) for c in features if c.kind is Kind.TEXT},
            "key_field": self.table.key and self.table.key.name,
        }
        return {key: value for key, value in keys.items() if value}


def infer_problem(path: Path, options: TableOptions, task: str | None = None) -> Problem:
    """Read the table. `task` and the categorical options override what its columns suggest."""
    table = read_table(path, options)
    target, categorical = table.target, options.categorical
    if target is None:
        raise DriftlineError("name the column to predict with --target")
    if target.values == () or target.kind is Kind.DATE:
        holds = "dates" if target.kind is Kind.DATE else "no values"
        raise DriftlineError(f"the target {target.name!r} holds {holds}; choose another --target")
    chosen = task or _likely_task(target)
    classes = _classes(target, chosen)
    flaws = {c.name: _flaw(c, table.rows) for c in table.features if c.name not in categorical}
    usable = tuple(column for column in table.features if not flaws.get(column.name))
    notes = [f"column {name!r} is left out: {flaw}" for name, flaw in flaws.items() if flaw]
    if table.id and table.id not in (table.key, *usable):
        notes.append(f"column {table.id.name!r} is left out: it identifies rows")
    if not usable:
        raise DriftlineError("; ".join(["no column is left to learn from", *notes]))
    notes += [
        f"column {column.name!r}: values after its first {_MAX_SLOTS} share their coefficients"
        for column in usable
        if column.kind is Kind.TEXT and (column.values is None or len(column.values) > _MAX_SLOTS)
    ]
    if task is None and chosen == "multiclass" and target.kind is Kind.NUMBER:
        notes.append(
            f"the target's values {listing(classes)} are taken for classes; "
            "if they are amounts, use --task regression"
        )
    return Problem(replace(table, features=usable), target, chosen, classes, (*table.notes, *notes))


def _likely_task(target: Column) -> str:
    count = len(target.values) if target.values else math.inf
    if count == 2:
        return "binary"
    if target.kind is Kind.NUMBER and not (target.whole and count <= _MAX_NUMBERED_CLASSES):
        return "regression"
    return "multiclass"


def _classes(target: Column, task: str) -> tuple[Any, ...]:
    name, values = f"the target {target.name!r}", target.values
    if task == "regression":
        if target.kind is Kind.TEXT:
            raise DriftlineError(f"{name} holds text, which regression cannot predict")
        return ()
    if values is None:
        raise DriftlineError(f"{name} has too many different values for classes")
    if len(values) < 2:
        raise DriftlineError(f"{name} is always {listing(values)}, so there is nothing to learn")
    if task == "binary" and len(values) > 2:
        raise DriftlineError(f"{name} has more than two values: {listing(values)}")
    return values


def _flaw(column: Column, rows: int) -> str | None:
    if column.kind is Kind.EMPTY:
        return "it is empty"
    if column.kind is Kind.DATE:
        return "it holds dates or times (rows are taken in the file's order)"
    rarely_repeats = column.values is None or len(column.values) > max(2, (rows - column.gaps) / 2)
    if column.kind is Kind.TEXT and rarely_repeats:
        return "it has too many different values for categories (--categorical keeps it)"
    return None


def _slots(column: Column) -> int:
    return _MAX_SLOTS if column.values is None else min(max(2, len(column.values)), _MAX_SLOTS)
