import json
import subprocess
import sys
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from river import datasets
from sklearn.metrics import log_loss, roc_auc_score
from typer.testing import CliRunner

from driftline import load_model
from processor.cli import app
from processor.engine import Engine
from processor.settings import load_settings
from producers import DriftlineError

PHISHING = datasets.Phishing()


def evaluate(*arguments):
    done = CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def test_a_table_gives_scores_a_picture_and_a_warm_start(tmp_path):
    plot, config, export = (tmp_path / name for name in ("a.png", "a.toml", "a.safetensors"))
    files = ("--plot", plot, "--write-config", config, "--export", export)
    result = json.loads(evaluate(PHISHING.path, "--target", "is_phishing", "--json", *files).stdout)
    assert result["rows"] == 1250
    names = {"nll", "accuracy", "brier", "auc", "average_precision", "calibration_error"}
    assert result["metrics"].keys() == result["baseline"].keys() == names
    assert result["metrics"]["accuracy"] > 0.88 > 0.6 > result["baseline"]["accuracy"]
    assert imread(plot).std() > 0.05

    engine = Engine(load_settings(config))
    engine.put("phishing", load_model(export))
    (model,) = engine.models("phishing")
    for name, values in model.summary()["thresholds"].items():
        assert result["thresholds"][name] == pytest.approx(values)
    assert result["thresholds"]["recall"] == pytest.approx([0.1, 0.25, 0.5, 0.75, 0.9], abs=0.06)
    events, labels = zip(*PHISHING.take(200), strict=True)
    guesses = [row["label"] for row in model.predict(events)]
    assert sum(guess == label for guess, label in zip(guesses, labels, strict=True)) > 170


def test_a_table_is_evaluated_without_importing_the_kafka_client():
    script = (
        "import sys; from processor.cli import app;"
        "app(sys.argv[1:], standalone_mode=False); assert 'kafka' not in sys.modules"
    )
    arguments = ["evaluate", PHISHING.path, "--target", "is_phishing"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)


def test_without_a_target_the_columns_are_listed():
    with pytest.raises(DriftlineError, match=r"--target: one of .*'https'.*'is_phishing'"):
        evaluate(PHISHING.path)


def test_a_small_error_is_not_rounded_to_none(tmp_path):
    rows = "".join(
        f"{n * 37 % 101},{n * 53 % 97},{n * 37 % 101 + n * 53 % 97}\n" for n in range(600)
    )
    (path := tmp_path / "sums.csv").write_text("a,b,y\n" + rows)
    assert "is over 99% below" in evaluate(path, "--target", "y", "--warm-up", 300).stdout


