"""The updates against closed forms, a textbook Kalman filter and quadrature."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit, log_softmax, softmax
from scipy.stats import norm

from filters import Filter
from filters.drift import RandomWalk
from filters.filter import WeightedRows, rvga
from filters.likelihoods import Bernoulli, Categorical, Gaussian
from filters.models import Custom, Linear, Network


def regression(rows, features, seed=0):
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, features))
    return x, x @ random.standard_normal(features) + 0.5 * random.standard_normal(rows)


def batch_posterior(x, y, prior_variance, noise_variance):
    covariance = np.linalg.inv(np.eye(x.shape[1]) / prior_variance + x.T @ x / noise_variance)
    return covariance @ x.T @ y / noise_variance, covariance


def grid_posterior(log_likelihood, prior_variance):
    """The mean and covariance of two parameters, by summing over a fine grid."""
    axis = np.linspace(-4, 4, 121)
    points = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    weights = softmax(log_likelihood(points) - (points**2).sum(1) / (2 * prior_variance))
    return weights @ points, np.cov(points.T, aweights=weights, bias=True)


@pytest.mark.parametrize(
    ("rows", "features"), [(1, 4), (5, 4), (30, 60), (100, 40), (10_000, 20)], ids=str
)
def test_ridge_is_the_batch_posterior(rows, features):
    x, y = regression(rows, features)
    ridge = Filter(Linear(features, intercept=False), Gaussian(0.25))
    belief = ridge.update(ridge.init(2.0), x, y)
    mean, covariance = batch_posterior(x, y, 2.0, 0.25)
    assert_allclose(belief.mean, mean, atol=1e-10)
    assert_allclose(belief.covariance, covariance, atol=1e-11)


def test_a_long_message_builds_nothing_larger_than_itself():
    x, y = regression(10_000, 20)
    ridge = Filter(Linear(20), Gaussian())
    compiled = jax.jit(lambda x, y: ridge.update(ridge.init(), x, y)).lower(x, y).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 3 * x.nbytes


def test_a_drifting_ridge_is_the_kalman_filter():
    x, y = regression(120, 3)
    x, y = x.reshape(40, 3, 3), y.reshape(40, 3)
    mean, covariance, scores = np.zeros(3), 2 * np.eye(3), []
    for rows, labels in zip(x, y, strict=True):
        covariance = covariance + 0.1**2 * np.eye(3)
        innovation = rows @ covariance @ rows.T + 0.25 * np.eye(3)
        scores.append(-norm.logpdf(labels, rows @ mean, np.sqrt(np.diag(innovation))))
        gain = covariance @ rows.T @ np.linalg.inv(innovation)
        mean = mean + gain @ (labels - rows @ mean)
        covariance = (np.eye(3) - gain @ rows) @ covariance

    kalman = Filter(Linear(3, intercept=False), Gaussian(0.25), RandomWalk(0.1))
    belief, nll = kalman.scan(kalman.init(2.0), x, y)
    assert_allclose(belief.mean, mean, atol=1e-10)
    assert_allclose(belief.covariance, covariance, atol=1e-10)
    assert_allclose(nll, scores, atol=1e-10)


@pytest.mark.parametrize("iterations", [1, 3])
def test_rvga_with_a_gaussian_likelihood_is_ridge(iterations):
    x, y = regression(12, 4)
    model = Linear(4, intercept=False)
    prior = Filter(model, Gaussian()).init(2.0)
    belief = eqx.filter_jit(rvga)(
        prior, model, Gaussian(0.25), WeightedRows(x, y, np.ones(12)), iterations
    )
    mean, covariance = batch_posterior(x, y, 2.0, 0.25)
    assert_allclose(belief.mean, mean, atol=1e-10)
    assert_allclose(belief.covariance, covariance, atol=1e-10)


@pytest.mark.parametrize("rows_per_message", [1, 20])
def test_logistic_rvga_is_close_to_quadrature(rows_per_message):
    random = np.random.default_rng(1)
    x = random.standard_normal((200, 2))
    y = random.random(200) < expit(x @ [1.5, -1.0])
    signs = np.where(y, 1.0, -1.0)
    mean, covariance = grid_posterior(lambda theta: log_expit(theta @ x.T * signs).sum(1), 2.0)

    logistic = Filter(Linear(2, intercept=False), Bernoulli())
    messages = x.reshape(-1, rows_per_message, 2), y.reshape(-1, rows_per_message)
    belief, _ = logistic.scan(logistic.init(2.0), *messages)
    std = np.sqrt(np.diag(covariance))
    assert np.abs((belief.mean - mean) / std).max() < 0.35
    assert_allclose(np.sqrt(belief.variances()), std, rtol=0.1)


def test_softmax_rvga_is_close_to_quadrature():
    random = np.random.default_rng(2)
    x = random.standard_normal(150)
    y = (np.outer(x, [1.0, -1.0, 0.0]) + random.gumbel(size=(150, 3))).argmax(1)
    # Only the slopes' differences are observed, and these two directions span them.
    contrasts = np.array([[1, -1, 0], [1, 1, -2]]) / np.sqrt([[2], [6]])

    def log_likelihood(points):
        slopes = points @ contrasts
        return sum(log_softmax(slopes * a, axis=1)[:, b] for a, b in zip(x, y, strict=True))

    mean, covariance = grid_posterior(log_likelihood, 1.0)
    classifier = Filter(Linear(1, 3, intercept=False), Categorical(3))
    belief, _ = classifier.scan(classifier.init(), x.reshape(-1, 1, 1), y.reshape(-1, 1))
    std = np.sqrt(np.diag(covariance))
    assert np.abs((contrasts @ belief.mean - mean) / std).max() < 0.35
    assert_allclose(np.sqrt(np.diag(contrasts @ belief.covariance @ contrasts.T)), std, rtol=0.1)


@pytest.mark.parametrize(("mean", "variance"), [(0.5, 0.1), (-2.0, 4.0), (3.0, 25.0)])
def test_class_probabilities_average_over_the_belief(mean, variance):
    nodes, weights = np.polynomial.hermite_e.hermegauss(101)
    expected = expit(mean + np.sqrt(variance) * nodes) @ weights / weights.sum()
    binary = Bernoulli().probabilities(jnp.array([mean]), jnp.array([[variance]]))
    assert_allclose(binary, [1 - expected, expected], atol=0.02)
    # What the outputs share, here 3 in the mean and 100 in the variance, makes no difference.
    two = Categorical(2).probabilities(
        jnp.array([3, 3 + mean]), jnp.diag(jnp.array([0, variance])) + 100
    )
    assert_allclose(two, binary, atol=1e-12)


def test_any_equinox_module_is_a_model():
    x, y = regression(20, 3)
    layer = eqx.nn.Linear(3, "scalar", use_bias=False, key=jax.random.key(0), dtype=np.float32)
    custom = Filter(Custom(layer), Gaussian(0.25))
    belief = custom.update(custom.init(2.0), x, y)
    start = np.asarray(layer.weight[0], float)
    shift, covariance = batch_posterior(x, y - x @ start, 2.0, 0.25)
    assert_allclose(belief.covariance, covariance, atol=1e-10)
    assert_allclose(custom.model.at(belief.mean).weight[0], start + shift, atol=1e-10)


def test_the_guard_never_accepts_a_step_that_makes_things_worse():
    x = jnp.asarray(regression(16, 2)[0])
    y, model = 30 * np.sin(3 * x[:, 0]), Network(2, hidden=(8,), activation="relu")
    guarded = Filter(model, Gaussian(0.01), iterations=1)
    prior = guarded.init(100.0)
    prior = prior.moved_to(prior.mean + 0.1)

    def squared_error(theta):
        return ((y - model(theta, x)[:, 0]) ** 2).sum()

    jacobian, error = model.jacobian(prior.mean, x)[:, 0], y - model(prior.mean, x)[:, 0]
    newton = prior.mean + batch_posterior(np.asarray(jacobian), error, 100.0, 0.01)[0]
    after = guarded.update(prior, x, y).mean
    assert squared_error(after) <= squared_error(prior.mean) < squared_error(newton)


def test_a_wide_update_of_few_observations_is_that_of_the_precision_form():
    """A dense belief takes short cuts there, and a low-rank one of full rank is exact without."""
    x, _ = regression(3, 12)
    softmax_filter = Filter(Linear(12, outputs=3), Categorical(3))
    dense, full = (
        softmax_filter.scan(softmax_filter.init(2.0, rank), x[:, None], [[0], [2], [1]])[0]
        for rank in (None, 39)
    )
    assert_allclose(dense.mean, full.mean, atol=1e-9)
    assert_allclose(dense.covariance, full.multiply(jnp.eye(39)), atol=1e-9)
    assert (dense.covariance == dense.covariance.T).all()
