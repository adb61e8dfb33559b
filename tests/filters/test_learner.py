"""The promises that the engine, and anyone else who drives a Learner, relies on."""

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from filters import Learner

PLAIN = {"standardize": False, "robust": False}
LEARNERS = {
    "regression": Learner("regression", 3, indicators=1),
    "binary network": Learner("binary", 3, indicators=1, hidden=[3]),
    "multiclass": Learner("multiclass", 3, indicators=1, classes=3),
}


def stream(task, messages=30, rows=4):
    random = np.random.default_rng(0)
    x = random.standard_normal((messages, rows, 3))
    x[..., 2] = x[..., 2] > 0
    signal = x @ [1.0, -1.0, 2.0] + 0.3 * random.standard_normal((messages, rows))
    edges = {"regression": None, "binary network": [1.0], "multiclass": [0.0, 2.0]}[task]
    return x, signal if edges is None else np.digitize(signal, edges).astype(float)


def assert_same(first, second, tolerance=1e-9):
    jax.tree.map(lambda a, b: assert_allclose(a, b, tolerance, tolerance), first, second)


@pytest.fixture(scope="module", params=LEARNERS)
def trained(request):
    learner, (x, y) = LEARNERS[request.param], stream(request.param)
    return learner, learner.scan(learner.init(), x, y)[0], x, y


def test_the_state_is_finite_float64_of_a_fixed_shape(trained):
    learner, state, _, _ = trained
    for before, after in zip(*map(jax.tree.leaves, (learner.init(), state)), strict=True):
        assert (after.shape, after.dtype, before.dtype) == (before.shape, np.float64, np.float64)
        assert np.isfinite(after).all()


def test_a_scan_is_forecast_and_learn_in_turn(trained):
    learner, scanned, x, y = trained
    state = learner.init()
    for rows, labels in zip(x, y, strict=True):
        stored = jax.tree.map(np.array, state)
        state, _ = learner.learn(stored, rows, labels, served=learner.forecast(stored, rows))
    assert_same(state, scanned)


def test_a_row_is_forecast_whatever_comes_with_it(trained):
    learner, state, x, _ = trained
    company = np.vstack([x[0, :1], np.full((3, 3), 1e9)])
    first, second = (learner.forecast(state, rows) for rows in (x[0], company))
    assert_same(*(jax.tree.map(lambda part: part[0], each) for each in (first, second)), 0)


def test_padding_changes_nothing(trained):
    learner, state, x, y = trained
    mask = np.arange(4) < 1
    padded = x[0] * mask[:, None], y[0] * mask, mask
    served = learner.forecast(state, padded[0])
    assert_same(learner.learn(state, *padded, served), learner.learn(state, x[0, :1], y[0, :1]))


def test_a_missing_value_stands_for_the_mean_or_an_indicator_of_zero_and_adds_doubt(trained):
    learner, state, x, y = trained
    gaps, filled = x[0].copy(), x[0].copy()
    gaps[:, [0, 2]], filled[:, [0, 2]] = np.nan, (state.features.mean[0], 0.0)
    served = learner.forecast(state, gaps)
    known = learner.forecast(state, filled)
    if hasattr(served, "mean"):
        assert_same(served.mean, known.mean)
        assert (served.std > known.std).all()
    else:
        assert (served.probabilities.max(1) < known.probabilities.max(1)).all()
    after, _ = learner.learn(state, gaps, y[0], served=served)
    assert after.features.seen[0] == state.features.seen[0]
    assert np.isfinite(after.belief.mean).all()


def test_the_largest_finite_numbers_leave_it_finite(trained):
    learner, state, x, y = trained
    x, y = x.copy(), y.copy()
    x[::7, 1, 0], x[0, :, 1] = 1e308, -1e308
    if "mae" in learner.scoreboard.fields:
        y[::5, 2] = -1e100
    for start in (learner.init(), state):
        results = learner.scan(start, x, y)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


def test_plain_settings_give_the_closed_form_posterior():
    x, y = stream("regression")
    learner = Learner(
        "regression", 3, q=0, noise_variance=0.5, prior_variance=2, intercept=False, **PLAIN
    )
    state, _, _ = learner.scan(learner.init(), x, y)
    rows = x.reshape(-1, 3)
    covariance = np.linalg.inv(np.eye(3) / 2 + rows.T @ rows / 0.5)
    mean = covariance @ rows.T @ y.ravel() / 0.5
    assert_same(tuple(learner.posterior(state)), (mean, np.sqrt(np.diag(covariance)), 0.0, 0.5))

    exact = stats.norm(x[0] @ mean, np.sqrt(np.diag(x[0] @ covariance @ x[0].T) + 0.5))
    forecast = learner.forecast(state, x[0])
    assert_same((forecast.lower, forecast.upper), exact.interval(0.9))
    assert_same(forecast.nll(y[0]), -exact.logpdf(y[0]))


def test_a_robust_forecast_is_a_student_t_with_its_mean_and_std():
    learner, (x, y) = LEARNERS["regression"], stream("regression")
    forecast = learner.forecast(learner.scan(learner.init(), x, y)[0], x[0])
    student = stats.t(8, forecast.mean, forecast.std * np.sqrt(6 / 8))
    assert_same((forecast.std, forecast.nll(y[0])), (student.std(), -student.logpdf(y[0])))


