import tracemalloc

import numpy as np
import pandas as pd
import pytest

from producers import DriftlineError
from producers.tables import TableOptions, files, in_order, read_table
from producers.tables import table as reader

random = np.random.default_rng(0)
DAYS = pd.date_range("2024-01-01", periods=40)
SALES = pd.MultiIndex.from_product([DAYS, list("abcde")], names=["day", "product"]).to_frame(False)
SALES = SALES.assign(x=random.normal(size=200), y=random.normal(size=200))
BIRTHS = pd.Timestamp("1950-01-01") + pd.to_timedelta(random.integers(0, 15_000, 200), "D")
ARRANGEMENTS = {
    "by product": lambda frame: frame.sort_values("product", kind="stable"),
    "newest first": lambda frame: frame[::-1],
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "two exports": lambda frame: pd.concat([frame[120:], frame[:120]]),
}
BY_PRODUCT, _, SHUFFLED, _ = ARRANGEMENTS.values()


@pytest.fixture
def taken(tmp_path, monkeypatch):
    """The frame's rows in the order in which they are read, and the notes."""
    monkeypatch.setattr(files, "_CHUNK_CELLS", 1)

    def taken(frame, suffix="csv", keys=(), **options):
        path = tmp_path / f"table.{suffix}"
        if suffix == "jsonl":
            frame.to_json(path, orient="records", lines=True, date_format="iso")
        else:
            getattr(frame, f"to_{suffix}")(path, index=False)
        options = TableOptions(target="y", **options)
        table = in_order(read_table(path, options), options, keys)
        chunks = list(table.numbered_chunks([table.target]))
        rows = frame.iloc[[number for numbers, _ in chunks for number in numbers]]
        labels = [label for _, (some,) in chunks for label in some]
        assert labels == pytest.approx(rows["y"].tolist(), abs=1e-9)
        return rows, " ".join(table.notes)

    return taken


def by_day(frame):
    return SALES.loc[frame.index].sort_values("day", kind="stable").index.tolist()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_rows_go_by_their_time_and_those_of_one_time_by_the_file(taken, arrangement, suffix):
    frame = ARRANGEMENTS[arrangement](SALES.assign(tags=[["a"]] * 200))
    rows, notes = taken(frame, suffix, features=("x",))
    assert rows.index.tolist() == by_day(frame)
    assert "in the order of 'day'" in notes
    assert taken(frame, suffix, exclude=("tags",), keep_order=True)[0].index.equals(frame.index)


