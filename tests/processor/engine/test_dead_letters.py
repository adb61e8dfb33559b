import base64

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engines import CLICKS, EXACT, Driver, batch, outcomes

BAD = [
    (None, "tombstone"),
    (b"", "invalid_json"),
    (b'{"X": [[1, 2]', "invalid_json"),
    (b'{"x0": "\xff", "y": 1}', "invalid_json"),
    (b"[" * 100_000, "invalid_json"),
    (b"null", "invalid_shape"),
    (b"[]", "invalid_shape"),
    (b"[[1, 2]]", "invalid_shape"),
    (b'{"X": [], "y": []}', "invalid_shape"),
    (b'{"X": [[]], "y": [1]}', "invalid_shape"),
    (b'{"X": [1, 2], "y": [1, 2]}', "invalid_shape"),
    (b'{"X": ["12"], "y": [1]}', "invalid_shape"),
    (b'{"X": [[1, 2, 3]], "y": [1]}', "invalid_shape"),
    (b'{"X": [[1, 2], [3]], "y": [1, 2]}', "invalid_shape"),
    (b'{"X": [[1, 2]], "y": [1, 2]}', "invalid_shape"),
    (b'{"X": [[1, 2]], "y": 1}', "invalid_shape"),
    (b'{"X": [[1, "two"]], "y": [1]}', "invalid_feature"),
    (b'{"x0": "1_0", "y": 1}', "invalid_feature"),
    (b'{"x0": [1], "y": 1}', "invalid_feature"),
    (b'{"X": [[1, Infinity]], "y": [1]}', "infinite_number"),
    (b'{"X": [[1, 1e999]], "y": [1]}', "infinite_number"),
    (b'{"x0": 1, "y": "-inf"}', "infinite_number"),
    (b'{"x0": 1, "y": NaN}', "invalid_label"),
    (b'{"x0": 1, "y": 1e154}', "invalid_label"),
    (b'{"x0": "nan", "x1": " ", "y": 1}', "no_features"),
    (b'{"id": 12345678901234567890123, "x0": 1}', "invalid_id"),
    (b'{"x0": 1, "y": "high"}', "invalid_label"),
    (b'{"X": [[1, 2], [3, 4]], "y": [1, null]}', "mixed_labels"),
    (b'[{"x0": 1, "y": 1}, {"x0": 2}]', "mixed_labels"),
    (b'{"other": 1, "y": 1}', "no_features"),
    (b'{"x0": null, "x1": NaN, "y": 1}', "no_features"),
    (b'{"id": 1, "y": 1}', "no_features"),
    (b'{"id": [1], "x0": 1}', "invalid_id"),
    (b'{"X": [[1e200, 1e200]], "y": [1]}', "non_finite_result"),
    (b'{"X": [[1e200, 1e200]]}', "non_finite_result"),
    (b'{"X": [%b], "y": [1]}' % b",".join([b"[1,2]"] * 10_001), "too_large"),
    (b'{"X": [%b]}' % b",".join([b"[1,2]"] * 10_000), "too_large"),
]


@pytest.mark.parametrize(("value", "reason"), BAD, ids=[f"{r}-{n}" for n, (_, r) in enumerate(BAD)])
def test_a_bad_message_is_returned_whole_and_the_model_never_saw_it(value, reason):
    before, after = batch(1), batch(1, seed=1)
    _, letter, report = Driver(EXACT).send(before, value, after)
    assert (letter["type"], letter["reason"], letter["truncated"]) == ("dead_letter", reason, False)
    assert letter["value_base64"] == (None if value is None else base64.b64encode(value).decode())
    undisturbed = Driver(EXACT).send(before, after)[1]
    assert report | {"source": None} == undisturbed | {"source": None}


def test_overflows_anywhere_in_a_call_disturb_neither_their_own_model_nor_another():
    huge, bad = {"X": [[1e200, 1e200]], "y": [1]}, {0, 4, 5, 6, 13, 19}
    messages = [huge if n in bad else {"x0": n} if n % 4 == 3 else batch(1, n) for n in range(20)]
    disturbed, calm = Driver(EXACT, keyed=True), Driver(EXACT, keyed=True)
    records = [disturbed.record(message, key="aab"[n % 3]) for n, message in enumerate(messages)]
    outputs = disturbed.poll(records)
    assert {n for n, output in enumerate(outputs) if "reason" in output} == bad
    expected = calm.poll([record for record in records if record.offset not in bad])
    assert [output for output in outputs if "reason" not in output] == expected


def test_a_dead_letter_is_cut_to_fit_a_record():
    value = b" " * 9_000_000
    letter = Driver(EXACT, keyed=True).one(value, key="\x01" * 1000)
    assert (letter["reason"], letter["truncated"]) == ("too_large", True)
    assert value.startswith(base64.b64decode(letter["value_base64"]))


@pytest.mark.parametrize("label", [2, 0.5, "maybe", [1]])
def test_a_label_outside_the_classes_is_refused(label):
    assert Driver(CLICKS).one({"price": 1, "y": label})["reason"] == "invalid_label"


def test_a_refused_update_leaves_no_new_category_behind():
    driver = Driver(EXACT, features=["a", "c"], categorical={"c": 2})
    outputs = driver.send({"a": 1e200, "c": "bad", "y": 1}, {"a": 1, "c": "good", "y": 1})
    assert outcomes(outputs) == ["non_finite_result", "report"]
    assert outputs[1]["posterior"]["names"] == ["a", "c=good"]


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
fields = st.sampled_from(["X", "y", "id", "price", "region", "shop", "x0", "x1"])
documents = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(fields, inner, max_size=5),
    max_leaves=12,
)
events = st.dictionaries(fields, scalars | st.sampled_from([0, 1]), min_size=2)
batches = st.fixed_dictionaries(
    {"X": st.lists(st.lists(scalars, min_size=2, max_size=2), min_size=1, max_size=2)},
    optional={"y": st.lists(scalars, max_size=2), "id": st.lists(scalars, max_size=2)},
)
messages = st.binary(max_size=30) | documents | events | st.lists(events, max_size=3) | batches


@pytest.mark.parametrize(
    "stream", [EXACT | {"keyed": True}, CLICKS, CLICKS | {"key_field": "shop"}]
)
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(messages, st.none() | st.binary(max_size=2)), max_size=8))
def test_anything_gets_exactly_one_output_record(stream, inputs):
    driver = Driver(stream | {"early_label_timeout": 0} if "label_timeout" in stream else stream, 2)
    outputs = driver.poll([driver.record(message, key) for message, key in inputs])
    assert sorted(output["source"]["offset"] for output in outputs) == list(range(len(inputs)))
    driver.restart()
    assert all(np.isfinite(model.state).all() for model in driver.models().values())
