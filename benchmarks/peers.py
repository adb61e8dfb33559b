"""River and Vowpal Wabbit at their defaults, behind River's online scaler."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, final

from river import forest, linear_model, neighbors, preprocessing, tree
from vowpalwabbit import Workspace

from producers.tables import Table
from producers.tables.table import rows

Features = dict[str, float]
_SMALLEST_PROBABILITY = 1e-6


class Example(NamedTuple):
    numbers: Features
    # One-hot categories, which serve the peers better unscaled.
    flags: Features
    y: float


@final
class Wabbit:
    """Vowpal Wabbit with River's interface. Classes are 0, 1, and so on."""

    def __init__(self, classes: int) -> None:
        options = {0: "", 2: "--loss_function logistic --link logistic"}.get(
            classes, f"--loss_function logistic --oaa {classes} --probabilities"
        )
        self._classes, self._model = classes, Workspace(options, quiet=True)
        self._numbers: dict[str, int] = {}

    def learn_one(self, x: Features, y: float) -> None:
        label = {0: y, 2: 2 * y - 1}.get(self._classes, y + 1)
        self._model.learn(f"{label} {self._line(x)}")

    def predict_one(self, x: Features) -> Any:
        return self._model.predict(self._line(x))

    def predict_proba_one(self, x: Features) -> dict[int, float]:
        answer = self.predict_one(x)
        return dict(enumerate([1 - answer, answer] if self._classes == 2 else answer))

    def _line(self, x: Features) -> str:
        # A column's name may hold characters that mean something to Vowpal Wabbit.
        numbers = (self._numbers.setdefault(name, len(self._numbers)) for name in x)
        return "| " + " ".join(f"f{n}:{v}" for n, v in zip(numbers, x.values(), strict=True))


def _river_linear(classes: int) -> Any:
    models = {0: linear_model.LinearRegression, 2: linear_model.LogisticRegression}
    return models.get(classes, linear_model.SoftmaxRegression)()


def _nearest_neighbours(classes: int) -> Any:
    # The exact search over recent rows follows drift far better than the default approximate one.
    model = neighbors.KNNClassifier if classes else neighbors.KNNRegressor
    return model(engine=neighbors.LazySearch())


def _either(regressor: Any, classifier: Any, **options: Any) -> Callable[[int], Any]:
    return lambda classes: (classifier if classes else regressor)(**options)


# Each takes the number of classes, which is 0 for regression.
LINEAR_PEERS: dict[str, Callable[[int], Any]] = {"River linear": _river_linear, "VW": Wabbit}
PEERS = LINEAR_PEERS | {
    "River tree": _either(
        tree.HoeffdingAdaptiveTreeRegressor, tree.HoeffdingAdaptiveTreeClassifier, seed=0
    ),
    "River forest": _either(forest.ARFRegressor, forest.ARFClassifier, n_models=10, seed=0),
    "River kNN": _nearest_neighbours,
}


def prequential_loss(peer: str, stream: Iterable[Example], classes: int, delay: int = 0) -> float:
    """Mean log loss or absolute error. Row i is predicted, then row i - delay is learned."""
    model, scaler = PEERS[peer](classes), preprocessing.StandardScaler()
    waiting: deque[Example] = deque()
    losses = []
    for row in stream:
        losses.append(_loss(model, scaler.transform_one(row.numbers) | row.flags, row.y, classes))
        waiting.append(row)
        if len(waiting) > delay:
            due = waiting.popleft()
            scaler.learn_one(due.numbers)
            model.learn_one(scaler.transform_one(due.numbers) | due.flags, due.y)
    return statistics.fmean(losses)


def _loss(model: Any, x: Features, y: float, classes: int) -> float:
    if not classes:
        return abs(y - (model.predict_one(x) or 0.0))
    probabilities = model.predict_proba_one(x)
    probability = probabilities.get(y, 0.0) if any(probabilities.values()) else 1 / classes
    return -math.log(max(probability, _SMALLEST_PROBABILITY))


def examples(table: Table, classes: Sequence[Any]) -> Iterator[Example]:
    """The labelled rows as the peers take them. A gap is left out."""
    for row in rows(table):
        if row.label is None:
            continue
        example = Example({}, {}, classes.index(row.label) if classes else row.label)
        for column, value in zip(table.features, row.features, strict=True):
            if isinstance(value, str):
                example.flags[f"{column.name}={value}"] = 1.0
            elif value is not None:
                example.numbers[column.name] = float(value)
        yield example
