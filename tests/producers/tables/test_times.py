from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from producers import DriftlineError
from producers.tables import TableOptions, read_table
from producers.tables.table import rows


def times_in(path, **options):
    table = read_table(path, TableOptions(target="y", time="when", **options))
    return [row.features[0] for row in rows(table)]


@pytest.fixture
def read(tmp_path):
    def read(*cells, **options):
        (path := tmp_path / "t.csv").write_text("when,y\n" + "".join(f'"{c}",0\n' for c in cells))
        return times_in(path, **options)

    return read


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["02/01/2024 08:00", "31/01/2024 08:00"], "2024-01-02T08:00:00"),
        (["1/2/24 8:00 PM", "1/31/24 8:00 AM"], "2024-01-02T20:00:00"),
        (["02.01.2024", "13.01.2024"], "2024-01-02T00:00:00"),
        (["2024/01/02", "31/01/2024"], "2024-01-02T00:00:00"),
        (["01/01/2024", "02/02/2024"], "2024-01-01T00:00:00"),
        (["Jan 5, 2024"], "2024-01-05T00:00:00"),
        (["05-Jan-24"], "2024-01-05T00:00:00"),
        (["2024-03"], "2024-03-01T00:00:00"),
        (["202401", "202412"], "2024-01-01T00:00:00"),
        (["202401", "202413"], 202401),
        (["20240102.0"], "2024-01-02T00:00:00"),
        (["2024010208", "2024010223"], "2024-01-02T08:00:00"),
        (["1704182400000001"], "2024-01-02T08:00:00.000001+00:00"),
        (["1704182400000000000"], "2024-01-02T08:00:00+00:00"),
        (["2018-01-01T00:00+09:00", "2018-01-01T00:00-05:00"], "2018-01-01T00:00:00+09:00"),
        (["20240102"], "2024-01-02T00:00:00"),
        (["20240102083000"], "2024-01-02T08:30:00"),
        (["2024-01-02 08:00:00Z"], "2024-01-02T08:00:00+00:00"),
        (["Tue Jan 02 2024 08:00:00 GMT+0100"], "2024-01-02T08:00:00+01:00"),
        (["1704182400", "1704182401"], 1704182400),
        (["NA", "2024-01-02"], None),
    ],
)
def test_a_time_is_given_in_iso_8601(read, cells, first):
    assert read(*cells)[0] == first


@pytest.mark.parametrize(
    ("order", "day"), [("dmy", "2003-02-01"), ("mdy", "2003-01-02"), ("ymd", "2001-02-03")]
)
def test_an_open_order_is_the_users_to_name(read, order, day):
    with pytest.raises(DriftlineError, match=f"'01-02-03' on line 3.*--dates {order}"):
        read("01-01-01", "01-02-03")
    assert read("01-02-03", dates=order) == [f"{day}T00:00:00"]


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        (["31/01/2024", "01/31/2024"], {}, "line 3, whose day and month do not fit the dates"),
        (["31/01/2024"], {"dates": "mdy"}, "do not fit --dates mdy"),
        (["2024-01-01", "2024-01-02", "soon"], {}, "'soon' on line 4, which is no date"),
        (["31/01/2024", "30/02/2024"], {}, "no date"),
        (["08:30"], {}, "no date"),
        (["2024-01-01 08:00 CST"], {}, "zone's name"),
    ],
)
def test_what_is_no_sure_time_is_refused(read, cells, options, cause):
    with pytest.raises(DriftlineError, match=cause):
        read(*cells, **options)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (pa.timestamp("ns"), "2024-01-02T08:00:00"),
        (pa.timestamp("ms", "Asia/Seoul"), "2024-01-02T17:00:00+09:00"),
        (pa.date32(), "2024-01-02T00:00:00"),
    ],
    ids=str,
)
def test_parquet_times_keep_their_moment(tmp_path, kind, expected):
    when = pa.array([datetime(2024, 1, 2, 8, tzinfo=UTC), None], kind)
    pq.write_table(pa.table({"when": when, "y": [0, 1]}), tmp_path / "t.parquet")
    assert times_in(tmp_path / "t.parquet") == [expected, None]
