"""Learning a count: the task "count".

The model's output is the log of a rate λ, measured from the log of the labels' running mean. A
label is negative binomial, with the mean λ and the variance λ + αλ². The dispersion α is the
variance of a noise that multiplies the rate, so with none the label is Poisson.
Each label reaches the Kalman update as a `Site`.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import cauchy
from jaxtyping import Array, Float

from filters.arrays import Flag, Mask, PerMember, PerRow, Scalar, across, apply
from filters.beliefs import AbstractBelief
from filters.checks import LabelRange
from filters.filter import Filter, Moments, WeightedRows
from filters.likelihoods import Gaussian
from filters.models import AbstractModel, Rescaling
from filters.negative_binomial import NegativeBinomial, Site
from filters.prequential import RegressionScoreboard
from filters.tasks.base import AbstractTask, Forecast, LabelledRows
from filters.tasks.regression import Conformal, Outliers, Regression
from filters.tuning.bank import Member
from filters.tuning.mixture import Mixture
from filters.tuning.spikes import Restart, SpikeRule, Spikes
from filters.tuning.units import Scaler, Units

_COUNTS = LabelRange(least=0.0)
_LEAST_VARIANCE = 1e-12
_SURE = 0.1  # a log rate of this variance may be 4 times the record, and a vague one 3 times
_WILD_COST = 10.0  # further nats, so that such labels take a millionth of the probability
_WIDEST_STD = 20.0  # of a log rate
_LOG_DISPERSIONS = np.log(np.logspace(-8, 2, 31))
_MOST_TRUSTED_DISPERSION, _VAST_DISPERSION = 2.0, 20.0
_SPIKY_DISPERSIONS = (1e-8, 1e4)

Evidence = Float[Array, "*members dispersions"]


def _outlier_nll(y: Array, mean: Array, outliers: Outliers) -> Array:
    """A wild label may be off by any factor, so its log is taken to be Cauchy."""
    log_label = jnp.log(y + 0.5)
    return (
        outliers.cost + log_label - cauchy.logpdf(log_label, jnp.log(mean + 0.5), outliers.vaguer)
    )


@final
class CountForecast(Forecast):
    """Each row's negative binomial: its mean, standard deviation and 5% and 95% quantiles."""

    mean: PerRow
    std: PerRow
    lower: PerRow
    upper: PerRow
    dispersion: PerRow
    member_mean: Float[Array, "n members"]
    member_dispersion: Float[Array, "n members"]
    step: PerRow
    robust: bool = eqx.field(static=True)
    outliers: Outliers = eqx.field(static=True)

    @property
    def label_range(self) -> LabelRange:
        return _COUNTS

    def _label_nll(self, y: Array) -> PerRow:
        losses = NegativeBinomial(self.mean, self.dispersion).nll(y)
        if not self.robust:
            return losses
        return jnp.minimum(
            losses, _WILD_COST + _outlier_nll(y, jnp.asarray(self.mean), self.outliers)
        )

    def member_nll(self, y: PerRow) -> Float[Array, "n members"]:
        losses = NegativeBinomial(self.member_mean, self.member_dispersion).nll(y[:, None])
        if not self.robust:
            return losses
        # An outlier is nobody's fault, and must not hand the lead to the vaguest member.
        return jnp.minimum(losses, _outlier_nll(y, self.mean, self.outliers)[:, None])

    def surprise(self, y: PerRow, weights: PerMember) -> PerRow:
        mixed = _mix(NegativeBinomial(self.member_mean, self.member_dispersion), weights)
        wider = self.outliers.vaguer**2
        vague = mixed._replace(dispersion=wider * mixed.dispersion + (wider - 1) / mixed.mean)
        return mixed.nll(y) - vague.nll(y)

    def squared_errors(self, y: PerRow) -> PerRow:
        """Over Poisson's variance, the least that a single count has."""
        return (y - self.mean) ** 2 / self.mean


def _mix(
    members: NegativeBinomial, weights: PerMember, is_averaged: Flag | bool = False
) -> NegativeBinomial:
    """On the log scale, where a member with a wild rate and next to no weight does no harm."""
    log_means = jnp.log(members.mean)
    log_mean = apply(log_means, weights)
    disagreement = apply((log_means - log_mean[:, None]) ** 2, weights)
    dispersion = jnp.expm1(apply(jnp.log1p(members.dispersion), weights))
    return NegativeBinomial.predicted(log_mean, disagreement, dispersion, is_averaged)


