"""Entities' history: what it counts, what a row sees of it, and that every path has the same."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import driftline
from processor.store.exports import write_models
from tests.processor.engine.test_rewind import unlearn
from tests.support.engines import Driver, outcomes

START, HOUR, DAY = 1_750_000_000_000, 3_600_000, 86_400_000
CARDS = {
    "task": "binary",
    "features": ["amount"],
    "entities": ["card", "merchant"],
    "label_timeout": "30d",
    "explain": 50,
}
WHOLE_ROWS = {key: value for key, value in CARDS.items() if key != "label_timeout"}
UNEXPLAINED = {key: value for key, value in CARDS.items() if key != "explain"}  # and so quicker
EVENTS_OF_CARD = "card: events in the last quarter"


def payment(n=None, card="c", merchant="m", amount=10.0, **more):
    return {"id": n, "card": card, "merchant": merchant, "amount": amount, **more}


def history(item):
    """The values that its explanation shows."""
    item = item["predictions"][0] if "predictions" in item else item
    return {each["feature"]: each["value"] for each in item["explanation"]["effects"]}


def count(driver, time=START):
    return history(driver.one(payment(), time=time))[EVENTS_OF_CARD]


def answer(replica, message, time=START):
    return replica.answer(json.dumps(message).encode(), explain=50, received=time)


def busy(rounds=120, without=None):
    """(time, message). A label comes five payments late."""
    random, sent = np.random.default_rng(0), []
    for n in range(rounds):
        card, merchant = f"card-{random.integers(6)}", f"shop-{random.integers(3)}"
        event, label = payment(n, card, merchant, random.gamma(2, 20)), int(random.random() < 0.3)
        if card != without:
            sent += [(START + n * HOUR, event), (START + (n + 5) * HOUR + 1, {"id": n, "y": label})]
    return sorted(sent, key=lambda each: each[0])


def records_of(driver, sent):
    return [driver.record(message, time=time) for time, message in sent]


def test_the_columns_are_the_fading_sums_of_the_earlier_events():
    driver, random = Driver(UNEXPLAINED), np.random.default_rng(0)
    hours = np.sort(random.uniform(0, 200, 40))
    for n, hour in enumerate(hours):
        driver.send(payment(n), time=START + int(hour * HOUR))
    driver.restart(explain=50)
    shown = history(driver.one(payment(), time=START + 201 * HOUR))
    for span, length in {"hour": 1, "day": 24, "quarter": 2160}.items():
        expected = (0.5 ** ((201 - hours) / length)).sum()
        assert shown[f"card: events in the last {span}"] == pytest.approx(expected, abs=0.051)
    assert shown["card: seconds since its last event"] == pytest.approx(
        3600 * (201 - hours[-1]), abs=0.1
    )


def test_an_amount_a_label_and_a_new_merchant_show_against_the_card_s_own():
    driver = Driver(UNEXPLAINED)
    for n in range(30):
        driver.send(
            payment(n, "small", amount=10 + n % 3),
            payment(-n - 1, "large", amount=900 + n),
            time=START,
        )
        driver.send({"id": n, "y": 1}, {"id": -n - 1, "y": 0}, time=START)
    driver.restart(explain=50)
    small, large = (
        history(driver.one(payment(None, card, amount=900), time=START))
        for card in ("small", "large")
    )
    assert (
        small["amount against the card's usual"]
        > 2
        > 0.1
        > abs(large["amount against the card's usual"])
    )
    assert small["card: labels in the last week"] > 1 > -1 > large["card: labels in the last week"]
    assert small["card: categories that are new to it"] == 0
    assert (
        history(driver.one(payment(None, "small", "elsewhere"), time=START))[
            "card: categories that are new to it"
        ]
        == 1
    )


@pytest.mark.parametrize("stream", [CARDS, WHOLE_ROWS], ids=["late labels", "whole rows"])
def test_an_event_counts_once_and_a_question_not_at_all(stream):
    driver = Driver(stream)
    assert (count(driver), count(driver)) == (0, 0)
    first, again = driver.send(payment(1), payment(1), time=START)
    assert history(again) == history(first)
    driver.send([payment(2), payment(2)], payment(1, y=0), payment(1), time=START)
    assert count(driver) == 2
    driver.send(payment(y=1), payment(3, y=0), payment(3), time=START)
    assert count(driver) == 4
    assert outcomes(driver.send(payment(4, amount="much"), [payment(5), payment(6, y=1)])) == [
        "invalid_feature",
        "mixed_labels",
    ]
    assert count(driver) == 4


def test_a_row_is_learned_with_the_history_that_it_was_served():
    def model_after(between):
        driver = Driver(CARDS)
        driver.send(payment(0), *between, {"id": 0, "y": 1}, time=START)
        (model,) = driver.models().values()
        return model.predict(payment(None, "other", "other"))

    assert model_after([payment(n) for n in range(1, 9)]) == model_after([])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.data())
def test_a_row_never_sees_a_later_event_or_a_label_that_had_not_come(data):
    """Whatever follows a cut, and however the polls fall, all before the cut is the same."""
    stream, sent = UNEXPLAINED | {"default_label": 0, "label_timeout": "20h"}, busy(50)
    sent = [(time, message) for time, message in sent if message.get("y") != 0]
    cut = data.draw(st.integers(5, len(sent) - 5))
    amount, card = data.draw(st.floats(0, 1e6)), data.draw(st.sampled_from(["card-0", "new"]))
    other_future = [
        (time, message | ({"y": 0} if "y" in message else {"amount": amount, "card": card}))
        for time, message in sent[cut:]
    ]
    blind, seeing = Driver(stream), Driver(stream)
    before = [output for record in records_of(blind, sent[:cut]) for output in blind.poll([record])]
    assert seeing.poll(records_of(seeing, sent[:cut] + other_future))[: len(before)] == before


def test_it_goes_by_the_time_field_and_recovers_from_a_wrong_one():
    driver = Driver(CARDS, time="at")
    for n, at in enumerate(["2099-01-01", "2025-01-01T10:00", "2025-01-01T10:00:30"]):
        driver.send(payment(n, at=at))
    shown = history(driver.one(payment(at="2025-01-01T10:01")))
    assert shown["card: seconds since its last event"] == 30


def test_restarts_and_a_small_cache_change_nothing(tmp_path, cramped):
    whole, driver, pieces = Driver(UNEXPLAINED), Driver(UNEXPLAINED, folder=tmp_path), []
    for first in range(0, 240, 40):
        pieces += driver.poll(records_of(driver, busy()[first : first + 40]))
        driver.folder = None if driver.folder else tmp_path
        driver.restart()
    assert pieces == whole.poll(records_of(whole, busy()))


def test_a_worker_a_server_an_export_and_an_import_give_one_answer(tmp_path):
    stream = CARDS | {"time": "at"}
    driver, question = (
        Driver(UNEXPLAINED, time="at"),
        payment(None, "card-1", "shop-2", at=(START + 130 * HOUR) // 1000),
    )
    driver.poll(
        records_of(driver, [(t, m if "y" in m else m | {"at": t // 1000}) for t, m in busy()])
    )
    driver.restart(**stream)
    (expected,) = driver.one(question)["predictions"]
    assert history(expected)[EVENTS_OF_CARD] > 10
    driver.commit()
    write_models(tmp_path / "cards", driver.engine.models("s", with_contexts=True))
    loaded, imported = driftline.load_model(tmp_path / "cards"), Driver(stream)
    imported.engine.put("s", loaded)
    imported.restart()
    for (item,) in (
        answer(driver.replica(), question).predictions,
        loaded.predict(question),
        imported.one(question)["predictions"],
    ):
        assert history(item) == history(expected)
        assert item["probabilities"] == pytest.approx(expected["probabilities"], rel=1e-9)


@pytest.mark.parametrize("stream", [CARDS, WHOLE_ROWS], ids=["late labels", "whole rows"])
def test_a_server_counts_its_own_requests_at_once_and_never_twice(stream):
    driver = Driver(stream)
    own, other, replies = driver.replica(), driver.replica(), []

    def counts():
        return [
            history(answer(each, payment()).predictions[0])[EVENTS_OF_CARD] for each in (own, other)
        ]

    def hand_over(some):
        driver.poll([record for reply in some for record in driver.handed(reply, START)])
        changes = driver.commit()
        for replica in (own, other):
            replica.take(changes)
            replica.publish()

    for n in (0, 1, 2, 2, 3):
        replies.append(answer(own, payment(n), START + 250 * n))
    assert [history(r.predictions[0])["card: events in the last hour"] for r in replies] == [
        0,
        1,
        2,
        2,
        3,
    ]
    assert counts() == [4, 0]
    hand_over(replies[:2])
    assert counts() == [4, 2]
    hand_over([*replies[2:], answer(other, payment(3)), answer(other, payment(4))])
    assert counts() == [5, 5]
    assert count(driver) == 5


@pytest.mark.long
def test_an_entity_can_be_added_and_the_others_keep_their_history():
    driver, question = (
        Driver(UNEXPLAINED, entities=["card"], categorical=["merchant"]),
        payment(None, "card-1", "shop-2"),
    )
    driver.poll(records_of(driver, busy()[:-8]))
    driver.restart(explain=50)
    now = START + 130 * HOUR
    (before,) = driver.one(question, time=now)["predictions"]
    move = driver.migrate(entities=["card", "merchant"], categorical=[])
    assert list(move.migration.changes) == ["add the history of 'merchant'"]
    (after,) = driver.one(question, time=now)["predictions"]
    assert history(before).items() <= history(after).items()
    assert after["probabilities"] == pytest.approx(before["probabilities"], rel=1e-6)
    assert set(outcomes(driver.poll(records_of(driver, busy()[-8:])))) == {"prediction", "report"}
    driver.send(payment("new", "card-1", "shop-2"), time=now)
    assert history(driver.one(question, time=now))["merchant: events in the last quarter"] >= 1
    driver.migrate(entities=["merchant"])
    assert not any(b"card:" in name for name, _ in driver.stored()[0].entries(b"entity"))


def test_a_card_that_is_unlearned_leaves_nothing_behind():
    stream = UNEXPLAINED | {"default_label": 0}
    driver, never, sent = Driver(stream), Driver(stream), busy()
    sent = [(time, m | {"card": sent_card(sent, m)}) if "y" in m else (time, m) for time, m in sent]
    records = records_of(driver, sent)
    driver.poll(records)
    unlearn(driver, records, "card", "card-3")
    never.poll(records_of(never, [each for each in sent if each[1]["card"] != "card-3"]))
    for each in (driver, never):
        each.restart(explain=50)
    ours, theirs = (
        [name for name, _ in each.stored()[0].entries(b"entity")] for each in (driver, never)
    )
    assert ours == theirs
    for card in ("card-3", "card-1"):
        asked = (
            each.one(payment(None, card, "shop-1"), time=START + 130 * HOUR)
            for each in (driver, never)
        )
        one, other = map(history, asked)
        assert one == other


def sent_card(sent, label):
    return next(message["card"] for _, message in sent if message["id"] == label["id"])


@pytest.mark.parametrize(
    ("days", "events"),
    [([1000, 0], 12), ([-1000, 0], 12), ([1000, 1000, 1000], 2)],
    ids=["ahead", "behind", "a real silence"],
)
def test_a_time_far_off_fades_no_history_until_another_bears_it_out(days, events):
    driver = Driver(UNEXPLAINED)
    for n, day in enumerate([0] * 10 + days):
        driver.send(payment(n), time=(time := START + day * DAY + n))
        if day:
            driver.restart()
    driver.restart(explain=50)
    assert count(driver, time) == events


def test_an_idle_entity_is_forgotten():
    driver = Driver(UNEXPLAINED)
    driver.send(payment(0, "idle", "closed"), time=START)
    for week in range(1, 64):
        driver.send(payment(week), time=START + week * 7 * DAY)
    assert driver.state.entities.count == len(["population", "card", "merchant"])


@pytest.mark.parametrize(
    ("task", "labels", "column"),
    [
        ({"task": "count"}, (0, 30), "card: labels in the last week"),
        ({"task": "multiclass", "classes": ["a", "b", "c"]}, ("a", "c"), "card: share of c"),
    ],
)
@pytest.mark.long
def test_the_labels_of_other_tasks_are_remembered_too(task, labels, column):
    driver = Driver(WHOLE_ROWS | task, entities=["card", ["card", "merchant"]])
    driver.send(
        *(payment(None, card, y=y) for _ in range(10) for card, y in zip("xy", labels, strict=True))
    )
    low, high = (history(driver.one(payment(None, card))) for card in "xy")
    assert low[column] < 0 < high[column]
    assert high["card/merchant: events in the last day"] == 10


def test_wild_numbers_and_gaps_leave_the_history_finite():
    driver = Driver(CARDS)
    amounts = [1e308, -1e308, None, 0, 1e-300, 5]
    outputs = driver.send(*(payment(n, merchant=None, amount=a) for n, a in enumerate(amounts)))
    driver.restart()
    assert all(
        math.isfinite(value) for name, value in history(outputs[-1]).items() if "card:" in name
    )
    assert outcomes(outputs + driver.send({"id": 0, "y": 1})) == ["prediction"] * 6 + ["report"]
