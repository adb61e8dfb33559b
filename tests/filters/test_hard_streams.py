"""The defaults where features jump or go missing, labels are mostly zero, or come very late."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

from filters import Learner

ROWS, CHANGE = 4000, 2000
A, B, NOISE, JITTER = np.random.default_rng(0).standard_normal((4, ROWS))
X, Y, CHANGED = np.column_stack([A, B]), 10 * A + B + NOISE, np.arange(ROWS) >= CHANGE
LINEAR = Learner("regression", 2)
NO_A = np.column_stack([np.full(ROWS, np.nan), B])


def run(x, y, learner=LINEAR):
    return learner.scan(learner.init(), x, y)


def run_late(learner, x, y, delay):
    """In blocks of `delay` rows: each row is forecast, then that of the block before is learned."""

    def step(state, rows):
        (x, _), (old_x, old_y), served = rows
        forecast = learner.forecast(state, x)
        known = jnp.isfinite(old_y)
        learned, _ = learner.learn(state, old_x, jnp.nan_to_num(old_y), served=served, checked=True)
        return jax.tree.map(lambda a, b: jnp.where(known[0], a, b), learned, state), forecast

    def block(carry, rows):
        state, forecasts = jax.lax.scan(step, carry[0], (rows, *carry[1:]))
        return (state, rows, forecasts), forecasts

    x, y = x.reshape(-1, delay, 1, x.shape[1]), y.reshape(-1, delay, 1)
    blank = jax.vmap(lambda row: learner.forecast(learner.init(), row))(x[0])
    start = learner.init(), (x[0], np.full_like(y[0], np.nan)), blank
    (state, *_), forecasts = jax.lax.scan(block, start, (x, y))
    return state, jax.tree.map(lambda part: jax.lax.collapse(part, 0, 3), forecasts)


def covered(forecast, y):
    return np.asarray((forecast.lower <= y) & (y <= forecast.upper))


JUMPS = {
    "sent in thousands": ((5000 + 1000 * A) / np.where(CHANGED, 1000, 1), A),
    "no longer in thousands": ((5 + 0.05 * A) * np.where(CHANGED, 1000, 1), A),
    "seconds to minutes, about zero": (A / np.where(CHANGED, 60, 1), A),
    "Celsius to kelvin": (20 + A + 273 * CHANGED, A),
    "constant at first": (CHANGED * (5000 + 1000 * A), CHANGED * A),
    "almost constant at first": (7 + CHANGED * A + 1e-9 * JITTER, CHANGED * A),
}


@pytest.mark.parametrize("q", ["auto", 0.0])
@pytest.mark.parametrize("name", JUMPS)
def test_a_feature_that_jumps_is_reported_and_soon_learned_again(name, q):
    sent, meant = JUMPS[name]
    y = 10 * meant + B + NOISE
    _, forecast, drift = run(np.column_stack([sent, B]), y, Learner("regression", 2, q=q))
    assert np.abs(forecast.mean - y)[CHANGE + 200 : CHANGE + 500].mean() < 0.9
    assert CHANGE <= np.flatnonzero(drift).min() <= np.flatnonzero(drift).max() < CHANGE + 50


@pytest.mark.parametrize(
    "feature",
    [
        np.sin(np.arange(ROWS) / 500),
        A.cumsum(),
        np.exp(3 * A),
        np.arange(ROWS) // 300 % 2 * (1000 + 10 * A) + JITTER / 10,
    ],
    ids=["slow wave", "random walk", "heavy tail", "on and off"],
)
def test_a_feature_that_only_roams_is_no_jump(feature):
    assert not run(np.column_stack([feature, B]), B + NOISE)[2].any()


@pytest.mark.parametrize(
    ("learner", "y"),
    [
        (LINEAR, Y),
        (Learner("regression", 2, hidden=[8]), 10 * A**2 + B + NOISE),
        (Learner("count", 2), np.random.default_rng(1).poisson(np.exp(3 + A + B / 5))),
    ],
    ids=["linear", "network", "count"],
)
def test_a_missing_feature_widens_its_own_interval_only(learner, y):
    for x in (X, np.where(JITTER[:, None] > 0.5, NO_A, X)):
        state, *_ = run(x, y, learner)
        whole, partial = learner.forecast(state, X), learner.forecast(state, NO_A)
        assert 0.8 < covered(partial, y).mean() < 0.97
        assert np.median(whole.std) < np.median(partial.std) / 3


def test_a_missing_feature_leaves_probabilities_true():
    learner = Learner("binary", 2)
    y = np.random.default_rng(1).random(ROWS) < expit(5 * A + 2 * B)
    state, *_ = run(X, y.astype(float), learner)
    truth = expit(5 * A[None, :500] + 2 * B[:, None]).mean(1)
    assert np.abs(learner.forecast(state, NO_A).probabilities[:, 1] - truth).mean() < 0.03


def test_a_missing_category_widens_the_interval_unless_that_is_a_value_of_its_own():
    learner, value = Learner("regression", 4, indicators=4), np.arange(ROWS) % 4
    x, y, gaps = np.eye(4)[value], 10 * value + NOISE, np.full((ROWS, 4), np.nan)
    assert covered(learner.forecast(run(x, y, learner)[0], gaps), y).mean() > 0.8
    state, *_ = run(np.where(value[:, None] == 0, gaps, x), y, learner)
    assert learner.forecast(state, gaps).std[0] < 1.5


def test_rare_claims_are_forecast_as_well_as_by_their_mean():
    random, learner = np.random.default_rng(0), Learner("regression", 4, robust=False)
    y = (random.random(20_000) < 0.07) * random.lognormal(7, 1.2, 20_000)
    _, forecast, _ = run(random.standard_normal((len(y), 4)), y, learner)
    naive = np.r_[0, y.cumsum()[:-1] / np.arange(1, len(y))]
    assert np.linalg.norm(forecast.mean - y) < 1.02 * np.linalg.norm(naive - y)


def test_intervals_hold_when_labels_are_a_thousand_rows_late():
    random = np.random.default_rng(0)
    x = random.standard_normal((20_000, 2))
    y = x @ [1.0, -2.0] + random.standard_normal(len(x))
    _, forecast = run_late(LINEAR, x, y, delay=1000)
    shares = covered(forecast, y)[2000:].reshape(6, -1).mean(1)
    assert 0.87 < shares.min() <= shares.max() < 0.93


def test_coefficients_of_categories_are_readable_under_late_labels():
    random, learner = np.random.default_rng(0), Learner("binary", 60, indicators=60)
    x = np.eye(2)[random.integers(2, size=(3000, 30))].reshape(-1, 60)
    effects = np.outer(random.normal(0, 0.4, 30), [-1, 1]).ravel()
    y = (random.random(len(x)) < expit(x @ effects)).astype(float)
    posterior = learner.posterior(run_late(learner, x, y, delay=100)[0])
    assert posterior.std.max() < 1.5
    assert np.abs(posterior.mean[:60] - effects).max() < 0.5


def test_labels_that_are_mostly_zero_leave_the_covariance_clear_of_its_rounding_errors():
    random, learner = np.random.default_rng(0), Learner("regression", 2, indicators=2)
    x = np.eye(2)[random.integers(2, size=4000)]
    y = np.where(np.arange(len(x)) < 3, random.exponential(2000, len(x)), 0.0)
    state, _, _ = learner.scan(learner.init(), x, y)
    assert state.target.noise.variance.min() < 1e-10
    assert np.linalg.eigvalsh(state.belief.covariance).min() > 5e-15
