"""What the published forecasts of a stream with a `horizon` say, and how they are scored."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processor.store.exports import load_model, write_models
from tests.support.engines import Driver, outcomes
from tests.support.periods import (
    DAILY,
    LOG,
    day,
    latest,
    means,
    of_type,
    promoted,
    sale,
    values,
)


def test_a_sparse_log_with_returns_is_forecast_at_its_true_rate():
    random, driver, rows = np.random.default_rng(0), Driver(LOG), []
    for at, item in np.argwhere(random.random((400, 5)) < 0.1).tolist():
        rows += [sale(at, 5, item), sale(at, 3, item), sale(at, -2, item)]
    outputs = driver.send(*rows)
    assert set(values(outputs)) == {0, 6}
    forecasts = of_type("forecast", outputs)[-500:]
    assert np.mean([*map(means, forecasts)]) == pytest.approx(np.mean(values(outputs)), rel=0.15)
    assert {step["quantiles"]["0.5"] for each in forecasts for step in each["steps"]} == {0}


@pytest.mark.parametrize(
    "neighbour",
    [lambda at: 0, lambda at: int(at % 9 == 0), lambda at: 50 * (at < 77)],
    ids=["unsold", "slow", "constant"],
)
def test_odd_neighbours_leave_the_interval_of_a_best_seller_alone(neighbour):
    driver, sold = Driver(DAILY), np.random.default_rng(0).poisson(1000, 80).tolist()
    rows = [[sale(at, y), sale(at, neighbour(at), "odd")] for at, y in enumerate(sold)]
    driver.send(*rows)
    for step in latest(driver)["steps"]:
        assert 850 < step["lower"] < 980 < 1020 < step["upper"] < 1150
    assert 13_200 < step["total"]["lower"] < step["total"]["upper"] < 14_800
    assert max(step["upper"] for step in latest(driver, "odd")["steps"]) < 300


def test_a_series_that_has_stopped_does_not_teach_the_others_its_zeros():
    driver, sold = Driver(DAILY), np.random.default_rng(0).poisson(12, 70).tolist()
    driver.send(sale(0, 1200, "MILK"), *(sale(at, y) for at, y in enumerate(sold)))
    assert min(step["lower"] for step in latest(driver)["steps"]) >= 4


def test_a_product_that_has_stopped_is_not_ordered_and_leaves_the_others_as_they_were():
    sold = np.random.default_rng(1).poisson([200, 50, 20, 40], (150, 4)).tolist()

    def totals(stop):
        driver = Driver(DAILY)
        for at, row in enumerate(sold):
            driver.send([sale(at, y * (n < 3 or at < stop), n) for n, y in enumerate(row)])
        return [latest(driver, str(n))["steps"][-1]["total"] for n in range(4)]

    (*others, stopped), (*alone, _) = totals(stop=133), totals(stop=150)
    assert [t["mean"] for t in others] == pytest.approx([t["mean"] for t in alone], rel=0.015)
    assert stopped["mean"] < 1
    assert stopped["quantiles"]["0.9"] <= 1


def test_it_is_forecast_again_once_it_is_back():
    driver, sold = Driver(DAILY), np.random.default_rng(1).poisson(40, 150).tolist()
    outputs = driver.send(*(sale(at, y * (not 120 <= at < 140)) for at, y in enumerate(sold)))
    assert means(latest(driver))[:3] == pytest.approx([40] * 3, rel=0.3)
    assert of_type("report", outputs)[-1]["metrics"]["total"]["nll"] < 10


@pytest.mark.long
def test_a_sharp_peak_that_the_series_shared_is_forecast_in_the_second_year():
    driver, random = Driver(DAILY, period="1w"), np.random.default_rng(0)
    for at in range(98):
        rates = np.array([20, 100, 500, 1000]) * (5 if at == 50 else 1)
        rates[2] *= 5 if at == 55 else 1  # which is its own accident
        driver.send([sale(7 * at, y, n) for n, y in enumerate(random.poisson(rates).tolist())])
    found = means(latest(driver, "3"))
    assert 3500 < found[4] < 5500
    assert np.delete(found, 4) == pytest.approx(1000, rel=0.15)
    assert means(latest(driver, "2"))[9] < 1200


def test_the_latest_plan_is_used_and_without_one_the_usual_values():
    promoted(driver := Driver(DAILY))
    plans = [(150, 30), (151, 30), (151, 0), (152, 30), (153, 0)]
    answers = driver.send(*(sale(at, None, 3, discount=discount) for at, discount in plans))
    forecast = latest(driver, "3")
    assert means(forecast)[:5] == pytest.approx([240, 80, 160, 80, 100], rel=0.12)
    served = answers[3]["predictions"][0]
    for name in ("mean", "lower", "upper", "quantiles"):
        assert forecast["steps"][2][name] == pytest.approx(served[name])
    planned, unplanned = (step["upper"] - step["lower"] for step in forecast["steps"][3:5])
    assert unplanned > 2 * planned


def test_a_new_series_borrows_the_week_and_the_effects_of_the_others():
    promoted(driver := Driver(DAILY))
    driver.send(sale(148, 40, "new", discount=0), sale(149, 40, "new", discount=0))
    driver.send(*(sale(at, None, "new", discount=30 * (at == 152)) for at in range(150, 153)))
    assert means(latest(driver, "new"))[:3] == pytest.approx([60, 40, 80], rel=0.2)


def test_quantiles_never_cross_and_totals_add_up():
    for forecast in of_type("forecast", promoted(Driver(DAILY), days=40)):
        totals = [step["total"] for step in forecast["steps"]]
        assert [total["mean"] for total in totals] == pytest.approx(means(forecast).cumsum())
        for each in (*forecast["steps"], *totals):
            rising = [0, each["lower"], *each["quantiles"].values(), each["upper"]]
            assert rising == sorted(map(round, rising))


def test_reports_score_what_was_published_beside_seasonal_naive():
    driver, sold = Driver(DAILY, horizon=3), np.random.default_rng(0).poisson(20, 40)
    outputs = driver.send(*(sale(at, int(y)) for at, y in enumerate(sold)))
    published = np.array([means(each) for each in of_type("forecast", outputs)])
    near, far = of_type("report", outputs)[-1]["horizons"]
    assert (near["steps"], near["rows"], far["steps"], far["rows"]) == ([1, 1], 39, [2, 3], 75)
    assert near["bias"] == pytest.approx(np.mean(published[:-1, 0] - sold[1:]), abs=1e-4)
    assert near["mae"] == pytest.approx(np.mean(abs(published[:-1, 0] - sold[1:])), abs=1e-4)
    naive = np.append(sold[:6], sold[:-7])
    assert near["naive_mae"] == pytest.approx(np.mean(abs(naive - sold[1:])))


def test_a_server_an_export_and_an_import_give_what_was_published(tmp_path):
    published = of_type("forecast", promoted(driver := Driver(DAILY), days=30))[-1]
    write_models(tmp_path / "model", driver.engine.models("s", with_contexts=True))
    model, imported = load_model(tmp_path / "model"), Driver(DAILY)
    for other in (latest(driver, "7"), model.forecast(7)):
        assert other["origin"] == published["origin"]
        assert means(other) == pytest.approx(means(published))
    assert means(latest(driver, "7", horizon=3)) == pytest.approx(means(published)[:3])
    imported.engine.put("s", model)
    imported.restart()
    ours, theirs = (of_type("forecast", each.send(sale(31, 9, 7))) for each in (imported, driver))
    assert (len(ours), ours) == (9, theirs)


@pytest.mark.parametrize("change", ["2024-03-31", "2024-10-27"])
def test_a_daily_peak_keeps_its_hour_through_a_clock_change(change):
    driver = Driver(DAILY, period="1h", timezone="Europe/Berlin", features=[], horizon=16)
    start = datetime.fromisoformat(change).replace(hour=4, tzinfo=UTC)
    times = [
        (start + timedelta(hours=n)).astimezone(ZoneInfo("Europe/Berlin")) for n in range(-200, 1)
    ]
    rows = [sale(t.replace(tzinfo=None).isoformat(), 100 if t.hour == 9 else 10) for t in times]
    outputs = driver.send(*rows)
    assert outcomes(outputs) == ["forecast", "report"] * len(rows)
    peak = max(outputs[-2]["steps"], key=lambda step: step["mean"])
    assert (peak["time"][11:16], round(peak["mean"], -1)) == ("09:00", 100)


@pytest.mark.long
def test_a_holiday_is_learned_and_does_not_lower_the_level():
    driver, random = Driver(DAILY, holidays="DE", features=[]), np.random.default_rng(0)
    closed = {"2020-01-01", "2020-04-10", "2020-04-13", "2020-05-01", "2020-05-21", "2020-06-01"}
    rates = [(at, 10 if day(at) in closed else 100) for at in range(145)]
    driver.send(*([sale(at, int(random.poisson(r)), n) for n in range(5)] for at, r in rates))
    found = means(latest(driver, "0"))
    assert found[7] < 40
    assert np.delete(found, 7) == pytest.approx([100] * 13, rel=0.2)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([0, 1, 7, 1e-300, 1e9, 1e100, -1e100, None]), min_size=5, max_size=30)
)
def test_any_values_give_finite_forecasts(sent):
    driver = Driver(DAILY, task="regression")
    rows = [sale(at, y, discount=sent[-at]) for at, y in enumerate(sent) if y is not None]
    outputs = driver.send(*rows, sale(31), sale(32, 5, "tea"), sale(33, 5, "tea"))
    assert "null" not in json.dumps([each["steps"] for each in of_type("forecast", outputs)])
    assert np.isfinite(driver.state.panels.get(b'[null,""]').learned).all()


def test_one_wild_value_does_not_carry_the_forecast_away():
    sold = np.random.default_rng(0).poisson(20, 60).tolist()
    outputs = Driver(DAILY).send(*(sale(at, 10**9 if at == 50 else y) for at, y in enumerate(sold)))
    found = means(of_type("forecast", outputs)[-1])
    assert (np.median(found), found.max() < 40) == (pytest.approx(20, rel=0.3), True)


def test_a_leap_is_followed_only_once_the_next_value_bears_it_out():
    walk, driver = 1000 + np.random.default_rng(0).integers(-15, 16, 120).cumsum(), Driver(DAILY)
    outputs = driver.send(*(sale(at, y) for at, y in enumerate(walk.tolist())))
    outputs += driver.send(*(sale(at, int(walk[-1]) + 400) for at in (120, 121)))
    first, second = (means(each)[0] - walk[-1] for each in of_type("forecast", outputs)[-2:])
    assert first < 150 < 250 < second
