"""Quantiles against those of known distributions, from forecasts that know only two moments."""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy import stats

from filters import Quantiles

LEVELS = np.array([0.02, 0.1, 0.5, 0.9, 0.98])
ROWS, MESSAGE = 12_000, 200
AMOUNTS, COUNTS = Quantiles(LEVELS.tolist()), Quantiles(LEVELS.tolist(), whole=True)
SIZES = np.exp(np.random.default_rng(0).normal(size=ROWS))


class Told(NamedTuple):
    mean: np.ndarray
    std: np.ndarray
    step: np.ndarray


def told(mean, std, step=100.0):
    return Told(*(np.broadcast_to(each, ROWS).astype(float) for each in (mean, std, step)))


def run(quantiles, forecasts, y, weights=None):
    """Each row's quantiles, from before its message was learned."""
    errors, served = quantiles.init(), []
    for rows in np.arange(ROWS).reshape(-1, MESSAGE):
        forecast = Told(*(part[rows] for part in forecasts))
        served.append(quantiles.forecast(errors, forecast))
        errors = quantiles.learn(errors, forecast, y[rows], weights and np.take(weights, rows))
    served = np.concatenate(served)
    assert (np.diff(served) >= 0).all()
    return served


def pinball(y, quantiles):
    errors = (y[:, None] - quantiles)[ROWS // 4 :]
    return np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean(0)


LAWS = {
    "heavy tails": stats.t(3, loc=10 * np.log(SIZES), scale=SIZES),
    "skewed and signed": stats.gumbel_l(loc=-SIZES, scale=SIZES),
    "a long tail above 0": stats.lognorm(1.5, scale=1e6 * SIZES),
    "skewed only near 0": stats.gamma(2 * SIZES),
    "far from 0": stats.gamma(4, loc=1e9, scale=SIZES),
    "sparse counts": stats.nbinom(0.7, 1 / (1 + SIZES)),
    "large counts": stats.poisson(30 * SIZES),
}


@pytest.mark.parametrize("name", LAWS)
def test_they_come_close_to_the_true_ones(name):
    law, is_whole = LAWS[name], "counts" in name
    y = law.rvs(ROWS, random_state=1).astype(float)
    served = run(COUNTS if is_whole else AMOUNTS, told(law.mean(), law.std()), y)
    late, true = served[ROWS // 4 :].T, law.ppf(LEVELS[:, None]).T
    assert ((y[ROWS // 4 :] < late).mean(1) < LEVELS + 0.015).all()
    assert ((y[ROWS // 4 :] <= late).mean(1) > LEVELS - 0.015).all()
    np.testing.assert_array_less(pinball(y, served), 1.04 * pinball(y, true))
    if is_whole:
        np.testing.assert_array_equal(served, np.abs(served.round()))


@pytest.mark.parametrize("refund", [0.0, -5.0])
def test_a_label_that_is_mostly_zero_has_quantiles_of_zero(refund):
    random = np.random.default_rng(2)
    y = random.exponential(100, ROWS) * (random.random(ROWS) < 0.3)
    y[ROWS // 2] = refund
    served = run(AMOUNTS, told(30, 70), y)
    np.testing.assert_array_equal(served[-1, :3], 0)
    np.testing.assert_allclose(served[-1, 3:], -100 * np.log((1 - LEVELS[3:]) / 0.3), rtol=0.12)


def test_they_follow_a_change_and_ignore_forecasts_that_knew_nothing():
    y = np.random.default_rng(3).normal(size=ROWS) * np.where(np.arange(ROWS) < 2000, 1, 3)
    is_early = np.arange(ROWS) < 400
    served = run(AMOUNTS, told(1e6 * is_early, 1, step=100 * ~is_early), y)
    np.testing.assert_allclose(served[1999], stats.norm.ppf(LEVELS), atol=0.15)
    np.testing.assert_allclose(served[-1], 3 * stats.norm.ppf(LEVELS), atol=0.3)


def test_late_labels_are_not_chased():
    """Errors come in runs, and each run is over by the time its labels arrive."""
    delay, forecast = 50, Told(*np.array([[0.0], [1.0], [100.0]]))
    y = np.random.default_rng(6).normal(size=ROWS // delay).repeat(delay)

    def step(errors, late):
        errors = AMOUNTS.learn(errors, forecast, late[None], delay=delay)
        return errors, AMOUNTS.forecast(errors, forecast)[0]

    served = np.asarray(jax.lax.scan(step, AMOUNTS.init(), np.roll(y, delay))[1])
    assert pinball(y, served).sum() < 1.05 * pinball(y, stats.norm.ppf(LEVELS)[None]).sum()


def test_weights_undo_a_sampling():
    y = np.random.default_rng(4).normal(size=2 * ROWS)
    y = y[(y > 0) | (np.arange(2 * ROWS) % 3 == 0)][:ROWS]
    served = run(AMOUNTS, told(0, 1), y, weights=np.where(y > 0, 1.0, 3.0).tolist())
    np.testing.assert_allclose(served[-1], stats.norm.ppf(LEVELS), atol=0.15)


@pytest.mark.parametrize("weight", [1e-3, 1e6])
def test_the_size_of_the_weights_makes_no_difference(weight):
    y = np.random.default_rng(4).exponential(size=ROWS)
    plain, weighted = (run(AMOUNTS, told(1, 1), y, [each] * ROWS) for each in (1.0, weight))
    np.testing.assert_allclose(weighted, plain, rtol=0.03)


def test_wild_values_leave_them_finite():
    random = np.random.default_rng(5)
    mean, y = random.choice([0.0, 1e-300, 1.0, 1e100], (2, ROWS))
    forecasts = told(mean * random.choice([-1, 1], ROWS), random.choice([0, 1e-9, 1e100], ROWS))
    for quantiles in (AMOUNTS, COUNTS):
        assert np.isfinite(run(quantiles, forecasts, y)).all()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="above 0 and below 1"):
        Quantiles([50, 90])
    one = jax.tree.map(lambda part: part[:1], told(1, 1))
    with pytest.raises(ValueError, match="row 0 has -1"):
        COUNTS.learn(COUNTS.init(), one, [-1])
