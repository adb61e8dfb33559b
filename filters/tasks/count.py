"""Learning a count: the task "count".

The model's output is the log of a rate λ, measured from the log of the labels' running mean. A
label is negative binomial, with the mean λ and the variance λ + αλ². The dispersion α is the
variance of a noise that multiplies the rate, so with none the label is Poisson.

Newton's method overshoots badly on an exponential. So each row's R-VGA equations, which have one
unknown, are solved by bisection. The solution is then put as a `Site`: the Gaussian observation of
the log rate that has the same effect, and that the Kalman update can take.

A log rate with the variance v would raise the mean by √exp(v), which a vague prior makes absurd.
Throughout, 1 + v stands in for exp(v): the same for a sure belief, and tame for a vague one.
"""

import math
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betaln, gammaln, xlogy
from jax.scipy.stats import cauchy
from jaxtyping import Array, Float

from filters.arrays import Flag, PerMember, PerRow, Scalar, across, apply
from filters.beliefs import AbstractBelief
from filters.checks import LabelRange
from filters.filter import Filter, Moments, WeightedRows
from filters.likelihoods import Gaussian
from filters.models import AbstractModel, Rescaling
from filters.prequential import RegressionScoreboard
from filters.tasks.base import AbstractTask, Forecast, LabelledRows
from filters.tasks.regression import Outliers, Regression
from filters.tuning.bank import Member, Mixture
from filters.tuning.units import Scaler, Units

_COUNTS = LabelRange(least=0.0)
_LOG_RATE_LIMITS = (-30.0, math.log(1e100))
_LEAST_VARIANCE = 1e-12
_BISECTIONS = 40
_SUMMED_COUNTS = 64  # a quantile below this is found by adding up probabilities
_LOG_DISPERSIONS = np.log(np.logspace(-8, 2, 31))

Evidence = Float[Array, "*members dispersions"]


class NegativeBinomial(NamedTuple):
    """Counts with the variance mean + dispersion·mean², element by element."""

    mean: Array
    dispersion: Array

    @staticmethod
    def predicted(log_rate: Array, variance: Array, dispersion: Array) -> "NegativeBinomial":
        """Doubt about the log rate raises the mean, and acts as further dispersion."""
        log_mean = jnp.clip(log_rate + jnp.log1p(variance) / 2, *_LOG_RATE_LIMITS)
        return NegativeBinomial(jnp.exp(log_mean), dispersion + variance * (1 + dispersion))

    def nll(self, y: Array) -> Array:
        """The gamma function extends the probabilities to fractions."""
        size, odds = 1 / self.dispersion, self.dispersion * self.mean
        ways = -jnp.log(y + size) - betaln(size, y + 1)
        return size * jnp.log1p(odds) + y * jnp.log1p(1 / odds) - ways

    def deviance(self, y: Array) -> Array:
        """The counterpart of a squared standard score, which allows for the skew."""
        size = 1 / self.dispersion
        excess = jnp.log(y + size) - jnp.log(self.mean + size)
        return 2 * (xlogy(y, y / self.mean) - (y + size) * excess)

    def quantile(self, probability: float) -> PerRow:
        """Exact for small counts. For large ones, that of a gamma with the same three moments."""
        mean, odds = self.mean, self.dispersion * self.mean
        k = jnp.arange(_SUMMED_COUNTS - 1.0)[None]
        ratios = (mean[:, None] + k * odds[:, None]) / ((k + 1) * (1 + odds[:, None]))
        of_zero = -jnp.log1p(odds) / self.dispersion
        masses = jnp.exp(jnp.column_stack([of_zero, jnp.log(ratios)]).cumsum(1))
        summed = (masses.cumsum(1) < probability).sum(1).astype(float)

        scale = 0.5 + odds
        shape = mean / scale * (1 + odds) / scale
        smooth = jnp.round(scale * _gamma_quantile(shape, probability) - mean / (2 * scale))
        return jnp.where(summed < _SUMMED_COUNTS, summed, jnp.maximum(smooth, summed))


def _gamma_quantile(shape: PerRow, probability: float) -> PerRow:
    """Wilson and Hilferty's cube. Near 0 it falls short, and the series of the CDF takes over."""
    score = NormalDist().inv_cdf(probability)
    cube = shape * (1 - 1 / (9 * shape) + score / (3 * jnp.sqrt(shape))) ** 3
    leading = jnp.exp((math.log(probability) + gammaln(shape + 1)) / shape)
    return jnp.maximum(cube, leading / (1 - leading / (shape + 1)))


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
        return NegativeBinomial(self.mean, self.dispersion).nll(y)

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


def _mix(members: NegativeBinomial, weights: PerMember) -> NegativeBinomial:
    """On the log scale, where a member with a wild rate and next to no weight does no harm."""
    log_means = jnp.log(members.mean)
    log_mean = apply(log_means, weights)
    disagreement = apply((log_means - log_mean[:, None]) ** 2, weights)
    dispersion = jnp.expm1(apply(jnp.log1p(members.dispersion), weights))
    return NegativeBinomial.predicted(log_mean, disagreement, dispersion)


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


