"""Whole streams whose truth is known."""

import re

import jax
import numpy as np
import pytest

from filters.auto import SMALL, AutoLearner, Tuning, hashed, tokens

NOISE = 0.8
WEEK = 7 * 86_400.0


def linear(rng, rows):
    x = rng.normal(size=(rows, 2))
    return x, 10 * x[:, 0] + x[:, 1] + NOISE * rng.normal(size=rows)


def covered(forecast, y):
    return (forecast.lower <= y) & (y <= forecast.upper)


def panel(rng, series, weeks):
    """Weekly rows of a price, a series and a time, and the index of each row's series."""
    week, which = np.divmod(np.arange(series * weeks), series)
    names = [hashed(f"product {index}") for index in which]
    return np.c_[rng.normal(size=len(week)), names, week * WEEK, 0 * week], which


def test_a_line_is_learned_almost_to_its_noise(streams, rng):
    x, y = linear(rng, 4000)
    forecast, drift, _ = streams.run(streams.amounts, x, y)
    assert np.std((y - forecast.mean)[500:]) < 1.05 * NOISE
    assert forecast.std[500:].mean() == pytest.approx(NOISE, rel=0.1)
    assert forecast.rows_seen.tolist() == list(range(4000))
    assert not drift.any()


def test_an_interaction_is_found(streams, rng):
    x = rng.normal(size=(4000, 2))
    y = x[:, 0] * x[:, 1] + 0.3 * rng.normal(size=4000)
    forecast, _, _ = streams.run(streams.amounts, x, y)
    assert np.std((y - forecast.mean)[2000:]) < 0.4  # a sum of curves gets 1.04


@pytest.mark.parametrize("delay", [0, 1000])
def test_intervals_hold_nine_labels_in_ten(streams, rng, delay):
    x, y = linear(rng, 8000)
    forecast, _, _ = streams.run(streams.amounts, x, y, delay)
    assert 0.87 < covered(forecast, y)[delay + 1 :].mean() < 0.93
    assert covered(forecast, y)[1000:].reshape(-1, 500).mean(1).min() > 0.83
    # The blend is first served now, and has to have left its naive start.
    assert np.std((y - forecast.mean)[2000:2500]) < 1.5 * NOISE


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_change_of_a_features_units_is_reported_and_survived(streams, rng, factor):
    x, y = linear(rng, 4000)
    x[:, 0] = 5000 + 1000 * x[:, 0]
    x[2000:, 0] *= factor
    forecast, drift, _ = streams.run(streams.amounts, x, y)
    assert np.abs(y - forecast.mean)[2500:3000].mean() < 1.0
    assert drift[2000:2200].any()
    assert not drift[:2000].any()


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_change_of_the_labels_units_is_reported_and_survived(streams, rng, factor):
    x, y = linear(rng, 4000)
    y[2000:] *= factor
    forecast, drift, _ = streams.run(streams.amounts, x, y, delay=20)
    assert np.abs(y - forecast.mean)[2500:3000].mean() < 1.0 * factor
    assert drift[2000:2200].any()


@pytest.mark.parametrize("factor", [1e-3, 1e3])
@pytest.mark.parametrize("delay", [pytest.param(0, marks=pytest.mark.long), 100])
def test_what_was_learned_outlasts_a_change_of_the_labels_units(streams, rng, factor, delay):
    x, which = panel(rng, 200, 20)
    y = rng.poisson(np.geomspace(5, 200, 200)[rng.permutation(200)][which]) * 1.0
    before, _, _ = streams.run(streams.counts, x, y, delay)
    changed = y * np.where(np.arange(4000) < 3000, 1, factor)
    after, drift, state = streams.run(streams.counts, x, changed, delay)
    soon = slice(3030 + delay, 3400)
    errors = np.abs(after.mean - changed)[soon].mean() / factor
    assert errors < 1.5 * np.abs(before.mean - y)[soon].mean()
    assert drift[3000 + delay : 3030 + delay].any()
    assert state.units.learned.stretch == pytest.approx(factor, rel=0.1)


