"""The backtest: a source's records go through the engine, as they would in a worker.

Each row is predicted before its label is learned, and the scores are the engine's own.
"""

import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from typing import IO, final

import orjson

from processor.backtest.evaluation import Evaluation, FirstRows
from processor.backtest.omissions import Refusals, account
from processor.backtest.problem import Entry, Problem, Source
from processor.backtest.scoring import PooledScores, pool, without_value
from processor.engine import Engine
from processor.learning.blueprint import Blueprint
from producers.errors import DriftlineError

_NEVER = 2**40  # as `report_every`, since no reports are needed
_STEPS_AT_ONCE = 2048
_MOST_FIRST_ROWS = 100


@final
class Backtest:
    """Compiles when it is made, and runs once.

    The first `warm_up` steps are learned and not scored. The prediction of each row of a table is
    written to `predictions`, as a line of JSON.
    """

    def __init__(
        self, problem: Problem[Source], warm_up: int = 0, predictions: IO[bytes] | None = None
    ) -> None:
        source, self._stream = problem.source, problem.source.stream
        if warm_up >= source.length:
            steps = f"{source.length:,} {source.unit}"
            raise DriftlineError(f"--warm-up leaves none of the {steps} to score")
        self._problem, self._warm_up, self._predictions = problem, warm_up, predictions
        self._live = Blueprint(source.settings(problem.keys).stream(self._stream))
        quiet = {"report_every": _NEVER} | ({} if predictions else {"explain": 0})
        self._settings = source.settings(source.playable(problem.keys) | quiet)
        self.engine = Engine(self._settings, {self._stream: source.partitions}, source.schemas)
        for partition in range(source.partitions):
            self.engine.open(self._stream, partition)
        self.engine.warm_up()
        self._refusals = Refusals()
        self._warm_up_rows: dict[str | None, int] = {}  # by key

    def evenly_spaced(self) -> set[int]:
        """Checkpoints for a plot. There are fewer with keys, since each visits every model."""
        points = 20 if self._live.settings.has_keys else 200
        return {self._problem.source.length * point // points for point in range(1, points)}

    def run(
        self, checkpoints: Collection[int] = (), advance: Callable[[int], None] = lambda done: None
    ) -> Evaluation:
        """Takes the scores after each of `checkpoints` steps, and tells `advance` how far it is."""
        problem, source = self._problem, self._problem.source
        lag = min(source.delay, source.length)
        # Rows that are answered before any label has come are among the first rows.
        first_rows = lag + min(_MOST_FIRST_ROWS, source.length // 10)
        warm = self._warm_up and self._warm_up + lag  # when the warm-up's last label has come
        history, start, done = [], None, 0
        for done in self._play(source.length + lag, {*checkpoints, warm, first_rows + lag}):
            advance(done)
            if done == warm:
                self._restart_scores()
            if done > warm and done in checkpoints:
                history.append(self._scores())
            if done > warm and done == first_rows + lag:
                start = FirstRows(first_rows, self._scores())
        history.append(self._scores())
        omissions = account(source, self.engine.statistics()[self._stream], self._refusals)
        if done < warm or not history[-1].rows:
            what = "no row after the warm-up" if warm else "no row"
            causes = "; ".join(omissions.notes) or "it has too few records"
            raise DriftlineError(f"{source.name}: {what} could be learned: {causes}")
        if problem.findings.policy_unknown:
            history = list(map(without_value, history))
        models = [m.under(self._live, ("key_field",)) for m in self.engine.models(self._stream)]
        return Evaluation(problem, self._warm_up, models, history, start, omissions)

    def _play(self, end: int, stops: set[int]) -> Iterator[int]:
        """Feeds the engine, and yields the count of steps so far: at each of `stops`, at least."""
        stream, timer = self._settings.stream(self._stream), self.engine.timer(self._stream)
        steps = self._problem.source.steps(stream, timer, probes=bool(self._predictions))
        edges = sorted({*range(0, end, _STEPS_AT_ONCE), *stops, end})
        with closing(steps):
            for done, stop in itertools.pairwise(edges):
                if not (some := list(itertools.islice(steps, stop - done))):
                    return
                self._feed(list(itertools.chain.from_iterable(some)))
                yield done + len(some)

    def _feed(self, entries: list[Entry]) -> None:
        outputs = self.engine.process([entry.record for entry in entries])
        rows = {e.record.offset: e for e in entries if e.row is not None} if outputs else {}
        letters, answers = self._settings.dead_letters_topic, self._settings.predictions_topic
        for output in outputs:
            if output.topic == letters and output.value:
                letter = orjson.loads(output.value)
                self._refusals.add(letter, rows.get(letter["source"]["offset"]))
            elif output.topic == answers and output.value and self._predictions:
                answer = orjson.loads(output.value)
                line = {"row": rows[answer["source"]["offset"]].row} | answer["predictions"][0]
                line.pop("id", None)  # It is the row's number, and no id of the table's.
                self._predictions.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))

    def _scores(self) -> PooledScores:
        return pool(self.engine.models(self._stream), self._warm_up_rows)

    def _restart_scores(self) -> None:
        for model in list(self.engine.models(self._stream)):
            self._warm_up_rows[model.key] = model.summary()["rows_seen"]
            self.engine.put(self._stream, model.without_scores())
