"""Reading a table in two passes.

The first pass looks at every cell and settles what each column holds. Whatever is wrong or
ambiguous is therefore refused before a single row has been sent or learned.
"""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from producers.errors import DriftlineError
from producers.tables import cells, files, times
from producers.tables.cells import first_reading
from producers.tables.columns import Column, ColumnError, Kind, Survey
from producers.tables.delimited import open_delimited
from producers.tables.files import Chunk, TableFile
from producers.tables.names import (
    MOMENTS,
    PERIODS,
    Roles,
    TableOptions,
    assign_roles,
    find_column,
    words,
)
from producers.tables.sorting import SortedRows
from producers.values import fold, joined, tidy

# A table up to this size is parsed once, and then kept in memory.
_KEPT_BYTES = 16 << 20
# Of the columns that are not asked for, so many are read in case the rows go by one of them.
_MOST_UNUSED = 32
# In a shorter table, a last row may equal the sum of the others by chance.
_ENOUGH_ROWS = 5
# An object or an array of them at the start, or a whole object under one stray line.
_JSON = re.compile(r'\s*(\[\s*)?(\{\s*["}]|\[\s*\[)|[^\t\n]*\n\{"[^"].*\}\s')
# Read as UTF-8, UTF-16 has a NUL beside each separator and line end, and may raise no error.
_NUL_IN_HEADER = re.compile(r"[^\r\n]*[\r\n]?\0")
_ARFF = re.compile(r"(?:\s|%[^\r\n]*[\r\n])*@relation\s", re.IGNORECASE)

Cells = dict[str, pa.StringArray]  # some rows as they are written, by column


@dataclass(frozen=True, kw_only=True)
class Table:
    """A checked table. `notes` says what the reader decided that the user should know."""

    path: Path
    rows: int
    features: tuple[Column, ...]
    target: Column | None
    key: Column | None
    id: Column | None
    annotations: tuple[Column, ...] = ()  # those of its options
    time: str | None = None  # the column that dates its rows, once they are `in_order`
    clock: Any = None  # the `TimeColumns` that give those dates as seconds
    notes: tuple[str, ...]
    _read: Callable[[], Iterable[Chunk]] = field(repr=False)
    _places: dict[str, int] = field(repr=False)  # of each column in a chunk

    @cached_property
    def feature_names(self) -> list[str]:
        return [column.name for column in self.features]

    def chunks(self, columns: Sequence[Column]) -> Iterator[list[list[Any]]]:
        """The values of `columns`, a list for each, some thousands of rows at a time."""
        return (values for _, values in self.numbered_chunks(columns))

    def numbered_chunks(
        self, columns: Sequence[Column]
    ) -> Iterator[tuple[Sequence[int], list[list[Any]]]]:
        """Each of the `chunks`, after the numbers that its rows have in the file."""
        with blaming(self.path):
            for chunk in self._read():
                values = [each.convert(chunk.columns[self._places[each.name]]) for each in columns]
                yield chunk.numbers, values

    def cells(self) -> Iterator[Cells]:
        """The chunks of all its columns, and of some that it has no use for."""
        for chunk in self._read():
            yield {name: chunk.columns[place] for name, place in self._places.items()}

    def name_of(self, column: str) -> str:
        """As `cells` has it."""
        return find_column(column, list(self._places))

    def head(self, rows: int) -> Cells:
        """At least so many of the first rows, if it has them."""
        parts: list[Cells] = []
        for chunk in self.cells():
            parts.append(chunk)
            if (rows := rows - len(next(iter(chunk.values())))) <= 0:
                break
        return {name: pa.concat_arrays([part[name] for part in parts]) for name in self._places}

    def sorted_by(self, keys: Iterable[np.ndarray]) -> "Table":
        """`keys` has an array for each chunk. Rows of one key keep their order."""
        return replace(self, _read=SortedRows(zip(self._read(), keys, strict=True)))

    def with_time(self, name: str, order: str | None) -> "Table":
        """With that feature's dates in ISO 8601, after a pass that checks them. Epochs stay."""
        column = self.features[self.feature_names.index(name)]
        with blaming(self.path):
            time = _as_time(column, self._filled_cells(column), order)
        return replace(self, features=tuple(time if c is column else c for c in self.features))

    def with_key(self, names: Sequence[str]) -> "Table":
        """With a key that is made of these columns, after a pass that counts its gaps."""
        parts = [_identifying(name) for name in names]

        def read() -> Iterator[Chunk]:
            for chunk in self._read():
                columns = (part.convert(chunk.columns[self._places[part.name]]) for part in parts)
                keys = ["" if None in row else joined(row) for row in zip(*columns, strict=True)]
                yield chunk._replace(columns=[*chunk.columns, pa.array(keys, pa.string())])

        with blaming(self.path):
            gaps = sum(chunk.columns[-1].to_pylist().count("") for chunk in read())
        key = replace(_identifying(joined(names)), gaps=gaps)
        return replace(self, key=key, _read=read, _places=self._places | {key.name: -1})

    def _filled_cells(self, column: Column) -> Iterator[tuple[str, Callable[[], str]]]:
        """The different ones of each chunk, each with a way to say where it first stands."""
        written = replace(column, kind=Kind.TEXT)
        for chunk in self._read():
            text = chunk.columns[self._places[column.name]]
            for raw in text.unique().to_pylist():
                if cell := written.meaning(tidy(raw)):
                    yield cell, partial(_place_of, chunk, text, raw)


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