def test_a_random_walk_is_followed_after_a_vast_jump(streams, rng):
    y = rng.normal(size=2500).cumsum() + 1e5 * (np.arange(2500) >= 2000)
    forecast, _, _ = streams.run(streams.amounts, rng.normal(size=(2500, 2)), y)
    assert np.abs(y - forecast.mean)[2100:].mean() < 1.2  # the last label gets 0.8


@pytest.mark.parametrize("rows", [5, 200])
@pytest.mark.parametrize(("factor", "offset"), [(1e3, 0), (1e-3, 0), (0, 1e9), (1, -1e5)])
def test_a_burst_of_wild_labels_passes(streams, rng, rows, factor, offset):
    x, y = linear(rng, 3000)
    wild = y.copy()
    wild[2000 : 2000 + rows] = factor * y[2000 : 2000 + rows] + offset
    forecast, _, _ = streams.run(streams.amounts, x, wild)
    assert np.abs(y - forecast.mean)[2010 + rows :][:200].mean() < 1.0


def test_the_former_units_come_back_at_once_after_a_long_burst(streams, rng):
    x, y = linear(rng, 3200)
    wild = y * np.where((np.arange(3200) >= 2000) & (np.arange(3200) < 2800), 1e3, 1)
    forecast, _, _ = streams.run(streams.amounts, x, wild)
    assert np.abs(y - forecast.mean)[2810:].mean() < 1.0


@pytest.mark.parametrize("values", [[0.3, 0.1 + 0.2, 1 - 0.7], [19.99, float(np.float32(19.99))]])
def test_a_feature_that_is_constant_but_for_rounding_is_a_constant(streams, rng, values):
    x, y = linear(rng, 1000)
    x[:, 1] = rng.choice(values, 1000)
    rounded, _, _ = streams.run(streams.amounts, x, y)
    x[:, 1] = x[0, 1]
    constant, _, _ = streams.run(streams.amounts, x, y)
    np.testing.assert_array_equal(rounded.mean, constant.mean)


def test_what_rounding_leaves_of_zero_is_no_variation(streams, rng):
    x, y = linear(rng, 1000)
    x[:, 1] = rng.choice([0.0, 0.1 + 0.2 - 0.3], 1000)
    *_, state = streams.run(streams.amounts, x, y)
    assert state.scales.has_varied.tolist() == [True, False]


def test_a_label_that_is_almost_always_zero_has_its_mean(streams, rng):
    y = (rng.random(6000) < 0.02) * rng.normal(1000, 100, 6000)
    forecast, _, _ = streams.run(streams.amounts, rng.normal(size=(6000, 2)), y)
    assert forecast.mean[3000:].mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.long
def test_labels_that_are_large_once_in_two_hundred_rows_are_not_ignored(streams):
    shares = []
    for rng in map(np.random.default_rng, range(6)):
        x, y = rng.normal(size=(8000, 2)), (rng.random(8000) < 0.005) * rng.normal(1000, 100, 8000)
        shares.append(streams.run(streams.amounts, x, y)[0].mean[4000:].mean() / y.mean())
    assert np.median(shares) == pytest.approx(1, rel=0.1)
    assert min(shares) > 0.6  # The last has 875 zeros in a row, and takes long to live them down.


def test_a_reversed_slope_is_reported_and_followed(streams, rng):
    x, y = linear(rng, 4000)
    y[2000:] -= 20 * x[2000:, 0]
    forecast, drift, _ = streams.run(streams.amounts, x, y)
    assert drift[2000:2020].any()
    assert np.abs(y - forecast.mean)[2300:2800].mean() < 1.0


@pytest.mark.parametrize("jitter", [0.0, 1e-9])
def test_a_feature_that_was_constant_for_long_is_learned_once_it_varies(streams, rng, jitter):
    x, y = linear(rng, 5000)
    y[:3000] -= 10 * x[:3000, 0]
    x[:3000, 0] *= jitter
    x[:, 0] += 7
    forecast, _, _ = streams.run(streams.amounts, x, y)
    assert np.abs(y - forecast.mean)[3500:4000].mean() < 1.0


