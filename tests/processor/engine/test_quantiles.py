"""`quantiles` on a live stream: what is served is what is scored, whatever changes between."""

import json

import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss

from processor.messages.schemas import MESSAGES
from processor.settings import parse_settings
from producers.errors import DriftlineError
from tests.support.engines import DEMAND, EXACT, Driver
from tests.support.outputs import assert_keeps

LATE = EXACT | {"label_timeout": 10}
X = np.random.default_rng(0).normal(size=(600, 2))
Y = X[:, 0] + np.random.default_rng(1).exponential(size=600) - 1


def event(n, **more):
    return {"id": n, "x0": X[n, 0], "x1": X[n, 1], **more}


def late_labels(rows, delay=5):
    for n in range(rows):
        yield event(n)
        if n >= delay:
            yield {"id": n - delay, "y": Y[n - delay]}


def test_reports_score_the_quantiles_that_were_served():
    outputs = Driver(LATE, quantiles=[0.9, 0.5]).send(*late_labels(600))
    items = [each["predictions"][0] for each in outputs if each["type"] == "prediction"][:595]
    for output in outputs[-2:]:
        MESSAGES[output["type"]].validate_python(output, extra="forbid")
    assert list(items[0]["quantiles"]) == list(outputs[-1]["quantiles"]) == ["0.5", "0.9"]
    y, ages = Y[:595], np.arange(595)[::-1]
    windows = {"batch": ages == 0, "recent": 0.5 ** (ages / 200), "total": None}
    for level, scores in outputs[-1]["quantiles"].items():
        served = np.array([item["quantiles"][level] for item in items])
        for window, weights in windows.items():
            loss = mean_pinball_loss(y, served, alpha=float(level), sample_weight=weights)
            share = np.average(y <= served, weights=weights)
            assert scores[window] == pytest.approx(
                {"pinball": loss, "below": share, "coverage": share}
            )
    # The noise is skewed, which the model does not know.
    gaps = [item["quantiles"]["0.5"] - item["mean"] for item in items[-200:]]
    assert np.mean(gaps) == pytest.approx(np.log(2) - 1, abs=0.1)


def test_neither_the_cuts_between_polls_nor_restores_change_an_output():
    messages, cut, outputs = [*late_labels(40)], Driver(LATE, quantiles=[0.5, 0.9]), []
    for first in range(0, len(messages), 7):
        outputs += cut.send(*messages[first : first + 7])
        cut.restart()
    assert outputs == Driver(cut.stream).send(*messages)


def test_the_levels_can_change_while_events_wait():
    changed, plain = Driver(LATE), Driver(LATE)
    messages, reports, answers = [*late_labels(100)], [], []
    for turn, levels in enumerate([[], [0.5, 0.9], [0.9], []]):
        changed.restart(quantiles=levels)
        some = messages[5 + 40 * turn if turn else 0 : 45 + 40 * turn]
        outputs = changed.send(*some)
        answers += [each["predictions"][0] for each in outputs if each["type"] == "prediction"]
        reports.append(outputs[-1])
        # So no waiting event has lost its forecast.
        assert outputs[-1]["metrics"]["total"] == pytest.approx(
            plain.send(*some)[-1]["metrics"]["total"]
        )
    assert [list(each["quantiles"] or ()) for each in reports] == [[], ["0.5", "0.9"], ["0.9"], []]
    served = [item["quantiles"]["0.9"] for item in answers[25:60]]
    expected = mean_pinball_loss(Y[25:60], served, alpha=0.9)
    assert reports[2]["quantiles"]["0.9"]["total"]["pinball"] == pytest.approx(expected)


@pytest.mark.parametrize("is_handed_over", [False, True])
def test_under_auto_waiting_forecasts_outlast_a_restart(is_handed_over):
    sold = np.random.default_rng(0).poisson(10, 250).tolist()
    rows = [{"id": n, "day": 20_000 + n // 5, "item": n % 5, "price": n % 3} for n in range(250)]
    steady, restarted = Driver(DEMAND), Driver(DEMAND)
    for driver in (steady, restarted):
        driver.send(*(row | {"y": y} for row, y in zip(rows[:200], sold, strict=False)))
    steady.send(*rows[200:])
    restarted.commit()
    if is_handed_over:
        replica = restarted.replica()
        for row in rows[200:]:
            restarted.poll(restarted.handed(replica.answer(json.dumps(row).encode())))
    else:
        restarted.send(*rows[200:])
    restarted.restart()
    labels = [{"id": n, "y": sold[n]} for n in range(200, 250)]
    expected = [report | {"source": {}} for report in steady.send(*labels)]
    assert all(report["late_labels"][0]["served"]["quantiles"]["0.9"] for report in expected)
    assert_keeps(restarted.send(*labels), expected)
    restarted.restart()  # which learns the labels again, with their forecasts, from the journal
    assert restarted.models()[None].summary()["rows_seen"] == 250
    assert_keeps(restarted.models()[None].summary(), steady.models()[None].summary())


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"quantiles": [50, 90]}, "above 0 and below 1"),
        ({"quantiles": 0.5}, "a list of"),
        ({"quantiles": [0.5, 0.5]}, "lists '0.5' twice"),
        ({"quantiles": [0.5], "task": "binary"}, 'needs task = "regression" or "count"'),
    ],
)
def test_bad_settings_are_named(keys, fault):
    with pytest.raises(DriftlineError, match=fault):
        parse_settings({"streams": {"s": {"task": "count", "features": 1} | keys}})
