"""What a `Learner` may ask of a task, and of the forecasts that a task makes.

The learner owns the features, the bank and its weights. The task owns the label. For each message
it makes a `forecast`, then `observe`s the labels to settle its units, and then `update`s the bank.
"""

import abc
from typing import Any, Generic, NamedTuple, TypeVar, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from filters.arrays import Flag, Mask, PerMember, PerRow, Scalar
from filters.beliefs import AbstractBelief
from filters.checks import LabelRange
from filters.corrections import Changes, Corrections
from filters.filter import Filter, Moments
from filters.models import AbstractModel, Linear, Rescaling
from filters.prequential import RegressionScoreboard, Scoreboard
from filters.tuning.bank import DriftUnit, Member
from filters.tuning.mixture import Mixture
from filters.tuning.spikes import Restart
from filters.tuning.units import Units

TargetT = TypeVar("TargetT")


class Forecast(eqx.Module):
    """What a `Learner` says about rows before it sees their labels. Every array leads with rows.

    The members' own predictions and the `step` at which they were made go along, so that a late
    label can be scored against what was really served.
    """

    step: eqx.AbstractVar[PerRow]

    @property
    def label_range(self) -> LabelRange:
        return LabelRange()

    def nll(self, y: ArrayLike) -> PerRow:
        """The negative log probability, or density, of each label, in nats."""
        return self._label_nll(jnp.asarray(self.label_range.read(y)[0]))

    @abc.abstractmethod
    def _label_nll(self, y: Array) -> PerRow: ...

    @abc.abstractmethod
    def member_nll(self, y: PerRow) -> Float[Array, "n members"]:
        """The losses by which the members are weighed."""

    @abc.abstractmethod
    def surprise(self, y: PerRow, weights: PerMember) -> PerRow:
        """How much better, in nats, a vague forecast explains each label than this mixture."""

    def squared_errors(self, y: PerRow) -> PerRow:
        """How hard each label pulls on the model, squared and free of units."""
        return jnp.ones_like(y)


class TaskOptions(NamedTuple):
    """The arguments of a `Learner` that concern its label. A task takes those that apply to it."""

    units: Units
    classes: int
    noise_variance: float | None  # None for "auto"


class LabelledRows(NamedTuple):
    """Features in the model's units, labels in the user's, and the forecast they were given."""

    x: Float[Array, "n d"]
    y: PerRow
    mask: Mask
    served: Any
    draft: Float[Array, "n d"] | None  # as in `WeightedRows`
    weights: PerMember | None = None  # the mixture's now, which a late label was not served by
    scatter: Float[Array, "members n c c"] | None = None  # as in `WeightedRows`, for `update`
    copies: PerRow | None = None  # how many rows each counts as
    has_gaps: Mask | None = None  # whether a feature is missing
    corrections: Corrections | Changes | None = None  # where a label replaces a learned one

    def counts(self, chosen: Mask | None = None) -> PerRow:
        """Each row's weight. It is 0 for padding, and for a row that is not `chosen`."""
        mask = self.mask if chosen is None else self.mask & chosen
        return mask.astype(float) if self.copies is None else jnp.where(mask, self.copies, 0.0)

    def counts_unless_blurred(self, variance: PerRow, noise: Scalar) -> PerRow:
        """0 also where missing features, and not the `noise`, made up the forecast's `variance`."""
        is_vague = variance > 2 * noise
        return self.counts(None if self.has_gaps is None else ~(self.has_gaps & is_vague))

    def scatter_of(self, beliefs: AbstractBelief) -> Float[Array, "members n c c"]:
        """With none given, no feature is missing."""
        none = jnp.zeros((len(beliefs.mean), len(self.x), 1, 1))
        return none if self.scatter is None else self.scatter

    def work(self, beliefs: AbstractBelief, outputs: int = 1) -> int:
        """The values in one member's Jacobian, for `across`."""
        return len(self.x) * outputs * beliefs.mean.shape[1]


class AbstractTask(eqx.Module, Generic[TargetT]):
    """A kind of label. Its `target` is whatever it learns about the label apart from the model.

    The defaults suit a label with no units and no noise level, which has no target to keep.
    """

    @property
    def outputs(self) -> int:
        """How many outputs the model must have."""
        return self.filter(Linear(1)).likelihood.outputs

    @property
    def label_range(self) -> LabelRange:
        return self.filter(Linear(1)).likelihood.label_range

    @property
    def amplitude(self) -> float:
        """The size of output that a network should expect. A standardised label is about 1."""
        return 1.0

    @property
    def has_exposures(self) -> bool:
        """Whether a label may be a rate, whose weight says over how long it was counted."""
        return False

    @property
    def learns_in_pieces(self) -> bool:
        """Whether `update` may be given a long message's rows in several calls."""
        return False

    @property
    def scoreboard(self) -> Scoreboard:
        """What scores its forecasts. This one reads `mean`, `lower`, `upper` and `nll`."""
        return RegressionScoreboard()

    @property
    @abc.abstractmethod
    def members(self) -> tuple[Member, ...]:
        """The bank for q = "auto"."""

    @abc.abstractmethod
    def filter(self, model: AbstractModel) -> Filter:
        """The recursion that each member runs."""

    def init(self, members: int) -> TargetT:
        return cast(TargetT, None)

    def adopt(self, target: TargetT, chosen: Array) -> TargetT:
        """The target for a new bank, whose members are copies of the `chosen` ones."""
        return target

    def drift_unit(self, target: TargetT) -> DriftUnit:
        """What each member's q is a multiple of."""
        return jnp.ones(1)

    def pace(self, target: TargetT) -> Scalar:
        """The share of rows that are informative. The members' weights change that slowly."""
        return jnp.ones(())

    def to_user(self, target: TargetT) -> Rescaling:
        """From the model's outputs to the user's units."""
        return Rescaling.identity(self.outputs)

    def noise_variance(self, target: TargetT, weights: PerMember) -> Scalar:
        """In the user's units. NaN where there is no such thing."""
        return jnp.array(jnp.nan, float)

    @abc.abstractmethod
    def forecast(self, target: TargetT, moments: Moments, mixture: Mixture) -> Forecast:
        """Mix the members' predictions, from `moments` with a leading axis of members."""

    def widened(self, target: TargetT, forecast: Any, std: PerRow) -> Forecast:
        """The same means, if each row's output has this further standard deviation."""
        return forecast

    def judge(
        self, target: TargetT, served: Any, y: PerRow, weights: PerMember
    ) -> tuple[Float[Array, "n members"], PerRow]:
        """Each member's loss on the forecast that was `served`, and each row's surprise."""
        return served.member_nll(y), served.surprise(y, weights)

    def restart(self, before: TargetT, after: TargetT) -> Restart | None:
        """What the members must unlearn, now that `observe` has changed the target so."""
        return None

    def observe(self, target: TargetT, message: LabelledRows) -> tuple[TargetT, Rescaling]:
        """The target after seeing the labels, and the change of units that comes with it."""
        return target, Rescaling.identity(self.outputs)

    @abc.abstractmethod
    def update(
        self,
        target: TargetT,
        model: AbstractModel,
        beliefs: AbstractBelief,
        message: LabelledRows,
        shock: Flag,
    ) -> tuple[TargetT, AbstractBelief]:
        """Teach every member the message."""
