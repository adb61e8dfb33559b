from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from producers.times import TimeError, form_of, read_time

NEW_YEAR, EPOCH = datetime(2022, 1, 1, tzinfo=UTC), datetime(1970, 1, 1, tzinfo=UTC)
SECONDS = 1_640_995_200
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@pytest.mark.parametrize("spell", [int, float, str, "{}.0".format, "{:.15e}".format])
@pytest.mark.parametrize(
    "count",
    [18_993, 2022, 202201, 20220101, 202201010000, 20220101000000]
    + [SECONDS * each for each in PER_SECOND.values()],
)
def test_a_number_is_read_in_its_one_plausible_way(count, spell):
    assert read_time(spell(count)) == NEW_YEAR


@settings(derandomize=True, deadline=None)
@given(st.integers(85 * 86_400, 7_258_118_399), st.sampled_from(list(PER_SECOND)))
def test_a_unit_is_obeyed_and_from_1978_is_not_needed(seconds, unit):
    count, moment = seconds * PER_SECOND[unit], EPOCH + timedelta(seconds=seconds)
    if moment.year > 1970:
        assert abs(read_time(count, unit) - moment) < timedelta(milliseconds=1)
    if moment.year >= 1978:
        assert read_time(count) == read_time(count, unit)


@pytest.mark.parametrize(
    ("count", "given", "advised", "year"),
    [
        (3, None, "d", 1970),
        (0, None, "d", 1970),
        (-400, None, "d", 1968),
        (44_562, None, "d", 2092),
        (2022.5, None, "d", 1975),
        (31_012_022, None, "s", 1970),
        (20_221_301, None, "s", 1970),
        (18_993, "s", "d", 2022),
        (SECONDS, "ms", "s", 2022),
        (SECONDS, "d", "s", 2022),
        (SECONDS * 10**6, "ms", "us", 2022),
    ],
)
def test_a_doubtful_number_is_refused_with_the_setting_that_reads_it(count, given, advised, year):
    with pytest.raises(TimeError, match=f'time_unit = "{advised}" reads it as .* in {year}'):
        read_time(count, given)
    assert read_time(count, advised).year == year


@pytest.mark.parametrize("raw", [202213, 2022001, 1e30, 10**400, "1e999", "1.2.3", "", None, {}])
@pytest.mark.parametrize("unit", [None, "s", "d"])
def test_what_no_setting_reads_is_refused(raw, unit):
    with pytest.raises(TimeError, match="ISO 8601"):
        read_time(raw, unit)


def test_times_before_1970_and_dates_beside_a_unit():
    assert read_time(-315_619_200) == read_time(-315_619_200_000) == read_time("1960-01-01")
    assert read_time("20220101", "ms") == read_time(20220101, "s") == NEW_YEAR
    assert read_time(2022, "d").year == 1975


@pytest.mark.parametrize("day", [18_993, 20220101, "2022-01-01"])
def test_a_date_is_that_day_in_any_zone(day):
    zone = ZoneInfo("America/New_York")
    assert read_time(day, zone=zone) == datetime(2022, 1, 1, tzinfo=zone)


def test_an_offset_keeps_its_calendar_and_its_instant():
    moment = read_time("2022-01-01T09:00+09:00")
    assert (moment.hour, moment.timestamp()) == (9, SECONDS)


def test_a_column_has_one_form():
    assert form_of([None, 18_993, 18_994]) == "d"
    assert form_of([202201, "202212"]) == "month"
    with pytest.raises(TimeError, match="202213, which is no sure time"):
        form_of([202201, 202213])
    with pytest.raises(TimeError, match="2022 and 18993, which do not count time in one way"):
        form_of([2022, 18_993])
