"""From a path to named columns of text, a chunk at a time. The content decides, not the name.

Formats with types of their own come down to text as well, so that one set of rules decides what a
cell means and the same table gives the same rows in any format.
"""

import codecs
import io
import itertools
import json
import re
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from xopen import xopen

from producers.errors import DriftlineError
from producers.tables.names import first_twins, listing
from producers.values import fold

_CHUNK_CELLS = 100_000
_PLAIN_TYPE = re.compile(
    r"(dictionary<values=)?(large_)?(string|u?int|float|double|decimal|bool|date|time)"
)
# Numbers stay as they are written. Unlike orjson, this decoder takes the NaN that Python writes.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


class Chunk(NamedTuple):
    """Consecutive rows: an array of strings per column, and where each row stands in the file."""

    columns: list[pa.StringArray]
    numbers: Sequence[int]  # among the file's rows, from 0
    positions: Sequence[int]
    unit: str = "line"

    def place(self, row: int) -> str:
        return f"{self.unit} {self.positions[row]}"


class TableFile(NamedTuple):
    """What every format is reduced to. `read` makes one pass over the columns that it is given."""

    header: list[str]
    read: Callable[[list[str]], Iterator[Chunk]]
    notes: list[str]
    # How to read 1.234 where nothing else in the file tells.
    usual_decimal: str | None = "."
    # Whether all columns were written under one locale, so that one's decimal mark is the others'.
    one_locale: bool = False
    # The columns that `read` would refuse.
    nested: Container[str] = ()


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    # Given a name, xopen would believe its extension.
    with (
        path.open("rb") as named,
        open(named.fileno(), "rb", closefd=False) as raw,
        xopen(raw, "rb", threads=0) as file,
    ):
        yield file


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    # Whoever names UTF-8 means Excel's too, which starts with a byte-order mark.
    name = codecs.lookup(encoding).name.removesuffix("-sig")
    try:
        with _open_bytes(path) as file:
            yield io.TextIOWrapper(file, "utf-8-sig" if name == "utf-8" else name, newline="")
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 15) : error.end + 15]
        raise DriftlineError(
            f"the text is not {name.upper()} at {repr(near)[1:]}. Save it as UTF-8, or name its "
            "encoding: Excel's plain CSV in Western Europe and the Americas is --encoding cp1252"
        ) from None


def checked_start(path: Path) -> bytes:
    """The first bytes. All are read, so that a damaged archive is found here and by no parser."""
    with _open_bytes(path) as file:
        try:
            start = file.read(1024)
            while file.read(1 << 20):
                pass
        except Exception as error:  # each decompressor has errors of its own
            raise DriftlineError(f"damaged or cut short ({error})") from None
    return start


def in_chunks(
    rows: Iterator[tuple[int, list[str]]], width: int, indices: Sequence[int]
) -> Iterator[Chunk]:
    """From rows of `width` cells, each with its line, to the columns at `indices`."""
    for first in itertools.count(0, chunk_rows(width)):
        lines, cells = [], []
        for line, row in itertools.islice(rows, chunk_rows(width)):
            lines.append(line)
            cells += row
        if not lines:
            return
        columns = [pa.array(cells[index::width], pa.string()) for index in indices]
        yield Chunk(columns, range(first, first + len(lines)), lines)


def chunk_rows(width: int) -> int:
    return max(64, _CHUNK_CELLS // max(1, width))


def open_json_lines(path: Path, encoding: str) -> TableFile:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        with open_text(path, encoding) as file:
            yield from ((n, _object(n, text)) for n, text in enumerate(file, 1) if text.strip())

    def read(names: list[str]) -> Iterator[Chunk]:
        rows = ((line, _flat(line, row, names)) for line, row in objects())
        return in_chunks(rows, len(names), range(len(names)))

    # A field may first appear on the last line.
    shapes = dict.fromkeys((name, type(v)) for _, row in objects() for name, v in row.items())
    header = list(dict.fromkeys(name for name, _ in shapes))
    nested = {name for name, shape in shapes if shape in (list, dict)}
    twins = first_twins(header, fold)
    notes = [f"the fields {a!r} and {b!r} are read as two different columns" for a, b in twins]
    return TableFile(header, read, notes, nested=nested)


def _object(line: int, text: str) -> dict[str, Any]:
    try:
        row = _JSON.decode(text)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise DriftlineError(
            f"line {line} is not a JSON object. JSON Lines has one whole object on each line "
            "(`jq -c '.[]'` turns an array into that)"
        )
    return row


def _flat(line: int, row: dict[str, Any], names: list[str]) -> list[str]:
    if nested := [name for name in names if isinstance(row.get(name), (list, dict))]:
        raise DriftlineError(
            f"line {line}: field {listing(nested)} is nested. Flatten it, or use --exclude"
        )
    return ["" if value is None else str(value) for value in map(row.get, names)]


def open_parquet(path: Path) -> TableFile:
    def read(names: list[str]) -> Iterator[Chunk]:
        first = 0
        with _open_bytes(path) as file:
            for batch in pq.ParquetFile(file).iter_batches(chunk_rows(len(header)), columns=names):
                end = first + len(batch)
                yield Chunk(
                    _as_text(batch, names), range(first, end), range(first + 1, end + 1), "row"
                )
                first = end

    with _open_bytes(path) as file:
        schema = pq.read_schema(file)
    # pandas stores an unnamed index under such a name.
    header = [name for name in schema.names if not name.startswith("__index_level_")]
    nested = {each.name for each in schema if not _PLAIN_TYPE.match(str(each.type))}
    return TableFile(header, read, [], nested=nested)


def _as_text(batch: pa.RecordBatch, names: list[str]) -> list[pa.StringArray]:
    columns, others = [], []
    for name in names:
        try:
            columns.append(batch[name].cast(pa.string()).fill_null(""))
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            others.append(name)
    if others:
        raise DriftlineError(f"{listing(others)} holds neither numbers nor text. Use --exclude")
    return columns
