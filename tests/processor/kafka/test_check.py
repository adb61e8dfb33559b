"""`driftline check`, against the real broker. Permissions are in test_security.py."""

import json
import sys

from typer.testing import CliRunner

from processor.admin.check import check
from processor.cli import app as commands
from processor.http.server import free_port
from tests.processor.codecs.test_connect import INSERTED
from tests.support.commands import wait_until


def found(app, level):
    sections = check(app.settings)
    return [text for _, findings in sections for each, text in findings if each == level]


def assert_each_once(texts, *parts):
    assert [sum(part in text for text in texts) for part in parts] == [1] * len(parts), texts
    assert len(texts) == len(parts), texts


def test_a_new_application_passes_and_nothing_is_made(app, monkeypatch):
    monkeypatch.setattr(sys.modules["processor.cli.check"], "configure_logging", lambda: None)
    done = CliRunner().invoke(commands, ["check", str(app.config)])
    assert (done.exit_code, done.output.count("a worker will create it")) == (0, 6), done.output
    assert not [topic for topic in app.admin.topics() if topic.startswith(app.name)]
    with app.operator() as operator:
        assert app.name not in str([operator.list_groups(), operator.list_transactions()])

    app.configure(**{"kafka.replication_factor": 9})
    done = CliRunner().invoke(commands, ["check", str(app.config)])
    assert (done.exit_code, done.output.count("cannot create the topic")) == (2, 6), done.output


def test_every_fault_of_the_topics_and_timeouts_is_told_at_once(app):
    app.configure(session_timeout=0.5, transaction_timeout=1000)
    settings, small = app.settings, {"max.message.bytes": "1000"}
    app.admin.ensure_topic(app.topic, 2)
    app.admin.ensure_topic(settings.state_topic("s"), 3)
    app.admin.ensure_topic(settings.metrics_topic, 1, small)
    app.admin.ensure_topic(settings.state_topic("gone"), 1)
    faults = "Set cleanup.policy=compact", "keeps its models in 3", "max.message.bytes=1000"
    assert_each_once(found(app, "fault"), *faults, "min.session.timeout.ms", "Set it to 900")
    assert_each_once(found(app, "warning"), "no stream 'gone'")


def test_it_warns_of_a_state_dir_that_cannot_be_made(app, tmp_path):
    (tmp_path / "file").touch()
    app.configure(state_dir=str(tmp_path / "file" / "state"))
    assert_each_once(found(app, "warning"), f"cannot write in {tmp_path / 'file'};")
    app.configure(state_dir=str(tmp_path / "new" / "state"))
    assert found(app, "warning") == []
    assert not (tmp_path / "new").exists()


def test_it_names_a_changed_shape_and_leaves_a_worker_alone(app, monkeypatch):
    app.configure(worker_name="w")
    app.send(8)
    with app.running() as worker:
        app.wait_for_reports()
        wait_until(lambda: worker.status.is_ready)
        assert "the settings fit the 8 stored models" in found(app, "ok")
        assert not [text for text in found(app, "warning") if "worker_name" in text]
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr("processor.admin.check.cluster._is_local", lambda _: False)
            assert any("127.0.0.1 runs 'w'" in text for text in found(app, "warning"))
        app.configure({"intercept": True}, worker_name="w")
        assert_each_once(
            found(app, "fault"), "the running worker", "learned with intercept = false"
        )
        app.send(8)
        app.wait_for_reports()
        assert worker.status.registry.get_sample_value("driftline_failures_total") == 0


def test_it_says_how_the_latest_records_would_be_read(app):
    labels = f"{app.name}-labels"
    app.configure({"features": ["size", "price"], "label_topic": labels, "label_timeout": 60})
    app.prepare()
    with app.producer() as producer:
        for number in range(3):
            event = {"id": number, "size": 1, "prize": 2}
            producer.send(app.topic, json.dumps(event).encode(), b"k")
            producer.send(labels, json.dumps({"after": {"id": number, "y": 1}}).encode())
        producer.send(app.topic, b"{", b"k")
    assert_each_once(found(app, "fault"), 'label_root = "after"')
    assert_each_once(found(app, "warning"), "(invalid_json)", "'price'. Did you mean 'prize'?")


def test_it_names_a_default_that_connect_may_write_for_a_null_label(app):
    app.configure({"root": "payload.after", "target": "minutes", "features": ["price", "share"]})
    app.prepare()
    with app.producer() as producer:
        producer.send(app.topic, INSERTED, b"k")
    assert_each_once(found(app, "warning"), "replace.null.with.default=false")


def test_an_absent_registry_and_an_absent_broker_are_both_named(app):
    address = f"127.0.0.1:{free_port()}"
    keys = {"kafka.bootstrap_servers": address, "kafka.connect_timeout": 0.3}
    app.configure(**keys | {"schema_registry.url": f"http://{address}"})
    assert_each_once(found(app, "fault"), "schema registry at", "nothing listens there")