@pytest.mark.parametrize("row", [0, 1, 3, 7, 500])
def test_one_label_of_a_million_does_little_harm(streams, rng, row):
    x, y = linear(rng, 1500)
    y[row] = 1e6
    forecast, _, _ = streams.run(streams.amounts, x, y)
    assert np.abs(y - forecast.mean)[row + 100 :].mean() < 1.0


@pytest.mark.parametrize("share", [0.002, 0.2])
def test_a_missing_number_widens_the_interval(streams, rng, share):
    x, y = linear(rng, 6000)
    missing = rng.random(6000) < np.where(np.arange(6000) < 5000, share, 0.3)
    x[missing, 0] = np.nan
    y_given = np.where(np.arange(6000) < 5000, y, np.nan)
    forecast, _, _ = streams.run(streams.amounts, x, y_given)
    holds, late = covered(forecast, y), np.arange(6000) >= 5000
    assert holds[late & missing].mean() > 0.8
    assert forecast.std[late & ~missing].mean() < 1.5 * NOISE


def test_claims_that_are_mostly_zero_add_up(streams, rng):
    x = rng.normal(size=(8000, 2))
    y = (rng.random(8000) < 0.07) * rng.lognormal(7 + 0.2 * x[:, 0], 1.2)
    forecast, _, _ = streams.run(streams.amounts, x, y)
    assert forecast.mean[800:].sum() == pytest.approx(y[800:].sum(), rel=0.15)
    assert np.std((y - forecast.mean)[800:]) < 1.01 * np.std(y[800:])


def test_counts_are_never_negative(streams, rng):
    x, _ = panel(rng, 20, 150)
    y = rng.random(len(x)) < 0.15
    forecast, _, _ = streams.run(streams.counts, x, y, delay=20)
    assert (forecast.lower >= 0).all()
    assert (forecast.lower <= forecast.mean).all()
    assert covered(forecast, y)[300:].mean() > 0.87


def test_series_of_very_different_sizes_each_get_their_own_interval(streams, rng):
    x, which = panel(rng, 80, 100)
    rate = np.geomspace(2, 2000, 80)[rng.permutation(80)][which] * np.exp(-0.2 * x[:, 0])
    y = rng.poisson(rate * rng.lognormal(0, 0.1, len(x)))
    forecast, _, _ = streams.run(streams.counts, x, y, delay=80)
    quarters = np.array_split(covered(forecast, y)[1600:][np.argsort(rate[1600:])], 4)
    assert min(quarter.mean() for quarter in quarters) > 0.8
    assert np.std((y - forecast.mean)[1600:]) < 1.3 * np.std((y - rate)[1600:])


def test_a_new_series_borrows_from_the_others_with_an_interval_to_match(streams, rng):
    x, which = panel(rng, 100, 50)
    y = rng.poisson(rng.uniform(100, 500, 100)[which])
    known, _, state = streams.run(streams.counts, x, y, delay=100)
    x = x[-100:]
    x[:, 1] = [hashed(f"new {index}") for index in range(100)]
    new, _, _ = streams.run(streams.counts, x, np.full(100, np.nan), state=state)
    assert (new.rows_seen == 0).all()
    assert np.median(known.rows_seen[-100:]) == 48
    assert new.mean.mean() == pytest.approx(300, rel=0.15)
    assert covered(new, rng.uniform(100, 500, 100)).mean() > 0.75
    assert new.std.mean() > 3 * known.std[-100:].mean()


