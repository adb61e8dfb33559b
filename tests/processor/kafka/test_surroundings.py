"""Workers that disagree, topics that change or are refused, and work that takes too long."""

import threading
import time

import pytest

from processor.engine.stream import Stream
from processor.topics import topology
from processor.worker.pacing import Pacing, Timeouts
from processor.worker.status import Phase
from producers.errors import DriftlineError, TransportError
from producers.records import Output
from producers.transport import Admin, TransactionWriter, internals
from tests.support.application import sample
from tests.support.commands import wait_until


@pytest.mark.parametrize("key", ["topic", "intercept"])
def test_a_worker_that_disagrees_with_its_group_refuses_and_names_the_setting(app, key):
    app.send(8)
    with app.running() as first:
        app.wait_for_reports()
        app.configure({key: {"topic": f"{app.name}-other", "intercept": True}[key]})
        with pytest.raises(DriftlineError, match=rf"worker '{first.id}' has streams\.s\.{key} = "):
            app.catch_up()
        app.configure({"report_every": 1, "max_models": 50})  # Such keys may differ.
        app.send(8)
        app.catch_up()
    app.assert_learned_once()


def remake(app, topic):
    old = app.admin.describe_topics([topic])[topic]
    app.admin.delete_topics([topic])
    wait_until(lambda: app.admin.describe_topics([topic]).get(topic) != old)


@pytest.mark.parametrize("count", [3, 30])
def test_a_topic_made_anew_is_read_from_its_start_however_long_it_is(app, count, caplog):
    app.configure({"partitions": 1})
    app.send(10)
    app.catch_up()
    remake(app, app.topic)
    app.send(count)
    app.catch_up()
    app.assert_learned_once()
    assert "made anew" in caplog.text


def test_and_so_it_is_under_a_running_worker(app):
    app.configure({"partitions": 1})
    app.send(3)
    with app.running():
        app.wait_for_reports()
        remake(app, app.topic)
        app.send(30)
        app.wait_for_reports()
    app.assert_learned_once()


def test_state_that_was_copied_with_its_input_goes_on_from_its_offsets(app, monkeypatch):
    app.send(10)
    app.catch_up()
    monkeypatch.setattr(internals.MendedConsumer, "topic_id", lambda *_: None)
    describe = Admin.describe_topics

    def elsewhere(*asked):
        return {name: t._replace(id=f"new {t.id}") for name, t in describe(*asked).items()}

    monkeypatch.setattr(Admin, "describe_topics", elsewhere)
    app.send(10)
    app.catch_up()
    app.assert_learned_once()


def test_a_stream_that_left_the_settings_is_mentioned(app, caplog):
    app.configure(streams={"s": {}, "old": {}})
    app.prepare()
    for topic in ("eu.dead-letters", "eu.sales.state"):  # another application's
        app.admin.ensure_topic(f"{app.name}.{topic}")
    app.configure()
    app.catch_up()
    (said,) = [message for message in caplog.messages if "still stored" in message]
    assert f"'{app.name}.old.state'" in said


@pytest.mark.parametrize(
    ("refused", "kept", "value"),
    [("segment.bytes", "segment.ms", "300000"), ("segment.ms", "segment.bytes", "52428800")],
)
def test_only_the_segment_limit_that_is_refused_is_done_without(
    app, monkeypatch, caplog, refused, kept, value
):
    caplog.set_level("INFO", "producers")
    monkeypatch.setitem(topology._SMALL_SEGMENTS, refused, "-5")
    app.prepare()
    configs = app.admin.topic_configs(state := app.settings.state_topic("s"))
    assert (configs["cleanup.policy"], configs[kept]) == ("compact", value)
    assert f"Created '{state}' without {refused}" in caplog.text


def test_a_topic_that_the_cluster_refuses_can_be_made_by_hand(app):
    app.admin.ensure_topic(app.topic, 2)
    app.configure(**{"kafka.replication_factor": 9})
    command = f"--create --topic {app.name}.s.state --partitions 2 --config cleanup.policy=compact$"
    with pytest.raises(DriftlineError, match=command):
        app.catch_up()


def test_a_broker_too_old_for_the_transactions_is_named(app, monkeypatch):
    monkeypatch.setattr(internals.MendedAdmin, "newest_version", lambda *_: 2)  # as Kafka 2.4 says
    with pytest.raises(DriftlineError, match=r"too old .* Kafka 2\.5 or later"):
        app.catch_up()


def test_a_failed_write_names_its_topic(app):
    app.admin.ensure_topic(app.topic, configs={"max.message.bytes": "200"})
    writer = app.writer()
    with pytest.raises(TransportError, match=f"topic '{app.topic}', partition 0"):
        writer.write([Output(app.topic, 0, None, b"x" * 1000)])
    writer.close()


@pytest.fixture
def slow_stream(app, monkeypatch):
    """Beside "s", a stream whose first message takes until the event that this gives is set."""
    app.configure(streams={"s": {}, "slow": {"topic": f"{app.name}-slow", "partitions": 1}})
    app.pacing = Pacing(work=0.1, overtime=0.1, slow_cycle=0.1)
    app.prepare()
    process, may_finish = Stream.process, threading.Event()

    def slowly(stream, records):
        outputs = process(stream, records)
        if stream.name == "slow" and records:
            may_finish.wait(60)
        return outputs

    monkeypatch.setattr(Stream, "process", slowly)
    with app.producer() as producer:
        producer.send(f"{app.name}-slow", b'{"x0": 1, "y": 1}', b"a")
    yield may_finish
    may_finish.set()


def test_a_slow_message_holds_up_no_other_topic_and_outlasts_the_poll_interval(
    app, slow_stream, caplog
):
    app.timeouts = Timeouts(max_poll_interval=1.5)
    with app.running() as worker:
        wait_until(lambda: f"1 message(s) from topic '{app.name}-slow', partition 0" in caplog.text)
        app.send(8)
        app.wait_for_reports()
        time.sleep(2)
        assert app.reports("slow") == []
        slow_stream.set()
        wait_until(lambda: app.reports("slow"))
    assert sample(worker, "driftline_restore_seconds_count") == 1
    assert [report["step"] for report in app.reports("slow")] == [1]


def test_a_rebalance_during_a_slow_message_neither_loses_nor_doubles_it(app, slow_stream, caplog):
    with app.running():
        wait_until(lambda: "has spent" in caplog.text)
        with app.running() as second:
            wait_until(lambda: second.status.phase is Phase.RUNNING)
            slow_stream.set()
            app.send(8)
            wait_until(lambda: app.reports("slow"))
    app.catch_up()
    assert [report["step"] for report in app.reports("slow")] == [1]
    app.assert_learned_once()


def test_a_transaction_too_large_for_its_timeout_gets_a_longer_one(own_app, monkeypatch, caplog):
    app, commit = own_app, TransactionWriter.commit
    app.configure(transaction_timeout=1)
    app.pacing = Pacing(slowest_link=1000)

    def over_a_slow_link(writer, consumed):
        if sum(each.offset for each in consumed[1].values()):
            time.sleep(1.6)
        commit(writer, consumed)

    monkeypatch.setattr(TransactionWriter, "commit", over_a_slow_link)
    app.send(8)
    app.catch_up()
    app.assert_learned_once()
    assert "Allowing 2 s" in caplog.text
