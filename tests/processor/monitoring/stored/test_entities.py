import pytest

from processor.state.events import event_key
from tests.support.monitoring import CARDS, DAY, START, Application


@pytest.fixture(scope="module")
def application():
    application = Application(CARDS | {"explain": 50})
    for n in range(20):
        event = {"id": n, "card": 17 + n % 2, "merchant": "m", "amount": 10 + n}
        application.send(event, time=START + n * DAY // 8)
    application.send({"id": 18, "y": 1}, {"id": 16, "y": 0}, time=START + 19 * DAY // 8)
    return application


def test_the_history_is_what_the_next_event_would_get(application):
    shown = dict(application.indexes().entities.detail(None, "card", "17")["history"])
    application.send({"card": 17, "merchant": "m", "amount": 1}, time=START + 19 * DAY // 8)
    effects = application.outputs("predictions")[-1]["predictions"][0]["explanation"]["effects"]
    assert len(shown) == 9
    assert {(f"card: {n}", v) for n, v in shown.items()} <= {
        (e["feature"], e["value"]) for e in effects
    }


def test_its_events_have_their_served_scores_and_their_labels(application):
    items = [each["predictions"][0] for each in application.outputs("predictions")]
    events = application.indexes().entities.detail(None, "card", "17.0")["events"]
    assert [(e["id"], e["score"]) for e in events] == [
        (str(n), items[n]["probabilities"]["1"]) for n in range(18, -1, -2)
    ]
    assert [(e["resolution"], e.get("label")) for e in events[:3]] == [
        ("labelled", 1),
        ("labelled", 0),
        ("waiting", None),
    ]


def test_an_event_that_the_state_forgets_is_gone(application):
    index = application.indexes().entities
    index.take(b"event", event_key(None, "19"), None, 0)
    assert index.detail(None, "card", "18")["events"][0]["id"] == "17"
    assert "19" not in [event["id"] for event in index.overview(None)["highest"]]
    assert (index.count, index.detail(None, "card", "19")) == (3, None)
