"""Some rows with their labels, from a table or a topic, for the checks that compare the two."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from producers.tables import Table
from producers.values import number

_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 3000, 100_000, 500
_MOST_ROWS_READ = 200_000
_ROWS_OF_A_CLASS, _MOST_CLASSES = 50, 100
_LARGEST = 1e100


@dataclass(frozen=True)
class Labelled:
    """Plain values in the order in which they are learned, with None for a gap."""

    labels: list[Any]
    columns: dict[str, list[Any]]

    @cached_property
    def amounts(self) -> np.ndarray | None:
        """The labels, if they are numbers of more than two values."""
        return _as_numbers(self.labels) if len(set(self.labels)) > 2 else None

    @cached_property
    def numbers(self) -> dict[str, np.ndarray]:
        """The columns that hold some, with NaN for a gap."""
        found = {name: _as_numbers(values) for name, values in self.columns.items()}
        return {name: numbers for name, numbers in found.items() if numbers is not None}

    @cached_property
    def codes(self) -> dict[str, np.ndarray]:
        return {name: numbered(values) for name, values in self.columns.items()}

    def without(self, names: Iterable[str]) -> "Labelled":
        dropped = set(names)
        if dropped.isdisjoint(self.columns):
            return self
        return Labelled(self.labels, {n: v for n, v in self.columns.items() if n not in dropped})


def numbered(values: Iterable[Any]) -> np.ndarray:
    """A number from 0 up for each different value."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], int)


def of_table(table: Table, target: str, names: Sequence[str]) -> Labelled:
    known = {c.name: c for c in (*table.features, *table.annotations, table.target) if c}
    label, columns = known[target], [known[name] for name in dict.fromkeys(names)]
    choice, done = _Choice(min(table.rows, _MOST_ROWS_READ), len(columns)), 0
    sample = Labelled([], {column.name: [] for column in columns})
    for chunk in table.cells():
        labels = label.convert(chunk[label.name])
        if rows := choice.among(labels):
            sample.labels.extend(labels[row] for row in rows)
            for column in columns:
                sample.columns[column.name] += column.convert(chunk[column.name].take(rows))
        if (done := done + len(labels)) >= _MOST_ROWS_READ:
            break
    return sample


def of_events(events: Sequence[dict[str, Any]], target: str, names: Sequence[str]) -> Labelled:
    rows = _Choice(len(events), len(names)).among([event.get(target) for event in events])

    def column(name: str) -> list[Any]:
        values = [events[row].get(name) for row in rows]
        with suppress(ValueError):  # A stream reads "2.5" as a number too.
            return [number(value) if isinstance(value, str) else value for value in values]
        return values

    return Labelled(column(target), {name: column(name) for name in names})


class _Choice:
    """Takes labelled rows by lot, and the first of each class, since one may be rare."""

    def __init__(self, rows: int, width: int) -> None:
        self._share = max(_FEWEST_ROWS, min(_MOST_ROWS, _MOST_CELLS // max(1, width))) / max(
            1, rows
        )
        self._random, self._counts = np.random.default_rng(0), Counter[Any]()

    def among(self, labels: list[Any]) -> list[int]:
        is_taken = self._random.random(len(labels)) < self._share
        if len(self._counts.keys() | set(labels)) <= _MOST_CLASSES:
            codes = numbered(labels)
            for code, label in enumerate(dict.fromkeys(labels)):
                rows = np.flatnonzero(codes == code)
                is_taken[rows[: max(0, _ROWS_OF_A_CLASS - self._counts[label])]] = True
                self._counts[label] += len(rows)
        return [row for row in np.flatnonzero(is_taken).tolist() if labels[row] is not None]


def _as_numbers(values: list[Any]) -> np.ndarray | None:
    if str in map(type, values):
        return None
    numbers = np.array(values, float)
    return None if (np.abs(numbers) > _LARGEST).any() else numbers
