"""`driftline models`, on a real broker."""

import json
import time

import numpy as np
import pytest

import driftline
from processor.admin.stored_models import StoredModels
from producers.errors import DriftlineError
from tests.support.commands import wait_until


def models(app, command, *arguments):
    return app.command(f"models {command}", *arguments).stdout


def steps(app):
    listed = map(json.loads, models(app, "list", "--json").splitlines())
    return {each["key"]: each["step"] for each in listed}


def learn(app, count, keys):
    app.send(count, keys)
    app.catch_up()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "models.safetensors"


def test_list_show_and_export_agree_with_the_reports_of_a_running_worker(app, file):
    app.send(6, ["a", "b\x1b[2J"])
    with app.running():
        app.wait_for_reports()
        table = models(app, "list").splitlines()
        shown = json.loads(models(app, "show", "s", "--key=a"))
        models(app, "export", "s", file)
    assert [line.split()[:3] for line in table[1:]] == [["s", "a", "3"], ["s", r"b\x1b[2J", "3"]]
    last = [report for report in app.reports() if report["key"] == "a"][-1]
    np.testing.assert_allclose(shown["posterior"]["mean"], last["posterior"]["mean"])
    [prediction] = driftline.load_model(file, "a").predict({"X": [[1, 1]]})
    assert prediction["mean"] == pytest.approx(sum(last["posterior"]["mean"]))


def test_looking_at_nothing_says_so_and_creates_nothing(app, file):
    assert models(app, "list") == ""
    models(app, "reset", "s")
    for arguments, message in [
        (["export", "s", file], "no stored model yet"),
        (["show", "s"], "choose one with --key"),
        (["show", "s", "--key=z"], "no model for the key 'z'"),
        (["reset", "s", "--key=z"], "no model for the key 'z'"),
        (["reset", "t"], "no stream 't'"),
    ]:
        with pytest.raises(DriftlineError, match=message):
            models(app, *arguments)
    assert app.admin.partition_counts([app.topic, app.settings.state_topic("s")]) == {}


def test_import_rolls_back_and_reset_discards_but_neither_moves_the_offsets(app, file):
    learn(app, 4, "ab")
    models(app, "export", "s", file)
    learn(app, 3, "abc")
    models(app, "import", "s", file, "--key=a")
    assert steps(app) == {"a": 2, "b": 3, "c": 1}
    models(app, "import", "s", file, "--replace")
    assert steps(app) == {"a": 2, "b": 2}
    models(app, "reset", "s", "--key=b")
    learn(app, 2, "ab")
    assert steps(app) == {"a": 3, "b": 1}
    models(app, "reset", "s")
    app.admin.delete_group(app.name)  # So that only the stored offsets are left to go by.
    learn(app, 1, "b")
    assert steps(app) == {"b": 1}
    assert len(app.reports()) == len(app.sent)


def test_a_reset_starts_the_clocks_afresh(app):
    app.configure({"partitions": 1, "idle_timeout": 10})
    learn(app, 1, "a")
    models(app, "reset", "s")
    an_hour_ago = int(1000 * (time.time() - 3600))
    app.send(1, "b", timestamp_ms=an_hour_ago)
    app.send(1, "c", timestamp_ms=an_hour_ago + 11_000)
    app.catch_up()
    assert steps(app) == {"c": 1}


def test_a_migration_is_all_or_nothing_and_keeps_waiting_events(app):
    app.configure({"label_timeout": 600})
    learn(app, 16, "abcdefgh")
    app.post(*(({"id": 1, "x0": 1, "x1": 2}, key) for key in "abcdefgh"))
    app.catch_up()
    app.grow_input_to(3)
    app.configure({"label_timeout": 600, "features": ["x0", "x1", "new"], "partitions": 3})
    with pytest.raises(DriftlineError, match="models migrate"):
        app.catch_up()
    before = models(app, "list", "--json")
    plan = models(app, "migrate", "s", "--dry-run")
    assert "8 model(s) and 8 waiting event(s)" in plan
    assert "add the number 'new'\n- go from 2 partition(s) to 3" in plan

    app.killed_at_commit("models migrate", "s")
    assert models(app, "list", "--json") == before
    assert models(app, "migrate", "s", "--yes") == plan
    assert "already fits" in app.command("models migrate", "s").stderr
    app.post(*(({"id": 1, "y": 3}, key) for key in "abcdefgh"))
    app.sent += [(key, [1, 2], 3) for key in "abcdefgh"]
    app.catch_up()
    app.assert_learned_once(added=1)
    assert steps(app) == dict.fromkeys("abcdefgh", 3)


def test_an_unreadable_snapshot_stops_the_worker_until_it_is_reset(app):
    app.configure({"partitions": 1})
    learn(app, 2, "ab")
    with app.producer() as producer:
        producer.send(app.settings.state_topic("s"), b"garbage", b"model/a")
    with pytest.raises(DriftlineError, match=r"model/a.*models reset"):
        app.catch_up()
    models(app, "reset", "s", "--key=a")
    learn(app, 2, "ab")
    assert steps(app) == {"a": 1, "b": 2}


def test_a_file_of_another_shape_is_refused_and_a_reset_allows_the_new_shape(app, file):
    learn(app, 2, "ab")
    models(app, "export", "s", file)
    app.configure({"intercept": True})
    with pytest.raises(DriftlineError, match="does not fit"):
        models(app, "import", "s", file, "--replace")
    assert steps(app) == {"a": 1, "b": 1}
    models(app, "reset", "s")
    learn(app, 1, "a")
    assert steps(app) == {"a": 1}


def test_no_edit_races_a_worker(app, file, monkeypatch):
    learn(app, 2, "ab")
    models(app, "export", "s", file)
    with app.running() as worker:
        wait_until(lambda: worker.status.is_ready)
        for arguments in (["reset", "s"], ["import", "s", file]):
            with pytest.raises(DriftlineError, match="1 running worker"):
                models(app, *arguments)

    commit_edit = StoredModels.commit_edit

    def after_a_worker_came_and_went(*arguments):
        learn(app, 1, "c")
        commit_edit(*arguments)

    monkeypatch.setattr(StoredModels, "commit_edit", after_a_worker_came_and_went)
    with pytest.raises(DriftlineError, match="changed meanwhile"):
        models(app, "reset", "s")
    assert steps(app) == {"a": 1, "b": 1, "c": 1}
