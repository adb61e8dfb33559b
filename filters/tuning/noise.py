"""Learning how noisy a real label is, and how wide its intervals must be.

A filter predicts the variance S of its own error e. If e²/S averages more than 1, the noise was
set too low, and is raised in proportion. Noise is seldom normal, so the intervals are calibrated
apart from it, by counting their misses.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import jax.numpy as jnp

from filters.arrays import Flag, Mask, PerMember, PerRow, Scalar, apply

_VARIANCE_LIMITS = (1e-12, 1e100)
_WIDTH_LIMITS = (0.1, 10.0)


class Noise(NamedTuple):
    """Each member's noise variance, after West and Harrison, and the rows that it rests on.

    `recent` follows min(e²/S, 1) over the last few rows, which is about ½ when all is well.
    """

    variance: PerMember
    weight: PerMember
    recent: PerMember


@dataclass(frozen=True)
class NoiseEstimator:
    """A running mean of the squared errors, which forgets."""

    first_guess: float = 0.5  # of the label's variance
    first_weight: float = 2.0  # rows that the guess is worth, as is the estimate after a shock
    memory: float = 100.0  # rows
    growth: float = 0.3  # of the weight, per row: below 1, so that the first errors fade fast
    recent_gain: float = 0.15  # the latest row's part in `recent`
    too_quiet: float = 0.1  # with `recent` below this, the variance decays

    def init(self, members: int) -> Noise:
        return Noise(*(v * jnp.ones(members) for v in (self.first_guess, self.first_weight, 0.5)))

    def observe(
        self, noise: Noise, ratio: PerMember, informative: PerMember, rows: Scalar, shock: Flag
    ) -> Noise:
        """Take in a message whose squared errors were `ratio` times what was expected.

        A row is `informative` by the noise's share of its variance: while the parameters are in
        doubt, a small error says little about the noise.
        """
        weight = jnp.where(shock, self.first_weight, noise.weight)
        variance = noise.variance * (weight + informative * ratio) / (weight + informative)

        # A running mean can rise at once but falls only as fast as it forgets, so help it down.
        gain = self.recent_gain * informative / (1 + self.recent_gain * informative)
        recent = noise.recent + gain * (jnp.minimum(ratio, 1.0) - noise.recent)
        variance *= jnp.clip(recent / self.too_quiet, 0.1, 1.0) ** 0.25
        weight = (weight + self.growth * informative) / (1 + self.growth * rows / self.memory)
        return Noise(jnp.clip(variance, *_VARIANCE_LIMITS), weight, recent)


@dataclass(frozen=True)
class Conformal:
    """Adaptive conformal prediction: an interval widens after a miss, and narrows after a hit."""

    coverage: float = 0.9  # the share of hits at which the two balance
    memory: float = 20.0  # rows

    @property
    def normal_width(self) -> float:
        """The half-width, in standard deviations, that suits normal noise."""
        return NormalDist().inv_cdf((1 + self.coverage) / 2)

    def observe(self, width: Scalar, missed: Mask, present: PerRow) -> Scalar:
        excess = apply(missed.astype(float) - (1 - self.coverage), present)
        return jnp.clip(width * jnp.exp(excess / (self.memory + present.sum() / 2)), *_WIDTH_LIMITS)
