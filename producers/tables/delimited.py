"""CSV, TSV and their relatives."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import final

import pyarrow as pa

from producers.errors import DriftlineError
from producers.tables.files import open_text
from producers.tables.layout import find_header, find_separator, split_rows
from producers.tables.options import TableOptions
from producers.tables.source import Chunk, Source

_SAMPLE_LINES = 100


@final
class Delimited(Source):
    one_locale = True

    def __init__(self, path: Path, encoding: str, options: TableOptions) -> None:
        self._path, self._encoding = path, encoding
        with open_text(path, encoding) as file:
            sample = list(itertools.islice(file, _SAMPLE_LINES)) or [""]
        self._separator = find_separator(sample)
        self._header_line, names = 0, list(options.columns)
        if not names:
            self._header_line, names = find_header(sample, self._separator, options.wanted)
        self._width = max(index for index, name in enumerate(names) if name) + 1
        self._indices = {name: index for index, name in enumerate(names) if name}
        _refuse_duplicates(names)
        self.header = list(self._indices)
        self.notes = list(self._describe(sample, names))
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        self.usual_decimal = None if self._separator == ";" else "."

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        indices = [self._indices[name] for name in names]
        for lines, cells in self._blocks():
            columns = [pa.array(cells[index :: self._width], pa.string()) for index in indices]
            yield Chunk(columns, lines)

    def _blocks(self) -> Iterator[tuple[list[int], list[str]]]:
        """Line numbers, and the cells of those rows end to end."""
        lines: list[int] = []
        cells: list[str] = []
        width, limit = self._width, self.chunk_rows
        for line, row in self._rows():
            lines.append(line)
            cells += row if len(row) == width else self._trimmed(line, row)
            if len(lines) == limit:
                yield lines, cells
                lines, cells = [], []
        if lines:
            yield lines, cells

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        with open_text(self._path, self._encoding) as file:
            body = itertools.islice(file, self._header_line, None)
            reader = split_rows(body, self._separator, strict=True)
            line = first = self._header_line + 1
            try:
                for row in reader:
                    if row and (row[0].strip() or "".join(row).strip()):
                        yield line, row
                    line = first + reader.line_num
            except csv.Error as error:
                raise DriftlineError(
                    f"line {line} has an unclosed or misplaced quote, or a huge cell ({error})"
                ) from None

    def _trimmed(self, line: int, row: list[str]) -> list[str]:
        found = f"line {line} has {len(row)} cell(s) and the header has {self._width}"
        if len(row) < self._width:
            raise DriftlineError(f"{found}. Complete the row, or delete it if it is a remark")
        if "".join(row[self._width :]).strip():
            raise DriftlineError(
                f"{found}. Name every column, and quote values that hold {self._separator!r}"
            )
        return row[: self._width]

    def _describe(self, sample: Sequence[str], names: Sequence[str]) -> Iterator[str]:
        if "".join(sample[: self._header_line][:-1]).strip():
            yield f"the header is on line {self._header_line}; what stands above it is skipped"
        for index, name in enumerate(names[: self._width], start=1):
            if not name:
                yield f"column {index} has no name and is left out"


def _refuse_duplicates(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise DriftlineError(f"{count} columns are named {name!r}. Give each its own name")
