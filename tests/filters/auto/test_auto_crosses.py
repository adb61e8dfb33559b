"""The search for crosses, on labels that no single field says anything of."""

import numpy as np
import pytest

from filters.auto import AutoLearner, Tuning

FIELDS, ROWS = 10, 8000
SIZES = {"cell_slots": (2**17,), "memory_slots": (2**12,)}
SEARCHING = AutoLearner("binary", numbers=FIELDS, tuning=Tuning(**SIZES))


def log_loss(p, y):
    return -np.log(np.where(y, p, 1 - p)).mean()


@pytest.mark.parametrize(("first", "second", "apart"), [(2, 9, 0), (7, 4, 1)])
def test_two_dice_that_are_equal_or_adjacent_are_found_and_named(
    streams, rng, first, second, apart
):
    dice = rng.integers(1, 13, (ROWS, FIELDS))
    p = np.where(dice[:, first] - dice[:, second] == apart, 0.9, 0.05)
    y = rng.random(ROWS) < p
    forecast, _, state = streams.run(SEARCHING, dice, y)

    late = slice(6000, None)
    blind, found, best = (
        log_loss(each[late], y[late])
        for each in (0 * p + y.mean(), forecast.probabilities[:, 1], p)
    )
    assert blind - found > 0.8 * (blind - best)
    strongest = SEARCHING.effects(state).fields[0].tolist()
    assert strongest == [*sorted((first, second)), -1, -1]
