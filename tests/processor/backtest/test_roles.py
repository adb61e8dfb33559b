from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from processor.backtest.inference import AutoOptions, infer_problem
from producers import DriftlineError
from producers.tables import TableOptions
from producers.times import read_time

ROWS = 3000
UNTOLD = AutoOptions()
random = np.random.default_rng(0)
HOURS = pd.date_range("2024-01-01", periods=ROWS, freq="h")
WORDS = ["late", "request", "refund", "thanks", "broken", "invoice", "again", "please"]
CODES = random.integers(100_000, 999_999, 200)


@pytest.fixture
def inferred(tmp_path):
    def inferred(columns, auto=UNTOLD, **options):
        frame = pd.DataFrame(columns)
        noise = np.random.default_rng(1).normal(size=(2, len(frame)))
        frame.assign(**{"x": noise[0]} | ({} if "y" in frame else {"y": noise[1]})).to_csv(
            path := tmp_path / "table.csv", index=False
        )
        return infer_problem(path, TableOptions(target="y", **options), auto=auto)

    return inferred


def role_of(problem, name):
    roles = [key for key in ("time", "text", "series", "categorical") if key in problem.keys]
    found = [key for key in roles if name in np.atleast_1d(problem.keys[key])]
    return found[0] if found else "number" if name in problem.keys["features"] else None


COLUMNS = [
    ("c", HOURS, "time"),
    ("c", HOURS.strftime("%d/%m/%Y %H:%M"), "time"),
    ("c", HOURS.strftime("%Y%m%dT%H%M%S"), "time"),
    ("c", HOURS.strftime("%Y%m%d"), "time"),
    ("c", 1_700_000_000 + 3600 * np.arange(ROWS), "time"),
    ("created_at", 1_700_000_000_000 + 3_600_000 * np.arange(ROWS), "time"),
    ("c", HOURS.strftime("%H:%M"), "categorical"),
    ("c", [" ".join(random.choice(WORDS, 6)) for _ in range(ROWS)], "text"),
    ("c", random.choice(["New York", "San Jose de los Lagos", "Rome"], ROWS), "categorical"),
    ("c", [f"u{n}" for n in random.integers(0, 2500, ROWS)], "categorical"),
    ("c", [f"{n % 50}-{n % 7}" for n in range(ROWS)], "categorical"),
    ("c", random.choice(CODES, ROWS), "categorical"),
    ("c", CODES[random.zipf(1.5, ROWS) % 200], "categorical"),
    ("customerId", random.integers(1, 500, ROWS), "categorical"),
    ("Store", random.integers(1, 9, ROWS), "categorical"),
    ("id", random.integers(1, 500, ROWS), "categorical"),
    ("c", random.integers(1, 500, ROWS), "number"),
    ("c", random.integers(1950, 2020, ROWS), "number"),
    ("c", random.lognormal(8, 1, ROWS).astype(int), "number"),
    ("c", random.lognormal(10, 1, ROWS).round(-3).astype(int), "number"),
    ("c", random.choice(np.arange(1099, 9999, 300), ROWS), "number"),
    ("c", random.integers(1_000_000_000, 2_000_000_000, ROWS), "number"),
    ("sales_per_store", random.choice(CODES, ROWS), "number"),
    ("c", [f"A-{n}" for n in range(ROWS)], None),
    ("order_no", np.arange(ROWS), None),
    ("id", np.arange(ROWS), None),
]


@pytest.mark.parametrize(("name", "values", "role"), COLUMNS, ids=range(len(COLUMNS)))
def test_a_column_is_taken_for_what_it_is(inferred, name, values, role):
    problem = inferred({name: values})
    assert role_of(problem, name) == role
    assert problem.keys.get("time_unit") == ("ms" if name == "created_at" else None)
    if role in ("time", "text", None):
        assert any(f"column {name!r} is " in note for note in problem.notes)


