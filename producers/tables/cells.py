"""What one cell looks like, taken alone. What it means depends on the rest of its column.

Only the habits of spreadsheets are known here. `producers.values` says what a plain value means.
"""

import math
import re
import unicodedata
from enum import Enum, auto

from producers.values import BOOLEANS, number

# In a column of words, "none" or "-" may well be one of the words.
GAPS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"})
NUMBER_GAPS = GAPS | {"none", "nil", "n.a.", "-nan", "?", ".", "-", "--", "–", "—"}
TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)


class Look(Enum):
    GAP = auto()
    NUMBER = auto()  # the same under either decimal mark
    POINT_NUMBER = auto()
    COMMA_NUMBER = auto()
    POINT_OR_THOUSANDS = auto()
    COMMA_OR_THOUSANDS = auto()
    INFINITE = auto()
    LONG_CODE = auto()  # too long for a float to keep, so an account number or the like
    DECORATED = auto()  # with a unit, a currency or an accountant's sign
    RANGE = auto()
    BOOLEAN = auto()
    DATE = auto()
    WORD = auto()


PROOF_OF = {".": Look.POINT_NUMBER, ",": Look.COMMA_NUMBER}
AMBIGUOUS = (Look.COMMA_OR_THOUSANDS, Look.POINT_OR_THOUSANDS)
NUMERIC = (Look.NUMBER, Look.INFINITE, *PROOF_OF.values(), *AMBIGUOUS)
NOT_NUMERIC = (Look.WORD, Look.RANGE, Look.DECORATED, Look.DATE, Look.BOOLEAN)


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+|\d*"
    finite = rf"(?=[{decimal}]?\d)(?:{whole})(?:[{decimal}]\d*)?(?:e[+-]?\d+)?"
    return re.compile(rf"[+-]?(?:{finite}|inf|infinity)")


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
_DIGITS = r"[+\-−]?\d[\d.,\s]*"
_UNIT = r"(?:[^\W\d]|[°/²³]){1,8}"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# The first that fits a cell is its look.
_TEXTS = {
    Look.DATE: re.compile(
        r"(?i)(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d\d(?:\d\d)?|\d{4}-\d\d"
        rf"|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}|\d\d?:\d\d(?::[\d.]+)?)"
        r"(?:[ t,].*)?"
    ),
    Look.DECORATED: re.compile(
        rf"[+\-−]?[$€£¥₹<>~≈]\s?{_DIGITS}|{_DIGITS}[$€£¥₹%‰-]|\({_DIGITS}\)"
        rf"|{_DIGITS}(?:\s|°|[.,]\d+){_UNIT}|{_DIGITS}(?:[kmc]?[gml]|k?Wh?|m?s)"
        r"|[+\-−]?\d{1,3}(?:,\d\d)+,\d{3}(?:\.\d+)?"
    ),
    Look.RANGE: re.compile(
        r"(?i)(?:\d+ ?(?:[-–]|to) ?\d|\d+(?:\+| or | and )"
        r"|(?:\w+ than|under|over|above|below|up to|[<>≤≥]=?) ?\d).*"
    ),
}


def readings(cell: str) -> dict[str, float]:
    """The number that a cell is under each decimal mark that fits it: 1,234 has two readings."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").lower()
    fitting = (mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(text))
    return {mark: number(text.translate(_TO_PLAIN[mark])) for mark in fitting}


def first_reading(cell: str) -> float:
    return next(iter(readings(cell).values()), 0.0)


def look_of(cell: str, numbers: dict[str, float]) -> Look:
    """`numbers` are the cell's readings."""
    if cell.casefold() in BOOLEANS:
        return Look.BOOLEAN
    if not numbers:
        return next((look for look, form in _TEXTS.items() if form.fullmatch(cell)), Look.WORD)
    if len(cell) >= 16 and cell.isdecimal():
        return Look.LONG_CODE
    if not all(map(math.isfinite, numbers.values())):
        return Look.INFINITE
    if len(numbers) == 1:
        return PROOF_OF[next(iter(numbers))]
    if numbers["."] == numbers[","]:
        return Look.NUMBER
    return Look.COMMA_OR_THOUSANDS if "," in cell else Look.POINT_OR_THOUSANDS
