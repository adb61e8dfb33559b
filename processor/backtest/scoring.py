"""Test-then-train, whatever the rows come from: the engine's own scores, pooled over its models.

A `Scorer` stops the engine at checkpoints and after a warm-up. Its subclasses feed it, from a table
or from a topic.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from processor.backtest.findings import Findings
from processor.engine import Engine
from processor.learning.blueprint import Blueprint
from processor.learning.calibration import means
from processor.learning.model import Model
from processor.messages.schemas import Thresholds
from producers.errors import DriftlineError

NEVER = 2**40  # as `report_every`, since no reports are needed

Averages = dict[str, float | None]
Advance = Callable[[int], None]


@dataclass(frozen=True)
class PooledScores:
    """Of all a stream's models. As in a report, each part holds `recent` and `total`."""

    rows: int  # learned, after any warm-up
    weight: float  # of those that were scored, which the first guesses at a label's size are not
    metrics: dict[str, Averages]
    baseline: dict[str, Averages]
    baseline_name: str


class FirstRows(NamedTuple):
    """The scores of the first rows, and the `warm_up` that would leave them all out."""

    warm_up: int
    scores: PooledScores


class Source(NamedTuple):
    """What was read. The `omissions` account for every row that was not scored."""

    name: str
    features: list[str]
    key: str | None  # what chooses a row's model, in words
    rows: int
    rows_without_target: int
    refused: int  # messages
    omissions: list[str]
    has_late_labels: bool = False


@dataclass(frozen=True)
class Evaluation:
    """`history` has the scores at each checkpoint, and at the end."""

    source: Source
    keys: dict[str, Any]  # the settings with which a live stream gets these scores
    classes: tuple[Any, ...]
    delay: int
    warm_up: int
    models: list[Model]
    history: list[PooledScores]
    first_rows: FirstRows | None
    findings: Findings

    @property
    def target(self) -> str:
        return self.models[0].settings.target

    @property
    def scores(self) -> PooledScores:
        return self.history[-1]

    @property
    def rows_unscored(self) -> int | None:
        """Those that were predicted before the label's size was known. Weights hide their count."""
        if self.models[0].settings.weight_field:
            return None
        return self.scores.rows - round(self.scores.weight)

    @property
    def loss(self) -> str:
        """The name of the metric by which model and baseline are compared."""
        return self.models[0].blueprint.program.scoreboard.loss

    @property
    def thresholds(self) -> dict[str, list[float]] | None:
        """As in a report, for all the models together."""
        program = self.models[0].blueprint.program
        all_totals = (program.tree(model.state).totals for model in self.models)
        table = program.scoreboard.pooled_thresholds(all_totals)
        if table is None or math.isnan(table[0, 0]):
            return None
        return dict(zip(Thresholds.model_fields, table.tolist(), strict=True))

    @property
    def quantiles(self) -> dict[str, Averages] | None:
        """Each level's `total` as in a report, for all the models together."""
        program = self.models[0].blueprint.program
        if not program.calibration:
            return None
        states: list[Any] = [program.tree(model.state).quantiles for model in self.models]
        sums = {n: np.sum([s.sums[n] for s in states], axis=0) for n in program.calibration.names}
        sums = {name: each for name, each in sums.items() if each[-1, -1] > 0}
        return {n: {score: float(w[-1]) for score, w in means(s).items()} for n, s in sums.items()}

    @property
    def titles(self) -> dict[str, str]:
        fields = self.models[0].blueprint.parts.task.Metrics.model_fields
        return {name: field.title or name for name, field in fields.items()}


