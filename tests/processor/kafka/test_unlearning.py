"""`driftline models unlearn`, on a real broker."""

import json
import time
from datetime import UTC, datetime

import numpy as np
import pytest

from producers.errors import DriftlineError
from producers.records import TopicPartition
from tests.support.engines import CLICKS, SALES, Driver, arrays

HOUR = 3_600_000
START = (int(time.time()) // 7200 - 24) * 2 * HOUR  # where a period of two hours begins


def hour(number):
    return datetime.fromtimestamp((START + number * HOUR) / 1000, UTC).isoformat()


def unlearn(app, *arguments):
    return app.command("models unlearn", "s", "--yes", *arguments).stderr


def learn_hours(app, hours, keys="abcd"):
    for number in hours:
        app.send(8, keys, START + number * HOUR)
    app.catch_up()


def test_hours_of_bad_labels_go_whole_or_not_at_all_and_stay_gone(app):
    app.configure({"checkpoint_every": 2 * 3600, "checkpoints": 2})
    learn_hours(app, range(8))
    app.killed_at_commit("models unlearn", "s", "--from", hour(5), "--to", hour(6))
    app.assert_stores_posterior_of(app.sent)

    said = unlearn(app, "--from", hour(5), "--to", hour(6))
    assert "Found 8 record(s). Went back to a checkpoint, and learned the 24 others" in said
    app.assert_stores_posterior_of(app.sent[:40] + app.sent[48:])
    said = unlearn(app, "--from", hour(5), "--to", hour(6))
    assert "nothing is changed. --from and --to go by Kafka's timestamps" in said

    learn_hours(app, [8])
    assert "Went back to the prior" in unlearn(app, "--to", hour(1))
    app.assert_stores_posterior_of(app.sent[8:40] + app.sent[48:])
    assert len(app.reports()) == len(app.sent)


def test_it_refuses_without_the_input_or_beside_workers_or_ahead_of_them(app):
    app.configure({"checkpoint_every": 2 * 3600, "partitions": 1})
    learn_hours(app, range(4))
    app.admin.delete_records({TopicPartition(app.topic, 0): 16})
    with pytest.raises(DriftlineError, match="from offset 0, and that now begins at 16"):
        unlearn(app, "--from", hour(1))
    app.send(8, "abcd", START + 4 * HOUR)
    with pytest.raises(DriftlineError, match="yet to read 8 of those"):
        unlearn(app, "--from", hour(3))
    with app.running():
        app.wait_for_reports()
        with pytest.raises(DriftlineError, match="running worker"):
            unlearn(app, "--from", hour(3))
    unlearn(app, "--from", hour(3))
    app.assert_stores_posterior_of(app.sent[:24])


def test_a_key_is_forgotten_wherever_its_records_were_sent(app):
    app.configure({"keyed": False, "key_field": "shop"})
    rows = np.random.default_rng(0).normal(size=(30, 3)).tolist()
    sent = [("abcde"[n % 5], row[:2], row[2]) for n, row in enumerate(rows)]
    events = [{"shop": shop, "x0": a, "x1": b, "y": y} for shop, (a, b), y in sent]
    app.post(*((event, str(n)) for n, event in enumerate(events)))
    app.catch_up()
    assert "Copies remain in" in unlearn(app, "--where", "shop=b")
    app.assert_stores_posterior_of([each for each in sent if each[0] != "b"])


@pytest.mark.parametrize(
    ("stream", "field"), [(CLICKS, "region"), pytest.param(SALES, "item", marks=pytest.mark.long)]
)
def test_a_customer_goes_with_their_waiting_events_and_their_category(app, stream, field):
    stream = stream | {"label_timeout": 100, "checkpoint_every": 10}
    app.configure(stream | {"partitions": 1}, exact=False)
    random, history, oracle = np.random.default_rng(0), [], Driver(stream)
    for n in range(60):
        who = "Doe" if n > 20 and n % 3 == 0 else "north" if n % 2 else "south"
        history.append((who, {"id": n, "price": random.normal(), field: who}, START + 1000 * n))
        if n > 4:
            whose = next(who for who, event, _ in history if event["id"] == n - 5)
            history.append((whose, {"id": n - 5, "y": int(random.integers(2))}, START + 1000 * n))
    app.post(*((message, None, at) for _, message, at in history))
    app.catch_up()

    assert "Found 13 record(s)" in unlearn(app, "--where", f"{field}=Doe")
    oracle.poll([oracle.record(m, time=at) for who, m, at in history if who != "Doe"])
    found, expected = arrays(app.stored()[None]), arrays(oracle.models()[None])
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-9, 1e-12, err_msg=name)
    latest = {record.key: record.value for record in app.records(app.settings.state_topic("s"))}
    assert not any(b'"Doe"' in (value or b"") for value in latest.values())

    app.post(*(({"id": n, "y": 1}, None, START + 60_000) for n in (57, 58)))
    app.catch_up()
    (letter,) = app.records(app.settings.dead_letters_topic)
    assert json.loads(letter.value)["reason"] == "orphan_label"
    assert app.reports()[-1]["rows_seen"] == oracle.models()[None].summary()["rows_seen"] + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "say which records"),
        (["--from", "yesterday"], "not an ISO 8601 time"),
        (["--from", "2026-01-02", "--to", "2026-01-01"], "must be later"),
        (["--where", "shop"], "FIELD=VALUE"),
        (["--where", "shop=1"], "no stored model yet"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(app, arguments, message):
    with pytest.raises(DriftlineError, match=message):
        unlearn(app, *arguments)


ROW, ONE = {"x0": 1, "x1": 2, "y": 3}, {"partitions": 1}


def rows(app):
    return {key: model.summary()["rows_seen"] for key, model in app.stored().items()}


def test_input_that_was_skipped_stays_unlearned_and_none_is_lost_to_a_new_setting(app):
    app.configure(ONE)
    app.post(*[(ROW, "a", START)] * 8)
    app.catch_up()
    app.send(5, "a", START + HOUR)
    app.move_group_to({TopicPartition(app.topic, 0): 13})
    app.post((ROW, "a", START + 2 * HOUR), (ROW, "a", START + 4 * HOUR))
    app.catch_up()
    assert "takes 1 row(s)" in unlearn(app, "--from", hour(3))
    assert rows(app) == {"a": 9}
    app.configure(ONE | {"target": "label"})
    with pytest.raises(DriftlineError, match="from 9 rows to 0"):
        unlearn(app, "--from", hour(2))


def test_a_wait_that_was_reported_as_over_does_not_begin_again(app):
    app.configure(ONE | {"label_timeout": 3600, "default_label": 0})
    app.post(({"id": 1, "x0": 1}, "a", START), (ROW, "a", START + 2 * HOUR))
    app.catch_up()
    unlearn(app, "--from", hour(1))
    learn_hours(app, [3], "a")
    assert [late["id"] for each in app.reports() for late in each["late_labels"]] == [1]
    assert rows(app) == {"a": 9}


def test_it_brings_back_no_model_that_was_discarded(app, tmp_path):
    app.configure({"checkpoint_every": 3600})
    learn_hours(app, [0, 1], "abcdefgh")
    app.command("models export", "s", tmp_path / "a", "--key=a")
    app.command("models import", "s", tmp_path / "a", "--replace")
    app.send(8, "abcdefgh", START + HOUR + 60_000)
    app.catch_up()
    unlearn(app, "--from", hour(1.01))
    assert rows(app) == {"a": 2}
    learn_hours(app, [2], "ab")
    app.command("models reset", "s", "--key=b")
    with pytest.raises(DriftlineError, match="partly reset"):
        unlearn(app, "--from", hour(2))


def test_a_redrive_does_not_bring_back_who_was_forgotten(app):
    app.post(*((ROW | change, key) for key in "ab" for change in ({}, {"x1": "none"})))
    app.catch_up()
    assert "1 dead letter(s) are barred" in unlearn(app, "--where", "key=b")
    app.configure({"missing": ["none"]})
    app.command("dead-letters redrive", "--yes", "--again")
    app.catch_up()
    assert rows(app) == {"a": 2}
