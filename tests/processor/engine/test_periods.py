"""Streams with a `period`: when its value is known, what it is, and what is kept of it."""

from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from xopen import xopen

from processor.engine.agenda import Agenda
from processor.messages.schemas import MESSAGES
from processor.periods import Calendar, Period, offset_of
from processor.settings import parse_settings
from processor.store.exports import load_model
from producers import DriftlineError
from tests.processor.engine.test_rewind import unlearn
from tests.support.engines import Driver, outcomes
from tests.support.periods import (
    DAILY,
    LOG,
    day,
    latest,
    means,
    of_type,
    origins,
    promoted,
    sale,
    values,
)
from tests.support.recordings import FOLDERS, RECORDINGS


def test_each_series_gets_one_forecast_for_each_period_as_soon_as_its_value_is_known():
    driver = Driver(DAILY)
    assert origins(driver.send(sale(0), sale(0, item="tea"))) == [("milk", day(0)), ("tea", day(0))]
    assert origins(driver.send(sale(1))) == [("milk", day(1))]
    outputs = driver.send(sale(3, 5))
    assert origins(outputs) == [
        ("milk", day(2)),
        ("milk", day(3)),
        ("tea", day(1)),
        ("tea", day(2)),
    ]
    assert values(outputs) == [0, 5, 0, 0]
    for output in outputs:
        MESSAGES[output["type"]].validate_python(output, extra="forbid")
    assert outcomes(driver.send(sale(2, 7, "tea"))) == ["report"]
    assert np.frombuffer(driver.state.series.get(b'[null,"tea"]').window.values).tolist() == [
        7,
        0,
        1,
    ]
    record, _ = driver.engine.process([driver.record(sale(3, 1, "tea"))])
    assert (record.topic, record.key) == ("driftline.forecasts", b"s/tea")


def test_a_second_row_for_a_period_is_refused_with_the_remedy():
    driver = Driver(DAILY)
    driver.send(sale(0), sale(1))
    for message in (sale(1), sale(0), [sale(2), sale(2)]):
        letter = driver.one(message)
        assert letter["reason"] == "duplicate_label"
        assert "aggregate" in letter["detail"]
    assert origins(driver.send(sale(2))) == [("milk", day(2))]


@pytest.mark.parametrize(("aggregate", "expected"), [("sum", 9), ("mean", 3), ("last", 6)])
def test_a_periods_rows_become_its_value_when_it_closes(aggregate, expected):
    driver = Driver(DAILY, aggregate=aggregate)
    rows = [sale(f"2020-01-01T{hour}:00:00", y) for hour, y in ((10, 1), (23, 6), (12, 2))]
    assert driver.send(*rows) == []
    driver.restart()
    outputs = driver.send(sale(1, item="tea"))
    assert (origins(outputs), values(outputs)) == ([("milk", day(0))], [expected])


def test_gaps_may_be_missing_and_a_series_long_dead_gets_no_forecast():
    driver = Driver(DAILY, gaps="missing")
    rows = [sale(at, 10, item) for at in range(200) for item in ["milk", "tea"][: 1 + (at < 30)]]
    outputs = driver.send(*rows)
    tea = [each for each in of_type("forecast", outputs) if each["series"] == "tea"]
    assert [each["origin"][:10] for each in tea] == [*map(day, range(90))]
    assert (set(values(outputs)), means(tea[-1]).round().tolist()) == ({10}, [10] * 14)
    assert origins(driver.send(sale(199, 10, "tea"))) == [("tea", day(199))]


@pytest.mark.parametrize("stream", [DAILY, LOG], ids=["rows", "log"])
@pytest.mark.parametrize("every", [1, 7])
def test_a_series_that_reports_behind_the_others_is_waited_for(stream, every):
    rows = [(at, sale(at, 10)) for at in range(100)]
    rows += [(at + 2.5 + -at % every, sale(at, 30, "tea")) for at in range(92)]
    outputs = Driver(stream).send(*(row for _, row in sorted(rows, key=lambda each: each[0])))
    tea = [each for each in of_type("forecast", outputs) if each["series"] == "tea"]
    assert [each["origin"][:10] for each in tea] == [*map(day, range(len(tea)))]
    assert np.array([*map(means, tea[50:90])]) == pytest.approx(30, rel=0.1)


def test_a_period_whose_label_is_awaited_is_no_0():
    driver = Driver(DAILY, label_timeout="10d")
    driver.send(*(sale(at, 10) for at in range(20)), sale(20, None, id=1))
    assert values(driver.send(sale(21, 10), sale(23, 10))) == [10, 0, 10]


@pytest.mark.parametrize(
    "stream", [DAILY, LOG, DAILY | {"keyed": True}], ids=["rows", "log", "keyed"]
)
def test_polls_pauses_and_restarts_change_nothing(stream, tmp_path, cramped, monkeypatch):
    random = np.random.default_rng(0)
    rows = [
        sale(at + 3 * is_plan, None if is_plan else int(random.poisson(4)), item, discount=item % 2)
        for at, item, is_plan in np.argwhere(random.random((25, 6, 2)) < 0.5).tolist()
    ]

    def play(driver, some):
        return driver.poll([driver.record(row, "ab"[row["item"] % 2]) for row in some])

    whole, driver, pieces = play(Driver(stream), rows), Driver(stream, folder=tmp_path), []
    monkeypatch.setattr(Agenda, "most_endings", 1)
    for turn, (first, end) in enumerate(pairwise([0, 1, 7, 30, 31, 90, len(rows)])):
        pieces += play(driver, rows[first:end])
        driver.folder = tmp_path if turn % 2 else None
        driver.restart()
    assert len(origins(whole)) > 120
    assert pieces == whole


