"""What a wrong timestamp can do, and time that comes from the events themselves."""

import json
import random
from collections import deque
from dataclasses import astuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processor.state.clocks import BORNE_OUT, Clock
from tests.support.engines import CLICKS, SALES, Driver, outcomes

NOW, YEAR = 1_700_000_000_000, 365 * 86_400_000
MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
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


def waits(times, stamps, timeout=10 * MINUTE, restoring=False):
    """How long each record truly waits, were it an event with no label. Not the last few."""
    clock, waiting, waited = Clock(stamps[0]), deque(), []
    for offset, (time, stamp) in enumerate(zip(times, stamps, strict=True)):
        clock.tick(stamp, offset, DAY, timeout)
        if restoring:
            clock = Clock(*json.loads(json.dumps(astuple(clock))))
            clock.tick(stamp, offset, DAY, timeout)
        while waiting and clock.age(waiting[0][1]) > timeout:
            waited.append(time - waiting.popleft()[0])
        waiting.append((time, clock.now))
    return waited


def each_second(count, silence=0):
    return [NOW + 1000 * n + silence * (n >= count // 2) for n in range(count)]


WRONG = {
    "one": lambda n, _: n == 700,
    "ten in a row": lambda n, _: 700 <= n < 710,
    "one in ten": lambda n, _: n % 10 == 9,
    "three in ten": lambda n, chance: n > 5 and chance.random() < 0.3,
    "the first ten": lambda n, _: n < 10,
}


@pytest.mark.parametrize("which", WRONG)
@pytest.mark.parametrize("error", [5 * MINUTE, 11 * MINUTE, 8 * HOUR, 9 * YEAR, -8 * HOUR, -NOW])
def test_a_minority_of_wrong_stamps_ends_no_wait_and_stops_no_clock(which, error):
    times, chance = each_second(2000), random.Random(0)
    stamps = [time + error * WRONG[which](n, chance) for n, time in enumerate(times)]
    waited = waits(times, stamps)
    assert len(waited) > 1350
    assert 590_000 <= min(waited) <= max(waited) <= 630_000


@pytest.mark.parametrize("first", [NOW + 5 * MINUTE, NOW + 8 * HOUR, NOW + YEAR, 0])
def test_the_first_record_may_be_wrong(first):
    times = each_second(1000)
    waited = waits(times, [first, *times[1:]])
    assert len(waited) > 390
    assert 600_000 <= min(waited) <= max(waited) <= 610_000


def test_a_fast_stream_outlasts_the_batches_of_a_producer_that_is_ahead():
    times = [NOW + 5 * n for n in range(15_000)]
    stamps = [time + 8 * HOUR * (n % 1000 >= 900) for n, time in enumerate(times)]
    waited = waits(times, stamps, MINUTE)
    assert 59_000 <= min(waited) <= max(waited) <= 61_000


def test_the_clock_comes_back_from_a_long_run_of_wrong_stamps_and_knows_the_next():
    times = each_second(3000)
    stamps = [time + 8 * HOUR * (n % 1000 >= 950) for n, time in enumerate(times)]
    waited = waits(times, stamps)[1000:]
    assert len(waited) > 1300
    assert 600_000 <= min(waited) <= max(waited) <= 700_000


@pytest.mark.parametrize("pace", [1000, MINUTE, 7 * DAY])
def test_on_a_clean_stream_a_wait_ends_on_time_or_a_few_records_later(pace):
    chance, times = random.Random(0), [NOW]
    for _ in range(2000):
        times.append(times[-1] + round(chance.expovariate(1 / pace)))
    ends = [times.index(t + waited) for t, waited in zip(times, waits(times, times), strict=False)]
    assert len(ends) > 1300
    for start, end in zip(times, ends, strict=False):
        assert times[end] - start > 10 * MINUTE - 30
        assert times[max(end - 6, 0)] - start <= 10 * MINUTE


@pytest.mark.parametrize("silence", [5 * MINUTE, 12 * HOUR, 3 * DAY])
def test_a_real_silence_soon_counts_but_not_against_what_came_after_it(silence):
    times = each_second(2000, silence)
    waited = waits(times, times)
    assert waited == waits(times, times, restoring=True)
    for start, length in zip(times[:1000], waited, strict=False):
        assert 10 * MINUTE < length <= max(601_000, times[1024] - start)
    assert 600_000 < min(waited[1000:]) <= max(waited[1000:]) <= 625_000


def test_a_restore_changes_nothing_among_wrong_stamps():
    times, chance = each_second(1500, HOUR), random.Random(0)
    stamps = [time + chance.choice([0] * 7 + [HOUR, -DAY, YEAR]) for time in times]
    assert waits(times, stamps) == waits(times, stamps, restoring=True)


def test_a_clock_of_format_2_that_was_in_doubt_goes_on():
    clock = Clock(NOW + 1, 0, -1, NOW + YEAR, BORNE_OUT, [NOW + YEAR, 7])
    clock.tick(NOW + YEAR + 5, 8, DAY)
    assert (clock.age(NOW), clock.age(NOW + 1)) == (float("inf"), 0)


@pytest.mark.parametrize(
    "keys", [{}, {"label_topic": "labels"}, {"learn_after": 10, "deduplicate": 20}, BY_EVENT]
)
def test_wrong_stamps_teach_no_default_in_place_of_a_label(keys):
    driver, records = Driver(CLICKS | keys, default_label=0), []
    for n in range(120):
        time = NOW + 1000 * n + 8 * HOUR * (n in (40, 41, 70))
        records.append(driver.record(event(n, at=time), time=time))
        if n % 5 == 4:
            topic = keys.get("label_topic", "s")
            records.append(driver.record(label(n - 4, at=time), time=time, topic=topic))
    outputs = driver.poll(records[:49])
    driver.restart()
    outputs += driver.poll(records[49:])
    assert set(outcomes(outputs)) == {"prediction", "report"}
    learned = {row["id"]: row["label"] for each in outputs for row in each.get("late_labels", ())}
    assert [learned[n] for n in range(105)] == [n % 5 == 0 for n in range(105)]
    assert driver.statistics.doubted_timestamps == 3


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