def test_coefficients_are_reported_in_the_users_units():
    x, y = stream("regression", messages=500)
    x, y = x * [1e-3, 50.0, 1.0] + [0.0, 1000.0, 0.0], 200 * y + 5000
    learner = Learner("regression", 3, indicators=1, q=0.0)
    posterior = learner.posterior(learner.scan(learner.init(), x, y)[0])
    design = np.column_stack([x.reshape(-1, 3), np.ones(y.size)])
    least_squares = np.linalg.lstsq(design, y.ravel())[0]
    std = 60 * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    assert np.abs((posterior.mean - least_squares) / std).max() < 0.7
    assert_allclose(posterior.std, std, rtol=0.1)
    assert_allclose(posterior.noise_variance, 60**2, rtol=0.25)


def test_the_coefficients_of_classes_are_as_certain_as_the_fisher_information_says():
    random = np.random.default_rng(0)
    design = np.column_stack([random.normal([0, 5], [1, 10], (4000, 2)), np.ones(4000)])
    truth = np.array([[0.6, 0.0, 0.2], [0.0, 0.05, -0.2], [-0.6, -0.05, 0.0]])
    y = (design @ truth.T + random.gumbel(size=(4000, 3))).argmax(1)
    learner = Learner("multiclass", 2, classes=3, q=0.0)
    posterior = learner.posterior(learner.scan(learner.init(), design[:, :2], y)[0])
    shares = special.softmax(design @ truth.T, axis=1)
    curvature = shares[:, :, None] * (np.eye(3) - shares[:, None, :])
    information = np.einsum("nab,ni,nj->aibj", curvature, design, design).reshape(9, 9)
    std = np.sqrt(np.diag(np.linalg.pinv(information, rcond=1e-10)))
    assert_allclose(posterior.std, std, rtol=0.15)
    assert np.abs((posterior.mean - truth.ravel()) / std).max() < 3


@pytest.mark.parametrize("q", [0.0, "auto"])
def test_the_slope_of_a_ramp_is_found_although_its_scale_keeps_growing(q):
    learner, x = Learner("regression", 1, q=q), np.arange(40.0)
    state, _, _ = learner.scan(learner.init(), x[:, None], 3 * x)
    assert_allclose(learner.posterior(state).mean[0], 3, rtol=0.01)


def test_units_make_no_difference():
    learner, (x, y) = LEARNERS["regression"], stream("regression")
    plain = learner.scan(learner.init(), x, y)[1]
    scaled = learner.scan(learner.init(), x * [1e-9, 1e9, 1.0], 1e-12 * y)[1]
    assert_same(1e12 * scaled.mean, plain.mean, 1e-6)
    _, large, shocks = learner.scan(learner.init(), x, 1e12 * y)
    assert_same(1e-12 * large.upper[4:], plain.upper[4:], 1e-6)
    assert not shocks.any()


def test_a_state_is_adopted_with_what_it_has_learned():
    auto, (x, y) = LEARNERS["regression"], stream("regression")
    fixed = Learner("regression", 3, indicators=1, q=0.01, noise_variance=0.09)
    state = auto.scan(auto.init(), x, y)[0]
    assert auto.adopt(state) is state
    served = auto.forecast(state, x[0])
    for learner in (fixed, auto):
        state = learner.adopt(state)
        assert jax.tree.map(np.shape, state) == jax.tree.map(np.shape, learner.init())
        assert_allclose(learner.forecast(state, x[0]).mean, served.mean, atol=0.1)

    state, _ = fixed.learn(fixed.adopt(state), x[0], y[0], served=served)
    assert fixed.posterior(state)[2:] == (0.01, 0.09)


def test_it_learns_with_the_users_own_module():
    x = np.random.default_rng(0).standard_normal((600, 2))
    y = x[:, 0] * x[:, 1] > 0
    module = eqx.nn.MLP(2, "scalar", 8, 1, jax.nn.tanh, key=jax.random.key(0))
    learner = Learner("binary", 2, model=module)
    _, forecast, _ = learner.scan(learner.init(), x, y)
    assert learner.parameters == 33
    assert (forecast.probabilities.argmax(1) == y)[300:].mean() > 0.9


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"task": "ranking"}, "task must be one of"),
        ({"features": 0}, "features must be a whole number"),
        ({"indicators": 3}, "counted among features"),
        ({"classes": 3}, 'use task="multiclass"'),
        ({"hidden": 16}, r"hidden=\[16\]"),
        ({"activation": "swish"}, "one of tanh, relu"),
        ({"rank": 0}, "rank must be"),
        ({"q": -1.0}, "q must be"),
        ({"noise_variance": 0}, "noise_variance must be"),
        ({"prior_variance": float("nan")}, "prior_variance must be"),
        ({"model": eqx.nn.Identity()}, "gives 2 outputs"),
    ],
)
@pytest.mark.usefixtures("unchecked_annotations")
def test_a_wrong_setting_is_refused_with_the_reason(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        Learner(**{"task": "binary", "features": 2} | settings)


def test_wrong_shapes_are_refused_with_the_reason():
    learner = LEARNERS["regression"]
    with pytest.raises(ValueError, match=r"write \[x\] for a single row"):
        learner.forecast(learner.init(), [1.0, 2.0, 0.0])
    with pytest.raises(ValueError, match="x has 1 rows, but the shape of y"):
        learner.learn(learner.init(), [[1.0, 2.0, 0.0]], [1.0, 2.0])
    with pytest.raises(ValueError, match="a row for each label"):
        learner.scan(learner.init(), np.zeros((5, 3)), np.zeros(4))
