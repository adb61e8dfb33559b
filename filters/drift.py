"""Drift rules: the Kalman filter's predict step, which says how parameters move between messages.

Without drift a belief only narrows, and in the end stops learning. With it, old rows fade.
"""

import abc
from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import Parameters, Scalar, computed_once
from filters.beliefs import AbstractBelief


class AbstractDrift(eqx.Module):
    """`q` is the standard deviation of a parameter's move from one message to the next."""

    q: eqx.AbstractVar[float | Array]

    @abc.abstractmethod
    def __call__(self, belief: AbstractBelief) -> AbstractBelief:
        """The belief one message later."""


@final
class RandomWalk(AbstractDrift):
    """Σ ← Σ + q²I. With q = 0 the parameters stand still."""

    q: float | Scalar = 0.0

    def __call__(self, belief: AbstractBelief) -> AbstractBelief:
        return belief.diffuse(jnp.full_like(belief.mean, self.q**2))


@final
class Reverting(AbstractDrift):
    """An Ornstein-Uhlenbeck step: Σ ← (1 − rate)·Σ + q²I, and μ slips back towards `centre`.

    Data say nothing along a constant, absent or duplicated feature, so a plain walk grows there
    for ever. This one settles at q²/rate. `q` may differ from parameter to parameter.
    """

    q: float | Float[Array, "*p"] = 0.0
    rate: float | Scalar = 0.001
    centre: float | Parameters = 0.0

    def __call__(self, belief: AbstractBelief) -> AbstractBelief:
        keep = 1 - self.rate
        mean = computed_once(belief.mean + (1 - jnp.sqrt(keep)) * (self.centre - belief.mean))
        return belief.diffuse(jnp.full_like(mean, self.q**2), keep).moved_to(mean)


DRIFTS: dict[str, type[AbstractDrift]] = {"random_walk": RandomWalk, "reverting": Reverting}

__all__ = ["DRIFTS", "AbstractDrift", "RandomWalk", "Reverting"]
