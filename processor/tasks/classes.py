"""Labels that name a class. A model learns the class's position, and forecasts probabilities."""

from contextlib import suppress
from typing import Annotated, Any, ClassVar, final

import numpy as np
import orjson
from jaxtyping import Float, Int
from pydantic import Field

from processor import keys
from processor.parts import Document, Explanation, Identifier, LogLoss, RowsSeen, Share, Task
from processor.refusals import Reason, RefusalError, quoted
from producers.values import category, number, spelling

# Any of these pairs takes the spellings of the others too.
USUAL_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"))


class ClassMetrics(Document):
    nll: LogLoss
    accuracy: Share | None = Field(title="accuracy")
    """The share of rows whose likeliest class was right."""
    brier: float | None = Field(title="Brier score")
    """The squared error of the probabilities."""


class BinaryMetrics(ClassMetrics):
    auc: Share | None = Field(None, title="area under the ROC curve")
    """The chance that a positive row got a higher probability than a negative one."""
    average_precision: Share | None = Field(None, title="average precision")
    """The mean precision at the positive rows' probabilities."""
    calibration_error: Share | None = Field(None, title="calibration error")
    """The mean gap between forecast and outcome, over ten equal groups of rows by forecast."""


class PredictedClass(Document):
    id: Identifier | None = None
    label: Identifier
    """The likeliest class."""
    probabilities: dict[str, Share]
    """The chance of each class."""
    rows_seen: RowsSeen = None
    explanation: Explanation | None = None


class ClassTask(Task):
    Metrics: ClassVar[type[Document]] = ClassMetrics
    Predicted = PredictedClass
    most_classes = 1000
    forecast_arrays: ClassVar = {
        "forecast.member_probabilities": "member_probabilities",
        "forecast.probabilities": "probabilities",
        "forecast.step": "step",
    }

    class Keys(keys.Keys):
        classes: Annotated[
            Annotated[tuple[keys.Label, ...], Field(min_length=2)] | None, keys.SHAPE
        ] = None
        """The possible labels, up to 1,000. Of two, the second is the positive one. Without it, a
        binary label is 0/1, -1/1 or false/true."""

    def __init__(self, settings: Keys) -> None:
        super().__init__(settings)
        self._declared = settings.classes or (0, 1)
        self.classes = tuple(map(spelling, self._declared))
        if len(self.classes) > ClassTask.most_classes:
            raise ValueError(f"`classes` may list at most {ClassTask.most_classes:,}")
        keys.refuse_repeats("classes", self.classes)
        self.learner_options = {"classes": len(self.classes)}
        self._positions = {category(name): position for position, name in enumerate(self.classes)}
        self._positions |= {name: position for position, name in enumerate(self.classes)}
        if self.classes in USUAL_PAIRS:
            self._positions = {name: at for pair in USUAL_PAIRS for at, name in enumerate(pair)}

    def shape(self) -> dict[str, Any]:
        return {"classes": self.classes}

    def labels(self, raw: list[Any]) -> list[float]:
        return list(map(self._position, raw))

    def as_sent(self, label: float) -> Any:
        return self._declared[int(label)]

    def predictions(self, forecast: Any) -> list[dict[str, Any]]:
        probabilities = np.asarray(forecast.probabilities)
        likeliest = (self._declared[best] for best in probabilities.argmax(1).tolist())
        return [
            {"label": label, "probabilities": dict(zip(self.classes, row, strict=True))}
            for label, row in zip(likeliest, probabilities.tolist(), strict=True)
        ]

    def expected(self, forecast: Any) -> Float[np.ndarray, "n outputs"]:
        return forecast.probabilities[:, -(len(self.outputs) or 1) :]

    @staticmethod
    def measures(forecast: Any) -> Any:
        """Each class's log-odds against all the others."""
        p = forecast.probabilities
        return p.__array_namespace__().log(p / (1 - p))

    def subjects(self, forecast: Any) -> Int[np.ndarray, " n"]:
        likeliest = forecast.probabilities.argmax(1)
        return likeliest if self.outputs else np.ones_like(likeliest)

    def longest_prediction(self) -> dict[str, Any]:
        longest = max(self.classes, key=lambda name: len(orjson.dumps(name)))
        return {"label": longest, "probabilities": dict.fromkeys(self.classes, self.longest_float)}

    def _position(self, raw: Any) -> int:
        positions = self._positions
        if isinstance(raw, str | int | float):
            if (name := spelling(raw)) in positions or (name := category(name)) in positions:
                return positions[name]
            if isinstance(raw, str) and name not in ("true", "false"):
                with suppress(ValueError, KeyError):
                    return positions[spelling(number(raw))]
        classes = quoted(list(self._declared))
        detail = f"{self.target!r} is {quoted(raw)}, which is none of the classes {classes}"
        raise RefusalError(Reason.INVALID_LABEL, detail)


@final
class Binary(ClassTask):
    Metrics = BinaryMetrics
    most_classes = 2
    example_labels = (0, 1)

    def __init__(self, settings: ClassTask.Keys) -> None:
        super().__init__(settings)
        if len(self.classes) != 2:
            raise ValueError('a binary stream has two `classes`; for more, use task = "multiclass"')

    @staticmethod
    def scoreboard(learners: Any) -> Any:
        from filters.ranking import BinaryScoreboard

        return BinaryScoreboard(learners)


@final
class Multiclass(ClassTask):
    example_keys: ClassVar = {"classes": ["low", "middle", "high"]}
    example_labels = ("low", "high")
    arrays: ClassVar = {"dormant_classes": "classes"}

    def __init__(self, settings: ClassTask.Keys) -> None:
        if not settings.classes:
            raise ValueError(
                'a multiclass stream needs `classes`, such as ["red", "green", "blue"]'
            )
        super().__init__(settings)
        self.outputs = self.classes
