import numpy as np
import pytest

from processor.codecs.schemas import Schemas
from processor.messages.decoder import Decoder
from processor.messages.parser import Parser
from processor.settings import StreamSettings
from producers.records import Record


def parse(value, **settings):
    stream = StreamSettings(**{"task": "regression", "features": ["a", "b"]} | settings)
    parser = Parser(stream, stream.parts(), max_rows=100)
    examples = parser.parse(Decoder(stream, Schemas()).message(Record("t", 0, 0, 0, None, value)))
    return np.frombuffer(b"".join(row[0] for row in examples.inputs)).tolist(), examples


def categories(value):
    return [row[1] for row in parse(value, categorical=["b"])[1].inputs]


@pytest.mark.parametrize(
    "value",
    [
        b'{"X": [[1, 2.5]], "y": [3]}',
        b'{"X": [["1", "2.5"]], "y": ["3"]}',
        b'{"y": 3, "b": 2.5, "a": 1, "unknown": {"nested": [NaN]}}',
        b'[{"a": true, "b": " 2.5 ", "y": "3e0"}]',
        b'\xef\xbb\xbf{"a": "TRUE", "b": 2.5, "y": 3}',
    ],
)
def test_every_spelling_of_a_row_reads_alike(value):
    numbers, message = parse(value)
    assert (numbers, message.labels) == ([1, 2.5], [3])


@pytest.mark.parametrize("gap", [b"", b'"b": null,', b'"b": NaN,', b'"b": "",', b'"b": "nan",'])
def test_every_spelling_of_a_gap_is_missing(gap):
    np.testing.assert_equal(parse(b'{%b "a": 1, "y": 3}' % gap)[0], [1, np.nan])


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (None, b'[0, 1, -1, 1.0, false, true, "0", "1", "False", "TRUE", "-1", "+1"]'),
        (["ham", "spam"], b'["ham", "spam"]'),
        ([1, 2], b'[1, 2, "1", 2.0]'),
        ([1, 0], b"[1, 0]"),
    ],
)
def test_labels_name_their_classes(classes, labels):
    count = labels.count(b",") + 1
    value = b'{"X": [%b], "y": %b}' % (b",".join([b"[1,2]"] * count), labels)
    assert parse(value, task="binary", classes=classes)[1].labels == [0, 1] * (count // 2)


def test_categories_are_text_and_a_literal_inside_one_is_left_alone():
    value = b'[{"a": NaN, "b": "say \\"NaN\\""}, {"b": 2.0}, {"b": true}, {"a": 1, "b": NaN}]'
    assert categories(value) == [('say "NaN"',), ("2",), ("true",), (None,)]


def test_long_categories_stay_distinct_in_bounded_space():
    value = b'[{"b": "%b1"}, {"b": "%b2"}]' % (b"x" * 5000, b"x" * 5000)
    (first,), (second,) = categories(value)
    assert first != second
    assert len(first) == len(second) == 100


def test_a_key_field_named_y_is_not_taken_for_a_batchs_labels():
    value = b'{"X": [[1, 2]], "y": "north", "t": [3]}'
    assert parse(value, key_field="y", target="t")[1].labels == [3]
