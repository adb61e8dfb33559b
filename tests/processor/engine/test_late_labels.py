import itertools
import json
import math

import pytest

from producers.errors import DriftlineError
from tests.support.engines import CLICKS, EXACT, Driver, outcomes


def event(event_id, **more):
    return {"id": event_id, "price": 2.0, "region": "north", **more}


def label(event_id, y=1):
    return {"id": event_id, "y": y}


@pytest.mark.parametrize("restart", [False, True])
def test_a_label_is_scored_against_the_prediction_that_was_served(restart):
    driver = Driver(CLICKS)
    driver.send(*(event(None, y=1) for _ in range(5)))
    served = driver.one(event("a"))["predictions"][0]["probabilities"]["1"]
    driver.send(*(event(None, y=0) for _ in range(20)))
    if restart:
        driver.restart()
    assert driver.one(event(None))["predictions"][0]["probabilities"]["1"] < 0.5 < served
    assert driver.one(label("a"))["metrics"]["batch"]["nll"] == pytest.approx(-math.log(served))


def test_a_late_label_teaches_what_the_full_event_would_have():
    row = {"x0": 1.5, "x1": -2.0}
    late = Driver(EXACT, label_timeout=10).send(row | {"id": 1}, {"id": "1", "y": 3})[1]
    assert late["posterior"] == Driver(EXACT).one(row | {"y": 3})["posterior"]


def test_orphan_duplicate_and_late_labels_are_told_apart_and_counted():
    driver = Driver(CLICKS)
    driver.send(event("a"), event("b"), event("c"))
    assert outcomes(driver.send(label("x"), label("a"), label("a"))) == [
        *("orphan_label", "report", "duplicate_label")
    ]
    assert driver.one(label("b"), time=10_000)["type"] == "report"
    assert driver.one(label("c"), time=10_001)["reason"] == "late_label"
    counts = driver.engine.statistics()["s"].dead_letters
    assert counts == {"orphan_label": 1, "duplicate_label": 1, "late_label": 1}


def test_a_timeout_teaches_the_default_label_once_under_the_events_source():
    driver = Driver(CLICKS, default_label=0)
    driver.one(event("a"), time=500)
    driver.restart()
    report, _ = driver.send(event("b"), time=20_000)
    assert (report["source"]["offset"], report["timestamp"], report["step"]) == (0, 500, 1)
    assert report["posterior"]["mean"][-1] < 0
    assert outcomes(driver.send(label("a"), event("a", y=1))) == ["late_label", "late_label"]


def test_a_burst_of_timeouts_comes_in_parts_that_a_restart_may_lie_between():
    whole, parted = Driver(CLICKS, default_label=0), Driver(CLICKS, default_label=0)
    for driver in (whole, parted):
        driver.one([event(number) for number in range(2500)])
    expected, parts, finished = whole.send(event("next"), time=20_000), [], False
    record = parted.record(event("next"), time=20_000)
    while not finished:
        outputs, finished = parted.engine.process_some([record])
        parts.append([json.loads(output.value) for output in outputs])
        parted.restart()
    assert list(map(len, parts)) == [1000, 1000, 501]
    assert list(itertools.chain(*parts)) == expected


def test_no_event_of_a_refused_message_waits():
    driver = Driver(EXACT, label_timeout=10, default_label=0)
    refused = driver.one([{"id": "a", "x0": 1}, {"id": "b", "x0": 1e200}])
    assert refused["reason"] == "non_finite_result"
    later = driver.send({"id": "b", "x0": 1}, label("b"), time=20_000)
    assert outcomes(later) == ["prediction", "report"]


def test_waiting_events_outlive_a_reordering_of_the_categorical_table():
    driver = Driver(CLICKS, categorical={"price": 2, "region": 3})
    driver.one(event("a"))
    driver.restart(categorical={"region": 3, "price": 2})
    assert driver.one(label("a"))["type"] == "report"


def test_a_default_label_may_be_text_and_is_checked_at_the_start():
    driver = Driver(EXACT, label_timeout=10, default_label="3")
    driver.one({"id": "a", "x0": 1})
    assert driver.send(None, time=20_000)[0]["metrics"]["batch"]["mae"] == 3
    with pytest.raises(DriftlineError, match=r"streams\.s: `default_label`"):
        Driver(EXACT, label_timeout=10, default_label=1e101)


def test_a_full_event_settles_its_id_even_after_a_timeout_that_taught_nothing():
    driver = Driver(CLICKS)
    driver.send(event("a"), event("b"))
    assert outcomes(driver.send(event("a", y=1), label("a"))) == ["report", "duplicate_label"]
    late = driver.send(event("b", y=1), event("b", y=1), time=99_000)
    assert outcomes(late) == ["report", "duplicate_label"]


def test_an_id_that_waits_is_answered_again_and_the_first_is_kept():
    outputs = Driver(CLICKS).send(event("a"), event("a", region="south"), label("a"))
    assert outcomes(outputs) == ["prediction", "prediction", "report"]
    assert "region=north" in outputs[2]["posterior"]["names"]


def test_an_array_of_labels_is_taken_or_refused_whole():
    driver = Driver(CLICKS)
    driver.send([event("a"), event("b")])
    refused = driver.send([label("a"), label("x")], [label("a"), label("a")])
    assert outcomes(refused) == ["orphan_label", "duplicate_label"]
    assert driver.one([label("a"), label("b"), event(None, y=0)])["rows"] == 3


def test_the_oldest_event_gives_way_at_the_limit():
    driver = Driver(CLICKS, max_waiting=2)
    driver.send(event("a"), event("b"), event("c"))
    statistics = driver.engine.statistics()["s"]
    assert (statistics.waiting, statistics.evicted_events) == (2, 1)
    evicted, kept = driver.send(label("a"), label("b"))
    assert "max_waiting" in evicted["detail"]
    assert kept["type"] == "report"


def test_a_commit_writes_only_the_events_that_changed_and_the_topic_stays_bounded():
    driver = Driver(CLICKS, max_waiting=50)
    driver.send(*(event(n) for n in range(500)))
    driver.commit()
    driver.one(label(499))
    assert len(driver.commit()) == 5  # the event, the oldest trace, model, settings and offsets
    compacted = {record.key: record.value for record in driver.state_log}
    assert sum(value is not None for value in compacted.values()) <= 2 * 50 + 3


def test_a_partition_that_is_ahead_does_not_time_out_anothers_events():
    driver = Driver(CLICKS, partitions=2)
    driver.one(event("a"), partition=1, time=0)
    driver.one(event("b"), partition=0, time=1_000_000)
    assert driver.one(label("a"), partition=1, time=5000)["type"] == "report"


def test_ids_belong_to_their_key():
    driver = Driver(CLICKS, key_field="region")
    driver.one(event("a"))
    outputs = driver.send(label("a") | {"region": "south"}, label("a") | {"region": "north"})
    assert outcomes(outputs) == ["orphan_label", "report"]
