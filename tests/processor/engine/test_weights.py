"""`weight_field`: a row of weight 3 counts as three."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from producers.errors import DriftlineError
from tests.support.engines import EXACT, OFFERS, Driver, arrays, batch, outcomes
from tests.support.outputs import assert_keeps

PLAIN = {"features": 2, "q": 0.0, "standardize": False, "robust": False}


def test_the_posterior_is_that_of_weighted_least_squares():
    rows, weights = batch(8), np.array([3, 0, 0.5, 1, 20, 1, 2, 1])
    report = Driver(EXACT, weight_field="w").one(rows | {"w": [*weights[:-1], None]})
    x, y = np.array(rows["X"]), np.array(rows["y"])
    mean = np.linalg.solve(x.T @ (weights[:, None] * x) + np.eye(2) / 2, x.T @ (weights * y))
    assert report["posterior"]["mean"] == pytest.approx(mean, abs=1e-9)
    assert report["metrics"]["total"]["mae"] == pytest.approx(np.average(abs(y), weights=weights))
    assert (report["rows"], report["rows_seen"]) == (8, 8)


@pytest.mark.parametrize(
    ("stream", "tolerance"),
    [
        (PLAIN | {"task": "count", "quantiles": [0.9]}, 0.05),
        (OFFERS | PLAIN | {"categorical": {}}, 1e-9),
    ],
    ids=lambda each: each["task"] if isinstance(each, dict) else "",
)
def test_a_weight_does_what_copies_would(stream, tolerance):
    random = np.random.default_rng(0)
    weighted, copied = (Driver(stream, weight_field="w") for _ in range(2))
    for _ in range(40):
        said = {"action": "left", "propensity": 0.5}
        rows = [
            {"x0": a, "x1": b, "y": int(a > 0) + int(b > 1)} | said
            for a, b in random.normal(size=(2, 2))
        ]
        ours = weighted.one([rows[0] | {"w": 3}, rows[1]])
        theirs = copied.one([rows[0]] * 3 + [rows[1]])
    for part in ("metrics", "baseline"):
        for name in ("value", "value_error"):  # a choice knows that copies are no new evidence
            theirs[part]["total"].pop(name, None)
        assert_keeps(ours[part]["total"], theirs[part]["total"], tolerance)
    assert ours["posterior"]["mean"] == pytest.approx(theirs["posterior"]["mean"], abs=tolerance)


@pytest.mark.parametrize("model", ["filter", "auto"])
def test_sampled_negatives_give_the_probabilities_of_the_whole(model):
    random = np.random.default_rng(0)
    x = random.normal(size=20_000)
    y = random.random(len(x)) < expit(x - 3.5)
    sent = y | (random.random(len(x)) < 0.1)
    x, y, weights = x[sent], y[sent], np.where(y[sent], 1, 10)
    driver = Driver({"task": "binary", "features": 1, "model": model, "weight_field": "w"})
    rows = zip(x.tolist(), y.tolist(), weights.tolist(), strict=True)
    outputs = driver.send(*(m for a, b, w in rows for m in ({"x0": a}, {"x0": a, "y": b, "w": w})))
    served = np.array([each["predictions"][0]["probabilities"]["1"] for each in outputs[::2]])
    late = slice(len(x) // 2, None)
    assert np.average(served[late], weights=weights[late]) == pytest.approx(0.045, abs=0.008)
    best = log_loss(y[late], expit(x - 3.5)[late], sample_weight=weights[late])
    assert log_loss(y[late], served[late], sample_weight=weights[late]) < 1.05 * best
    total = outputs[-1]["metrics"]["total"]
    assert total["nll"] == pytest.approx(log_loss(y, served, sample_weight=weights))
    assert total["auc"] == pytest.approx(roc_auc_score(y, served, sample_weight=weights), abs=0.01)
    before = arrays(driver.models()[None])
    driver.restart()
    np.testing.assert_equal(arrays(driver.models()[None]), before)


@pytest.mark.parametrize("scale", [1e-3, 1e6])
def test_auto_learns_alike_at_any_scale_of_the_weights(scale):
    def last_report(scale):
        random = np.random.default_rng(0)
        x = random.normal(size=200)
        rows = zip(x.tolist(), (random.random(200) < expit(2 * x)).tolist(), strict=True)
        driver = Driver({"task": "binary", "features": 1, "model": "auto", "weight_field": "w"})
        return driver.send(*({"x0": a, "y": b, "w": scale * (1 if b else 3)} for a, b in rows))[-1]

    plain, scaled = last_report(1), last_report(scale)
    for part in ("metrics", "baseline"):
        assert scaled[part]["total"]["nll"] == pytest.approx(plain[part]["total"]["nll"], rel=1e-3)


def test_a_late_label_has_its_own_weight_or_its_events_and_the_setting_may_come_and_go():
    driver, event = Driver(EXACT, label_timeout=10), {"x0": 1, "x1": 0}
    driver.send(event | {"y": 0}, event | {"id": 1, "w": 9})
    driver.restart(weight_field="w")
    driver.send(*(event | {"id": n, "w": 2} for n in (2, 3, 4)))
    driver.restart()
    driver.send({"id": 1, "y": 1}, {"id": 2, "y": 1}, {"id": 3, "y": 1, "w": 5})
    driver.restart(weight_field=None)
    mean, _ = driver.one({"id": 4, "y": 1})["posterior"]["mean"]
    assert mean == pytest.approx((1 + 2 + 5 + 1) / (0.5 + 1 + 9))


def test_so_has_one_that_comes_early_or_on_a_label_topic():
    driver = Driver(EXACT, label_timeout=10, label_topic="labels", weight_field="w")
    driver.send({"id": 1, "y": 1, "w": 5}, topic="labels")
    driver.restart()
    driver.send(*({"id": n, "x0": 1, "x1": 0, "w": 2} for n in (1, 2)))
    mean, _ = driver.one({"id": 2, "y": 0, "w": 3}, topic="labels")["posterior"]["mean"]
    assert mean == pytest.approx(5 / (0.5 + 5 + 3))


def test_a_journals_rows_outlast_a_change_of_the_setting():
    plain, weighted = (
        Driver(OFFERS, weight_field=w).engine.streams["s"].blueprint for w in (None, "w")
    )
    event = {"price": 1, "action": "left", "w": 3}
    (bare,), (full,) = (each.parser.parse(event).inputs for each in (plain, weighted))
    assert weighted.unlisted(weighted.listed(full)) == full
    assert plain.unlisted(weighted.listed(full)) == bare
    assert weighted.unlisted(plain.listed(bare)) == (*full[:2], None, full[3])


def test_what_is_no_weight_is_refused():
    rows = ({"x0": 1, "y": 1, "w": w} for w in (-1, "heavy", 1e10, [1]))
    assert outcomes(Driver(EXACT, weight_field="w").send(*rows)) == ["invalid_label"] * 4
    with pytest.raises(DriftlineError, match="can have no other part"):
        Driver(EXACT, weight_field="x0")
