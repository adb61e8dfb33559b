import shutil

import pytest
from river import datasets, evaluate, linear_model, metrics, preprocessing

from benchmarks import accuracy, peers


@pytest.fixture
def problem(tmp_path):
    """A table that the recipes do not know, so its last column is the target."""
    shutil.copy(datasets.Phishing().path, tmp_path / "unknown.csv.gz")
    ((_, problem, _),) = accuracy.cases(tmp_path, only=None)
    return problem


# River's delay of n lets a label arrive before the prediction n rows later; ours comes after it.
@pytest.mark.parametrize(("delay", "rivers_delay"), [(0, None), (20, 21)])
def test_peers_are_scored_as_river_scores_itself(problem, delay, rivers_delay):
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    expected = evaluate.progressive_val_score(
        datasets.Phishing(), model, metrics.LogLoss(), delay=rivers_delay
    )
    examples = peers.examples(problem.source.table, problem.classes)
    loss = peers.prequential_loss("River linear", examples, classes=2, delay=delay)
    assert loss == pytest.approx(expected.get(), rel=1e-9)


def test_the_linear_default_is_no_worse_than_the_linear_peers_on_phishing(problem, tmp_path):
    theirs = accuracy.peer_losses(problem, 0, tmp_path / "cache")
    assert accuracy.peer_losses(problem, 0, tmp_path / "cache") == theirs
    best = min(theirs[peer] for peer in peers.LINEAR_PEERS)
    assert accuracy.driftline(problem, (), 0).loss <= 1.01 * best < 0.28


def test_amounts_are_scored_on_every_row_as_the_peers_are(tmp_path):
    labels = [1000 + row % 2 + row / 1e6 for row in range(200)]
    (tmp_path / "level.csv").write_text(
        "x,y\n" + "".join(f"{row % 7 / 2},{y}\n" for row, y in enumerate(labels))
    )
    ((_, problem, _),) = accuracy.cases(tmp_path, only=None)
    outcome = accuracy.driftline(problem, (), 0)
    # The first forecasts are 0: one of the running mean's, and two of the model's.
    assert outcome.naive == pytest.approx(1000 / 200 + 0.5, abs=0.05)
    assert outcome.loss > 2 * 1000 / 200
