"""One forecast from the experts': the members, the neighbours and three naive forecasts.

First a *stack*: a linear filter whose columns are the experts' links. Its weights start equal and
tend to add up to 1, but may be negative, so it can cancel the errors that two experts share. It
also has a level, and weights for the latest errors. Several copies drift at different speeds.

Fitted weights can lose to the best expert when there is little signal. So the copies and the
experts themselves then enter a *mixture*, whose shares follow their losses by fixed share (Herbster
and Warmuth, 1998).

Both learn from the opinions that were served, never from fresh ones: an expert that is good only
when labels are prompt must not be trusted when they are late. Late labels also repeat one another's
news, since a whole run of forecasts was wrong for one reason. How much they do is measured, and
each then counts for that much less.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from filters.arrays import Scalar
from filters.auto.beliefs import Weights
from filters.auto.labels import Amounts, Labels, Outputs, Weight
from filters.auto.tuning import Tuning
from filters.tuning.changes import LONGEST_DELAY

NAIVE = ("mean label", "usual label", "latest labels")

_CORRECTION_PRIOR = 0.02  # of the level, and of the weight of a recent error
_NAIVE_SHARE = 0.6  # of the mixture at first, for the mean label: most signal is imagined
_SHARED = 2e-5  # of the mixture, spread evenly after each row
_DELAY_RATE, _REPETITION_RATE = 0.02, 0.001
_MOST_LOSS = 50.0
_SLOW_STACKS, _MOST_MOVED = 2, 0.75  # the first so many, and the share that they may be given
_INFANCY = 2.5  # delays


class Opinions(NamedTuple):
    """What went into a served forecast."""

    experts: Float[Array, "experts outputs"]
    stacks: Float[Array, "stacks outputs"]


class Lateness(NamedTuple):
    """How late labels are, and how far the errors of late forecasts run together."""

    delay: Scalar  # labels learned between a forecast and its own
    run: Outputs  # the mean error over about that many
    run_power: Scalar
    error_power: Scalar

    @property
    def lag(self) -> Scalar:
        """The delay, as far as it slows the tuning."""
        return jnp.minimum(self.delay, LONGEST_DELAY)

    @property
    def promptness(self) -> Scalar:
        """1, unless labels are very late."""
        return LONGEST_DELAY / jnp.maximum(self.delay, LONGEST_DELAY)

    @property
    def repetition(self) -> Scalar:
        """How many labels bring the news of one: 1 if errors are independent."""
        return jnp.clip(self.run_power / (self.error_power + 1e-12), 1.0, 1 + self.lag)

    def observe(self, delay: Scalar, error: Outputs, count: Scalar) -> "Lateness":
        delay = self.delay + jnp.maximum(_DELAY_RATE, 1 / (count + 1)) * (delay - self.delay)
        rate = 1 / (1 + jnp.minimum(delay, LONGEST_DELAY))
        run = self.run + rate * (error - self.run)
        # Averaging at this rate leaves rate / (2 − rate) of the variance of independent errors.
        powers = (run**2).sum() * (2 - rate) / rate, (error**2).sum()
        run_power, error_power = (
            old + _REPETITION_RATE * (new - old) for old, new in zip(self[2:], powers, strict=True)
        )
        return Lateness(delay, run, run_power, error_power)


class Blend(NamedTuple):
    stacks: Weights  # the columns are the experts, the level, the corrections
    noise: Float[Array, " stacks"]
    shares: Float[Array, " candidates"]  # the stacks, then the experts
    served_noise: Scalar
    lateness: Lateness
    seen: Scalar

    @classmethod
    def even(cls, experts: int, corrections: int, labels: Labels, tuning: Tuning) -> "Blend":
        stacks, columns = len(tuning.blend_drifts), experts + 1 + corrections
        learners = experts - len(NAIVE)
        mean = np.where(np.arange(columns) < learners, 1 / learners, 0.0)
        covariance = tuning.blend_prior * _trading(experts, columns, labels)
        covariance += np.diag(np.where(np.arange(columns) < experts, 0.0, _CORRECTION_PRIOR))
        shares = np.full(stacks + experts, (1 - _NAIVE_SHARE) / (stacks + experts))
        shares[stacks + learners] += _NAIVE_SHARE
        zero = jnp.zeros(())
        return cls(
            Weights(*(jnp.array(np.stack([part] * stacks)) for part in (mean[None], covariance))),
            jnp.full(stacks, 0.5, float),
            jnp.array(shares),
            zero + 0.5,
            Lateness(zero, jnp.zeros_like(labels.base), zero, zero),
            zero,
        )

    @property
    def served_shares(self) -> Float[Array, " candidates"]:
        """The shares are a whole delay out of date. So the longer that is, the more goes to the
        slow stacks, which weigh all the experts by all the evidence. In the first few delays that
        is of the model's infancy, and would mislead them."""
        slow = np.arange(len(self.shares)) < _SLOW_STACKS
        delays = self.seen / (1 + self.lateness.delay)
        moved = jnp.minimum(1 - self.lateness.promptness, _MOST_MOVED)
        moved *= jnp.clip(delays / _INFANCY - 1, 0.0, 1.0)
        return (1 - moved) * self.shares + moved * slow / _SLOW_STACKS

    @property
    def weights(self) -> Float[Array, " experts"]:
        """Each expert's part in the forecast, through the stacks and directly."""
        stacks = len(self.noise)
        shares = self.served_shares
        direct = shares[stacks:]
        return direct + (shares[:stacks, None] * self.stacks.mean[:, 0, : len(direct)]).sum(0)

    def forecast(
        self, experts: Float[Array, "experts outputs"], corrections: Array, labels: Labels
    ) -> tuple[Outputs, Opinions]:
        links = self._links(_columns(experts, corrections, labels))
        opinions = Opinions(experts, labels.opinion_of_link(links))
        return self.mixed(opinions, labels), opinions

    def mixed(self, opinions: Opinions, labels: Labels) -> Outputs:
        means = _means(opinions, labels)
        # With late labels the mixture is long untested, and its naive start would last as long.
        is_tested = self.seen > jnp.minimum(self.lateness.delay / 8, LONGEST_DELAY)
        return jnp.where(is_tested, (self.served_shares[:, None] * means).sum(0), means[0])

    def learn(
        self,
        opinions: Opinions,
        corrections: Float[Array, "corrections outputs"],
        mean: Outputs,
        delay: Scalar,
        y: Outputs,
        labels: Labels,
        tuning: Tuning,
        weight: Weight = 1.0,
    ) -> "Blend":
        error = labels.residual(y, mean)
        lateness = self.lateness.observe(delay, error, self.seen)
        rate = jnp.minimum(weight * jnp.maximum(tuning.noise_rate, 2 / (self.seen + 4)), 0.5)
        columns = _columns(opinions.experts, corrections, labels)
        stacks, noise = self._stacked(columns, y, labels, lateness, rate, tuning, weight)

        served_noise = self.served_noise + rate * ((error**2).sum() - self.served_noise)
        losses = labels.loss(y, _means(opinions, labels), served_noise)
        losses = jnp.minimum(weight * losses, _MOST_LOSS)
        # Shares that are used late must move slowly even if errors are independent. Their
        # logarithms stay linear in the label, or a presumed one could not be taken back.
        pace = lax.rsqrt(jnp.sqrt(1 + lateness.lag)) / lateness.repetition
        shares = self.shares * jnp.exp(-pace * losses)
        shared = jnp.maximum(_SHARED, 0.02 / (self.seen + 6)) / (1 + lateness.lag)
        shares = (1 - shared) * shares / shares.sum() + shared / len(shares)
        return Blend(stacks, noise, shares, served_noise, lateness, self.seen + 1)

    def _links(self, columns: Float[Array, "outputs columns"]) -> Float[Array, "stacks outputs"]:
        return (self.stacks.mean * columns[None]).sum(-1)

    def _stacked(
        self,
        columns: Float[Array, "outputs columns"],
        y: Outputs,
        labels: Labels,
        lateness: Lateness,
        rate: Scalar,
        tuning: Tuning,
        weight: Weight,
    ) -> tuple[Weights, Float[Array, " stacks"]]:
        """One weight serves all classes, so a label is one observation for each of them."""
        # A run raises the repetition only afterwards, so long runs would bias the level.
        links, trust = (
            self._links(columns),
            weight * lateness.repetition ** (-0.5 * lateness.promptness),
        )
        x = jnp.broadcast_to(columns, (len(links), *columns.shape))
        noise = self.noise
        if isinstance(labels, Amounts):
            error = labels.score(y)[None] - links
            slope, curvature = error / noise[:, None], 1 / noise[:, None]
            noise = jnp.maximum(noise + rate * (error[:, 0] ** 2 - noise), 1e-8)
        else:
            p = labels.mean_of_opinion(links)
            slope, curvature = y[None] - p, p * (1 - p) if len(y) == 1 else p
            if len(y) > 1:
                x -= (p[..., None] * x).sum(1, keepdims=True)

        def observe(stacks: Weights, output: tuple[Array, Array]) -> tuple[Weights, None]:
            seen, h = stacks.project(output[0]), output[1]
            return stacks.updated(seen, jnp.zeros((len(h), 1)), h / (1 + h * seen.variance)), None

        experts, width = len(self.shares) - len(links), columns.shape[1]
        of_weights, of_level = np.square(tuning.blend_drifts).T[..., None, None]
        drift = of_weights * _trading(experts, width, labels)
        drift += of_level * np.diag(np.arange(width) == experts)
        # A column that never varies would blow up.
        has_room = (self.stacks.variances.max(1) < 10.0)[:, None, None]
        covariance = self.stacks.covariance + jnp.where(has_room, drift / (1 + lateness.lag), 0.0)
        stacks = self.stacks._replace(covariance=covariance)
        stacks, _ = lax.scan(observe, stacks, (x.swapaxes(0, 1), trust * curvature.T))
        step = stacks.project(trust * (slope[..., None] * x).sum(1)).gain
        return stacks._replace(mean=jnp.clip(stacks.mean + step[:, None], -1e3, 1e3)), noise


def _columns(experts: Array, corrections: Array, labels: Labels) -> Float[Array, "outputs columns"]:
    level = jnp.ones_like(experts[:1])
    return jnp.concatenate([labels.link_of_opinion(experts), level, corrections]).T


def _means(opinions: Opinions, labels: Labels) -> Float[Array, "candidates outputs"]:
    return labels.mean_of_opinion(jnp.concatenate([opinions.stacks, opinions.experts]))


def _trading(experts: int, columns: int, labels: Labels) -> Float[np.ndarray, "columns columns"]:
    """A covariance under which one expert's gain is the others' loss.

    Logits are often too bold or too timid all together, so their sum is left freer.
    """
    tie = 0.98 if isinstance(labels, Amounts) else 0.8
    return np.pad(np.eye(experts) - tie / experts, (0, columns - experts))