def test_classes_follow_a_cross_of_ids_and_a_word(streams, rng):
    a, b, urgent = rng.integers(0, 6, 4000), rng.integers(0, 6, 4000), rng.random(4000) < 0.3
    y = np.where(urgent, 2, (a + b) % 2)
    texts = [tokens(f"ticket {'URGENT' * bool(flag)}", 8) for flag in urgent]
    x = np.c_[[hashed(str(v)) for v in a], [hashed(str(v)) for v in b], texts]
    forecast, _, state = streams.run(streams.classes, x, y, delay=50)
    np.testing.assert_allclose(forecast.probabilities.sum(1), 1)
    assert forecast.nll(y)[2000:].mean() < 0.05
    strongest = jax.jit(streams.classes.summary)(state).effects
    assert {*named(streams.classes, strongest, "a", "b", "note")[:2]} == {("a", "b"), ("note",)}


def test_runs_of_one_class_among_three_are_followed_by_the_members(streams, rng):
    y = np.repeat(rng.integers(0, 3, 200), 20)
    forecast, _, _ = streams.run(streams.classes, np.full((4000, 10), np.nan), y)
    logits = forecast.workings.opinions.experts[2000:, 1]
    assert streams.classes.member_names[1] == "recent effects"
    assert (logits.argmax(1) == y[2000:]).mean() > 0.9


def test_one_word_decides_in_text_without_spaces(streams, rng):
    y, letters = rng.integers(0, 2, 1500), [*map(chr, range(0x4E00, 0x4F00))]
    texts = [[*rng.choice(letters, 6)] for _ in y]
    for text, label in zip(texts, y, strict=True):
        text.insert(rng.integers(7), "退款" if label else "谢谢")
    x = np.c_[np.zeros((1500, 2)), [tokens("".join(text), 8) for text in texts]]
    forecast, _, _ = streams.run(streams.classes, x, y)
    assert (forecast.probabilities.argmax(1) == y)[500:].mean() > 0.98


def named(learner, effects, *fields):
    names = learner.field_names(fields)
    listed = np.asarray(effects.fields[effects.size > 0], int)
    return [tuple(names[at] for at in numbers if at >= 0) for numbers in listed]


def test_effects_are_in_the_labels_units(streams, rng):
    _, _, state = streams.run(streams.amounts, *linear(rng, 4000))
    summary = jax.jit(streams.amounts.summary)(state)
    assert named(streams.amounts, summary.effects, "a", "b")[:2] == [("a",), ("b",)]
    np.testing.assert_allclose(summary.effects.size[:2], [10, 1], rtol=0.15)
    assert len(summary.members) == len(streams.amounts.member_names)
    assert summary.members.sum() == pytest.approx(1, abs=0.15)
    assert summary.noise_variance == pytest.approx(NOISE**2, rel=0.25)


@pytest.mark.parametrize("hours", [24, 1])
def test_the_time_of_day_is_an_effect_only_where_it_varies(streams, rng, hours):
    steps, item = np.divmod(np.arange(4000), 4)
    seconds = 3600.0 * hours * steps
    y = rng.poisson(5 + 10 * item + 20 * (seconds % 86_400 > 43_000))
    seconds[100] = np.nan
    x = np.c_[rng.normal(size=4000), [hashed(str(i)) for i in item], seconds, 0 * item]
    _, _, state = streams.run(streams.counts, x, y)
    listed = named(streams.counts, jax.jit(streams.counts.summary)(state).effects, "price", "item")
    assert ("item",) in listed
    assert len(set(listed)) == len(listed)
    assert any("time of day" in fields for fields in listed) == (hours == 1)


def test_a_label_touches_no_forecast_before_it_arrives(streams, rng):
    x, y = linear(rng, 400)
    first, _, _ = streams.run(streams.amounts, x, y, delay=30)
    y[100] += 5
    second, _, _ = streams.run(streams.amounts, x, y, delay=30)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[:131], b[:131]), first, second)
    assert first.mean[131] != second.mean[131]


