"""Input that was not made for Driftline gives the clean stream's model, or says what to set."""

import copy
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processor.messages import paths
from processor.settings import parse_settings
from producers.errors import DriftlineError
from tests.support.engines import CLICKS, EXACT, SALES, Driver, outcomes

_chance = random.Random(0)
ROWS = [[round(_chance.gauss(0, 1), 3) for _ in range(3)] for _ in range(12)]
NAMED = EXACT | {"features": ["unit_price", "b"]}


def clean(a, b, y):
    return {"unit_price": a, "b": b, "y": y}


def change(row, before=None):
    return {"schema": {"type": "struct"}, "payload": {"before": before, "after": row, "op": "c"}}


def posterior(messages, stream=NAMED, **changes):
    reports = Driver(stream, **changes).send(*messages)
    assert set(outcomes(reports)) == {"report"}
    return {name: reports[-1]["posterior"][name] for name in ("mean", "std")}


SHAPES = {
    "a change event": (lambda *row: change(clean(*row)), {"root": "payload.after"}),
    "Connect's envelope": (
        lambda *row: {"schema": {}, "payload": clean(*row)},
        {"root": "payload"},
    ),
    "an array in an envelope": (lambda *row: {"data": [clean(*row)]}, {"root": "data"}),
    "capitals": (lambda a, b, y: {"UNIT_PRICE": a, "B": b, "Y": y}, {}),
    "camel case": (lambda a, b, y: {"unitPrice": a, "b": b, "y": y}, {}),
    "the exact name wins": (lambda a, b, y: clean(a, b, y) | {"UnitPrice": 9, "Y": 9}, {}),
    "paths": (
        lambda a, b, y: {"cart": {"total": a, "items": [{"price": b}]}, "Outcome": {"y": y}},
        {"features": ["cart.total", "cart.items[0].price"], "target": "outcome.y"},
    ),
    "the literal name wins": (
        lambda a, b, y: {"cart.total": a, "cart": {"total": 9, "x.y": b}, "y": y},
        {"features": ["cart.total", "cart.x.y"]},
    ),
    "names that are no paths": (
        lambda a, b, y: {"mass [kg]": a, "no.": b, "y": y},
        {"features": ["mass [kg]", "no."]},
    ),
}


@pytest.mark.parametrize(("shape", "keys"), SHAPES.values(), ids=SHAPES)
def test_each_shape_gives_the_clean_streams_model(shape, keys):
    expected = posterior(clean(*row) for row in ROWS)
    assert posterior((shape(*row) for row in ROWS), **keys) == expected


def test_a_delete_and_its_tombstone_are_skipped_and_counted():
    driver = Driver(NAMED, root="payload.after")
    delete = change(None, before=clean(1, 2, 3))
    assert driver.send(delete, None, {"schema": None, "payload": None}) == []
    assert driver.statistics.skipped == 3


@pytest.mark.parametrize(
    ("message", "keys", "advice"),
    [
        (change(clean(1, 2, 3)), {}, '`root = "payload.after"`'),
        (change(None, before=clean(1, 2, 3)), {}, '`root = "payload.after"`'),
        (change(clean(1, 2, 3)), {"root": "payload"}, '`root = "payload.after"`'),
        (change(clean(1, 2, 3)), {"root": "after"}, '`root = "payload.after"`'),
        (change(clean(1, 2, 3)), {"key_field": "b"}, '`root = "payload.after"`'),
        (clean(1, 2, 3), {"root": "payload"}, "nothing at 'payload', which is the `root`"),
        ({"UnitPrice": 1, "UNIT_PRICE": 2}, {}, "any of the fields ['UNIT_PRICE', 'UnitPrice']"),
    ],
)
def test_a_dead_letter_names_what_would_have_read_it(message, keys, advice):
    assert advice in Driver(NAMED, **keys).one(message)["detail"]


def test_an_object_or_a_batchs_rows_never_pass_for_a_field_of_a_like_name():
    driver = Driver(EXACT, features=["x", "b"])
    messages = {"x": 1, "_id": {"$oid": "5f"}}, {"X": [[1, 2]], "y": [3]}
    assert outcomes(driver.send(*messages)) == ["prediction", "report"]


@pytest.mark.parametrize("mark", [-200, -200.0, "-200", "-200.0", "n/a", " N/A "])
def test_a_mark_of_no_reading_is_a_missing_value(mark):
    def messages(gap):
        return [clean(1, 0, 1), clean(gap, 2, 3), {"X": [[4, gap]], "y": [1]}]

    assert posterior(messages(mark), missing=[-200, "n/a"]) == posterior(messages(None))
    request = Driver(NAMED, missing=[-200, "n/a"]).one(clean(1, 2, mark))
    assert request["type"] == "prediction"


def test_a_mark_is_no_boolean_and_leaves_keys_and_ids_alone():
    driver = Driver(NAMED, missing=[0], key_field="shop")
    answer = driver.one({"shop": 0, "id": 0, "unit_price": False})
    assert (answer["key"], answer["predictions"][0]["id"]) == ("0", 0)


def test_a_saved_model_reads_an_event_as_its_stream_does():
    driver = Driver(NAMED, root="payload.after", missing=[-200])
    driver.send(*(change(clean(*row)) for row in ROWS))
    event = {"UnitPrice": 1.5, "b": -200}
    expected = driver.one(change(event))["predictions"]
    model = driver.models()[None]
    assert model.predict(event) == model.predict(change(event)) == expected


