"""Learning a class: the tasks "binary" and "multiclass".

The model's outputs are logits. Each member turns its belief about them into probabilities, which
are less extreme the less sure it is, and the forecast is their weighted mean.
"""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters import checks
from filters.arrays import Flag, PerMember, PerRow, across, apply
from filters.beliefs import AbstractBelief
from filters.corrections import Corrections
from filters.filter import Filter, Moments, WeightedRows
from filters.likelihoods import AbstractClassLikelihood, Bernoulli, Categorical
from filters.models import AbstractModel, Rescaling
from filters.prequential import ClassScoreboard
from filters.tasks.base import AbstractTask, Forecast, LabelledRows, TaskOptions
from filters.tuning.bank import Member
from filters.tuning.mixture import Mixture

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
_FAR_BEHIND = 1e30  # in logits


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

    def squared_errors(self, y: PerRow) -> PerRow:
        return (1 - _of_label(self.probabilities[:, None], y)[:, 0]) ** 2


def _of_label(probabilities: Float[Array, "n k classes"], y: PerRow) -> Float[Array, "n k"]:
    classes = jnp.arange(probabilities.shape[-1], dtype=float)
    return jnp.where(classes[None, None] == y[:, None, None], probabilities, 0.0).sum(-1)


class Dormant(NamedTuple):
    """1 for each class that was added to a learned model, until its first label.

    It is forecast as if it had come once, and takes nothing from the odds among the others.
    """

    classes: Float[Array, " classes"]


@final
class Classification(AbstractTask[Dormant | None]):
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

    def init(self, members: int) -> Dormant | None:
        return Dormant(jnp.zeros(self.outputs)) if self.outputs > 1 else None

    def observe(
        self, target: Dormant | None, message: LabelledRows
    ) -> tuple[Dormant | None, Rescaling]:
        if target:
            is_label = message.y[:, None] == jnp.arange(self.outputs, dtype=float)[None]
            target = Dormant(jnp.where((is_label & message.mask[:, None]).any(0), 0.0, *target))
        return target, Rescaling.identity(self.outputs)

    def forecast(self, target: Dormant | None, moments: Moments, mixture: Mixture) -> ClassForecast:
        if target:
            moments = moments._replace(mean=moments.mean - _FAR_BEHIND * target.classes[None, None])
        members = jax.vmap(jax.vmap(self.likelihood.probabilities), out_axes=1)(*moments)
        if target:
            shares = target.classes / (mixture.step + self.outputs)
            members = (1 - shares.sum()) * members + shares[None, None]
        members = _LEAST_PROBABILITY + (1 - _LEAST_PROBABILITY * self.likelihood.classes) * members
        mixed = (members * mixture.weights[None, :, None]).sum(1)
        return ClassForecast(mixed, members, jnp.full(len(mixed), mixture.step))

    def update(
        self,
        target: Dormant | None,
        model: AbstractModel,
        beliefs: AbstractBelief,
        message: LabelledRows,
        shock: Flag,
    ) -> tuple[Dormant | None, AbstractBelief]:
        y = message.y
        if isinstance(message.corrections, Corrections):
            y = jax.vmap(self.likelihood.one_hot)(y) + message.corrections.learned
            y = y if self.outputs > 1 else y[:, 1]
        rows = WeightedRows(message.x, y, message.counts(), message.draft)

        def teach(belief: AbstractBelief, scatter: Array) -> AbstractBelief:
            return self.filter(model).update_on(belief, rows._replace(scatter=scatter))

        work = message.work(beliefs, self.outputs)
        return target, across(teach, work)(beliefs, message.scatter_of(beliefs))


def _binary(options: TaskOptions) -> Classification:
    if options.classes != 2:
        raise ValueError(f'"binary" has 2 classes, not {options.classes}: use task="multiclass"')
    return Classification(Bernoulli())


def _multiclass(options: TaskOptions) -> Classification:
    checks.whole("classes", options.classes, least=2)
    return Classification(Categorical(options.classes))


TASKS = {"binary": _binary, "multiclass": _multiclass}
