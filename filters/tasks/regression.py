"""Learning a real label: the task "regression".

The model sees the label as a standard score, and the forecast has the mean and variance of the
members' mixture. Each member predicts the variance S of its own error e. If e²/S averages more than
1, its noise was set too low, and is raised in proportion. Noise is seldom normal, so the intervals
are calibrated apart, by counting their misses.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import Flag, Mask, PerMember, PerRow, Scalar, across, apply
from filters.beliefs import AbstractBelief
from filters.corrections import Changes
from filters.filter import Filter, Moments, WeightedRows
from filters.likelihoods import Gaussian, squared_score, student_nll
from filters.models import AbstractModel, Rescaling
from filters.tasks.base import AbstractTask, Forecast, LabelledRows
from filters.tuning.bank import Member
from filters.tuning.mixture import Mixture
from filters.tuning.spikes import Restart, SpikeRule, Spikes
from filters.tuning.units import Scaler, Units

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
_VARIANCE_LIMITS = (1e-12, 1e100)
_WIDTH_LIMITS = (0.1, 10.0)


class Noise(NamedTuple):
    """Each member's noise variance, after West and Harrison, and the rows that it rests on.

    `recent` follows min(e²/S, 1) over the last few rows, which is about ½ when all is well.
    `kurtosis` follows (e²/S)², unless large errors are taken for outliers.
    """

    variance: PerMember
    weight: PerMember
    recent: PerMember
    kurtosis: PerMember


@dataclass(frozen=True)
class NoiseEstimator:
    """A running mean of the squared errors, which forgets."""

    first_guess: float = 0.5  # of the label's variance
    first_weight: float = 2.0  # rows that the guess is worth, as is the estimate after a shock
    memory: float = 100.0  # rows
    growth: float = 0.3  # of the weight, per row: below 1, so that the first errors fade fast
    recent_gain: float = 0.15  # the latest row's part in `recent`
    too_quiet: float = 0.1  # with `recent` below this, the variance decays
    tail_memory: float = 1000.0  # rows, of `kurtosis`
    light_tails: float = 4.0  # a `kurtosis` that normal noise, with its 3, hardly passes
    largest_square: float = 100.0  # that one row adds to it

    def init(self, members: int) -> Noise:
        return Noise(
            *(v * jnp.ones(members) for v in (self.first_guess, self.first_weight, 0.5, 0.0))
        )

    def observe_tails(
        self, noise: Noise, squares: Float[Array, "members n"], counted: PerRow
    ) -> Noise:
        """Take in each row's e²/S."""
        gains = counted / self.tail_memory
        fourths = apply(jnp.minimum(squares, self.largest_square) ** 2, gains)
        return noise._replace(kurtosis=(noise.kurtosis + fourths) / (1 + gains.sum()))

    def observe(
        self, noise: Noise, ratio: PerMember, informative: PerMember, rows: Scalar, shock: Flag
    ) -> Noise:
        """Take in a message whose squared errors were `ratio` times what was expected.

        A row is `informative` by the noise's share of its variance: while the parameters are
        uncertain, a small error says little about the noise.
        """
        # Where rare errors make up the variance, it must outlast the quiet rows between them.
        patience = jnp.maximum(noise.kurtosis / self.light_tails, 1.0) ** 4
        weight = jnp.where(shock, self.first_weight, noise.weight)
        variance = noise.variance * (weight + informative * ratio) / (weight + informative)

        # A running mean can rise at once but falls only as fast as it forgets, so help it down.
        gain = self.recent_gain * informative / (1 + self.recent_gain * informative)
        recent = noise.recent + gain * (jnp.minimum(ratio, 1.0) - noise.recent)
        variance *= jnp.sqrt(jnp.sqrt(jnp.clip(patience * recent / self.too_quiet, 0.1, 1.0)))
        weight = (weight + self.growth * informative) / (
            1 + self.growth * rows / self.memory / patience
        )
        return Noise(jnp.clip(variance, *_VARIANCE_LIMITS), weight, recent, noise.kurtosis)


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


