import io
import json
import tomllib

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from processor.backtest.evaluation import Scoring
from processor.backtest.plot import calibration_points
from processor.backtest.run import Backtest
from processor.backtest.summary import as_json, as_text
from processor.backtest.table import delayed
from processor.backtest.timing import Lateness
from processor.backtest.written import settings_text
from processor.engine import Engine, Record
from processor.producing.feeding import feed_for_stream
from processor.settings import parse_settings
from producers import DriftlineError
from producers.tables import TableOptions
from producers.tables.table import rows


def backtest(problem, delay=0, **setting):
    scoring = Scoring(setting.pop("warm_up", 0))
    return Backtest(delayed(problem, Lateness(rows=delay)), scoring, **setting)


def test_a_line_that_is_appended_to_written_settings_is_a_setting_of_the_stream():
    keys = {"categorical": {"shop": 8, "a.b c": 4}, "task": "binary"}
    text = settings_text("s", keys) + "explain = 3\n"
    assert tomllib.loads(text) == {"streams": {"s": keys | {"explain": 3}}}


def live(evaluation, events):
    """The outputs of a stream with the settings that `--write-config` gives."""
    settings = parse_settings(tomllib.loads(settings_text("shop-sales", evaluation.problem.keys)))
    records = [
        Record("shop-sales", 0, offset, 0, None, json.dumps(event).encode())
        for offset, event in enumerate(events)
    ]
    return [json.loads(output.value) for output in Engine(settings).process(records)]


def labelled_events(problem):
    names = [column.name for column in problem.source.table.features]
    return [
        {"shop": row.key, "id": number, "y": row.label}
        | dict(zip(names, row.features, strict=True))
        for number, row in enumerate(rows(problem.source.table))
        if row.label is not None
    ]


@pytest.mark.parametrize("exclude", [("shop",), ()], ids=["numbers", "with a category"])
def test_the_scores_are_those_of_the_live_stream(problem_of, sales, exclude):
    problem = problem_of(sales, exclude=exclude)
    evaluation = backtest(problem).run(checkpoints=[100])
    reports = live(evaluation, labelled_events(problem))
    for scores, report in zip(evaluation.history, (reports[97], reports[-1]), strict=True):
        assert scores.rows == report["rows_seen"]
        assert scores.metrics["total"] == report["metrics"]["total"]
        assert scores.baseline["total"] == report["baseline"]["total"]
    # A summary outside the kernel is compiled apart from it, and may round its last bit otherwise.
    ours, theirs = evaluation.models[0].summary()["posterior"], reports[-1]["posterior"]
    assert ours["names"] == theirs["names"]
    for field in ("mean", "std", "q"):
        assert ours[field] == pytest.approx(theirs[field], rel=1e-13)


def test_named_classes_are_learned_as_the_live_stream_learns_them(problem_of):
    rows = "".join(f"{n % 5}.5,{'low' if n % 5 < 2 else 'high'}\n" for n in range(60))
    problem = problem_of("a,y\n" + rows)
    evaluation = backtest(problem).run()
    report = live(evaluation, labelled_events(problem))[-1]
    assert evaluation.scores.metrics["total"] == pytest.approx(
        report["metrics"]["total"], rel=1e-12
    )
    assert report["metrics"]["total"]["accuracy"] > 0.8
    assert evaluation.models[0].predict({"a": 0.5})[0]["label"] == "low"


CELLS = st.sampled_from(["", "0.5", "-2.25", "7.5", "1e120", "1e300"])


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=6))
@example([("1.5", "1.5", "1e120")])
@example([("", "", "1.5")])
def test_any_table_has_the_outcome_that_it_has_when_it_is_produced(problem_of, odd_rows):
    plain = [(f"{n}.5", f"{n % 2}.5", f"{3 * n}.25") for n in range(4)]
    problem = problem_of("a,b,y\n" + "\n".join(map(",".join, [*plain, *odd_rows, *plain])))
    evaluation = backtest(problem).run()
    feed = feed_for_stream(
        problem.source.table.path, TableOptions(), evaluation.models[0].settings, False
    )
    outputs = live(evaluation, [event for _, event in feed.messages(1) if "y" in event])
    reports = [output for output in outputs if output["type"] == "report"]
    assert evaluation.scores.rows == len(reports)
    refused = [int(note.split()[0]) for note in evaluation.omissions.notes if "refused" in note]
    assert sum(refused) == len(outputs) - len(reports)
    assert evaluation.scores.metrics["total"] == pytest.approx(
        reports[-1]["metrics"]["total"], rel=1e-12
    )


