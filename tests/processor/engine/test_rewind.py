"""Unlearning leaves no influence, not even through the forecasts that other events were served."""

import json

import numpy as np
import pytest

from processor.admin.rewind import Rewind
from processor.admin.unwanted import Unwanted
from processor.codecs.schemas import Schemas
from processor.engine.digests import MOST_VALUES, digest, digested_rows
from processor.settings import parse_settings
from producers.errors import DriftlineError
from tests.support.engines import EXACT, SALES, Driver, arrays
from tests.support.outputs import assert_keeps

FILTER = {"task": "regression", "features": ["price"], "label_timeout": 1000}


def live(stream, is_served, without=None):
    """Rounds of orders that are answered and later labelled. One customer's labels are wrong."""
    driver, records, told = Driver(stream), [], {}
    replica, random = driver.replica(), np.random.default_rng(0)
    for round_ in range(13):
        labels = []
        for n in range(10 * round_, 10 * round_ + 10):
            customer, price = "Doe" if n % 10 == 3 else "Roe", random.normal()
            order = {"id": n, "price": price, "item": n % 2, "buyer": {"name": customer}}
            label = 15 + price + random.normal() + 40 * (customer == "Doe")
            if customer == without:
                continue
            labels.append({"id": n, "y": label})
            if is_served:
                reply = replica.answer(json.dumps(order).encode())
                records += driver.handed(reply)
                driver.poll(records[-1:])
                (told[n],) = reply.predictions
            else:
                records.append(driver.record(order))
                (told[n],) = driver.poll(records[-1:])[0]["predictions"]
        if round_ < 12:
            records += (some := [*map(driver.record, labels)])
            driver.poll(some)
        replica.take(driver.commit())
        replica.publish()
    return driver, records, labels, told


def unlearn(driver, records, field, value):
    driver.restart()
    settings, stream = (
        parse_settings({"streams": {"s": driver.stream}}),
        driver.engine.streams["s"],
    )
    unwanted = Unwanted.of(stream.blueprint, None, None, (field, value))
    rewind = Rewind(settings, stream, unwanted, set(), Schemas())
    rewind.go_back()
    rewind.feed(records)
    driver.edit(driver.stored(), rewind.results())


@pytest.mark.parametrize("is_served", [False, True], ids=["by topic", "by server"])
@pytest.mark.parametrize("stream", [FILTER, SALES], ids=["filter", "auto"])
def test_it_is_as_if_they_never_came_and_the_audit_trail_keeps_what_was_said(stream, is_served):
    driver, records, _, told = live(stream, is_served)
    never, _, labels, untold = live(stream, is_served, without="Doe")
    unlearn(driver, records, "buyer.name", "Doe")
    unlearn(driver, records, "buyer.name", "nobody")  # which must not bring them back
    reports, expected = driver.send(*labels), never.send(*labels)
    assert_keeps(reports[-1]["metrics"], expected[-1]["metrics"], rel=1e-5)
    for name, array in arrays(never.models()[None]).items():
        found = arrays(driver.models()[None])[name]
        np.testing.assert_allclose(found, array, 1e-4, 1e-6, err_msg=name)
    for (late,) in (report["late_labels"] for report in reports):
        assert {"id": late["id"], **late["served"]} == told[late["id"]] != untold[late["id"]]


def test_another_keys_model_keeps_the_forecasts_of_a_server_that_was_behind():
    driver = Driver(FILTER, key_field="shop")
    behind = driver.replica()
    records = [driver.record({"shop": s, "price": n % 3, "y": n}) for n in range(30) for s in "ab"]
    records += driver.handed(behind.answer(b'{"shop": "a", "id": 1, "price": 2}'))
    records.append(driver.record({"shop": "a", "id": 1, "y": 30}))
    driver.poll(records)
    before = arrays(driver.models()["a"])
    unlearn(driver, records, "shop", "b")
    assert [*driver.models()] == ["a"]
    np.testing.assert_equal(arrays(driver.models()["a"]), before)


def test_after_an_import_it_names_the_option_that_reaches_the_later_rows():
    driver = Driver(EXACT, checkpoint_every=3600)
    driver.send({"x0": 1, "y": 1, "buyer": "Doe"}, time=5000)
    driver.engine.put("s", driver.models()[None])
    records = [driver.record({"x0": 2, "y": 2, "buyer": "Doe"}, time=9000)]
    driver.poll(records)
    with pytest.raises(DriftlineError, match=r"imported.* use --from 1970-01-01T00:00:05\.001"):
        unlearn(driver, records, "buyer", "Doe")


@pytest.mark.parametrize("later", [0, 1])
def test_a_model_that_was_imported_into_a_new_stream_is_not_said_to_have_forgotten(later):
    teacher, driver = Driver(EXACT), Driver(EXACT, checkpoint_every=3600)
    teacher.send({"x0": 1, "y": 1, "buyer": "Doe"})
    driver.engine.put("s", teacher.models()[None])
    driver.poll(records := [driver.record({"x0": 2, "y": 2, "buyer": "Doe"}, time=9000)] * later)
    remedy = r"use --from 1970-01-01T00:00:09\.000" if later else "`models import`$"
    with pytest.raises(DriftlineError, match=f"imported.* {remedy}"):
        unlearn(driver, records, "buyer", "Doe")


def test_a_served_event_too_large_for_digests_is_not_passed_over_in_silence():
    driver = Driver(EXACT, label_timeout=10)
    event = {"id": 1, "x0": 1, "buyer": "Doe", "basket": [*range(MOST_VALUES)]}
    records = driver.handed(driver.replica().answer(json.dumps(event).encode()))
    driver.poll(records)
    with pytest.raises(DriftlineError, match="no telling whether"):
        unlearn(driver, records, "buyer", "Doe")


def test_each_row_of_a_batch_has_the_digests_of_its_own_values():
    batch = {"X": [[1], [2.0]], "buyer": ["Doe", None], "shop": "a"}
    assert [*digested_rows(batch, ["price"])] == [
        {"shop": digest("a"), "buyer": digest("Doe"), "price": digest("1")},
        {"shop": digest("a"), "buyer": None, "price": digest("2")},
    ]


@pytest.mark.parametrize("has_folder", [False, True])
def test_the_other_rows_are_still_known_as_copies(has_folder, tmp_path):
    driver = Driver(EXACT, deduplicate=1000, folder=tmp_path if has_folder else None)
    rows, records = [{"id": n, "x0": n, "y": 1, "who": f"c{n}"} for n in range(10)], []
    for row in rows:
        records.append(driver.record(row))
        driver.poll(records[-1:])
        driver.commit()
    unlearn(driver, records, "who", "c4")
    assert [len(driver.send(row)) for row in rows] == [n == 4 for n in range(10)]


def test_a_server_follows_where_only_the_end_of_a_journal_changes():
    driver, records = Driver(SALES), []
    for who in (["Roe"], ["Roe"], ["Roe", "Doe"]):
        records += (some := [driver.record({"price": 1, "y": 5, "who": each}) for each in who])
        driver.poll(some)
        driver.commit()
    replica, logged, old = driver.replica(), len(driver.state_log), driver.stored()
    # What unlearning the last row leaves, if it goes back to a checkpoint with this snapshot.
    other = Driver(SALES)
    for record in records[:-1]:
        other.poll([record])
        other.commit()
    driver.edit(old, other.stored())
    replica.take(driver.state_log[logged:])
    replica.publish()
    assert replica.model(None).summary()["rows_seen"] == 3
