"""Test-then-train over a table, with the scores taken along the way."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, final

from processor.learning.model import Model
from processor.settings import Settings, parse_settings
from processor.tools.evaluation.by_columns import ColumnFeeder
from processor.tools.evaluation.by_messages import MessageFeeder
from processor.tools.evaluation.feeder import Feeder
from processor.tools.evaluation.inference import Problem
from processor.tools.evaluation.scores import Scores, pool
from producers.errors import DriftlineError
from producers.tables import Table

_STREAM = "table"
_LABELS_AT_ONCE = 2048
_NEVER = 2**40


@dataclass(frozen=True)
class Evaluation:
    """`history` has the scores at each checkpoint, and at the end."""

    problem: Problem
    hidden: tuple[int, ...]
    delay: int
    models: list[Model]
    history: list[Scores]
    refused: int
    first_refusal: str | None

    @property
    def scores(self) -> Scores:
        return self.history[-1]

    @property
    def loss(self) -> str:
        """The name of the metric by which model and baseline are compared."""
        return "mae" if self.problem.task == "regression" else "nll"


@final
class Evaluator:
    """Compiles when it is made, and runs once. With a delay, labels arrive as real late labels."""

    def __init__(self, problem: Problem, hidden: Sequence[int] = (), delay: int = 0) -> None:
        self._problem, self._hidden, self._delay = problem, tuple(hidden), delay
        settings = settings_for(problem, hidden, delay)
        stream = settings.stream(_STREAM)
        self._feeder: Feeder = (
            ColumnFeeder(problem, stream)
            if ColumnFeeder.can_feed(stream)
            else MessageFeeder(problem.table, settings, delay)
        )
        self._feeder.warm_up()

    def run(
        self, checkpoints: Collection[int] = (), advance: Callable[[int], None] = lambda rows: None
    ) -> Evaluation:
        """`checkpoints` are counts of labels. `advance` is told how many more have been learned."""
        feeder, history, done = self._feeder, [], 0
        for stop in sorted({*checkpoints, _NEVER} - {0}):
            while done < stop and (fed := feeder.feed(min(_LABELS_AT_ONCE, stop - done))):
                done += fed
                advance(fed)
            history.append(pool(models := feeder.models()))
            if done < stop:
                break
        if not history[-1].rows:
            cause = feeder.first_refusal or "none has both a target and a key"
            raise DriftlineError(f"{self._problem.table.path}: no row could be learned: {cause}")
        refusals = feeder.refused, feeder.first_refusal
        return Evaluation(self._problem, self._hidden, self._delay, models, history, *refusals)


def settings_for(problem: Problem, hidden: Sequence[int], delay: int) -> Settings:
    """No reports are needed, and no label times out, since the clock stands still."""
    keys: dict[str, Any] = problem.stream_keys() | {"hidden": hidden, "report_every": _NEVER}
    if delay:
        keys |= {"label_timeout": 1, "max_waiting": delay + 1, "id_field": "(row number)"}
    return parse_settings({"streams": {_STREAM: keys}}, str(problem.table.path))


def evenly_spaced(table: Table) -> set[int]:
    """Checkpoints for a plot. Taking the scores costs time for every key."""
    many_keys = table.key is not None and table.key.values is None
    points = 10 if many_keys else 50 if table.key else 200
    return {table.rows * point // points for point in range(1, points)}
