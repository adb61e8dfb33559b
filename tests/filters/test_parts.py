"""What every model, likelihood, belief and drift rule must do. A new table entry joins unasked."""

import itertools
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import TypeCheckError
from numpy.testing import assert_allclose

from filters import ACTIVATIONS, Filter
from filters.arrays import apply
from filters.beliefs import BELIEFS, Deferred, Dense
from filters.drift import DRIFTS
from filters.filter import WeightedRows
from filters.likelihoods import LIKELIHOODS
from filters.models import MODELS, Linear, Network, Rescaling

FEATURES = 2
TABLES = (MODELS, LIKELIHOODS, BELIEFS, DRIFTS)

# Each combination runs for milliseconds, so optimising its machine code would be most of its cost.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def covariance_of(belief):
    return np.asarray(belief.multiply(jnp.eye(len(belief.mean))))


def stream(messages=40, rows=4):
    """Labels of 0 and 1 suit every likelihood."""
    x = np.random.default_rng(0).standard_normal((messages, rows, FEATURES))
    return x, (x[..., 0] > 0).astype(float)


def correlated(name, parameters=5):
    random = np.random.default_rng(0)
    prior = BELIEFS[name](jnp.asarray(random.standard_normal(parameters)), 2.0)
    return eqx.filter_jit(type(prior).condition)(
        prior, random.standard_normal((2, parameters)), np.ones(2)
    )


def every_pair():
    """Few combinations in which each part still meets each other, since each has to compile."""
    pairs = {
        parts: {*itertools.combinations(enumerate(parts), 2)}
        for parts in itertools.product(*TABLES)
    }
    unmet = set().union(*pairs.values())
    while unmet:
        best = max(pairs, key=lambda parts: len(pairs[parts] & unmet))
        unmet.difference_update(pairs[best])
        yield best


@pytest.fixture(scope="module", params=list(every_pair()), ids="-".join)
def trained(request):
    model, likelihood, belief, drift = (
        table[name] for table, name in zip(TABLES, request.param, strict=True)
    )
    parts = Filter(model(FEATURES, likelihood().outputs), likelihood(), drift(q=0.05))
    scan = partial(quick_jit(lambda *given: parts.scan(*given)), belief(parts.model.initial(), 1.0))
    return scan, *scan(*stream())


def test_it_learns(trained):
    nll = np.asarray(trained[2])
    assert nll[-10:].mean() < nll[:2].mean() - 0.1


def test_the_covariance_stays_symmetric_and_positive_definite(trained):
    covariance = covariance_of(trained[1])
    assert_allclose(covariance, covariance.T, atol=1e-12)
    assert np.linalg.eigvalsh(covariance).min() > 0


def test_a_label_never_touches_its_own_score_or_an_earlier_one(trained):
    scan, _, first = trained
    x, y = stream()
    other = y.copy()
    other[20, 0] = 1 - y[20, 0]
    first, second = np.asarray(first), np.asarray(scan(x, other)[1])
    assert np.array_equal(first[:20], second[:20])
    assert np.array_equal(first[20, 1:], second[20, 1:])
    assert not np.array_equal(first[21], second[21])


@pytest.mark.parametrize("belief", BELIEFS)
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("model", MODELS)
def test_rows_without_weight_change_nothing(model, likelihood, belief):
    likelihood = LIKELIHOODS[likelihood]()
    parts = Filter(MODELS[model](FEATURES, likelihood.outputs), likelihood)
    belief = BELIEFS[belief](parts.model.initial() + 0.1, 1.0)
    update = quick_jit(lambda *rows: parts.update_on(belief, WeightedRows(*rows)))
    (x,), (y,) = stream(1)
    weights = np.array([1.0, 1.0, 0.0, 0.0])
    padded = update(x * weights[:, None], y * weights, weights)
    filled = update(x, y, weights)
    assert_allclose(padded.mean, filled.mean, atol=1e-10)
    assert_allclose(covariance_of(padded), covariance_of(filled), atol=1e-10)
    assert not np.allclose(padded.mean, belief.mean)


