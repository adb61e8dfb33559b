"""A worker's and a server's folders are only caches of the state topic."""

import logging
import shutil

import pytest

from processor.serving.endpoints import following
from processor.serving.replica import Replica
from processor.store.store import Store
from processor.worker import partitions
from producers.errors import DriftlineError
from tests.support.commands import wait_until


@pytest.fixture
def folder(app, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    app.configure({"partitions": 1, "idle_timeout": 3600}, state_dir=str(tmp_path / "state"))
    app.send(8)
    app.catch_up()
    return app.settings.state_folder("s")


def go_on(app, caplog):
    """Says how many records the restore read."""
    caplog.clear()
    app.send(8)
    app.catch_up()
    app.assert_learned_once()
    return next(each.args[1] for each in caplog.records if each.msg.startswith("Restored"))


def test_a_restart_reads_only_what_its_folder_lacks(app, folder, tmp_path, caplog):
    shutil.copytree(folder, tmp_path / "earlier")
    assert go_on(app, caplog) == 0
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "earlier", folder)
    behind = go_on(app, caplog)
    shutil.rmtree(folder)
    assert 8 < behind < go_on(app, caplog) / 2


def test_a_failure_between_kafkas_commit_and_the_stores_loses_nothing(
    app, folder, caplog, monkeypatch
):
    commit = Store.commit

    def commit_until_something_is_learned(store, *arguments):
        if not app.reports()[8:]:
            return commit(store, *arguments)
        raise DriftlineError("the disk is full")

    app.send(8)
    with monkeypatch.context() as patch, pytest.raises(DriftlineError, match="disk is full"):  # noqa: PT012
        patch.setattr(Store, "commit", commit_until_something_is_learned)
        app.catch_up()
    assert go_on(app, caplog) > 0


def test_a_deletion_that_compaction_has_hidden_is_noticed(app, folder, caplog, monkeypatch):
    app.command("models reset", "s", "--key=a")
    app.sent = [each for each in app.sent if each[0] != "a"]
    read, passes = partitions.read_between, []

    def compacted(*arguments):
        passes.append(arguments)
        return ([r for r in records if r.key != b"model/a"] for records in read(*arguments))

    monkeypatch.setattr(partitions, "read_between", compacted)
    app.send(1, "a")
    app.catch_up()
    assert (len(passes), app.reports()[-1]["step"]) == (2, 1)


def test_damage_that_shows_only_at_work_leads_to_a_restore(app, folder, caplog):
    for file in folder.glob("*/*.blob"):
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 0xFF
        file.write_bytes(data)
    go_on(app, caplog)
    assert "is damaged" in caplog.text


def test_a_server_goes_on_from_its_folder(app, folder, monkeypatch):
    taken, take = [], Replica.take
    monkeypatch.setattr(Replica, "take", lambda own, some: taken.extend(some) or take(own, some))
    for step in (1, 2):
        with following(app.settings) as (endpoints, _):
            replica, freshness, _ = endpoints["s"]
            wait_until(lambda: freshness.trouble is None)  # noqa: B023
            assert (replica.count, replica.model("a").summary()["step"]) == (8, step)
        app.send(1, "a")
        app.catch_up()
    assert [record.key for record in taken].count(b"model/b") == 1
