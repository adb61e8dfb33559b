"""What every task must do. A new module in `filters.tasks` joins unasked."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from filters import Learner, tasks
from filters.likelihoods import Categorical
from filters.prequential import RegressionScoreboard, Scoreboard

X = np.random.default_rng(0).standard_normal((100, 4, 2))
X[..., 0] = np.sign(X[..., 0])  # with two values, any link function fits the labels
Y = (X[..., 0] > 0).astype(float)  # labels of 0 and 1 suit every task


@pytest.fixture(scope="module", params=tasks.by_name())
def trained(request):
    learner = Learner(request.param, 2)
    return learner, *learner.scan(learner.init(), X, Y)[:2]


def test_it_beats_the_baseline_of_its_own_scoreboard(trained):
    learner, _, forecast = trained
    board = learner.scoreboard

    @jax.jit
    def scores(forecast, y):
        informed = board.add(board.init(), forecast, y)
        return board.scores(board.add(board.start_batch(informed), forecast, y))

    model, baseline, *_ = scores(forecast, Y.ravel())
    loss = board.fields.index(board.loss)
    assert model[0, loss] < 0.9 * baseline[0, loss]


def test_an_overflow_in_any_part_of_the_state_is_seen(trained):
    learner, state, _ = trained
    is_finite, (leaves, tree) = jax.jit(learner.is_finite), jax.tree.flatten(state)
    assert is_finite(state)
    for index, leaf in enumerate(leaves):
        if not (spoiled := np.array(leaf)).size:
            continue
        spoiled.flat[-1] = np.inf
        assert not is_finite(tree.unflatten([*leaves[:index], spoiled, *leaves[index + 1 :]]))


def test_a_task_may_be_given_in_place_of_its_name():
    own = Learner(tasks.Classification(Categorical(3)), 2, hidden=[2])
    assert own == Learner("multiclass", 2, classes=3, hidden=[2])
    assert (own.model.outputs, own.model.amplitude, own.scoreboard.classes) == (3, 4.0, 3)


def test_a_task_need_only_have_the_methods_of_the_first_release():
    released = {"members", "filter", "init", "adopt", "drift_unit", "to_user", "noise_variance"}
    assert tasks.AbstractTask.__abstractmethods__ <= released | {"forecast", "observe", "update"}


def test_a_scoreboard_may_fix_its_loss_in_its_class():
    class Hits(Scoreboard):
        fields: ClassVar = ("misses",)
        baselines: ClassVar = ("zero", "one")
        loss: ClassVar[str] = "misses"

        def _empty_history(self):
            return jnp.array([0.0, 1.0])

        def _naive(self, history):
            return history

        def _score(self, forecast, naive, y):
            return (jnp.column_stack([forecast, naive]) != y[:, None])[..., None].astype(float)

        def _remember(self, history, naive, y, real, newest):
            return history

    board = Hits()
    assert board.scores(board.add(board.init(), jnp.ones(2), jnp.ones(2))).baseline_index == 1


def test_the_loss_decides_which_baseline_is_the_better():
    # The first naive forecast is always 2 off, and the second is 6 off once.
    naive, y = jnp.array([[2.0, 0.0]] * 3 + [[2.0, 6.0]]), jnp.zeros(4)
    forecast = tasks.RegressionForecast(y, y + 1, y, y, y[:, None], y[:, None], y, False)
    for loss, better in (("mae", 1), ("rmse", 0)):
        board = RegressionScoreboard(loss=loss)
        totals = board.add(board.init(), forecast, y, naive=naive)
        assert board.scores(totals).baseline_index == better
    with pytest.raises(ValueError, match="loss must be one of mae, rmse"):
        RegressionScoreboard(loss="coverage")
