"""What is done in pieces, in turns or from products is what would be done at once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from filters import Learner, arrays
from filters.beliefs import LowRank
from filters.filter import WeightedRows, rvga, sketched_rvga
from filters.jacobians import RowJacobian
from filters.likelihoods import Categorical
from filters.models import Linear, Network
from filters.tuning import unknowns

CLASSES = 60


def seasoned(model, random):
    """A belief that has used its rank, with an uneven diagonal, and its covariance written out."""
    mean, factor = random.normal(size=model.size), random.normal(size=(4, model.size))
    diagonal = random.uniform(0.5, 2, model.size)
    factor /= 2 * np.sqrt(model.size)
    remainder = np.eye(4) - factor / diagonal @ factor.T
    belief = LowRank(*map(jnp.asarray, (mean, diagonal, factor, remainder)))
    return belief, np.diag(diagonal) - factor.T @ factor


def test_products_give_the_covariance_of_the_whole_jacobian(monkeypatch):
    monkeypatch.setattr("filters.jacobians._BLOCK_VALUES", 0)  # so that the last block is short
    model, random = Network(2, CLASSES, (3,)), np.random.default_rng(0)
    (belief, sigma), row = seasoned(model, random), jnp.array([0.5, -2.0])
    whole = np.asarray(jax.jit(model.jacobian)(belief.mean, row[None])[0])
    found = jax.jit(lambda: RowJacobian(model, belief.mean, row).covariance(belief))()
    assert_allclose(found, whole @ sigma @ whole.T, atol=1e-10)


@pytest.mark.parametrize("model", [Linear(2, CLASSES), Network(2, CLASSES, (3,))], ids=type)
def test_a_sketch_has_the_mean_and_the_precisions_of_the_whole_update(model):
    belief, _ = seasoned(model, np.random.default_rng(1))
    scatter = 0.3 * jnp.eye(CLASSES)[None]
    rows = WeightedRows(jnp.array([[0.5, -2.0]]), jnp.array([7.0]), jnp.array([2.0]), None, scatter)
    likelihood, row = Categorical(CLASSES), jax.tree.map(lambda part: part[0], rows)
    whole = jax.jit(lambda: rvga(belief, model, likelihood, rows))()
    sketch = jax.jit(lambda at: sketched_rvga(model, likelihood, 1, belief, at))

    def precisions(belief):
        diagonal, factor = np.asarray(belief.diagonal), np.asarray(belief.factor)
        return np.linalg.inv(np.diag(diagonal) - factor.T @ factor).diagonal()

    assert np.abs(whole.mean - belief.mean).max() > 0.1
    assert_allclose(sketch(row).mean, whole.mean, atol=1e-9)
    assert_allclose(precisions(sketch(row)), precisions(whole), rtol=1e-9)
    padded = sketch(row._replace(weights=jnp.zeros(())))
    assert_allclose(padded.mean, belief.mean, atol=1e-12)
    assert_allclose(precisions(padded), precisions(belief), rtol=1e-9)


def test_rows_in_pieces_and_members_in_turns_change_nothing(monkeypatch):
    random = np.random.default_rng(2)
    x, y = random.normal(size=(2, 25, 2)), random.integers(3, size=(2, 25)).astype(float)
    x[1, [3, 24], 0] = np.nan

    def learned(prior_variance):
        plain = {"standardize": False, "robust": False}  # which is quicker to compile
        model = Learner("multiclass", 2, classes=3, rank=2, prior_variance=prior_variance, **plain)
        state, forecast, _ = model.scan(model.init(), x, y)
        return state.belief.mean, state.mixture.weights, forecast.probabilities

    at_once = learned(1.0)
    monkeypatch.setattr(arrays, "MOST_AT_ONCE", 100)
    monkeypatch.setattr(unknowns, "MOST_AT_ONCE", 100)
    # Another learner, so that it is traced afresh.
    for found, expected in zip(learned(1 + 1e-14), at_once, strict=True):
        assert_allclose(found, expected, atol=1e-9)
