"""Learning a real label."""

from statistics import NormalDist
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filters.arrays import Scalar, apply
from filters.beliefs import AbstractBelief
from filters.filter import Filter
from filters.likelihoods import Gaussian
from filters.models import AbstractModel, Rescaling
from filters.tasks.base import AbstractTask, Message
from filters.tasks.forecasts import RegressionForecast
from filters.tuning.bank import Member, PerMember
from filters.tuning.mixture import Mixture
from filters.tuning.noise import Noise
from filters.tuning.scaler import Scaler
from filters.tuning.units import Units
from filters.updates import Moments

# In standard deviations of the noise. None has momentum: an overshoot would spoil the mixed mean.
_MEMBERS = (
    Member(q=0.0, reset=1.0),
    Member(q=0.004, sceptical=True),
    Member(q=0.03, level=0.1, reset=0.1, anchored=False),
    Member(q=0.03, level=3.0),
    Member(q=0.15, reset=1.0, anchored=False),
    Member(q=0.7, anchored=False),
)
_LARGEST_ERROR = 4.0  # standard deviations of the forecast
_LARGEST_LABEL = 1e100
_COVERAGE = 0.9
_NORMAL_WIDTH = NormalDist().inv_cdf((1 + _COVERAGE) / 2)
_WIDTH_MEMORY = 20.0  # rows
_WIDTH_LIMITS = (0.1, 10.0)


class Target(NamedTuple):
    """The label's scale and noise, and the interval's half-width in standard deviations."""

    scaler: Scaler
    noise: Noise
    width: Scalar


@final
class Regression(AbstractTask[Target]):
    """With no `fixed_noise` variance, the noise and the width of the intervals are learned."""

    units: Units
    fixed_noise: float | None = eqx.field(static=True)

    @property
    def members(self) -> tuple[Member, ...]:
        return _MEMBERS

    def filter(self, model: AbstractModel) -> Filter:
        # The noise differs from row to row, so it enters through the rows' weights.
        return Filter(model, Gaussian(1.0), iterations=1)

    def init(self, members: int) -> Target:
        return Target(Scaler.empty(1), Noise.guess(members), jnp.array(_NORMAL_WIDTH, float))

    def adopt(self, target: Target, chosen: Array) -> Target:
        return target._replace(noise=Noise(*(part[chosen] for part in target.noise)))

    def drift_unit(self, target: Target) -> PerMember:
        return jnp.sqrt(self._noise(target))

    def to_user(self, target: Target) -> Rescaling:
        return self.units.to_user(target.scaler)

    def noise_variance(self, target: Target, weights: PerMember) -> Scalar:
        if self.fixed_noise is not None:
            return jnp.array(self.fixed_noise, float)
        return apply(target.noise.variance, weights) * self.to_user(target).stretch[0] ** 2

    def forecast(self, target: Target, moments: Moments, mixture: Mixture) -> RegressionForecast:
        (stretch,), (shift,) = self.to_user(target)
        means = moments.mean[:, :, 0].T
        variances = moments.covariance[:, :, 0, 0].T + self._noise(target)[None]
        mixed = apply(means, mixture.weights)
        mean = shift + stretch * mixed
        std = stretch * jnp.sqrt(apply(variances + (means - mixed[:, None]) ** 2, mixture.weights))
        reach = std * (target.width if self.fixed_noise is None else _NORMAL_WIDTH)
        return RegressionForecast(
            mean=mean,
            std=std,
            lower=mean - reach,
            upper=mean + reach,
            member_mean=shift + stretch * means,
            member_std=stretch * jnp.sqrt(variances),
            step=jnp.full_like(mean, mixture.step),
            heavy_tails=self.units.robust,
        )

    def observe(self, target: Target, message: Message) -> tuple[Target, Rescaling]:
        scaler = self.units.observe(target.scaler, message.y[:, None], message.mask)
        change = self.units.change(target.scaler, scaler)
        noise = target.noise._replace(variance=target.noise.variance * change.stretch[0] ** 2)
        width = _calibrate(target.width, message) if self.fixed_noise is None else target.width
        return Target(scaler, noise, width), change

    def update(
        self,
        target: Target,
        model: AbstractModel,
        beliefs: AbstractBelief,
        message: Message,
        shock: Bool[Array, ""],
    ) -> tuple[Target, AbstractBelief]:
        y = self.units.to_model(target.scaler, message.y[:, None])[:, 0]
        y = jnp.clip(y, -_LARGEST_LABEL, _LARGEST_LABEL)
        present = (message.mask & self.units.credible(target.scaler, y[:, None])[:, 0]).astype(
            float
        )
        beliefs, squares, informative = jax.vmap(
            lambda belief, noise: self._teach(model, belief, noise, message.x, y, present)
        )(beliefs, self._noise(target))
        if self.fixed_noise is not None:
            return target, beliefs
        # A label that has never varied says nothing about its noise.
        known = self.units.known(target.scaler)[0].astype(float)
        ratio = squares / jnp.maximum(present.sum(), 1.0)
        noise = target.noise.observe(ratio, known * informative, known * present.sum(), shock)
        return target._replace(noise=noise), beliefs

    def _teach(
        self,
        model: AbstractModel,
        belief: AbstractBelief,
        noise: Scalar,
        x: Float[Array, "n d"],
        y: Float[Array, " n"],
        present: Float[Array, " n"],
    ) -> tuple[AbstractBelief, Scalar, Scalar]:
        """One member's posterior, its eᵀS⁻¹e, and the noise's share of each variance, summed."""
        mean, covariance = self.filter(model).outputs(belief, x)
        error, variance = y - mean[:, 0], covariance[:, 0, 0]
        # An outlier is granted as much noise as makes it plausible, so the wilder, the weaker.
        plausible = (error / _LARGEST_ERROR) ** 2 - variance if self.units.robust else 0.0
        precision = present / jnp.maximum(noise, plausible)
        belief = self.filter(model).update(belief, x, y, precision)
        # S⁻¹e is the error that remains, over the noise.
        squares = apply(error * (y - model(belief.mean, x)[:, 0]), precision)
        return belief, jnp.maximum(squares, 0.0), apply(noise / (noise + variance), present)

    def _noise(self, target: Target) -> PerMember:
        """Each member's noise variance, in the model's units."""
        if self.fixed_noise is None:
            return target.noise.variance
        variance = self.fixed_noise / self.to_user(target).stretch[0] ** 2
        return jnp.full_like(target.noise.variance, variance)


def _calibrate(width: Scalar, message: Message) -> Scalar:
    """Adaptive conformal prediction: widen after a miss and narrow after a hit, 9 to 1."""
    missed = (message.y < message.served.lower) | (message.y > message.served.upper)
    present = (message.mask & (message.served.step > 0)).astype(float)
    excess = apply(missed.astype(float) - (1 - _COVERAGE), present)
    return jnp.clip(width * jnp.exp(excess / (_WIDTH_MEMORY + present.sum() / 2)), *_WIDTH_LIMITS)


TASKS = {"regression": lambda options: Regression(options.units, options.noise_variance)}
