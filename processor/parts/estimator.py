"""From a model's input to a forecast, and from a label to the next state."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from processor.parts.base import ArrayNames, Document, Part
from processor.parts.feature import Feature
from processor.parts.storage import Storage
from processor.parts.task import Task

if TYPE_CHECKING:
    from jax import Array

    from filters.prequential import Scoreboard


class Estimator(Part, ABC):
    """A way to learn. Its methods on a `state` are pure functions of pytrees, which get compiled.

    Estimators are equal if their `signature` is. Those with the same `code` share compiled code.
    """

    Posterior: ClassVar[type[Document]]
    """What a report says of the model."""
    arrays: ArrayNames
    forecast_arrays: ArrayNames
    update: str
    """The name of its update rule, for reports."""
    signature: Hashable
    largest_input: float = math.inf
    """Beyond this a forecast may overflow."""
    spare: Mapping[str, int] = {}
    """By kind of feature, the columns of NaN that it wants after the kind's own."""
    storage: Storage = Storage()
    shared: tuple[str, ...] = ()
    """The fields of a state that several copies of a model can have in common."""

    @abstractmethod
    def __init__(self, settings: Any, task: Task, features: dict[str, Feature]) -> None: ...

    @property
    def code(self) -> Hashable:
        """What its compiled code depends on, which may be less than its `signature`."""
        return self.signature

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other.signature == self.signature

    def __hash__(self) -> int:
        return hash(self.signature)

    @cached_property
    @abstractmethod
    def learner(self) -> Any:
        """The maths, with `init` and `is_finite`. One whose arrays follow its settings `adopt`s."""

    @property
    def parameters(self) -> int:
        """How many take part in a row's update, which is the measure of its cost."""
        return self.learner.parameters

    @property
    def scoreboard(self) -> "Scoreboard":
        return self.learner.scoreboard

    @abstractmethod
    def forecast(self, state: Any, x: "Array", mask: "Array | None") -> Any:
        """A pytree whose arrays all lead with the rows. Those outside the `mask` go unused."""

    def quantiles(self, x: "Array", forecast: Any) -> "Array | None":
        """A column for each level, if rows bring their own. NaN for one that has none."""
        return None

    def as_labelled(self, state: Any, x: "Array", served: Any) -> Any:
        """The forecast that a label is scored on and learned with."""
        return served

    def corrected(self, y: "Array", old: "Array", now: Any, served: Any) -> tuple["Array", Any]:
        """The labels and `corrections` by which `y` replaces `old`. `now` is a new forecast."""
        from filters import corrections

        if hasattr(now, "mean"):
            return corrections.of_amounts(y, old, served.mean, now.mean), None
        return corrections.of_classes(y, old, served.probabilities, now.probabilities)

    @abstractmethod
    def learn(
        self,
        state: Any,
        x: "Array",
        y: "Array",
        mask: "Array",
        served: Any,
        weights: "Array | None",
        corrections: Any = None,
    ) -> Any:
        """The next state, and whether the labels of the forecast `served` came as a shock."""

    @abstractmethod
    def explainer(self, state: Any, players: int) -> Callable[..., Any]:
        """A function that gives a base and each player's effect, as `filters.attribution` does.

        It takes one row, the player that owns each column but the annotations, and a `Measure`.
        """

    @abstractmethod
    def most_explained(self, players: int) -> int:
        """How many rows can be explained in a second or two."""

    @abstractmethod
    def summarize(self, state: Any) -> Any:
        """The numbers behind a `Posterior`, as a small pytree."""

    @abstractmethod
    def describe(self, summaries: Any, memories: Sequence[Any], brief: bool) -> Document:
        """The `Posterior` of many reports, for `documents.render`. A `brief` one is short."""

    def effects(self, state: Any) -> list[tuple[str, float, float]]:
        """All of them, where a report lists only the strongest: name, size and uncertainty."""
        return []

    def usual_forecast(self, state: Any) -> float | None:
        """The mean of what its `usual_rows` were served, if it keeps that."""
        return None

    @abstractmethod
    def usual_rows(self, state: Any) -> Float[np.ndarray, "rows columns"]:
        """The first columns of some rows like those that it has learned."""

    @abstractmethod
    def carrier(self, old: Any) -> Callable[[Sequence[Any]], list[Any]]:
        """What makes its states from those of its like with other features or classes.

        They are in NumPy arrays, and all that come together have the same `shared` fields.
        A `ValueError` says why it cannot be done.
        """

    # For a task that keeps a copy of the model for each action.

    def new_state(self) -> Any:
        """On the host."""
        import jax

        return jax.device_get(self.learner.init())

    def first_state(self, copy: "Array") -> Any:
        return self.learner.init()

    def set_apart(self, state: Any, others: Sequence[Any]) -> Any:
        """A first state, as it is to join copies that have learned already."""
        return state

    def appraise(self, state: Any, x: "Array", mask: "Array | None") -> tuple[Any, "Array"]:
        """A forecast, and the variance of each row's `mean` as a share of the noise's."""
        forecast = self.forecast(state, x, mask)
        return forecast, forecast.leverage

    def merged(self, summaries: Any) -> Any:
        """One summary from the copies', which are stacked."""
        raise NotImplementedError


class Parts(NamedTuple):
    features: dict[str, Feature]  # the kinds in use, in the order of their input columns
    task: Task
    estimator: Estimator
