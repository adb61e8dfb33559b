"""Learning from labels that are still on their way, and scores that wait for the slow ones."""

import math
from itertools import pairwise

import numpy as np
import pytest

from tests.support.engines import CLICKS, EXACT, OFFERS, Driver, outcomes

DAY = 86_400_000
LATE = {"label_timeout": "60d"}
FRAUD = CLICKS | LATE | {"default_label": 0}
AUTO = FRAUD | {"model": "auto"}
CLAIMS = {"task": "regression", "features": ["price"], "default_label": 0} | LATE


def traffic(labels, delays, days, seed=0, keys=(None,)):
    """(time, key, message) in order, up to the last event. An infinite delay is silence."""
    random, times = np.random.default_rng(seed), np.linspace(0, days, len(labels))
    sent = []
    for n, (time, label, delay) in enumerate(zip(times, labels, delays, strict=True)):
        key = keys[n % len(keys)]
        sent.append((time, key, {"id": n, "price": random.normal(), "region": "north"}))
        if time + delay <= days:
            sent.append((time + delay, key, {"id": n, "y": label}))
    return [
        (int(time * DAY), key, message)
        for time, key, message in sorted(sent, key=lambda each: each[0])
    ]


def reported_alone(values, rate, events=6000, days=30, seed=0, **more):
    random = np.random.default_rng(seed)
    labels = np.where(random.random(events) < rate, random.choice(values, events), 0).tolist()
    delays = np.where(labels, np.minimum(8 * np.exp(0.6 * random.normal(size=events)), 59), np.inf)
    return labels, traffic(labels, delays, days, **more)


def play(driver, sent):
    return driver.poll([driver.record(message, key, time) for time, key, message in sent])


def latest_items(outputs, count=400):
    return [o["predictions"][0] for o in outputs if o["type"] == "prediction"][-count:]


def reports(outputs):
    return [output for output in outputs if output["type"] == "report"]


@pytest.mark.parametrize("stream", [FRAUD, AUTO], ids=["filter", "auto"])
@pytest.mark.parametrize("rate", [0.05, 0.4])
def test_the_rate_is_right_long_before_any_event_has_timed_out(stream, rate):
    labels, sent = reported_alone([1], rate)
    served = [item["probabilities"]["1"] for item in latest_items(play(Driver(stream), sent))]
    assert np.mean(served) == pytest.approx(np.mean(labels), rel=0.25)


@pytest.mark.parametrize("model", ["filter", "auto"])
@pytest.mark.long
def test_so_are_several_classes_that_are_reported_alone(model):
    labels, sent = reported_alone([1, 1, 2], 0.3)
    stream = FRAUD | {"task": "multiclass", "classes": [0, 1, 2], "model": model}
    items = latest_items(play(Driver(stream), sent))
    served = np.mean([list(item["probabilities"].values()) for item in items], axis=0)
    assert served == pytest.approx(np.bincount(labels) / len(labels), rel=0.25)


@pytest.mark.parametrize("model", ["filter", "auto"])
@pytest.mark.parametrize(("task", "values"), [("count", [1, 2, 5]), ("regression", [40.0, 250.0])])
def test_so_is_an_amount_that_is_reported_only_when_it_is_not_zero(model, task, values):
    labels, sent = reported_alone(values, 0.15)
    items = latest_items(play(Driver(CLAIMS, task=task, model=model), sent))
    assert np.mean([item["mean"] for item in items]) == pytest.approx(np.mean(labels), rel=0.25)


def test_so_are_rewards():
    labels, sent = reported_alone([1], 0.2)
    items = latest_items(play(Driver(OFFERS | LATE, default_label=0), sent))
    expected = [item["expected"][item["action"]] for item in items]
    assert np.mean(expected) == pytest.approx(np.mean(labels), rel=0.25)


@pytest.mark.parametrize("model", ["filter", "auto"])
def test_a_slow_class_is_not_missed_where_both_are_reported(model):
    random = np.random.default_rng(0)
    labels = (random.random(6000) < 0.25).astype(int)
    delays = np.where(labels, random.uniform(15, 25, 6000), random.uniform(0, 3, 6000))
    outputs = play(Driver(CLICKS | LATE, model=model), traffic(labels.tolist(), delays, 45))
    served = [item["probabilities"]["1"] for item in latest_items(outputs)]
    assert 0.2 < np.mean(served) < 0.35  # The filter is still coming down from an overshoot.


def test_each_label_and_each_timeout_has_one_report_and_in_the_end_each_row_one_score():
    _, sent = reported_alone([1], 0.1, events=900, days=90)
    quiet = [((90 + day) * DAY, None, {"price": 0.0}) for day in range(1, 63)]
    outputs = play(Driver(FRAUD), sent + quiet)
    trail = [row for report in reports(outputs) for row in report["late_labels"]]
    assert sorted(row["id"] for row in trail) == list(range(900))
    assert [report["step"] for report in reports(outputs)] == list(range(1, 901))
    losses = [-math.log(row["served"]["probabilities"][str(row["label"])]) for row in trail]
    assert [r["metrics"]["batch"]["nll"] for r in reports(outputs)] == pytest.approx(losses)
    last = reports(outputs)[-1]
    assert last["rows_seen"] == 900
    assert last["metrics"]["total"]["nll"] == pytest.approx(np.mean(losses), rel=1e-9)
    assert last["waiting"]["events"] == 0


