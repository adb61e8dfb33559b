"""What a wrong timestamp can do, and time that comes from the events themselves."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processor.engine.clocks import BORNE_OUT, Clock
from tests.support.engines import CLICKS, SALES, Driver, outcomes

NOW, YEAR = 1_700_000_000_000, 365 * 86_400_000
BY_EVENT = CLICKS | {"model": "filter", "time": "at", "clock": "event"}


def event(event_id, **more):
    return {"id": event_id, "price": 2.0, **more}


def label(event_id, **more):
    return {"id": event_id, "y": 1, **more}


def play(driver, *timed):
    outputs = []
    for time, message in timed:
        outputs += driver.send(message, time=time)
        driver.restart()
    return outcomes(output for output in outputs if output["type"] != "prediction")


def test_one_record_from_the_future_ends_no_wait_and_does_not_stop_the_clock():
    driver = Driver(CLICKS)
    start = (NOW, event(1)), (NOW, event(2)), (NOW + YEAR, event(3))
    assert play(driver, *start, (NOW + 1000, label(1))) == ["report"]
    assert play(driver, (NOW + 11_000, label(2)), (NOW + 11_000, label(3))) == ["late_label"] * 2


def test_it_is_counted_and_forgets_no_model():
    driver = Driver(CLICKS, keyed=True, idle_timeout=10)
    for key, time in [("a", NOW), ("b", NOW + YEAR), ("b", NOW + 1)]:
        driver.one(event(None, y=1), key=key, time=time)
    assert (set(driver.models()), driver.statistics.doubted_timestamps) == ({"a", "b"}, 1)


def test_a_second_record_shows_a_long_silence_to_be_real():
    start = (NOW, event(1)), (NOW + YEAR, event(2))
    labels = (NOW + YEAR + 1000, label(1)), (NOW + YEAR + 2000, label(2))
    assert play(Driver(CLICKS), *start, *labels) == ["late_label", "report"]


@pytest.mark.parametrize("before", [0, 5])
@pytest.mark.parametrize("wrong", [1, 3])
def test_the_clock_runs_again_after_a_burst_from_the_future(before, wrong):
    times = [NOW] * before + [NOW + YEAR] * wrong + [NOW + 1] * (wrong + 1)
    requests = [(time, event(None)) for time in times]
    later = (
        (NOW + 2, event(1)),
        (NOW + 2, event(2)),
        (NOW + 9000, label(1)),
        (NOW + 13_000, label(2)),
    )
    assert play(Driver(CLICKS), *requests, *later) == ["report", "late_label"]


def test_a_late_upload_of_old_records_does_not_move_a_settled_clock():
    clock = Clock(NOW)
    times = (
        [NOW] * BORNE_OUT + [NOW - YEAR + 1000 * n for n in range(3 * BORNE_OUT)] + [NOW + 5] * 2
    )
    for offset, time in enumerate(times):
        clock.tick(time, offset, 86_400_000)
    assert clock.age(NOW) == 5


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-500, 500)))
def test_a_clock_never_runs_back_nor_far_ahead_and_takes_a_record_once(times):
    clock = Clock()
    for offset, time in enumerate(times):
        before = clock.now
        clock.tick(time, offset, 100)
        once = repr(clock)
        clock.tick(time, offset, 100)
        assert before <= clock.now <= before + 100
        assert repr(clock) == once


@pytest.mark.parametrize("stream", [BY_EVENT, BY_EVENT | {"label_topic": "labels"}])
def test_timeouts_follow_the_events_own_time(stream):
    driver, topic = Driver(stream), stream.get("label_topic", "s")
    driver.send(event(1, at="2019-03-01T12:00:00"), event(2, at="2019-03-01T13:00:00+01:00"))
    driver.restart()
    assert driver.one(label(1), time=YEAR, topic=topic)["type"] == "report"
    assert driver.one(label(2, at=1551441611), topic=topic)["reason"] == "late_label"
    assert "not ISO 8601" in driver.one(event(3, at="noon"))["detail"]


def test_a_batch_has_its_time_in_its_rows():
    driver = Driver(SALES, time="at", clock="event")
    rows = [[1, "a", NOW], [1, "a", NOW + 2000]]
    assert driver.engine.timer("s")(driver.record({"X": rows})) == NOW + 2000


def test_a_stream_may_change_its_clock_and_keep_its_models_and_waiting_events():
    driver = Driver(CLICKS)
    driver.send(event(None, y=1), event(1), event(2), time=NOW)
    driver.restart(**BY_EVENT)
    assert driver.one(label(1, at=NOW))["step"] == 2
    assert driver.one(label(2, at=NOW + 11_000))["reason"] == "late_label"


def test_labels_with_no_time_wait_for_a_backfill_however_long():
    driver = Driver(BY_EVENT, label_topic="labels")
    driver.send(label(1), label(2), topic="labels")
    outputs = driver.send(
        event(1, at=NOW), event(None, at=NOW + 10**5), event(2, at=NOW + 2 * 10**5)
    )
    assert outcomes(outputs).count("report") == 2
