"""The field that says when a row is for. `model = "auto"` works out the calendar from it.

A row's value is the seconds since 1970 by the local wall clock, and whether that day is a holiday.
"""

import math
from collections.abc import Container, Iterable, Sequence
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Annotated, Any, final
from zoneinfo import ZoneInfo

from processor import keys
from processor.features.categories import is_gap
from processor.features.numbers import Packed
from processor.parts import Feature
from processor.refusals import Reason, RefusalError, quoted
from producers.times import TimeError, Unit, read_time


@final
class Time(Packed):
    model = "auto"
    examples = ("2025-03-01T08:30:00+01:00", 1_760_000_000)
    places_a_row = True

    class Keys(keys.Keys):
        time: Annotated[keys.FieldName | None, keys.SHAPE] = None
        """The field that says when a row is for, in ISO 8601 or as a number."""
        time_unit: Unit | None = None
        """What such a number counts since 1970: `"s"`, `"ms"`, `"us"`, `"ns"` or `"d"`. By default
        its size decides."""
        timezone: str | None = None
        """The zone of the calendar and of times without an offset, such as `"Europe/Berlin"`. By
        default a time's own offset counts, or else UTC."""
        holidays: str | None = None
        """Whose public holidays to learn from, such as `"DE"` or `"US-CA"`."""

    def __init__(self, settings: Keys, fields: Sequence[str]) -> None:
        super().__init__(settings, fields, width=2)
        self._moments = Moments(settings, fields[0])
        self.holidays = _holidays(settings.holidays) if settings.holidays else ()
        self._of = lru_cache(1024)(self._packed)  # The rows of a panel share their times.

    @staticmethod
    def claims(settings: Keys) -> Iterable[str]:
        return [settings.time] if settings.time else []

    @staticmethod
    def example_keys(field: str) -> dict[str, Any]:
        return {"time": field}

    def is_gap(self, raw: Any) -> bool:
        return is_gap(raw)

    def read(self, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        return [self._of(raw) if type(raw) is str else self._packed(raw) for (raw,) in rows]

    def names(self, memory: None) -> list[str]:
        return [self.fields[0], "holiday"]

    def carried(self, old: Feature, value: bytes) -> bytes:
        return value

    def _packed(self, raw: Any) -> bytes:
        if (local := self._moments.read(raw)) is None:
            return self.row.pack(math.nan, math.nan)
        return self.row.pack(local.replace(tzinfo=UTC).timestamp(), local.date() in self.holidays)


@final
class Moments:
    """Reads the values of a field of times, by the stream's `time_unit` and `timezone`."""

    def __init__(self, settings: Time.Keys, field: str) -> None:
        self._field, self._unit = field, settings.time_unit
        try:
            self.zone = None if settings.timezone is None else ZoneInfo(settings.timezone)
        except (LookupError, ValueError, OSError):
            example = 'such as "Europe/Berlin"'
            raise ValueError(f"`timezone` must name an IANA zone, {example}") from None

    def read(self, raw: Any) -> datetime | None:
        if is_gap(raw):
            return None
        try:
            return read_time(raw, self._unit, self.zone)
        except TimeError as error:
            detail = f"{self._field!r} is {quoted(raw)}, {error}"
            raise RefusalError(Reason.INVALID_FEATURE, detail) from None


def _holidays(place: str) -> Container[date]:
    import holidays

    country, _, region = place.upper().partition("-")
    try:
        regions = {each.upper(): each for each in holidays.country_holidays(country).subdivisions}
        return holidays.country_holidays(country, subdiv=regions.get(region, region) or None)
    except NotImplementedError:
        example = 'such as "DE", or "US-CA" with a region'
        raise ValueError(f"`holidays` must be a country's code, {example}") from None
