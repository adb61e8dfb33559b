from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from filters.prequential import ClassScoreboard
from filters.ranking import RECALLS, BinaryScoreboard

BOARD, ROWS = BinaryScoreboard(ClassScoreboard()), 50_000
Z = np.random.default_rng(0).standard_normal(ROWS)
TREND = np.linspace(-5, 2, ROWS)
# What is forecast, and the true probability.
STREAMS = {
    "overconfident": (expit(2 * Z), expit(1.5 * Z)),
    "rare": (expit(1.5 * Z - 7.3), expit(1.5 * Z - 7.3)),
    "rare and clear": (expit(4 * Z - 12.7), expit(4 * Z - 12.7)),
    "rare and bunched": (0.002 + 1e-6 * Z, expit(1.5 * Z - 7.3)),
    "bunched after a wild start": (np.r_[expit(Z[:200]), 0.3 + 1e-6 * Z[200:]], expit(Z)),
    "drifting": (expit(Z / 10 + TREND), expit(Z + TREND)),
    "sorted": (expit(np.sort(Z)), expit(np.sort(Z))),
}


@jax.jit
def _add(totals, p, y, rows):
    forecast = SimpleNamespace(probabilities=jnp.column_stack([1 - p, p]), nll=jnp.zeros_like)
    mask = jnp.arange(ROWS) < rows
    return BOARD.add(BOARD.start_batch(totals), forecast, y, mask, BOARD.naive(totals, ROWS))


def add(p, y, totals=None):
    padded = (np.pad(np.asarray(part, float), (0, ROWS - len(p))) for part in (p, y))
    return jax.device_get(_add(totals or BOARD.init(), *padded, len(p)))


scores = jax.jit(BOARD.scores)


def labels(truth):
    return np.random.default_rng(1).random(len(truth)) < truth


def exact(p, y, weights=None):
    order, weights = np.argsort(p), np.ones(len(p)) if weights is None else weights
    mass, excess = (np.r_[0, part[order].cumsum()] for part in (weights, weights * (y - p)))
    tenths = np.interp(np.linspace(0, mass[-1], 11), mass, excess)
    return np.array(
        [
            metrics.roc_auc_score(y, p, sample_weight=weights),
            metrics.average_precision_score(y, p, sample_weight=weights),
            np.abs(np.diff(tenths)).sum() / mass[-1],
        ]
    )


def assert_close(found, expected):
    np.testing.assert_array_less(np.abs(found - expected), [0.003, 0.02, 0.003])


def at_thresholds(thresholds, p, y):
    flagged = p[None] >= thresholds[:, None]
    found = (flagged & y).sum(1)
    return np.array([found / flagged.sum(1), found / y.sum(), flagged.mean(1)])


def assert_true_of_the_rows(table, p, y):
    precision, recall, flagged = at_thresholds(np.asarray(table[0]), p, y)
    np.testing.assert_allclose(table[2], recall, atol=0.02)
    np.testing.assert_allclose(recall, RECALLS, atol=0.06)
    # In proportion, since a rare class makes both small.
    np.testing.assert_allclose(
        table[1::2], [precision, flagged], rtol=0.02 if y.mean() > 0.1 else 0.2
    )


@pytest.mark.parametrize("name", STREAMS)
def test_long_streams_agree_with_scikit_learn(name):
    p, y = STREAMS[name][0], labels(STREAMS[name][1])
    found = scores(add(p, y))
    assert_close(found.model[2, 3:], exact(p, y))
    assert_true_of_the_rows(found.thresholds, p, y)


def test_few_rows_give_the_highest_thresholds_that_reach_each_recall():
    p, y = expit(Z[:60]), labels(expit(Z[:60]))
    _, recalls, candidates = metrics.precision_recall_curve(y, p)
    highest = np.array([candidates[recalls[:-1] >= recall].max() for recall in RECALLS])
    expected = [highest, *at_thresholds(highest, p, y)]
    np.testing.assert_allclose(scores(add(p, y)).thresholds, expected)
    for only in (0, 1):
        totals = add(p, np.full(60, only))
        assert np.isnan(scores(totals).thresholds).all()
        assert np.isnan(BOARD.pooled_thresholds([totals, totals])).all()
        assert np.isnan(scores(totals).baseline[:, 3:5]).all()


def test_few_rows_are_exact_in_every_window():
    p, y = expit(Z[:60]), labels(expit(Z[:60]))
    found = scores(add(p[40:], y[40:], add(p[:40], y[:40]))).model[:, 3:]
    fading = 0.5 ** (np.arange(60)[::-1] / 200)
    np.testing.assert_allclose(found, [exact(p[40:], y[40:]), exact(p, y, fading), exact(p, y)])


def test_recent_rows_are_resolved_far_from_the_old_ones():
    p = np.r_[expit(Z[:-3000]), 0.01 + 1e-5 * Z[-3000:]]
    y, fading = labels(expit(Z)), 0.5 ** (np.arange(ROWS)[::-1] / 200)
    assert_close(scores(add(p, y)).model[1, 3:], exact(p, y, fading))


def test_ties_are_exact_however_many_the_rows():
    p, y = expit(np.round(Z)), labels(expit(Z))
    np.testing.assert_allclose(scores(add(p, y)).model[2, 3:5], exact(p, y)[:2])


def test_one_class_has_no_ranking():
    np.testing.assert_allclose(scores(add([0.25], [1])).model[0, 3:], [np.nan, np.nan, 0.75])
    assert np.isnan(scores(BOARD.init()).model).all()


def test_the_baseline_is_ranked_by_the_class_that_it_favours():
    y, totals = np.repeat([0, 1, 0, 1], 8), None
    for label in y:
        totals = add([0.5], [label], totals)
    found = scores(totals)
    assert BOARD.baselines[found.baseline_index] == "last"
    np.testing.assert_allclose(found.baseline[2, 3:5], exact(np.r_[0.0, y[:-1]], y)[:2])


def test_pooled_models_are_ranked_together():
    p = expit(Z + np.repeat([-2, 0, 1, 2], ROWS // 4))
    y = labels(p)
    all_totals = list(map(add, np.split(p, 4), np.split(y, 4)))
    assert_true_of_the_rows(BOARD.pooled_thresholds(all_totals), p, y)
    pooled = BOARD.pooled(all_totals)
    assert_close(np.array([windows[2] for windows in pooled.values()]), exact(p, y))
