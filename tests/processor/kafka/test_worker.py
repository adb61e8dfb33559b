import json
import time

import pytest

from processor.engine.route import forward
from processor.worker.pacing import Pacing
from producers.errors import DriftlineError
from producers.records import Record
from producers.transport import Admin
from tests.support.application import sample
from tests.support.commands import wait_until


def test_input_may_be_compressed_with_any_codec(app):
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        app.send(40, compression_type=codec)
    app.catch_up()
    app.assert_learned_once()


def test_forwarded_records_are_waited_for_and_then_deleted(app):
    app.configure({"keyed": False, "partitions": 3, "one_worker": False})
    app.prepare()
    with app.running() as one, app.running() as other:
        wait_until(lambda: {len(one.status.lag), len(other.status.lag)} == {2, 4})
        app.send(60)
        app.wait_for_reports()
    app.catch_up()
    assert [report["step"] for report in app.reports()] == list(range(1, 61))
    forwarded = app.ends(app.settings.repartition_topic("s"))
    assert sum(forwarded.values()) > 0
    assert app.admin.first_offsets(forwarded) == forwarded


def test_what_was_forwarded_before_a_takeover_goes_first(app):
    app.configure({"keyed": False})
    app.prepare()
    value, topic = b'{"x0": 1, "y": 1}', app.settings.repartition_topic("s")
    earlier = forward(Record("earlier", 1, 0, 2**42, None, value), None, topic, 0)
    with app.producer() as producer:
        producer.send(app.topic, value, partition=1)
        producer.send(topic, earlier.value, headers=earlier.headers, partition=0)
    app.catch_up()
    assert [report["source"]["topic"] for report in app.reports()] == ["earlier", app.topic]


def test_a_burst_of_timeouts_is_spread_over_transactions(app):
    app.pacing = Pacing(max_bytes=500_000)
    app.configure({"partitions": 1, "label_timeout": 10, "default_label": 0})
    app.prepare()
    events = json.dumps([{"id": number, "x0": 1} for number in range(3500)]).encode()
    with app.producer() as producer:
        producer.send(app.topic, events, b"a", timestamp_ms=int(1000 * (time.time() - 60)))
        producer.send(app.topic, b'{"x0": 1, "y": 1}', b"a")
    app.catch_up()
    assert [report["step"] for report in app.reports()] == list(range(1, 3502))
    # Each transaction ends in a marker, which takes an offset.
    assert sum(app.ends(app.settings.metrics_topic).values()) == 3501 + 4


def test_old_input_gives_output_that_retention_takes_for_new(app):
    app.admin.ensure_topic(app.topic, 2, configs={"retention.ms": "-1"})
    began = time.time() * 1000
    app.send(8, timestamp_ms=1000)
    app.catch_up()
    for topic in (app.settings.metrics_topic, app.settings.state_topic("s")):
        assert min(record.timestamp for record in app.records(topic)) >= began
    assert {report["timestamp"] for report in app.reports()} == {1000}


def test_aborted_input_is_not_learned_and_markers_are_no_lag(app):
    app.send(8)
    with app.producer(transactional_id=f"{app.name}-upstream") as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(app.topic, b'{"X": [[1, 2]], "y": [3]}', b"a").get()
        producer.abort_transaction()
    app.catch_up()
    app.assert_learned_once()


def test_the_largest_message_kafka_takes_is_forwarded_or_dead_lettered(app):
    app.configure({"keyed": False})
    app.prepare()
    padded = b'{"X": [[1, 2]], "y": [3]}'.ljust((1 << 20) - 100)
    with app.producer() as producer:
        for value in (padded, b"\xff" * len(padded)):
            producer.send(app.topic, value, partition=1).get()
    app.catch_up()
    assert len(app.reports() + app.records(app.settings.dead_letters_topic)) == 2