@dataclass(eq=False)
class Scorer(ABC):
    """Runs once. `length` counts what is to be fed, and the first `warm_up` of it is not scored.

    The `engine` may have other settings than the `live` stream, which has the `keys`.
    """

    engine: Engine
    stream: str
    live: Blueprint
    keys: dict[str, Any]
    classes: tuple[Any, ...]
    length: int
    delay: int
    warm_up: int
    findings: Findings

    most_first_rows = 100

    def __post_init__(self) -> None:
        self._unscored: dict[str | None, int] = {}  # by key
        self.engine.warm_up()

    def run(
        self, checkpoints: Collection[int] = (), advance: Advance = lambda count: None
    ) -> Evaluation:
        """`checkpoints` are counts of what has been fed. `advance` is told of each step."""
        history, start = [], None
        lag = min(self.delay, self.length)
        # Those that are answered before any label has come are among the first rows.
        first_rows = lag + min(self.most_first_rows, self.length // 10)
        warm = self.warm_up and self.warm_up + lag  # when the warm-up's last label has come
        is_warm = not warm
        for done in self._steps(lag, {*checkpoints, warm, first_rows + lag}, advance):
            self.engine.forget_changes()
            if done == warm:
                self._restart_scores()
                is_warm = True
            elif done > warm and done in checkpoints:
                history.append(self._scores())
            if done == first_rows + lag and done > warm:
                start = FirstRows(first_rows, self._scores())
        models = [m.under(self.live, ("key_field",)) for m in self.engine.models(self.stream)]
        history.append(pool(models, self._unscored))
        if not (history[-1].rows and is_warm):
            what = "no row after the warm-up" if self.warm_up else "no row"
            raise DriftlineError(self._failure(f"{what} could be learned"))
        if self.findings.policy_unknown:
            history = list(map(_without_value, history))
        setting = self.keys, self.classes, self.delay, self.warm_up
        return Evaluation(self._source(), *setting, models, history, start, self.findings)

    def evenly_spaced(self) -> set[int]:
        """Checkpoints for a plot."""
        points = self._points()
        return {self.length * point // points for point in range(1, points)}

    def _points(self) -> int:
        """Taking the scores costs time for every key."""
        return 10 if self.live.settings.has_keys else 200

    @abstractmethod
    def _steps(self, lag: int, stops: set[int], advance: Advance) -> Iterator[int]:
        """Feeds the engine, and says how far it has come: at each of the `stops`, at least."""

    @abstractmethod
    def _source(self) -> Source: ...

    @abstractmethod
    def _failure(self, what: str) -> str:
        """With its place and its cause."""

    def _scores(self) -> PooledScores:
        return pool(self.engine.models(self.stream), self._unscored)

    def _restart_scores(self) -> None:
        for model in list(self.engine.models(self.stream)):
            self._unscored[model.key] = model.summary()["rows_seen"]
            self.engine.put(self.stream, model.without_scores())


def _without_value(scores: PooledScores) -> PooledScores:
    """What other picks would have earned rests on propensities."""
    unknown: Averages = {"value": None, "value_error": None}
    metrics, baseline = (
        {span: averages | unknown for span, averages in part.items()}
        for part in (scores.metrics, scores.baseline)
    )
    return replace(scores, metrics=metrics, baseline=baseline)


class _Weights(NamedTuple):
    """Of a model's rows. A choice counts a reward also where its forecast was only a guess."""

    counted: float
    scored: float

    @classmethod
    def of(cls, totals: Any) -> "_Weights":
        counted, guessed = float(totals.weights[-1]), getattr(totals, "unscored", None)
        return cls(counted, counted - (0 if guessed is None else float(guessed[-1])))


def pool(models: Iterable[Model], unscored: Mapping[str | None, int]) -> PooledScores:
    """Every scored row counts by its weight, whichever model it went to."""
    models = list(models)
    summaries = [model.summary() for model in models]
    rows = sum(summary["rows_seen"] - unscored.get(summary["key"], 0) for summary in summaries)
    all_totals: list[Any] = [model.blueprint.program.tree(model.state).totals for model in models]
    weights = [_Weights.of(totals) for totals in all_totals]
    scoring = list(itertools.compress(summaries, (each.scored for each in weights)))
    names = {summary["baseline"]["name"] for summary in scoring or summaries}

    def spans(part: str) -> dict[str, Averages]:
        return {
            span: _pool_metrics([summary[part][span] for summary in summaries], weights)
            for span in ("recent", "total")
        }

    name = names.pop() if len(names) == 1 else "best per key"
    weight = sum(each.scored for each in weights)
    scores = PooledScores(rows, weight, spans("metrics"), spans("baseline"), name)
    if len(models) > 1:
        _pool_ranks(models, scores)
    return scores


def _pool_ranks(models: Sequence[Model], scores: PooledScores) -> None:
    """Replace the scores that are no means over rows. The baselines keep too little for that."""
    program = models[0].blueprint.program
    all_totals = (program.tree(model.state).totals for model in models)
    for name, (_, *values) in program.scoreboard.pooled(all_totals).items():
        for span, value in zip(("recent", "total"), values, strict=True):
            scores.metrics[span][name] = None if math.isnan(value) else float(value)
            scores.baseline[span][name] = None


def _pool_metrics(parts: Sequence[dict[str, Any]], weights: Sequence[_Weights]) -> Averages:
    if len(parts) == 1:
        return parts[0]
    names = parts[0] if parts else ()
    return {name: _mean(name, [part[name] for part in parts], weights) for name in names}


def _mean(name: str, values: Sequence[float | None], weights: Sequence[_Weights]) -> float | None:
    rows = [each.counted if name == "reward" else each.scored for each in weights]
    known = [(value, count) for value, count in zip(values, rows, strict=True) if value is not None]
    if not (total := sum(count for _, count in known)):
        return None
    if name == "value_error":
        return math.hypot(*(value * count / total for value, count in known))
    if name == "rmse":
        return math.hypot(*(value * math.sqrt(count / total) for value, count in known))
    return sum(value * count for value, count in known) / total
