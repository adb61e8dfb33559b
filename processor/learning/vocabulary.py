"""Which input column each value of a categorical field has."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Self

from processor.messages.parser import Categories

NO_COLUMN = -1


def columns_for(values: int) -> int:
    """A field's first `values` values get a column each. Later ones share a quarter as many."""
    return values + -(-values // 4)


class Vocabulary:
    """The values that one model has learned from. Immutable, so a refusal needs no undoing."""

    __slots__ = ("_columns", "_sizes")

    def __init__(self, sizes: Sequence[int], known: Sequence[Sequence[str]] = ()) -> None:
        self._sizes = sizes
        self._columns = [
            {value: column for column, value in enumerate(field)}
            for field in known or [()] * len(sizes)
        ]

    def known(self) -> list[list[str]]:
        return [list(field) for field in self._columns]

    def including(self, rows: Iterable[Categories]) -> Self:
        """This vocabulary with the rows' new values; the very same object if there are none."""
        grown = self
        for row in rows:
            for field, value in enumerate(row):
                columns = grown._columns[field]
                if value is None or value in columns or len(columns) == self._sizes[field]:
                    continue
                if grown is self:
                    grown = type(self)(self._sizes, self.known())
                grown._columns[field][value] = len(columns)
        return grown

    def encode(self, row: Categories) -> list[int]:
        """Each value's column within its field."""
        return [self._column(field, value) for field, value in enumerate(row)]

    def column_names(self, fields: Sequence[str]) -> list[str | None]:
        """A name for each column of each field, or None where no value can have used it yet."""
        names: list[str | None] = []
        for field, size, known in zip(fields, self._sizes, self._columns, strict=True):
            names += [f"{field}={value}" for value in known]
            rest = range(columns_for(size) - len(known))
            names += [f"{field}#{shared}" if len(known) == size else None for shared in rest]
        return names

    def _column(self, field: int, value: str | None) -> int:
        columns, size = self._columns[field], self._sizes[field]
        if value is None:
            return NO_COLUMN
        if value in columns or len(columns) < size:
            # A value not learned from yet takes the next free column, which still has the prior.
            return columns.get(value, len(columns))
        return size + zlib.crc32(value.encode()) % (columns_for(size) - size)
