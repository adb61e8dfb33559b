import math

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from filters import Filter, Learner
from filters.beliefs import Dense, LowRank, prior
from filters.drift import RandomWalk, Reverting
from filters.likelihoods import Bernoulli, Categorical, Gaussian
from filters.models import Linear, Network
from tests.support.engines import Driver, batch

condition, diffuse, multiply = map(jax.jit, (LowRank.condition, LowRank.diffuse, LowRank.multiply))


def covariance(belief):
    return np.asarray(multiply(belief, np.eye(len(belief.mean))))


def kalman(mean, sigma, design, residual):
    """The textbook update, in information form."""
    sigma = np.linalg.inv(np.linalg.inv(sigma) + design.T @ design)
    return mean + sigma @ design.T @ residual, sigma


def seasoned(random, parameters=12, rank=3):
    """A belief that has used all of its rank and has an uneven diagonal."""
    belief = LowRank.isotropic(jnp.asarray(random.normal(size=parameters)), 2.0, rank)
    belief = condition(belief, random.normal(size=(5, parameters)), random.normal(size=5))
    return diffuse(belief, random.uniform(size=parameters))


def test_full_rank_is_the_kalman_filter():
    random = np.random.default_rng(0)
    mean, sigma = random.normal(size=7), 2 * np.eye(7)
    belief = LowRank.isotropic(jnp.asarray(mean), 2.0, rank=7)
    for rows in [1, 20] * 15:
        drift = random.uniform(size=7) * random.integers(2, size=7)
        design, residual = random.normal(size=(rows, 7)), random.normal(size=rows)
        mean, sigma = kalman(mean, sigma + np.diag(drift), design, residual)
        belief = condition(diffuse(belief, drift), design, residual)
    assert_allclose(belief.mean, mean, atol=1e-10)
    assert_allclose(covariance(belief), sigma, atol=1e-10)
    assert_allclose(belief.variances(), sigma.diagonal(), atol=1e-10)


def test_truncation_keeps_the_mean_and_the_diagonal_of_the_precision():
    random = np.random.default_rng(1)
    before = seasoned(random)
    design, residual = random.normal(size=(5, 12)), random.normal(size=5)
    mean, sigma = kalman(before.mean, covariance(before), design, residual)
    after = condition(before, design, residual)
    assert_allclose(after.mean, mean, atol=1e-10)
    precision = np.linalg.inv(covariance(after))
    assert_allclose(precision.diagonal(), np.linalg.inv(sigma).diagonal(), rtol=1e-9)


def test_truncation_keeps_the_strongest_directions():
    random = np.random.default_rng(2)
    before, design = seasoned(random), random.normal(size=(5, 12))
    base = np.diag(1 / np.asarray(before.diagonal))
    evidence = np.linalg.inv(covariance(before)) - base + design.T @ design
    strengths, axes = scipy.linalg.eigh(evidence, base)
    kept = base @ axes[:, -3:] @ np.diag(strengths[-3:]) @ axes[:, -3:].T @ base
    expected = base + kept + np.diag((evidence - kept).diagonal())
    after = condition(before, design, np.zeros(5))
    assert_allclose(covariance(after), np.linalg.inv(expected), atol=1e-10)


def test_drift_is_exact_at_any_rank():
    random = np.random.default_rng(3)
    belief, drift = seasoned(random), random.uniform(size=12)
    expected = 0.7 * covariance(belief) + np.diag(drift)
    assert_allclose(covariance(diffuse(belief, drift, 0.7)), expected, atol=1e-12)


def test_rows_of_zeros_change_nothing():
    belief = seasoned(np.random.default_rng(4))
    after = condition(belief, np.zeros((5, 12)), np.ones(5))
    assert_allclose(after.mean, belief.mean, atol=1e-12)
    assert_allclose(covariance(after), covariance(belief), atol=1e-11)


