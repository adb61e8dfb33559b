"""Learning a class."""

from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from filters import checks
from filters.arrays import Scalar
from filters.beliefs import AbstractBelief
from filters.filter import Filter
from filters.likelihoods import AbstractClassLikelihood, Bernoulli, Categorical
from filters.models import AbstractModel, Rescaling
from filters.prequential import ClassScoreboard
from filters.tasks.base import AbstractTask, Message, TaskOptions
from filters.tasks.forecasts import ClassForecast
from filters.tuning.bank import Member, PerMember
from filters.tuning.mixture import Mixture
from filters.updates import Moments, Rows

# In logits.
_MEMBERS = (
    Member(q=0.0, reset=1.0),
    Member(q=0.004, sceptical=True),
    Member(q=0.03, level=0.1, reset=0.1, anchored=False),
    Member(q=0.1, level=3.0),
    Member(q=0.3, momentum=0.5, reset=1.0, anchored=False),
    Member(q=1.5, anchored=False),
)
_LEAST_PROBABILITY = 1e-9


@final
class Classification(AbstractTask[None]):
    """A class has no units and no noise level, so there is no target to keep."""

    likelihood: AbstractClassLikelihood

    @property
    def amplitude(self) -> float:
        return 4.0  # a confident logit is several times the size of a standardised label

    @property
    def scoreboard(self) -> ClassScoreboard:
        return ClassScoreboard(self.likelihood.classes)

    @property
    def members(self) -> tuple[Member, ...]:
        return _MEMBERS

    def filter(self, model: AbstractModel) -> Filter:
        return Filter(model, self.likelihood)

    def init(self, members: int) -> None:
        return None

    def adopt(self, target: None, chosen: Array) -> None:
        return None

    def drift_unit(self, target: None) -> PerMember:
        return jnp.ones(len(self.members))

    def to_user(self, target: None) -> Rescaling:
        return Rescaling.identity(self.likelihood.outputs)

    def noise_variance(self, target: None, weights: PerMember) -> Scalar:
        return jnp.array(jnp.nan, float)

    def forecast(self, target: None, moments: Moments, mixture: Mixture) -> ClassForecast:
        members = jax.vmap(jax.vmap(self.likelihood.probabilities), out_axes=1)(*moments)
        members = _LEAST_PROBABILITY + (1 - _LEAST_PROBABILITY * self.likelihood.classes) * members
        mixed = (members * mixture.weights[None, :, None]).sum(1)
        return ClassForecast(mixed, members, jnp.full(len(mixed), mixture.step))

    def observe(self, target: None, message: Message) -> tuple[None, Rescaling]:
        return None, self.to_user(target)

    def update(
        self,
        target: None,
        model: AbstractModel,
        beliefs: AbstractBelief,
        message: Message,
        shock: Bool[Array, ""],
    ) -> tuple[None, AbstractBelief]:
        rows = Rows(message.x, message.y, message.mask.astype(float), message.draft)
        return None, jax.vmap(lambda belief: self.filter(model).update_on(belief, rows))(beliefs)


def _binary(options: TaskOptions) -> Classification:
    if options.classes != 2:
        raise ValueError(
            f'a binary task has 2 classes, not {options.classes}: use task="multiclass"'
        )
    return Classification(Bernoulli())


def _multiclass(options: TaskOptions) -> Classification:
    checks.whole("classes", options.classes, least=2)
    return Classification(Categorical(options.classes))


TASKS = {"binary": _binary, "multiclass": _multiclass}
