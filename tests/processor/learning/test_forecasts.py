"""A stored forecast is read by the names of its arrays, and never by their places."""

import numpy as np
import pytest

from processor.learning.forecasts import ForecastFormat
from processor.learning.layout import Layout
from processor.store import format_2

SHAPES = {"mean": (), "quantiles.0.5": (), "quantiles.0.9": (), "workings": (2, 2)}
LAYOUT = Layout({name: np.empty(shape) for name, shape in SHAPES.items()})
FORMAT = ForecastFormat(LAYOUT, resizable={})


def stored(*numbers):
    return np.array(numbers, float).tobytes()


def test_arrays_may_stand_in_any_order_and_levels_may_come_and_go():
    description = "workings:2:2 quantiles.0.9 gone:3 mean quantiles.0.1"
    found = FORMAT.read(description, stored(1, 2, 3, 4, 9, 0, 0, 0, 7, 5))
    np.testing.assert_array_equal(np.frombuffer(found), [7, np.nan, 9, 1, 2, 3, 4])


@pytest.mark.parametrize("description", ["mean workings:4", "mean others:2:2", "workings:5:1"])
def test_another_kind_of_forecast_is_not_taken_for_one_of_the_same_length(description):
    assert FORMAT.read(description, stored(*range(5))) is None


def test_a_resizable_array_is_padded_along_its_last_axis():
    found = ForecastFormat(LAYOUT, {"workings": 1}).read("mean workings:2:1", stored(7, 1, 2))
    assert np.frombuffer(found)[-4:].tolist() == [1, 0, 2, 0]


def test_one_that_is_cut_short_is_damaged():
    with pytest.raises(ValueError, match="not as long"):
        FORMAT.read(FORMAT.description, stored(*range(6)))


def test_format_2_had_its_quantiles_in_the_middle():
    found = FORMAT.read(*format_2.forecast(FORMAT.shapes, stored(7, 9, 0.9, 0.1, 0.2, 0.3, 0.4)))
    expected = [7, np.nan, 9, 0.1, 0.2, 0.3, 0.4]
    np.testing.assert_array_equal(np.frombuffer(found), expected)
    assert format_2.forecast(FORMAT.shapes, stored(7, 9, 0.9, 0.1, 0.2, np.nan, 0.9)) is None