def test_only_the_rows_within_the_delay_wait(problem_of, sales):
    prepared, waiting = backtest(problem_of(sales, exclude=("shop",)), delay=3), []
    statistics = prepared.engine.statistics
    prepared.run([100, 200], lambda _: waiting.append(statistics()["table"].waiting))
    assert (max(waiting), waiting[-1]) == (3, 0)


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("key", ["y", "X", "id"])
def test_the_key_column_may_have_any_name(problem_of, sales, key, delay):
    usual = backtest(problem_of(sales, key="shop"), delay=delay).run()
    renamed = sales.replace("shop,a,b,y", f"{key},a,b,t")
    evaluation = backtest(problem_of(renamed, target="t", key=key), delay=delay).run()
    assert {model.key for model in evaluation.models} == {"north", "south"}
    assert evaluation.scores == usual.scores


@pytest.mark.parametrize(
    ("cell", "sent"),
    [("1.0", "1.0"), ("1.0", 1), ("1", "1.00"), ("TRUE", True), ("e\u0301", " é ")],
)
def test_a_category_of_the_table_is_known_however_a_producer_writes_it(problem_of, cell, sent):
    effects = {cell: 10, "2.5": 0, "large": -10}
    rows = "".join(
        f"{size},{effect + n / 100}\n" for n in range(30) for size, effect in effects.items()
    )
    (model,) = backtest(problem_of("size,y\n" + rows, categorical=("size",))).run().models
    assert model.predict({"size": sent})[0]["mean"] == pytest.approx(10, abs=1)


def test_a_table_of_which_no_row_can_be_learned_says_why(problem_of):
    with pytest.raises(DriftlineError, match=r"no row could be learned.*1e\+120"):
        backtest(problem_of("a,y\n1,1e120\n2,2e120\n3,3e120\n", task="regression")).run()


def test_rows_without_a_target_are_counted(problem_of, sales):
    evaluation = backtest(problem_of(sales, exclude=("shop",))).run()
    result = as_json(evaluation)
    assert (result["rows"], result["rows_without_target"], result["rows_skipped"]) == (294, 6, 6)
    assert evaluation.omissions.notes == ["6 of 300 rows have no target and were skipped"]