@dataclass(frozen=True)
class DispersionEstimator:
    """The most probable α, from a fading log-likelihood for each α on a grid.

    α may be anything from 10⁻⁸ to 100, and a grid gets there in a few rows where steps would crawl.
    """

    first_guess: float = 0.1
    prior_std: float = 3.0  # of log α
    memory: float = 500.0  # rows

    def estimate(self, evidence: Evidence) -> PerMember:
        grid = jnp.asarray(_LOG_DISPERSIONS)
        height = evidence - ((grid - math.log(self.first_guess)) / self.prior_std)[None] ** 2 / 2
        # The top of a parabola through the best point and its neighbours.
        best = jnp.clip(height.argmax(1), 1, len(grid) - 2)
        around = best[:, None] + jnp.arange(-1, 2)[None]
        left, middle, right = jnp.take_along_axis(height, around, axis=1).T
        bend = jnp.maximum(2 * middle - left - right, _LEAST_VARIANCE)
        return jnp.exp(
            grid[best] + (grid[1] - grid[0]) * jnp.clip((right - left) / (2 * bend), -1, 1)
        )

    def observe(self, evidence: Evidence, losses: Evidence, rows: Scalar, shock: Flag) -> Evidence:
        evidence = jnp.where(shock, 0.0, jnp.exp(-rows / self.memory)) * evidence - losses
        return evidence - evidence.max(-1, keepdims=True)


class CountTarget(NamedTuple):
    """The labels' running moments, and each member's log-likelihood of each dispersion."""

    scaler: Scaler
    evidence: Float[Array, "members dispersions"]
    spikes: Spikes
    width: Scalar  # in standard deviations. It grows to raise an `upper` that is missed too often.