@dataclass(frozen=True)
class Outliers:
    """What is expected of wild labels."""

    largest_error: float = 4.0  # standard deviations of the forecast, past which a label is one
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
    heavy_tails: bool = eqx.field(static=True)  # scored as Student's t, or else as normal
    outliers: Outliers = eqx.field(static=True, default=Outliers())

    def _label_nll(self, y: Array) -> PerRow:
        return self._nll(y - self.mean, self.std)

    def member_nll(self, y: PerRow) -> Float[Array, "n members"]:
        losses = self._nll(y[:, None] - self.member_mean, self.member_std)
        # An outlier is nobody's fault, and must not hand the lead to the vaguest member.
        as_outlier = student_nll(y - self.mean, self.outliers.vaguer * self.std)
        capped = jnp.minimum(losses, (as_outlier + self.outliers.cost)[:, None])
        if self.heavy_tails:
            return capped
        wild = jnp.abs(y - self.mean) > self.outliers.largest_error * self.std
        return jnp.where(wild[:, None], capped, losses)

    def surprise(self, y: PerRow, weights: PerMember) -> PerRow:
        error = y - apply(self.member_mean, weights)
        std = jnp.sqrt(apply(self.member_std**2, weights))
        return student_nll(error, std) - student_nll(error, self.outliers.vaguer * std)

    def squared_errors(self, y: PerRow) -> PerRow:
        return jnp.where(self.step > 0, squared_score(y - self.mean, self.std), 1.0)

    def std_under(self, weights: PerMember | None) -> PerRow:
        """The standard deviation, had the members been mixed by these weights."""
        if weights is None or len(weights) != self.member_mean.shape[1]:  # served before `adopt`
            return self.std
        deviations = self.member_mean - apply(self.member_mean, weights)[:, None]
        return jnp.sqrt(apply(self.member_std**2 + deviations**2, weights))

    def _nll(self, error: Array, std: Array) -> Array:
        if self.heavy_tails:
            return student_nll(error, std)
        return jnp.log(std) + (squared_score(error, std) + math.log(2 * math.pi)) / 2


class Target(NamedTuple):
    """The label's scale and noise, and the interval's half-width in standard deviations."""

    scaler: Scaler
    noise: Noise
    width: Scalar
    spikes: Spikes


