"""`forecast` and `evaluate --horizon`, as commands and from Python."""

import io
import json
import tomllib

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

import driftline
from processor.backtest.series.problem import Asked, series_problem
from processor.cli import app
from producers import DriftlineError
from producers.tables import TableOptions
from tests.support.engines import Driver
from tests.support.periods import DAILY, latest, means

NAMES = {"target": "y", "time": "day", "series": "item", "horizon": 14}
FLAGS = [f"--{name}={value}" for name, value in NAMES.items()] + ["--quantiles=0.1,0.5,0.9"]
LEVELS = [0.1, 0.5, 0.9]


def run(command, table, folder, *options):
    table.to_csv(path := folder / "sales.csv", index=False)
    done = CliRunner().invoke(app, [command, *map(str, (path, *options))], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


@pytest.fixture(scope="module")
def sales():
    """Six items, whose discount of 30 doubles their sales."""
    random, days = np.random.default_rng(0), pd.date_range("2025-01-01", periods=90)
    table = pd.DataFrame({"day": days.repeat(6), "item": np.tile(range(6), 90)})
    table["discount"] = random.choice([0, 0, 0, 30], len(table))
    return table.assign(y=random.poisson(5 * 2 ** table["item"] * (1 + table["discount"] / 30)))


def test_a_table_gets_the_forecasts_that_a_stream_would_serve(sales, tmp_path):
    found = pd.read_csv(io.StringIO(run("forecast", sales, tmp_path, *FLAGS).stdout))
    figures = ["mean", "lower", "upper", "q0.1", "q0.5", "q0.9"]
    assert list(found) == ["item", "day", *figures, *(f"total_{name}" for name in figures)]
    assert found["day"].tolist() == [*pd.date_range("2025-04-01", periods=14).astype(str)] * 6
    rows = sales.assign(day=sales["day"].astype(str)).to_dict("records")
    (driver := Driver(DAILY)).send(*rows)
    published = [latest(driver, item) for item in range(6)]
    assert found["mean"].tolist() == pytest.approx(np.ravel([*map(means, published)]))
    totals = [step["total"]["quantiles"]["0.9"] for each in published for step in each["steps"]]
    assert found["total_q0.9"].tolist() == totals


def test_later_rows_are_plans_and_the_files_start_a_live_stream(sales, tmp_path):
    plans = pd.DataFrame({"day": pd.Timestamp("2025-04-02"), "item": [4, 5], "discount": [30, 0]})
    names = {"output": "a.parquet", "plot": "a.png", "write-config": "a.toml", "export": "a.model"}
    files = [f"--{flag}={tmp_path / name}" for flag, name in names.items()]
    run("forecast", pd.concat([sales, plans]), tmp_path, *FLAGS, *files)
    found = pd.read_parquet(tmp_path / "a.parquet").set_index(["item", "day"])["mean"]
    assert (found["4"].iloc[1], found["5"].iloc[1]) == pytest.approx((160, 160), rel=0.12)
    assert imread(tmp_path / "a.png").std() > 0.05
    (keys,) = tomllib.loads((tmp_path / "a.toml").read_text())["streams"].values()
    assert (keys["period"], keys["horizon"], keys["task"]) == ("1d", 14, "count")
    model = driftline.load_model(tmp_path / "a.model")
    assert means(model.forecast(4)) == pytest.approx(found["4"].tolist())
    again = run("forecast", pd.concat([sales, plans]), tmp_path, "--config", tmp_path / "a.toml")
    assert pd.read_csv(io.StringIO(again.stdout))["mean"].tolist() == pytest.approx(found.tolist())


def test_a_log_is_summed_an_absent_day_is_0_and_an_empty_label_is_missing(tmp_path):
    days = pd.date_range("2025-01-01", periods=60)
    rows = [(day, "=rare()", y, 0) for day in days[::3] for y in (5, 3, -2)]
    rows += [(day, "gappy", None if n % 3 == 0 else 6, 0) for n, day in enumerate(days)]
    done = run(
        "forecast", pd.DataFrame(rows, columns=["day", "item", "y", "discount"]), tmp_path, *FLAGS
    )
    found = pd.read_csv(io.StringIO(done.stdout)).groupby("item")["mean"].mean().to_dict()
    assert found == pytest.approx({"'=rare()": 2, "gappy": 6}, rel=0.25)
    assert "40 row(s) share a period with another, and are summed" in done.stderr
    assert "40 period(s) of a series have no row, and are 0" in done.stderr


@pytest.mark.parametrize(
    ("target", "aggregate"),
    [("netRevenue", "sum"), ("amount_eur", "sum"), ("sales_price", "mean"), ("load", "mean")],
)
def test_fractions_are_summed_where_their_name_says_they_add_up(target, aggregate, tmp_path):
    log = single_sales(size=1.5).rename(columns={"y": target})
    log.to_csv(path := tmp_path / "log.csv", index=False)
    problem = series_problem(path, TableOptions(target=target, time="day"), Asked(horizon=7))
    assert problem.keys["aggregate"] == aggregate


def test_rolling_origins_are_scored_by_steps_beside_seasonal_naive(sales, tmp_path):
    files = "--plot", tmp_path / "a.png", "--predictions", tmp_path / "a.jsonl"
    result = json.loads(run("evaluate", sales, tmp_path, *FLAGS, "--json", *files).stdout)
    assert [origin[:10] for origin in result["origins"]] == [
        "2025-02-17",
        "2025-03-03",
        "2025-03-17",
    ]
    wide, ours, naive = sales.pivot(index="day", columns="item", values="y"), [], []
    for forecast in map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines()):
        past, later = (
            wide[int(forecast["series"])][each] for each in _around(forecast["origin"][:10])
        )
        scale, values = past.diff(7).abs().mean(), later.to_numpy()[1:15]
        ours.append(abs(values - [step["quantiles"]["0.5"] for step in forecast["steps"]]) / scale)
        naive.append(abs(values - np.tile(past[-7:], 2)) / scale)
    for whose, expected in ("metrics", ours), ("baseline", naive):
        assert [step[whose]["mase"] for step in result["steps"]] == pytest.approx(
            np.mean(expected, 0)
        )
    assert result["metrics"]["mase"] < 0.5 * result["baseline"]["mase"]
    assert imread(tmp_path / "a.png").std() > 0.05
    assert "below that of seasonal naive" in run("evaluate", sales, tmp_path, *FLAGS).stdout


