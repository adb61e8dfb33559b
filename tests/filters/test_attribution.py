import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from filters.attribution import shapley_values
from filters.auto.rows import Columns
from filters.auto.sample import Sample


def game(row):
    """The third column is ignored, and the last two belong together."""
    return 2 * row[0] + row[0] * row[1] + jnp.nan_to_num(row[3]) * row[4] + jnp.exp(row[1] - row[4])


@pytest.mark.parametrize("x", [[1.5, -1, 7, 2, 0.5], [0.2, 0.4, np.nan, np.nan, 3]])
def test_shapley_values_are_the_mean_over_all_orders(x):
    x, owners, other = np.array(x), np.array([0, 1, 2, 3, 3]), np.array([0.2, 1, 0, np.nan, -1])
    expected = np.zeros(4)
    for order in itertools.permutations(range(4)):
        stops = [game(np.where(np.isin(owners, order[:n]), x, other)) for n in range(5)]
        expected[list(order)] += np.diff(stops) / 24
    # No term has more than two players, so one walk and its reverse are exact.
    given = map(jnp.asarray, (x, [other, other], owners))
    base, effects = jax.jit(shapley_values, static_argnums=(0, 4))(game, *given, 4)
    assert base == pytest.approx(game(other))
    np.testing.assert_allclose(effects, expected, atol=1e-12)
    assert effects[2] == 0


@jax.jit
def sample_of(rows, afresh):
    def observe(sample, seen):
        return sample.observe(seen[0], seen[0][0], seen[1]), None

    return jax.lax.scan(observe, Sample.empty(256, 4), (rows, afresh))[0]


@jax.jit
def typical(sample):
    return sample.typical(16, Columns(3, 1, series=False, time=False, tokens=0))


@pytest.fixture
def rows():
    """A number, its near copy, the row's age, and a category that is missing in a quarter."""
    random = np.random.default_rng(0)
    first, category = random.normal(size=60_000), random.choice([5, 9, 9, np.nan], 60_000)
    copy = first + 0.2 * random.normal(size=60_000)
    return np.column_stack([first, copy, np.arange(60_000.0)[::-1], category])


def test_a_few_typical_rows_stand_for_the_last_ten_thousand(rows):
    first, copy, age, category = np.asarray(typical(sample_of(rows, rows[:, 2] < 0))).T
    assert abs(copy.mean()) < 0.15
    assert np.corrcoef(first, copy)[0, 1] > 0.9
    assert age.mean() == pytest.approx(10_000, rel=0.2)  # three standard errors of 256 ages
    assert [np.isnan(category).sum(), (category == 9).sum()] == pytest.approx([4, 8], abs=1)


def test_a_sample_that_starts_afresh_has_only_the_rows_since(rows):
    assert set(np.asarray(typical(sample_of(rows, rows[:, 2] == 2)))[:, 2]) == {0, 1, 2}
    assert np.isnan(typical(Sample.empty(256, 4))).all()
