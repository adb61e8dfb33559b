"""A replica fed with a worker's state records, and the events that it hands back."""

import json

import jax
import numpy as np
import pytest

from processor.engine import Output
from processor.refusals import RefusalError
from processor.serving.replica import Replica
from processor.settings import parse_settings
from processor.store import entries
from tests.support.engines import CLICKS, EXACT, OFFERS, SALES, Driver, batch, outcomes

CASES = {
    "filter": (CLICKS, lambda n: {"price": n % 7, "region": "nsew"[n % 4], "y": n % 3 == 0}),
    "auto": (SALES, lambda n: {"price": n % 7, "item": f"item {n % 5}", "y": n % 7 + n % 5}),
}
both_models = pytest.mark.parametrize(("stream", "event"), CASES.values(), ids=CASES)


def follow(replica, records):
    replica.take(records)
    replica.publish()


def ask(replica, message, key=None, explain=0):
    return replica.answer(json.dumps(message).encode(), key, explain)


def numbers(items):
    return [each for each in jax.tree.leaves(items) if isinstance(each, float)]


@both_models
def test_it_answers_as_the_worker_does_and_never_compiles_for_that(stream, event, caplog):
    driver = Driver(stream)
    replica, latecomer = driver.replica(), driver.replica()
    for turn in range(5):
        questions = [event(n) | {"y": None} for n in range(1 + 17 * turn)]
        with jax.log_compiles():
            caplog.clear()
            reply = ask(replica, questions)
        assert not caplog.records
        expected = [driver.one(each) for each in questions]
        assert reply.step == expected[0]["step"] == 6 * turn
        theirs = numbers([each["predictions"] for each in expected])
        np.testing.assert_allclose(numbers(reply.predictions), theirs, rtol=0, atol=1e-9)
        driver.send(*map(event, range(6 * turn, 6 * turn + 6)))
        follow(replica, driver.commit(whole=turn == 2))
    follow(latecomer, driver.state_log)
    assert ask(latecomer, questions) == ask(replica, questions)


@both_models
def test_it_gives_the_workers_reasons_with_no_setting_and_no_compilation(stream, event, caplog):
    driver, replica = Driver(stream, explain=2), Driver(stream).replica()
    questions = [event(n) | {"y": None} for n in range(20)]
    for turn in range(3):
        with jax.log_compiles():
            caplog.clear()
            reply = ask(replica, questions, explain=2)
        assert not caplog.records
        theirs = numbers([driver.one(each)["predictions"] for each in questions])
        np.testing.assert_allclose(numbers(reply.predictions), theirs, rtol=0, atol=1e-9)
        driver.send(*map(event, range(9 * turn, 9 * turn + 9)))
        follow(replica, driver.commit())


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("is_live", [False, True])
def test_a_key_that_has_moved_is_found_whichever_partition_is_read_first(order, is_live):
    driver = Driver(EXACT, keyed=True)
    replica, snapshots = driver.replica(), []
    for _ in range(2):
        driver.send(batch(1), key="a")
        snapshots += [record for record in driver.commit() if record.key == b"model/a"]
    old, new = snapshots
    follow(replica, [old] * is_live)
    left = [old] * (not is_live) + [old._replace(value=None)]
    for records in [left, [new._replace(partition=1)]][::order]:
        replica.take(records)
        if is_live:
            replica.publish()
    replica.publish()
    assert ask(replica, {"x0": 1}, "a").step == 2


def test_a_published_model_outlives_the_learning_of_its_successor():
    driver, event = Driver(SALES), CASES["auto"][1]
    replica, seen = driver.replica(), []
    for number in range(3):
        driver.send(event(number))
        follow(replica, driver.commit())
        seen.append(replica.model(None))
    assert [model.summary()["step"] for model in seen] == [1, 2, 3]


def test_a_gap_in_the_journal_teaches_nothing_out_of_turn():
    driver, event = Driver(SALES), CASES["auto"][1]
    replica, steps = driver.replica(), []
    for number in range(4):
        driver.send(event(number))
        records = driver.commit(whole=number == 3)
        follow(replica, [] if number == 1 else records)
        steps.append(ask(replica, {"price": 1}).step)
    assert steps == [1, 1, 1, 4]


def test_keys_come_and_go_and_a_damaged_snapshot_leaves_the_model_before_it():
    driver = Driver(EXACT, keyed=True, idle_timeout=10)
    replica = driver.replica()
    driver.send(batch(1), key="a")
    follow(replica, driver.commit())
    assert [ask(replica, {"x0": 1}, key).step for key in "ab"] == [1, 0]
    follow(replica, [Output("", 0, b"model/a", b"rubbish")])
    assert (ask(replica, {"x0": 1}, "a").step, [*replica.faults]) == (1, ["a"])
    driver.send(batch(1), key="b", time=60_000)
    follow(replica, driver.commit())
    assert (replica.model("a"), replica.count, replica.faults) == (None, 1, {})
    replica.start_afresh()
    assert replica.model("b")
    replica.publish()
    assert (replica.model("b"), replica.count) == (None, 0)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"3", b"{}", b'{"x0": "dear"}', b'{"x0": Infinity}', b'{"x0": 1, "id": []}'],
)
def test_a_refusal_is_the_workers_dead_letter(body):
    driver = Driver(EXACT)
    with pytest.raises(RefusalError) as refusal:
        driver.replica().answer(body)
    letter = driver.one(body)
    assert (refusal.value.reason, str(refusal.value)) == (letter["reason"], letter["detail"])


