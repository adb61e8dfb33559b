"""Learning the reward of one action, for the task "choice". `filters.choosing` has the rest.

A reward may be a click, a sale that is mostly zero, or any number, and only its mean matters. So
the members are least-squares filters, and are judged by their squared errors alone. A density would
be won by whichever was surest of a run of zeros, or vaguest at a rare sale. For the same reason no
reward is an outlier here. The chooser, which sees the rewards of all actions, cuts an absurd one.
"""

from dataclasses import replace
from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import Flag, PerMember, PerRow, Scalar, across, apply
from filters.beliefs import AbstractBelief
from filters.filter import Filter, Moments, WeightedRows
from filters.likelihoods import Gaussian
from filters.models import AbstractModel, Rescaling
from filters.tasks.base import AbstractTask, Forecast, LabelledRows, TaskOptions
from filters.tuning.bank import Member
from filters.tuning.mixture import Mixture
from filters.tuning.units import Scaler, Units

# In standard deviations of the noise, which the model's units take to be 1.
_MEMBERS = (
    Member(q=0.0, reset=1.0),
    Member(q=0.0, reset=0.1, sceptical=True),
    Member(q=0.004, sceptical=True),
    Member(q=0.004, level=0.1, reset=0.1, sceptical=True, anchored=False),
    Member(q=0.03, level=1.0, anchored=False),
    Member(q=0.15, reset=1.0, anchored=False),
)
_LARGEST_SCORE = 1e100
_MEMORY = 500.0  # rows, of the mean squared error


@final
class RewardForecast(Forecast):
    """Each row's expected reward. Its variance is `leverage` times that of the noise."""

    mean: PerRow
    std: PerRow  # of recent errors
    leverage: PerRow
    member_mean: Float[Array, "n members"]
    step: PerRow

    @property
    def lower(self) -> PerRow:
        """Of a 90% interval, were the errors normal."""
        return self.mean - 1.645 * self.std

    @property
    def upper(self) -> PerRow:
        return 2 * self.mean - self.lower

    def _label_nll(self, y: Array) -> PerRow:
        return jnp.log(self.std * jnp.sqrt(2 * jnp.pi)) + _half_square(y - self.mean, self.std)

    def member_nll(self, y: PerRow) -> Float[Array, "n members"]:
        return _half_square(y[:, None] - self.member_mean, self.std[:, None])

    def surprise(self, y: PerRow, weights: PerMember) -> PerRow:
        """A rare reward is always far out, so it takes a good many in a row to make a shock."""
        return jnp.minimum(_half_square(y - apply(self.member_mean, weights), self.std) - 1.5, 1.5)


def _half_square(error: Array, std: Array) -> Array:
    return jnp.minimum((error / std) ** 2, 1e300) / 2


class RewardTarget(NamedTuple):
    scaler: Scaler
    error: Scalar  # the mean squared error of recent forecasts, in the model's units


@final
class Reward(AbstractTask[RewardTarget]):
    units: Units = eqx.field(static=True)
    members: tuple[Member, ...] = eqx.field(static=True, default=_MEMBERS)

    def filter(self, model: AbstractModel) -> Filter:
        return Filter(model, Gaussian(1.0), iterations=1)

    def init(self, members: int) -> RewardTarget:
        return RewardTarget(Scaler.empty(1), jnp.ones(()))

    def to_user(self, target: RewardTarget) -> Rescaling:
        return self.units.to_user(target.scaler)

    def forecast(self, target: RewardTarget, moments: Moments, mixture: Mixture) -> RewardForecast:
        (stretch,), (shift,) = self.to_user(target)
        means, variances = moments.mean[:, :, 0].T, moments.covariance[:, :, 0, 0].T
        mean = shift + stretch * apply(means, mixture.weights)
        return RewardForecast(
            mean=mean,
            std=jnp.full_like(mean, stretch * jnp.sqrt(target.error)),
            # Geometric, or the fast members' vagueness would count even while they do not.
            leverage=jnp.exp(apply(jnp.log(jnp.maximum(variances, 1e-12)), mixture.weights)),
            member_mean=shift + stretch * means,
            step=jnp.full_like(mean, mixture.step),
        )

    def observe(
        self, target: RewardTarget, message: LabelledRows
    ) -> tuple[RewardTarget, Rescaling]:
        scaler = self.units.observe(target.scaler, message.y[:, None], message.mask)
        (stretch,), _ = self.units.to_user(scaler)
        counts = message.counts((message.served.step > 0) & self.units.known(scaler)[0])
        squares = 2 * _half_square(message.y - message.served.mean, stretch)
        squares, rows = jnp.where(counts > 0, counts * squares, 0), counts.sum()
        earlier = jnp.clip(scaler.seen[0] / 2, 5.0, _MEMORY)
        error = jnp.clip((earlier * target.error + squares.sum()) / (earlier + rows), 1e-12, 1e100)
        return RewardTarget(scaler, error), self.units.change(target.scaler, scaler)

    def update(
        self,
        target: RewardTarget,
        model: AbstractModel,
        beliefs: AbstractBelief,
        message: LabelledRows,
        shock: Flag,
    ) -> tuple[RewardTarget, AbstractBelief]:
        y = self.units.to_model(target.scaler, message.y[:, None])[:, 0]
        y = jnp.clip(y, -_LARGEST_SCORE, _LARGEST_SCORE)

        def teach(belief: AbstractBelief, scatter: Array) -> AbstractBelief:
            precision = message.counts() / (1 + scatter[:, 0, 0])
            return self.filter(model).update_on(belief, WeightedRows(message.x, y, precision))

        return target, across(teach, message.work(beliefs))(beliefs, message.scatter_of(beliefs))


def _reward(options: TaskOptions) -> Reward:
    return Reward(replace(options.units, robust=False))


TASKS = {"choice": _reward}
