"""A forecast made before the label's size is known is in no score."""

import numpy as np
import pytest

from tests.support.engines import OFFERS, SALES, Driver

LEVEL, NOISE = 300_000, 1000
PRICED = {"features": ["price"], "label_timeout": 1000}
STREAMS = {
    "regression": PRICED | {"task": "regression", "quantiles": [0.9]},
    "count": PRICED | {"task": "count"},
    "auto": SALES | {"model": "auto"},
    "choice": OFFERS,
}


def rows(count, seed=0):
    random = np.random.default_rng(seed)
    return [
        {"price": price, "item": "tea", "action": ["left", "right"][int(side > 0)]}
        | {"y": round(LEVEL + NOISE * noise)}
        for price, side, noise in random.normal(size=(count, 3)).tolist()
    ]


def assert_near_the_noise(report):
    for scores in (report["metrics"], report["baseline"]):
        for window in ("recent", "total"):
            assert scores[window]["rmse"] == pytest.approx(NOISE, rel=0.2)
    for level in (report.get("quantiles") or {}).values():
        assert level["total"]["pinball"] < 0.25 * NOISE


def assert_unscored(report):
    parts = [report["metrics"], report["baseline"], *(report.get("quantiles") or {}).values()]
    windows = [scores for part in parts for name, scores in part.items() if name != "name"]
    # What was paid is no forecast.
    assert {v for scores in windows for name, v in scores.items() if name != "reward"} == {None}


@pytest.mark.parametrize("name", STREAMS)
def test_large_labels_are_scored_by_their_noise(name):
    first, *_, last = Driver(STREAMS[name]).send(*rows(400))
    assert_unscored(first)
    assert (first["rows"], last["rows_seen"]) == (1, 400)
    assert_near_the_noise(last)


@pytest.mark.parametrize("name", STREAMS)
def test_late_labels_of_the_priors_forecasts_are_learned_and_not_scored(name):
    driver, early = Driver(STREAMS[name]), list(enumerate(rows(100)))
    driver.send(*(row | {"id": at, "y": None} for at, row in early))
    report = driver.send(*({"id": at, "y": row["y"]} for at, row in early))[-1]
    assert_unscored(report)
    assert report["rows_seen"] == 100
    assert_near_the_noise(driver.send(*rows(300, seed=1))[-1])


def test_one_long_message_gives_the_size():
    driver = Driver({"task": "regression", "features": ["price"]})
    assert_unscored(driver.one(rows(250)))
    assert_near_the_noise(driver.one(rows(250, seed=1)))


def test_a_label_that_never_varies_is_scored():
    report = Driver(STREAMS["regression"]).send(*(row | {"y": LEVEL} for row in rows(5)))[-1]
    assert report["metrics"]["total"]["mae"] == report["baseline"]["total"]["mae"] == 0
