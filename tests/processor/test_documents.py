import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from processor.documents import Each, render

AWKWARD = st.text() | st.sampled_from(["\0", ",\0,", "],[", '"', "%b"])
ROW = st.tuples(
    st.none() | AWKWARD | st.lists(AWKWARD, max_size=2),
    st.floats(),
    st.integers(-(2**63), 2**63 - 1),
    st.booleans(),
    st.lists(st.floats(), min_size=3, max_size=3),
)


@given(AWKWARD, st.lists(ROW, min_size=1, max_size=5))
def test_the_bytes_are_those_of_one_dump_for_each_document(shared, rows):
    def shape(anything, real, whole, flag, vector):
        return {"a": anything, "in": {"shared": shared, shared: [real, whole]}, "z": [flag, vector]}

    anything, *numbers = zip(*rows, strict=True)
    rendered = render(shape(Each(anything), *map(np.array, numbers)))
    assert rendered == [orjson.dumps(shape(*row)) for row in rows]


def test_rows_may_be_empty_or_lie_apart_in_memory():
    table = np.arange(4.0).reshape(2, 2)
    rendered = render({"none": table[:, :0], "column": table[:, 1]})
    assert rendered == [b'{"none":[],"column":1.0}', b'{"none":[],"column":3.0}']


def test_a_field_that_falls_short_is_an_error():
    with pytest.raises(ValueError, match="shorter"):
        render({"a": np.zeros(2), "b": Each([1])})
