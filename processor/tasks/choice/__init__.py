"""Labels that are the reward for an action. The maths is in `filters.choosing`.

`decisions` reads which action a row had, and `by_action` gives each action a copy of the estimator.
"""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, final

import numpy as np
import orjson
from jaxtyping import Float, Int
from pydantic import Field

from processor import keys
from processor.parts import (
    Document,
    Estimator,
    Explanation,
    Identifier,
    RowsSeen,
    Share,
    scaler_arrays,
)
from processor.tasks.choice.by_action import ByAction
from processor.tasks.choice.decisions import Decisions
from processor.tasks.numbers import NumberTask
from producers.values import category, spelling


class ChoiceMetrics(Document):
    reward: float | None = Field(title="mean reward of the actions taken")
    value: float | None = Field(title="mean reward of its own picks")
    """An estimate of what the model's own picks earn, even where others made the picks."""
    value_error: float | None = Field(title="standard error of that")
    """The standard error of `value`."""
    rmse: float | None = Field(title="root mean squared error")
    """In a choice, it is that of the expected reward."""


class PredictedChoice(Document):
    id: Identifier | None = None
    action: Identifier
    """The pick of a choice."""
    propensity: Share
    """The chance with which it was picked."""
    probabilities: dict[str, Share]
    """In a choice, that of each action."""
    expected: dict[str, float]
    """The expected reward of each action."""
    rows_seen: RowsSeen = None
    explanation: Explanation | None = None


@final
class Choice(NumberTask):
    Metrics, Predicted = ChoiceMetrics, PredictedChoice
    most_actions = 100
    is_gaussian = True
    example_keys: ClassVar = {"actions": ["left", "right"]}
    example_labels = (0, 1)
    example_annotations: ClassVar = {"action": "left"}
    # These are of one action's filter.
    arrays = scaler_arrays("label_scaler", "scaler") | {"squared_error": "error"}
    forecast_arrays: ClassVar = {
        "forecast.leverage": "leverage",
        "forecast.mean": "mean",
        "forecast.member_mean": "member_mean",
        "forecast.std": "std",
        "forecast.step": "step",
    }

    class Keys(keys.Keys):
        actions: Annotated[tuple[keys.Label, ...], keys.SHAPE] = ()
        """What a choice picks from: 2 to 100 names or numbers."""
        explore: Annotated[keys.NonNegative, Field(le=1)] = 0.02
        """The share of picks that is spread evenly over the actions."""
        action_field: keys.FieldName = "action"
        """The field that says which action earned a reward."""
        propensity_field: keys.FieldName = "propensity"
        """The field for the chance with which that action was picked."""

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        self._declared, self._explore = settings.actions, settings.explore
        self.actions = self.outputs = tuple(map(spelling, self._declared))
        if not 2 <= len(self.actions) <= self.most_actions:
            raise ValueError(
                f'a choice needs from 2 to {self.most_actions} `actions`, such as ["a", "b"]'
            )
        keys.refuse_repeats("actions", map(category, self.actions))
        for fault in _clashes(settings):
            raise ValueError(fault)
        self.annotations = {"decision": Decisions(settings, self.actions)}

    def shape(self) -> dict[str, Any]:
        return {"actions": self.actions}

    def around(self, estimator: Estimator) -> Estimator:
        return ByAction(estimator, self.actions, self._explore)

    def predictions(self, forecast: Any) -> list[dict[str, Any]]:
        columns = forecast.action, forecast.propensity, forecast.probabilities, forecast.expected
        return [
            {
                "action": self._declared[int(action)],
                "propensity": propensity,
                "probabilities": dict(zip(self.actions, probabilities, strict=True)),
                "expected": dict(zip(self.actions, expected, strict=True)),
            }
            for action, propensity, probabilities, expected in zip(
                *(column.tolist() for column in columns), strict=True
            )
        ]

    def expected(self, forecast: Any) -> Float[np.ndarray, "n actions"]:
        return forecast.expected

    @staticmethod
    def measures(forecast: Any) -> Any:
        return forecast.expected

    def subjects(self, forecast: Any) -> Int[np.ndarray, " n"]:
        return np.nan_to_num(forecast.action).astype(int)

    def longest_prediction(self) -> dict[str, Any]:
        by_action = dict.fromkeys(self.actions, self.longest_float)
        return {
            "action": max(self.actions, key=lambda name: len(orjson.dumps(name))),
            "propensity": self.longest_float,
            "probabilities": by_action,
            "expected": by_action,
        }


def _clashes(settings: Any) -> Iterator[str]:
    taken = dict.fromkeys(settings.fields, "a feature") | {settings.target: "the target"}
    taken |= dict.fromkeys(settings.key_fields, "the `key_field`")
    taken[settings.id_field] = "the `id_field`"
    for key in ("action_field", "propensity_field"):
        if (field := getattr(settings, key)) in taken:
            yield f"the `{key}` {field!r} cannot also be {taken[field]}"
        taken[field] = f"the `{key}`"
