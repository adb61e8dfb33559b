import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from filters.choosing.thompson import chances_of_being_best, drawn

chances = jax.jit(chances_of_being_best)


def by_quadrature(mean, std):
    def others_below(share, action):
        reward = stats.norm.ppf(share, mean[action], std[action])
        return np.delete(stats.norm.cdf(reward, mean, std), action, axis=1).prod(1)

    shares = (np.arange(50_000)[:, None] + 0.5) / 50_000
    return [integrate.trapezoid(others_below(shares, at), shares[:, 0]) for at in range(len(mean))]


@pytest.mark.parametrize(
    ("mean", "std"),
    [
        ([0.0, 0.5, 0.4, -1.0], [1.0, 1.0, 0.3, 2.0]),
        ([0.021, 0.02, 0.0, 0.019], [1e-3, 1e-3, 0.5, 1e-4]),
        ([1e9, 1e9 + 3, 1e9 + 1, 0.0], [2.0, 1.0, 0.01, 1.0]),
        ([1e-30, 2e-30, 0.0, 0.0], [1e-30] * 4),
    ],
)
def test_the_chance_of_being_best_is_that_of_the_highest_draw(mean, std):
    expected = by_quadrature(np.array(mean), np.array(std))
    assert np.asarray(chances(jnp.array(mean), jnp.array(std))) == pytest.approx(expected, abs=1e-3)


def test_beliefs_with_no_doubt_share_a_tie():
    assert chances(jnp.array([1.0, 3, 3, 0]), jnp.zeros(4)).tolist() == [0, 0.5, 0.5, 0]


def test_even_draws_pick_each_action_as_often_as_its_probability_says():
    probabilities, draws = jnp.array([0.25, 0, 0.625, 0.125, 0]), jnp.arange(1000.0) / 1000
    picks = np.asarray(jax.jit(jax.vmap(drawn, (None, 0)))(probabilities, draws), int)
    assert np.bincount(picks, minlength=5).tolist() == [250, 0, 625, 125, 0]
