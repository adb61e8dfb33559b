"""A backlog gives what keeping up gives: partitions and topics advance together in time."""

import json
import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processor.topics.merge import Merge
from processor.worker.backfill import Backfill
from processor.worker.pacing import Pacing
from producers.records import Record, TopicPartition
from producers.transport import Consumer
from tests.support.application import sample
from tests.support.commands import wait_until
from tests.support.engines import CLICKS, Driver

DAY = 86_400_000


def merged(times_by_partition, seed):
    """As a worker would read them, in pieces of any size and order."""
    unread = {
        TopicPartition("t", p): [Record("t", p, n, t, None, None) for n, t in enumerate(times)]
        for p, times in enumerate(times_by_partition)
    }
    merge, chance, taken = (
        Merge(dict.fromkeys(unread, lambda r: r.timestamp)),
        random.Random(seed),
        [],
    )
    while behind := [partition for partition, records in unread.items() if records]:
        partition = chance.choice(sorted(set(behind) - merge.full(3, 1000)))
        count = chance.randint(1, 4)
        merge.add(unread[partition][:count])
        del unread[partition][:count]
        taken += merge.take({partition for partition in behind if unread[partition]})
    return [(record.partition, record.offset) for record in taken]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 9)), min_size=1, max_size=4), st.integers(0, 99))
def test_the_oldest_head_goes_first_however_the_partitions_are_read(times, seed):
    expected, at = [], [0] * len(times)
    while heads := [(own[at[p]], p) for p, own in enumerate(times) if at[p] < len(own)]:
        _, p = min(heads)
        expected.append((p, at[p]))
        at[p] += 1
    assert merged(times, seed) == expected


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("spike", [0, 2])
def test_a_timestamp_far_in_the_future_does_not_hold_up_its_partition(spike, seed):
    times = [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]
    times[0][spike] = 1000 * DAY
    order = [place for place in merged(times, seed) if place != (0, spike)]
    assert [times[p][n] for p, n in order] == [t for t in range(10) if t != 2 * spike]


@pytest.mark.parametrize("error", [300_000, 1000 * DAY, -DAY])
@pytest.mark.parametrize("wrong", [range(10), range(300, 310), range(0, 590, 3)])
def test_nor_do_several_that_are_wrong_by_any_amount(wrong, error):
    times = [[4000 * n + 2000 * p for n in range(600)] for p in range(2)]
    stamps = [[time + error * (n in wrong) for n, time in enumerate(times[0])], times[1]]
    orders = [merged(stamps, seed) for seed in range(2)]
    assert orders[0] == orders[1]
    right = [times[p][n] for p, n in orders[0] if p or n not in wrong]
    assert right == sorted(right)


def test_a_record_waits_until_the_ends_have_been_looked_at_since_it_was_fetched():
    events, labels = places = TopicPartition("events", 0), TopicPartition("labels", 0)
    merge = Merge(dict.fromkeys(places, lambda r: r.timestamp))
    merge.add([Record(*events, 0, 10, None, None)])
    assert merge.take(to_mark=True) == []
    merge.mark()
    assert merge.take({labels}, to_mark=True) == []
    merge.add([Record(*labels, 0, 5, None, None), Record(*labels, 1, 15, None, None)])
    assert [record.timestamp for record in merge.take(to_mark=True)] == [5, 10]


def awaited(times_of_poll, caught_up=True):
    """How many partitions are, at each of the polls in 20 s. Only the first of two has records."""
    places = [TopicPartition("t", p) for p in range(2)]
    merge, counts = Merge(dict.fromkeys(places, lambda r: r.timestamp)), []
    backfill = Backfill(places, timeout=600, pause=5, patience=10)
    for poll in range(200):
        merge.add([Record(*places[0], 0, time, None, None) for time in times_of_poll(poll)])
        counts.append(len(waited_for := backfill.awaited(merge, caught_up, poll / 10)))
        merge.take(waited_for)
    return counts


def test_only_a_backfill_that_is_being_sent_makes_a_worker_wait_and_not_for_ever():
    chance = random.Random(0)

    def steady(poll):
        errors = chance.choices([0, 0, 0, DAY, -DAY, chance.uniform(-60_000, 0)], k=20)
        return [100 * poll + error for error in errors]

    def fast(poll):
        return range(poll * 6_000_000, (poll + 1) * 6_000_000, 60_000) if poll else ()

    assert set(awaited(steady)) == set(awaited(fast, caught_up=False)) == {0}
    assert awaited(fast)[1::60] == [2, 2, 1, 1]
    assert awaited(lambda poll: fast(poll) if poll < 10 else ())[1::40] == [2, 2, 0, 0, 0]


@pytest.mark.parametrize(("clock", "order"), [("event", "by time"), ("record", "by topic")])
def test_a_backfill_beside_a_running_worker_loses_no_label(app, clock, order):
    labels, start = f"{app.name}-labels", int(time.time()) - 50_000
    by_event = {"model": "filter", "time": "at", "clock": "event"} if clock == "event" else {}
    app.configure(CLICKS | by_event | {"label_topic": labels, "partitions": 2}, exact=False)
    sent = [(app.topic, {"id": n, "price": n % 7, "at": start + 60 * n}) for n in range(600)]
    sent += [(labels, {"id": n, "y": n % 2, "at": start + 60 * n + 5}) for n in range(600)]
    if order == "by time":
        sent.sort(key=lambda each: each[1]["at"])
    with app.running() as worker:
        wait_until(lambda: worker.status.is_ready)
        with app.producer(linger_ms=20) as producer:
            for count, (topic, message) in enumerate(sent):
                stamp = None if by_event else 1000 * message["at"]
                producer.send(topic, json.dumps(message).encode(), None, None, None, stamp)
                if count % 100 == 99:
                    time.sleep(0.05)
        letters = app.settings.dead_letters_topic
        wait_until(lambda: app.records(letters) or len(app.reports()) == 600)
    assert app.records(letters) == []


