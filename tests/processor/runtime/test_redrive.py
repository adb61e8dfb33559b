"""`driftline dead-letters`, on a real broker."""

import json

import numpy as np


def redrive(app, *arguments):
    return app.command("dead-letters redrive", "--yes", *arguments).stderr


def test_each_is_sent_once_however_often_the_command_is_run_or_killed(app):
    app.configure({"report_every": 1000, "checkpoint_every": 3600})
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

    app.configure({"report_every": 1000, "checkpoint_every": 3600, "missing": ["none"]})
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
