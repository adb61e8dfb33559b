import numpy as np
import pytest

from producers.errors import DriftlineError
from tests.support.engines import Driver

SALES = {"task": "count", "features": ["price"]}


def test_a_slow_seller_is_never_forecast_below_zero_and_its_forecasts_add_up():
    random, driver = np.random.default_rng(0), Driver(SALES)
    prices = random.uniform(1, 3, 600)
    sold = random.poisson(np.exp(0.5 - prices)).tolist()
    events = [{"price": price, "y": y} for price, y in zip(prices, sold, strict=True)]
    outputs = driver.send(
        *(message for event in events for message in (event | {"y": None}, event))
    )
    items = [output["predictions"][0] for output in outputs[::2]]
    assert all(0 <= item["lower"] <= item["upper"] and item["mean"] > 0 for item in items)
    assert sum(item["mean"] for item in items[50:]) == pytest.approx(sum(sold[50:]), rel=0.15)
    assert outputs[-1]["posterior"]["mean"][0] == pytest.approx(-1, abs=0.4)


def test_a_negative_count_is_refused_in_a_message_and_as_the_default():
    letter = Driver(SALES).one({"price": 1, "y": -1})
    assert (letter["reason"], "from 0" in letter["detail"]) == ("invalid_label", True)
    with pytest.raises(DriftlineError, match="`default_label`"):
        Driver(SALES, label_timeout=1, default_label=-1)
