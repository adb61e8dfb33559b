"""An estimator that chooses, made of a copy of the stream's `model` for each action."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, final

import numpy as np

from processor.parts import Document, Estimator, label_sources, under
from processor.tasks.choice.decisions import ACTION, DRAW, PROPENSITY
from processor.tasks.numbers import NumberTask

if TYPE_CHECKING:
    from jax import Array

    from filters.choosing.chooser import Chooser
    from filters.prequential import Scoreboard

_ARRAYS = {
    "rewards.jolt": "rewards.typical_square",
    "rewards.least": "rewards.least",
    "rewards.mean": "rewards.mean",
    "rewards.most": "rewards.most",
    "rewards.noise": "rewards.noise",
    "rewards.rows": "rewards.rows",
    "rewards.weight_unit.ratio": "rewards.weight_unit.ratio",
    "rewards.weight_unit.squares": "rewards.weight_unit.squares",
    "rewards.weight_unit.weights": "rewards.weight_unit.weights",
}
_FORECAST_ARRAYS = {
    "choice.action": "action",
    "choice.expected": "expected",
    "choice.is_binding": "is_binding",
    "choice.is_informed": "is_informed",
    "choice.probabilities": "probabilities",
    "choice.propensity": "propensity",
}


@final
class ByAction(Estimator):
    def __init__(self, each: Estimator, names: Sequence[str], explore: float) -> None:
        self._each, self._names, self._actions, self._explore = each, names, len(names), explore
        self.signature = (type(each), each.signature, len(names), explore)
        self.arrays = _ARRAYS | under("models", each.arrays)
        self.forecast_arrays = _FORECAST_ARRAYS | under("forecasts", each.forecast_arrays)
        self.update, self.largest_input = each.update, each.largest_input
        self.spare, self.storage = each.spare, each.storage

    @cached_property
    def learner(self) -> "Chooser":
        from filters.choosing.chooser import Chooser

        return Chooser(self._each, self._actions, self._explore)

    @property
    def code(self) -> Hashable:
        return type(self._each), self._each.code, self._actions, self._explore

    @property
    def parameters(self) -> int:
        return self._each.parameters

    @cached_property
    def scoreboard(self) -> "Scoreboard":
        from filters.choosing.scores import ChoiceScoreboard

        return ChoiceScoreboard(self._actions)

    def forecast(self, state: Any, x: "Array", mask: "Array | None") -> Any:
        return self.learner.choose(state, x[:, :ACTION], x[:, ACTION], x[:, DRAW], mask)

    def as_labelled(self, state: Any, x: "Array", served: Any) -> Any:
        return self.learner.as_taken(state, served, x[:, ACTION], x[:, PROPENSITY])

    def corrected(self, y: "Array", old: "Array", now: Any, served: Any) -> tuple["Array", None]:
        from filters import corrections

        means = ((each.expected * served.taken).sum(1) for each in (served, now))
        return corrections.of_amounts(y, old, *means), None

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
        return self.learner.learn(state, x[:, :ACTION], y, mask, served, weights)

    def explainer(self, state: Any, players: int) -> Any:
        """The chosen action's model says why it expects what it does."""
        import jax.numpy as jnp

        def explain(x: "Array", owners: "Array", measure: Any) -> Any:
            own = self._each.explainer(self.learner.own(state.models, measure.chosen), players)
            base, effects = own(x[:ACTION], owners, measure._make([NumberTask.measures, 0]))
            is_tried = state.rewards.rows[measure.chosen] > 0
            return jnp.where(is_tried, base, state.rewards.mean), jnp.where(is_tried, effects, 0.0)

        return explain

    def most_explained(self, players: int) -> int:
        return self._each.most_explained(players)

    def effects(self, state: Any) -> list[tuple[str, float, float]]:
        copies = zip(self._names, self.learner.apart(state.models), strict=True)
        return [
            (f"{action}:{name}", size, uncertainty)
            for action, own in copies
            for name, size, uncertainty in self._each.effects(own)
        ]

    def usual_rows(self, state: Any) -> np.ndarray:
        copies = zip(state.rewards.rows, self.learner.apart(state.models), strict=True)
        tried = [self._each.usual_rows(own) for rows, own in copies if rows]
        return np.concatenate(tried or [np.empty((0, 0))])

    def carrier(self, old: Any) -> Callable[[Sequence[Any]], list[Any]]:
        import jax

        from filters.reshaping import carried

        each, picks = self._each, label_sources(old._names, self._names)
        carry_each, first = each.carrier(old._each), each.new_state()

        def carry(state: Any) -> Any:
            models = carry_each(old.learner.apart(state.models))
            for _ in range((picks < 0).sum()):
                models.append(each.set_apart(first, models))
            places = np.where(picks < 0, old._actions - 1 + np.cumsum(picks < 0), picks)
            stacked = self.learner.stacked([models[at] for at in places], shared_as_in=models[0])
            rewards = jax.tree.map(lambda a: carried(a, 0, picks) if a.ndim else a, state.rewards)
            return state._make([stacked, rewards])

        return lambda states: list(map(carry, states))

    def summarize(self, state: Any) -> Any:
        return self._each.merged(self.learner.each(self._each.summarize, state))

    def describe(self, summaries: Any, memories: Sequence[Any], brief: bool) -> Document:
        return self._each.describe(summaries, memories, brief)
