import pytest

from processor.monitoring import workers
from processor.monitoring.topics import KafkaTopics
from processor.monitoring.workers import GroupHistory, GroupSnapshot, GroupWatcher
from processor.settings import parse_settings
from processor.topics.group_health import beat
from producers import Producer
from producers.records import GroupOffset, TopicPartition
from tests.support.commands import wait_until
from tests.support.engines import EXACT

INPUT, OWN = TopicPartition("in", 0), TopicPartition("own", 0)


def group(members="a", committed=0, end=5, is_prepared=True):
    notes = {} if committed is None else {OWN: GroupOffset(0, f"x s {beat(['in'], 1, 0)}")}
    starts, ends = {INPUT: committed or 0, OWN: 0}, {INPUT: end, OWN: 0}
    prepared = frozenset("s" * is_prepared)
    return GroupSnapshot(frozenset(members), notes, {"s": ["in"]}, prepared, starts, ends)


def states(*snapshots):
    """After each of these pairs of a time and a snapshot."""
    history = GroupHistory()
    return [history.update(snapshot, now)["s"].state for now, snapshot in snapshots]


def test_a_worker_is_starting_until_it_has_learned_and_only_then_can_stall():
    assert states(
        (0, group(members="", committed=None)),
        (40, group(committed=None)),
        (45, group()),
        (100, group()),
        (102, group(committed=2)),
        (140, group(committed=2)),
        (142, group(members="b", committed=2)),
    ) == ["starting"] * 4 + ["working", "stalled", "starting"]


@pytest.mark.parametrize(
    ("snapshot", "state"),
    [(group(), "stalled"), (group(committed=None), "stalled"), (group("", None), "stopped")],
)
def test_a_start_does_not_last_for_ever(snapshot, state):
    assert states((0, snapshot), (workers.PATIENCE_AT_START, snapshot))[1] == state


def test_commits_with_no_input_do_not_count_as_input():
    history = GroupHistory()
    for now, end in ((1, 5), (10, 6), (3610, 6)):
        health = history.update(group(committed=end, end=end), now)["s"]
    assert (health.state, health.input_at) == ("working", 10)


def test_input_that_no_worker_has_ever_read_shows_with_its_time(bootstrap_servers, unique_name):
    streams, kafka = {"s": EXACT | {"topic": unique_name}}, {"bootstrap_servers": bootstrap_servers}
    settings = parse_settings({"name": unique_name, "kafka": kafka, "streams": streams})
    with Producer(unique_name, settings.kafka) as producer:
        for n in range(3):
            producer.send({"x0": n})
    with GroupWatcher(settings) as watcher:
        health = wait_until(lambda: watcher.latest.get("s"))
    last = KafkaTopics(settings.kafka).record_at(TopicPartition(unique_name, 0), 2)
    assert (health.state, health.lag, health.committed_at) == ("stopped", 3, None)
    assert (last.value, health.input_at) == (b'{"x0":2}', last.timestamp / 1000)