@pytest.mark.parametrize(
    "model",
    [make(FEATURES, 2) for make in MODELS.values()]
    + [Network(FEATURES, 2, (3, 2), activation, skip=False) for activation in ACTIVATIONS],
    ids=[*MODELS, *ACTIVATIONS],
)
def test_a_jacobian_matches_finite_differences(model):
    theta, direction = np.random.default_rng(0).standard_normal((2, model.size))
    x = jnp.asarray(stream(1)[0][0])
    outputs = jax.jit(lambda theta: model(theta, x))
    slope = (outputs(theta + 1e-6 * direction) - outputs(theta - 1e-6 * direction)) / 2e-6
    assert_allclose(np.asarray(jax.jit(model.jacobian)(theta, x)) @ direction, slope, atol=1e-8)


def test_a_rescaled_linear_model_is_the_same_function():
    model, x, theta = Linear(FEATURES), stream(1)[0][0], jnp.array([0.5, -2.0, 3.0])
    stretch, shift = np.array([2.0, 0.5]), np.array([1.0, -3.0])
    inputs = Rescaling(jnp.asarray(stretch), jnp.asarray(shift))
    rescaled = model.rescaled(theta, inputs, Rescaling(jnp.array([4.0]), jnp.array([7.0])))
    outputs = model(rescaled, jnp.asarray(stretch * x + shift))
    assert_allclose(outputs, 4 * model(theta, jnp.asarray(x)) + 7, atol=1e-12)


@pytest.mark.parametrize(("outputs", "intercept"), [(1, True), (3, True), (3, False)])
def test_a_covariance_follows_that_change_of_units(outputs, intercept):
    model, random = Linear(4, outputs, intercept), np.random.default_rng(0)
    inputs = Rescaling(*jnp.asarray(random.uniform(0.5, 2, (2, 4))))
    root, mean = random.normal(size=(model.size, model.size)), jnp.zeros(model.size)
    change = jax.jacobian(model.rescaled)(mean, inputs, Rescaling.identity(outputs))
    belief = Dense(mean, jnp.asarray(root @ root.T))
    found = jax.jit(lambda: belief.sheared(*model.shear(inputs), mean))().covariance
    assert_allclose(found, change @ root @ root.T @ change.T, atol=1e-12)
    assert (found == found.T).all()


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_whitening_gives_the_gradient_and_curvature_of_the_loss(name):
    likelihood = LIKELIHOODS[name]()
    mean = jnp.linspace(-0.7, 1.3, likelihood.outputs)
    given = (jnp.eye(likelihood.outputs) + 0.3, jnp.array(1.0))
    root, residual = jax.jit(lambda: likelihood.whiten(mean, *given))()

    def loss(mean):
        return likelihood.loss(mean, *given)

    assert_allclose(-root.T @ residual, jax.jit(jax.grad(loss))(mean), atol=1e-9)
    assert_allclose(root.T @ root, jax.jit(jax.hessian(loss))(mean), atol=1e-9)


@pytest.mark.parametrize("name", BELIEFS)
def test_a_belief_diffuses_alike_at_once_and_deferred(name):
    belief, added = correlated(name), jnp.linspace(0.0, 1.0, 5)
    expected = 0.9 * covariance_of(belief) + np.diag(added)
    deferred = Deferred.of(belief).diffuse(added, 0.9)
    for diffused in (belief.diffuse(added, 0.9), deferred, deferred.settled()):
        assert_allclose(covariance_of(diffused), expected, atol=1e-10)
        assert_allclose(diffused.variances(), np.diag(expected), atol=1e-10)


@pytest.mark.parametrize("name", BELIEFS)
def test_a_belief_knows_its_covariances_with_the_average_over_groups(name):
    belief = correlated(name, parameters=6)
    covariance = covariance_of(belief)
    expected = [covariance[i, i % 2 :: 2].mean() for i in range(6)]
    for form in (belief, Deferred.of(belief)):
        assert_allclose(form.covariances_with_average(3).ravel(), expected, atol=1e-10)


@pytest.mark.parametrize("name", DRIFTS)
def test_drift_adds_about_q_squared_to_a_sure_belief(name):
    sure = BELIEFS["dense"](jnp.zeros(3), 1e-6)
    assert_allclose(covariance_of(DRIFTS[name](q=0.1)(sure)), 0.01 * np.eye(3), atol=1e-5)


def test_a_shape_that_breaks_an_annotation_is_caught():
    """Unchecked, both would pass in silence: the first by broadcasting."""
    with pytest.raises(TypeCheckError, match="vector"):
        apply(jnp.ones((2, 3)), jnp.ones(1))
    with pytest.raises(TypeCheckError, match="covariance"):
        Dense(jnp.zeros(2), jnp.eye(3))
