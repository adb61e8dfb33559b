"""Dates and times as people save them, rewritten in ISO 8601.

dateutil reads the spellings. What it cannot know from one cell is whether 01/02/2024 is in January,
so that is settled for the whole column: by a cell such as 31/01/2024, by the user, or not at all.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from dateutil import parser

from producers.times import TimeError, from_digits, read_time

ORDERS = ("dmy", "mdy", "ymd")
# A day, a month and a year in some order. One that starts with a whole year is in no doubt.
_THREE_NUMBERS = re.compile(r"(?<![\d:./-])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
# From a month to a second. A year alone is more often a feature than the time.
_ALL_DIGITS = re.compile(r"(?:19|20)\d\d(?:\d\d){1,5}")
# Microseconds or nanoseconds, which a table keeps as text because a float would round them.
_LONG_EPOCH = re.compile(r"\d{16,19}")
# In GMT+0100 dateutil would follow POSIX, and take the offset for one west of Greenwich.
_ZONE_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)")
_NO_YEAR = datetime(1, 1, 1)


def iso(cell: str, order: str | None = None) -> str | None:
    """None where the cell is no date, or none in this order of day, month and year."""
    if _is_number(cell):
        return _iso_of_number(cell)
    with suppress(ValueError):
        return datetime.fromisoformat(cell).isoformat()
    if not _THREE_NUMBERS.search(cell):
        order = None
    elif order not in orders_of(cell):
        return None
    with suppress(ValueError, OverflowError):
        moment = parser.parse(
            _ZONE_BEFORE_OFFSET.sub("", cell),
            default=_NO_YEAR,
            tzinfos=_only_offsets,
            dayfirst=order == "dmy",
            yearfirst=order == "ymd",
        )
        return None if moment.year == _NO_YEAR.year else moment.isoformat()
    return None


def orders_of(cell: str) -> Sequence[str]:
    """Those that the cell does not rule out."""
    if not (found := _THREE_NUMBERS.search(cell)):
        return ORDERS
    first, second, third = (int(found[group]) for group in (1, 3, 4))
    fitting = {
        "dmy": first <= 31 and second <= 12,
        "mdy": first <= 12 and second <= 31,
        "ymd": found[2] == "-" and len(found[4]) == 2 and second <= 12 and third <= 31,
    }
    return [order for order in ORDERS if fitting[order]]


def in_any_order(cell: str) -> str | None:
    return next(filter(None, (iso(cell, order) for order in orders_of(cell))), None)


def depends_on_order(cell: str) -> bool:
    has_three_numbers = _THREE_NUMBERS.search(cell) is not None
    return has_three_numbers and len({iso(cell, order) for order in orders_of(cell)}) > 1


def _is_number(cell: str) -> bool:
    return cell.removeprefix("-").replace(".", "", 1).isdecimal()


def _iso_of_number(cell: str) -> str | None:
    with suppress(TimeError):
        if _LONG_EPOCH.fullmatch(cell):
            return read_time(cell).isoformat()
    moment = from_digits(cell) if _ALL_DIGITS.fullmatch(cell) else None
    return moment.isoformat() if moment else None


def _only_offsets(name: str | None, offset: int | None) -> int | None:
    """A name such as CST stands for several zones, and dateutil would drop it."""
    if name and offset is None:
        raise ValueError(name)
    return offset