@final
class Count(AbstractTask[CountTarget]):
    """With no `fixed_dispersion`, each member learns its own.

    Rows of one message teach one another, so their sites are solved again `refinements` times.
    """

    units: Units = eqx.field(static=True)
    fixed_dispersion: float | None = eqx.field(static=True)
    members: tuple[Member, ...] = eqx.field(static=True, default=Regression.members)
    dispersion: DispersionEstimator = eqx.field(static=True, default=DispersionEstimator())
    outliers: Outliers = eqx.field(static=True, default=Outliers())
    spikes: SpikeRule = eqx.field(static=True, default=SpikeRule())
    coverage: float = eqx.field(static=True, default=0.9)
    refinements: int = eqx.field(static=True, default=3)

    @property
    def label_range(self) -> LabelRange:
        return _COUNTS

    @property
    def has_exposures(self) -> bool:
        return True

    @property
    def scoreboard(self) -> RegressionScoreboard:
        # Where most counts are 0, a forecast of 0 has the least absolute error, and is no use.
        return RegressionScoreboard(loss="rmse")

    def filter(self, model: AbstractModel) -> Filter:
        return Filter(model, Gaussian(1.0), iterations=1)  # it is given sites, not counts

    def init(self, members: int) -> CountTarget:
        return CountTarget(
            Scaler.empty(1),
            jnp.zeros((members, len(_LOG_DISPERSIONS))),
            Spikes.empty(),
            jnp.zeros(()),
        )

    def adopt(self, target: CountTarget, chosen: Array) -> CountTarget:
        return target._replace(evidence=target.evidence[chosen])

    def drift_unit(self, target: CountTarget) -> PerMember:
        """The noise in the log of a typical label, up to 1: sparse counts move no faster."""
        noise = self._dispersion(target) + 1 / self._level(target)[0]
        return self.pace(target) * jnp.sqrt(jnp.minimum(noise, 1.0))

    def pace(self, target: CountTarget) -> Scalar:
        return self.spikes.pace(target.spikes)

    def to_user(self, target: CountTarget) -> Rescaling:
        is_centred = self.units.standardize and self.units.centred
        return Rescaling(jnp.ones(1), jnp.log(self._level(target)) if is_centred else jnp.zeros(1))

    def noise_variance(self, target: CountTarget, weights: PerMember) -> Scalar:
        """The dispersion."""
        if self.fixed_dispersion is not None:
            return jnp.array(self.fixed_dispersion, float)
        return jnp.exp(apply(jnp.log(self._dispersion(target)), weights))

    def forecast(self, target: CountTarget, moments: Moments, mixture: Mixture) -> CountForecast:
        log_rates = moments.mean[:, :, 0].T + self.to_user(target).shift[0]
        variances = jnp.maximum(moments.covariance[:, :, 0, 0].T, 0.0)
        # Among spikes a rate is a running mean. Its variance is no reason to expect more than that.
        is_averaged = target.spikes.are_believed
        dispersions = self._dispersion(target)[None]
        members = NegativeBinomial.predicted(log_rates, variances, dispersions, is_averaged)
        mixed = _mix(members, mixture.weights, is_averaged)
        # A guess at a log can be off by any factor, so only a sure one may far pass the record.
        _, level, _, most_extreme, *_ = target.scaler
        variance = jnp.maximum(apply(variances, mixture.weights), _LEAST_VARIANCE)
        highest = (level + jnp.abs(most_extreme - level) + 1) * (3 + _SURE / variance)
        mixed = mixed._replace(mean=jnp.minimum(mixed.mean, highest))
        raised = jnp.where(target.width > 0.3, jnp.floor(mixed.mean + target.width * mixed.std), 0)
        return CountForecast(
            mean=mixed.mean,
            std=mixed.std,
            lower=mixed.quantile((1 - self.coverage) / 2),
            upper=jnp.maximum(mixed.quantile((1 + self.coverage) / 2), raised),
            dispersion=mixed.dispersion,
            member_mean=members.mean,
            member_dispersion=members.dispersion,
            step=jnp.full_like(mixed.mean, mixture.step),
            robust=self.units.robust,
            outliers=self.outliers,
        )

    def widened(self, target: CountTarget, forecast: CountForecast, std: PerRow) -> Forecast:
        std = jnp.minimum(std, _WIDEST_STD)
        factor = jnp.exp(NormalDist().inv_cdf((1 + self.coverage) / 2) * std)
        dispersion = forecast.dispersion + std**2 * (1 + forecast.dispersion)
        return replace(
            forecast,
            std=NegativeBinomial(forecast.mean, dispersion).std,
            lower=jnp.floor(forecast.lower / factor),
            upper=jnp.round(forecast.upper * factor + forecast.mean * (factor - 1)),
            dispersion=dispersion,
        )

    def judge(
        self, target: CountTarget, served: CountForecast, y: PerRow, weights: PerMember
    ) -> tuple[Float[Array, "n members"], PerRow]:
        return self.spikes.judge(target.spikes, served, y, weights)

    def restart(self, before: CountTarget, after: CountTarget) -> Restart:
        noises = (self._dispersion(each)[0] + 1 / self._level(each)[0] for each in (before, after))
        return self.spikes.restart(before.spikes, after.spikes, before.scaler, *noises)

    def observe(self, target: CountTarget, message: LabelledRows) -> tuple[CountTarget, Rescaling]:
        served, y = message.served, message.y
        scaler = self.units.observe(target.scaler, y[:, None], message.mask)
        spikes = Spikes.empty()
        if self.units.robust and self.fixed_dispersion is None:
            spikes = self._spikes_after(target, message)
            scaler = self.spikes.rescaled(target.spikes, spikes, target.scaler, scaler)
        missed = y > jnp.maximum(served.upper, served.mean + target.width * served.std)
        judged = message.counts(served.step > 0)
        width = Conformal(self.coverage).observe(target.width, missed, judged)
        after = CountTarget(scaler, target.evidence, spikes, width)
        shift = self.to_user(target).shift - self.to_user(after).shift
        gentle = jnp.abs(shift) < math.log(self.units.largest_stretch)
        return after, Rescaling(jnp.ones(1), shift).only_if(gentle)

    def _spikes_after(self, target: CountTarget, message: LabelledRows) -> Spikes:
        """Only a vast α can explain spikes. Under one the rate is barely learned, and forecasts
        wander far. So until spikes are believed, they are measured from a tamer forecast."""
        served, is_believed = message.served, target.spikes.are_believed
        is_vague = ~is_believed & (served.dispersion > _VAST_DISPERSION)
        mean = jnp.minimum(served.mean, jnp.where(is_vague, self._level(target), jnp.inf))
        std = NegativeBinomial(mean, jnp.minimum(served.dispersion, _MOST_TRUSTED_DISPERSION)).std
        tame = replace(served, mean=mean, std=jnp.where(is_believed, served.std, std))
        assert message.weights is not None
        noise = self.noise_variance(target, message.weights)
        counts = message.counts_unless_blurred(served.dispersion - 1 / served.mean, noise)
        expected = self.outliers.largest_error * std
        return self.spikes.observe(target.spikes, tame, message.y, counts, expected)

    def update(
        self,
        target: CountTarget,
        model: AbstractModel,
        beliefs: AbstractBelief,
        message: LabelledRows,
        shock: Flag,
    ) -> tuple[CountTarget, AbstractBelief]:
        excused = self.spikes.excuses(target.spikes, message.y - message.served.mean)
        teach = partial(self._teach, model, message, excused, self.to_user(target).shift[0])
        beliefs, losses = across(teach, message.work(beliefs))(
            beliefs, self._dispersion(target), message.scatter_of(beliefs)
        )
        if self.fixed_dispersion is not None:
            return target, beliefs
        rows = message.counts().sum()
        evidence = self.dispersion.observe(target.evidence, losses, rows, shock)
        return target._replace(evidence=evidence), beliefs

    def _teach(
        self,
        model: AbstractModel,
        message: LabelledRows,
        excused: Mask,
        offset: Scalar,
        prior: AbstractBelief,
        dispersion: Scalar,
        scatter: Float[Array, "n 1 1"],
    ) -> tuple[AbstractBelief, Evidence]:
        """One member's posterior, and the loss that it would have had with each dispersion."""
        kalman, y, present = self.filter(model), message.y, message.counts()
        copies = 1.0 if message.copies is None else message.copies
        gaps = scatter[:, 0, 0]  # missing features blur a row's log rate, and so its site

        def log_rates(belief: AbstractBelief) -> tuple[PerRow, PerRow]:
            mean, covariance = kalman.outputs(belief, message.x)
            return offset + mean[:, 0], jnp.maximum(covariance[:, 0, 0], _LEAST_VARIANCE)

        def blurred(site: Site) -> PerRow:
            return site.precision / (1 + gaps * site.precision)

        def posterior(site: Site) -> AbstractBelief:
            rows = WeightedRows(message.x, site.value - offset, present * blurred(site))
            return kalman.update_on(prior, rows)

        def solve(mean: PerRow, variance: PerRow) -> Site:
            row = mean, variance, y, dispersion, copies
            return Site.solve(*row).unless(excused, Site.averaging(*row))

        def refine(_: Array, site: Site) -> Site:
            mean, variance = log_rates(posterior(site))
            # Take back the row's own pull, or it would count twice.
            mean -= jnp.minimum(variance * blurred(site) * copies, 1.0) * (site.value - mean)
            return solve(mean, variance + gaps).unless(wild | (message.mask.sum() < 2), site)

        mean, variance = log_rates(prior)
        variance += gaps
        wild, muted = self._screen(mean, variance, y, dispersion)
        wild &= ~excused
        site = solve(mean, variance).unless(wild, muted)
        if len(y) > 1:
            site = jax.lax.fori_loop(0, self.refinements, refine, site)

        grid = jnp.exp(_LOG_DISPERSIONS)[:, None]
        candidates = NegativeBinomial.predicted(mean[None], variance[None], grid)
        losses = candidates.nll(y[None])
        if self.units.robust:
            losses = jnp.minimum(losses, _outlier_nll(y[None], candidates.mean, self.outliers))
        return posterior(site), apply(losses, present)

    def _screen(
        self, mean: PerRow, variance: PerRow, y: PerRow, dispersion: Scalar
    ) -> tuple[Array, Site]:
        """Which labels are wild, and their logs with as much noise as makes them plausible."""
        largest = self.outliers.largest_error
        deviance = NegativeBinomial.predicted(mean, variance, dispersion).deviance(y)
        value = jnp.log(y + 0.5)
        noise = jnp.maximum(dispersion + 1 / (y + 0.5), ((value - mean) / largest) ** 2 - variance)
        # Under a vast α all rows teach little, and a wild one must teach less still.
        noise *= jnp.maximum(dispersion / _MOST_TRUSTED_DISPERSION, 1.0)
        return (deviance > largest**2) & self.units.robust, Site(value, 1 / noise)

    def _level(self, target: CountTarget) -> Float[Array, " 1"]:
        """The labels' mean, with half a count more so that it has a log."""
        seen, mean, _, most_extreme, *_ = target.scaler
        # A robust scaler leaves its first value out, but that is the only hint of the level.
        return jnp.where(seen < 1, most_extreme, mean) + 0.5 / jnp.maximum(seen, 1.0)

    def _dispersion(self, target: CountTarget) -> PerMember:
        if self.fixed_dispersion is not None:
            return jnp.full(len(target.evidence), self.fixed_dispersion, float)
        # Spikes are no negative binomial, so α is then the one that gives their variance.
        level, spikes = self._level(target)[0], target.spikes
        spiky = jnp.clip((spikes.noise - level) / level**2, *_SPIKY_DISPERSIONS)
        return jnp.where(spikes.are_believed, spiky, self.dispersion.estimate(target.evidence))


TASKS = {"count": lambda options: Count(options.units, options.noise_variance)}
