"""Are the reasons true? That they add up for every task and estimator is in test_parts.py."""

import json
from datetime import date, timedelta

import numpy as np
import pytest

from processor.learning.blueprint import Blueprint
from processor.learning.model import Model
from processor.settings import StreamSettings
from producers.errors import DriftlineError
from tests.support.engines import CLICKS, EXACT, OFFERS, SALES, Driver, arrays, batch, outcomes
from tests.support.outputs import assert_keeps


def effects_in(item):
    return {each["feature"]: each["effect"] for each in item["explanation"]["effects"]}


def effects_of(driver, events):
    """For each field, its effect in each event."""
    answers = driver.send(*(event | {"y": None} for event in events))
    found = [effects_in(answer["predictions"][0]) for answer in answers]
    return {field: np.array([each[field] for each in found]) for field in found[0]}


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_a_linear_effect_is_the_coefficient_times_the_distance_from_the_mean():
    driver, lesson = Driver(EXACT, explain=1), batch(8)
    driver.send(lesson)
    x, y = np.array(lesson["X"]), np.array(lesson["y"])
    slopes = np.linalg.solve(x.T @ x + np.eye(2) / 2, x.T @ y)
    first, second = slopes * ([0.5, 3] - x.mean(0))
    (item,) = driver.one({"X": [[0.5, "3"]]})["predictions"]
    assert item["explanation"] == {
        "base": pytest.approx(slopes @ x.mean(0)),
        "effects": [{"feature": "x1", "value": "3", "effect": pytest.approx(second)}],
        "other": pytest.approx(first),
    }
    (item,) = driver.one({"x1": None, "x0": 0.5})["predictions"]
    assert item["explanation"]["other"] == pytest.approx(0, abs=1e-12)


def test_each_key_is_explained_by_its_model_as_it_was_when_it_answered():
    driver, ask = Driver(EXACT, keyed=True, explain=2), {"x0": 2, "x1": -1}
    lessons = [{"x0": n, "x1": n % 3, "y": n * (-1) ** n} for n in range(6)]
    records = [
        driver.record(message, key="ab"[n % 2])
        for n, lesson in enumerate(lessons)
        for message in (ask, lesson, ask)
    ]
    apart = Driver(driver.stream)
    outputs = driver.poll(records)
    assert outputs == [output for record in records for output in apart.poll([record])]
    rising, falling = (outputs[at]["predictions"][0] for at in (-4, -1))
    assert_keeps(driver.models()["b"].predict(ask), [falling])
    assert effects_in(rising) != effects_in(falling)
    assert set(effects_in(outputs[0]["predictions"][0]).values()) == {0}


def clicks(count):
    random, lifts = np.random.default_rng(0), {"north": 1.0, "south": -1.0, "west": 0.0}
    prices, regions = random.normal(10, 2, count), random.choice([*lifts], count, p=[0.6, 0.2, 0.2])
    odds = np.exp(-0.5 * (prices - 10) + [*map(lifts.get, regions)])
    rows = zip(
        prices.tolist(), regions.tolist(), random.random(count) < odds / (1 + odds), strict=True
    )
    return [{"price": price, "region": region, "y": int(y)} for price, region, y in rows]


def test_a_category_is_measured_from_its_usual_values_in_log_odds():
    driver = Driver(CLICKS)
    driver.send(*clicks(3000))
    model, ask = driver.models()[None], {"price": 13, "region": "south"}
    assert "explanation" not in driver.one(ask)["predictions"][0] | model.predict(ask)[0]
    (item,) = model.predict(ask, explain=2)
    assert effects_in(item) == pytest.approx({"price": -1.5, "region": -1 - 0.4}, abs=0.2)
    assert item["explanation"]["base"] == pytest.approx(0.4, abs=0.2)
    assert item["explanation"]["other"] == pytest.approx(0, abs=1e-6)


def test_a_pick_is_explained_by_the_model_of_its_action():
    driver, events = Driver(OFFERS, explain=2), clicks(300)
    driver.send(*(each | {"action": "left", "y": 10 - each["price"]} for each in events))
    driver.send(*(each | {"action": "right", "y": each["region"] == "west"} for each in events))
    found = {}
    for price in (7, 13):
        (item,) = driver.one({"price": price, "region": "west"})["predictions"]
        found[item["action"]] = effects_in(item)
    assert found == {
        "left": pytest.approx({"price": 3, "region": 0}, abs=0.2),
        "right": pytest.approx({"price": 0, "region": 0.8}, abs=0.2),
    }


def test_a_waiting_event_is_stored_without_its_explanation():
    def stored(explain):
        driver = Driver(CLICKS, explain=explain)
        driver.send(*clicks(5), {"id": "a", "price": 3, "region": "west"})
        return [record for record in driver.commit() if record.key != b"settings"]

    assert stored(2) == stored(0)


def test_a_network_shares_a_product_and_passes_over_noise():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 4))
    y = x[:, 0] * x[:, 1] + np.abs(x[:, 2]) + 0.1 * random.normal(size=3000)
    driver = Driver({"task": "regression", "features": 4, "hidden": [12], "q": 0.001}, explain=4)
    driver.send(*({"X": [row], "y": [label]} for row, label in zip(x.tolist(), y, strict=True)))
    asked = random.uniform(-2, 2, (8, 4))
    effects = effects_of(driver, [{"X": [row]} for row in asked.tolist()])
    half = asked[:, 0] * asked[:, 1] / 2
    for field, truth in {"x0": half, "x1": half, "x2": np.abs(asked[:, 2]), "x3": 0}.items():
        # But for a constant, since a network rounds the kink at the usual row.
        assert np.std(effects[field] - truth) < 0.2, field


