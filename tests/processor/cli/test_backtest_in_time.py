"""`evaluate` on a table whose labels come late."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from sklearn.metrics import log_loss

from processor.backtest.inference import AutoOptions, infer_problem
from processor.backtest.table import delayed
from processor.backtest.timing import Lateness
from producers import DriftlineError
from producers.tables import TableOptions
from tests.processor.cli.test_evaluate import evaluate

DAY = pd.Timedelta(days=1)
FILTER = ("--target", "fraud", "--model", "filter", "--time", "paid", "--features", "amount")
REPORTED = ("--label-time", "reported", "--label-timeout", "10d", "--default-label", 0)


@pytest.fixture(scope="module")
def payments():
    """Eighty days. Large amounts are often frauds, and those alone are reported, within 9 days."""
    random, rows = np.random.default_rng(0), 2400
    table = pd.DataFrame({"amount": random.normal(size=rows).round(3)})
    table["paid"] = pd.date_range("2026-01-05", periods=rows, freq="48min")
    table["shop"] = random.choice(["north", "south", "east"], rows, p=[0.6, 0.3, 0.1])
    table["fraud"] = (table["amount"] + random.logistic(size=rows) / 2 > 1.5).astype(int)
    waits = pd.to_timedelta(random.integers(3600, 9 * 86_400, rows), "s")
    return table.assign(reported=(table["paid"] + waits).where(table["fraud"] == 1))


@pytest.fixture
def run(tmp_path):
    def run(table, *options):
        """The JSON object, the notes, and each row's chance of a fraud."""
        table.to_csv(path := tmp_path / "payments.csv", index=False)
        done = evaluate(path, *options, "--json", "--predictions", out := tmp_path / "out.jsonl")
        lines = list(map(json.loads, out.read_text().splitlines()))
        chances = pd.Series({line["row"]: line["probabilities"]["1"] for line in lines})
        return json.loads(done.stdout), " ".join(done.stderr.split()), chances

    return run


def test_the_scores_are_of_what_was_served_to_the_rows_whose_labels_are_all_in(payments, run):
    result, _, chances = run(payments, *FILTER, *REPORTED, "--score-from", "2026-01-20")
    since = payments["paid"][payments["paid"] >= "2026-01-20"]
    scored = since.index[: result["rows"]]
    assert 9 * DAY < since.max() - since[scored].max() <= 10 * DAY
    expected = log_loss(payments["fraud"][scored], chances[scored])
    assert result["metrics"]["nll"] == pytest.approx(expected, rel=1e-6)
    assert chances[1200:].mean() == pytest.approx(payments["fraud"][1200:].mean(), rel=0.15)


@pytest.mark.parametrize("late", [("--delay", "7d"), REPORTED])
def test_a_label_changes_nothing_that_was_served_before_it_came(payments, run, late):
    changed, row = payments.copy(), payments.index[payments["fraud"] == 0][1000]
    comes = payments["paid"][row] + 7 * DAY
    changed.loc[row, ["fraud", "reported"]] = 1, comes
    before, after = (run(table, *FILTER, *late)[2] for table in (payments, changed))
    assert before[payments["paid"] <= comes].equals(after[payments["paid"] <= comes])
    assert (before != after)[payments["paid"] > comes].all()


def test_written_settings_are_tried_with_labels_at_their_timeout(payments, run, tmp_path):
    config = tmp_path / "payments.toml"
    prompt, _, _ = run(payments, *FILTER, *REPORTED, "--write-config", config)
    (keys,) = tomllib.loads(config.read_text())["streams"].values()
    assert (keys["label_timeout"], keys["default_label"]) == ("10d", 0)
    again, _, _ = run(payments, "--config", config, "--time", "paid", *REPORTED[:2])
    assert again["metrics"] == prompt["metrics"]

    _, notes, chances = run(payments, "--config", config, "--time", "paid")
    assert "each is taken to come at the timeout, 10d after its row" in notes
    assert np.allclose(chances[payments["paid"] < payments["paid"][0] + 10 * DAY], 0.5)


