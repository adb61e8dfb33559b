import json

import numpy as np
import pytest

from processor.settings import parse_settings
from processor.store import entries
from producers import DriftlineError
from tests.support.engines import OFFERS, Driver, outcomes

OTHER = {"left": "right", "right": "left"}


def visit(number, **more):
    return {"id": number, "price": number % 5, "region": ("north", "south")[number % 2], **more}


def items(outputs):
    return [item for output in outputs for item in output.get("predictions", ())]


def rewarded(report):
    """The one action that has had a reward."""
    (action,) = (name for name, each in report["actions"].items() if each["total"]["share"])
    return action


def play(driver, numbers, best):
    """Ten visitors are answered, and then their clicks come. Gives each one's pick."""
    random, picks = np.random.default_rng(numbers[0]), []
    for first in numbers[::10]:
        answers = items(driver.send(*map(visit, range(first, first + 10))))
        rates = (0.6 if item["action"] == best[item["id"] % 2] else 0.2 for item in answers)
        clicks = (random.random() < rate for rate in rates)
        driver.send(*({"id": item["id"], "y": int(next(clicks))} for item in answers))
        picks += answers
    return picks


def test_it_finds_each_regions_best_action_and_follows_a_change():
    driver = Driver(OFFERS, report_every=1000)
    for numbers, best in ((range(1000), ("left", "right")), (range(1000, 2500), ("right", "left"))):
        picks = play(driver, numbers, best)
        assert np.mean([item["action"] == best[item["id"] % 2] for item in picks[-300:]]) > 0.85


def test_an_action_is_picked_as_often_as_its_propensity_says():
    driver = Driver(OFFERS)
    driver.send(*(visit(n, action=("left", "right")[n % 2], y=n % 3 > n % 2) for n in range(12)))
    answers = items(driver.send(*[visit(0, id=None)] * 2000))
    chances = answers[0]["probabilities"]
    assert 0.05 < abs(chances["right"] - 0.5) < 0.45
    assert all(item["propensity"] == chances[item["action"]] for item in answers)
    share = np.mean([item["action"] == "right" for item in answers])
    assert share == pytest.approx(chances["right"], abs=0.03)


def test_a_hopeless_action_keeps_its_part_of_explore():
    driver = Driver(OFFERS)
    driver.send(*(visit(n, action=("left", "right")[n % 3 > 0], y=n % 3 > 0) for n in range(200)))
    (item,) = driver.one(visit(0))["predictions"]
    assert item["probabilities"] == pytest.approx({"left": 0.01, "right": 0.99})
    assert item["expected"] == pytest.approx({"left": 0, "right": 1}, abs=0.02)


def test_the_units_of_the_reward_change_no_pick():
    rewards, answers = np.random.default_rng(0).exponential(size=60), []
    for unit in (1, 1e6):
        driver = Driver(OFFERS)
        actions = [("left", "right")[n % 3 > 0] for n in range(60)]
        driver.send(*(visit(n, action=actions[n], y=unit * rewards[n]) for n in range(60)))
        answers += items(driver.send(visit(0)))
    assert answers[0]["probabilities"] == pytest.approx(answers[1]["probabilities"], abs=1e-3)


@pytest.mark.parametrize("number", range(6))
class TestARewardGoesTo:
    @pytest.fixture
    def driver(self, number):
        """Each number's event has another offset, and so another draw."""
        driver = Driver(OFFERS)
        driver.send(*[visit(0, id=None)] * number)
        return driver

    def test_the_pick_after_a_restart(self, driver):
        (item,) = items(driver.send(visit(1)))
        driver.restart()
        assert rewarded(driver.one({"id": 1, "y": 1})) == item["action"]

    def test_the_pick_whose_forecast_was_lost(self, driver):
        (item,) = items(driver.send(visit(1)))
        (event,) = (record for record in driver.commit() if record.key.startswith(b"event/"))
        driver.state_log.append(event._replace(value=entries.pack(entries.unpack(event.value)[1])))
        driver.restart()
        assert rewarded(driver.one({"id": 1, "y": 1})) == item["action"]

    def test_the_pick_that_timed_out(self, driver):
        driver.restart(default_label=0)
        (item,) = items(driver.send(visit(1)))
        report, _ = driver.send(visit(2), time=11_000)
        assert rewarded(report) == item["action"]
        assert report["metrics"]["total"]["reward"] == 0

    def test_the_one_pick_of_an_id_that_is_asked_often(self, driver):
        answers = items(driver.send(*[visit(1)] * 4) + driver.send(*[visit(1)] * 4))
        assert {item["action"] for item in answers} == {rewarded(driver.one({"id": 1, "y": 1}))}

    def test_the_action_that_it_names(self, driver):
        (item,) = items(driver.send(visit(1)))
        taken = OTHER[item["action"]]
        assert rewarded(driver.one({"id": 1, "y": 1, "action": taken})) == taken

    @pytest.mark.parametrize("topic", ["s", "rewards"])
    @pytest.mark.parametrize("taken", OTHER)
    def test_the_action_that_it_names_before_its_event(self, driver, topic, taken):
        driver.restart(label_topic="rewards")
        assert driver.send({"id": 1, "y": 1, "action": taken}, topic=topic) == []
        driver.restart()
        assert rewarded(driver.send(visit(1))[-1]) == taken

    def test_the_last_pick_of_a_server_that_was_asked_again(self, driver):
        for _ in range(3):
            reply = driver.replica().answer(json.dumps(visit(1)).encode())
            driver.poll(driver.handed(reply))
        assert rewarded(driver.one({"id": 1, "y": 1})) == reply.predictions[0]["action"]

    def test_the_action_that_its_event_names(self, driver):
        driver.send(visit(1, action="right"))
        assert rewarded(driver.one({"id": 1, "y": 1})) == "right"


