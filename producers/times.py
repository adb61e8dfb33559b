"""When a plain value says that something happened: ISO 8601, a count since 1970, or 20220101.

A number does not say what it counts, but its size nearly always does. The year 2200 is a thousand
times as far from 1970 as that year's first twelve weeks are long. So if those weeks and all after
2200 are no plausible times, a number is plausible in at most one of seconds, milliseconds,
microseconds and nanoseconds. Counts of days are smaller than all of these.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Literal

from producers.values import number

Unit = Literal["s", "ms", "us", "ns", "d"]
Form = Unit | Literal["year", "month", "day", "minute", "second"]
"""What a number counts since 1970, or how far into the calendar its digits go."""

_DAY = 86_400
_PER_DAY: dict[Unit, int] = {
    "s": _DAY,
    "ms": _DAY * 10**3,
    "us": _DAY * 10**6,
    "ns": _DAY * 10**9,
    "d": 1,
}
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# Ten digits are seconds: 2022010108 is one of the year 2034.
_BY_DIGITS: dict[int, Form] = {4: "year", 6: "month", 8: "day", 12: "minute", 14: "second"}
_EPOCH = datetime(1970, 1, 1)
_FIRST_YEAR, _LAST_YEAR = 1800, 2199

# In days since 1970.
_END = (datetime(_LAST_YEAR + 1, 1, 1) - _EPOCH).days
_FIRST_WEEKS = _END / 1000
_FIRST_YEAR_DAYS = 365  # As seconds, dates such as 31012022 all fall within it.
_YEAR_1980 = 3652  # Fewer days are more likely a counter's.
_SPREADSHEET_1970 = 25_569  # Spreadsheets count days from 1900.

_NUMBER = re.compile(r"[+-]?[\d.]+(?:[eE][+-]?\d+)?")


class TimeError(ValueError):
    """Its text follows the value, as in `'day' is 3, which …`, and gives the remedy."""


def read_time(raw: Any, unit: Unit | None = None, zone: tzinfo | None = None) -> datetime:
    """The instant, in the calendar of the `zone`, or else of its own offset, or else of UTC.

    A date, and a time without an offset, are by the zone's wall clock.
    """
    if isinstance(raw, str) and not _NUMBER.fullmatch(raw := raw.strip()):
        moment = _from_iso(raw)
    else:
        moment = _from_number(_checked_number(raw), unit)
    if moment.tzinfo is None:
        return moment.replace(tzinfo=zone or UTC)
    try:
        return moment.astimezone(zone) if zone else moment
    except OverflowError:
        raise TimeError("which is outside the calendar") from None


def form_of(values: Iterable[Any], unit: Unit | None = None) -> Form | None:
    """The one form of a column of numbers, or None if it has none but gaps.

    A column can prove wrong what each value makes plausible: 202201 is no month beside 202213.
    """
    first: dict[Form, Any] = {}
    for raw in values:
        if raw is not None:
            try:
                first.setdefault(_form(_checked_number(raw), unit), raw)
            except TimeError as error:
                raise TimeError(f"{raw}, {error}") from None
        if len(first) > 1:
            one, other = first.values()
            raise TimeError(f"{one} and {other}, which do not count time in one way")
    return next(iter(first), None)


def from_digits(digits: str) -> datetime | None:
    """A year, and any of month, day, hour, minute and second, with nothing between them."""
    if len(digits) not in range(4, 15, 2) or not digits.isdecimal():
        return None
    year, *rest = int(digits[:4]), *(int(digits[at : at + 2]) for at in range(4, len(digits), 2))
    month, day, hour, minute, second = *rest, *(1, 1, 0, 0, 0)[len(rest) :]
    with suppress(ValueError):
        if _FIRST_YEAR <= year <= _LAST_YEAR:
            return datetime(year, month, day, hour, minute, second)
    return None


def _from_iso(text: str) -> datetime:
    try:
        return datetime.fromisoformat(f"{text}-01" if len(text) == len("2025-03") else text)
    except ValueError:
        raise _no_time() from None


def _checked_number(raw: Any) -> float:
    with suppress(ValueError, OverflowError):
        if raw is not None and not isinstance(raw, bool):
            return number(raw)
    raise _no_time()


def _no_time() -> TimeError:
    return TimeError("which is not ISO 8601 or a number of the `time_unit` since 1970")


def _from_number(count: float, unit: Unit | None) -> datetime:
    form = _form(count, unit)
    if form == "d":
        return _EPOCH + timedelta(seconds=round(count * _DAY, 3))
    if form in _PER_DAY:
        return datetime.fromtimestamp(count / (_PER_DAY[form] // _DAY), UTC)
    return from_digits(f"{count:.0f}")  # type: ignore[return-value]


def _form(count: float, unit: Unit | None) -> Form:
    if unit and _FIRST_YEAR_DAYS <= abs(count) / _PER_DAY[unit] < _END:
        return unit
    digits = f"{count:.0f}" if count.is_integer() else ""
    if len(digits) in _BY_DIGITS and from_digits(digits):
        return _BY_DIGITS[len(digits)]
    fitting = _plausible_unit(count)
    if fitting and (fitting == unit or (unit is None and _is_evident(count, fitting))):
        return fitting
    raise TimeError(_advice(count, fitting, unit))


def _plausible_unit(count: float) -> Unit | None:
    for unit, per_day in _PER_DAY.items():
        if (0 if unit == "d" else _FIRST_WEEKS) <= abs(count) / per_day < _END:
            return unit
    return None


def _is_evident(count: float, unit: Unit) -> bool:
    """Whether nothing else that people write in a field of times comes to this number."""
    if unit == "d":
        return _YEAR_1980 <= count < _SPREADSHEET_1970
    return abs(count) / _PER_DAY[unit] >= _FIRST_YEAR_DAYS


def _advice(count: float, fitting: Unit | None, unit: Unit | None) -> str:
    fault = f'no plausible time under time_unit = "{unit}"' if unit else "no sure time"
    if fitting is None:
        return f"which is {fault}. Write it in ISO 8601, or as seconds since 1970"
    year = (_EPOCH + timedelta(count / _PER_DAY[fitting])).year
    counted = f"{_UNIT_NAMES.get(fitting, 'days')} since 1970, and so in {year}"
    is_serial = fitting == "d" and count >= _SPREADSHEET_1970
    other = "A spreadsheet's day numbers must be saved as dates"
    other = other if is_serial else "Otherwise write it in ISO 8601"
    return f'which is {fault}. time_unit = "{fitting}" reads it as {counted}. {other}'