def _around(day):
    return slice(None, day), slice(day, None)


def test_a_backtest_sees_no_value_after_its_origin(sales, tmp_path):
    changed, lines = sales.assign(y=sales["y"] + 50 * (sales["day"] > "2025-03-17")), []
    for table in (sales, changed):
        run("evaluate", table, tmp_path, *FLAGS, "--predictions", tmp_path / "a.jsonl")
        lines.append((tmp_path / "a.jsonl").read_text())
    assert lines[0] == lines[1]


def test_data_frames_come_back_of_their_kind_and_join_with_their_source(sales):
    found = driftline.forecast(sales, **NAMES, quantiles=LEVELS)
    assert found.dtypes[["item", "day"]].equals(sales.dtypes[["item", "day"]])
    other = driftline.forecast(pl.from_pandas(sales), **NAMES, quantiles=LEVELS)
    assert other["mean"].to_list() == found["mean"].tolist()
    steps = driftline.evaluate(sales, **NAMES)
    assert steps["step"].tolist() == list(range(1, 15))
    assert (steps["mase"] < steps["baseline_mase"]).all()
    items = driftline.evaluate(sales.drop(columns="day"), target="y", categorical="item", by="item")
    assert (len(items), items["rows"].sum()) == (6, 540)
    with pytest.raises(DriftlineError, match=r"^the data frame: .*'sold'"):
        driftline.forecast(sales, **NAMES | {"target": "sold"})


def inferred(tmp_path, times, **asked):
    pd.DataFrame({"day": times, "y": 1 + np.arange(len(times)) % 13}).to_csv(
        tmp_path / "a.csv", index=False
    )
    return series_problem(
        tmp_path / "a.csv", TableOptions(target="y", time="day"), Asked(3, **asked)
    )


@pytest.mark.parametrize(
    ("frequency", "period"),
    [
        ("15min", "15min"),
        ("h", "1h"),
        ("B", "1d"),
        ("W-FRI", "1w"),
        ("4W", "4w"),
        ("MS", "1mo"),
        ("ME", "1mo"),
        ("WOM-1MON", "1mo"),
        ("QS", "3mo"),
        ("YS", "12mo"),
    ],
)
def test_the_period_is_told_by_the_times(tmp_path, frequency, period):
    times = pd.date_range("1980-01-01", periods=40, freq=frequency).delete([5, 17])
    assert inferred(tmp_path, times).keys["period"] == period


