"""What a plain value means, whether it came in a message or in a table's cell.

A table's reader only undoes the habits of spreadsheets, such as decimal commas and `#N/A`. All else
is decided here, so that a model which was trained on a file knows the same values when it is live.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

BOOLEANS = {"true": True, "false": False}
_WHOLE_CODE = re.compile(r"(-?\d+)[.,]00?")


def number(value: Any) -> float:
    """A number, a boolean or the text of one. A gap is NaN, and anything else a `ValueError`."""
    if isinstance(value, str):
        word = value.strip().lower() or "nan"
        # Python alone reads "1_000" as a number.
        return float(BOOLEANS.get(word, word.replace("_", "?")))
    if isinstance(value, int | float | None):
        return math.nan if value is None else float(value)
    raise ValueError("not a number")


def spelling(value: str | float) -> str:
    """One text for one value, so that 1, 1.0 and "1" are the same class, category, key or id."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def tidy(text: str) -> str:
    """Without padding, and with accents composed however the system stored them."""
    return unicodedata.normalize("NFC", text.strip().strip("\0\ufeff\u200b").strip())


def code(text: str) -> str:
    """A code is the same after a spreadsheet or a data frame has turned 12 into 12.0."""
    whole = _WHOLE_CODE.fullmatch(text)
    return whole[1] if whole else text


def category(text: str) -> str:
    """The same text for all the ways in which files and producers write one category."""
    if not (text.isascii() and text.isalnum()):
        text = code(tidy(text))
    return text.lower() if text.lower() in BOOLEANS else text


def joined(parts: Sequence[str]) -> str:
    """One key from the values of several fields. No two lists of one length give the same."""
    if len(parts) == 1:
        return parts[0]
    return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)


def fold(name: str) -> str:
    """The same text for `Order ID`, `order_id` and `orderId`."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())