def test_an_answer_that_might_not_fit_or_would_take_long_is_refused():
    driver, long = Driver(CLICKS, explain=2), {"price": 1, "region": "\0" * 5000}
    (item,) = driver.one(long)["predictions"]
    assert {each["value"] for each in item["explanation"]["effects"]} == {1, "\0" * 199 + "…"}
    letter = driver.one([long | {"region": "\0" * 300}] * 1000)
    assert letter["reason"] == "too_large"
    most = int(letter["detail"].split()[-3])
    explainer = driver.engine.streams["s"].blueprint.explainer
    answer = json.dumps(item["explanation"], ensure_ascii=False, separators=",:")
    assert len(answer) < explainer.most_bytes([[1, long["region"]]], 2) < 1e6 / most


# Its model has the shape of that in test_parts.py, and so shares its kernel.
SHOPS = {
    "task": "regression",
    "features": ["price", "offer"],
    "categorical": ["offer"],
    "series": "store",
    "time": "day",
    "text": ["note", "signature"],
    "label_timeout": 60,
}


def shops(days, first=0, seed=0):
    """Events with labels, and what each field truly added. Price and offer share a product."""
    random, events, truths = np.random.default_rng(seed), [], []
    for n in range(first * 6, (first + days) * 6):
        day, price = date(2024, 1, 1) + timedelta(n // 6), random.normal()
        offer, is_fresh = random.choice([-1, 1], 2).tolist()
        truth = {"price": (offer - 3) * price, "offer": price * offer, "store": 4 * (n % 3 - 1)}
        truth |= {"day": 7 * (day.weekday() == 5) - 1, "note": 2 * is_fresh, "signature": 0}
        truths.append(truth)
        event = {"price": 10 + price, "offer": offer, "store": n % 3, "day": str(day)}
        event["note"] = ["", "fresh", "stale"][is_fresh]
        event["signature"] = random.choice(["with thanks", "kind regards", "yours"])
        events.append(event | {"y": 50 + sum(truth.values()) + 0.3 * random.normal()})
    return events, {field: np.array([each[field] for each in truths]) for field in truths[0]}


def test_auto_finds_what_each_field_added():
    driver, (events, truths) = Driver(SHOPS, explain=99), shops(7, first=280, seed=1)
    driver.send(*shops(280)[0])
    effects = effects_of(driver, events)
    for field, truth in truths.items():
        assert rms(effects[field] - truth) < 0.2 + 0.1 * rms(truth), field


def sales(count):
    return [{"price": n % 7, "item": n % 2, "y": 9 - 2 * (n % 7) + n % 2} for n in range(count)]


def test_auto_refuses_more_rows_than_it_can_explain_in_time():
    ask = {"price": 1}
    letter, _ = outputs = Driver(SALES, explain=1).send([ask] * 3000, ask)
    assert outcomes(outputs) == ["too_large", "prediction"]
    assert "too long" in letter["detail"]


def test_a_model_stored_without_a_sample_is_explained_from_missing_values():
    driver = Driver(SALES)
    driver.send(*sales(500))
    model = driver.models()[None]
    older = {name: array for name, array in arrays(model).items() if "sample" not in name}
    model = Model(None, model.blueprint, model.blueprint.program.adopt(older), model.memory)
    (item,) = model.predict({"price": 6, "item": 1}, explain=2)
    no_price, no_item = (model.predict(one)[0]["mean"] for one in ({"item": 1}, {"price": 6}))
    steps = [item["mean"] - no_price, no_item - item["explanation"]["base"]]
    assert effects_in(item)["price"] == pytest.approx(np.mean(steps), rel=1e-5)
    assert max(steps) < -3


def test_the_fields_of_a_series_share_its_effect():
    fields = StreamSettings(task="regression", features=["price"], series=["store", "item"])
    blueprint, asked = Blueprint(fields), []

    def attribute(state, x, owners, subjects, count):
        asked.append(owners[0, ~np.isnan(x[0])].tolist())  # without the spare columns
        return np.tile([10.0, 1, 2, 3, 8], (len(x), 1))  # the base, three fields and the series

    blueprint.explainer._attribute = attribute
    inputs = blueprint.parser.parse({"price": 1, "store": "a", "item": "b"}).inputs
    x = blueprint.featurize(inputs, [blueprint.empty_memory])
    _, effects = blueprint.explainer._by_field({}, x, inputs, np.zeros(1, int))
    assert (asked, effects.tolist()) == ([[0, 1, 2, 3]], [[1, 2 + 4, 3 + 4]])


@pytest.mark.parametrize("wrong", [-1, 1.5, "3"])
def test_the_library_says_what_explain_must_be(wrong):
    driver = Driver(EXACT)
    driver.send(batch(1))
    with pytest.raises(DriftlineError, match="whole number"):
        driver.models()[None].predict({"x0": 1}, explain=wrong)
