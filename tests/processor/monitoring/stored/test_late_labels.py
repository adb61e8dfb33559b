import numpy as np
import pytest

from tests.support.engines import CLICKS
from tests.support.monitoring import DAY, START, Application

EVENTS_A_DAY, DELAY, DAYS = 8, 3, 32


@pytest.fixture(scope="module")
def application():
    """Each fourth event is reported three days later, and the others time out."""
    application = Application(CLICKS | {"label_timeout": "10d", "default_label": 0})
    for day in range(DAYS):
        ids = range(day * EVENTS_A_DAY, (day + 1) * EVENTS_A_DAY)
        events = [{"id": n, "price": (n % 4 == 0) + n % 3, "region": "a"} for n in ids]
        labels = [{"id": n - DELAY * EVENTS_A_DAY, "y": 1} for n in ids[::4] if day >= DELAY]
        application.send(*events, *labels, time=START + day * DAY + DAY // 2)
    return application


def states(indexes):
    return [week["state"] for week in indexes.labels.overview(None)["weeks"]]


def test_a_week_is_scored_on_what_its_events_were_served(application):
    overview = application.indexes().labels.overview(None)
    week, served = overview["weeks"][1], application.outputs("predictions")[56:112]
    chances = np.array([each["predictions"][0]["probabilities"]["1"] for each in served])
    labels = np.arange(56) % 4 == 0
    assert (week["start"], week["events"], week["scored"]) == ((START + 7 * DAY) / 1000, 56, 56)
    assert week["scores"] == {
        "forecast": pytest.approx(chances.mean()),
        "label": 0.25,
        "nll": pytest.approx(-np.log(np.where(labels, chances, 1 - chances)).mean()),
        "auc": pytest.approx((chances[labels, None] > chances[~labels]).mean(), abs=0.03),
    }


def test_the_waiting_events_and_the_delays_are_those_of_the_reports(application):
    overview = application.indexes().labels.overview(None)
    reported = application.outputs("metrics")[-1]["waiting"]
    assert overview["waiting"] == sum(w["waiting"] for w in overview["weeks"]) == reported["events"]
    [delays] = overview["delays"]
    assert (delays["class"], delays["labels"]) == ("1", reported["delays"]["1"]["labels"])
    assert delays["seconds"][0] == pytest.approx(reported["delays"]["1"]["median"])


def test_a_week_is_complete_only_with_all_its_labels(application):
    assert states(application.indexes()) == ["complete"] * 3 + ["open"] * 2
    assert states(application.indexes(first_report=3))[:2] == ["partial", "complete"]
    assert states(application.indexes(is_compacted=True)) == ["partial"] * 3 + ["open"] * 2
