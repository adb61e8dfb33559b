import json
import random

import pytest

from processor.engine import Engine, Record
from processor.engine.route import partition_of
from processor.settings import parse_settings
from tests.support.engines import EXACT, Driver, batch, outcomes


def test_a_key_lives_where_javas_partitioner_puts_it():
    # The murmur2 hashes in Apache Kafka's own tests.
    for key, hashed in {"21": -973932308, "foobar": -790332482, "abc": 479470107}.items():
        assert partition_of(key, 1000) == (hashed & 0x7FFFFFFF) % 1000


@pytest.mark.parametrize("apart", [False, True])
def test_each_key_learns_alone_wherever_its_records_arrive(apart):
    driver, chance = Driver(EXACT, 3, apart, keyed=True), random.Random(0)
    sent = [(f"k{n % 4}", batch(1, n), chance.randrange(3)) for n in range(40)]
    reports = [driver.one(m, key=k, partition=p, time=n) for n, (k, m, p) in enumerate(sent)]
    origins = [(r["key"], r["source"]["topic"], r["source"]["partition"]) for r in reports]
    assert origins == [(key, "s", partition) for key, _, partition in sent]
    assert [report["timestamp"] for report in reports] == list(range(40))
    assert driver.engine.statistics()["s"].forwarded > 0
    alone = Driver(EXACT).send(*(message for key, message, _ in sent if key == "k3"))
    assert reports[-1]["posterior"] == alone[-1]["posterior"]


@pytest.mark.parametrize("apart", [False, True])
def test_a_shared_model_gathers_every_partition(apart):
    driver = Driver(EXACT, 3, apart)
    assert [driver.one(batch(1), partition=p)["step"] for p in (2, 0, 1)] == [1, 2, 3]


def test_a_message_too_large_for_a_plain_record_is_still_forwarded():
    padded = json.dumps(batch(1)).encode() + b" " * 2_000_000
    assert Driver(EXACT, partitions=2, apart=True).one(padded, partition=1)["type"] == "report"


def test_key_field_picks_the_model_whatever_the_kafka_key():
    driver = Driver(EXACT, partitions=3, key_field="shop")
    reports = [driver.one({"shop": shop, "x0": 1, "y": 1}, key="same") for shop in (7, "7", "b")]
    assert [(report["key"], report["step"]) for report in reports] == [("7", 1), ("7", 2), ("b", 1)]
    mixed = [{"shop": "a", "x0": 1, "y": 1}, {"shop": "b", "x0": 1, "y": 1}]
    assert outcomes(driver.send(mixed, {"x0": 1, "y": 1})) == ["mixed_keys", "invalid_key"]


def test_several_fields_make_one_key_and_no_two_pairs_the_same():
    driver = Driver(EXACT, partitions=3, apart=True, key_field=["store", "item.code"])
    pairs = [(17, "milk"), ("17", "milk"), ("a/b", "c"), ("a", "b/c"), ("a%2Fb", "c")]
    reports = [driver.one({"store": s, "item": {"code": c}, "x0": 1, "y": 1}) for s, c in pairs]
    assert [(report["key"], report["step"]) for report in reports] == [
        *(("17/milk", 1), ("17/milk", 2), ("a%2Fb/c", 1), ("a/b%2Fc", 1), ("a%252Fb/c", 1))
    ]
    driver.restart()
    assert "'item.code' is missing" in driver.one({"store": 17, "x0": 1, "y": 1})["detail"]


def test_a_list_of_one_key_field_is_that_field():
    driver = Driver(EXACT, key_field="shop")
    driver.one({"shop": "a/b", "x0": 1, "y": 1})
    driver.restart(key_field=["shop"])
    assert driver.one({"shop": "a/b", "x0": 1, "y": 1})["step"] == 2


@pytest.mark.parametrize("key", [None, b"", b"\xff", b"k" * 1001])
def test_a_keyed_stream_refuses_an_unusable_key(key):
    assert Driver(EXACT, keyed=True).one(batch(1), key=key)["reason"] == "invalid_key"


def test_at_the_limit_new_keys_are_refused_but_still_answered_and_old_ones_go_on():
    driver = Driver(EXACT, keyed=True, max_models=2)
    assert outcomes(driver.one(batch(1), key=key) for key in "abca") == [
        *("report", "report", "model_limit", "report")
    ]
    assert driver.one({"x0": 1}, key="c")["predictions"][0]["mean"] == 0
    assert set(driver.models()) == {"a", "b"}


def test_an_idle_key_expires_by_record_time_and_stays_gone():
    driver = Driver(EXACT, keyed=True, idle_timeout=10)
    for key, time in [("idle", 0), ("busy", 0), ("busy", 10_000)]:
        driver.one(batch(1), key=key, time=time)
    driver.restart()
    assert set(driver.models()) == {"idle", "busy"}
    driver.one(batch(1), key="busy", time=10_001)
    driver.restart()
    assert set(driver.models()) == {"busy"}
    assert driver.one(batch(1), key="idle", time=10_002)["step"] == 1


def test_an_imported_model_is_idle_from_the_first_record_after_the_import():
    donor, driver = (Driver(EXACT, keyed=True, idle_timeout=10) for _ in range(2))
    donor.one(batch(1), key="imported")
    driver.one(batch(1), key="busy")
    driver.engine.put("s", donor.models()["imported"])
    for time, is_kept in [(50_000, True), (60_000, True), (60_001, False)]:
        driver.restart()
        driver.one(batch(1), key="busy", time=time)
        assert ("imported" in driver.models()) == is_kept


def test_the_key_field_may_be_an_events_only_feature_with_a_value():
    assert Driver(EXACT, key_field="x0").one({"x0": 7, "y": 1})["type"] == "report"


def test_two_streams_read_one_topic_and_key_their_outputs():
    streams = {"all": EXACT | {"topic": "t"}, "each": EXACT | {"topic": "t", "keyed": True}}
    engine = Engine(parse_settings({"streams": streams}))
    outputs = engine.process([Record("t", 0, 0, 0, b"k", json.dumps(batch(1)).encode())])
    assert [(output.topic, output.key) for output in outputs] == [
        ("driftline.metrics", b"all"),
        ("driftline.metrics", b"each/k"),
    ]