def test_keyed_scores_weigh_every_row_equally(problem_of, sales):
    problem = problem_of(sales, key="shop")
    evaluation = backtest(problem).run()
    batches = [report["metrics"]["batch"] for report in live(evaluation, labelled_events(problem))]
    errors = np.array([batch["mae"] for batch in batches if batch["mae"] is not None])
    total = evaluation.scores.metrics["total"]
    assert {model.key for model in evaluation.models} == {"north", "south"}
    assert as_json(evaluation)["rows_unscored"] == len(batches) - len(errors) > 0
    assert total["mae"] == pytest.approx(errors.mean())
    assert total["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))


@pytest.mark.parametrize("delay", [1, 25, 1000])
def test_a_delayed_row_is_scored_on_what_was_known_when_it_came(problem_of, sales, delay):
    problem = problem_of(sales, exclude=("shop",))
    evaluation = backtest(problem, delay=delay).run()
    events = labelled_events(problem)
    timeline = [(event["id"], 0, event | {"y": None}) for event in events]
    timeline += [(e["id"] + delay, 1, {"id": e["id"], "y": e["y"]}) for e in events]
    outputs = live(evaluation, [event for *_, event in sorted(timeline)])
    served = [output["predictions"][0]["mean"] for output in outputs if "predictions" in output]
    errors = np.abs(np.subtract(served, [event["y"] for event in events]))
    is_scored = [o["metrics"]["batch"]["mae"] is not None for o in outputs if "metrics" in o]
    assert evaluation.scores.rows == 294
    expected = errors[is_scored].mean() if delay < 294 else None
    assert evaluation.scores.metrics["total"]["mae"] == pytest.approx(expected)


def test_a_whole_block_of_rows_may_lack_labels(problem_of, sales):
    problem = problem_of(sales, exclude=("shop",))
    # Row 7, which has no label, is alone between these two.
    evaluation = backtest(problem).run(checkpoints=[7, 8])
    assert [scores.rows for scores in evaluation.history] == [7, 7, 294]


def served(problem, **setting):
    file = io.BytesIO()
    evaluation = backtest(problem, predictions=file, **setting).run()
    return evaluation, list(map(json.loads, file.getvalue().splitlines()))


@pytest.mark.parametrize("delay", [0, 25, 1000])
@pytest.mark.parametrize("options", [{"exclude": ("shop",)}, {"key": "shop"}, {}], ids=str)
def test_the_predictions_are_those_that_were_scored(problem_of, sales, options, delay):
    problem = problem_of(sales, **options)
    evaluation, items = served(problem, delay=delay)
    assert evaluation.scores == backtest(problem, delay=delay).run().scores
    assert [item["row"] for item in items] == list(range(300))
    assert items[0].keys() - {"rows_seen"} == {"row", "mean", "std", "lower", "upper"}
    labels = np.array([row.label for row in rows(problem.source.table)], float)
    errors = np.abs(labels - [item["mean"] for item in items])
    errors[[item["rows_seen"] < 2 for item in items]] = np.nan  # the label's size was not known

    def mean(errors):
        return pytest.approx(np.nanmean(errors)) if delay < 300 else None

    assert evaluation.scores.metrics["total"]["mae"] == mean(errors)

    warm = backtest(problem, delay=delay, warm_up=40).run().scores
    assert warm.rows == 255
    assert warm.metrics["total"]["mae"] == mean(errors[40:])


@pytest.mark.parametrize("delay", [0, 1])
def test_a_refused_row_has_no_prediction_and_is_counted_once(problem_of, delay):
    evaluation, items = served(problem_of("a,b,y\n1.5,2,1.5\n,,2.5\n2.5,1,3.5\n"), delay=delay)
    assert [item["row"] for item in items] == [0, 2]
    (note,) = evaluation.omissions.notes
    assert note.startswith("1 record(s) were refused as no_features, first in row 2: ")


def test_settings_that_need_a_clock_or_limit_the_wait_lose_no_row_of_a_table(problem_of, sales):
    problem = problem_of(sales, exclude=("shop",))
    limited = problem.with_keys(label_timeout="60d", learn_after="60d", max_waiting=2)
    assert backtest(limited, delay=25).run().scores == backtest(problem, delay=25).run().scores


def test_a_warm_up_is_suggested_where_it_helps(problem_of, sales):
    def verdict(evaluation):
        return as_text(evaluation).renderables[-1].plain

    random = np.random.default_rng(0)
    lines = [f"{a},{b},{1e6 + a + 0.1 * noise}" for a, b, noise in random.normal(size=(1000, 3))]
    problem = problem_of("\n".join(["a,b,y", *lines]))
    assert "--warm-up 100 " in verdict(backtest(problem).run())
    warm = backtest(problem, warm_up=100).run()
    assert warm.scores.metrics["total"]["rmse"] == pytest.approx(0.1, rel=0.1)
    assert "--warm-up" not in verdict(warm)
    assert "--warm-up" not in verdict(backtest(problem_of(sales, exclude=("shop",))).run())
    with pytest.raises(DriftlineError, match="none of the 1,000 rows"):
        backtest(problem, warm_up=1000)


def test_keyed_probabilities_are_ranked_across_the_keys(problem_of):
    random = np.random.default_rng(0)
    x, shop = random.standard_normal(100), np.arange(100) % 2
    y = (x + 2 * shop + random.standard_normal(100) > 1).astype(int)
    rows = (f"{a},{'ns'[key]},{label}\n" for a, key, label in zip(x, shop, y, strict=True))
    problem = problem_of("x,shop,y\n" + "".join(rows), key="shop")
    evaluation = backtest(problem).run()
    reports = live(evaluation, labelled_events(problem))
    miss = np.array([report["metrics"]["batch"]["calibration_error"] for report in reports])
    given = np.where(y, 1 - miss, miss)
    assert evaluation.scores.metrics["total"]["auc"] == pytest.approx(roc_auc_score(y, given))
    assert evaluation.scores.baseline["total"]["auc"] is None


def test_the_calibration_plot_shows_forecasts_beside_what_came(problem_of):
    random = np.random.default_rng(0)
    a = random.normal(size=2000)
    y = random.random(2000) < 1 / (1 + np.exp(-2 * a))
    lines = (f"{'ab'[n % 2]},{a[n]},{y[n]:d}" for n in range(2000))
    evaluation, items = served(problem_of("\n".join(["shop,a,y", *lines]), key="shop"))
    chances = np.array([item["probabilities"]["1"] for item in items])
    tenths = chances.argsort().reshape(10, -1)
    forecast, share, counts = calibration_points(evaluation)
    assert counts.sum() == pytest.approx(2000)
    assert forecast == pytest.approx(chances[tenths].mean(axis=1), abs=0.02)
    assert share == pytest.approx(y[tenths].mean(axis=1), abs=0.05)
