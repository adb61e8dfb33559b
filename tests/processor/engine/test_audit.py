"""Who was served what, by which model, and what came of it."""

import pytest

from tests.support.engines import CLICKS, EXACT, SALES, Driver, batch

CASES = [
    (CLICKS | {"classes": ["no", "yes"]}, {"price": 2, "region": "north"}, "yes"),
    (SALES, {"price": 2, "item": "tea"}, 4.5),
]


def test_a_prediction_names_the_step_of_its_model():
    asked = {"X": [[1, 2]]}
    outputs = Driver(EXACT).send(asked, batch(1), batch(3), asked, batch(1), asked)
    assert [(each["type"][0], each["step"]) for each in outputs] == [
        *[("p", 0), ("r", 1), ("r", 2), ("p", 2), ("r", 3), ("p", 3)]
    ]
    assert outputs[1]["late_labels"] is None


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("stream", "event", "label"), CASES)
def test_a_late_label_is_reported_beside_what_was_served(stream, event, label, restarts):
    driver, labelled = Driver(stream), event | {"y": label}
    first, prediction, *_ = driver.send(labelled, event | {"id": 7}, labelled, labelled)
    if restarts:
        driver.restart()
    report = driver.one({"id": "7", "y": label})
    (served,) = prediction["predictions"]
    assert first["late_labels"] == []
    assert report["late_labels"] == [
        {"id": served.pop("id"), "label": label, "is_default": False, "step": 1, "served": served}
    ]


def test_each_row_has_its_own_trail_and_a_default_label_says_so():
    driver = Driver(CLICKS, default_label=0)
    events = [{"id": name, "price": price} for price, name in enumerate("abc")]
    labels = [{"id": "c", "y": 1}, {"price": 9, "y": 1}, {"id": "a", "y": 1}]
    _, prediction, report = driver.send({"price": 1, "y": 1}, events, labels)
    timed_out, _ = driver.send({"price": 1}, time=60_000)
    trail = report["late_labels"] + timed_out["late_labels"]
    assert [(e["id"], e["label"], e["is_default"]) for e in trail] == [
        *[("c", 1, False), ("a", 1, False), ("b", 0, True)]
    ]
    served = {item.pop("id"): item for item in prediction["predictions"]}
    assert {each["id"]: each["served"] for each in trail} == served


def test_a_trail_too_long_for_a_record_gives_way():
    driver, ids = Driver(CLICKS), [f"{n:0>950}" for n in range(950)]
    driver.send(*({"id": each, "price": 1} for each in ids))
    without_served = driver.one([{"id": each, "y": 1} for each in ids])["late_labels"]
    assert [(each["id"], each["served"]) for each in without_served] == [
        (each, None) for each in ids
    ]


def test_a_report_has_its_last_label_beside_the_forecast_that_it_was_scored_on():
    driver, rows = Driver(EXACT), batch(8, seed=1)
    _, answer, report, _ = driver.send(batch(8), {"X": rows["X"]}, rows, batch(8, seed=2))
    expected = {part: answer["predictions"][-1][part] for part in ("mean", "lower", "upper")}
    assert report["last_row"] == pytest.approx(expected | {"label": rows["y"][-1]}, rel=1e-6)
