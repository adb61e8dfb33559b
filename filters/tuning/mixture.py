"""Judging the bank by its forecasts: which member to believe, and whether all were caught out.

A member's weight is its posterior probability of being the right filter. When the world jumps, no
member is right, and a CUSUM tells that from an outlier by waiting for several surprises in a row.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp

from filters.arrays import Flag, Mask, PerMember, PerRow, Scalar


class Mixture(NamedTuple):
    """The members' weights, the messages learned so far, and how many of them a label lags by."""

    weights: PerMember
    step: Scalar
    delay: Scalar

    @staticmethod
    def uniform(members: int) -> "Mixture":
        return Mixture(jnp.ones(members) / members, jnp.zeros(()), jnp.zeros(()))


@dataclass(frozen=True)
class FixedShare:
    """Bayes' rule on the members' losses, with a fixed share so that none is ever ruled out.

    While a label is `delay` messages on its way, as many others arrive with much the same news.
    Each then moves the weights only its part of the way (Soft-Bayes).
    """

    share: float = 0.001  # of the weight, spread evenly after each message
    delay_memory: float = 20.0  # messages over which the delay is averaged

    def observe(self, mixture: Mixture, losses: PerMember, delay: Scalar) -> Mixture:
        posterior = mixture.weights * jnp.exp(losses.min() - losses)
        posterior = (1 - self.share) * posterior / posterior.sum() + self.share / len(losses)
        step = mixture.step + 1
        return Mixture(
            weights=mixture.weights + (posterior - mixture.weights) / (1 + delay),
            step=step,
            delay=mixture.delay + (delay - mixture.delay) / jnp.minimum(step, self.delay_memory),
        )


class Alarm(NamedTuple):
    """The `evidence` of a change, and the mixture's `weights` before the surprises began."""

    evidence: Scalar
    weights: PerMember


@dataclass(frozen=True)
class Cusum:
    """Page's running sum of how much better, in nats, a vague forecast did than ours.

    It judges the mixture by its earlier weights: a fast member that takes over would otherwise
    hide the change. Late labels repeat one another's news, so each counts for less, and after a
    shock negative evidence counts off those already on their way.
    """

    threshold: float = 12.0  # a calibrated forecast passes it at most once in e¹² messages
    most_per_row: float = 4.0  # so that no one row can sound the alarm
    slack: float = 0.1  # per row, so that a forecast that is merely poor builds up no evidence

    def observe(
        self, alarm: Alarm, surprises: PerRow, mask: Mask, mixture: Mixture
    ) -> tuple[Alarm, Flag]:
        resting = alarm.evidence < 0
        news = jnp.where(mask, jnp.minimum(surprises - self.slack, self.most_per_row), 0.0).sum()
        evidence = alarm.evidence + news / jnp.sqrt(1 + mixture.delay)
        shock = ~resting & (evidence > self.threshold)
        rested = jnp.minimum(alarm.evidence + 1, 0.0)
        evidence = jnp.where(resting, rested, jnp.maximum(evidence, 0.0))
        evidence = jnp.where(shock, -jnp.round(mixture.delay), evidence)
        return Alarm(evidence, jnp.where(evidence > 0, alarm.weights, mixture.weights)), shock
