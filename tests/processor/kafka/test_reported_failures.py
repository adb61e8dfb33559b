"""Failures that users of other stream processors have reported."""

import signal
import threading
import time

import pytest

from processor.engine import Output
from processor.worker import partitions
from processor.worker.pacing import Timeouts
from processor.worker.status import Phase
from tests.support.application import sample
from tests.support.commands import start_driftline, wait_until


def test_counts_are_not_short_after_kill_9(app):
    app.configure(worker_name="a")
    app.send(3000)
    with start_driftline("run", app.config) as process:
        process.wait_until(lambda: any(app.ends(app.settings.metrics_topic).values()))
        process.kill()
    app.send(100)
    app.catch_up()
    app.assert_learned_once()


@pytest.mark.parametrize("ending", ["commit marker", "aborted batch", "open transaction"])
def test_a_restore_ends_whatever_the_state_topic_ends_in(app, ending):
    app.configure(transaction_timeout=300)  # Far longer than the test waits.
    app.send(20)
    app.catch_up()
    state = app.settings.state_topic("s")
    dead_owner = app.writer("dead")
    if ending != "commit marker":
        garbage = [Output(state, r.partition, r.key, b"garbage") for r in app.records(state)]
        dead_owner.write(garbage)
    if ending == "aborted batch":
        dead_owner.close()
    app.send(20)
    app.catch_up()
    dead_owner.close()
    app.assert_learned_once()


def test_an_emptied_state_topic_is_restored_with_a_warning(app, caplog):
    app.send(8)
    app.catch_up()
    state = app.settings.state_topic("s")
    app.set_topic_config(state, "cleanup.policy", "compact,delete")
    app.admin.delete_records(app.ends(state))
    app.set_topic_config(state, "cleanup.policy", "compact")
    app.send(8)
    app.catch_up()
    assert [report["step"] for report in app.reports()] == [1] * 16
    assert "no offset is stored" in caplog.text


def test_a_rebalance_during_a_restore_starts_it_over(app, monkeypatch):
    app.send(40)
    app.catch_up()
    app.send(40)
    read_state, under_way = partitions.read_between, threading.Event()

    def endless_at_first(*arguments):
        yield from read_state(*arguments)
        is_first = not under_way.is_set()
        under_way.set()
        while is_first:
            time.sleep(0.01)
            yield []

    monkeypatch.setattr(partitions, "read_between", endless_at_first)
    with app.running() as first:
        assert under_way.wait(60)
        with app.running() as second:
            app.wait_for_reports()
    app.assert_learned_once()
    assert [sample(each, "driftline_failures_total") for each in (first, second)] == [0, 0]


def test_input_that_has_aged_out_is_counted_and_said(app, caplog):
    app.send(10)
    app.catch_up()
    app.send(7)
    app.admin.delete_records(app.ends(app.topic))
    del app.sent[10:]
    app.send(10)
    worker = app.catch_up()
    app.assert_learned_once()
    assert "were deleted before they were read" in caplog.text
    assert sample(worker, "driftline_lost_offsets_total", stream="s") == 7


def test_starting_from_latest_applies_once_and_does_not_skip_the_restore(app):
    app.configure({"start": "latest"})
    app.send(10)
    app.sent.clear()
    app.catch_up()
    for _ in range(2):
        app.send(10)
        app.catch_up()
    app.assert_learned_once()


@pytest.mark.kafka
def test_an_evicted_worker_commits_nothing_and_joins_again(own_app):
    app = own_app
    app.configure(session_timeout=1.5, commit_interval=3)
    app.send(10)
    with start_driftline("run", app.config) as frozen:
        frozen.wait_until(lambda: len(app.reports()) == 10)
        app.send(10)  # It fetches these, and is frozen before it is time to commit them.
        time.sleep(0.3)
        frozen.send_signal(signal.SIGSTOP)
        app.configure()
        app.catch_up()
        frozen.send_signal(signal.SIGCONT)
        app.send(10)
        app.wait_for_reports()
    app.assert_learned_once()


def test_as_workers_come_and_go_only_what_moves_is_restored(app, monkeypatch):
    restored, read = [], partitions.read_between

    def read_state(connection, ends, *others):
        restored.append({each.partition for each in ends})
        return read(connection, ends, *others)

    monkeypatch.setattr(partitions, "read_between", read_state)
    app.configure({"partitions": 4})
    with app.running():
        app.send(40)
        app.wait_for_reports()
        with app.running() as second:
            wait_until(lambda: second.status.phase is Phase.RUNNING)
            app.send(40)
            app.wait_for_reports()
        app.send(40)
        app.wait_for_reports()
    app.assert_learned_once()
    at_first, moved, moved_back = restored
    assert (len(at_first), len(moved), moved_back) == (4, 2, moved)


def test_a_mistyped_topic_does_not_idle_without_a_word(app, caplog):
    app.timeouts = Timeouts(silent_topic=0)
    app.admin.ensure_topic(f"{app.name}-orders")
    app.configure({"topic": f"{app.name}-ordres"})
    with app.running():
        wait_until(lambda: "nothing has ever been sent to its topic" in caplog.text)
    assert f"Did you mean '{app.name}-orders'?" in caplog.text
