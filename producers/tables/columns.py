"""What a column holds: a `Survey` gathers evidence from every cell, then decides or refuses.

A chunk of ordinary numbers is taken at once by Arrow. Any other is read cell by cell.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from producers.errors import DriftlineError
from producers.tables import cells, times
from producers.tables.cells import AMBIGUOUS, NOT_NUMERIC, NUMERIC, PROOF_OF, Look
from producers.tables.files import Chunk
from producers.tables.names import first_twins, listing
from producers.values import BOOLEANS, code, tidy

_MAX_DISTINCT = 1000
# A column of measurements has no use for its distinct values, and there may be thousands of those.
_MAX_DISTINCT_FRACTIONS = 32
_MAX_GRADES = 20
_LARGEST_EXACT = 2**53
_PLAIN_DATE = r"^(\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4})([ T].*)?$"


class Kind(StrEnum):
    NUMBER = "number"
    BOOLEAN = "boolean"
    TEXT = "text"
    DATE = "date"
    TIME = "time"  # dates that have been checked, and are given in ISO 8601
    EMPTY = "empty"


class ColumnError(DriftlineError):
    """Its arguments are the fault and the remedy, which several faults may share."""


@dataclass(frozen=True, kw_only=True)
class Column:
    """`values` holds the distinct values in order, or is None where there are too many to keep."""

    name: str
    kind: Kind
    gaps: int = 0
    values: tuple[Any, ...] | None = None
    whole: bool = False
    decimal: str = "."
    date_order: str | None = None
    gap_words: frozenset[str] = cells.NUMBER_GAPS
    # The user's own marks for a gap. A numeric one matches however it is spelled.
    missing_words: frozenset[str] = frozenset()
    missing_numbers: tuple[float, ...] = ()

    def convert(self, text: pa.StringArray) -> list[Any]:
        """Python values, with None for a gap."""
        plain = self.plain(text) if self.kind is Kind.NUMBER and self.decimal == "." else None
        if plain is not None:
            return (plain.astype(np.int64) if self.whole else plain).tolist()
        encoded = text.dictionary_encode()
        meanings = [self.meaning(tidy(cell)) for cell in encoded.dictionary.to_pylist()]
        return [meanings[index] for index in encoded.indices.to_numpy().tolist()]

    def as_text(self) -> "Column":
        """As if it had been read as a category."""
        return replace(self, kind=Kind.TEXT, gap_words=self.gap_words & cells.GAPS)

    def plain(self, text: pa.StringArray) -> np.ndarray | None:
        """The fast path: every cell is a finite number as a program would write it."""
        try:
            numbers = text.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        usable = np.isfinite(numbers).all() and not np.isin(numbers, self.missing_numbers).any()
        return numbers if usable else None

    def meaning(self, cell: str) -> Any:
        if cell.casefold() in self.gap_words or cell.casefold() in self.missing_words:
            return None
        if self.kind is Kind.BOOLEAN:
            return BOOLEANS[cell.casefold()]
        if self.kind is Kind.TIME:
            return times.iso(code(cell), self.date_order)
        if self.kind is not Kind.NUMBER:
            return None if code(cell).casefold() in self.missing_words else code(cell)
        number = cells.readings(cell).get(self.decimal)
        if number is None or number in self.missing_numbers:
            return None
        return int(number) if self.whole else number


@final
class Survey:
    """Evidence about one column, in memory that does not grow with the file."""

    def __init__(self, draft: Column) -> None:
        """`draft` is what the user said of the column. If that is text, it stays text."""
        self._draft = draft
        self._looks: Counter[Look] = Counter()
        self._examples: dict[Look, str] = {}
        self._distinct: set[str] = set()
        self._all_distinct = True
        self._words: set[str] = set()
        self._gaps: Counter[str] = Counter()
        self._whole = dict.fromkeys(PROOF_OF, True)
        self._sums = dict.fromkeys(PROOF_OF, 0.0)
        self.total_labels = 0

    @property
    def decimal_marks(self) -> set[str]:
        """The marks that some number in the column proves to be decimal."""
        if self._draft.kind is Kind.TEXT or self._count(*NOT_NUMERIC):
            return set()
        return {mark for mark, look in PROOF_OF.items() if self._looks[look]}

    def add(self, text: pa.StringArray, chunk: Chunk) -> None:
        if not (self._add_plain(text, chunk) or self._add_dates(text)):
            for counted in text.value_counts().to_pylist():
                cell = tidy(raw := counted["values"])
                look = self._observe(cell, counted["counts"])
                self._looks[look] += counted["counts"]
                if look not in self._examples:
                    place = chunk.place(text.index(raw).as_py())
                    self._examples[look] = f"{cell[:60]!r} on {place}"
        if self._all_distinct:
            measured = self.decimal_marks and not any(map(self._whole.get, self.decimal_marks))
            limit, unique = _MAX_DISTINCT_FRACTIONS if measured else _MAX_DISTINCT, text.unique()
            self._distinct.update(map(tidy, unique[: limit + 1].to_pylist()))
            self._all_distinct = max(len(self._distinct), len(unique)) <= limit

    def is_sum(self, cell: str, tolerance: float) -> bool:
        """Whether one of the column's cells is the sum of all the others."""
        return any(
            math.isclose(2 * number, self._sums[mark], rel_tol=tolerance)
            for mark, number in cells.readings(cell).items()
            if mark in (self.decimal_marks or PROOF_OF)
        )

    def decide(self, decimal: str | None, neighbours: set[str], usual: str | None) -> Column:
        """The decimal mark is the user's, the column's own, its neighbours' or the format's."""
        column = replace(self._draft, kind=self._kind())
        if column.kind is Kind.NUMBER:
            presumed = None if self._looks[Look.COMMA_OR_THOUSANDS] else usual
            mark = self._decimal_mark(decimal, neighbours or set(presumed or ""))
            column = replace(column, decimal=mark, whole=self._whole[mark])
        elif column.kind in (Kind.TEXT, Kind.DATE):
            column = replace(column, gap_words=column.gap_words & cells.GAPS)
        gaps = sum(count for cell, count in self._gaps.items() if column.meaning(cell) is None)
        values = tuple(sorted(set(map(column.meaning, self._distinct)) - {None}))
        return replace(column, gaps=gaps, values=values if self._all_distinct else None)

    def remarks(self, column: Column) -> Iterator[str]:
        """What was read in a way that the user may not have meant."""
        name = f"column {column.name!r}"
        if column.kind is Kind.NUMBER and any(re.fullmatch(r"0\d+", c) for c in self._distinct):
            yield f"{name} has leading zeros and is read as numbers; --categorical keeps codes"
        if column.kind is not Kind.TEXT:
            return
        if self._draft.kind is not Kind.TEXT and self._leans_numeric() and self._is_graded():
            yield f"{name} is read as the categories {listing(column.values or ())}"
        if gaps := [cell for cell in self._gaps if cell and cell.casefold() in column.gap_words]:
            yield f"{name}: {listing(gaps)} is read as a missing value"
        for one, other in first_twins(column.values or (), _loosely):
            yield f"{name} has both {one!r} and {other!r}, which count as different values"

    def _add_plain(self, text: pa.StringArray, chunk: Chunk) -> bool:
        """Take a chunk of ordinary numbers at once, if it has nothing new to teach."""
        numbers = self._draft.plain(text)
        if numbers is None or np.abs(numbers).max() >= 1e15:
            return False
        if pc.any(pc.match_substring(text, ".")).as_py():
            if not self._looks[Look.POINT_NUMBER] and not self._find_point(text, chunk):
                return False
            self._whole["."] &= bool((numbers % 1 == 0).all())
        elif (numbers % 1).any():
            return False
        self._looks[Look.NUMBER] += len(numbers)
        self._sums = {mark: total + float(numbers.sum()) for mark, total in self._sums.items()}
        return True

    def _add_dates(self, text: pa.StringArray) -> bool:
        """Take a chunk of dates at once, after a first that has given an example."""
        if not self._looks[Look.DATE] or self._draft.missing_words:
            return False
        if are_dates := pc.all(pc.match_substring_regex(text, _PLAIN_DATE)).as_py():
            self._looks[Look.DATE] += len(text)
        return are_dates

    def _find_point(self, text: pa.StringArray, chunk: Chunk) -> bool:
        for row, cell in enumerate(scalar.as_py() for scalar in text):
            if cells.readings(cell).keys() == {"."}:
                self._looks[Look.POINT_NUMBER] += 1
                self._examples[Look.POINT_NUMBER] = f"{cell!r} on {chunk.place(row)}"
                return True
        return False

    def _observe(self, cell: str, count: int) -> Look:
        readings = cells.readings(cell)
        gap = cell.casefold() in cells.NUMBER_GAPS or cell.casefold() in self._draft.missing_words
        if gap or any(number in self._draft.missing_numbers for number in readings.values()):
            self._gaps[cell] += count
        for mark, number in readings.items():
            self._sums[mark] += number * count
            self._whole[mark] &= gap or (number.is_integer() and abs(number) < _LARGEST_EXACT)
        if gap:
            return Look.GAP
        if not readings and len(self._words) <= 2:
            self._words.add(cell)
        if cells.TOTAL.fullmatch(cell):
            self.total_labels += count
        return cells.look_of(cell, readings)

    def _kind(self) -> Kind:
        filled = self._looks.total() - self._looks[Look.GAP]
        if self._draft.kind is Kind.TEXT or not filled:
            return self._draft.kind
        if self._looks[Look.BOOLEAN] == filled:
            return Kind.BOOLEAN
        if self._looks[Look.DATE] > filled / 2:
            return Kind.DATE
        has_codes = self._looks[Look.LONG_CODE] and not self._count(*PROOF_OF.values())
        if has_codes or not self._leans_numeric() or self._is_graded():
            return Kind.TEXT
        for look in filter(self._count, (*NOT_NUMERIC, Look.INFINITE)):
            raise self._error(
                f"holds numbers, but {self._examples[look]} is not a plain finite number",
                "Correct it, or use --missing if it marks a gap, --categorical if the column "
                "holds categories, or --exclude",
            )
        return Kind.NUMBER

    def _leans_numeric(self) -> bool:
        numeric = self._count(*NUMERIC, Look.DECORATED)
        filled = self._looks.total() - self._looks[Look.GAP]
        return numeric >= filled / 2 or (numeric > 0 and len(self._words) <= 2)

    def _is_graded(self) -> bool:
        """A few grades such as "new", "7 years" and "more than 7", and not numbers with a stray."""
        filled = self._distinct - set(self._gaps)
        if len(filled) > _MAX_GRADES or any(cell[:1] == "#" for cell in filled):
            return False
        if self._count(*NUMERIC):
            return self._looks[Look.RANGE] > 1 and not self._count(*PROOF_OF.values(), *AMBIGUOUS)
        return self._looks[Look.RANGE] > 0 or sum(cell[0].isalpha() for cell in filled) > 1

    def _decimal_mark(self, decimal: str | None, presumed: set[str]) -> str:
        proofs = {mark: self._examples[PROOF_OF[mark]] for mark in self.decimal_marks}
        if len(proofs) == 2:
            raise self._error(f"mixes decimal marks: {proofs['.']}, {proofs[',']}", "Use one")
        for mark, example in proofs.items():
            if decimal not in (None, mark):
                raise self._error(f"has {example}, which does not fit --decimal", "Correct either")
            return mark
        ambiguous = [self._examples[look] for look in AMBIGUOUS if self._looks[look]]
        if decimal or not ambiguous:
            return decimal or "."
        if len(presumed) != 1:
            raise self._error(
                f"has {ambiguous[0]}, whose mark may be a decimal mark or may separate thousands",
                "Name the decimal mark: --decimal . or --decimal ,",
            )
        return min(presumed)

    def _count(self, *looks: Look) -> int:
        return sum(self._looks[look] for look in looks)

    def _error(self, fault: str, remedy: str) -> ColumnError:
        return ColumnError(f"column {self._draft.name!r} {fault}", remedy)


def _loosely(cell: str) -> str:
    """The same text for spellings that a person would take for one value."""
    return unicodedata.normalize("NFKC", cell).casefold().rstrip(".")