SECONDS = (SALES["day"] - pd.Timestamp(0)) // pd.Timedelta("1s")
ZONES = ["Asia/Tokyo", "America/Lima"]
SPELLINGS = {
    "day first": {"day": SALES["day"].dt.strftime("%d/%m/%Y")},
    "month first": {"day": SALES["day"].dt.strftime("%m/%d/%y 1:30 PM")},
    "words": {"when": SALES["day"].dt.strftime("%b %d, %Y")},
    "a zone's name": {"day": SALES["day"].dt.strftime("%Y-%m-%d 08:00 CST")},
    "digits": {"key": SALES["day"].dt.strftime("%Y%m%d")},
    "offsets": {
        "at": [
            pd.Timestamp(s // 24 + 1e9, unit="s", tz=ZONES[n % 2]).isoformat()
            for n, s in enumerate(SECONDS)
        ]
    },
    "seconds": {"ts": SECONDS},
    "seconds and milliseconds": {"created_at": SECONDS * np.tile([1, 1000], 100)},
    "nanoseconds": {"ts": SECONDS * 10**9},
    "days": {"date": SECONDS // 86_400},
    "a spreadsheet's days": {"date": SECONDS // 86_400 + 25_569},
    "a counter": {"day": np.arange(200) // 5},
    "parts": {part: getattr(SALES["day"].dt, part) for part in ("day", "month", "year")},
    "an hour": {"date": DAYS[np.arange(200) // 50], "hour": np.arange(200) // 5 % 10 + 8},
    "a clock": {"Date": "2024-01-01", "Time": [f"{n // 15}:{n // 5 % 3}0" for n in range(200)]},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_time_orders_the_rows_however_it_is_written(taken, spelling):
    frame = SALES.drop(columns="day").assign(**SPELLINGS[spelling])
    assert taken(SHUFFLED(frame))[0].index.tolist() == by_day(SHUFFLED(frame))
    assert "order" not in taken(frame)[1]


def test_a_small_counter_is_a_time_where_it_restarts_with_each_product(taken):
    weeks = SALES.drop(columns="day").assign(week=np.arange(200) // 5)
    assert taken(BY_PRODUCT(weeks))[0].index.equals(SALES.index)
    weekdays = SALES.drop(columns="day").assign(day=np.arange(200) // 5 % 7)
    assert taken(weekdays)[0].index.equals(SALES.index)


def test_a_row_with_no_time_follows_the_one_above_it(taken):
    frame = pd.DataFrame({"day": ["", "2024-03-01", "NA", "2024-01-01", "2024-02-01"], "y": 1})
    rows, notes = taken(frame)
    assert rows.index.tolist() == [0, 3, 4, 1, 2]
    assert "2 row(s) have no time" in notes


@pytest.mark.parametrize(
    ("names", "other"),
    [
        (("order_date", "birth_date"), BIRTHS),
        (("a", "b"), BIRTHS),
        (("bought", "signed_up"), SHUFFLED(SALES)["day"].to_numpy()),
        (("picked_up", "delivered"), SALES["day"] + pd.to_timedelta(np.arange(200) % 3, "D")),
        (("seen", "refunded"), SHUFFLED(SALES)["day"].where(SALES["x"] > 1).to_numpy()),
    ],
    ids=range(5),
)
def test_another_date_does_not_decide_even_if_the_file_follows_it(taken, names, other):
    frame = SALES.assign(**{names[1]: other}).rename(columns={"day": names[0]})
    assert taken(frame)[0].index.equals(frame.index)
    frame = frame.sort_values(names[1])
    assert taken(frame)[0].index.tolist() == by_day(frame)


def test_a_lone_birth_date_orders_nothing(taken):
    frame = SALES.drop(columns="day").assign(dateOfBirth=BIRTHS)
    assert taken(frame)[0].index.equals(frame.index)


def test_an_order_that_is_in_doubt_is_refused_with_the_remedy(taken):
    frame = SHUFFLED(SALES.assign(b=SHUFFLED(SALES)["day"].to_numpy()).rename(columns={"day": "a"}))
    with pytest.raises(DriftlineError, match=r"none of 'a', 'b'.*--time"):
        taken(frame)
    assert taken(frame, order_by="A")[0].index.tolist() == by_day(frame)
    frame = pd.DataFrame({"day": ["03/02/2024", "01/03/2024", "02/01/2024"], "y": 1})
    with pytest.raises(DriftlineError, match="--dates dmy or --dates mdy"):
        taken(frame)
    assert taken(frame, dates="dmy")[0].index.tolist() == [2, 0, 1]


def test_sorting_takes_no_more_memory_for_a_longer_table(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_CELLS", 1000)
    monkeypatch.setattr(reader, "_KEPT_BYTES", 0)
    peaks, options = [], TableOptions()
    for rows in (3000, 30_000):
        lines = (f"{1_700_000_000 - n},{n % 7}\n" for n in range(rows))
        (path := tmp_path / "long.csv").write_text("ts,x\n" + "".join(lines))
        table = read_table(path, options)
        tracemalloc.start()
        firsts = [numbers[0] for numbers, _ in in_order(table, options).numbered_chunks([])]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert firsts[0] == rows - 1
    assert peaks[1] < 1.5 * peaks[0]


ROWS = pd.DataFrame(
    {
        "shop": random.choice(list("abcd"), 600),
        "day": random.choice(DAYS[:3], 600),
        "binary": random.integers(0, 2, 600),
        "rare": random.random(600) < 0.02,
        "kind": random.choice(["red", "green", "blue", "grey"], 600),
        "amount": random.normal(size=600),
        "count": random.poisson(5, 600),
    }
)


def labelled(label, *others):
    return ROWS[[*others, label]].rename(columns={label: "y"}).assign(x=random.normal(size=600))


def in_any_blocks(frame):
    return pd.concat([block for _, block in SHUFFLED(frame).groupby("y", sort=False)])


SORTED = {
    "up": lambda frame: frame.sort_values("y"),
    "down": lambda frame: frame.sort_values("y", ascending=False),
    "twice": lambda frame: pd.concat([frame[:300].sort_values("y"), frame[300:].sort_values("y")]),
    "by shop": lambda frame: frame.sort_values(["shop", "y"]),
}


def follows(rows):
    """The correlation of each label with the one before."""
    ranks = rows["y"].rank().to_numpy()
    return np.corrcoef(ranks[1:], ranks[:-1])[0, 1]


@pytest.mark.parametrize("sort", SORTED)
@pytest.mark.parametrize("label", ["binary", "rare", "kind", "amount", "count"])
def test_rows_that_are_sorted_by_their_labels_are_shuffled(taken, label, sort):
    frame = labelled(label, "shop")
    rows, notes = taken(SORTED[sort](frame))
    assert "sorted by 'y'" in notes
    assert abs(follows(rows)) < 0.2
    assert sorted(rows.index) == frame.index.tolist()
    assert taken(frame)[0].index.equals(frame.index)


def test_classes_may_stand_in_any_order_within_any_group(taken):
    frame = labelled("kind", "shop")
    shops = pd.concat([in_any_blocks(rows) for _, rows in frame.groupby("shop")])
    assert abs(follows(taken(in_any_blocks(frame))[0])) < 0.2
    assert abs(follows(taken(shops)[0])) < 0.2
    interleaved = shops.iloc[np.argsort(shops.groupby("shop").cumcount(), kind="stable")]
    assert "within each 'shop'" in taken(interleaved, key="shop")[1]


@pytest.mark.parametrize("by", [["day", "y"], ["y"]], ids=str)
def test_rows_of_one_date_are_shuffled_among_themselves(taken, by):
    frame = labelled("binary", "day").sort_values(by)
    rows, _ = taken(frame)
    assert rows["day"].is_monotonic_increasing
    assert abs(follows(rows)) < 0.2
    assert taken(frame)[0].index.equals(rows.index)


CHANGES = random.choice(2000, 8, replace=False)
STREAMS = {
    "long runs": {
        "y": np.isin(np.arange(2000), CHANGES).cumsum() % 2,
        "batch": np.arange(2000) // 24,
    },
    "runs of many classes": {"y": np.repeat(random.integers(0, 6, 40), 50)},
    "a trend": {"y": np.arange(2000) + 3 * random.normal(size=2000)},
    "a walk": {"y": random.normal(size=2000).cumsum()},
    "a meter": {"y": random.random(40).cumsum(), "day": DAYS},
    "products of rising size": SALES.assign(y=np.arange(200) % 5 + random.random(200)),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_a_stream_whose_labels_have_a_past_keeps_its_order(taken, stream):
    frame = pd.DataFrame(STREAMS[stream])
    assert taken(frame)[0].index.equals(frame.index)
