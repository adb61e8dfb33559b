"""`auto` is slow to compile, so one kernel has to serve many rows, messages and tables."""

import random

import jax
import numpy as np
import pytest

from processor.learning.in_place_kernel import InPlaceKernel
from tests.support.engines import SALES, Driver, arrays, outcomes

MORE = SALES | {"features": ["price", "size", "shelf", "brand"], "categorical": ["brand"]}


@pytest.fixture
def compiled():
    """The names of the functions that are compiled, or read from the cache, from here on."""
    names = []

    def note(event, _, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


def sales(count, seed=0):
    chance = random.Random(seed)
    prices = [chance.uniform(1, 5) for _ in range(count)]
    return [{"price": p, "item": n % 3, "y": 20 - 3 * p + n % 3} for n, p in enumerate(prices)]


def test_more_columns_longer_messages_and_a_larger_table_compile_nothing(compiled):
    driver = Driver(SALES)
    driver.one(sales(1)[0])
    slots = len(arrays(driver.models()[None])["effects.owners"])
    compiled.clear()

    driver, chance = Driver(MORE), random.Random(1)
    for count in (1, 2, 30, 300, 1500):
        wide = [row | {"size": chance.random(), "brand": chance.random()} for row in sales(count)]
        assert outcomes(driver.send([row | {"item": str(row)} for row in wide])) == ["report"]
    assert len(arrays(driver.models()[None])["effects.owners"]) > slots
    assert compiled == []
    jax.jit(lambda: np.pi)()
    assert len(compiled) == 1


def test_a_message_that_is_too_long_for_one_call_is_all_forecast_before_any_is_learned():
    rows = sales(2 * InPlaceKernel.most_jobs + 10, seed=1)
    whole, apart = Driver(SALES), Driver(SALES)
    for driver in (whole, apart):
        driver.send(*sales(50))
    report = whole.one(rows)
    answers = apart.send(*(row | {"id": n, "y": None} for n, row in enumerate(rows)))
    apart.send(*({"id": n, "y": row["y"]} for n, row in enumerate(rows)))

    errors = [row["y"] - a["predictions"][0]["mean"] for row, a in zip(rows, answers, strict=True)]
    assert (report["step"], report["rows"]) == (51, len(rows))
    assert report["metrics"]["batch"]["mae"] == pytest.approx(np.abs(errors).mean())
    once, each = (d.one({"price": 2, "item": 1})["predictions"][0] for d in (whole, apart))
    assert once["mean"] == pytest.approx(each["mean"])


def test_spare_columns_are_in_no_report_and_add_no_uncertainty():
    driver = Driver(SALES)
    report = driver.send(*sales(600))[-1]
    named = {field for effect in report["posterior"]["effects"] for field in effect["fields"]}
    assert named == {"price", "item"}
    (item,) = driver.one({"price": 2, "item": 1})["predictions"]
    assert 14.7 < item["lower"] < 15 < item["upper"] < 15.3
