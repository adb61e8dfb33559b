"""All that differs by the kind of label."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float, Int

from processor.parts.base import ArrayNames, Document, Part
from processor.parts.feature import Feature
from producers.values import category


class Task(Part, ABC):
    """A kind of label. Its likelihood and scores are those of its namesake in `filters.tasks`."""

    Metrics: ClassVar[type[Document]]
    """Its scores in a report."""
    Predicted: ClassVar[type[Document]]
    """An item of a prediction."""
    arrays: ClassVar[ArrayNames] = {}
    """What a filter learns about the label itself, apart from the model."""
    forecast_arrays: ClassVar[ArrayNames]
    """What is kept of a forecast while its event waits for the label."""
    most_classes: ClassVar[int] = 0
    least: ClassVar[float] = -math.inf
    is_gaussian: ClassVar[bool] = False
    longest_float: ClassVar[float] = -1.2345678901234567e-100
    example_keys: ClassVar[Mapping[str, Any]] = {}
    example_labels: ClassVar[tuple[Any, Any]]
    """Two that differ, for a stream with the `example_keys`."""
    example_annotations: ClassVar[Mapping[str, Any]] = {}
    """What else an event with such a label must say."""

    classes: Sequence[str] = ()
    quantiles: tuple[float, ...] = ()
    """The levels that a prediction has, in rising order."""
    actions: Sequence[str] = ()
    annotations: Mapping[str, Feature] = {}
    """Kinds of field of its own, whose columns come last. Only what is `around` gets those."""
    outputs: Sequence[str] = ()
    """The names of a model's outputs, where it has more than one."""
    learner_options: Mapping[str, Hashable] = {}
    """What its keys add to the arguments of a learner."""

    def __init__(self, settings: Any) -> None:
        self.target: str = settings.target

    def around(self, estimator: Any) -> Any:
        """The `Estimator` that learns for this task, given that of the stream's `model`."""
        return estimator

    @staticmethod
    def scoreboard(learners: Any) -> Any:
        """What keeps its `Metrics`, given the learner's own scoreboard."""
        return learners

    @abstractmethod
    def labels(self, raw: list[Any]) -> list[float]:
        """Each as the number that a model learns from, or a `RefusalError`."""

    def as_sent(self, label: float) -> Any:
        """One of `labels` in the user's terms."""
        return label

    @abstractmethod
    def predictions(self, forecast: Any) -> list[dict[str, Any]]:
        """The fields of `Predicted` for each row, from a forecast in NumPy arrays."""

    @abstractmethod
    def expected(self, forecast: Any) -> Float[np.ndarray, "n outputs"]:
        """The gist of each row's forecast, for input health: a number for each output."""

    @staticmethod
    @abstractmethod
    def measures(forecast: Any) -> Any:
        """For each row, the numbers that an explanation may add up to. In NumPy or in JAX."""

    def subjects(self, forecast: Any) -> Int[np.ndarray, " n"]:
        """Which of a row's `measures` is explained."""
        return self.measures(forecast).argmax(1)

    @abstractmethod
    def longest_prediction(self) -> dict[str, Any]:
        """No item of `predictions` is longer in JSON."""


def label_sources(old: Sequence[str], new: Sequence[str]) -> Int[np.ndarray, " outputs"]:
    """Where each class or action was, or -1. With none, there is one output."""
    places = {category(name): at for at, name in enumerate(old)} | {
        n: at for at, n in enumerate(old)
    }
    return np.array([places.get(name, places.get(category(name), -1)) for name in new] or [0])