@pytest.mark.parametrize(
    ("by", "parts"), [("1w", "periods"), ("1mo", "periods"), ("shop", "groups")]
)
def test_each_period_or_group_has_the_scores_of_its_own_events(payments, run, tmp_path, by, parts):
    plot = tmp_path / "parts.png"
    result, _, chances = run(payments, *FILTER, "--delay", "3d", "--by", by, "--plot", plot)
    starts = payments["paid"].dt.to_period("W" if by == "1w" else "M").dt.start_time
    names = payments["shop"] if by == "shop" else starts.dt.strftime("%Y-%m-%dT00:00:00+00:00")
    expected = {
        name: (len(rows), pytest.approx(log_loss(rows, chances[rows.index], labels=[0, 1])))
        for name, rows in payments["fraud"].groupby(names)
    }
    name = "value" if by == "shop" else "start"
    assert {p[name]: (p["rows"], p["metrics"]["nll"]) for p in result[parts]} == expected
    assert imread(plot).std() > 0.05


def test_a_delay_in_rows_that_spans_days_loses_no_label(payments, run):
    plain, _, _ = run(payments, *FILTER, "--delay", 100)
    by_month, notes, _ = run(payments, *FILTER, "--delay", 100, "--by", "1mo")
    assert "--label-timeout is taken to be 7d" in notes  # 100 rows take 80 hours
    assert (by_month["rows"], by_month["metrics"]) == (len(payments), plain["metrics"])
    hasty, _, _ = run(payments, *FILTER, "--delay", 100, "--by", "1mo", "--label-timeout", "1h")
    assert hasty["metrics"] == plain["metrics"]


def test_ids_that_recur_are_taken_for_entities(payments, run, tmp_path):
    cards = np.random.default_rng(1).integers(150, size=len(payments))
    table = payments.drop(columns="reported").assign(card=[f"card-{n}" for n in cards])
    config = tmp_path / "payments.toml"
    run(table[:900], "--target", "fraud", "--model", "auto", "--write-config", config)
    assert tomllib.loads(config.read_text())["streams"]["payments"]["entities"] == ["card"]


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("soon", REPORTED, "'reported' has 'soon', which is no time"),
        ("2025-01-01 00:00:00", REPORTED, "over a day before the time of its row"),
        (None, (*REPORTED, "--delay", "1d"), "both say when labels come"),
        (None, ("--default-label", 0), "needs --label-timeout"),
        (None, ("--delay", "11d", "--label-timeout", "10d"), "every label would be too late"),
        (None, ("--delay", "1.5"), "neither a count of rows nor a time"),
        (None, ("--by", "region"), "region"),
        (None, ("--by", "1s"), "over 1,000 parts; choose a longer period"),
        (None, ("--score-from", "2030-01-01"), "no row from 2030-01-01 on"),
    ],
)
def test_what_cannot_be_played_is_refused_by_name(payments, run, cell, options, message):
    table = payments.assign(reported=payments["reported"].dt.strftime("%Y-%m-%d %H:%M:%S"))
    table.loc[700, "reported"] = cell
    with pytest.raises(DriftlineError, match=message):
        run(table, *FILTER, *options)


@pytest.mark.parametrize("model", ["filter", "auto"])
@pytest.mark.parametrize("prefix", ["p", ""], ids=["text", "numbers"])
def test_the_written_settings_join_labels_by_the_tables_own_id(payments, tmp_path, model, prefix):
    ids = {"receipt": [f"r{n}" for n in payments.index]}
    ids["payment_id"] = [f"{prefix}{n}" for n in payments.index]
    payments.drop(columns="shop").assign(**ids).to_csv(path := tmp_path / "p.csv", index=False)
    options = TableOptions(target="fraud", time="paid", label_time="reported")
    inferred = infer_problem(path, options, auto=AutoOptions() if model == "auto" else None)
    keys = delayed(inferred, Lateness.of(None, "10d", 0), options).keys
    assert (keys["id_field"], set(keys["features"]) - {"paid"}) == ("payment_id", {"amount"})
