import itertools
import json
import math
import random

import numpy as np
import pytest

from processor.state import events
from processor.worker.status import Status
from producers.errors import DriftlineError
from tests.support.engines import CLICKS, EXACT, Driver, outcomes


def event(event_id, **more):
    return {"id": event_id, "price": 2.0, "region": "north", **more}


def label(event_id, y=1):
    return {"id": event_id, "y": y}


def in_parts(driver, record):
    """The outputs of each transaction that the record takes, with a restart after each."""
    parts, finished = [], False
    while not finished:
        outputs, finished = driver.engine.process_some([record])
        parts.append([json.loads(output.value) for output in outputs])
        driver.restart()
    return parts


def claims(delay, **settings):
    """What was served to ten claims a second, of which a tenth are frauds, and their labels.

    `delay` gives the seconds until a claim's label, or None where it never comes.
    """
    chance, driver, messages = random.Random(0), Driver(CLICKS, **settings), []
    frauds = [int(chance.random() < 0.1) for _ in range(1500)]
    for number, y in enumerate(frauds):
        messages.append((100 * number, event(number, price=chance.gauss(0, 1))))
        if (seconds := delay(chance, y)) is not None:
            messages.append((100 * number + int(1000 * seconds), label(number, y)))
    messages.sort(key=lambda timed: timed[0])
    outputs = driver.poll([driver.record(message, time=time) for time, message in messages])
    answers = [output["predictions"][0] for output in outputs if output["type"] == "prediction"]
    return np.array([answer["probabilities"]["1"] for answer in answers]), np.array(frauds)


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


@pytest.mark.parametrize(
    ("settings", "time"),
    [
        ({"default_label": 0}, 20_000),
        ({"learn_after": 5}, 6000),
    ],
    ids=["timeouts", "held labels"],
)
def test_a_burst_comes_in_parts_that_a_restart_may_lie_between(settings, time):
    whole, parted = Driver(CLICKS), Driver(CLICKS)
    for driver in (whole, parted):
        driver.one([event(number) for number in range(2500)])
        driver.restart(**settings)
        if "learn_after" in settings:
            driver.send([label(number) for number in range(2500)])
    expected = whole.send(event("next"), time=time)
    parts = in_parts(parted, parted.record(event("next"), time=time))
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


def test_at_the_limit_a_new_event_is_answered_and_does_not_wait():
    driver = Driver(CLICKS, max_waiting=2)
    assert outcomes(driver.send(event("a"), event("b"), event("c"))) == ["prediction"] * 3
    statistics = driver.engine.statistics()["s"]
    assert (statistics.waiting, statistics.evicted_events) == (2, 1)
    evicted, kept, _, again = driver.send(label("c"), label("a"), event("c"), label("c"))
    assert "max_waiting" in evicted["detail"]
    assert outcomes([kept, again]) == ["report"] * 2


def test_a_commit_writes_only_the_events_that_changed_and_old_resolutions_are_forgotten(
    monkeypatch,
):
    monkeypatch.setattr(events, "SETTLED_KEPT", 50)
    driver = Driver(CLICKS)
    driver.send(*(event(n) for n in range(500)))
    driver.commit()
    driver.one(label(499))
    kinds = [record.key.partition(b"/")[0].decode() for record in driver.commit()]
    assert kinds == [
        "model",
        "event",
        "waits",
        "waits",
        "delays",
        "history",
        "settings",
        "progress",
    ]
    assert driver.one(label(0), time=15_000)["reason"] == "late_label"
    assert outcomes(driver.send(label(0), label(498), time=30_000)) == [
        "orphan_label",
        "late_label",
    ]
    driver.commit()
    compacted = {record.key: record.value for record in driver.state_log}
    assert sum(key.startswith(b"event") for key, value in compacted.items() if value) == 50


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


def test_learn_after_keeps_quick_labels_from_outrunning_slow_ones():
    def delay(chance, y):
        return chance.uniform(40, 80) if y else chance.uniform(2, 14)

    biased, frauds = claims(delay, label_timeout=90)
    held, _ = claims(delay, label_timeout=90, learn_after=80)
    assert biased[300:600].mean() < frauds.mean() / 4
    assert held[1100:].mean() == pytest.approx(frauds.mean(), rel=0.25)


def test_held_labels_teach_in_the_order_of_their_events_what_prompt_ones_would():
    rows = [event(n, price=n) for n in range(4)]
    prompt = Driver(CLICKS, q=0.0).send(*(row | {"y": row["id"] % 2} for row in rows))
    driver = Driver(CLICKS, q=0.0, learn_after=10, default_label=0)
    driver.send(*rows)
    assert driver.send(label(3), label(1), time=10_000) == []
    *reports, _ = driver.send(event(None), time=10_001)
    assert [each["posterior"] for each in reports] == [each["posterior"] for each in prompt]
    assert driver.engine.statistics()["s"].label_timeouts == 2


def test_a_held_label_is_reported_once_under_its_own_source_when_its_event_is_old_enough():
    driver = Driver(CLICKS, learn_after=5)
    driver.send(event("a"), event("b"), time=1000)
    assert driver.send(label("a"), time=2000) == []
    driver.restart()
    statistics = driver.engine.statistics()["s"]
    assert (statistics.waiting, statistics.held) == (1, 1)
    again = driver.send(label("a", 0), event("a", y=0), event("a"), time=5999)
    assert outcomes(again) == ["duplicate_label", "duplicate_label", "prediction"]
    held, prompt = driver.send(label("b"), time=6000)
    assert (held["source"]["offset"], held["timestamp"], prompt["step"]) == (2, 2000, 2)
    assert held["metrics"]["batch"]["nll"] == pytest.approx(math.log(2))
    assert outcomes(driver.send(label("a"), time=99_000)) == ["duplicate_label"]


