"""`driftline dead-letters`, on a real broker."""

import json
import threading
import time
from contextlib import closing

import numpy as np

from processor.topics.transactions import abort_orphans, editor_id
from producers.records import Output, TopicPartition
from producers.transport import TransactionWriter
from tests.support.commands import wait_until


def redrive(app, *arguments):
    return app.command("dead-letters redrive", "--yes", *arguments).stderr


def test_each_is_sent_once_however_often_the_command_is_run_or_killed(app):
    app.configure({"report_every": 1000})
    assert "no such dead letters" in app.command("dead-letters list").stderr
    rows = np.random.default_rng(0).normal(size=(2100, 2)).tolist()
    sent = [("abc"[n % 3], [a, 0], y) for n, (a, y) in enumerate(rows)]
    app.post(*(({"x0": a, "x1": "none", "y": y}, key) for key, (a, _), y in sent))
    app.post(({"x0": 1, "x1": 1, "y": "\x1b[2J"}, "a"))
    app.catch_up()
    listed = app.command("dead-letters list", "--last", 3000).stdout
    assert [line.split() for line in listed.splitlines()[1:3]] == [
        ["s", "invalid_feature", "2,100", "0"],
        ["s", "invalid_label", "1", "0"],
    ]
    assert "\x1b" not in listed
    assert "Sent 0 message(s).\nLeft 2,100 as invalid_feature" in redrive(app)

    app.configure({"report_every": 1000, "missing": ["none"]})
    assert "Would send 2,100" in redrive(app, "--dry-run")
    app.killed_at_commit("dead-letters redrive", "--yes", after=1)
    assert "Sent 100 message(s); 2,000 had been sent before" in redrive(app)
    assert "Sent 0 message(s); 2,100 had" in redrive(app, "--again")
    app.catch_up()
    app.assert_stores_posterior_of(sent)
    lines = app.command("dead-letters list", "s", "--reason", "invalid_feature", "--json").stdout
    assert [json.loads(line)["redriven"] for line in lines.splitlines()] == [True] * 2100
    assert sum(app.ends(app.topic).values()) == 2101

    app.command("models unlearn", "s", "--where", "key=b", "--yes")
    app.assert_stores_posterior_of([each for each in sent if each[0] != "b"])


def test_one_that_workers_with_the_old_settings_refuse_anew_is_sent_only_on_request(app):
    app.post(({"x0": 1, "x1": "none", "y": 2}, "a"))
    old = app.catch_up() and app.settings
    app.configure({"missing": ["none"]})
    assert "Sent 1 " in redrive(app)
    app.catch_up(old)
    assert "Sent 0 " in redrive(app)
    assert "Sent 1 " in redrive(app, "--again")
    app.catch_up()
    (report,) = app.reports()
    assert (report["source"]["topic"], report["source"]["offset"]) == (app.topic, 0)


def test_what_was_redriven_is_kept_for_as_long_as_the_input_that_came_with_it(app):
    app.configure({"partitions": 1})
    app.post(({"x0": 1, "x1": 1, "y": 2}, "a"), ({"x0": 1, "x1": "none", "y": 2}, "a"))
    app.catch_up()
    app.configure({"partitions": 1, "missing": ["none"]})
    redrive(app)
    app.catch_up()
    assert len(app.records(topic := app.settings.repartition_topic("s"))) == 1
    app.admin.delete_records({TopicPartition(app.topic, 0): 1})
    app.catch_up()
    assert app.records(topic) == []


def test_an_events_label_goes_with_it_but_no_array_that_was_partly_learned(app):
    late = {"label_timeout": 600, "early_label_timeout": 1, "partitions": 1}
    app.configure(late)
    now, row = int(1000 * time.time()), {"x0": 1, "y": 1}
    labels = {"id": 1, "y": 9}, {"id": 2, "y": 9}, [row, {"id": 3, "y": 9}]
    app.post(*((each, "a", now) for each in ({"id": 1, "x0": 1, "x1": "none"}, *labels)))
    app.post((row, "a", now + 5000))
    app.catch_up()
    app.configure(late | {"missing": ["none"]})
    assert "Sent 2 " in redrive(app, "--reason", "invalid_feature")
    app.catch_up()
    assert [(each["id"], each["label"]) for each in app.reports()[-1]["late_labels"]] == [(1, 9)]
    assert (
        "Sent 1 message(s); 2 had been sent before, or barred.\nLeft 1 as orphan_label"
        in redrive(app)
    )


def test_a_rebalance_does_not_abort_it(app, monkeypatch):
    app.post(({"x0": 1, "x1": "none", "y": 2}, "a"))
    app.catch_up()
    app.configure({"missing": ["none"]}, transaction_timeout=120)
    commit = TransactionWriter.commit

    def commit_after_a_worker_has_joined(writer, consumed=None):
        if consumed is None:
            with app.running() as worker:
                wait_until(lambda: worker.status.is_ready)
        commit(writer, consumed)

    monkeypatch.setattr(TransactionWriter, "commit", commit_after_a_worker_has_joined)
    assert "Sent 1 " in redrive(app)
    app.catch_up()
    assert len(app.reports()) == 1


def test_nor_an_edit_that_is_about_to_commit_but_only_one_that_was_abandoned(app):
    app.prepare()
    topic, ids = app.settings.state_topic("s"), [editor_id(app.settings) for _ in range(2)]
    live, dead = (TransactionWriter(app.settings.kafka, each, 300) for each in ids)
    with closing(live), closing(dead):
        live.write([Output(topic, 0, b"live", b"")])
        dead.write([Output(topic, 0, b"dead", b"")])
        (committing := threading.Timer(0.5, live.commit)).start()
        abort_orphans(app.admin, app.settings)
        committing.join()
        wait_until(lambda: app.admin.open_transactions().isdisjoint(ids))
        assert [record.key for record in app.records(topic)] == [b"live"]
