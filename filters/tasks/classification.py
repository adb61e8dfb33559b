"""Learning a class: the tasks "binary" and "multiclass".

The model's outputs are logits. Each member turns its belief about them into probabilities, which
are less extreme the less sure it is, and the forecast is their weighted mean.
"""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters import checks
from filters.arrays import Flag, PerMember, PerRow, across, apply
from filters.beliefs import AbstractBelief
from filters.filter import Filter, Moments, WeightedRows
from filters.likelihoods import AbstractClassLikelihood, Bernoulli, Categorical
from filters.models import AbstractModel
from filters.prequential import ClassScoreboard
from filters.tasks.base import AbstractTask, Forecast, LabelledRows, TaskOptions
from filters.tuning.bank import Member, Mixture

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
class ClassForecast(Forecast):
    """Each row's probability of each class."""

    probabilities: Float[Array, "n classes"]
    member_probabilities: Float[Array, "n members classes"]
    step: PerRow

    @property
    def label_range(self) -> checks.LabelRange:
        return checks.LabelRange(classes=self.probabilities.shape[-1])

    def _label_nll(self, y: Array) -> PerRow:
        return -jnp.log(_of_label(self.probabilities[:, None], y)[:, 0])

    def member_nll(self, y: PerRow) -> Float[Array, "n members"]:
        return -jnp.log(_of_label(self.member_probabilities, y))

    def surprise(self, y: PerRow, weights: PerMember) -> PerRow:
        likelihood = apply(_of_label(self.member_probabilities, y), weights)
        return -jnp.log(likelihood * self.probabilities.shape[-1])  # a blind guess


def _of_label(probabilities: Float[Array, "n k classes"], y: PerRow) -> Float[Array, "n k"]:
    classes = jnp.arange(probabilities.shape[-1], dtype=float)
    return jnp.where(classes[None, None] == y[:, None, None], probabilities, 0.0).sum(-1)


@final
class Classification(AbstractTask[None]):
    """Learns the classes of a `likelihood`."""

    likelihood: AbstractClassLikelihood
    members: tuple[Member, ...] = eqx.field(static=True, default=_MEMBERS)
    # A confident logit is several times the size of a standardised label.
    amplitude: float = eqx.field(static=True, default=4.0)

    @property
    def scoreboard(self) -> ClassScoreboard:
        return ClassScoreboard(self.likelihood.classes)

    @property
    def learns_in_pieces(self) -> bool:
        return True

    def filter(self, model: AbstractModel) -> Filter:
        return Filter(model, self.likelihood)

    def forecast(self, target: None, moments: Moments, mixture: Mixture) -> ClassForecast:
        members = jax.vmap(jax.vmap(self.likelihood.probabilities), out_axes=1)(*moments)
        members = _LEAST_PROBABILITY + (1 - _LEAST_PROBABILITY * self.likelihood.classes) * members
        mixed = (members * mixture.weights[None, :, None]).sum(1)
        return ClassForecast(mixed, members, jnp.full(len(mixed), mixture.step))

    def update(
        self,
        target: None,
        model: AbstractModel,
        beliefs: AbstractBelief,
        message: LabelledRows,
        shock: Flag,
    ) -> tuple[None, AbstractBelief]:
        rows = WeightedRows(message.x, message.y, message.mask.astype(float), message.draft)

        def teach(belief: AbstractBelief, scatter: Array) -> AbstractBelief:
            return self.filter(model).update_on(belief, rows._replace(scatter=scatter))

        work = message.work(beliefs, self.outputs)
        return None, across(teach, work)(beliefs, message.scatter_of(beliefs))


def _binary(options: TaskOptions) -> Classification:
    if options.classes != 2:
        raise ValueError(f'"binary" has 2 classes, not {options.classes}: use task="multiclass"')
    return Classification(Bernoulli())


def _multiclass(options: TaskOptions) -> Classification:
    checks.whole("classes", options.classes, least=2)
    return Classification(Categorical(options.classes))


TASKS = {"binary": _binary, "multiclass": _multiclass}
