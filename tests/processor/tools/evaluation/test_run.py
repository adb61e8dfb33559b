import json
import tomllib

import numpy as np
import pytest

from processor.engine import Engine, Record
from processor.settings import parse_settings
from processor.tools.evaluation.config import settings_text
from processor.tools.evaluation.run import Evaluator
from processor.tools.evaluation.summary import as_json, omissions
from producers.tables.messages import rows


def live(evaluation, events):
    """The outputs of a stream with the settings that `--write-config` gives."""
    settings = parse_settings(tomllib.loads(settings_text(evaluation)))
    records = [
        Record("shop-sales", 0, offset, 0, None, json.dumps(event).encode())
        for offset, event in enumerate(events)
    ]
    return [json.loads(output.value) for output in Engine(settings).process(records)]


def labelled_events(problem):
    names = [column.name for column in problem.table.features]
    return [
        {"shop": row.key, "id": number, "y": row.label}
        | dict(zip(names, row.features, strict=True))
        for number, row in enumerate(rows(problem.table))
        if row.label is not None
    ]


@pytest.mark.parametrize("exclude", [("shop",), ()], ids=["by columns", "by messages"])
def test_the_scores_are_those_of_the_live_stream(problem_of, sales, exclude):
    problem = problem_of(sales, exclude=exclude)
    evaluation = Evaluator(problem).run(checkpoints=[100])
    reports = live(evaluation, labelled_events(problem))
    for scores, report in zip(evaluation.history, (reports[99], reports[-1]), strict=True):
        assert scores.rows == report["rows_seen"]
        assert scores.metrics["total"] == report["metrics"]["total"]
        assert scores.baseline["total"] == report["baseline"]["total"]
    # A summary outside the kernel is compiled apart from it, and may round its last bit otherwise.
    ours, theirs = evaluation.models[0].summary()["posterior"], reports[-1]["posterior"]
    assert ours["names"] == theirs["names"]
    for field in ("mean", "std", "q"):
        assert ours[field] == pytest.approx(theirs[field], rel=1e-13)


def test_named_classes_are_learned_as_the_live_stream_learns_them(problem_of, sales):
    problem = problem_of(sales.replace(",y\n", ",z\n").replace("shop,", "y,"), exclude=("z",))
    evaluation = Evaluator(problem).run()
    report = live(evaluation, labelled_events(problem))[-1]
    assert evaluation.scores.metrics["total"] == report["metrics"]["total"]


def test_rows_without_a_target_are_counted(problem_of, sales):
    evaluation = Evaluator(problem_of(sales, exclude=("shop",))).run()
    result = as_json(evaluation)
    assert (result["rows"], result["rows_without_target"], result["rows_skipped"]) == (294, 6, 6)
    assert list(omissions(evaluation)) == ["6 of 300 rows have no target and were skipped"]


def test_keyed_scores_weigh_every_row_equally(problem_of, sales):
    problem = problem_of(sales, key="shop")
    evaluation = Evaluator(problem).run()
    batches = [report["metrics"]["batch"] for report in live(evaluation, labelled_events(problem))]
    errors = np.array([batch["mae"] for batch in batches])
    total = evaluation.scores.metrics["total"]
    assert {model.key for model in evaluation.models} == {"north", "south"}
    assert total["mae"] == pytest.approx(errors.mean())
    assert total["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))


@pytest.mark.parametrize("delay", [1, 25, 1000])
def test_a_delayed_row_is_scored_on_what_was_known_when_it_came(problem_of, sales, delay):
    problem = problem_of(sales, exclude=("shop",))
    evaluation = Evaluator(problem, delay=delay).run()
    events = labelled_events(problem)
    timeline = [(event["id"], 0, event | {"y": None}) for event in events]
    timeline += [(e["id"] + delay, 1, {"id": e["id"], "y": e["y"]}) for e in events]
    outputs = live(evaluation, [event for *_, event in sorted(timeline)])
    served = [output["predictions"][0]["mean"] for output in outputs if "predictions" in output]
    errors = np.subtract(served, [event["y"] for event in events])
    assert evaluation.scores.rows == 294
    assert evaluation.scores.metrics["total"]["mae"] == pytest.approx(np.abs(errors).mean())
