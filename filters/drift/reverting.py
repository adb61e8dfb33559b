"""A covariance predict that cannot wind up."""

from typing import final

import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import Scalar, computed_once
from filters.beliefs import AbstractBelief
from filters.drift.base import AbstractDrift


@final
class Reverting(AbstractDrift):
    """An Ornstein-Uhlenbeck step: Σ ← (1 − rate)·Σ + q²I, and μ slips back towards `centre`.

    Data say nothing along a constant, absent or duplicated feature, so a plain walk grows there
    for ever. This one settles at q²/rate. `q` may differ from parameter to parameter.
    """

    q: float | Float[Array, "*p"] = 0.0
    rate: float | Scalar = 0.001
    centre: float | Float[Array, " p"] = 0.0

    def __call__(self, belief: AbstractBelief) -> AbstractBelief:
        keep = 1 - self.rate
        mean = computed_once(belief.mean + (1 - jnp.sqrt(keep)) * (self.centre - belief.mean))
        return belief.diffuse(jnp.full_like(mean, self.q**2), keep).moved_to(mean)