@pytest.mark.parametrize(
    ("first", "last", "period", "whole"),
    [(0, 31, None, 31), (0.6, 30.1, None, 29), (0, 31, "1w", 4), (5, 42, "1w", 5)],
)
def test_a_period_that_a_log_has_only_in_part_is_left_out(tmp_path, first, last, period, whole):
    days = np.sort(np.random.default_rng(0).uniform(first, last, 2000))
    times = pd.Timestamp("2025-01-06") + pd.to_timedelta(days[(days < 9) | (days > 13)], "D")
    found = inferred(tmp_path, times.floor("s"), period=period)
    assert (found.keys["period"], found.keys["aggregate"]) == (period or "1d", "sum")
    assert found.last.number - found.first.number + 1 == whole


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "+09:00", None])
def test_times_and_names_come_back_as_the_frame_had_them(sales, zone):
    frame = sales.assign(day=sales["day"].dt.tz_localize(zone), item=sales["item"].astype(str))
    frame["item"] = frame["item"].replace("0", "NA")
    found = driftline.forecast(frame, **NAMES, quantiles=LEVELS)
    assert found["day"].min() == frame["day"].max() + pd.Timedelta(days=1)
    assert set(found["item"]) == set(frame["item"])


@pytest.mark.long
def test_hours_with_no_zone_come_back_by_the_clock_of_the_timezone():
    frame = pd.DataFrame({"at": pd.date_range("2025-07-01", periods=48, freq="h"), "y": 1})
    found = driftline.forecast(frame, target="y", time="at", horizon=2, timezone="Europe/Berlin")
    assert found["at"].astype(str).tolist() == ["2025-07-03 00:00:00", "2025-07-03 01:00:00"]


@pytest.mark.parametrize(
    ("last_day", "options", "message"),
    [
        ("2199-01-01", (), "a gap of 63,463 periods. Correct the wrong date"),
        ("2025-04-30", (), "a gap of 30 periods. Correct the wrong date"),
        (None, ("--horizon=1000000",), "--horizon is from 1 to 1,000"),
        (None, ("--period=7h",), "must divide a day"),
        (None, ("--task=binary",), "regression or count"),
        (None, ("--aggregate=most",), "'sum', 'mean' or 'last'"),
    ],
)
def test_what_cannot_be_forecast_is_refused_by_name(sales, tmp_path, last_day, options, message):
    table = sales.copy()
    table.loc[539, "day"] = pd.Timestamp(last_day or "2025-03-31")
    with pytest.raises(DriftlineError, match=message):
        run("forecast", table, tmp_path, *FLAGS, *options)


def single_sales(size=1):
    """Five items, each of which sells on one day in three."""
    random = np.random.default_rng(0)
    sold = random.poisson(0.4, (200, 5))
    days, items = (each.repeat(sold[sold > 0]) for each in sold.nonzero())
    table = pd.DataFrame({"day": pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D")})
    return table.assign(item=items, y=size * random.choice([1, 1, 2, 3], len(days)))


def test_evaluate_sums_a_log_of_single_sales_and_so_do_its_settings(tmp_path):
    log, config = single_sales(), tmp_path / "a.toml"
    done = run("evaluate", log, tmp_path, *FLAGS[:3], f"--write-config={config}")
    assert "taken for single sales" in done.stderr
    assert "too high" not in done.stderr
    driver = Driver(tomllib.loads(config.read_text())["streams"]["sales"], topic="s")
    driver.send(*log.assign(day=log["day"].astype(str)).to_dict("records"))
    forecasts = [means(latest(driver, item, horizon=14)) for item in range(5)]
    assert np.mean(forecasts) == pytest.approx(log["y"].sum() / 1000, rel=0.25)


@pytest.mark.parametrize(("size", "options"), [(1, ["--gaps=missing"]), (20, [])])
def test_evaluate_keeps_to_rows_if_told_so_or_if_they_may_be_readings(size, options, tmp_path):
    flags = *FLAGS[:3], "--task=count", f"--write-config={tmp_path / 'a.toml'}", *options
    run("evaluate", single_sales(size), tmp_path, *flags)
    assert "period" not in (tmp_path / "a.toml").read_text()
