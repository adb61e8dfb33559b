import jax
import numpy as np
from numpy.testing import assert_allclose

from filters.tuning.units import RunningMoments, Scaler

ROWS = np.random.default_rng(0).uniform(size=(400, 2)) * [1.0, 1e-3] + [0.0, 736_000.0]


def observe(scaler, rows, robust, mask=None):
    mask = np.ones(len(rows), bool) if mask is None else mask
    return jax.jit(RunningMoments().observe, static_argnums=3)(scaler, rows, mask, robust)


def test_the_moments_are_those_of_the_values_present():
    rows = ROWS.copy()
    rows[::3, 0] = np.nan
    scaler = observe(Scaler.empty(2), rows, robust=False)
    assert_allclose(scaler.mean, np.nanmean(rows, axis=0), rtol=1e-12)
    assert_allclose(scaler.variance, np.nanvar(rows, axis=0), rtol=1e-6)


def test_padding_may_lie_anywhere():
    mask = np.arange(400) % 7 > 0
    mask[350:] = False
    scaler = observe(Scaler.empty(2), ROWS, robust=False, mask=mask)
    assert_allclose(scaler.mean, ROWS[mask].mean(0), rtol=1e-12)


def test_a_wild_first_value_leaves_no_trace():
    scaler = observe(Scaler.empty(2), np.vstack([[1e9, -1e9], ROWS[1:]]), robust=True)
    assert_allclose(scaler.mean, ROWS[1:].mean(0), rtol=1e-12)
    assert_allclose(scaler.variance, ROWS[1:].var(0), rtol=1e-6)


def test_a_lasting_shift_is_followed():
    shifted = ROWS + 1000 * ROWS.std(0) * (np.arange(400) >= 100)[:, None]
    scaler = observe(Scaler.empty(2), shifted, robust=True)
    assert_allclose(scaler.variance, shifted.var(0), rtol=0.3)
