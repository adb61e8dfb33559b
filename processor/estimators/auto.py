"""Sparse effects, dense filters and their blend, learned by `filters.auto.AutoLearner`."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, final

import numpy as np
from pydantic import Field

from processor.documents import Each
from processor.estimators import auto_arrays
from processor.parts import Document, Estimator, Feature, Task

if TYPE_CHECKING:
    from jax import Array

    from filters.auto import AutoLearner
    from filters.prequential import Scoreboard


class Effect(Document):
    """All that some fields add to the forecast, in the label's units or in log-odds."""

    name: str
    fields: list[str]
    size: float | None
    """Its standard deviation over recent rows."""
    uncertainty: float | None


@final
class Auto(Estimator):
    update = "r-vga"
    row_counts = (1, 64, 1024)  # Each is slow to compile, and padding costs little.
    arrays, forecast_arrays, growing = auto_arrays.STATE, auto_arrays.FORECAST, auto_arrays.GROWING
    shared = ("cells", "memory")

    class Posterior(Document):
        parameters: int = Field(ge=0, lt=2**53)
        """The cells of sparse effects that are in use."""
        names: None
        mean: None
        std: None
        weights: None
        mean_std: None
        q: None
        noise_variance: float | None
        effects: list[Effect]
        """The strongest, in order."""
        members: dict[str, float | None]
        """Each one's weight in the blend."""

    def __init__(self, settings: Any, task: Task, features: dict[str, Feature]) -> None:
        if task.learner_options.get("noise_variance", "auto") != "auto":
            raise ValueError('`noise_variance` needs model = "filter"')
        widths = defaultdict(int, {name: kind.width for name, kind in features.items()})
        kind_of_label = "count" if task.least == 0 else "regression"
        self._options: dict[str, Any] = {
            "task": "multiclass" if task.classes else kind_of_label,
            "classes": len(task.classes),
            "numbers": widths["number"],
            "categories": widths["id"],
            "series": bool(widths["series"]),
            "time": bool(widths["time"]),
            "tokens": widths["text"],
        }
        self._task_name, self._actions = settings.task, task.actions
        self._names = [
            name or ""
            for kind, feature in features.items()
            if kind != "time"
            for name in dict.fromkeys(feature.names(None))
        ]
        self._is_one_of_many = settings.has_keys
        self.signature = (settings.task, settings.has_keys, *self._options.items())
        # A few seconds of replay. A row's cost grows with its width and with the outputs.
        self.journal_rows = 2_000_000 // (100 + sum(widths.values())) // (len(task.outputs) or 1)

    @cached_property
    def learner(self) -> "AutoLearner":
        from filters.auto import SMALL, AutoLearner

        return AutoLearner(**self._options, tuning=SMALL if self._is_one_of_many else None)

    @property
    def growth_bytes(self) -> int:
        return self.learner.tuning.most_table_bytes * (1 + self._options["series"])

    @property
    def parameters(self) -> int:
        return 1024 + self.learner.width

    @cached_property
    def scoreboard(self) -> "Scoreboard":
        from filters import Learner

        return Learner(self._task_name, 1, classes=self._options["classes"] or 2).scoreboard

    def forecast(self, state: Any, x: "Array", mask: "Array | None") -> Any:
        return self.learner.forecast(state, x, mask)

    def learn(self, state: Any, x: "Array", y: "Array", mask: "Array", served: Any) -> Any:
        return self.learner.learn(state, x, y, mask, served)

    def explainer(self, state: Any, players: int) -> Any:
        return self.learner.explainer(state, players)

    def most_explained(self, players: int) -> int:
        forecasts = 6 * self.journal_rows  # which take about as long as learning those rows
        return forecasts // (self.learner.walks(players) * (1 + players))

    def first_state(self, copy: "Array") -> Any:
        """The keys in the tables depend on the epoch, so copies that start far apart share none."""
        start = copy * (2**32 // len(self._actions))
        return self.learner.init()._replace(step=start, epoch=start)

    def appraise(self, state: Any, x: "Array", mask: "Array | None") -> tuple[Any, "Array"]:
        return self.learner.appraise(state, x, mask)

    def merged(self, summaries: Any) -> Any:
        from filters.auto.loops import largest

        summary, cells = summaries
        which, size, _ = effects = summary.effects
        firsts = np.arange(len(which))[:, None] * len(self._effects) / len(which)
        best = largest(size.ravel(), size.shape[1])
        effects = effects._make(part.ravel()[best] for part in (which + firsts, *effects[1:]))
        return summary._make([effects, *(part.mean(0) for part in summary[1:])]), cells[0]

    def summarize(self, state: Any) -> Any:
        return self.learner.summary(state), state.cells.filled

    def describe(self, summaries: Any, memories: Sequence[Any], brief: bool) -> Document:
        summary, cells = summaries
        index, size, uncertainty = summary.effects
        effects = [
            Effect.model_construct(
                name=Each([self._effects[at][0] for at in chosen]),
                fields=Each([self._effects[at][1] for at in chosen]),
                size=size[:, rank],
                uncertainty=uncertainty[:, rank],
            )
            for rank, chosen in enumerate(index.astype(int).T.tolist())
        ]
        fields: dict[str, Any] = dict.fromkeys(self.Posterior.model_fields) | {
            "parameters": cells.astype(int),
            "noise_variance": summary.noise_variance,
            "effects": effects,
            "members": dict(zip(self.learner.member_names, summary.members.T, strict=True)),
        }
        return self.Posterior.model_construct(**fields)

    @cached_property
    def _effects(self) -> list[tuple[str, tuple[str, ...]]]:
        effects = self.learner.effect_names(self._names)
        owners = [f"{action}:" for action in self._actions] or [""]
        return [(owner + " × ".join(fields), fields) for owner in owners for fields in effects]
