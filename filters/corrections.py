"""Taking back a label that has been learned, and teaching another in its place.

A label y pulls on a model by y − m, where m is the model's forecast. If the label `old` was wrong,
then the pull old − m must be undone, and so the model is taught the label

    y + (m − old)

which any learner can take as one more row. Where no label takes the place of the old one, m stands
in for y. For classes, y, m and `old` are each a vector with a share for every class.

That m is the forecast of the moment when `old` was learned, which is not kept. It lies between the
one that was served and today's, and the nearer of those to `old` is taken. So neither a blind first
forecast nor a run of like corrections can undo more than was done.

A ridge regression that forgets nothing needs no such guess. Its covariance does not depend on the
labels, and its mean is linear in them, so it is simply told the `Changes`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import PerRow


class Corrections(NamedTuple):
    """What to add to the indicator vector of each row's class. Each row adds up to 0."""

    learned: Float[Array, "*rows classes"]  # for a belief
    judged: Float[Array, "*rows classes"]  # for what weighs the served forecasts, whose m is exact


class Changes(NamedTuple):
    """Each row's label less the one that it replaces. NaN unless there are both."""

    by: PerRow


def of_amounts(y: PerRow, old: PerRow, served: PerRow, now: PerRow) -> PerRow:
    """The labels to learn. `old` is NaN where there was none, and `y` where there is none now."""
    mean = jnp.where(jnp.abs(served - old) < jnp.abs(now - old), served, now)
    return jnp.where(jnp.isnan(old), y, jnp.where(jnp.isnan(y), mean, y) + mean - old)


def of_classes(
    y: PerRow, old: PerRow, served: Float[Array, "n classes"], now: Float[Array, "n classes"]
) -> tuple[PerRow, Corrections]:
    """The same for classes: a class for each row, and what to add to its indicator."""
    was = (old[:, None] == jnp.arange(now.shape[1], dtype=float)[None]).astype(float)
    chances = jnp.where((was * (served - now)).sum(1, keepdims=True) > 0, served, now)
    times = jnp.where(jnp.isnan(old), 0.0, jnp.where(jnp.isnan(y), 2.0, 1.0))
    both = (times[:, None] * (each - was) for each in (chances, served))
    return jnp.where(jnp.isnan(y), old, y), Corrections(*both)