def test_each_row_of_an_array_is_held_by_its_own_events_age_and_with_its_own_features():
    driver = Driver(CLICKS, learn_after=5)
    driver.one(event("old"))
    driver.one(event("young"), time=3000)
    rows = [label("old"), event("young", region="south", y=1), event("unknown", y=0)]
    first = driver.one(rows, time=5000)
    driver.restart()
    second, _ = driver.send(event(None), time=8000)
    assert (first["rows"], second["rows"], second["source"]) == (2, 1, first["source"])
    assert ["region=south" in each["posterior"]["names"] for each in (first, second)] == [0, 1]


def test_an_events_age_goes_by_its_own_partitions_clock():
    driver = Driver(CLICKS, partitions=2, learn_after=5)
    driver.one(event("a"), partition=1)
    assert driver.send(label("a"), partition=0, time=99_000) == []
    assert outcomes(driver.send(event(None), partition=1, time=5000)) == ["report", "prediction"]


@pytest.mark.parametrize(
    ("changes", "is_learned"),
    [
        ({"learn_after": 8}, False),
        ({"learn_after": 2}, True),
        ({"learn_after": 0, "label_timeout": None}, True),
    ],
)
def test_held_labels_follow_a_change_of_the_setting(changes, is_learned):
    driver = Driver(CLICKS, learn_after=5)
    driver.send(event("a"), label("a"))
    driver.restart(**changes)
    outputs = driver.send(event(None), time=2000 if is_learned else 7000)
    assert outcomes(outputs) == ["report"] * is_learned + ["prediction"]


def test_a_label_that_no_model_has_room_for_is_refused_before_it_is_held():
    driver = Driver(CLICKS, keyed=True, max_models=1, learn_after=5)
    driver.one(event(None, y=1), key="first")
    outputs = driver.send(event("a"), label("a"), key="second")
    assert outcomes(outputs) == ["prediction", "model_limit"]


def test_an_event_that_had_no_room_teaches_neither_its_label_nor_the_default():
    driver = Driver(CLICKS, default_label=0, max_waiting=1)
    driver.send(event("a"), event("b"))
    assert outcomes(driver.send(label("b"), event("b", y=1))) == ["late_label", "late_label"]
    report, _ = driver.send(event(None), time=20_000)
    assert [late["id"] for late in report["late_labels"]] == ["a"]


@pytest.mark.parametrize("seconds", [1, 9], ids=["quick labels", "slow labels"])
def test_too_small_a_max_waiting_does_not_bias_the_model(seconds):
    limited = {"default_label": 0, "max_waiting": 40, "learn_after": 10}
    served, frauds = claims(lambda _, y: seconds if y else None, **limited)
    assert served[1000:].mean() == pytest.approx(frauds.mean(), rel=0.25)


@pytest.mark.parametrize(("keyed", "waiting"), [(False, 8), (True, 2)])
def test_only_a_keyed_stream_shares_max_waiting_among_partitions(keyed, waiting):
    driver = Driver(CLICKS, partitions=4, keyed=keyed, max_waiting=8)
    driver.send(*(event(n) for n in range(10)), key="k")
    assert driver.engine.statistics()["s"].waiting == waiting


def test_a_worker_warns_of_evictions_but_not_of_each(caplog):
    driver, status = Driver(CLICKS, max_waiting=1), Status(["s"], stuck_after=60)
    warnings = []
    for number in range(4):
        driver.one(event(number))
        status.update(driver.engine.statistics())
        warnings.append(caplog.text.count("Raise `max_waiting`"))
    assert warnings == [0, 1, 1, 1]


@pytest.mark.parametrize(
    "history",
    [[event("a"), label("a")], [event("a", y=1)], [event("a")]],
    ids=["labelled", "came labelled", "defaulted"],
)
def test_an_event_that_was_learned_is_answered_and_not_reopened(history):
    driver = Driver(CLICKS, default_label=0)
    driver.send(*history)
    driver.send(None, time=20_000)
    driver.restart()
    assert driver.one(event("a"), time=20_000)["type"] == "prediction"
    assert driver.one(label("a"), time=40_000)["type"] == "dead_letter"


def test_without_a_default_label_an_id_may_be_used_again():
    outputs = Driver(CLICKS).send(event("a"), label("a"), event("a"), label("a"))
    assert outcomes(outputs) == ["prediction", "report"] * 2


def test_an_event_that_timed_out_unlearned_waits_again():
    driver = Driver(CLICKS)
    driver.one(event("a"))
    assert outcomes(driver.send(event("a"), label("a"), time=20_000)) == ["prediction", "report"]


def test_events_that_never_wait_may_share_an_id():
    whole = event("a", y=1)
    assert (
        outcomes(Driver(CLICKS, default_label=0).send(whole, [whole] * 2, whole)) == ["report"] * 3
    )


def test_events_that_the_prior_answers_can_time_out_in_the_same_poll():
    driver = Driver(EXACT, label_timeout=10, default_label=0)
    events = [{"id": number, "x0": 1} for number in range(300)]
    answer, *reports = driver.poll([driver.record(events), driver.record({"y": 1}, time=60_000)])
    served = [
        report["late_labels"][0]["served"] | {"id": n} for n, report in enumerate(reports[:-1])
    ]
    assert served == answer["predictions"]
