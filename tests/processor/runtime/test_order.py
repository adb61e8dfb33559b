"""A backlog gives what keeping up gives: partitions and topics advance together in time."""

import json
import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processor.runtime.merge import Merge
from processor.runtime.pacing import Pacing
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