def history(count):
    """A second apart: events of four shops, each labelled five seconds on or never."""
    chance, start = random.Random(0), int(time.time()) - count - 100
    for n in range(count):
        at, price = start + n, chance.gauss(0, 1)
        yield at, {"id": n, "shop": n % 4, "price": price, "region": "north", "at": at}
        if chance.random() < 0.8:
            yield at + 5.5, {"id": n, "y": int(price > 0), "at": at + 5.5}


def scores(reports):
    ordered = sorted(reports, key=lambda report: (report["key"] or "", report["step"]))
    return [(report["key"], report["metrics"]["total"]["nll"]) for report in ordered]


@pytest.mark.parametrize(
    ("keys", "workers"),
    [
        ({}, 2),
        ({"key_field": "shop"}, 1),
        ({"key_field": "shop", "label_topic": True}, 2),
        ({"label_topic": True, "model": "filter", "time": "at", "clock": "event"}, 1),
    ],
)
def test_a_backlog_gives_the_scores_of_keeping_up(app, keys, workers):
    labels = f"{app.name}-labels" if "label_topic" in keys else app.topic
    stream = CLICKS | keys | ({"label_topic": labels} if "label_topic" in keys else {})
    stream |= {"default_label": 0}
    app.pacing = Pacing(max_records=1000)  # so that partitions have to pause
    app.configure(stream | {"partitions": 3}, exact=False)
    app.admin.ensure_topic(labels, 3 if labels == app.topic else 2)
    app.prepare()
    live, records = Driver(stream, partitions=3), []
    with app.producer(linger_ms=50) as producer:
        for at, message in sorted(history(3500), key=lambda item: item[0]):
            topic = labels if "y" in message else app.topic
            if "key_field" in keys and topic == app.topic:
                message["shop"] = message["id"] % 4
            partition = message["id"] % (3 if topic == app.topic else 2)
            stamp = None if "clock" in keys else int(1000 * at)
            producer.send(topic, json.dumps(message).encode(), None, None, partition, stamp)
            where = {"partition": partition, "topic": "s" if topic == app.topic else topic}
            records.append(live.record(message, time=stamp or 0, **where))
    expected = [output for output in live.poll(records) if output["type"] == "report"]
    assert len(expected) > 3400

    with app.running(until_idle=True) as first:
        if workers > 1:
            app.catch_up()
        first.outcome.result(90)
    assert scores(app.reports()) == scores(expected)
    assert app.records(app.settings.dead_letters_topic) == []
    assert sum(app.admin.first_offsets(app.partitions(labels)).values()) == 0


def test_neither_an_idle_partition_nor_an_open_transaction_holds_the_others_back(app):
    app.configure({"keyed": False, "partitions": 3}, partition_wait=600)
    app.prepare()
    with app.producer(transactional_id=f"{app.name}-up") as upstream, app.producer() as producer:
        upstream.init_transactions()
        upstream.begin_transaction()
        upstream.send(app.topic, b'{"x0": 1, "y": 1}', partition=2).get()
        producer.send(app.topic, b'{"x0": 1, "y": 1}', partition=1).get()
        with app.running():
            wait_until(lambda: len(app.reports()) == 1)
            upstream.commit_transaction()
            wait_until(lambda: len(app.reports()) == 2)


def test_the_wait_for_records_that_do_not_arrive_is_bounded(app, monkeypatch, caplog):
    app.configure({"keyed": False}, partition_wait=0.3)
    ends = Consumer.committed_ends
    unreachable = {TopicPartition(app.topic, 1): 10**6}
    monkeypatch.setattr(Consumer, "committed_ends", lambda *asked: ends(*asked) | unreachable)
    app.prepare()
    with app.producer() as producer:
        producer.send(app.topic, b'{"x0": 1, "y": 1}', partition=0)
    app.catch_up()
    assert len(app.reports()) == 1
    assert "partition 1, has records that do not arrive" in caplog.text


def test_a_label_topic_may_gain_partitions(app):
    labels = f"{app.name}-labels"
    stream = {"label_topic": labels, "label_timeout": 600, "partitions": 1, "start": "latest"}
    app.configure(CLICKS | stream, exact=False)
    with app.running() as worker:
        wait_until(lambda: worker.status.is_ready)
        with app.operator() as operator:
            operator.create_partitions({labels: 2})
        wait_until(lambda: len(app.partitions(labels)) == 2)
        with app.producer() as producer:
            producer.send(labels, b'{"id": 1, "y": 1}', partition=1)
            producer.send(app.topic, b'{"id": 1, "price": 1}')
        wait_until(lambda: len(app.reports()) == 1)
        assert sample(worker, "driftline_early_labels", stream="s") == 0