@pytest.mark.parametrize(
    ("keys", "message", "given", "outcome"),
    [
        ({}, {"x0": 1}, "a", None),
        ({}, {"x0": 1, "y": 2}, None, "invalid_label"),
        ({"keyed": True}, {"x0": 1}, None, "invalid_key"),
        ({"key_field": "shop"}, {"x0": 1, "shop": 7}, None, "7"),
        ({"key_field": "shop"}, {"x0": 1}, "7", "7"),
        ({"key_field": "shop"}, {"x0": 1, "shop": 7}, "8", "mixed_keys"),
        ({"key_field": "shop", "root": "after", "format": "avro"}, {"x0": 1, "shop": 7}, None, "7"),
        ({"key_field": "shop", "root": "after"}, {"after": {"X0": 1, "shop": 7}}, None, "7"),
    ],
)
def test_which_model_a_request_is_for(keys, message, given, outcome):
    replica = Replica(parse_settings({"streams": {"s": EXACT | keys}}), "s")
    try:
        found = ask(replica, message, given).key
    except RefusalError as refusal:
        found = refusal.reason
    assert found == outcome


@both_models
@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_label_is_scored_on_what_the_server_said(stream, event, is_overtaken):
    driver = Driver(stream, retries_orphans=True)
    replica = driver.replica()
    driver.send(*map(event, range(3)))
    follow(replica, driver.commit())
    driver.send(*map(event, range(3, 9)))  # which the replica has yet to hear of
    reply = ask(replica, [event(9) | {"y": None, "id": 9}, event(10) | {"y": None}])
    (hand_over,), label = driver.handed(reply), driver.record({"id": 9, "y": 1})
    if is_overtaken:
        (report,) = driver.poll([label, hand_over])
    else:
        assert driver.poll([hand_over]) == []
        driver.restart()
        (report,) = driver.poll([label])
    served = {name: value for name, value in reply.predictions[0].items() if name != "id"}
    assert [(e["id"], e["step"], e["served"]) for e in report["late_labels"]] == [(9, 3, served)]
    assert (report["step"], report["source"]["offset"]) == (10, label.offset)


def test_events_that_were_served_move_the_clock_and_get_the_default_label():
    driver = Driver(CLICKS, partitions=3, key_field="shop", default_label=0)
    replica = driver.replica()
    first, second = (ask(replica, {"id": n, "shop": "b", "price": 1}) for n in (1, 2))
    (report,) = driver.poll([*driver.handed(first), *driver.handed(second, time=60_000)])
    assert (report["key"], report["late_labels"][0]["is_default"]) == ("b", True)
    assert (driver.statistics.handed_over, driver.statistics.waiting) == (2, 1)


def test_a_retry_is_for_hand_overs_alone_and_moves_no_clock():
    driver = Driver(CLICKS, retries_orphans=True)
    overtaken = driver.send({"id": 1, "y": 1}, {"id": 1, "price": 1})
    assert outcomes(overtaken) == ["prediction", "orphan_label"]
    assert overtaken[1] == Driver(CLICKS).one({"id": 1, "y": 1})
    assert outcomes(driver.send({"id": 2, "y": 1}, time=10**12)) == ["orphan_label"]
    assert outcomes(driver.send({"id": 1, "y": 1})) == ["report"]


@pytest.mark.parametrize(
    ("theirs", "cause"), [({"features": ["size", "region"]}, "other features"), ({}, "partition")]
)
def test_a_hand_over_under_other_settings_is_a_dead_letter(theirs, cause):
    driver = Driver(CLICKS, partitions=3, key_field="shop")
    reply = ask(Driver(driver.stream | theirs).replica(), {"id": 1, "shop": "b", "region": "n"})
    (record,) = driver.handed(reply)
    (letter,) = driver.poll([record._replace(partition=(record.partition + 1) % 3)])
    assert (letter["reason"], cause in letter["detail"]) == ("invalid_shape", True)
    driver.restart()


@pytest.mark.parametrize("way", ["in order", "overtaken", "named", "without its forecast"])
def test_each_request_has_a_draw_of_its_own_and_its_reward_goes_to_that_pick(way):
    driver = Driver(OFFERS, retries_orphans=True)
    replica, rewards = driver.replica(), {"left": [], "right": []}
    replies = [ask(replica, {"id": n, "price": 1}) for n in range(40)]
    for n, reply in enumerate(replies):
        ((item,), (value,)) = reply.predictions, reply.hand_overs
        rewards[item["action"]].append(n)
        if way == "without its forecast":
            reply = reply._replace(hand_overs=[entries.pack(entries.unpack(value).facts)])
        named = {"action": item["action"]} if way == "named" else {}
        records = [*driver.handed(reply), driver.record({"id": n, "y": n, **named})]
        (report,) = driver.poll(records[:: -1 if way in ("overtaken", "named") else 1])
    for action, own in rewards.items():
        assert report["actions"][action]["total"]["reward"] == pytest.approx(np.mean(own))
    assert report["metrics"]["total"]["reward"] == pytest.approx(np.mean(range(40)))
