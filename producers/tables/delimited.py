"""CSV and its relatives. The first lines tell the separator and where the header stands.

Dialect sniffers take the commas of `1,5;2,5` for separators, so the separator is chosen here.
"""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from producers.errors import DriftlineError
from producers.tables.cells import NUMBER_GAPS, readings
from producers.tables.files import Chunk, TableFile, in_chunks, open_text
from producers.tables.names import NAME_THEM, TableOptions, listing
from producers.values import fold, tidy

_SAMPLE_LINES = 100
# On a tie the earlier one wins: commas also turn up in names and in numbers.
_SEPARATORS = "\t;|,"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


class _Line(NamedTuple):
    number: int
    cells: list[str]


def open_delimited(path: Path, encoding: str, options: TableOptions) -> TableFile:
    with open_text(path, encoding) as file:
        sample = list(itertools.islice(file, _SAMPLE_LINES)) or [""]
    separator = _find_separator(sample)
    lines = list(_filled_lines(sample, separator))
    if not lines:
        raise DriftlineError("the file is empty")
    above, names = (_given_header if options.columns else _find_header)(lines, options)
    if _EXCEL_HINT.fullmatch(sample[0]):
        above = max(above, 1)
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise DriftlineError(f"{count} columns are named {name!r}. Rename them. {NAME_THEM}")
    indices = {name: index for index, name in enumerate(names) if name}
    width = max(indices.values()) + 1
    notes = [f"column {n + 1} has no name and is left out" for n in range(width) if not names[n]]
    if "".join(sample[:above][:-1]).strip():
        notes.insert(0, f"the header is on line {above}; what stands above it is skipped")
    if options.columns:
        notes.append(f"line {lines[0].number} is read as a row: {listing(lines[0].cells)}")

    def trimmed(line: int, row: list[str]) -> list[str]:
        naming = "--columns names" if options.columns else "the header has"
        found = f"line {line} has {len(row)} cell(s) and {naming} {width}"
        if len(row) < width:
            raise DriftlineError(f"{found}. Complete the row, or delete it if it is a remark")
        if "".join(row[width:]).strip():
            raise DriftlineError(
                f"{found}. Name every column, and quote values that hold {separator!r}"
            )
        return row[:width]

    def rows() -> Iterator[tuple[int, list[str]]]:
        with open_text(path, encoding) as file:
            body = itertools.islice(file, above, None)
            reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
            line = first = above + 1
            try:
                for row in reader:
                    if row and (row[0].strip() or "".join(row).strip()):
                        yield line, row if len(row) == width else trimmed(line, row)
                    line = first + reader.line_num
            except csv.Error as error:
                raise DriftlineError(
                    f"line {line} has an unclosed or misplaced quote, or a huge cell ({error})"
                ) from None

    def read(wanted: list[str]) -> Iterator[Chunk]:
        return in_chunks(rows(), width, [indices[name] for name in wanted])

    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    return TableFile(list(indices), read, notes, None if separator == ";" else ".", one_locale=True)


def _find_separator(sample: Sequence[str]) -> str:
    """The separator that cuts the most lines into the same number of cells."""
    if hint := _EXCEL_HINT.fullmatch(sample[0]):
        return hint[1]

    def agreement(separator: str) -> int:
        widths = Counter(len(line.cells) for line in _filled_lines(sample, separator))
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def _filled_lines(sample: Sequence[str], separator: str) -> Iterator[_Line]:
    reader = csv.reader(sample, delimiter=separator, skipinitialspace=True)
    # Broken quoting is reported, with its line, by the pass over the whole file.
    with contextlib.suppress(csv.Error):
        for cells in (list(map(tidy, raw)) for raw in reader):
            if any(cells) and not _EXCEL_HINT.fullmatch(sample[reader.line_num - 1]):
                yield _Line(reader.line_num, cells)


def _find_header(lines: list[_Line], options: TableOptions) -> _Line:
    """The line that names the most wanted columns, else the first that names every column."""
    body = lines[len(lines) // 2 :]
    filled = Counter(index for line in body for index, cell in enumerate(line.cells) if cell)
    in_use = {index for index, count in filled.items() if count > len(body) / 2}
    # pandas and R leave their first column, the row number, without a name.
    needed = in_use - {0} if len(in_use) > 1 else in_use
    wanted = set(map(fold, options.wanted))

    def fills(line: _Line) -> bool:
        return all(index < len(line.cells) and line.cells[index] for index in needed)

    def named(line: _Line) -> int:
        is_wide = sum(map(bool, line.cells)) > len(in_use) / 2
        return len(wanted.intersection(map(fold, line.cells))) if wanted and is_wide else 0

    full = next(filter(fills, lines), lines[0])
    # Below the first full line, one with numbers is data, even if a value in it is a wanted name.
    naming = [
        line
        for line in filter(named, lines)
        if line.number <= full.number or not any(map(readings, line.cells))
    ]
    if naming:
        return max(naming, key=lambda line: (named(line), fills(line)))
    # Whole numbers such as years can be names, as long as some other name is a word.
    numbers = list(filter(readings, full.cells))
    if numbers == list(filter(None, full.cells)) or not all(map(str.isdigit, numbers)):
        raise DriftlineError(
            f"line {full.number} holds values, and no line above it names every column. "
            f"Add the names that the header lacks. {NAME_THEM}"
        )
    return full


def _given_header(lines: list[_Line], options: TableOptions) -> _Line:
    """`--columns`, unless the first line is a header after all and would be learned as a row."""
    names, first = list(options.columns), lines[0]
    if len(first.cells) < len(names) or any(first.cells[len(names) :]):
        raise DriftlineError(
            f"--columns names {len(names)} column(s) and line {first.number} has {len(first.cells)}"
        )
    gaps = NUMBER_GAPS | set(map(str.casefold, options.missing))
    heads_numbers = not any(map(readings, first.cells)) and any(
        below and top.casefold() not in gaps and all(map(readings, below))
        for top, *below in zip(*(line.cells for line in lines), strict=False)
    )
    if heads_numbers or len(set(map(fold, names)) & set(map(fold, first.cells))) > len(names) / 2:
        raise DriftlineError(f"line {first.number} looks like a header. Drop it, or drop --columns")
    return _Line(0, names)
