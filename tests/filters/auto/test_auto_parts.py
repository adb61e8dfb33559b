"""Each part against an independent oracle."""

import datetime as dt

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from filters.auto import hashed, tokens
from filters.auto.beliefs import Cells, Weights
from filters.auto.blend import Lateness
from filters.auto.memory import Neighbours, Query, memory_width, recall, remember
from filters.auto.rows import Columns
from filters.auto.scales import Scales
from filters.auto.table import Table

read_cells = jax.jit(Cells.read)


def test_weights_are_bayesian_linear_regression(rng):
    x, y, noise = rng.normal(size=(30, 4)), rng.normal(size=30), 0.3

    def step(weights, row):
        seen = weights.project(row[0][None])
        h = 1 / (noise + seen.variance)
        return weights.updated(seen, (row[1] - seen.mean) * h[:, None], h), None

    prior = Weights.independent(np.zeros((1, 1, 4)), np.full((1, 4), 2.0))
    weights, _ = jax.lax.scan(step, prior, (x, y))
    covariance = np.linalg.inv(np.eye(4) / 2 + x.T @ x / noise)
    np.testing.assert_allclose(weights.covariance[0], covariance, atol=1e-12)
    np.testing.assert_allclose(weights.mean[0, 0], covariance @ x.T @ y / noise, atol=1e-12)


def test_cells_keep_the_marginals_of_the_exact_posterior(rng):
    x, prior, y, noise = rng.normal(size=5), rng.uniform(0.1, 2, (5, 1)), 1.7, 0.3
    cells = read_cells(np.c_[rng.uniform(0, 3, 5), rng.normal(size=5)], x, prior)
    mean, variance = cells.mean[:, 0, 0], cells.variance[:, 0]
    h = 1 / (noise + cells.effect_variances.sum(0))
    stored = cells.updated((y - cells.effects.sum(0)) * h[:, None], h, np.ones(1))

    covariance = np.linalg.inv(np.diag(1 / variance) + np.outer(x, x) / noise)
    after = read_cells(stored, x, prior)
    np.testing.assert_allclose(after.variance[:, 0], np.diag(covariance))
    np.testing.assert_allclose(after.mean[:, 0, 0], covariance @ (mean / variance + x * y / noise))


def test_the_slope_in_a_prior_is_that_of_the_forecast(rng):
    stored, x = np.c_[rng.uniform(0, 3, 5), rng.normal(size=5)], rng.normal(size=5)
    log_prior = rng.normal(size=(5, 1))
    exact = jax.jit(jax.grad(lambda p: read_cells(stored, x, jnp.exp(p)).effects.sum()))(log_prior)
    slopes = read_cells(stored, x, np.exp(log_prior)).prior_slopes(jnp.ones((1, 1)))
    np.testing.assert_allclose(slopes, exact)


@jax.jit
def counted(table, keys):
    """The table after adding 1 for each key in turn."""

    def add(table, key):
        found = table.find(key[None])
        return table.written(found, found.values + 1, 1), None

    return jax.lax.scan(add, table, keys)[0]


def test_a_table_with_room_is_a_dictionary_before_and_after_it_grows(rng):
    keys = rng.integers(0, 2**32, 40, np.uint32)
    drawn = rng.integers(0, 30, 500)
    table = counted(Table.empty(512, 1, jnp.float32), keys[drawn])
    for sized in (table, table.grown(4096)):
        values = jax.jit(Table.find)(sized, keys).values
        np.testing.assert_array_equal(values[:, 0], np.bincount(drawn, minlength=40))
        assert sized.filled == 30


def test_a_full_table_keeps_what_recurs_and_lets_go_of_what_stopped(rng):
    table = Table.empty(256, 1, jnp.float32)
    for _ in range(4):
        regulars = rng.integers(0, 2**32, 100, np.uint32)
        strangers = rng.integers(0, 2**32, 20_000, np.uint32)
        keys = np.where(rng.random(20_000) < 0.5, rng.choice(regulars, 20_000), strangers)
        table = counted(table, keys)
        assert (jax.jit(Table.find)(table, regulars).values > 20).mean() > 0.85
    assert table.filled == 256