class Site(NamedTuple):
    """For each row, an observation of its log rate with Gaussian noise."""

    value: PerRow
    precision: PerRow

    @staticmethod
    def solve(
        mean: PerRow, variance: PerRow, y: PerRow, dispersion: Scalar, copies: PerRow | float = 1.0
    ) -> "Site":
        """What a count teaches about a log rate that is believed to be N(mean, variance)."""

        def at(log_expected: PerRow) -> tuple[PerRow, PerRow, PerRow]:
            """The new mean that expects this count, and the curvature and Newton step there."""
            expected = jnp.exp(log_expected)
            precision = expected / (1 + dispersion * expected)
            lift = jnp.log1p(variance / (1 + variance * precision * copies)) / 2
            return log_expected - lift, precision, y / expected - 1

        def halve(_: Array, ends: tuple[PerRow, PerRow]) -> tuple[PerRow, PerRow]:
            middle = (ends[0] + ends[1]) / 2
            new_mean, precision, step = at(middle)
            too_high = new_mean > mean + variance * precision * copies * step
            return jnp.where(too_high, ends[0], middle), jnp.where(too_high, middle, ends[1])

        mean = jnp.clip(mean, *_LOG_RATE_LIMITS)
        lowest = jnp.minimum(mean, -jnp.log(variance * jnp.maximum(copies, 1.0))) - 1
        highest = jnp.maximum(mean + jnp.log1p(variance) / 2, jnp.log(y))
        new_mean, precision, step = at(
            jax.lax.fori_loop(0, _BISECTIONS, halve, (lowest, highest))[1]
        )
        return Site(new_mean + step, precision)

    def unless(self, condition: Array, other: "Site") -> "Site":
        return Site(*(jnp.where(condition, *pair) for pair in zip(other, self, strict=True)))


class CountTarget(NamedTuple):
    """The labels' running moments, and each member's log-likelihood of each dispersion."""

    scaler: Scaler
    evidence: Float[Array, "members dispersions"]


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
    coverage: float = eqx.field(static=True, default=0.9)
    refinements: int = eqx.field(static=True, default=3)

    @property
    def label_range(self) -> LabelRange:
        return _COUNTS

    @property
    def scoreboard(self) -> RegressionScoreboard:
        # Where most counts are 0, a forecast of 0 has the least absolute error, and is no use.
        return RegressionScoreboard(loss="rmse")

    def filter(self, model: AbstractModel) -> Filter:
        return Filter(model, Gaussian(1.0), iterations=1)  # it is given sites, not counts

    def init(self, members: int) -> CountTarget:
        return CountTarget(Scaler.empty(1), jnp.zeros((members, len(_LOG_DISPERSIONS))))

    def adopt(self, target: CountTarget, chosen: Array) -> CountTarget:
        return target._replace(evidence=target.evidence[chosen])

    def drift_unit(self, target: CountTarget) -> PerMember:
        """The noise in the log of a typical label, up to 1: sparse counts move no faster."""
        return jnp.sqrt(jnp.minimum(self._dispersion(target) + 1 / self._level(target)[0], 1.0))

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
        members = NegativeBinomial.predicted(log_rates, variances, self._dispersion(target)[None])
        mixed = _mix(members, mixture.weights)
        return CountForecast(
            mean=mixed.mean,
            std=jnp.sqrt(mixed.mean * (1 + mixed.dispersion * mixed.mean)),
            lower=mixed.quantile((1 - self.coverage) / 2),
            upper=mixed.quantile((1 + self.coverage) / 2),
            dispersion=mixed.dispersion,
            member_mean=members.mean,
            member_dispersion=members.dispersion,
            step=jnp.full_like(mixed.mean, mixture.step),
            robust=self.units.robust,
            outliers=self.outliers,
        )

    def observe(self, target: CountTarget, message: LabelledRows) -> tuple[CountTarget, Rescaling]:
        scaler = self.units.observe(target.scaler, message.y[:, None], message.mask)
        after = target._replace(scaler=scaler)
        shift = self.to_user(target).shift - self.to_user(after).shift
        gentle = jnp.abs(shift) < math.log(self.units.largest_stretch)
        return after, Rescaling(jnp.ones(1), shift).only_if(gentle)

    def update(
        self,
        target: CountTarget,
        model: AbstractModel,
        beliefs: AbstractBelief,
        message: LabelledRows,
        shock: Flag,
    ) -> tuple[CountTarget, AbstractBelief]:
        teach = partial(self._teach, model, message, self.to_user(target).shift[0])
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

        def refine(_: Array, site: Site) -> Site:
            mean, variance = log_rates(posterior(site))
            # Take back the row's own pull, or it would count twice.
            mean -= jnp.minimum(variance * blurred(site) * copies, 1.0) * (site.value - mean)
            return Site.solve(mean, variance + gaps, y, dispersion, copies).unless(
                wild | (message.mask.sum() < 2), site
            )

        mean, variance = log_rates(prior)
        variance += gaps
        wild, muted = self._screen(mean, variance, y, dispersion)
        site = Site.solve(mean, variance, y, dispersion, copies).unless(wild, muted)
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
        return (deviance > largest**2) & self.units.robust, Site(value, 1 / noise)

    def _level(self, target: CountTarget) -> Float[Array, " 1"]:
        """The labels' mean, with half a count more so that it has a log."""
        seen, mean, _, aside, *_ = target.scaler
        # A robust scaler sets its first value aside, but that is the only hint of the level.
        return jnp.where(seen < 1, aside, mean) + 0.5 / jnp.maximum(seen, 1.0)

    def _dispersion(self, target: CountTarget) -> PerMember:
        if self.fixed_dispersion is None:
            return self.dispersion.estimate(target.evidence)
        return jnp.full(len(target.evidence), self.fixed_dispersion, float)


TASKS = {"count": lambda options: Count(options.units, options.noise_variance)}
