import numpy as np
import pytest

from processor.learning.inspection import inspection
from tests.support.engines import EXACT, SALES, Driver, batch

MONDAY = 1_798_416_000


def test_a_linear_model_shows_its_coefficients_and_no_shapes():
    driver = Driver(EXACT)
    posterior = driver.one(batch(8))["posterior"]
    found = inspection(driver.models()[None])
    assert found["coefficients"] == [
        *zip(["x0", "x1"], posterior["mean"], posterior["std"], strict=True)
    ]
    assert (found["effects"], found["shapes"], found["calibration"]) == ([], [], None)


def test_streams_of_one_shape_each_have_their_own_names():
    for number, series in (("price", "item"), ("size", "shop")):
        driver = Driver(SALES, features=[number], series=series)
        driver.send(*({number: n % 7, series: n % 3, "y": n % 7 + n % 3} for n in range(60)))
        names = [name.split(" × ") for name, *_ in inspection(driver.models()[None])["effects"]]
        assert {field for name in names for field in name} == {number, series}


@pytest.mark.long
def test_auto_shows_every_effect_and_the_shapes_of_a_number_and_the_week():
    random = np.random.default_rng(0)
    days, prices = np.arange(1500), random.uniform(-2, 2, 1500)
    labels = 3 * prices**2 + 10 * (days % 7 == 5) + 0.3 * random.normal(size=1500)
    driver = Driver(SALES, time="at")
    rows = zip(days.tolist(), prices.tolist(), labels.tolist(), strict=True)
    events = ({"at": MONDAY + 86_400 * d, "price": p, "item": "a", "y": y} for d, p, y in rows)
    strongest = driver.send(*events)[-1]["posterior"]["effects"]
    found = inspection(driver.models()[None])
    assert [name for name, *_ in found["effects"][:3]] == [each["name"] for each in strongest[:3]]
    shapes = {
        shape["name"]: (shape["x"], np.array(shape["curves"][0][1])) for shape in found["shapes"]
    }
    assert list(shapes) in (
        ["price", "weekday", "time of year"],
        ["weekday", "price", "time of year"],
    )
    stops, curve = shapes["price"]
    assert np.std(curve - 3 * np.square(stops)) < 0.6
    names, curve = shapes["weekday"]
    assert (names[curve.argmax()], np.ptp(curve)) == ("Sat", pytest.approx(10, abs=2))


def test_a_shape_is_as_high_as_the_forecasts_that_were_reported_whatever_the_latest_labels():
    random, driver = np.random.default_rng(0), Driver(SALES)
    prices, is_slack = random.integers(1, 4, 240), np.arange(240) % 40 >= 25
    labels = (prices * np.where(is_slack, 2, 40) * random.lognormal(0, 0.1, 240)).tolist()
    rows = zip(prices.tolist(), labels, strict=True)
    reports = driver.send(*({"price": price, "item": "a", "y": y} for price, y in rows))
    [shape] = inspection(driver.models()[None])["shapes"]
    height = np.average(shape["curves"][0][1], weights=np.bincount(prices)[1:])
    assert height == pytest.approx(np.mean([r["last_row"]["mean"] for r in reports]), rel=0.03)
    assert height == pytest.approx(np.mean(labels), rel=0.1)