def test_a_group_has_moving_averages_and_a_new_one_borrows(rng):
    table, labels = Table.empty(16, memory_width(1), float), rng.normal(size=12)
    for label in labels:
        table = jax.jit(remember)(table, np.uint32([1, 2]), label[None], np.zeros(1), 0.0)
    recent = labels[:5].mean()
    for label in labels[5:]:
        recent += 0.2 * (label - recent)
    read = jax.jit(recall, static_argnums=3)
    known, new = (read(table, np.uint32([1, key]), np.zeros(1), True) for key in (2, 3))
    np.testing.assert_allclose(known.labels[1, :, 0], [labels[-1], recent, labels.mean()])
    np.testing.assert_allclose(new.labels[1, :, 0], labels.mean())
    assert (known.rows[1], new.rows[1]) == (12, 0)


def test_neighbours_learn_which_field_matters(rng):
    points = rng.normal(size=(600, 3)).astype(np.float32)
    labels, caps = np.sin(2 * points[:, :1]).astype(float), np.full(3, np.inf, np.float32)

    def step(ring, row):
        query = Query(row[0], caps, jnp.ones(3))
        nearby = ring.near(query, jnp.zeros(1), jnp.zeros(()))
        return ring.learned(query, nearby, row[1] - nearby.means, row[1], 0.2), None

    ring, _ = jax.lax.scan(step, Neighbours.empty(3, 1, 256), (points, labels))
    weights = np.exp(ring.log_weights)
    assert weights[0] > 10 * weights[1:3].max()

    # The ring holds the last 256 rows, of which the last 10 are to be left out.
    seen = slice(-256, -10)
    distance = (points[seen] - points[0]) ** 2 @ weights[:3] + weights[3] * np.arange(246)[
        ::-1
    ] / 256
    kernel = (1 + distance) ** -4
    means = jax.jit(Neighbours.near)(
        ring, Query(points[0], caps, jnp.ones(3)), np.zeros(1), 10.0
    ).means
    np.testing.assert_allclose(means, kernel @ labels[seen] / (kernel.sum() + 1e-4), rtol=1e-4)


def test_scales_settle_near_the_moments_and_take_no_trend_or_rarity_for_a_jump(rng):
    rows = 5000
    x = np.c_[rng.normal(50, 3, rows), np.arange(rows), rng.random(rows) < 0.01]
    x = np.c_[x, rng.lognormal(0, 2, rows), rng.standard_t(2, rows)]
    scales, restarts = jax.lax.scan(lambda s, row: s.observe(row, 256), Scales.unknown((5,)), x)
    assert not restarts.any()
    assert scales.centre[0] == pytest.approx(50, abs=0.6)
    assert scales.spread[0] == pytest.approx(3, rel=0.15)
    assert 1 < scales.standardized(jnp.ones(5))[2] < 3


@pytest.mark.parametrize(("run", "least", "most"), [(1, 1, 1.6), (20, 10, 25)])
def test_repetition_is_about_the_length_of_a_run_of_equal_errors(rng, run, least, most):
    errors = rng.normal(size=(6000 // run, 1)).repeat(run, axis=0)
    start = Lateness(jnp.zeros(()), jnp.zeros(1), jnp.zeros(()), jnp.zeros(()))
    rows = errors, np.arange(6000.0)
    lateness, _ = jax.lax.scan(
        lambda old, row: (old.observe(jnp.array(50.0), *row), None), start, rows
    )
    assert least <= lateness.repetition <= most


def test_the_calendar_agrees_with_datetime(rng):
    seconds = rng.integers(-(10**9), 4 * 10**9, 200)
    x = np.c_[seconds, 0 * seconds].astype(float)
    rows = jax.jit(jax.vmap(Columns(0, 0, False, True, 0).read))(x)
    times = [dt.datetime(1970, 1, 1) + dt.timedelta(seconds=int(s)) for s in seconds]
    expected = [[2 * t.hour + t.minute // 30, t.weekday(), t.weekday() > 4] for t in times]
    np.testing.assert_array_equal(rows.categories[:, :3], expected)


def test_tokens_are_distinct_words_with_their_stems():
    expected = [hashed(token) for token in ("calling", "~call", "0800", "~0000", "!", "~!")]
    np.testing.assert_array_equal(tokens("Calling 0800! CALLING", 7), [*expected, np.nan])
    assert tokens("Calling 0800!", 3) == expected[:3]