def read_table(path: Path, options: TableOptions) -> Table:
    """Check a CSV, TSV, JSON Lines or Parquet file, compressed or not, from end to end."""
    with blaming(path):
        file = _open(path, options)
        roles = assign_roles(file.header, options)
        surveys = {name: Survey(_draft(name, roles, options)) for name in roles.spelling}
        rows, size, kept = 0, 0, list[Chunk]()
        unused = [] if options.keep_order else _unused(file, surveys, options.order_by)
        for name in filter(None, (options.label_time, options.also_read)):
            unused += {find_column(name, file.header)} - {*surveys, *unused}
        for chunk in file.read([*surveys, *unused]):
            for survey, text in zip(surveys.values(), chunk.columns, strict=False):
                survey.add(text, chunk)
            size += sum(text.nbytes for text in chunk.columns)
            rows += len(chunk.positions)
            kept = [*kept, chunk] if size <= _KEPT_BYTES else []
        if not rows:
            raise DriftlineError("the table has a header but no rows")
        notes = [*file.notes, *_check_last_row(chunk, list(surveys.values()), rows)]
        columns = _decide(file, surveys, options.decimal)
    notes += [remark for name in columns for remark in surveys[name].remarks(columns[name])]
    if any(column.decimal == "," for column in columns.values()):
        notes.append("the comma is read as the decimal mark")
    table = Table(
        path=path,
        rows=rows,
        features=tuple(columns[name] for name in roles.features),
        target=None if roles.target is None else columns[roles.target],
        key=None if roles.key is None else columns[roles.key],
        id=None if roles.id is None else columns[roles.id],
        annotations=tuple(columns[name] for name in roles.annotations),
        notes=tuple(notes),
        _read=lambda: kept or file.read([*columns, *unused]),
        _places={name: place for place, name in enumerate([*roles.spelling.values(), *unused])},
    )
    if options.time in table.feature_names:
        return table.with_time(options.time, options.dates)
    return table