@pytest.mark.parametrize("weights", [[1], [1e-3], [1e6], [1, 20]], ids=str)
def test_the_value_is_the_mean_of_the_doubly_robust_scores(weights):
    driver, random, scores = Driver(OFFERS, weight_field="w"), np.random.default_rng(0), []
    weights = np.resize(np.array(weights, float), 40)
    driver.send(visit(40, action="left", y=0, w=weights[0]))  # what is expected of it is a guess
    for n in range(40):
        action, reward = random.choice(["left", "right"]), random.normal()
        logged = {"action": action, "propensity": random.uniform(0.2, 0.8), "y": reward}
        answer, report = driver.send(visit(n, id=None), visit(n, **logged, w=weights[n]))
        chances, expected = (items([answer])[0][part] for part in ("probabilities", "expected"))
        correction = chances[action] / logged["propensity"] * (reward - expected[action])
        scores.append(sum(chances[each] * expected[each] for each in chances) + correction)
    total = report["metrics"]["total"]
    value, shares = np.average(scores, weights=weights), weights / weights.sum()
    assert total["value"] == pytest.approx(value)
    variance = shares**2 @ (scores - value) ** 2 / (1 - shares @ shares)
    assert total["value_error"] == pytest.approx(np.sqrt(variance))


@pytest.mark.parametrize(
    ("message", "reason", "detail"),
    [
        (visit(1, y=1, id=None), "invalid_label", "a reward but no 'action'"),
        (visit(1, y=1), "orphan_label", "a reward but no 'action'"),
        (visit(1, y=1, action="up"), "invalid_label", "'up', which is none of the actions"),
        (visit(1, y=1, action="left", propensity=0), "invalid_label", "'propensity' is 0"),
        ({"X": [[1, "north"]], "y": [1], "action": []}, "invalid_shape", "a value for each"),
    ],
)
def test_a_reward_that_cannot_be_credited_is_refused(message, reason, detail):
    letter = Driver(OFFERS, early_label_timeout=10).one(message)
    assert outcomes([letter]) == [reason]
    assert detail in letter["detail"]


def test_a_batch_names_its_actions_beside_its_rows():
    report = Driver(OFFERS).one({"X": [[1, "north"]], "y": [3], "action": ["right"]})
    assert report["actions"]["right"]["total"] == {"share": 1, "reward": 3, "probability": 0.5}


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"actions": ["one"]}, "from 2 to 100 `actions`"),
        ({"actions": [1, "1"]}, "actions"),
        ({"action_field": "price"}, "cannot also be a feature"),
        ({"explore": 1.5}, "explore"),
        ({"task": "binary"}, "actions"),
    ],
)
def test_settings_that_make_no_choice_are_refused(changes, fault):
    with pytest.raises(DriftlineError, match=fault):
        parse_settings({"streams": {"s": OFFERS | changes}})


def played(reward, rounds, weight=1):
    """The share of "left" in each round of 50 picks."""
    driver, random, shares = Driver(OFFERS, weight_field="w"), np.random.default_rng(0), []
    for start in range(0, 50 * rounds, 50):
        picks = items(driver.send(*(visit(n) for n in range(start, start + 50))))
        shares.append(np.mean([pick["probabilities"]["left"] for pick in picks]))
        driver.send(
            *(
                {"id": p["id"], "y": reward(p["id"], p["action"], random), "w": weight}
                for p in picks
            )
        )
    return np.array(shares)


def clicks(number, action, random):
    return int(random.random() < (0.5 if action == "left" else 0.2))


@pytest.mark.parametrize("weight", [1e-3, 1e6])
def test_it_explores_alike_at_any_scale_of_the_weights(weight):
    np.testing.assert_allclose(played(clicks, 8, weight), played(clicks, 8), atol=0.01)


@pytest.mark.parametrize("absurd", [1e9, -1e9])
@pytest.mark.parametrize("number", [20, 300])
def test_one_absurd_reward_does_not_keep_it_exploring(absurd, number):
    shares = played(lambda n, *rest: absurd if n == number else clicks(n, *rest), 30)
    assert shares[-10:].mean() > 0.9


def test_rare_large_rewards_add_up():
    def sales(number, action, random):
        return 1000 * (random.random() < 0.05) if action == "left" else random.normal(5, 1)

    assert played(sales, 60)[-10:].mean() > 0.9


def test_an_id_that_the_prior_answered_gets_its_pick_again_from_the_new_model():
    a, b, c, d = ({"id": name, "price": 1} for name in "abcd")
    first, _, again, _ = Driver(OFFERS).send(
        [a, b], {"price": 1, "action": "left", "y": 1}, a, [c, d]
    )
    assert again["predictions"] == first["predictions"][:1]
