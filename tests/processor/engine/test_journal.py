"""Large models reach the state topic as a snapshot and a journal, and come back bit for bit."""

import random

import numpy as np
import pytest

from processor.state.journal import ENTRY_COST
from processor.state.models import Models
from processor.state.reader import ModelReader
from producers.errors import DriftlineError
from tests.support.engines import SALES, Driver, arrays, outcomes


def sale(n, **more):
    return {"price": 2 + n % 5 / 2, "item": f"item-{n % 7}", "y": 10 + n % 7 - n % 5} | more


def live(driver):
    """What compaction would leave."""
    latest = {record.key: record.value for record in driver.state_log}
    return {key: value for key, value in latest.items() if value is not None}


def journal_keys(driver):
    return [key for key in live(driver) if key.startswith(b"journal")]


def assert_restores(driver):
    before = {key: arrays(model) for key, model in driver.models().items()}
    driver.restart()
    np.testing.assert_equal({key: arrays(model) for key, model in driver.models().items()}, before)


@pytest.fixture
def driver():
    driver = Driver(SALES)
    driver.one(sale(0))
    driver.commit()
    return driver


def test_a_commit_writes_the_new_messages_and_not_the_model(driver):
    driver.send(*map(sale, range(5)), sale(5, y=None), b"junk")
    written = driver.commit()
    assert [record.key for record in written] == [
        b"journal/0/",
        b"history",
        b"settings",
        b"progress",
    ]
    assert len(written[0].value) < 500
    assert_restores(driver)


def test_late_labels_are_replayed_with_what_they_were_served(driver):
    driver.send(*(sale(n, id=n, y=None) for n in range(20)))
    driver.commit()
    labels = [{"id": n, "y": n % 9, "item": "repeated"} for n in [*range(20), 30]]
    assert set(outcomes(driver.send(sale(30, id=30, y=None), *labels)[1:])) == {"report"}
    assert_restores(driver)


def test_a_long_journal_gives_way_to_a_snapshot(driver, monkeypatch):
    monkeypatch.setattr(
        driver.models()[None].blueprint.parts.estimator.storage, "journal_rows", 500
    )
    budget, lengths = 500 + Models.allowance, []
    for first in range(0, budget + 400, 200):
        driver.send(*map(sale, range(first, first + 200)))
        driver.commit()
        lengths.append(len(journal_keys(driver)))
    assert max(lengths) == budget // (200 + ENTRY_COST)
    assert 0 in lengths
    assert_restores(driver)


def test_a_clean_stop_leaves_nothing_to_replay(driver):
    driver.send(*map(sale, range(5)))
    driver.commit()
    driver.commit(whole=True)
    assert journal_keys(driver) == []
    assert driver.commit(whole=True) == []
    assert_restores(driver)


@pytest.mark.long
def test_a_keyed_model_starts_small_and_grows_at_the_same_row_live_and_in_a_replay():
    driver, chance = Driver(SALES, keyed=True), random.Random(0)
    driver.one(sale(0), key="a")
    driver.commit()
    small = driver.models()["a"]
    driver.send(*(sale(n, item=chance.getrandbits(40)) for n in range(400)), key="a")
    before, after = (
        sum(array.nbytes for array in arrays(model).values())
        for model in (small, driver.models()["a"])
    )
    assert before < 600_000 < after < before + small.blueprint.parts.estimator.storage.growth_bytes
    assert_restores(driver)
    assert journal_keys(driver) == [b"journal/0/a"]
    assert small.summary()["step"] == 1  # The copy was not used up.


def test_a_reader_of_the_state_sees_what_the_journal_adds(driver):
    for first in (1, 6):
        report = driver.send(*map(sale, range(first, first + 5)))[-1]
        driver.commit()
    reader = ModelReader()
    reader.take(driver.state_log)
    summary = reader.model(None).summary()
    assert (summary["step"], summary["metrics"]["total"]) == (
        11,
        pytest.approx(report["metrics"]["total"]),
    )


def test_an_import_or_an_expiry_ends_the_journal():
    driver = Driver(SALES, keyed=True, idle_timeout=10)
    for n in range(3):
        driver.poll([driver.record(sale(n), key=key) for key in "ab"])
        driver.commit()
        if n == 0:
            early = driver.models()["a"]
    assert len(journal_keys(driver)) == 4
    driver.engine.put("s", early)
    assert_restores(driver)
    assert journal_keys(driver) == [b"journal/0/b", b"journal/1/b"]
    driver.one(sale(0), key="a", time=60_000)
    assert_restores(driver)
    assert (journal_keys(driver), set(driver.models())) == ([b"journal/0/a"], {"a"})


def test_a_journal_with_a_gap_stops_the_restore(driver):
    for n in range(2):
        driver.one(sale(n))
        driver.commit()
    driver.state_log = [record for record in driver.state_log if record.key != b"journal/0/"]
    with pytest.raises(DriftlineError, match="does not follow its snapshot"):
        driver.restart()


def test_an_overflow_is_taken_back_across_a_tables_growth_and_many_calls():
    driver, spared = Driver(SALES, keyed=True), Driver(SALES, keyed=True)
    sales = [sale(n, item=n) for n in range(900)]
    for first in range(0, len(sales), 150):
        driver.one(sale(0, y=None, id=first), key="a")
        waiting = driver.waiting(first, "a")
        waiting.served = np.full(len(waiting.served) // 8, np.nan).tobytes()
        for at in range(first, first + 100, 10):
            driver.send(*sales[at : at + 10], key="a")
        rest = [*sales[at + 10 : at + 40], {"id": first, "y": 1}, *sales[at + 40 : at + 60]]
        assert outcomes(driver.send(*rest, key="a"))[30] == "non_finite_result"
        driver.commit()
    spared.send(*sales, key="a")
    model = spared.models()["a"]
    assert len(model.state["effects.owners"]) > len(model.blueprint.program.prior["effects.owners"])
    np.testing.assert_equal(*(arrays(each.models()["a"]) for each in (driver, spared)))
    assert_restores(driver)