@pytest.mark.parametrize("name", ["amounts", "counts", "classes"])
@pytest.mark.parametrize("wild_share", [0.01, 0.5])
def test_no_row_makes_anything_infinite(streams, rng, name, wild_share):
    learner = getattr(streams, name)

    def wild(shape, extremes):
        return np.where(
            rng.random(shape) < wild_share, rng.choice(extremes, shape), rng.random(shape)
        )

    x = wild((3000, learner.width), [np.nan, 0, 1e-320, 1e-200, 1e30, 1.7e308, -1.7e308])
    y = rng.integers(0, 3, 3000) if learner.classes else wild(3000, [0, 1e-300, 1e100, -1e100])
    if not learner.classes:
        y[1000:1500], y[2000:2500] = 0, 1e100 * rng.random(500)
    forecast, _, state = streams.run(learner, x, y, delay=7)
    assert jax.jit(learner.is_finite)(state)
    for leaf in jax.tree.leaves((forecast, state, forecast.nll(y))):
        assert np.isfinite(leaf).all()


def test_is_finite_sees_a_spoilt_state(streams):
    state = streams.amounts.init()
    spoilt = state._replace(scales=state.scales._replace(centre=np.array([0.0, np.inf])))
    assert not jax.jit(streams.amounts.is_finite)(spoilt)


@pytest.mark.parametrize("name", ["amounts", "counts", "classes"])
def test_the_loop_never_copies_a_table(streams, name):
    code = streams.compiled(getattr(streams, name)).as_text()
    of_tables = re.findall(r"= \w+\[(?:3276[89]|409[67]),\d+\]\S* ([\w-]+)\(", code)
    assert "dynamic-update-slice" in of_tables
    assert "copy" not in of_tables


def test_a_padded_message_is_its_real_rows_and_growth_loses_nothing(rng):
    learner = AutoLearner("binary", categories=3, tuning=SMALL)
    forecast, learn = jax.jit(learner.forecast), jax.jit(learner.learn)
    x, y = rng.integers(0, 1000, (64, 3)).astype(float), rng.integers(0, 2, 64).astype(float)
    mask, state = rng.random(64) < 0.7, learner.init()
    assert not learner.needs_room(state)

    packed = np.argsort(~mask, kind="stable")
    junk = np.where(mask[:, None], x, np.inf)
    first, _ = learn(state, junk, y, mask, forecast(state, junk, mask))
    x, y, mask = x[packed], y[packed], mask[packed]
    state, _ = learn(state, x, y, mask, forecast(state, x, mask))
    jax.tree.map(np.testing.assert_array_equal, first, state)

    for shift in range(1, 20):
        state, _ = learn(state, x + shift, y, mask, forecast(state, x + shift, mask))
    assert learner.needs_room(state)
    grown = learner.grown(state)
    assert not learner.needs_room(grown)
    before, after = forecast(state, x, mask), forecast(grown, x, mask)
    np.testing.assert_allclose(before.probabilities, after.probabilities, rtol=1e-12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: AutoLearner("ranking", numbers=1), "task must be one of"),
        (lambda: AutoLearner("binary"), "a row needs"),
        (lambda: AutoLearner("binary", numbers=-1), "cannot be negative"),
        (lambda: AutoLearner("multiclass", numbers=1, classes=1), "2 classes or more"),
        (lambda: AutoLearner("binary", numbers=1).field_names([]), "1 names"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_rows_and_labels_of_the_wrong_shape_are_named(streams):
    learner = streams.amounts
    with pytest.raises(ValueError, match="rows of width 2"):
        learner.forecast(learner.init(), np.ones((1, 3)))
    with pytest.raises(ValueError, match="expected 1 labels"):
        learner.learn(learner.init(), np.ones((1, 2)), np.ones(2))


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_no_table_outgrows_its_limit(task):
    tuning = Tuning(most_table_bytes=2**21)
    learner = AutoLearner(task, series=True, classes=7, tuning=tuning)
    state = learner.init()
    for _ in tuning.cell_slots:
        cells, memory = (table._replace(filled=state.step + 1e9) for table in state[:2])
        state = learner.grown(state._replace(cells=cells, memory=memory))
    for table in (state.cells, state.memory):
        assert 2**19 < table.owners.nbytes + table.values.nbytes <= 2**21
