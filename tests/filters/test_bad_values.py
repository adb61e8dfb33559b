"""No value may spoil a belief: it is learned, refused by name, or under jit left out."""

import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from filters import Filter, Learner
from filters.likelihoods import Bernoulli
from filters.models import Linear

X = np.random.default_rng(0).standard_normal((4, 2))
Y = np.array([0.0, 1.0, 1.0, 0.0])
OTHERS = np.arange(4) != 2
LEARNERS = {
    "regression": Learner("regression", 2, indicators=1, standardize=False, robust=False),
    "binary": Learner("binary", 2),
    "multiclass": Learner("multiclass", 2, classes=3, q=0.1),
}
BAD_LABELS = [
    *((task, label) for task in LEARNERS for label in (np.nan, np.inf, -1e120)),
    *(("binary", label) for label in (0.5, 2.0, -2.0)),
    *(("multiclass", label) for label in (1.5, 3.0, -1.0)),
]
LOGISTIC = Filter(Linear(2), Bernoulli())


def with_row_2(values, value):
    values = values.copy()
    values[2] = value
    return values


def assert_same(first, second):
    jax.tree.map(assert_array_equal, first, second)


@jax.jit
def learn_and_score(learner, state, x, y, mask):
    board = learner.scoreboard
    totals = board.add(board.init(), learner.forecast(state, X), y, mask)
    return learner.learn(state, x, y, mask)[0], totals


@pytest.mark.parametrize(("task", "label"), BAD_LABELS)
def test_a_bad_label_is_refused_with_its_row_and_value(task, label):
    learner, y = LEARNERS[task], with_row_2(Y, label)
    state, board = learner.init(), learner.scoreboard
    forecast = learner.forecast(state, X)
    for refuses in (
        lambda: learner.learn(state, X, y),
        lambda: learner.learn(state, X, jax.numpy.asarray(y)),
        lambda: learner.scan(state, X, y),
        lambda: forecast.nll(y),
        lambda: board.add(board.init(), forecast, y),
    ):
        with pytest.raises(ValueError, match=f"a label must .* row 2 has {re.escape(str(label))}"):
            refuses()
    with pytest.raises(ValueError, match="row 0 of message 1 has"):
        learner.scan(state, X.reshape(2, 2, 2), y.reshape(2, 2))


def test_an_infinite_feature_is_refused_with_its_row_and_value():
    learner, x = LEARNERS["binary"], with_row_2(X, [1.0, -np.inf])
    for refuses in (learner.learn, learner.scan, lambda state, x, _: learner.forecast(state, x)):
        with pytest.raises(ValueError, match=r"finite, but row 2 has \[1.0, -inf\]"):
            refuses(learner.init(), x, Y)


@pytest.mark.parametrize(("task", "label"), BAD_LABELS)
def test_under_jit_a_row_with_a_bad_label_is_left_out(task, label):
    learner = LEARNERS[task]
    learned = learn_and_score(learner, learner.init(), X, with_row_2(Y, label), np.ones(4, bool))
    assert_same(learned, learn_and_score(learner, learner.init(), X, Y, OTHERS))
    assert learner.is_finite(learned[0])


@pytest.mark.parametrize("task", LEARNERS)
def test_under_jit_a_row_with_an_infinite_feature_is_left_out(task):
    learner = LEARNERS[task]
    state, _ = learn_and_score(learner, learner.init(), with_row_2(X, np.inf), Y, np.ones(4, bool))
    assert_same(state, learn_and_score(learner, learner.init(), X, Y, OTHERS)[0])


def test_a_masked_row_may_hold_anything():
    learner = LEARNERS["regression"]
    padded = learner.learn(learner.init(), with_row_2(X, np.inf), with_row_2(Y, np.nan), OTHERS)
    assert_same(padded, learner.learn(learner.init(), X, Y, OTHERS))


def test_an_update_that_overflows_is_not_hidden():
    learner = LEARNERS["regression"]
    assert not learner.is_finite(learner.learn(learner.init(), with_row_2(X, 1.7e308), Y)[0])


@pytest.mark.parametrize("y", [2 * Y - 1, Y > 0, [-1, 1, True, False]], ids=str)
def test_signs_and_booleans_name_two_classes(y):
    learner, prior = LEARNERS["binary"], LOGISTIC.init()
    state, _ = learner.learn(learner.init(), X, Y)
    for takes in (
        lambda y: learn_and_score(learner, state, X, np.asarray(y, float), OTHERS),
        lambda y: learner.learn(state, X, y),
        learner.forecast(state, X).nll,
        lambda y: LOGISTIC.update(prior, X, y),
        lambda y: LOGISTIC.scan(prior, X[None], [y]),
    ):
        assert_same(takes(y), takes(Y))


@pytest.mark.parametrize(
    ("part", "value", "name"),
    [(0, np.nan, "feature"), (1, np.nan, "label"), (1, 0.5, "label"), (2, -1.0, "weight")],
)
def test_a_plain_filter_refuses_a_bad_row_or_under_jit_leaves_it_out(part, value, name):
    prior, rows = LOGISTIC.init(), [X, Y, np.ones(4)]
    rows[part] = with_row_2(rows[part], value)
    with pytest.raises(ValueError, match=f"a {name} must .* row 2 has"):
        LOGISTIC.update(prior, *rows)
    if name != "weight":
        with pytest.raises(ValueError, match=f"a {name} must .* row 2 of message 0 has"):
            LOGISTIC.scan(prior, rows[0][None], rows[1][None])
    update = jax.jit(lambda *rows: LOGISTIC.update(prior, *rows))
    assert_same(update(*rows), update(X, Y, OTHERS.astype(float)))
