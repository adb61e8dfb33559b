import json
import random
import tracemalloc

import numpy as np
import pytest

from processor.engine import health
from processor.worker.status import Status
from tests.support.engines import EXACT, Driver

# Both have the shapes of the shared checks of parts, and so their compiled code.
FILTER = {
    "task": "regression",
    "features": ["price"],
    "categorical": {"region": 2},
    "label_timeout": 60,
}
AUTO = FILTER | {"series": "item", "time": "at", "text": ["title", "note"]}
both_models = pytest.mark.parametrize("stream", [FILTER, AUTO], ids=["filter", "auto"])


def events(count, seed=0, **changes):
    """Each change is a function of the field's healthy value."""
    draw = random.Random(seed)
    for n in range(count):
        event = {
            "price": draw.gauss(20, 3),
            "region": draw.choice(["north", "south", "east", "west"]),
            "item": draw.choice("abc"),
            "at": 1_700_000_000 + 3600 * (1000 * seed + n),
            "title": draw.choice(["red shoes", "blue hat", "green coat"]),
            "note": f"{draw.choice(['late', 'broken', 'fine'])} {draw.random()}",
        }
        event["y"] = 2 * event["price"] + draw.gauss(0, 1)
        yield event | {name: change(event[name]) for name, change in changes.items()}


def health_of(driver):
    return driver.engine.statistics()["s"].health


def warnings(driver, now=0):
    return list(health_of(driver).warnings(now))


def metric(driver, name, feature=None):
    status = Status(["s"], stuck_after=60)
    status.streams = driver.engine.statistics()
    labels = {"stream": "s"} | ({"feature": feature} if feature else {})
    return status.registry.get_sample_value(f"driftline_{name}", labels)


@pytest.mark.parametrize(
    ("stream", "field"),
    [(FILTER, "price"), (FILTER, "region")]
    + [(AUTO, field) for field in ("price", "region", "item", "at", "title", "note")],
)
def test_a_feature_that_the_first_100_events_lack_is_named(stream, field):
    driver, sent = Driver(stream), list(events(100, **{field: lambda _: None}))
    driver.send(*sent[:99])
    assert warnings(driver) == []
    driver.send(sent[99])
    (warning,) = warnings(driver)
    # It names no stream, since that of a backtest has no name that the user would know.
    assert warning.startswith(f"feature {field!r} is in none of the first 100 events")
    for feature in health_of(driver).features:
        assert metric(driver, "feature_missing_share", feature) == (feature == field)
        assert metric(driver, "feature_warnings_total", feature) == (feature == field)


@both_models
def test_a_respelled_category_is_named_once_and_stays_in_its_gauge(stream):
    driver = Driver(stream)
    driver.send(*events(350))
    assert (warnings(driver), metric(driver, "feature_unseen_share", "region")) == ([], 0)
    driver.send(*events(450, 1, region=lambda value: value.replace("north", "NORTH")))
    (warning,) = warnings(driver)
    assert "'region' has values never seen before" in warning
    assert metric(driver, "feature_unseen_share", "region") == pytest.approx(0.25, abs=0.1)
    assert 0.08 < metric(driver, "feature_shift", "region") < 0.35
    assert metric(driver, "feature_warnings_total", "region") == 1
    assert metric(driver, "feature_unseen_share", "price") is None


@both_models
def test_a_new_unit_shows_in_the_feature_and_in_the_forecasts_of_labelled_rows(stream):
    driver = Driver(stream)
    driver.send(*events(400))
    assert max(metric(driver, "feature_shift", "price"), metric(driver, "forecast_shift")) < 0.5
    driver.send(*events(200, 1, price=lambda value: value + 60, y=lambda value: value + 120))
    (warning,) = warnings(driver)
    assert "'price' has moved from a mean of" in warning
    assert "The forecasts have moved by" in warning
    assert metric(driver, "feature_shift", "price") == pytest.approx(60 / 3, rel=0.2)
    assert metric(driver, "forecast_shift") > 5


def test_one_text_field_of_two_that_goes_missing_is_named():
    driver = Driver(AUTO)
    driver.send(*events(200), *events(100, 1, title=lambda _: ""))
    (warning,) = warnings(driver)
    assert "'title' is missing from" in warning


@pytest.mark.parametrize("text", [["title", "note"], ["note"]])
def test_text_that_a_server_hands_over_counts_as_on_a_topic(text):
    asked = [*events(150, y=lambda _: None), *events(50, 1, y=lambda _: None, note=lambda _: "")]
    asked = [event | {"id": n} for n, event in enumerate(asked)]
    on_topic, served = Driver(AUTO, text=text), Driver(AUTO, text=text)
    on_topic.send(*asked)
    served.poll(served.handed(served.replica().answer(json.dumps(asked).encode(), None, 0)))
    assert metric(served, "feature_missing_share", "note") == 0.25
    np.testing.assert_equal(health_of(served).readings[:3], health_of(on_topic).readings[:3])


