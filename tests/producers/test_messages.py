from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import orjson
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from producers import DriftlineError
from producers.messages import encode

NOON = "2024-03-01T12:00:00"
LONG = 2**53 + 1
COLUMNS = {
    "id": [LONG, 2],
    "size": [1.5, None],
    "town": ["Bern", None],
    "at": [datetime(2024, 3, 1, 12), None],
}
EVENTS = [
    {"id": LONG, "size": 1.5, "town": "Bern", "at": NOON},
    {"id": 2, "size": None, "town": None, "at": None},
]


def nullable(columns):
    return pd.DataFrame(columns).convert_dtypes().astype({"town": "category"})


FRAMES = [pd.DataFrame, nullable, pl.DataFrame, pa.table, pa.record_batch]


def sent(message):
    return orjson.loads(encode(message))


@pytest.mark.parametrize("frame", FRAMES)
def test_a_frame_is_named_events_and_under_x_it_is_rows(frame):
    table = frame(COLUMNS)
    assert sent(table) == EVENTS
    rows = [list(event.values()) for event in EVENTS]
    assert sent({"X": table, "y": table["size"]}) == {"X": rows, "y": [1.5, None]}


def test_a_row_of_a_frame_is_an_event():
    frame = pd.DataFrame(COLUMNS)
    assert sent(frame.iloc[0]) == EVENTS[0]
    assert sent([row for _, row in frame.iterrows()]) == EVENTS
    assert sent(list(frame.itertuples(index=False))) == EVENTS
    assert sent({"X": [frame.iloc[0]]}) == {"X": [list(EVENTS[0].values())]}


def test_whole_numbers_name_columns():
    assert sent(pd.DataFrame([[1, 2.5]])) == [{"0": 1, "1": 2.5}]


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        *((gap, None) for gap in (pd.NA, pd.NaT, np.datetime64("NaT", "ns"), np.float32("nan"))),
        *((gap, None) for gap in (Decimal("NaN"), Decimal("sNaN"), np.ma.masked)),
        (pd.Timestamp(NOON), NOON),
        (pd.Timestamp(NOON, tz="UTC"), NOON + "+00:00"),
        (np.datetime64(NOON, "ns"), NOON),
        (np.array([NOON, "NaT"], "datetime64[ns]"), [NOON, None]),
        (np.datetime64("2024-03-01"), "2024-03-01"),
        (date(2024, 3, 1), "2024-03-01"),
        (Decimal("19.90"), 19.9),
        (Decimal(LONG), LONG),
        (np.longdouble(2), 2),
        (np.True_, True),
        (pd.array([LONG, None], "Int64"), [LONG, None]),
    ],
    ids=repr,
)
def test_a_value_is_sent_as_what_it_means(value, meant):
    assert sent({"a": value, "b": None}) == {"a": meant, "b": None}


@pytest.mark.parametrize(
    "value",
    [np.inf, Decimal("-Infinity"), np.array([np.inf]), {1}, 1j, 2**70, "\ud800", timedelta(1)],
    ids=ascii,
)
def test_what_cannot_be_written_is_refused_by_its_field(value):
    with pytest.raises(DriftlineError, match="the field 'odd' holds"):
        encode([{"fine": 1, "odd": value}])


@pytest.mark.parametrize("names", [["a", "a"], [1, "1"], [("a", "b"), ("a", "c")]])
def test_columns_need_names_of_their_own(names):
    with pytest.raises(DriftlineError, match="named"):
        encode(pd.DataFrame([[1, 2]], columns=names))
