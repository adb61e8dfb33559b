"""Each fault of kafka-python that the transport defends against, provoked on a real broker."""

import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from kafka.producer import sender

from processor.worker import partitions
from processor.worker.pacing import Timeouts
from processor.worker.status import Phase
from producers.errors import DriftlineError, TransportError
from producers.records import GroupOffset, Output, TopicPartition
from producers.transport import Consumer, GroupConsumer, TransactionWriter, internals
from tests.support.application import sample
from tests.support.commands import wait_until

pytestmark = pytest.mark.kafka


def record(topic, value=b"value", key=b"key"):
    return Output(topic, 0, key, value)


def writer_of(app, name="a"):
    return closing(app.writer(name))


def member_of(app, group=None, max_poll_interval=300):
    return GroupConsumer(
        app.admin,
        app.prepare().companions,
        undivided=[],
        facts={},
        partitions=2,
        group=group or app.name,
        client_id=f"{app.name}:a",
        instance_id=None,
        session_timeout=6,
        max_poll_interval=max_poll_interval,
    )


def test_one_failed_batch_fails_the_whole_transaction(app):
    small = f"{app.name}-small"
    app.admin.ensure_topic(app.topic)
    app.admin.ensure_topic(small, configs={"max.message.bytes": "200"})
    with writer_of(app) as writer, pytest.raises(TransportError):
        writer.write([record(app.topic), record(small, b"x" * 1000)])
    assert app.records(app.topic) == []


def test_a_transaction_that_timed_out_does_not_pass_for_committed(own_app):
    app = own_app
    app.configure(transaction_timeout=1)
    app.admin.ensure_topic(app.topic, 2)

    def stall(*arguments):
        future = send(*arguments)
        writer._producer.flush()
        wait_until(lambda: app.ends(app.topic)[app.topic, 0] >= 2)  # The broker's abort marker.
        return future

    with writer_of(app) as writer:
        send, writer._producer.send = writer._producer.send, stall
        with pytest.raises(TransportError):
            writer.write([record(app.topic), record(app.topic, b"too late")])
    assert app.records(app.topic) == []


@pytest.mark.parametrize("took_effect", [False, True])
def test_after_a_failed_commit_a_new_producer_goes_on_from_kafka(app, monkeypatch, took_effect):
    commit, writers = TransactionWriter.commit, []

    def fail_once(writer, consumed):
        writers.append(writer)
        if len(writers) != 2:  # The first holds no input.
            return commit(writer, consumed)
        if took_effect:
            commit(writer, consumed)
        else:
            writer._send_offsets(*consumed)
        raise TransportError("KafkaTimeoutError")

    monkeypatch.setattr(TransactionWriter, "commit", fail_once)
    app.send(30)
    assert sample(app.catch_up(), "driftline_failures_total") == 1
    assert writers[2] is not writers[1]
    app.assert_learned_once()


def test_a_member_past_its_poll_interval_cannot_commit(app):
    with closing(member_of(app, max_poll_interval=1)) as member, writer_of(app) as writer:
        assignment = member.join(lambda: None, 60)
        wait_until(lambda: member._client.group_metadata().generation_id == -1)
        assert not member.holds(assignment)
        writer.write([record(app.settings.metrics_topic)])
        with pytest.raises(TransportError, match="CommitFailed"):
            writer.commit((assignment, {TopicPartition(app.topic, 0): GroupOffset(0, "")}))
    assert app.records(app.settings.metrics_topic) == []


def test_records_polled_before_a_rebalance_are_read_again_after_it(app):
    app.configure(commit_interval=600)
    with app.running() as first:
        wait_until(lambda: first.status.phase is Phase.RUNNING)
        app.send(40)
        time.sleep(0.5)  # It polls them, and keeps them for a commit that is far off.
        with app.running() as second:
            wait_until(lambda: second.status.phase is Phase.RUNNING)
    app.configure()
    app.catch_up()
    app.assert_learned_once()


