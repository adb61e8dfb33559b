"""What a `Learner` may ask of a task."""

import abc
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
from jaxtyping import Array, Bool, Float

from filters.arrays import Scalar
from filters.beliefs import AbstractBelief
from filters.filter import Filter
from filters.models import AbstractModel, Linear, Rescaling
from filters.prequential import RegressionScoreboard, Scoreboard
from filters.tasks.forecasts import Forecast
from filters.tuning.bank import Member, PerMember
from filters.tuning.mixture import Mixture
from filters.tuning.units import Units
from filters.updates import Moments

TargetT = TypeVar("TargetT")


class TaskOptions(NamedTuple):
    """The arguments of a `Learner` that concern its label. A task takes those that apply to it."""

    units: Units
    classes: int
    noise_variance: float | None  # None for "auto"


class Message(NamedTuple):
    """Features in the model's units, labels in the user's, and the forecast they were given."""

    x: Float[Array, "n d"]
    y: Float[Array, " n"]
    mask: Bool[Array, " n"]
    served: Any
    draft: Float[Array, "n d"] | None  # as in `Rows`


class AbstractTask(eqx.Module, Generic[TargetT]):
    """A kind of label. Its `target` is whatever it learns about the label apart from the model."""

    @property
    def outputs(self) -> int:
        """How many outputs the model must have."""
        return self.filter(Linear(1)).likelihood.outputs

    @property
    def amplitude(self) -> float:
        """The size of output that a network should expect. A standardised label is about 1."""
        return 1.0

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

    @abc.abstractmethod
    def init(self, members: int) -> TargetT: ...

    @abc.abstractmethod
    def adopt(self, target: TargetT, chosen: Array) -> TargetT:
        """The target for a new bank, whose members are copies of the `chosen` ones."""

    @abc.abstractmethod
    def drift_unit(self, target: TargetT) -> PerMember:
        """What each member's q is a multiple of."""

    @abc.abstractmethod
    def to_user(self, target: TargetT) -> Rescaling:
        """From the model's outputs to the user's units."""

    @abc.abstractmethod
    def noise_variance(self, target: TargetT, weights: PerMember) -> Scalar:
        """In the user's units. NaN where there is no such thing."""

    @abc.abstractmethod
    def forecast(self, target: TargetT, moments: Moments, mixture: Mixture) -> Forecast:
        """Mix the members' predictions, from `moments` with a leading axis of members."""

    @abc.abstractmethod
    def observe(self, target: TargetT, message: Message) -> tuple[TargetT, Rescaling]:
        """The target after seeing the labels, and the change of units that comes with it."""

    @abc.abstractmethod
    def update(
        self,
        target: TargetT,
        model: AbstractModel,
        beliefs: AbstractBelief,
        message: Message,
        shock: Bool[Array, ""],
    ) -> tuple[TargetT, AbstractBelief]:
        """Teach every member the message."""
