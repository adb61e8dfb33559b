"""Rows with a `time` and a `series`, and no other setting."""

import numpy as np
import pytest

from tests.support.engines import DEMAND, Driver
from tests.support.periods import DAILY, day

SOLD = {"task": "count", "time": "day", "series": "item", "quantiles": [0.9], "report_every": 10**9}
LEVELS = SOLD | {"task": "regression"}


def month(number):
    return f"{2010 + number // 12}-{number % 12 + 1:02}-01"


def teach(driver, values, time=day):
    """A message for each time. `values` is by time and series, with NaN for no row."""
    rows = [
        [{"day": time(at), "item": item, "y": y} for item, y in enumerate(own) if y == y]
        for at, own in enumerate(np.asarray(values, float).tolist())
    ]
    messages = [own[first : first + 64] for own in rows for first in range(0, len(own), 64)]
    assert driver.send(*messages) == []


def ask(driver, time, items):
    answers = driver.send(*({"day": time, "item": item} for item in range(items)))
    found = [item | item["quantiles"] for answer in answers for item in answer["predictions"]]
    return {name: np.array([item[name] for item in found]) for name in found[0]}


@pytest.mark.parametrize(
    "stream", [SOLD, pytest.param(LEVELS, marks=pytest.mark.long)], ids=["count", "regression"]
)
def test_products_of_any_size_each_have_their_own_level_and_interval(stream):
    rates, driver = np.array([0.6, 2, 8, 30, 150, 900, 4000, 20_000]), Driver(stream)
    teach(driver, np.random.default_rng(0).poisson(rates, (300, 8)))
    found = ask(driver, day(300), 8)
    assert found["mean"] == pytest.approx(rates, rel=0.3)
    assert (found["upper"] - found["lower"]) == pytest.approx(3.3 * np.sqrt(rates), rel=0.5)
    assert found["0.9"] - rates == pytest.approx(1.28 * np.sqrt(rates), rel=0.7, abs=1)


@pytest.mark.parametrize("series", ["item", ()], ids=["named", "alone"])
@pytest.mark.long
def test_growth_is_carried_two_years_ahead(series):
    noise, driver = np.random.default_rng(0).normal(1, 0.02, 144), Driver(LEVELS, series=series)
    values = 100 * 1.01 ** np.arange(144) * noise
    teach(driver, values[:120, None], month)
    found = [ask(driver, month(at), 1) for at in range(120, 144)]
    means, lower, upper = (
        np.ravel([each[n] for each in found]) for n in ("mean", "lower", "upper")
    )
    assert np.abs(means / values[120:] - 1).mean() < 0.06
    assert ((lower < values[120:]) & (values[120:] < upper)).mean() > 0.7


@pytest.mark.long
def test_the_interval_of_a_random_walk_holds_nine_in_ten_at_every_distance():
    walks, driver = np.random.default_rng(0).normal(size=(100, 300)).cumsum(0), Driver(LEVELS)
    teach(driver, walks)
    futures = np.random.default_rng(1).normal(size=(14, 200, 300)).cumsum(0) + walks[-1]
    held = []
    for ahead, values in enumerate(futures):
        found = ask(driver, day(100 + ahead), 300)
        held.append(((found["lower"] < values) & (values < found["upper"])).mean())
    assert held == pytest.approx([0.9] * 14, abs=0.03)


def test_a_log_with_no_row_on_days_of_no_sale_is_named_as_such():
    sales, warnings = np.random.default_rng(0).poisson(0.6, (100, 2)), []
    for values in (np.where(sales, sales, np.nan), sales):
        teach(driver := Driver(SOLD), values)
        warnings.append(list(driver.statistics.health.warnings(0)))
    ((warning,), others) = warnings
    assert "days are missing" in warning
    assert 'period = "1d" and gaps = "zero"' in warning
    assert others == []


def test_a_worker_a_restart_a_server_and_an_export_give_one_answer(tmp_path):
    values, driver, whole = np.random.default_rng(0).poisson(9, (40, 3)), Driver(SOLD), Driver(SOLD)
    teach(whole, values)
    for first in range(0, 40, 10):
        teach(driver, values[first : first + 10], lambda at, first=first: day(first + at))
        driver.restart()
    question = [{"day": day(45), "item": item} for item in range(4)]
    answer = whole.one(question)["predictions"]
    assert driver.one(question)["predictions"] == answer
    (model,) = driver.engine.models("s", with_contexts=True)
    served = driver.replica().answer(driver.record(question).value).predictions
    for other in (model.predict(question), served):
        assert [item["mean"] for item in other] == pytest.approx([item["mean"] for item in answer])


@pytest.mark.parametrize(
    ("stream", "days"),
    [
        pytest.param(DEMAND, range(30), id="no period"),
        pytest.param(DAILY | {"label_timeout": "10d"}, range(30), id="a period"),
        pytest.param(
            DEMAND, [*range(8), *range(14, 250, 7)], id="a new period", marks=pytest.mark.long
        ),
    ],
)
def test_an_answer_knows_nothing_of_the_labels_that_follow_it_in_its_poll(stream, days):
    random, messages = np.random.default_rng(0), []
    for turn, at in enumerate(days):
        for item in range(2):
            messages.append({"id": f"{turn} {item}", "day": day(at), "item": item})
            messages += [{"id": f"{turn - 4} {item}", "y": int(random.poisson(9))}] * (turn >= 4)
    live = Driver(stream)
    assert Driver(stream).send(*messages) == [out for each in messages for out in live.send(each)]


def test_the_reasons_for_a_forecast_add_up_and_name_the_series():
    driver = Driver(SOLD, explain=2)
    teach(driver, np.random.default_rng(0).poisson([2, 50, 400], (60, 3)))
    (item,) = driver.one({"day": day(70), "item": 2})["predictions"]
    base, (first, second), other = item["explanation"].values()
    assert (first["feature"], second["feature"]) == ("item", "day")
    assert base + first["effect"] + second["effect"] == pytest.approx(item["mean"])
    assert other == pytest.approx(0, abs=1e-6)