def test_the_empty_batch_that_compaction_leaves_of_an_abort_is_passed(own_app, monkeypatch):
    app = own_app
    eager = {"segment.ms": "50", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0"}
    app.admin.ensure_topic(app.topic, 1, configs=eager | {"cleanup.policy": "compact"})
    with writer_of(app) as fenced:
        fenced.write([record(app.topic, b"aborted")])
        with writer_of(app):
            pass
    guarded, met = internals._MendedRecords._is_wanted, []

    def watching(fetched, batch):
        met.append(batch.is_control_batch and batch.records_count == 0)
        return guarded(fetched, batch)

    def roll_and_read():
        producer.send(app.topic, b"kept", b"key").get()
        assert {each.value for each in app.records(app.topic)} == {b"kept"}
        return any(met)

    monkeypatch.setattr(internals._MendedRecords, "_is_wanted", watching)
    with app.producer() as producer:
        wait_until(roll_and_read)


def test_a_fetch_for_an_idle_partition_does_not_hold_up_a_busy_one(app):
    app.admin.ensure_topic(app.topic, 2)
    options = {"fetch_max_wait_ms": 12_000}
    reader = Consumer(app.settings.kafka, **options)
    with app.producer() as producer, closing(reader):
        for _ in range(2):
            producer.send(app.topic, b"value", partition=0).get(30)
        busy, idle = app.partitions(app.topic)
        reader.assign({busy: 0, idle: 0})
        reader.pause(idle)
        wait_until(lambda: reader.poll(0.1, most=1))
        reader.resume_at({idle: 0})
        assert reader.poll(6, most=1)  # from the first fetch, which it has yet to put away
        producer.send(app.topic, b"value", partition=0).get(30)
        assert reader.poll(6, most=1)


def test_a_slow_join_is_waited_for_and_an_endless_one_is_given_up(app):
    with closing(member_of(app)) as dawdler, closing(member_of(app)) as joiner:
        earlier = dawdler.join(lambda: None, 60)
        with pytest.raises(TransportError, match="did not settle"):
            joiner.join(lambda: None, 1)
        assignment = joiner.join(dawdler.keep_alive, 60)
        assert 0 < len(assignment.partitions) < len(earlier.partitions)


def test_a_join_that_finishes_between_two_polls_is_not_made_again(app):
    with closing(member_of(app)) as first, closing(member_of(app)) as second:
        earlier = first.join(lambda: None, 60)
        second.keep_alive()
        wait_until(lambda: len(app.members()) == 2 and first._client._coordinator.need_rejoin())
        wait_until(lambda: not first.poll(0) and not first.holds(earlier))
        wait_until(lambda: all(member.claim for member in app.members()))
        assert first.join(second.keep_alive, 60).generation == earlier.generation + 1


def test_transactions_do_not_sleep_long_on_concurrent_transactions(app, monkeypatch):
    """The broker has the next transaction wait until it has written the markers of the last."""
    sleeps = []

    def sleep(seconds):
        sleeps.append(seconds)
        time.sleep(seconds)

    def was_told_to_wait():
        for _ in range(10):
            writer.write([record(app.topic)])
            writer.commit()
        return sleeps

    app.admin.ensure_topic(app.topic)
    with writer_of(app) as writer:
        monkeypatch.setattr(sender, "time", SimpleNamespace(**vars(time) | {"sleep": sleep}))
        wait_until(was_told_to_wait)
    assert max(sleeps) <= 0.01


def test_an_undecodable_record_stops_the_worker_with_its_place_and_the_way_out(app):
    class NotUtf8(str):
        def encode(self, *_):
            return b"\xff\xfe"

    app.configure({"partitions": 1})
    app.send(3)
    with app.producer(linger_ms=10_000) as producer:
        producer.send(app.topic, b"{}", b"a", headers=[(NotUtf8("ab"), b"")])
        producer.send(app.topic, b"in the same batch", b"a")
    with pytest.raises(DriftlineError, match=f"'{app.topic}', partition 0, at offset 3.*offset 5"):
        app.catch_up()
    app.move_group_to({TopicPartition(app.topic, 0): 5})
    app.send(3)
    app.catch_up()
    app.assert_learned_once()


def test_a_restore_may_outlast_the_poll_interval(app, monkeypatch):
    app.send(10)
    app.catch_up()
    read_state, attempts = partitions.read_between, []

    def slowly(*arguments):
        attempts.append(arguments)
        for _ in range(40):
            time.sleep(0.1)
            yield []
        yield from read_state(*arguments)

    monkeypatch.setattr(partitions, "read_between", slowly)
    app.timeouts = Timeouts(max_poll_interval=2)
    app.send(10)
    app.catch_up()
    assert len(attempts) == 1
    app.assert_learned_once()


def test_an_outage_hangs_nothing_and_is_waited_out(own_app, own_broker, caplog):
    """One test for all of it, because a broker is slow to restart."""
    app = own_app
    caplog.set_level("INFO", "processor")
    app.send(10)
    app.admin.ensure_topic(other := f"{app.name}-other")
    with app.running() as worker:
        app.wait_for_reports()
        app.configure(transaction_timeout=2)
        consumer = member_of(app, group=other)
        with writer_of(app, "unsent") as unsent, writer_of(app, "uncommitted") as uncommitted:
            unsent.write([record(other)])
            unsent.commit()
            uncommitted.write([record(other, b"uncommitted")])
            own_broker.stop(abruptly=True)
            with pytest.raises(TransportError, match="KafkaTimeout"):
                uncommitted.commit()
            with pytest.raises(TransportError):
                unsent.write([record(other)])
        consumer.close()
        senders = {unsent._producer._sender, uncommitted._producer._sender}
        wait_until(lambda: not senders & set(threading.enumerate()))
        wait_until(lambda: "Waiting for Kafka" in caplog.text and not worker.status.is_ready)
        own_broker.start()
        app.reconnect()
        app.send(10)
        app.wait_for_reports()
        wait_until(lambda: worker.status.is_ready)
    app.assert_learned_once()
    assert "Kafka is back" in caplog.text
