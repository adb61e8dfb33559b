"""Reading a table in two passes.

The first pass looks at every cell and settles what each column holds. Whatever is wrong or
ambiguous is therefore refused before a single row has been sent or learned.
"""

import lzma
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from producers.errors import DriftlineError
from producers.tables import cells, files
from producers.tables.columns import Column, Sentinels
from producers.tables.delimited import Delimited
from producers.tables.json_lines import JsonLines
from producers.tables.options import TableOptions
from producers.tables.parquet import Parquet
from producers.tables.roles import Roles, assign_roles
from producers.tables.source import Passes, Source
from producers.tables.survey import Survey
from producers.tables.totals import TotalsCheck

_SPREADSHEET_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# An object or an array of them at the start, or a whole object under one stray line.
_JSON = re.compile(r'\s*(\[\s*)?(\{\s*["}]|\[\s*\[)|[^\t\n]*\n\{"[^"].*\}\s')


@dataclass(frozen=True, kw_only=True)
class Table:
    """A checked table. `notes` says what the reader decided that the user should know."""

    path: Path
    rows: int
    features: tuple[Column, ...]
    target: Column | None
    key: Column | None
    id: Column | None
    notes: tuple[str, ...]
    _passes: Passes = field(repr=False)
    _places: dict[str, int] = field(repr=False)  # of each column in a chunk

    def chunks(self, columns: Sequence[Column]) -> Iterator[list[list[Any]]]:
        """The values of `columns`, a list for each, some thousands of rows at a time."""
        with _blaming(self.path):
            for chunk in self._passes:
                yield [each.convert(chunk.columns[self._places[each.name]]) for each in columns]


def read_table(path: Path, options: TableOptions) -> Table:
    """Check a CSV, TSV, JSON Lines or Parquet file, compressed or not, from end to end."""
    with _blaming(path):
        source = _open(path, options)
        roles = assign_roles(source.header, options)
        surveys = _start_surveys(roles, Sentinels(options.missing))
        passes = Passes(source, roles.names)
        rows = _survey(passes, surveys)
        columns = _decide(source, surveys, options.decimal)
    remarks = [remark for name in columns for remark in surveys[name].remarks(columns[name])]
    if any(column.decimal == "," for column in columns.values()):
        remarks.append("the comma is read as the decimal mark")
    return Table(
        path=path,
        rows=rows,
        features=tuple(columns[name] for name in roles.features),
        target=None if roles.target is None else columns[roles.target],
        key=None if roles.key is None else columns[roles.key],
        id=None if roles.id is None else columns[roles.id],
        notes=(*source.notes, *remarks),
        _passes=passes,
        _places={column.name: place for place, column in enumerate(columns.values())},
    )


def read_header(path: Path, options: TableOptions) -> list[str]:
    with _blaming(path):
        return _open(path, options).header


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except DriftlineError as error:
        raise DriftlineError(f"{path}: {error}") from None
    except UnicodeError as error:
        raise DriftlineError(f"{path}: {error}. Name the encoding with --encoding") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"damaged or cut short ({error})"
        raise DriftlineError(f"{path}: {cause}") from None


def _open(path: Path, options: TableOptions) -> Source:
    if path.is_fifo() or path.is_char_device():
        raise DriftlineError("a table is read twice, so it cannot be a pipe. Save it to a file")
    start = files.first_bytes(path)
    if start.startswith(b"PAR1") and b"\0" in start:
        return Parquet(path)
    if start.startswith(_SPREADSHEET_MAGIC):
        raise DriftlineError("this is a workbook or a zip archive. Save the table as CSV")
    encoding = options.encoding or files.detect_encoding(path)
    with files.open_text(path, encoding) as file:
        is_json = _JSON.match(file.read(1 << 16))
    source = JsonLines(path, encoding) if is_json else Delimited(path, encoding, options)
    if encoding == files.WINDOWS and not options.encoding:
        source.notes.append("the text is not UTF-8 and is read as Windows-1252; see --encoding")
    return source


def _start_surveys(roles: Roles, sentinels: Sentinels) -> dict[str, Survey]:
    # Whatever identifies something is taken as written: NA is Namibia, and 007 is not 7.
    verbatim = dict.fromkeys((roles.key, roles.id), frozenset({""}))
    gap_words = dict.fromkeys(roles.categorical, cells.GAPS) | verbatim
    return {
        name: Survey(
            roles.spelling.get(name, name),
            Sentinels() if name in verbatim else sentinels,
            gap_words.get(name),
        )
        for name in roles.names
    }


def _survey(passes: Passes, surveys: dict[str, Survey]) -> int:
    rows, totals = 0, TotalsCheck(len(surveys))
    for chunk in passes:
        for survey, text in zip(surveys.values(), chunk.columns, strict=True):
            survey.add(text, chunk)
        totals.add(chunk)
        rows += len(chunk.positions)
    if not rows:
        raise DriftlineError("the table has a header but no rows")
    totals.finish()
    return rows


def _decide(source: Source, surveys: dict[str, Survey], decimal: str | None) -> dict[str, Column]:
    marks = set().union(*(survey.decimal_marks for survey in surveys.values()))

    def presumed(survey: Survey) -> str | None:
        if source.one_locale and marks:
            return min(marks) if len(marks) == 1 else None
        return None if survey.doubts_a_comma else source.usual_decimal

    return {name: survey.decide(decimal, presumed(survey)) for name, survey in surveys.items()}
