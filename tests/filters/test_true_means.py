"""The defaults where labels are rare, large or skewed, weights any size, or features constant."""

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from filters import Learner, Quantiles

ROWS = 4000
LATER = slice(ROWS // 2, None)
RANDOM = np.random.default_rng(0)
A, B, NOISE = RANDOM.standard_normal((3, ROWS))
X, CHANCE, SIZE = np.column_stack([A, B]), RANDOM.random(ROWS), RANDOM.normal(1000, 100, ROWS)
LEARNERS = {task: Learner(task, 2) for task in ("regression", "count", "binary")}
AMOUNTS = ["regression", "count"]
CLAIMS = (CHANCE < 0.02) * SIZE


# So many rows repay optimised code.
@jax.jit(static_argnums=0, compiler_options={"xla_backend_optimization_level": 1})
def scan(task, x, y):
    return LEARNERS[task].scan(LEARNERS[task].init(), x, y)


def run(task, y, x=X):
    return jax.device_get(scan(task, x * 1.0, y * 1.0))


def run_weighted(learner, x, y, weights, state=None):
    return scan_weighted(learner, state or learner.init(), x, y, weights)


@eqx.filter_jit
def scan_weighted(learner, state, x, y, weights):
    def step(state, row):
        x, y, weights = row
        served = learner.forecast(state, x)
        return learner.learn(state, x, y, served=served, weights=weights)[0], served

    state, forecasts = jax.lax.scan(step, state, (x[:, None], y[:, None], weights[:, None]))
    return state, jax.tree.map(lambda part: part[:, 0], forecasts)


RARE = {
    "2%": CLAIMS,
    "10%": (CHANCE < 0.1) * SIZE,
    "20%": (CHANCE < 0.2) * SIZE,
    "one price": (CHANCE < 0.02) * 1000.0,
    "above 50": 50 + CLAIMS,
    "above noise": RANDOM.poisson(3, ROWS) + CLAIMS,
    "log-normal": (CHANCE < 0.1) * RANDOM.lognormal(6, 1, ROWS),
}


@pytest.mark.parametrize("task", AMOUNTS)
@pytest.mark.parametrize("name", RARE)
def test_rare_large_labels_are_part_of_the_mean(task, name):
    y = RARE[name]
    _, forecast, _ = run(task, y)
    assert forecast.mean[LATER].mean() == pytest.approx(y.mean(), rel=0.15)
    assert np.linalg.norm((forecast.mean - y)[LATER]) < 1.02 * np.linalg.norm(y[LATER] - y.mean())
    assert ((forecast.lower <= y) & (y <= forecast.upper))[LATER].mean() > 0.88


@pytest.mark.parametrize("task", AMOUNTS)
def test_however_the_first_of_them_fall(task):
    for random in map(np.random.default_rng, range(20)):
        y = (random.random(ROWS) < 0.02) * SIZE
        so_far = y.cumsum() / np.arange(1, ROWS + 1)
        assert run(task, y)[1].mean[LATER].mean() == pytest.approx(so_far[LATER].mean(), rel=0.15)


def test_so_are_rare_refunds_after_hundreds_of_zeros():
    y = np.where(np.arange(ROWS) < 500, 0.0, -CLAIMS)
    assert run("regression", y)[1].mean[LATER].mean() == pytest.approx(y[500:].mean(), rel=0.15)


@pytest.mark.parametrize("task", AMOUNTS)
def test_a_feature_may_drive_their_chance(task):
    is_risky = A > 0
    y = (np.where(is_risky, 0.08, 0.02) > CHANCE) * SIZE
    mean = run(task, y, np.column_stack([is_risky, B]))[1].mean[LATER]
    for group in (is_risky, ~is_risky):
        assert mean[group[LATER]].mean() == pytest.approx(y[group].mean(), rel=0.25)


@pytest.mark.parametrize("task", AMOUNTS)
@pytest.mark.parametrize("y", [CLAIMS, 20 + A + NOISE], ids=["among claims", "among none"])
def test_a_few_wild_labels_are_still_passed_over(task, y):
    spoiled = y.copy()
    spoiled[[700, 1500, 1900]] = 1e9, 2e9, 1e8
    with_them, without = (run(task, labels)[1].mean[LATER].mean() for labels in (spoiled, y))
    assert with_them == pytest.approx(without, rel=0.03)


def test_spikes_that_have_stopped_are_forgotten():
    y = A + NOISE + np.where(np.arange(ROWS) < 1000, CLAIMS, 0.0)
    assert np.abs(run("regression", y)[1].mean - y)[-1000:].mean() < 1.1 * np.abs(NOISE).mean()


def test_one_wild_count_does_not_dominate_the_log_loss():
    y = RANDOM.poisson(20, ROWS).astype(float)
    forecast = run("count", y)[1]
    assert forecast.nll(np.r_[y[:-1], 1e9]).mean() < 1.01 * forecast.nll(y).mean()


QUANTILES = Quantiles([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95])
SKEWED = {
    "log-normal": np.exp(NOISE),
    "a longer tail": np.exp(1.5 * NOISE),
    "exponential": -np.log(CHANCE),
    "gamma": NOISE**2,
    "to the left": -np.exp(NOISE),
}


@jax.jit
def served_quantiles(forecasts, y):
    def step(errors, row):
        return QUANTILES.learn(errors, *row), QUANTILES.forecast(errors, row[0])[0]

    rows = jax.tree.map(lambda part: part[:, None], (forecasts, y))
    return jax.lax.scan(step, QUANTILES.init(), rows)[1]


@pytest.mark.parametrize("name", SKEWED)
def test_each_quantile_of_a_skewed_label_holds_its_share(name):
    noise = SKEWED[name]
    for y in (noise, noise + 2 * A, noise + 2 * A + 100, noise * np.exp(A / 2)):
        below = y[:, None] < served_quantiles(run("regression", y)[1], y)
        assert_allclose(below[200:].mean(0), QUANTILES.levels, atol=0.02)


LABELS = {
    "regression": A - B + NOISE,
    "count": RANDOM.poisson(np.exp(1 + A / 2)).astype(float),
    "binary": (expit(A - B) > CHANCE).astype(float),
}


@pytest.mark.parametrize("task", LABELS)
def test_the_size_of_the_weights_makes_no_difference(task):
    y = LABELS[task]

    def loss(weights):
        return run_weighted(LEARNERS[task], X, y, weights)[1].nll(y)[5:].mean()

    plain = loss(np.ones(ROWS))
    assert_allclose([loss(np.full(ROWS, size)) for size in (1e-3, 1e3, 1e6)], plain, rtol=1e-6)
    assert loss(np.where(SIZE > 1000, 1e3, 2e4)) < 1.03 * plain


@pytest.mark.parametrize("task", LABELS)
@pytest.mark.parametrize("weight", [1.0, 1e3])
def test_a_model_stored_without_its_unit_of_weight_or_its_spikes_goes_on_alike(task, weight):
    learner, y, weights = LEARNERS[task], LABELS[task], np.full(ROWS, weight)
    state, prior = run_weighted(learner, X, y, weights)[0], learner.init()
    older = state._replace(weight_unit=prior.weight_unit)
    if task in AMOUNTS:
        older = older._replace(target=older.target._replace(spikes=prior.target.spikes))
    ours, whole = (run_weighted(learner, X, y, weights, each)[1].nll(y) for each in (older, state))
    assert_allclose(ours, whole, rtol=1e-6)


def test_a_rate_over_a_long_exposure_is_worth_many_rows():
    exposure, rate = 100 + 900 * CHANCE, 0.01 * np.exp(A / 2)
    y = np.random.default_rng(1).poisson(rate * exposure) / exposure
    weighted, plain = (
        np.abs(np.log(run_weighted(LEARNERS["count"], X, y, weights)[1].mean / rate))[LATER].mean()
        for weights in (exposure, np.ones(ROWS))
    )
    assert weighted < plain / 2


ROUNDED = {
    "a sum": np.where(CHANCE < 0.5, 0.1 + 0.2, 0.3),
    "a difference": np.where(CHANCE < 0.5, 0.1 + 0.2 - 0.3, 0.0),
    "a float32": np.where(CHANCE < 0.5, float(np.float32(19.99)), 19.99),
    "mostly a float32": np.where(CHANCE < 0.98, float(np.float32(0.1)), 0.1),
    "large": 1e15 / 7 * (np.sin(B) ** 2 + np.cos(B) ** 2),
}


@pytest.mark.parametrize("name", ROUNDED)
def test_a_feature_that_varies_only_by_rounding_is_constant(name):
    learner, column = LEARNERS["regression"], ROUNDED[name]
    assert len(set(column)) > 1
    rounded, exact = (
        learner.posterior(run("regression", A + NOISE, np.column_stack([each, A]))[0])
        for each in (column, np.full(ROWS, column[0]))
    )
    assert_allclose(rounded.mean, exact.mean, atol=1e-9)
    assert_allclose(rounded.std[:2], exact.std[:2])


@pytest.mark.parametrize(("offset", "step"), [(1.7e9, 1.0), (100.0, 1e-9), (0.0, 1e-9)])
@pytest.mark.parametrize("values", [2, 10])
def test_a_small_variation_on_a_large_offset_is_learned(offset, step, values):
    steps = np.floor(values * CHANCE)
    state, *_ = run("regression", 5 * steps + NOISE, np.column_stack([offset + step * steps, A]))
    assert LEARNERS["regression"].posterior(state).mean[0] == pytest.approx(5 / step, rel=0.05)


@pytest.mark.parametrize(
    ("task", "truth"), [("regression", lambda a: a), ("count", lambda a: np.exp(1 + a / 2))]
)
def test_the_interval_of_a_far_row_takes_in_its_label(task, truth):
    far = np.array([-20.0, 2.0, 10.0, 30.0])
    state, *_ = run(task, LABELS[task])
    forecast = LEARNERS[task].forecast(state, np.column_stack([far, 0 * far]))
    assert ((forecast.lower <= truth(far)) & (truth(far) <= forecast.upper)).all()
    assert forecast.std[1] < forecast.std[2] < forecast.std[3]