@pytest.mark.parametrize(
    ("model", "likelihood", "drift"),
    [
        (Linear(3), Gaussian(0.25), RandomWalk(0.1)),
        (Network(3, hidden=[2]), Bernoulli(), RandomWalk(0.1)),
        (Linear(3, outputs=3), Categorical(3), Reverting(0.1, 0.05)),
    ],
    ids=["gaussian", "bernoulli", "categorical"],
)
def test_full_rank_filter_equals_the_dense_one(model, likelihood, drift):
    random = np.random.default_rng(5)
    x = random.normal(size=(40, 2, 3))
    y = np.digitize(x[..., 0] + random.normal(size=(40, 2)), [0, 1][: likelihood.outputs])
    recursion = Filter(model, likelihood, drift, iterations=1)
    dense, dense_nll = recursion.scan(recursion.init(), x, y)
    full, full_nll = recursion.scan(recursion.init(rank=len(dense.mean)), x, y)
    assert (type(dense), type(full)) == (Dense, LowRank)
    assert_allclose(full_nll, dense_nll, rtol=0, atol=1e-9)
    assert_allclose(full.mean, dense.mean, rtol=0, atol=1e-9)
    assert_allclose(covariance(full), dense.covariance, rtol=0, atol=1e-9)


@jax.jit
def track(belief, x, y, q):
    """The last belief, and each row's error and predictive variance, under unit noise."""

    def step(belief, row):
        x, y = row
        belief = RandomWalk(q)(belief)
        error, variance = y - x @ belief.mean, belief.multiply(x[None])[0] @ x
        return belief.condition(x[None], error[None]), (error, variance)

    return jax.lax.scan(step, belief, (x, y))


@pytest.mark.parametrize(("scale", "q"), [(1.0, 0.0), (1.0, 0.1), (1e9, 0.0)])
def test_a_long_run_of_awkward_features_stays_sound(scale, q):
    random = np.random.default_rng(6)
    signal, other, noise = random.normal(size=(3, 20_000))
    ones, clock = np.ones_like(signal), scale * np.linspace(1, 1.001, len(signal))
    x = np.column_stack([signal, signal, other, ones, 0 * ones, clock])
    start = LowRank.isotropic(jnp.zeros(6), 1.0, rank=2)
    belief, (errors, variances) = track(start, x, 2 * signal - other + 3 + noise, q)
    assert 0.9 < errors[-2000:].std() < 1.2
    assert variances.min() > 0
    assert belief.variances().min() > 0
    assert_allclose(belief.variances()[4], 1 + len(x) * q**2)


def test_the_form_follows_the_size_unless_a_rank_is_given():
    assert isinstance(prior(jnp.zeros(1000), 1.0), Dense)
    assert prior(jnp.zeros(1001), 1.0).factor.shape == (8, 1001)
    assert prior(jnp.zeros(12), 1.0, rank=3).factor.shape == (3, 12)
    assert prior(jnp.zeros(12), 1.0, rank=50).factor.shape == (12, 12)
    with pytest.raises(ValueError, match="`rank` must be at least 1"):
        prior(jnp.zeros(12), 1.0, rank=0)


def shapes_in(jaxpr):
    for equation in jaxpr.eqns:
        yield from (value.aval.shape for value in equation.outvars)
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from shapes_in(inner)


def test_a_long_message_to_a_large_model_builds_no_square_of_either():
    learner = Learner("multiclass", 400, classes=10, hidden=[16])
    x, y = jax.ShapeDtypeStruct((10_000, 400), float), jax.ShapeDtypeStruct((10_000,), float)
    program = jax.make_jaxpr(lambda x, y: learner.learn(learner.init(), x, y))(x, y)
    assert learner.parameters > 10_000
    assert max(map(math.prod, shapes_in(program.jaxpr))) < 10_000**2 / 4


def test_a_stream_given_full_rank_follows_its_scaler_as_the_dense_one_does():
    messages = [batch(1, seed) for seed in range(60)]
    stream = {"task": "regression", "features": 2}
    dense, full = (Driver(stream, rank=rank).send(*messages)[-1] for rank in (None, 3))
    for figure in ("mean", "std"):
        assert_allclose(full["posterior"][figure], dense["posterior"][figure], rtol=0, atol=1e-9)


def test_a_wide_stream_learns_and_survives_a_restart_and_a_change_of_q():
    stream = {"task": "regression", "features": ["x", "shop"], "categorical": {"shop": 1000}}
    events = [{"x": n % 7, "shop": n % 3, "y": n % 7 + 10 * (n % 3)} for n in range(100)]
    steady, restarted = Driver(stream), Driver(stream)
    expected = steady.send(*events)
    assert steady.engine.pending_bytes() < 1_000_000
    before = restarted.send(*events[:50])
    restarted.restart()
    assert before + restarted.send(*events[50:]) == expected

    restarted.restart(q=0.01)
    (model,) = restarted.models().values()
    (prediction,) = model.predict({"x": 4, "shop": 2})
    assert prediction["mean"] == pytest.approx(24, abs=0.5)