@final
class Regression(AbstractTask[Target]):
    """With no `fixed_noise` variance, the noise and the width of the intervals are learned."""

    units: Units = eqx.field(static=True)
    fixed_noise: float | None = eqx.field(static=True)
    members: tuple[Member, ...] = eqx.field(static=True, default=_MEMBERS)
    noise: NoiseEstimator = eqx.field(static=True, default=NoiseEstimator())
    interval: Conformal = eqx.field(static=True, default=Conformal())
    outliers: Outliers = eqx.field(static=True, default=Outliers())
    spikes: SpikeRule = eqx.field(static=True, default=SpikeRule())

    def filter(self, model: AbstractModel) -> Filter:
        # The noise differs from row to row, so it enters through the rows' weights.
        return Filter(model, Gaussian(1.0), iterations=1)

    def init(self, members: int) -> Target:
        width = jnp.array(self.interval.normal_width, float)
        return Target(Scaler.empty(1), self.noise.init(members), width, Spikes.empty())

    def adopt(self, target: Target, chosen: Array) -> Target:
        return target._replace(noise=Noise(*(part[chosen] for part in target.noise)))

    def drift_unit(self, target: Target) -> PerMember:
        return self.pace(target) * jnp.sqrt(self._noise(target))

    def pace(self, target: Target) -> Scalar:
        return self.spikes.pace(target.spikes)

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

    def widened(self, target: Target, forecast: RegressionForecast, std: PerRow) -> Forecast:
        std *= self.to_user(target).stretch[0]
        further = self.interval.normal_width * std
        lower, upper = forecast.lower - further, forecast.upper + further
        return replace(forecast, std=jnp.hypot(forecast.std, std), lower=lower, upper=upper)

    def judge(
        self, target: Target, served: RegressionForecast, y: PerRow, weights: PerMember
    ) -> tuple[Float[Array, "n members"], PerRow]:
        return self.spikes.judge(target.spikes, served, y, weights)

    def restart(self, before: Target, after: Target) -> Restart:
        noises = (self._noise(each)[0] for each in (before, after))
        return self.spikes.restart(before.spikes, after.spikes, before.scaler, *noises)

    def observe(self, target: Target, message: LabelledRows) -> tuple[Target, Rescaling]:
        scaler = self.units.observe(target.scaler, message.y[:, None], message.mask)
        spikes = Spikes.empty()
        if self.units.robust and self.fixed_noise is None:
            assert message.weights is not None
            variances = message.served.std**2, self.noise_variance(target, message.weights)
            rows = message.served, message.y, message.counts_unless_blurred(*variances)
            expected = self.outliers.largest_error * message.served.std
            spikes = self.spikes.observe(target.spikes, *rows, expected)
            scaler = self.spikes.rescaled(target.spikes, spikes, target.scaler, scaler)
        change = self.units.change(target.scaler, scaler)
        spiky = spikes.noise / self.units.to_user(scaler).stretch[0] ** 2
        noise = target.noise._replace(
            variance=jnp.where(
                spikes.are_believed,
                jnp.clip(spiky, *_VARIANCE_LIMITS),
                target.noise.variance * change.stretch[0] ** 2,
            )
        )
        if self.fixed_noise is not None:
            return Target(scaler, noise, target.width, spikes), change
        # A late label judges the interval that today's width and weights would have given it.
        # Otherwise it would go on correcting what has been corrected already.
        std = message.served.std_under(message.weights)
        missed = jnp.abs(message.y - message.served.mean) > target.width * std
        present = message.counts(message.served.step > 0)
        width = self.interval.observe(target.width, missed, present)
        return Target(scaler, noise, width, spikes), change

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
        present = message.counts(credible)
        if isinstance(message.corrections, Changes):
            changes = message.corrections.by
            pulls = jnp.where(jnp.isnan(changes), 0.0, present * changes)
            beliefs = jax.vmap(partial(_pulled, model, message.x, pulls))(
                beliefs, self._noise(target), message.scatter_of(beliefs)
            )
            present = jnp.where(jnp.isnan(changes), present, 0.0)
        excused = self.spikes.excuses(target.spikes, message.y - message.served.mean)
        rows = WeightedRows(message.x, y, present)
        teach = partial(self._teach, model, rows, ~excused & self.units.robust)
        beliefs, squares, informative, scores = across(teach, message.work(beliefs))(
            beliefs, self._noise(target), message.scatter_of(beliefs)
        )
        if self.fixed_noise is not None:
            return target, beliefs
        # A label that has never varied says nothing about its noise.
        known = self.units.known(target.scaler)[0].astype(float)
        ratio = squares / jnp.where(present.sum() > 0, present.sum(), 1.0)
        noise = target.noise
        if not self.units.robust:
            noise = self.noise.observe_tails(noise, scores, known * present)
        noise = self.noise.observe(noise, ratio, known * informative, known * present.sum(), shock)
        variance = jnp.where(target.spikes.are_believed, target.noise.variance, noise.variance)
        return target._replace(noise=noise._replace(variance=variance)), beliefs

    def _teach(
        self,
        model: AbstractModel,
        rows: WeightedRows,
        screened: Mask,
        belief: AbstractBelief,
        noise: Scalar,
        scatter: Array,
    ) -> tuple[AbstractBelief, Scalar, Scalar, PerRow]:
        """One member's posterior, its eᵀS⁻¹e, the noise's summed shares of S, and each e²/S."""
        x, y, present, *_ = rows
        mean, covariance = self.filter(model).outputs(belief, x)
        error, variance = y - mean[:, 0], covariance[:, 0, 0]
        # An outlier is granted as much noise as makes it plausible, so the wilder, the weaker.
        plausible = (error / self.outliers.largest_error) ** 2 - variance
        own = noise + scatter[:, 0, 0]  # to a row, what its missing features did is noise
        precision = present / jnp.maximum(own, jnp.where(screened, plausible, 0.0))
        belief = self.filter(model).update_on(belief, WeightedRows(x, y, precision))
        # S⁻¹e is the error that remains, over the noise.
        squares = apply(error * (y - model(belief.mean, x)[:, 0]), precision)
        shares = apply(noise / (own + variance), present)
        return belief, jnp.maximum(squares, 0.0), shares, error**2 / (own + variance)

    def _noise(self, target: Target) -> PerMember:
        """Each member's noise variance, in the model's units."""
        if self.fixed_noise is None:
            return target.noise.variance
        variance = self.fixed_noise / self.to_user(target).stretch[0] ** 2
        return jnp.full_like(target.noise.variance, variance)


def _pulled(
    model: AbstractModel,
    x: Float[Array, "n d"],
    pulls: PerRow,
    belief: AbstractBelief,
    noise: Scalar,
    scatter: Array,
) -> AbstractBelief:
    """The ridge posterior, had the labels of rows that it has learned been higher by `pulls`."""
    gradient = apply(model.jacobian(belief.mean, x)[:, 0].T, pulls / (noise + scatter[:, 0, 0]))
    return belief.moved_to(belief.mean + belief.multiply(gradient[None])[0])


TASKS = {"regression": lambda options: Regression(options.units, options.noise_variance)}
