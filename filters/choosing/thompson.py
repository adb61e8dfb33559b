"""Thompson sampling with its probabilities in the open.

The usual way draws a reward for each action from its posterior and takes the highest, so nobody
learns how likely the pick was. Here that chance is worked out first. For independent normal beliefs

    P(a is best) = ∫ φₐ(t) · ∏ Φ_b(t) dt        over all b but a,

and the pick is then drawn from exactly those numbers, so its propensity is true by construction.
"""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc
from jaxtyping import Array, Float

from filters.arrays import Scalar

PerAction = Float[Array, " actions"]

_REACH = 5.5  # standard deviations, beyond which a belief is taken to end
_GRID = np.linspace(0.0, 1.0, 96)
_NARROWEST = 1e-5  # of the widest belief


def chances_of_being_best(mean: PerAction, std: PerAction) -> PerAction:
    """By the trapezoid rule, on a grid that suits narrow and wide beliefs alike.

    The best reward lies above the highest lower end of any belief, and a belief that reaches past
    that floor does so by a few of its own deviations. So the steps grow with the distance from it.
    """
    widest = std.max() + 1e-150
    mean, std = (mean - mean.max()) / widest, jnp.maximum(std / widest, _NARROWEST)
    lower_ends = mean - _REACH * std
    floor = lower_ends.max()
    nearest = jnp.where(lower_ends == floor, std, 0.0).max() / 2
    furthest = (mean + _REACH * std).max() - floor
    distances = nearest * jnp.exp(_GRID * jnp.log(furthest / nearest))

    scores = ((floor - mean)[:, None] + distances[None]) / std[:, None]
    density, below = jnp.exp(-(scores**2) / 2) / std[:, None], erfc(-scores / np.sqrt(2)) / 2
    chances = (density / below * (below.prod(0) * distances)[None]).sum(1)
    return chances / chances.sum()


def drawn(probabilities: PerAction, draw: Scalar) -> Scalar:
    """The index of the action in whose stretch of [0, 1) the `draw` lies."""
    earlier = np.tri(len(probabilities))
    ends = (earlier * probabilities[None]).sum(1)
    return (ends[:-1] <= draw * ends[-1]).astype(float).sum()
