"""Sparse effects, dense filters and their blend, learned by `filters.auto.AutoLearner`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, final

import numpy as np
from pydantic import Field

from processor.documents import Each
from processor.estimators import auto_arrays
from processor.estimators.auto_storage import AutoStorage
from processor.parts import OUTLOOK, Document, Estimator, Feature, Task, label_sources

if TYPE_CHECKING:
    from jax import Array

    from filters.auto import AutoLearner
    from filters.auto.reshaping import Layout
    from filters.prequential import Scoreboard
    from processor.estimators.auto_series import WithOutlook


# The numbers of columns that models are compiled for. A row is filled up to the next.
_ROOMS = (8, 16, 24, 32, 48, 64, 96, 128, *range(160, 513, 32))


def _spare(columns: int, others: int = 0) -> int:
    return next((room - columns for room in _ROOMS if columns <= room <= _ROOMS[-1] - others), 0)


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
    arrays, forecast_arrays = auto_arrays.STATE, auto_arrays.FORECAST
    shared = ("cells", "memory")

    class Posterior(Document):
        parameters: int = Field(ge=0, lt=2**53)
        """Under `auto`, the sparse effects that are in use."""
        names: None
        mean: None
        std: None
        weights: None
        mean_std: None
        q: None
        noise_variance: float | None
        effects: list[Effect]
        """Under `auto`, the strongest effects of fields and their combinations, in order."""
        members: dict[str, float | None]
        """Under `auto`, each expert's weight in the blend."""

    def __init__(self, settings: Any, task: Task, features: dict[str, Feature]) -> None:
        if task.learner_options.get("noise_variance", "auto") != "auto":
            raise ValueError('`noise_variance` needs model = "filter"')
        widths = defaultdict(int, {name: kind.width for name, kind in features.items()})
        kind_of_label = "count" if task.least == 0 else "regression"
        # Without ids, their spare columns follow the numbers. Without either, there are none.
        last = next((kind for kind in ("id", "history", "number") if kind in features), None)
        # A number costs six terms, which a row of ids or text alone should not pay for.
        more_numbers = widths["number"] and _spare(widths["number"], widths["history"])
        self._spare = more_numbers, (more_ids := _spare(widths["id"]) if last else 0)
        self.spare = Counter({"number": more_numbers}) + Counter({last or "": more_ids})
        self._options: dict[str, Any] = {
            "task": settings.task if task.classes else kind_of_label,
            "classes": len(task.classes),
            "numbers": widths["number"] + more_numbers + widths["history"],
            "scaled": widths["history"],
            "categories": widths["id"] + more_ids,
            "series": bool(widths["series"]),
            "time": bool(widths["time"]),
            "tokens": widths["text"],
        }
        self._task_name, self._actions = settings.task, task.actions
        self._names = [
            name or ""
            for kind, feature in features.items()
            if kind not in ("time", OUTLOOK)
            for name in (*dict.fromkeys(feature.names(None)), *[None] * self.spare.get(kind, 0))
        ]
        numbers, history, ids = (
            features[kind].names(None) if kind in features else ()
            for kind in ("number", "history", "id")
        )
        self._numbers = [*numbers, *[None] * more_numbers, *history]
        self._ids = [*ids, *[None] * more_ids]
        self._classes = task.classes if task.outputs else ()
        self._effect = lru_cache(maxsize=4096)(self._name_effect)
        self._is_keyed = settings.has_keys
        outlook: Any = features.get(OUTLOOK)
        self._outlook = outlook and (bool(outlook.period), len(outlook.levels_asked))
        self._code = settings.task, settings.has_keys, *self._options.items(), self._outlook
        self.signature = self._code, self._spare
        # A few seconds of replay. A row's cost grows with its width and with the outputs.
        journal_rows = 2_000_000 // (100 + sum(widths.values())) // (len(task.outputs) or 1)
        self.storage = AutoStorage(lambda: self.layout, settings.has_keys, journal_rows)

    @property
    def code(self) -> Hashable:
        return self._code

    def new_state(self) -> Any:
        wiring, places = self.layout.wired
        return super().new_state()._replace(wiring=wiring, places=places)

    @cached_property
    def layout(self) -> "Layout":
        from filters.auto.reshaping import Layout

        return Layout.of(self.learner.model, self._numbers, self._ids)

    @cached_property
    def learner(self) -> "AutoLearner":
        from filters.auto import SMALL, AutoLearner

        return AutoLearner(**self._options, tuning=SMALL if self._is_keyed else None)

    @cached_property
    def _with_outlook(self) -> "WithOutlook | None":
        from processor.estimators.auto_series import WithOutlook

        return self._outlook and WithOutlook(self.learner, *self._outlook)

    @property
    def parameters(self) -> int:
        return 1024 + self.learner.width - sum(self._spare)

    @cached_property
    def scoreboard(self) -> "Scoreboard":
        from filters import Learner

        return Learner(self._task_name, 1, classes=self._options["classes"] or 2).scoreboard

    def forecast(self, state: Any, x: "Array", mask: "Array | None") -> Any:
        return (self._with_outlook or self.learner).forecast(state, x, mask)

    def quantiles(self, x: "Array", forecast: Any) -> "Array | None":
        series = self._with_outlook
        return series.published_quantiles(x, forecast) if series and series.quantiles else None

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
        if self._with_outlook:
            return self._with_outlook.learn(state, x, y, mask, served, weights)
        return self.learner.learn(state, x, y, mask, served, weights, corrections)

    def explainer(self, state: Any, players: int) -> Any:
        return (self._with_outlook or self.learner).explainer(state, players)

    def most_explained(self, players: int) -> int:
        forecasts = 6 * self.storage.journal_rows  # which take about as long as learning those rows
        return forecasts // (self.learner.walks(players) * (1 + players))

    def first_state(self, copy: "Array") -> Any:
        """The keys in the tables depend on the epoch, so copies that start far apart share none."""
        start = copy * (2**32 // len(self._actions))
        return self.learner.init()._replace(step=start, epoch=start)

    def appraise(self, state: Any, x: "Array", mask: "Array | None") -> tuple[Any, "Array"]:
        return self.learner.appraise(state, x, mask)

    def merged(self, summaries: Any) -> Any:
        import jax.numpy as jnp

        from filters.loops import largest

        summary, cells = summaries
        fields, size, uncertainty = summary.effects
        actions = np.broadcast_to(np.arange(float(len(size)))[:, None, None], (*size.shape, 1))
        fields = jnp.concatenate([fields, actions], axis=2).reshape(size.size, -1)
        best = largest(jnp.nan_to_num(size.ravel(), nan=-1.0), size.shape[1])
        effects = summary.effects._make(
            [fields[best], size.ravel()[best], uncertainty.ravel()[best]]
        )
        return summary._make([effects, *(part.mean(0) for part in summary[1:])]), cells[0]

    def summarize(self, state: Any) -> Any:
        return self.learner.summary(state), state.cells.filled

    def describe(self, summaries: Any, memories: Sequence[Any], brief: bool) -> Document:
        summary, cells = summaries
        numbered, size, uncertainty = summary.effects
        # As bytes, which are quick to look up.
        packed = np.ascontiguousarray(numbered, np.int32)
        by_report = packed.view(f"V{4 * packed.shape[2]}")[..., 0].tolist()
        effects = Each(
            [
                [
                    {"name": name, "fields": fields, "size": its_size, "uncertainty": its_error}
                    for (name, fields), its_size, its_error in zip(
                        map(self._effect, named), *rest, strict=True
                    )
                    if its_size >= 0
                ]
                for named, *rest in zip(by_report, size.tolist(), uncertainty.tolist(), strict=True)
            ]
        )
        fields: dict[str, Any] = dict.fromkeys(self.Posterior.model_fields) | {
            "parameters": cells.astype(int),
            "noise_variance": summary.noise_variance,
            "effects": effects,
            "members": dict(zip(self.learner.member_names, summary.members.T, strict=True)),
        }
        if self._with_outlook and self._with_outlook.has_period:  # where the members rest
            fields |= {"noise_variance": None, "effects": [], "members": {}}
        return self.Posterior.model_construct(**fields)

    def effects(self, state: Any) -> list[tuple[str, float, float]]:
        names = self.learner.field_names(self._names)
        found = zip(*(part.tolist() for part in self._all_effects(state)), strict=True)
        return [
            (" × ".join(names[int(at)] for at in fields if at >= 0), size, uncertainty)
            for fields, size, uncertainty in found
            if size > 0
        ]

    @cached_property
    def _all_effects(self) -> Any:
        import jax

        return jax.jit(self.learner.effects)

    def usual_forecast(self, state: Any) -> float | None:
        served = np.asarray(state.sample.rows)[:-1][: int(state.sample.seen), 0]
        return float(served.mean()) if len(served) and self.learner.model.outputs == 1 else None

    def usual_rows(self, state: Any) -> np.ndarray:
        return np.asarray(state.sample.as_given)[:-1][: int(state.sample.seen)]

    def carrier(self, old: Any) -> Callable[[Sequence[Any]], list[Any]]:
        from filters.auto.reshaping import Reshaping

        outputs = label_sources(old._classes, self._classes)
        reshaping = Reshaping(old.layout, self.layout, outputs)

        def carry(states: Sequence[Any]) -> list[Any]:
            tables = reshaping.tables(states[0])
            return [reshaping(state, tables) for state in states]

        return carry

    def set_apart(self, state: Any, others: Sequence[Any]) -> Any:
        """Its keys start in the middle of the widest gap between those of the others."""
        epochs = np.sort([other.epoch % 2**32 for other in others])
        gaps = np.diff(epochs, append=epochs[0] + 2**32)
        start = np.asarray((epochs[gaps.argmax()] + gaps.max() // 2) % 2**32)
        return state._replace(step=start, epoch=start)

    def _name_effect(self, packed: bytes) -> tuple[str, tuple[str, ...]]:
        numbers, names = (
            np.frombuffer(packed, np.int32).tolist(),
            self.learner.field_names(self._names),
        )
        owner = f"{self._actions[numbers.pop()]}:" if self._actions else ""
        fields = tuple(names[at] for at in numbers if at >= 0)
        return owner + " × ".join(fields), fields
