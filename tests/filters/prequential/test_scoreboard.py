from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics

from filters.prequential import ClassScoreboard, RegressionScoreboard


def numbers(mean):
    return SimpleNamespace(mean=mean, lower=mean - 1, upper=mean + 1, nll=lambda y: (y - mean) ** 4)


def classes(probabilities):
    def nll(y):
        return -np.log(probabilities[np.arange(len(y)), y.astype(int)])

    return SimpleNamespace(probabilities=probabilities, nll=nll)


def run(board, forecast, predicted, y, size):
    totals = board.init()
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        totals = board.add(board.start_batch(totals), forecast(predicted[rows]), y[rows])
    return board.scores(totals)


def test_the_three_windows_are_weighted_means():
    mean, y = np.random.default_rng(0).normal(size=(2, 300))
    error, age = np.abs(y - mean), np.arange(300)[::-1]
    scores = run(RegressionScoreboard(), numbers, mean, y, size=30)
    for found, weights in zip(scores.model, [age < 30, 0.5 ** (age / 200), None], strict=True):
        nll, mae, squares, covered = (
            np.average(score, weights=weights) for score in (error**4, error, error**2, error <= 1)
        )
        np.testing.assert_allclose(found, [nll, mae, np.sqrt(squares), covered], rtol=1e-12)


def test_the_better_naive_number_is_the_baseline():
    noise, board = np.random.default_rng(0).normal(size=40), RegressionScoreboard()
    walk = noise.cumsum() + np.arange(40)
    running_mean = np.r_[0, noise.cumsum()[:-1] / np.arange(1, 40)]
    for y, name, naive in [(noise, "mean", running_mean), (walk, "last", np.r_[0, walk[:-1]])]:
        scores = run(board, numbers, np.zeros(40), y, size=1)
        assert board.baselines[scores.baseline_index] == name
        expected = [np.nan, np.abs(y - naive).mean(), np.sqrt(np.mean((y - naive) ** 2)), np.nan]
        np.testing.assert_allclose(scores.baseline[-1], expected)


@pytest.mark.parametrize("count", [2, 3])
def test_class_scores_agree_with_scikit_learn(count):
    generator = np.random.default_rng(0)
    probabilities, y = generator.dirichlet(np.ones(count), 60), generator.integers(count, size=60)
    total = run(ClassScoreboard(count), classes, probabilities, y.astype(float), size=20).model[-1]
    expected = [
        metrics.log_loss(y, probabilities),
        metrics.accuracy_score(y, probabilities.argmax(1)),
        metrics.brier_score_loss(y, probabilities),
    ]
    np.testing.assert_allclose(total, expected)


def test_the_better_naive_class_is_the_baseline():
    board, flat = ClassScoreboard(), np.full((20, 2), 0.5)
    runs = run(board, classes, flat, np.repeat([0.0, 1.0], 10), size=1)
    # Laplace's rule of succession: 19 repeats and one change have the probability 19! / 21!.
    assert board.baselines[runs.baseline_index] == "last"
    assert runs.baseline[-1, 0] == pytest.approx(np.log(21 * 20) / 20)

    rare = run(board, classes, flat, np.where(np.arange(20) == 9, 1.0, 0.0), size=1)
    assert board.baselines[rare.baseline_index] == "shares"
    assert rare.baseline[-1, 0] == pytest.approx(np.log(21 * 20) / 20)


def test_padding_changes_nothing():
    board, y = RegressionScoreboard(), np.array([1.0, 3.0, np.nan])
    padded = board.add(board.init(), numbers(y / 2), np.nan_to_num(y), mask=~np.isnan(y))
    plain = board.add(board.init(), numbers(y[:2] / 2), y[:2])
    for ours, theirs in zip(padded, plain, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_forecasts_without_two_labels_behind_them_are_left_out():
    board, y = RegressionScoreboard(), 1e6 + np.array([0.0, 3.0, 5.0, -4.0])
    totals = board.init()
    for step, mean in enumerate([0.0, 0.0, 1e6, 1e6]):
        assert np.isnan(board.scores(totals).model).all() == (step <= 2)
        forecast = numbers(np.array([mean]))
        forecast.step = np.array([step])
        totals = board.add(totals, forecast, y[step : step + 1])
    assert board.scores(totals).model[-1, 1] == 4.5
    assert board.scores(totals).baseline[-1, 1] == pytest.approx((3.5 + 4 + 8 / 3) / 2)


@pytest.mark.parametrize("scale", [1e-3, 1e6])
def test_the_scale_of_the_weights_changes_no_score(scale):
    random = np.random.default_rng(0)
    y, weights = (random.random(30) < 0.2) * 1.0, random.choice([1.0, 20.0], 30)
    for board, forecast in [
        (RegressionScoreboard(), numbers(np.zeros(1))),
        (ClassScoreboard(), classes(np.full((1, 2), 0.5))),
    ]:
        plain = scaled = board.init()
        for label, weight in zip(y[:, None], weights[:, None], strict=True):
            plain = board.add(plain, forecast, label, weights=weight)
            scaled = board.add(scaled, forecast, label, weights=scale * weight)
        np.testing.assert_allclose(board.scores(scaled).baseline, board.scores(plain).baseline)