def test_a_files_text_stays_text(tmp_path):
    rows = "".join(f"{n % 7}.5,{n % 5}.5,{n}.5\n" for n in range(30))
    (path := tmp_path / "odd.csv").write_text('[/red]\x1b[2J,"$\\nope{ ""$",y\n' + rows)
    files = ("--plot", tmp_path / "odd.png", "--write-config", tmp_path / "odd.toml")
    printed = evaluate(path, "--target", "y", *files).output
    assert "[/red]" in printed
    assert "\x1b" not in printed
    features = load_settings(tmp_path / "odd.toml").stream("odd").features
    assert features == ("[/red]\x1b[2J", '$\\nope{ "$')


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--hidden", "wide"), "layer widths"),
        (("--explain", "3"), "--predictions"),
        (("--plot", "picture.txt"), ".png"),
        (("--export", "no/such/folder/model"), "no such folder"),
        (("--write-config", "table.csv"), "overwritten"),
        (("--task", "ranking"), "one of regression"),
        (("--stream", "sales"), "--config"),
        (("--predictions", "table.csv"), "overwritten"),
        (("--model", "forest"), "filter or auto"),
        (("--model", "filter", "--text", "a"), "--text needs --model auto"),
        (("--series", "a", "--hidden", "4"), "--hidden is for"),
        (("--series", "y"), "another part"),
        (("--exclude", "b"), "no column 'b'"),
        (("--key", "a,y"), "another part"),
        (("--topic", "orders"), "either a FILE or --topic"),
        (("--root", "payload"), "--root is for --topic"),
    ],
)
def test_a_mistake_is_named_before_the_run(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.csv").write_text("a,y\n1,0\n2,1\n")
    with pytest.raises(DriftlineError, match=cause):
        evaluate("table.csv", "--target", "y", *options)


@pytest.fixture
def shops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{'ab'[n % 2]},{n % 7}.5,{n % 7 * (-1) ** n}.25\n" for n in range(60))
    (tmp_path / "shops.csv").write_text("Shop,Price,Sold\n" + rows)
    return tmp_path


def test_a_written_settings_file_gives_the_same_scores_and_an_edited_one_others(shops):
    inferred = ("--target", "Sold", "--key", "Shop", "--write-config", "shops.toml")
    first = evaluate("shops.csv", *inferred, "--json").stdout
    assert evaluate("shops.csv", "--config", "shops.toml", "--json").stdout == first

    (shops / "mine.toml").write_text(
        '[streams.other]\ntask = "binary"\nfeatures = 1\n'
        '[streams.sales]\ntask = "regression"\nfeatures = ["price"]\ntarget = "sold"\n'
        "keyed = true\nq = 0.0\n"
    )
    given = ("--config", "mine.toml", "--stream", "sales", "--key", "shop", "--export", "model")
    result = json.loads(evaluate("shops.csv", *given, "--json").stdout)
    assert (result["rows"], result["models"]) == (60, 2)
    assert result["metrics"] != json.loads(first)["metrics"]
    assert load_model("model", "a").summary()["posterior"]["q"] == 0
    with pytest.raises(DriftlineError, match="in that file"):
        evaluate("shops.csv", *given, "--hidden", "4")


def test_a_key_of_two_columns_and_marks_for_gaps_are_written_and_read_back(shops):
    cells = [("ab"[n % 2], f"0{n % 3}", "gone" if n == 5 else n % 7, n / 4) for n in range(60)]
    rows = [("shop", "aisle", "price", "y"), *cells, ("a", "00", 1, -200.0), ("", "00", 1, 1)]
    (shops / "a.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    options = ("--key", "shop,aisle", "--missing", "gone", "--missing", "-200", "--export", "model")
    first = evaluate(
        "a.csv", "--target", "y", *options, "--write-config", "a.toml", "--json"
    ).stdout
    stream = load_settings("a.toml").stream("a")
    assert (stream.key_field, stream.missing) == (("shop", "aisle"), ("gone", -200))
    assert [json.loads(first)[key] for key in ("rows", "models", "features")] == [59, 6, ["price"]]
    assert load_model("model", "a/02").summary()["rows_seen"] == 10

    with (shops / "a.toml").open("a") as file:
        file.write(
            'format = "avro"\nroot = "payload.after"\ndeduplicate = 5\nclock = "event"\n'
            'time = "at"\nmodel = "filter"\nlabel_topic = "outcomes"\nlabel_timeout = 9\n'
        )
    scores = json.loads(evaluate("a.csv", "--config", "a.toml", "--json").stdout)["metrics"]
    assert scores == pytest.approx(json.loads(first)["metrics"])


def test_replay_goes_on_from_an_export(shops):
    evaluate("shops.csv", "--target", "Sold", "--write-config", "shops.toml", "--export", "model")
    event = {"Shop": "a", "Price": 2.5}
    lines = f"{json.dumps(event)}\n{json.dumps(event | {'Sold': 2})}\n"
    done = CliRunner().invoke(app, ["replay", "shops.toml", "shops", "--from", "model"], lines)
    prediction, report = map(json.loads, done.stdout.splitlines())
    assert prediction["predictions"] == [pytest.approx(*load_model("model").predict(event))]
    assert report["step"] == 61


@pytest.mark.long
def test_under_auto_a_produced_file_gives_a_live_stream_the_same_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ["Day,Store,Note,Sold"]
    for n in range(480):
        day, store, is_offer = date(2024, 1, 1) + timedelta(n // 4), n % 4, n % 3 == 0
        note = f"{'big offer' if is_offer else 'plain day'} number {n}"
        sold = 20 * store + 30 * is_offer + 10 * (day.weekday() > 4) + n % 11 / 10
        lines.append(f"{day:%d/%m/%Y},00{store},{note},{sold}")
    (tmp_path / "sales.csv").write_text("\n".join(lines))
    files = ("--write-config", "sales.toml", "--plot", "sales.png", "--predictions", "served")
    done = evaluate("sales.csv", "--target", "Sold", "--model", "auto", "--json", *files)
    result = json.loads(done.stdout)
    assert (result["time"], result["series"], result["text"]) == ("Day", ["Store"], ["Note"])
    assert result["metrics"]["mae"] < result["baseline"]["mae"] / 3
    assert any("Note" in effect["fields"] for effect in result["effects"][:4])
    assert len((tmp_path / "served").read_text().splitlines()) == 480
    assert evaluate("sales.csv", "--config", "sales.toml", "--json").stdout == done.stdout

    run = CliRunner().invoke
    sent = run(app, ["produce", "file", "sales.csv", "--config", "sales.toml", "--stdout"]).stdout
    assert "2024-01-02T00:00:00" in sent.splitlines()[4]
    report = json.loads(
        run(app, ["replay", "sales.toml", "sales"], input=sent).stdout.splitlines()[-1]
    )
    assert report["metrics"]["total"] == pytest.approx(result["metrics"], rel=1e-9)


@pytest.mark.parametrize("options", [(), ("--key", "shop", "--delay", 3)], ids=str)
def test_a_table_in_another_order_scores_and_is_sent_as_in_that_of_its_time(shops, options):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 200))
    days = pd.date_range("2024-01-01", periods=100).repeat(2)
    columns = {"day": days, "shop": ["north", "south"] * 100, "a": a, "b": b}
    frame = pd.DataFrame(columns | {"y": a + np.arange(200) / 10 + noise})
    frame.to_csv("timed.csv", index=False)
    by_shop = frame.sort_values("shop", kind="stable")
    by_shop.to_csv("sorted.csv", index=False)

    told = ("--target", "y", "--features", "a,b", "--json", *options)
    right = evaluate("timed.csv", *told, "--predictions", "right", "--write-config", "a.toml")
    done = evaluate("sorted.csv", *told, "--predictions", "served")
    assert done.stdout == right.stdout != evaluate("sorted.csv", *told, "--keep-order").stdout
    assert "order of 'day'" in done.stderr
    assert "order of" not in right.stderr
    served, expected = (pd.read_json(name, lines=True) for name in ("served", "right"))
    assert served.assign(row=by_shop.index[served["row"]]).equals(expected)
    for time in ((), ("--time", "day")):
        given = ("--config", "a.toml", *time)
        assert evaluate("sorted.csv", *given, "--json", *options[2:]).stdout == right.stdout
        for settings in (given, time):
            timed, by_name = (
                CliRunner().invoke(app, ["produce", "file", name, "--stdout", *settings]).stdout
                for name in ("timed.csv", "sorted.csv")
            )
            assert (by_name, len(timed.splitlines())) == (timed, 200)


def test_a_table_that_is_sorted_by_its_class_gives_honest_scores_and_a_sound_model(tmp_path):
    frame = pd.read_csv(PHISHING.path).sort_values("is_phishing")
    frame.to_csv(path := tmp_path / "sorted.csv", index=False)
    done = evaluate(path, "--target", "is_phishing", "--json", "--export", tmp_path / "model")
    assert "sorted by 'is_phishing'" in done.stderr
    assert json.loads(done.stdout)["metrics"]["accuracy"] == pytest.approx(0.9, abs=0.02)
    labels = frame.pop("is_phishing")
    guesses = load_model(tmp_path / "model").predict(frame.to_dict("records"))
    assert np.mean(labels == [row["label"] for row in guesses]) > 0.89


def test_a_leak_is_named_for_people_and_for_programs(shops):
    rows = (f"{n % 7}.5,{n * 37 % 60 * 2.5},{n * 37 % 60}\n" for n in range(60))
    (shops / "a.csv").write_text("a,revenue,sold\n" + "".join(rows))
    printed = evaluate("a.csv", "--target", "sold", "--write-config", "a.toml").stdout
    assert "Likely leak: 'revenue'" in printed
    (leak,) = json.loads(evaluate("a.csv", "--config", "a.toml", "--json").stdout)["leaks"]
    assert (leak["columns"], leak["left_out"]) == (["revenue"], False)
    assert "--exclude" in leak["remedy"]


def test_a_warm_up_leaves_out_the_first_rows_of_every_binary_score(tmp_path):
    options = ("--target", "is_phishing", "--warm-up", 250, "--predictions", tmp_path / "served")
    result = json.loads(evaluate(PHISHING.path, *options, "--json").stdout)
    items = map(json.loads, (tmp_path / "served").read_text().splitlines()[250:])
    chances = [item["probabilities"]["1"] for item in items]
    labels = [label for _, label in PHISHING][250:]
    assert result["rows"] == 1000
    assert result["metrics"]["nll"] == pytest.approx(log_loss(labels, chances))
    assert result["metrics"]["auc"] == pytest.approx(roc_auc_score(labels, chances), abs=1e-3)


def test_a_column_of_weights_is_no_feature_and_weighs_the_scores(tmp_path):
    path, config = tmp_path / "rates.csv", tmp_path / "rates.toml"
    path.write_text("x,Exposure,y\n" + "1,9,0\n1,1,10\n" * 200)
    options = "--task", "regression", "--weight", "exposure", "--write-config", config
    result = json.loads(evaluate(path, "--target", "y", "--json", *options).stdout)
    (stream,) = load_settings(config).streams.values()
    assert (stream.fields, stream.weight_field, result["rows"]) == (("x",), "exposure", 400)
    assert result["baseline"]["rmse"] == pytest.approx(3, abs=0.1)  # It would be 5.
    assert json.loads(evaluate(path, "--config", config, "--json").stdout) == result
