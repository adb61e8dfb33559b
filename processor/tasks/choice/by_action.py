"""An estimator that chooses, made of a copy of the stream's `model` for each action."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, final

from processor.parts import Document, Estimator, under
from processor.tasks.choice.decisions import ACTION, DRAW, PROPENSITY
from processor.tasks.numbers import NumberTask

if TYPE_CHECKING:
    from jax import Array

    from filters.choosing.chooser import Chooser
    from filters.prequential import Scoreboard

_ARRAYS = {
    "rewards.jolt": "rewards.jolt",
    "rewards.least": "rewards.least",
    "rewards.mean": "rewards.mean",
    "rewards.most": "rewards.most",
    "rewards.noise": "rewards.noise",
    "rewards.rows": "rewards.rows",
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
    def __init__(self, each: Estimator, actions: int, explore: float) -> None:
        self._each, self._actions, self._explore = each, actions, explore
        self.signature = (type(each), each.signature, actions, explore)
        self.arrays = _ARRAYS | under("models", each.arrays)
        self.forecast_arrays = _FORECAST_ARRAYS | under("forecasts", each.forecast_arrays)
        self.update, self.largest_input = each.update, each.largest_input
        self.row_counts, self.growing = each.row_counts, each.growing
        self.journal_rows = each.journal_rows

    @cached_property
    def learner(self) -> "Chooser":
        from filters.choosing.chooser import Chooser

        return Chooser(self._each, self._actions, self._explore)

    @property
    def growth_bytes(self) -> int:
        return self._each.growth_bytes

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

    def learn(self, state: Any, x: "Array", y: "Array", mask: "Array", served: Any) -> Any:
        return self.learner.learn(state, x[:, :ACTION], y, mask, served)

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

    def summarize(self, state: Any) -> Any:
        return self._each.merged(self.learner.each(self._each.summarize, state))

    def describe(self, summaries: Any, memories: Sequence[Any], brief: bool) -> Document:
        return self._each.describe(summaries, [memory[:-1] for memory in memories], brief)