@pytest.mark.long
def test_series_keep_their_past_through_a_migration():
    promoted(driver := Driver(LOG), days=61)
    driver.migrate(features=[])
    assert means(latest(driver, "3")).mean() == pytest.approx(107, rel=0.25)
    driver.restart(gaps="missing")
    assert origins(driver.send(sale(61, item=3))) == [(item, day(60)) for item in "30124567"]


@pytest.mark.long
def test_a_stream_that_gains_a_period_takes_its_past_gaps_for_0_and_its_rows_for_sums():
    plain = {key: v for key, v in DAILY.items() if key not in ("period", "horizon")}
    driver, days = Driver(plain), np.flatnonzero(np.random.default_rng(0).random(200) < 0.5)
    driver.send(*(sale(at, 3) for at in days.repeat(2)))
    driver.restart(**LOG)
    assert means(latest(driver)).mean() == pytest.approx(3, rel=0.25)
    assert origins(driver.send(sale(days[-1] + 2))) == [("milk", day(days[-1] + 1))]


def test_a_model_of_the_last_release_keeps_its_levels_under_a_period(tmp_path):
    with xopen(FOLDERS[-1] / "demand.safetensors.gz", "rb") as stored:
        (tmp_path / "old").write_bytes(stored.read())
    model, probe = load_model(tmp_path / "old"), RECORDINGS[FOLDERS[-1]]["probe"]
    driver = Driver(model.settings.model_dump(exclude_defaults=True), topic="s", period="1d")
    driver.engine.put("s", model)
    for old, new in zip(model.predict(probe), driver.one(probe)["predictions"], strict=True):
        assert new["rows_seen"] == old["rows_seen"]
        assert old["lower"] <= new["mean"] <= old["upper"]


def test_a_series_that_is_unlearned_leaves_nothing_behind():
    rows = [sale(at, 3 + at % 4, item) for at in range(0, 30, 3) for item in ("milk", "tea")]
    driver, without = Driver(DAILY), Driver(DAILY)
    driver.poll(records := [*map(driver.record, rows)])
    without.send(*rows[::2])
    unlearn(driver, records, "item", "tea")
    assert driver.state.series.count == 1
    assert means(latest(driver)).tolist() == means(latest(without)).tolist()


def test_wrong_dates_are_refused_or_undone():
    driver = Driver(DAILY)
    driver.send(*(sale(at, 10, item) for at in range(20) for item in ("milk", "tea")))
    for wrong in ("2199-01-01", "9999-12-31", "1900-01-01"):
        assert driver.one(sale(wrong))["reason"] == "invalid_feature"
    assert {name for name, _ in origins(driver.send(sale(385)))} == {"milk"}
    outputs = driver.send(sale(20, 10), sale(20, 10, "tea"))
    assert origins(outputs) == [("milk", day(20)), ("tea", day(20))]
    assert means(of_type("forecast", outputs)[0]) == pytest.approx([10] * 14, rel=0.2)
    now = int(datetime(2020, 1, 22, tzinfo=UTC).timestamp() * 1000)
    assert "Is the date wrong?" in driver.one(sale(30), time=now)["detail"]


def test_series_that_are_sent_one_after_another_are_each_learned_in_turn():
    driver = Driver(LOG)
    outputs = driver.send(*(sale(at, 3, item) for item in ("milk", "tea") for at in range(80)))
    assert values(outputs) == [3] * 158


@pytest.mark.parametrize(
    ("period", "times", "following"),
    [
        ("1mo", ["2023-11-30", "2023-12-31"], ["2024-01-31T00", "2024-02-29T00", "2024-03-31T00"]),
        ("1w", ["2024-02-16", "2024-02-23"], ["2024-03-01T00", "2024-03-08T00", "2024-03-15T00"]),
        ("1d", ["2024-02-26", "2024-02-27"], ["2024-02-28T00", "2024-02-29T00", "2024-03-01T00"]),
        ("1h", ["2024-03-31T00:00"], ["2024-03-31T01", "2024-03-31T03", "2024-03-31T04"]),
        ("1h", ["2024-10-27T01:00"], ["2024-10-27T02", "2024-10-27T02", "2024-10-27T03"]),
    ],
)
def test_steps_follow_the_calendar(period, times, following):
    calendar = Calendar(Period.of(period), zone := ZoneInfo("Europe/Berlin"))
    moments = [datetime.fromisoformat(time).replace(tzinfo=zone) for time in times]
    places = [calendar.place(moment.timestamp(), offset_of(moment)) for moment in moments]
    places += calendar.ahead(places[-1], 3)
    written = [*map(calendar.written, places[-3:])]
    assert [time[:13] for time in written] == following
    assert np.diff([place.number for place in places]).tolist() == [1] * (len(places) - 1)
    for time in map(datetime.fromisoformat, written):
        assert time.astimezone(zone).utcoffset() == time.utcoffset()


def test_a_row_of_a_change_log_counts_once_in_its_sum():
    driver = Driver(LOG, root="after")
    changes = [
        sale(0, 2, id=1),
        sale(0, 3, id=2),
        sale(0, 2, id=1),
        sale(0, 7, id=2),
        sale(1, id=3),
    ]
    assert values(driver.send(*({"after": row} for row in changes))) == [9]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"horizon": 1001}, "1000"),
        ({"period": None}, "`horizon` needs `period`"),
        ({"period": "7h"}, "must divide a day"),
        ({"period": "1m"}, "1mo"),
        ({"time": None}, "`period` needs `time`"),
        ({"task": "binary", "quantiles": None}, '`period` needs task = "regression" or "count"'),
        ({"text": "remark"}, "`text` does not go with `period`"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, message):
    stream = {key: value for key, value in (DAILY | keys).items() if value is not None}
    with pytest.raises(DriftlineError, match=message):
        parse_settings({"streams": {"s": stream}})
