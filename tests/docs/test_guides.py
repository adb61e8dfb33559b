"""The worked guides, followed on a real broker."""

import json
import os
import re
import shutil

import pytest

from tests.support.brokers import skip_unless_ci
from tests.support.walkthrough import ROOT, follow


@pytest.fixture
def guide(tmp_path, bootstrap_servers, unique_name):
    def outputs(name, topic):
        page = f"docs/guides/{name}.md"
        (settings,) = re.findall(r"```toml\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        assert (ROOT / f"examples/{topic}.toml").read_text().endswith(settings)
        return follow(page, tmp_path, bootstrap_servers, unique_name, topic)

    return outputs


@pytest.mark.long
def test_demand(guide):
    if not (shutil.which("kcat") and shutil.which("curl")):
        skip_unless_ci("kcat or curl is not installed")
    orders, past, _, published, served = guide("demand", "sales")
    header, new, *known = (line.split(",") for line in orders.splitlines())
    assert (header, new[0], len(known)) == (["product", "total_mean", "total_q0.9"], "new", 30)
    assert all(0 < float(mean) < float(stock) for _, mean, stock in known)
    assert "below that of seasonal naive" in past
    published, served = json.loads(published), json.loads(served)
    assert (published["series"], published["origin"][:10]) == ("product-1", "2025-06-29")
    assert [step["time"][5:10] for step in served["steps"]] == ["06-29", "06-30", "07-01"]


def test_fraud(guide, monkeypatch):
    # Its backtest is long enough to repay optimised code.
    monkeypatch.setenv("XLA_FLAGS", os.environ["XLA_FLAGS"].replace("level=0", "level=1"))
    if not (shutil.which("kcat") and shutil.which("curl")):
        skip_unless_ci("kcat or curl is not installed")
    _, backtest, _, answers, report = guide("fraud", "payments")
    assert "below that of the best naive forecast" in backtest
    assert "2026-03-01" in backtest
    answers = list(map(json.loads, answers.splitlines()))
    assert all(answer["handed_over"] for answer in answers)
    first, *_, fourth = (answer["predictions"][0] for answer in answers)
    assert first["probabilities"]["1"] < 0.1 < 0.5 < fourth["probabilities"]["1"]
    reasons = {each["feature"] for each in fourth["explanation"]["effects"]}
    assert reasons & {"card: seconds since its last event", "card: events in the last hour"}
    report = json.loads(report)
    assert [row["id"] for row in report["late_labels"]] == ["new-4"]
    assert report["waiting"]["events"] == 3
    assert max(report["thresholds"]["precision"]) > 0.8


def test_offers(guide):
    sales, model = guide("offers", "offers")
    got, even, best = map(float, re.findall(r"([\d.]+)%", sales.splitlines()[-1]))
    assert got - even > (best - even) / 3
    assert "discount:basket" in json.loads(model)["posterior"]["names"]