def test_scores_and_thresholds_never_rest_on_the_quicker_class_alone():
    _, sent = reported_alone([1], 0.1, events=4000, days=80)
    found = reports(play(Driver(FRAUD), sent))
    early = [report for report in found if report["timestamp"] < 59 * DAY][:200]
    assert not any(row["is_default"] for report in early for row in report["late_labels"])
    assert {report["metrics"]["total"]["nll"] for report in early} == {None}
    # The feature says nothing, so whatever is flagged has the rate of all.
    assert found[-1]["thresholds"]["precision"][-1] == pytest.approx(0.1, rel=0.3)


def test_a_report_says_how_many_wait_and_how_long_each_class_takes():
    _, sent = reported_alone([1], 0.2, days=45)
    last_label = max(at for at, (*_, message) in enumerate(sent) if "y" in message)
    last = reports(play(Driver(FRAUD), sent[: last_label + 1]))[-1]
    labelled = sum("y" in message for *_, message in sent)
    assert last["waiting"]["events"] == last_label + 1 - 2 * labelled
    assert last["waiting"]["delays"] == {
        "1": {
            "labels": labelled,
            "median": pytest.approx(8 * 86_400, rel=0.15),
            "ninth_decile": pytest.approx(17.3 * 86_400, rel=0.2),
        }
    }


def test_a_new_category_is_expected_to_be_like_the_others():
    _, sent = reported_alone([1], 0.03)
    driver = Driver(FRAUD, categorical=["region"])
    play(driver, sent)
    asked = [(30 * DAY, None, {"price": 0.0, "region": region}) for region in ("north", "east")]
    known, new = (item["probabilities"]["1"] for item in latest_items(play(driver, asked)))
    assert known < new < 2 * known


def test_nothing_is_learned_from_an_event_younger_than_learn_after():
    _, sent = reported_alone([1], 0.1, events=1500, days=40)
    outputs = play(Driver(FRAUD, learn_after="20d"), sent)
    served = {
        o["timestamp"] // DAY: o["predictions"][0]["probabilities"]["1"]
        for o in outputs
        if o["type"] == "prediction"
    }
    assert [served[day] for day in range(20)] == pytest.approx([0.5] * 20)
    assert served[39] == pytest.approx(0.1, abs=0.06)


def test_what_was_presumed_of_an_event_that_is_never_labelled_is_taken_back():
    random = np.random.default_rng(0)
    labels = (random.random(6000) < 0.3).astype(int)
    delays = np.where(labels, random.uniform(15, 25, 6000), random.uniform(0, 3, 6000))
    sent = traffic(labels.tolist(), np.where(random.random(6000) < 0.5, delays, np.inf), 100)
    driver = Driver(CLICKS | LATE)
    play(driver, sent)
    assert any(getattr(event, "taught", None) for _, event in driver.state.events.items())
    play(driver, [((100 + day) * DAY, None, {"price": 0.0}) for day in range(1, 63)])
    (model,) = driver.models().values()
    taught = model.blueprint.program.tree(model.state).totals.history[2:] - 1
    assert taught.tolist() == np.bincount([m["y"] for *_, m in sent if "y" in m]).tolist()


@pytest.mark.parametrize(
    "stream", [FRAUD, FRAUD | {"keyed": True}, AUTO], ids=["filter", "keyed", "auto"]
)
def test_polls_restarts_and_a_small_cache_change_nothing(stream, tmp_path, cramped):
    keys = ("a", "b") if "keyed" in stream else (None,)
    _, sent = reported_alone([1], 0.2, events=500, days=100, keys=keys)
    whole, driver, pieces = play(Driver(stream), sent), Driver(stream, folder=tmp_path), []
    cuts = [0, *sorted(np.random.default_rng(0).integers(0, len(sent), 12)), len(sent)]
    for turn, (first, end) in enumerate(pairwise(cuts)):
        pieces += play(driver, sent[first:end])
        driver.folder = tmp_path if turn % 2 else None
        driver.restart()
    assert "report" in outcomes(whole)
    assert pieces == whole


def test_an_imported_model_is_taught_the_events_that_were_presumed_for_the_old_one():
    _, sent = reported_alone([1], 0.2, events=600, days=40)
    driver, fresh = Driver(FRAUD), Driver(FRAUD)
    play(driver, sent)
    waiting = driver.statistics.waiting
    fresh.one({"price": 0.0, "y": 0})
    driver.engine.put("s", *fresh.models().values())
    play(driver, [((40 + day) * DAY, None, {"price": 0.0}) for day in range(1, 63)])
    (model,) = driver.models().values()
    assert model.blueprint.program.tree(model.state).totals.history[2] == 2 + waiting


def test_an_exact_ridge_ends_at_the_closed_form_whatever_was_presumed():
    random = np.random.default_rng(0)
    x = random.normal(size=(900, 2))
    y = np.where(random.random(900) < 0.7, x[:, 0] + random.normal(size=900), 0.0)
    times, sent = np.linspace(0, 90, 900), []
    for n, (time, (x0, x1), label) in enumerate(zip(times, x, y, strict=True)):
        sent.append((int(time * DAY), None, {"id": n, "x0": x0, "x1": x1}))
        if label:
            sent.append((int((time + random.exponential(5)) * DAY), None, {"id": n, "y": label}))
    quiet = [((90 + day) * DAY, None, {"x0": 0.0}) for day in range(1, 63)]
    outputs = play(
        Driver(EXACT | LATE, default_label=0), sorted(sent + quiet, key=lambda each: each[0])
    )
    posterior, covariance = (
        reports(outputs)[-1]["posterior"],
        np.linalg.inv(x.T @ x + np.eye(2) / 2),
    )
    assert posterior["mean"] == pytest.approx(covariance @ x.T @ y, abs=1e-9)
    assert posterior["std"] == pytest.approx(np.sqrt(np.diag(covariance)), abs=1e-9)
