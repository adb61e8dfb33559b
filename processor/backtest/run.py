"""The backtest: a source's records go through the engine, as they would in a worker.

Each row is predicted before its label is learned, and the scores are the engine's own.
"""

import heapq
import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from typing import IO, final

import orjson

from processor.backtest.breakdown import Breakdown
from processor.backtest.evaluation import Evaluation, FirstRows, Scoring
from processor.backtest.omissions import Refusals, account
from processor.backtest.predictions import PredictionsFile
from processor.backtest.problem import Entry, Problem, Source, Wanted
from processor.backtest.row_times import RowTimes
from processor.backtest.scoring import PooledScores, pool, scored_rows, without_value
from processor.engine import Engine
from processor.engine.emit import not_finite
from processor.learning.blueprint import Blueprint
from processor.learning.model import Model
from processor.learning.runner import Results
from producers.errors import DriftlineError
from producers.records import Output

_NEVER = 2**40  # as `report_every`, since no reports are needed
_STEPS_AT_ONCE = 2048
_MOST_FIRST_ROWS = 100


@final
class Backtest:
    """Compiles when it is made, and runs once. What is served is written to `predictions`."""

    def __init__(
        self,
        problem: Problem[Source],
        scoring: Scoring | None = None,
        predictions: IO[bytes] | None = None,
    ) -> None:
        source, self._name = problem.source, problem.source.stream
        self._problem, self._scoring = problem, (scoring := scoring or Scoring())
        if scoring.warm_up >= source.length:
            steps = f"{source.length:,} {source.unit}"
            raise DriftlineError(f"--warm-up leaves none of the {steps} to score")
        needs_times = bool(scoring.since) or scoring.is_by_period
        if needs_times and not source.has_times:
            flag = "--score-from" if scoring.since else f"--by {scoring.by}"
            raise DriftlineError(f"{flag} needs each row's time; name its column with --time")
        self._wanted = Wanted(
            bool(predictions), needs_times, None if scoring.is_by_period else scoring.by
        )
        self._live = Blueprint(source.settings(problem.keys).stream(self._name))
        quiet = {"report_every": _NEVER} | ({} if predictions else {"explain": 0})
        self._settings = source.settings(source.playable(problem.keys) | quiet | {"horizon": None})
        self.engine = Engine(self._settings, {self._name: source.partitions}, source.schemas)
        for partition in range(source.partitions):
            self.engine.open(self._name, partition)
        self._stream = stream = self.engine.streams[self._name]
        self._times = RowTimes(stream)
        self._since = self._times.given("--score-from", scoring.since) if scoring.since else None
        self._breakdown = (
            Breakdown(scoring.by, stream.blueprint, self._times.of) if scoring.by else None
        )
        if self._breakdown:
            stream.stages.insert(stream.stages.index(stream.parse), self._breakdown.note)
        self._predictions = predictions and PredictionsFile(predictions, stream.blueprint)
        stream.watch, self._refusals = self._watch, Refusals()
        self._is_scoring, self._rows = not (scoring.warm_up or scoring.since), 0
        self.engine.warm_up(growing=False)

    def evenly_spaced(self) -> set[int]:
        """Checkpoints for a plot. There are fewer with keys, since each visits every model."""
        points = 20 if self._live.settings.has_keys else 200
        return {self._problem.source.length * point // points for point in range(1, points)}

    def run(
        self, checkpoints: Collection[int] = (), advance: Callable[[int], None] = lambda done: None
    ) -> Evaluation:
        """Takes the scores after each of `checkpoints` steps, and tells `advance` how far it is."""
        problem, source, warm_up = self._problem, self._problem.source, self._scoring.warm_up
        lag = min(source.delay, source.length)
        # Rows that are answered before any label has come are among the first rows.
        first_rows = lag + min(_MOST_FIRST_ROWS, source.length // 10)
        history, start = [], None
        for done in self._play({*checkpoints, warm_up, first_rows + lag}):
            advance(done)
            if self._is_scoring and done in checkpoints:
                history.append(self._scores())
            if self._is_scoring and done == first_rows + lag and done > warm_up + lag:
                start = FirstRows(first_rows, self._scores())
            if done == warm_up:
                self._start_scoring()
        self._take(self._stream.finish(ends_waits=source.is_complete), [])
        history.append(self._scores())

        omissions = account(
            source, self._stream.settings, self.engine.statistics()[self._name], self._refusals
        )
        if not history[-1].rows:
            what = "no row after the warm-up" if warm_up else "no row"
            what = f"no row from {self._scoring.since} on" if self._since else what
            causes = "; ".join(omissions.notes) or "it has too few records"
            raise DriftlineError(f"{source.name}: {what} could be learned and scored: {causes}")
        if problem.findings.policy_unknown:
            history = list(map(without_value, history))
        parts = self._breakdown.parts() if self._breakdown else []
        return Evaluation(problem, self.models(), history, start, omissions, self._scoring, parts)

    def models(self, with_contexts: bool = False) -> list[Model]:
        """Under the settings of a live stream."""
        models = self.engine.models(self._name, with_contexts)
        return [model.under(self._live, ("key_field",)) for model in models]

    def _play(self, stops: set[int]) -> Iterator[int]:
        """Feeds the engine, and yields the count of steps so far: at each of `stops`, at least."""
        source, timer, done = self._problem.source, self.engine.timer(self._name), 0
        edges = heapq.merge(itertools.count(0, _STEPS_AT_ONCE), sorted(stops))
        with closing(source.steps(self._stream.settings, timer, self._wanted)) as steps:
            for stop in (edge for edge in edges if edge > done):
                if not (some := list(itertools.islice(steps, stop - done))):
                    return
                self._feed(list(itertools.chain.from_iterable(some)))
                yield (done := done + len(some))

    def _feed(self, entries: list[Entry]) -> None:
        if self._since and not self._is_scoring:
            times = map(self._times.of_record, (entry.record for entry in entries))
            for first in itertools.islice(
                (n for n, t in enumerate(times) if t and t >= self._since), 1
            ):
                earlier, entries = entries[:first], entries[first:]
                self._take(self.engine.process(entry.record for entry in earlier), earlier)
                self._start_scoring()
        self._take(self.engine.process(entry.record for entry in entries), entries)

    def _take(self, outputs: list[Output], entries: list[Entry]) -> None:
        rows = {e.record.offset: e for e in entries if e.row is not None} if outputs else {}
        for output in outputs:
            if output.topic == self._settings.dead_letters_topic and output.value:
                letter = orjson.loads(output.value)
                self._refusals.add(letter, rows.get(letter["source"]["offset"]))
        if self._predictions:
            self._predictions.write(entries)
        if self._breakdown:
            self._breakdown.settle()

    def _watch(self, results: Results) -> Results:
        if self._is_scoring and self._stream.blueprint.has_late_labels:
            self._rows += sum(1 for _ in scored_rows(results))
        elif self._is_scoring:
            self._rows += sum(len(job.inputs) for job in results.learned)
        if self._is_scoring and self._breakdown:
            self._breakdown.add(results)
        if self._predictions:
            self._predictions.note_answered(results)
        if self._predictions and self._problem.source.skipped is None:
            self._predictions.note_labelled(results)
        if not_finite(results):
            return results
        # Nobody would read the predictions' records.
        self._stream.statistics.predictions += len(results.served)
        return results._replace(answered=[])

    def _scores(self) -> PooledScores:
        return pool(self.engine.models(self._name), self._rows)

    def _start_scoring(self) -> None:
        self._is_scoring = True
        for state in self._stream.states.values():
            state.scores_from = state.store.next_sequence()
            for model, active in state.models.copies():
                state.models.add(model.without_scores(), active)
