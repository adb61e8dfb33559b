import numpy as np
import pytest
from scipy import stats

from processor.engine import emit
from processor.learning.flat_kernel import FlatKernel
from tests.support.engines import CLICKS, EXACT, Driver, batch, outcomes


def closed_form(messages):
    x = np.concatenate([np.zeros((0, 2)), *(message["X"] for message in messages)])
    y = np.concatenate([[], *(message["y"] for message in messages)])
    covariance = np.linalg.inv(np.eye(2) / 2 + x.T @ x)
    return covariance @ x.T @ y, covariance


def test_messages_of_any_size_give_the_batch_posterior():
    messages = [batch(rows, seed=rows) for rows in (5, 1, 9, 64, 2, 10_000)]
    report = Driver(EXACT).send(*messages)[-1]
    mean, covariance = closed_form(messages)
    assert report["posterior"]["mean"] == pytest.approx(mean, abs=1e-9)
    assert report["posterior"]["std"] == pytest.approx(np.sqrt(np.diag(covariance)), abs=1e-9)
    assert (report["step"], report["rows"], report["rows_seen"]) == (6, 10_000, 10_081)
    assert report["source"] == {"topic": "s", "partition": 0, "offset": 5}


def test_a_message_is_scored_before_it_is_learned():
    first, second = batch(5), batch(7, seed=1)
    scores = Driver(EXACT).send(first, second)[1]["metrics"]["batch"]
    mean, covariance = closed_form([first])
    x, y = np.array(second["X"]), np.array(second["y"])
    predictive = stats.norm(x @ mean, np.sqrt(1 + np.diag(x @ covariance @ x.T)))
    lower, upper = predictive.interval(0.9)
    assert scores == pytest.approx(
        {
            "nll": -predictive.logpdf(y).mean(),
            "mae": np.abs(y - x @ mean).mean(),
            "rmse": np.sqrt(np.mean((y - x @ mean) ** 2)),
            "coverage": np.mean((lower <= y) & (y <= upper)),
        },
        abs=1e-9,
    )


def test_an_unlabelled_message_gets_the_predictive_distribution_and_changes_nothing():
    driver, x = Driver(EXACT), np.array([0.5, -1.0])
    driver.send(batch(5))
    before = driver.models()[None].state
    (answer,) = driver.one({"id": 7, "x0": x[0], "x1": x[1], "y": None})["predictions"]
    mean, covariance = closed_form([batch(5)])
    predictive = stats.norm(x @ mean, np.sqrt(1 + x @ covariance @ x))
    lower, upper = predictive.interval(0.9)
    assert answer == pytest.approx(
        {
            "id": 7,
            "mean": x @ mean,
            "std": predictive.std(),
            "lower": lower,
            "upper": upper,
            "rows_seen": 5,
        }
    )
    assert np.array_equal(driver.models()[None].state, before)


def test_report_every_thins_the_reports_and_pools_their_batches():
    messages = [batch(2, seed) for seed in range(7)]
    every, thinned = Driver(EXACT).send(*messages), Driver(EXACT, report_every=3).send(*messages)
    assert [(report["step"], report["rows"]) for report in thinned] == [(3, 6), (6, 6)]
    assert thinned[1]["posterior"] == every[5]["posterior"]
    pooled = np.mean([report["metrics"]["batch"]["mae"] for report in every[3:6]])
    assert thinned[1]["metrics"]["batch"]["mae"] == pytest.approx(pooled)


def test_categories_are_named_and_take_any_number_of_values_in_fixed_space():
    driver = Driver(CLICKS)
    events = [{"price": n % 3, "region": ("north", 7)[n % 2], "y": n % 2} for n in range(40)]
    posterior = driver.send(*events)[-1]["posterior"]
    assert posterior["names"] == ["price", "region=north", "region=7", "intercept"]
    assert posterior["mean"][1] < 0 < posterior["mean"][2]

    last = driver.send(*({"region": "x" * n, "y": 1} for n in range(1, 500)))[-1]
    assert last["posterior"]["names"][3:] == ["region=x", "region#0", "intercept"]
    assert last["posterior"]["parameters"] == posterior["parameters"]


def test_string_classes_are_learned_and_predicted():
    driver = Driver({"task": "multiclass", "features": ["a"], "classes": ["low", "mid", "high"]})
    rows = [(-3, "low"), (0, "mid"), (3, "high")] * 40
    report = driver.send(*({"a": a, "y": y} for a, y in rows))[-1]
    assert report["posterior"]["names"][:3] == ["low:a", "low:intercept", "mid:a"]
    answers = [driver.one({"a": a})["predictions"][0] for a in (-3, 3)]
    assert [answer["label"] for answer in answers] == ["low", "high"]
    assert list(answers[0]["probabilities"]) == ["low", "mid", "high"]
    assert sum(answers[0]["probabilities"].values()) == pytest.approx(1)


def test_a_network_reports_summaries_of_its_weights():
    report = Driver(EXACT, hidden=[3]).one(batch(1))
    posterior = report["posterior"]
    assert (report["update"], posterior["names"], posterior["mean"]) == ("r-vga", None, None)
    assert posterior["weights"]["min"] < 0 < posterior["weights"]["rms"]


def test_a_report_too_large_for_a_record_summarises_its_coefficients(monkeypatch):
    mean = np.array(Driver(EXACT).one(batch(1))["posterior"]["mean"])
    monkeypatch.setattr(emit, "MAX_RECORD_BYTES", 100)
    posterior = Driver(EXACT).one(batch(1))["posterior"]
    assert posterior["names"] is posterior["mean"] is None
    summaries = {"min": mean.min(), "max": mean.max(), "rms": np.sqrt(np.mean(mean**2))}
    assert posterior["weights"] == pytest.approx(summaries)


def test_a_poll_is_a_few_calls_of_a_few_kernels(monkeypatch):
    calls, run = [], FlatKernel.start
    monkeypatch.setattr(
        FlatKernel, "start", lambda self, *rest: calls.append(self) or run(self, *rest)
    )
    driver = Driver(EXACT, keyed=True)
    records = [driver.record(batch(2 + n % 7), key=f"k{n % 300}") for n in range(1000)]
    assert outcomes(driver.poll(records)) == ["report"] * 1000
    assert len(calls) <= 4

    driver.send(*(batch(rows) for rows in range(1, 65)), key="k")
    assert [kernel._compiled._cache_size() for kernel in set(calls)] == [1, 1, 1]


def test_an_answer_that_fills_a_record_goes_without_rows_seen(monkeypatch):
    monkeypatch.setattr(emit, "MAX_RECORD_BYTES", 400)
    short, long = Driver(EXACT).send({"X": [[1, 2]]}, {"X": [[1, 2]] * 5})
    (item,) = short["predictions"]
    assert item.pop("rows_seen") == 0
    assert long["predictions"] == [pytest.approx(item)] * 5
