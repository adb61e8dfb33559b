"""Labels that overtake their events, and labels on a topic of their own."""

import base64
import json

import pytest

from producers.errors import DriftlineError
from tests.support.engines import CLICKS, Driver, outcomes

APART = CLICKS | {"label_topic": "labels"}


def event(event_id, **more):
    return {"id": event_id, "price": 2.0, "region": "north", **more}


def label(event_id, y=1, **more):
    return {"id": event_id, "y": y, **more}


def test_a_label_that_overtakes_its_event_is_learned_as_if_it_had_not():
    _, expected = Driver(CLICKS).send(event(1), label(1))
    driver = Driver(CLICKS, early_label_timeout=5)
    assert driver.send(label(1)) == []
    driver.restart()
    assert driver.statistics.early == 1
    prediction, report = driver.send(event(1), time=5000)
    assert prediction["type"] == "prediction"
    assert report == expected | {"source": {"topic": "s", "partition": 0, "offset": 0}}
    assert (driver.statistics.early, driver.statistics.waiting) == (0, 0)


def test_a_label_whose_event_never_comes_is_an_orphan_with_its_own_bytes():
    driver = Driver(CLICKS, early_label_timeout=5)
    driver.send(label(1), label(2, note="x" * 5000))
    driver.restart()
    short, long, _ = driver.send(event(1), time=5001)
    assert (short["reason"], short["source"]["offset"]) == ("orphan_label", 0)
    assert "early_label_timeout" in short["detail"]
    assert json.loads(base64.b64decode(short["value_base64"])) == label(1)
    assert (short["truncated"], long["truncated"]) == (False, True)


def test_an_early_label_comes_once():
    driver = Driver(CLICKS, early_label_timeout=5)
    assert outcomes(driver.send(label(1), label(1), label(2))) == ["duplicate_label"]
    assert driver.statistics.early == 2


def test_an_array_of_labels_is_learned_as_its_events_come():
    driver = Driver(CLICKS, early_label_timeout=5, learn_after=1)
    assert outcomes(driver.send(event(1), [label(1), label(2)], event(2))) == ["prediction"] * 2
    assert outcomes(driver.send(event(3), time=1000)) == ["report", "report", "prediction"]


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize("keys", [{}, {"keyed": True}, {"key_field": "shop"}])
def test_a_label_finds_its_event_by_the_id_alone(keys, is_early):
    driver, shops = Driver(APART, partitions=3, **keys), list("abcdef")
    events = [
        driver.record(event(n, shop=shop), key=shop, partition=n % 3)
        for n, shop in enumerate(shops)
    ]
    labels = [
        driver.record(label(str(n)), key=b"\xff%d" % n, partition=n % 5, topic="labels")
        for n in range(6)
    ]
    outputs = driver.poll(labels if is_early else events)
    driver.restart()
    outputs += driver.poll(events if is_early else labels)
    reports = [output for output in outputs if output["type"] == "report"]
    assert [report["key"] for report in reports] == (shops if keys else [None] * 6)
    assert {report["source"]["topic"] for report in reports} == {"labels"}
    driver.restart()
    assert driver.poll(events + labels) == []
    assert outcomes(driver.send(label(0), topic="labels")) == ["duplicate_label"]


def test_an_id_that_several_keys_use_needs_the_key():
    driver = Driver(APART, key_field="shop")
    driver.send(event(1, shop="a"), event(1, shop="b"))
    vague, named, last = driver.send(label(1), label(1, shop="b"), label(1), topic="labels")
    assert "waits under 2 keys" in vague["detail"]
    assert (named["key"], last["key"]) == ("b", "a")

    driver = Driver(APART, keyed=True)
    driver.poll([driver.record(event(1), key=key) for key in "ab"])
    assert driver.one(label(1), key="b", topic="labels")["key"] == "b"


def test_one_record_may_label_the_events_of_several_models():
    driver = Driver(APART, key_field="shop")
    driver.send(event(1, shop="a"), event(2, shop="b"), event(3, shop="a"))
    reports = driver.send([label(1), label(2), label(3)], topic="labels")
    assert [(report["key"], report["rows"]) for report in reports] == [("a", 2), ("b", 1)]


def test_labels_have_their_own_envelope_and_id_and_their_other_fields_are_not_learned():
    _, expected = Driver(CLICKS).send(event(1), label(1))
    driver = Driver(APART, root="data", label_root="payload.after", label_id_field="order.id")
    driver.one({"data": event(1)})
    rows = [None, {"order": {"id": 1}, "y": None}, {"order": {"id": 1}, "y": 1, "price": 99}]
    (report,) = driver.send(*({"payload": {"after": row}} for row in rows), topic="labels")
    assert report["posterior"] == expected["posterior"]
    assert driver.statistics.skipped == 2


@pytest.mark.parametrize(
    ("message", "keys", "advice"),
    [
        ({"order": 1, "y": 1}, {}, "`label_id_field`"),
        ({"id": 1, "fraud": 1}, {}, "`target`"),
        ({"payload": label(1)}, {}, '`label_root = "payload"`'),
        (label(1), {"root": "payload"}, '`label_root = ""`'),
        (b"\0\0\0\0\1{}", {}, "`label_format = "),
    ],
)
def test_a_label_that_cannot_be_read_names_the_setting(message, keys, advice):
    assert advice in Driver(APART, **keys).one(message, topic="labels")["detail"]


def test_both_topics_and_all_partitions_share_one_clock():
    driver = Driver(APART, partitions=2, default_label=0)
    driver.one(event(1), partition=1)
    outputs = driver.send(label(1), time=10_001, partition=3, topic="labels")
    assert outcomes(outputs) == ["report", "late_label"]


def test_a_shared_stream_gains_a_label_topic_and_keeps_its_waiting_events():
    driver = Driver(CLICKS, partitions=2)
    driver.send(event(1), event(2), partition=1)
    driver.restart(label_topic="labels")
    assert driver.one(label(1), topic="labels")["type"] == "report"
    assert driver.one(label(2), time=10_001, topic="labels")["reason"] == "late_label"


def test_models_that_a_label_topic_would_move_are_not_lost_in_silence():
    driver = Driver(CLICKS, partitions=2, keyed=True)
    driver.poll([driver.record(event(None, y=1), key=key) for key in "abcdef"])
    with pytest.raises(DriftlineError, match="`label_topic` was added"):
        driver.restart(label_topic="labels")
