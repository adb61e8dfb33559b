import pytest

from processor.monitoring.dashboard.tracking import Trackers
from processor.monitoring.topics import KafkaTopics
from processor.settings import parse_settings
from processor.worker.worker import Worker
from producers import Producer
from tests.support.commands import wait_until


@pytest.fixture
def settings(bootstrap_servers, unique_name):
    stream = {"task": "binary", "features": 2, "q": 0.0, "keyed": True, "topic": unique_name}
    kafka = {"bootstrap_servers": bootstrap_servers}
    return parse_settings({"name": unique_name, "kafka": kafka, "streams": {"s": stream}})


def test_a_key_that_went_quiet_long_ago_still_has_its_surface(settings, unique_name):
    for keys in (["quiet"], range(50)):
        with Producer(unique_name, settings.kafka) as producer:
            for key in keys:
                producer.send({"x0": 1, "x1": 2 if key == "quiet" else 3, "y": 1}, key=str(key))
        Worker(settings).run(until_idle=True)

    with Trackers(settings, KafkaTopics(settings.kafka)) as trackers:
        surface = wait_until(lambda: trackers.latest("s", "quiet", "surface"))
    assert surface["points"] == [[], [(1, 2)]]
    assert surface["probabilities"][1].min() > 0.5