def read_header(path: Path, options: TableOptions) -> list[str]:
    with blaming(path):
        return _open(path, options).header


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except DriftlineError as error:
        raise DriftlineError(f"{path}: {error}") from None
    except UnicodeError as error:
        raise DriftlineError(f"{path}: {error}. Name the encoding with --encoding") from None
    except (OSError, EOFError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"damaged or cut short ({error})"
        raise DriftlineError(f"{path}: {cause}") from None


def _open(path: Path, options: TableOptions) -> TableFile:
    if path.is_fifo() or path.is_char_device():
        raise DriftlineError("a table is read twice, so it cannot be a pipe. Save it to a file")
    start = files.checked_start(path)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DriftlineError("this is a workbook or a zip archive. Save the table as CSV")
    if start.startswith(b"PAR1") and b"\0" in start:
        file = files.open_parquet(path)
    else:
        # This tells only the forms of Unicode apart. Guessers of code pages misread even UTF-8.
        file = _open_text(path, options.encoding or json.detect_encoding(start), options)
    if options.columns and file.header != list(options.columns):
        raise DriftlineError("this file names its own columns, so drop --columns")
    return file


def _open_text(path: Path, encoding: str, options: TableOptions) -> TableFile:
    with files.open_text(path, encoding) as text:
        start = text.read(1 << 16)
    if _NUL_IN_HEADER.match(start):
        raise DriftlineError(
            "this is no text, or is in another encoding: its first line has NUL bytes. "
            "Save it as CSV in UTF-8, or name its encoding, such as --encoding utf-16-le"
        )
    if _ARFF.match(start):
        raise DriftlineError(
            "this is an ARFF file, Weka's format. Save it as CSV, or keep only the lines below "
            "@data and name the attributes with --columns"
        )
    if _JSON.match(start):
        return files.open_json_lines(path, encoding)
    return open_delimited(path, encoding, options)


def _unused(file: TableFile, used: Container[str], time: str | None) -> list[str]:
    """A time that is no feature still orders the rows."""
    names = [name for name in file.header if name not in used and name not in file.nested]
    names.sort(key=lambda name: (MOMENTS | PERIODS).isdisjoint(words(name)))
    names.sort(key=lambda name: fold(name) != fold(time or ""))
    return names[:_MOST_UNUSED]


def _identifying(name: str) -> Column:
    """Whatever identifies something is taken as written: NA is Namibia, and 007 is not 7."""
    return Column(name=name, kind=Kind.TEXT, gap_words=frozenset({""}))


def _draft(name: str, roles: Roles, options: TableOptions) -> Column:
    """What is known of a column before any of its cells is seen."""
    if name in (roles.key, roles.id):
        return _identifying(roles.spelling[name])
    marks = [mark.strip().casefold() for mark in options.missing]
    return Column(
        name=roles.spelling[name],
        kind=Kind.TEXT if name in roles.categorical else Kind.EMPTY,
        gap_words=frozenset({""}) if roles.spelling[name] in options.naming else cells.NUMBER_GAPS,
        missing_words=frozenset(marks),
        missing_numbers=tuple(map(first_reading, filter(cells.readings, marks))),
    )


def _place_of(chunk: Chunk, text: pa.StringArray, raw: str) -> str:
    return chunk.place(text.index(raw).as_py())


def _as_time(
    column: Column, filled: Iterable[tuple[str, Callable[[], str]]], order: str | None
) -> Column:
    orders, ambiguous = {order} if order else set(times.ORDERS), None
    for cell, place in filled:
        orders.intersection_update(times.orders_of(cell))
        if not (orders and times.iso(cell, min(orders))):
            if column.kind is Kind.NUMBER:
                return column
            fault = "which is no date, or has a zone's name in place of an offset"
            if not orders and times.in_any_order(cell):
                basis = f"--dates {order}" if order else "the dates above it"
                fault = f"whose day and month do not fit {basis}"
            raise DriftlineError(
                f"column {column.name!r} has {cell[:60]!r} on {place()}, {fault}. "
                "Correct it, or use --missing if it marks a gap, or --exclude"
            )
        if not ambiguous and len(orders) > 1 and times.depends_on_order(cell):
            ambiguous = f"{cell[:60]!r} on {place()}"
    if ambiguous and len(orders) > 1:
        choices = " or ".join(f"--dates {each}" for each in sorted(orders))
        raise DriftlineError(
            f"column {column.name!r} has {ambiguous}, and no date that shows which number is the "
            f"day. Name the order of day, month and year: {choices}"
        )
    return replace(column, kind=Kind.TIME, date_order=min(orders))


def _check_last_row(chunk: Chunk, surveys: list[Survey], rows: int) -> Iterator[str]:
    """Refuse the totals under a spreadsheet, which would pass for one huge observation."""
    row = [tidy(text[-1].as_py()) for text in chunk.columns[: len(surveys)]]
    labelled = any(map(cells.TOTAL.fullmatch, row)) and sum(s.total_labels for s in surveys) == 1
    numbers = [pair for pair in zip(row, surveys, strict=True) if first_reading(pair[0])]
    # With a label to go by, a total may be rounded more coarsely.
    sums = [cell for cell, survey in numbers if survey.is_sum(cell, 1e-2 if labelled else 1e-4)]
    # Sparse 0/1 columns match by chance, so ones do not count.
    telling = sum(first_reading(cell) != 1 for cell in sums) if rows >= _ENOUGH_ROWS else 0
    most = len(sums) > len(numbers) / 2
    is_bare = len(row) > 1 and sum(map(bool, row)) == 1
    if (telling or most or is_bare) if labelled else (telling >= 2 and most):
        raise DriftlineError(
            f"{chunk.place(-1)} looks like a row of totals, not an observation. Delete it"
        )
    if labelled:
        yield f"{chunk.place(-1)} is named like a total but holds no sums, and is read as a row"


def _decide(file: TableFile, surveys: dict[str, Survey], decimal: str | None) -> dict[str, Column]:
    marks = {mark for each in surveys.values() for mark in each.decimal_marks if file.one_locale}
    columns, faults = {}, defaultdict(list)
    for name, survey in surveys.items():
        try:
            columns[name] = survey.decide(decimal, marks, file.usual_decimal)
        except ColumnError as error:
            fault, remedy = error.args
            faults[remedy].append(fault)
    if faults:
        raise DriftlineError("\n".join(";\n".join(faults[fix]) + f". {fix}" for fix in faults))
    return columns