def test_what_is_always_partly_new_seasonal_wild_or_missing_passes_in_silence():
    draw, driver = random.Random(0), Driver(FILTER)
    sent = list(events(3000))
    for n, event in enumerate(sent):
        price = 10 * np.sin(n / 250) + draw.gauss(0, 1) if draw.random() < 0.998 else 1e9
        region = str(draw.random()) if draw.random() < 0.3 else event["region"]
        event |= {"price": price if draw.random() < 0.8 else None, "region": region}
    driver.send(*sent)
    assert warnings(driver) == []
    assert metric(driver, "feature_unseen_share", "region") == pytest.approx(0.3, abs=0.12)
    assert metric(driver, "feature_missing_share", "price") == pytest.approx(0.2, abs=0.1)


def test_a_new_month_and_the_first_rain_pass_in_silence():
    driver = Driver(FILTER)
    for month, rain in enumerate([0, 0, 7]):
        driver.send(*[{"region": month, "price": rain}] * 430)
    assert warnings(driver) == []


def test_other_spellings_of_one_category_are_not_new():
    driver = Driver(FILTER)
    driver.send(*events(600), *events(200, 1, region=" {} ".format))
    assert metric(driver, "feature_unseen_share", "region") == 0


def test_a_row_counts_when_it_is_answered_and_not_again_with_its_label():
    driver = Driver(FILTER)
    driver.send(*({"id": n, "price": n} for n in range(60)), {"id": 0, "y": 1})
    driver.send(*({"id": n, "y": 1} for n in range(1, 60)), *[{"region": "north", "y": 1}] * 40)
    assert metric(driver, "feature_missing_share", "region") == 0.6


def test_a_restart_takes_its_first_rows_for_usual_and_counts_no_journal():
    driver = Driver(AUTO)
    driver.send(*events(10))
    driver.commit()
    driver.send(*events(100, price=lambda _: None))
    driver.restart()
    assert metric(driver, "feature_missing_share", "price") is None
    driver.send(*events(200, 1))
    assert (warnings(driver), metric(driver, "feature_unseen_share", "region")) == ([], 0)


def test_the_keys_of_a_partition_that_is_taken_over_are_no_change():
    driver = Driver(FILTER)
    driver.send(*events(600))
    driver.engine.open("s", 0)
    driver.send(*events(600, 1, region=str.upper))
    assert warnings(driver) == []


def test_a_sample_of_a_busy_stream_still_shows_a_change(monkeypatch):
    monkeypatch.setattr(health.Health, "first_rows", 500)
    driver = Driver(FILTER)
    monkeypatch.setattr(health.Health, "rows_a_call", 16)
    # Were every 16th row taken, it would always be the same region.
    for spell in (str, str.upper):
        rows = [{"region": spell("abcd"[n % 4]), "price": 1} for n in range(3000)]
        assert warnings(driver) == []
        driver.send(*rows)
    assert "never seen before" in warnings(driver)[0]


def test_endless_new_values_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(health._Codes, "most_values", 1000)
    codes, draw, sizes = health._Codes(2), np.random.default_rng(0), []
    tracemalloc.start()
    for _ in range(100):
        codes.add(np.c_[draw.integers(2**32, size=100), draw.integers(5, size=100)].astype(float))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes[50:]) < 1.2 * max(sizes[:25])
    assert codes.unseen.tolist() == [1, 0]


def test_a_worker_logs_a_warning_as_text_and_repeats_it_only_after_a_while(caplog):
    name = "100%s\nforged"
    driver, status = Driver(EXACT, features=["a", name]), Status(["s"], stuck_after=60)
    told = []
    for is_later in (False, False, True):
        health_of(driver).start_afresh()
        health_of(driver).seconds_between_warnings = 0 if is_later else 1e6
        driver.send(*[{"a": 1, "y": 1}] * 100)
        status.update(driver.engine.statistics())
        told.append(caplog.text.count(repr(name)))
    assert told == [1, 1, 2]


def test_a_wide_stream_has_few_lines_and_few_series(monkeypatch):
    monkeypatch.setattr(Status, "most_features", 2)
    monkeypatch.setattr(health.Health, "most_warnings", 2)
    driver = Driver(AUTO)
    driver.send(*[{"price": 1}] * 100)
    *named, rest = warnings(driver)
    assert len(named) == 2
    assert "3 more warning(s), about 'at', 'title', 'note'" in rest
    assert metric(driver, "feature_missing_share", "at") is None
    assert metric(driver, "feature_missing_share", "(others)") == 1
    assert metric(driver, "feature_warnings_total", "(others)") == 4