@pytest.mark.parametrize(("unit", "per_day"), [("d", 1), ("us", 86_400e6), (None, 86_400e9)])
def test_a_time_in_any_unit_is_found_and_written_down(inferred, unit, per_day):
    days = 10_000 + np.arange(ROWS)[::-1] // 30
    problem = inferred({"date": days * int(per_day)})
    assert (problem.keys["time"], problem.keys.get("time_unit")) == ("date", unit)
    ((first, *_),) = next(problem.source.table.chunks(problem.source.table.features[:1]))
    assert read_time(first, unit).date() == date(1997, 5, 19)


def test_the_time_is_the_date_that_follows_the_rows(inferred):
    shuffled = np.random.default_rng(0).permutation(HOURS)
    problem = inferred({"born": shuffled, "seen": HOURS})
    assert (role_of(problem, "born"), role_of(problem, "seen")) == (None, "time")
    told = inferred({"born": shuffled, "seen": HOURS}, time="born")
    assert any("taken in the order of 'born'" in note for note in told.notes)


def panel(**axes):
    return pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)


SHOPS = ["north", "east", "south", "west"]
DAYS = [datetime(2024, 1, 1) + timedelta(n) for n in range(30)]


@pytest.mark.parametrize(
    ("table", "series"),
    [
        (panel(day=DAYS, a=range(40)), ["a"]),
        (panel(a=range(40), day=DAYS), ["a"]),
        (panel(day=DAYS, a=SHOPS, b=range(9)).sample(frac=0.7, random_state=0), ["a", "b"]),
        (panel(week=range(30), a=SHOPS).assign(lead_time=np.arange(120) % 11), ["a"]),
        (panel(day=DAYS, hour=range(24), a=SHOPS), ["a"]),
        (panel(day=DAYS, hour=range(24)), None),
        (panel(day=DAYS, a=SHOPS).sample(900, replace=True, random_state=0), None),
    ],
    ids=range(7),
)
def test_a_panel_has_a_series(inferred, table, series):
    assert inferred(table).keys.get("series") == series


@pytest.mark.parametrize(
    ("columns", "task"),
    [
        ({"y": np.minimum(random.poisson(1.5, ROWS), 9)}, "count"),
        (panel(day=DAYS, a=SHOPS).assign(y=np.arange(120) % 7), "count"),
        ({"y": random.integers(0, 5, ROWS)}, "multiclass"),
        ({"y": random.choice(4, ROWS, p=[0.5, 0.05, 0.4, 0.05])}, "multiclass"),
    ],
    ids=range(4),
)
def test_a_few_whole_numbers_are_amounts_where_they_count_something(inferred, columns, task):
    problem = inferred(columns)
    assert problem.keys["task"] == task
    assert "use --task" in problem.notes[-1]


def test_what_the_user_says_wins(inferred):
    columns = {"When": HOURS, "a": np.arange(ROWS) % 5, "b": "short", "c": np.arange(ROWS)}
    auto = AutoOptions(text=("B",), series=("a",), timezone="Asia/Seoul")
    keys = inferred(columns, auto, categorical=("c",), time="when").keys
    expected = {"time": "when", "text": ["B"], "series": ["a"], "categorical": ["c"]}
    assert keys.items() >= (expected | {"timezone": "Asia/Seoul"}).items()
    with pytest.raises(DriftlineError, match="need a time"):
        inferred({"a": [1.5, 2.5, 3.5]}, AutoOptions(holidays="US"))


def test_the_filter_says_what_auto_would_use(inferred):
    columns = {"when": HOURS, "order": [f"A-{n}" for n in range(ROWS)]}
    assert "--model auto would use 'when'" in inferred(columns, auto=None).notes


def test_a_spreadsheets_day_numbers_are_not_passed_over_in_silence(inferred):
    assert "save them as dates" in inferred({"date": 45_000 + np.arange(ROWS) / 24}).notes[0]


def test_an_id_that_only_the_last_row_has_is_no_category(inferred):
    problem = inferred({"id": [None] * 200 + ["order-17"]})
    assert problem.keys["features"] == ["x"]


def test_the_filter_leaves_out_dates_that_have_no_separators(inferred):
    problem = inferred({"date": HOURS[:500].strftime("%Y%m%dT000000")}, auto=None)
    assert problem.keys["features"] == ["x"]
    assert "column 'date' is left out: it holds dates or times" in problem.notes