@pytest.mark.parametrize(
    ("stream", "event", "repeated"),
    [
        (EXACT | {"label_timeout": 10}, {"x0": 1.5, "x1": -2}, ["x0"]),
        (CLICKS, {"price": 1.5, "region": "north"}, ["price"]),
        (CLICKS, {"price": 1.5, "region": "north"}, ["region"]),
        (SALES, {"price": 1.5, "item": "milk"}, ["price"]),
    ],
)
def test_a_label_that_repeats_a_feature_gets_the_others_from_its_event(stream, event, repeated):
    def report(names):
        label = {"id": 7, "y": 1} | {name: event[name] for name in names}
        return Driver(stream).send({"id": 7, **event}, label, event)[1:]

    assert report(repeated) == report([])


def test_copies_are_learned_once_and_counted():
    messages = [clean(*row) | {"id": number} for number, row in enumerate(ROWS)]
    driver, reports = Driver(NAMED, deduplicate=60), []
    for message in messages:
        reports += driver.send(message, [message, message])
        driver.restart()
        assert driver.send(message | {"id": str(message["id"])}) == []
        assert driver.statistics.duplicates == 1
    assert [report["step"] for report in reports] == list(range(1, 13))
    assert reports[-1]["posterior"]["mean"] == posterior(messages)["mean"]


def test_only_the_copies_in_a_message_are_left_out():
    driver = Driver(EXACT, deduplicate=60)
    driver.one({"id": 1, "x0": 1, "y": 1})
    report = driver.one({"id": [1, 2, 2, None, None], "X": [[1, 2]] * 5, "y": [1] * 5})
    assert (report["rows"], driver.statistics.duplicates) == (3, 2)
    assert driver.statistics.rows_without_id == 2


def test_copies_of_events_are_answered_and_their_labels_are_no_dead_letters():
    driver, event, label = Driver(CLICKS, deduplicate=60), {"id": 1, "price": 2}, {"id": 1, "y": 1}
    outputs = driver.send(event, event, label, label, event, label)
    assert outcomes(outputs) == ["prediction", "prediction", "report", "prediction"]
    assert (driver.statistics.duplicates, driver.statistics.waiting) == (4, 0)


def test_an_id_is_forgotten_in_time_and_leaves_nothing_stored():
    driver, message = Driver(NAMED, deduplicate=60), clean(1, 2, 3) | {"id": 1}
    for time, is_learned in [(0, True), (60_000, False), (60_001, True)]:
        assert bool(driver.send(message, time=time)) == is_learned
        driver.restart()
    driver.send(clean(1, 2, None), time=200_000)
    driver.commit()
    stored = {record.key: record.value for record in driver.state_log}
    assert [value for key, value in stored.items() if key.startswith(b"seen")] == [None, None]


def test_the_ids_remembered_are_bounded():
    driver = Driver(NAMED, deduplicate=60, max_seen_ids=2)
    driver.send(*(clean(1, 2, 3) | {"id": number} for number in range(3)))
    assert driver.statistics.forgotten_ids == 1
    driver.restart()
    assert [len(driver.send(clean(1, 2, 3) | {"id": number})) for number in (2, 1, 0)] == [0, 0, 1]


def test_they_are_bounded_however_few_come_between_commits():
    driver = Driver(NAMED, deduplicate=60, max_seen_ids=300)
    for number in range(600):
        driver.send(clean(1, 2, 3) | {"id": number})
        driver.commit()
    assert (driver.statistics.forgotten_ids, driver.state.seen.count) == (300, 300)


def test_a_refused_message_does_not_make_its_correction_a_copy():
    driver = Driver(NAMED, deduplicate=60)
    outputs = driver.send(clean("cheap", 2, 3) | {"id": 1}, clean(1, 2, 3) | {"id": 1})
    assert outcomes(outputs) == ["invalid_feature", "report"]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"label_topic": "labels"}, "`label_topic` needs `label_timeout`"),
        ({"label_topic": "s", "label_timeout": 1}, "its own topic as `label_topic`"),
        ({"label_topic": "driftline.metrics", "label_timeout": 1}, "this application writes"),
        ({"label_topic": "l", "label_timeout": 1, "one_worker": False}, "needs `one_worker`"),
        ({"label_root": "payload"}, "`label_root` needs `label_topic`"),
        ({"clock": "event"}, "`clock` needs `time`"),
        ({"deduplicate": 10, "max_clock_jump": 5}, "at least as long as every timeout"),
        ({"key_field": ["a", "a"]}, "lists 'a' twice"),
        ({"key_field": []}, "a field's name, or a list"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, complaint):
    with pytest.raises(DriftlineError, match=complaint):
        parse_settings({"streams": {"s": EXACT | keys}})


_names = st.sampled_from(["a", "A", "b", "y", "id", "X", "p", "a.b", "t", "shop", ""])
_plain = st.recursive(
    st.none() | st.booleans() | st.integers(-300, 300) | st.sampled_from(["", "n/a", "2025-01-01"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_names, inner, max_size=5),
    max_leaves=12,
)
_AWKWARD = EXACT | {"features": ["a.b", "b[0]"], "missing": [-200, "n/a"], "root": "p"}
_AWKWARD |= {"model": "filter", "time": "t", "clock": "event", "deduplicate": 5}


@settings(derandomize=True, deadline=None, max_examples=150)
@given(_plain, st.booleans())
def test_any_json_has_exactly_one_outcome(value, is_wrapped):
    driver = Driver(_AWKWARD)
    outputs = driver.send(json.dumps({"p": value} if is_wrapped else value).encode())
    assert len(outputs) + driver.statistics.skipped == 1


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(["a", "a.b", "a.c[1]", "d[0].e", "f..g"]), st.integers()))
def test_a_message_nested_by_paths_has_each_value_at_its_path(flat):
    message = paths.nested(copy.copy(flat))
    assert {path: paths.find(message, path) for path in flat} == flat