def test_a_large_model_fits_default_limits_and_makes_commits_rarer(app):
    app.pacing = Pacing(snapshot_bytes_per_second=1 << 20)
    app.configure({"features": 700, "keyed": False, "partitions": 1}, commit_interval=0)
    app.prepare()
    message = json.dumps({"X": [[1] * 700], "y": [1]}).encode()
    with app.running() as worker, app.producer() as producer:
        wait_until(lambda: worker.status.is_ready)
        for _ in range(10):
            producer.send(app.topic, message)
            time.sleep(0.1)
        wait_until(lambda: len(app.reports()) == 10)
        assert sample(worker, "driftline_snapshot_bytes_total") > 1 << 20
        assert sample(worker, "driftline_commit_seconds_count") <= 4
        producer.send(app.topic, message).get()
    app.catch_up()
    assert app.reports()[-1]["step"] == 11


def test_expired_group_offsets_change_nothing(app):
    app.send(10)
    app.catch_up()
    app.admin.delete_group(app.name)
    app.send(10)
    app.catch_up()
    app.assert_learned_once()


def test_a_rewound_group_learns_nothing_twice(app, caplog):
    app.send(10)
    app.catch_up()
    app.move_group_to(dict.fromkeys(app.partitions(app.topic), 0))
    app.catch_up()
    app.assert_learned_once()
    assert "moved back" in caplog.text


def test_streams_of_one_topic_each_keep_their_own_place(app):
    for streams in ({"s": {}}, {"s": {}, "t": {}}, {"t": {}}, {"s": {}, "t": {}}):
        app.configure(streams=streams)
        app.send(10)
        app.catch_up()
    app.assert_learned_once("s")
    app.assert_learned_once("t")


def test_a_named_worker_that_returns_with_a_new_stream_is_given_it(app, monkeypatch):
    app.configure(worker_name="a", session_timeout=300)
    app.send(10)
    with monkeypatch.context() as killed:
        killed.setattr(Admin, "remove_member", lambda *_: None)
        app.catch_up()
    app.configure(streams={"s": {}, "t": {}}, worker_name="a", session_timeout=300)
    app.catch_up()
    app.assert_learned_once("t")


def test_more_input_partitions_are_refused_while_running_and_at_the_start(app):
    with app.running() as worker:
        wait_until(lambda: worker.status.is_ready)
        app.grow_input_to(3)
        assert "has 3 partition(s)" in str(worker.outcome.exception(60))
        worker.outcome = None
    with pytest.raises(DriftlineError, match=r"has 3 partition.*models migrate"):
        app.catch_up()


def test_a_state_topic_that_would_expire_is_refused(app):
    app.admin.ensure_topic(app.settings.state_topic("s"), 2)
    with pytest.raises(DriftlineError, match=r"Set cleanup\.policy=compact"):
        app.catch_up()


def test_a_new_q_keeps_the_models_and_a_new_shape_is_refused(app):
    app.send(3, keys="a")
    app.catch_up()
    app.configure({"q": 0.1})
    app.send(1, keys="a")
    app.catch_up()
    assert app.reports()[-1]["step"] == 4
    app.configure({"features": 3})
    with pytest.raises(DriftlineError, match="models reset"):
        app.catch_up()


def test_settings_that_the_engine_refuses_leave_no_topic(app):
    app.configure({"hidden": [400, 400], "rank": 500})
    with pytest.raises(DriftlineError, match="one model would take"):
        app.catch_up()
    assert not [topic for topic in app.admin.topics() if topic.startswith(app.name)]


def test_a_timeout_that_the_broker_refuses_is_an_error_and_no_endless_retry(app):
    app.configure(transaction_timeout=100_000)
    with pytest.raises(DriftlineError, match="Lower `transaction_timeout`"):
        app.catch_up()


def test_held_and_defaulted_labels_name_their_sources(app):
    app.configure({"label_timeout": 10, "learn_after": 5, "default_label": 0, "partitions": 1})
    app.prepare()
    now, event = int(time.time() * 1000), {"x0": 1, "x1": 2}
    messages = [event | {"id": "a"}, event | {"id": "b"}, {"id": "a", "y": 1}, event]
    with app.producer() as producer:
        for message, age in zip(messages, (20_000, 19_000, 18_000, 0), strict=True):
            producer.send(app.topic, json.dumps(message).encode(), b"a", timestamp_ms=now - age)
    app.catch_up()
    places = {(report["source"]["offset"], report["timestamp"]) for report in app.reports()}
    assert places == {(2, now - 18_000), (1, now - 19_000)}
