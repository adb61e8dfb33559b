"""Learning a real label: the task "regression".

The model sees the label as a standard score. Each member learns its own noise variance, and the
forecast has the mean and variance of their mixture. Under `robust` an outlier is given more noise
before it is learned, and is held against no member.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from filters.arrays import Flag, PerMember, PerRow, Scalar, apply
from filters.beliefs import AbstractBelief
from filters.filter import Filter
from filters.likelihoods import Gaussian
from filters.models import AbstractModel, Rescaling
from filters.tasks.base import AbstractTask, Forecast, LabelledRows
from filters.tuning.bank import Member
from filters.tuning.mixture import Mixture
from filters.tuning.noise import Conformal, Noise, NoiseEstimator
from filters.tuning.units import Scaler, Units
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
_LARGEST_SCORE = 1e100


@dataclass(frozen=True)
class Outliers:
    """What is expected of wild labels."""

    largest_error: float = 4.0  # standard deviations of the forecast, past which a label is one
    degrees_of_freedom: float = 8.0  # of the Student's t by which forecasts are scored
    vaguer: float = 5.0  # how many times wider the forecast is that explains an outlier or a shock
    cost: float = 4.0  # nats, for calling a label an outlier


@final
class RegressionForecast(Forecast):
    """Each row's mean, standard deviation and 90% interval, in the user's units."""

    mean: PerRow
    std: PerRow
    lower: PerRow
    upper: PerRow
    member_mean: Float[Array, "n members"]
    member_std: Float[Array, "n members"]
    step: PerRow
    heavy_tails: bool = eqx.field(static=True)
    outliers: Outliers = eqx.field(static=True, default=Outliers())

    def nll(self, y: Float[ArrayLike, " n"]) -> PerRow:
        """The negative log density of each label in nats: Student's t if robust, else normal."""
        return self._nll(jnp.asarray(y, float) - self.mean, self.std)

    def member_nll(self, y: PerRow) -> Float[Array, "n members"]:
        losses = self._nll(y[:, None] - self.member_mean, self.member_std)
        if not self.heavy_tails:
            return losses
        # An outlier is nobody's fault, and must not hand the lead to the vaguest member.
        as_outlier = self._student_nll(y - self.mean, self.outliers.vaguer * self.std)
        return jnp.minimum(losses, (as_outlier + self.outliers.cost)[:, None])

    def surprise(self, y: PerRow, weights: PerMember) -> PerRow:
        error = y - apply(self.member_mean, weights)
        std = jnp.sqrt(apply(self.member_std**2, weights))
        return self._student_nll(error, std) - self._student_nll(error, self.outliers.vaguer * std)

    def _nll(self, error: Array, std: Array) -> Array:
        if self.heavy_tails:
            return self._student_nll(error, std)
        return jnp.log(std) + (_squared_score(error, std) + math.log(2 * math.pi)) / 2

    def _student_nll(self, error: Array, std: Array) -> Array:
        nu = self.outliers.degrees_of_freedom
        scale = math.lgamma(nu / 2) - math.lgamma((nu + 1) / 2) + math.log((nu - 2) * math.pi) / 2
        tail = (nu + 1) / 2 * jnp.log(1 + _squared_score(error, std) / (nu - 2))
        return scale + jnp.log(std) + tail


def _squared_score(error: Array, std: Array) -> Array:
    return jnp.minimum((error / std) ** 2, 1e300)


class Target(NamedTuple):
    """The label's scale and noise, and the interval's half-width in standard deviations."""

    scaler: Scaler
    noise: Noise
    width: Scalar


@final
class Regression(AbstractTask[Target]):
    """With no `fixed_noise` variance, the noise and the width of the intervals are learned."""

    units: Units = eqx.field(static=True)
    fixed_noise: float | None = eqx.field(static=True)
    members: tuple[Member, ...] = eqx.field(static=True, default=_MEMBERS)
    noise: NoiseEstimator = eqx.field(static=True, default=NoiseEstimator())
    interval: Conformal = eqx.field(static=True, default=Conformal())
    outliers: Outliers = eqx.field(static=True, default=Outliers())

    def filter(self, model: AbstractModel) -> Filter:
        # The noise differs from row to row, so it enters through the rows' weights.
        return Filter(model, Gaussian(1.0), iterations=1)

    def init(self, members: int) -> Target:
        width = jnp.array(self.interval.normal_width, float)
        return Target(Scaler.empty(1), self.noise.init(members), width)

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
        reach = std * (target.width if self.fixed_noise is None else self.interval.normal_width)
        return RegressionForecast(
            mean=mean,
            std=std,
            lower=mean - reach,
            upper=mean + reach,
            member_mean=shift + stretch * means,
            member_std=stretch * jnp.sqrt(variances),
            step=jnp.full_like(mean, mixture.step),
            heavy_tails=self.units.robust,
            outliers=self.outliers,
        )

    def observe(self, target: Target, message: LabelledRows) -> tuple[Target, Rescaling]:
        scaler = self.units.observe(target.scaler, message.y[:, None], message.mask)
        change = self.units.change(target.scaler, scaler)
        noise = target.noise._replace(variance=target.noise.variance * change.stretch[0] ** 2)
        if self.fixed_noise is not None:
            return Target(scaler, noise, target.width), change
        missed = (message.y < message.served.lower) | (message.y > message.served.upper)
        present = (message.mask & (message.served.step > 0)).astype(float)
        return Target(scaler, noise, self.interval.observe(target.width, missed, present)), change

    def update(
        self,
        target: Target,
        model: AbstractModel,
        beliefs: AbstractBelief,
        message: LabelledRows,
        shock: Flag,
    ) -> tuple[Target, AbstractBelief]:
        y = self.units.to_model(target.scaler, message.y[:, None])[:, 0]
        y = jnp.clip(y, -_LARGEST_SCORE, _LARGEST_SCORE)
        credible = self.units.credible(target.scaler, y[:, None])[:, 0]
        present = (message.mask & credible).astype(float)
        beliefs, squares, informative = jax.vmap(
            lambda belief, noise: self._teach(model, belief, noise, message.x, y, present)
        )(beliefs, self._noise(target))
        if self.fixed_noise is not None:
            return target, beliefs
        # A label that has never varied says nothing about its noise.
        known = self.units.known(target.scaler)[0].astype(float)
        ratio = squares / jnp.maximum(present.sum(), 1.0)
        rows = known * present.sum()
        noise = self.noise.observe(target.noise, ratio, known * informative, rows, shock)
        return target._replace(noise=noise), beliefs

    def _teach(
        self,
        model: AbstractModel,
        belief: AbstractBelief,
        noise: Scalar,
        x: Float[Array, "n d"],
        y: PerRow,
        present: PerRow,
    ) -> tuple[AbstractBelief, Scalar, Scalar]:
        """One member's posterior, its eᵀS⁻¹e, and the noise's share of each variance, summed."""
        mean, covariance = self.filter(model).outputs(belief, x)
        error, variance = y - mean[:, 0], covariance[:, 0, 0]
        # An outlier is granted as much noise as makes it plausible, so the wilder, the weaker.
        plausible = (error / self.outliers.largest_error) ** 2 - variance
        precision = present / jnp.maximum(noise, plausible if self.units.robust else 0.0)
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


TASKS = {"regression": lambda options: Regression(options.units, options.noise_variance)}
