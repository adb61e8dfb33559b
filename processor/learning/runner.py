"""Featurize, forecast and learn: a poll's jobs in few calls, and each model's in order.

A message's own size picks its kernel, and there is an open `CallPlan` for each. All the waiting
jobs of a model are in one plan: before a job goes to another, that one is run.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple, final

import numpy as np
from jaxtyping import Float, Int

from processor.learning.blueprint import Blueprint, Memory
from processor.learning.duties import Duty
from processor.learning.jobs import Job, Learn, Lesson, LiveModel, Pending, Predict, Revised
from processor.learning.kernel import FRESH, LEARN, PREDICT, Call, CallResult, Kernel
from processor.learning.redo import RedoLog
from processor.messages.parser import Inputs
from processor.tasks.choice import decisions
from producers.records import Record


class Results(NamedTuple):
    """What became of the jobs of one call."""

    learned: list[Learn]
    summaries: Float[np.ndarray, "learned summary"]
    memories: list[Memory]  # of each one's model, afterwards
    overflowed: list[Job]
    answered: list[Predict]
    served: Float[np.ndarray, "rows served"]  # the rows of those, end to end
    inputs: list[Inputs]  # the rows of all its jobs
    forecasts: Float[np.ndarray, "stored served"]  # for each of them, and then spare room
    fresh_rows: Int[np.ndarray, " fresh"]  # those that were not answered before, and waiting
    first_rows: list[int]  # of each job that was `learned`
    last_rows: Int[np.ndarray, " learned"]
    labels: Float[np.ndarray, " room"]  # by row
    explanations: dict[Job, list[dict[str, Any]]]  # by row
    lessons: list[tuple[Lesson, int]]  # all that changed a model, each with its first row


@final
class CallPlan:
    """The jobs gathered for one call of one kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.jobs: list[Any] = []
        self.memories: list[Memory] = []  # by job
        self.models: dict[LiveModel, int] = {}
        self.table: list[int] = []  # four numbers a job, as `Call.jobs` has them
        self.inputs: list[Inputs] = []
        self.labels: list[float | None] = []

    def add(self, job: Job, memory: Memory) -> bool:
        """If there is room."""
        models, rows = self.models, len(job.inputs)
        is_full = job.model not in models and len(models) == self.kernel.max_models
        is_full |= len(self.inputs) + rows > self.kernel.max_rows
        if is_full or len(self.jobs) == self.kernel.max_jobs:
            return False
        index = models.setdefault(job.model, len(models))
        self.table += (PREDICT if type(job) is Predict else LEARN, index, len(self.inputs), rows)
        self.jobs.append(job)
        self.memories.append(memory)
        self.inputs += job.inputs
        self.labels += job.labels if isinstance(job, Lesson) else [0.0] * rows
        return True


@final
class Runner:
    """For one poll. `forecasts` gathers what its jobs were answered."""

    def __init__(self, blueprint: Blueprint, stream: str = "", late_labels: bool = False) -> None:
        self._blueprint, self._stream, self._late_labels = blueprint, stream, late_labels
        self.forecasts: dict[Job, Float[np.ndarray, "rows served"]] = {}

    def run(self, jobs: Iterable[Job]) -> Iterator[Results]:
        """Each call's results come while the next one runs, so that using them costs no time."""
        finished: list[Results] = []
        for plan in self._plans(jobs):
            call = self._call(plan)
            wait = plan.kernel.start(call, [model.state for model in plan.models], self._redo(plan))
            yield from finished
            finished = [self._settle(plan, call, wait())]
        yield from finished

    def resolved(self, job: Lesson) -> Lesson:
        """A job that has run, with the forecasts themselves in the place of pending ones."""
        if all(type(served) is bytes for served in job.served):
            return job
        return replace(job, served=[served and self._bytes(served) for served in job.served])

    def _bytes(self, served: bytes | Pending | Revised) -> bytes:
        if isinstance(served, Pending):
            return self.forecasts[served.job][served.row].tobytes()
        return served.forecast if isinstance(served, Revised) else served

    def _plans(self, jobs: Iterable[Any]) -> Iterator[CallPlan]:
        """Each must have been run before the next is asked for."""
        blueprint = self._blueprint
        plans: dict[Hashable, CallPlan] = {}
        latest: dict[LiveModel, tuple[Hashable, CallPlan, bool, bool]] = {}
        asked: dict[Job, tuple[Hashable, CallPlan]] = {}
        for job in jobs:
            model, learns, size = (
                job.model,
                type(job) is not Predict,
                blueprint.padded(len(job.inputs)),
            )
            kind = (size, model) if blueprint.is_journaled else size  # which has a call alone
            if model in latest:
                # What a job adds to the memory counts for the next only once it has succeeded.
                # An answer is explained after its call, so the model must learn no more in that.
                its_kind, its_plan, adds_memory, is_explained = latest[model]
                must_wait = its_kind != kind or adds_memory or (is_explained and learns)
                if must_wait and plans.get(its_kind) is its_plan:
                    yield plans.pop(its_kind)
            for served in job.served if learns else job.repeats.values():
                # Another model may be making that forecast: the prior, or one that has expired.
                if type(served) is Pending and (its := asked[served.job])[0] != kind:
                    yield from [plans.pop(its[0])] if plans.get(its[0]) is its[1] else ()
            memory = model.memory
            if blueprint.has_memory and learns:
                memory = blueprint.remember(memory, job.inputs)
            if (plan := plans.get(kind)) is None or not plan.add(job, memory):
                if plan:
                    yield plan
                plan = plans[kind] = CallPlan(blueprint.kernel(size, self._late_labels))
                plan.add(job, memory)
            if not learns or job.is_kept:
                asked[job] = kind, plan
            is_explained = type(job) is Predict and bool(job.sent)
            latest[model] = kind, plan, memory is not model.memory, is_explained
        yield from plans.values()

    def _redo(self, plan: CallPlan) -> RedoLog | None:
        if not self._blueprint.is_journaled:
            return None
        (model,) = plan.models
        model.redo = model.redo or RedoLog()
        return model.redo

    def _empty_call(self, kernel: Kernel) -> Call:
        call = kernel.empty_call()
        call.report_every[...] = self._blueprint.settings.report_every
        return call

    def _call(self, plan: CallPlan) -> Call:
        call = self._empty_call(plan.kernel)
        memories = []
        if self._blueprint.has_memory:
            pairs = zip(plan.jobs, plan.memories, strict=True)
            memories = [memory for job, memory in pairs for _ in job.inputs]
        call.jobs.flat[: len(plan.table)] = plan.table
        call.x[: len(plan.inputs)] = self._blueprint.featurize(plan.inputs, memories)
        call.y[: len(plan.inputs)] = plan.labels
        if self._blueprint.settings.actions:
            decisions.seed(call.x, ((self._name(job.record), len(job.inputs)) for job in plan.jobs))
        if call.taught is not None:
            self._add_late_labels(plan, call)
        return call

    def _name(self, record: Record) -> str:
        return f"{self._stream} {record.topic} {record.partition} {record.offset}"

    def _add_late_labels(self, plan: CallPlan, call: Any) -> None:
        first_rows = dict(zip(plan.jobs, plan.table[2::4], strict=True))
        taught: dict[int, float | None] = {}
        duties, places, stored = dict[int, int](), dict[int, int](), dict[int, bytes]()
        for job, first in first_rows.items():
            if type(job) is Predict:
                continue
            taught.update(enumerate(job.taught, first))
            duties.update(enumerate(job.duties, first))
            for row, served in enumerate(job.served, first):
                if type(served) is Pending and served.job in first_rows:
                    places[row] = first_rows[served.job] + served.row
                elif served:
                    places[row] = spare = plan.kernel.max_rows + row
                    stored[spare] = self._bytes(served)
        call.taught[[*taught]] = [*taught.values()]  # None becomes NaN.
        call.duties[[*duties]] = [*duties.values()]
        call.served_at[[*places]] = [*places.values()]
        forecasts = np.frombuffer(b"".join(stored.values()))
        call.served[[*stored]] = forecasts.reshape(-1, call.served.shape[1])

    def _settle(self, plan: CallPlan, call: Call, result: CallResult) -> Results:
        """Give the models what they have learned, and sort out the jobs."""
        kinds, _, firsts, rows = call.jobs[: len(plan.jobs)].T
        asked, kept = kinds == PREDICT, result.summaries[: len(plan.jobs), 0] == 1
        lessons = list(compress(zip(plan.jobs, firsts.tolist(), strict=True), kept.tolist()))
        for model, state in zip(plan.models, result.states, strict=True):
            model.state = state
        if self._blueprint.has_memory:
            for job, memory in compress(zip(plan.jobs, plan.memories, strict=True), kept.tolist()):
                job.model.memory = memory
        overflowed: list[Job] = [
            j for j in compress(plan.jobs, (~asked & ~kept).tolist()) if type(j) is Learn
        ]
        if call.duties is not None:
            kept &= call.duties[firsts] & Duty.REPORT > 0
            for job, first in zip(plan.jobs, firsts.tolist(), strict=True):
                if type(job) is Learn and job.is_kept:
                    self.forecasts[job] = result.served[first : first + len(job.inputs)].copy()
        learned = list(compress(plan.jobs, kept.tolist()))
        memories = list(compress(plan.memories, kept.tolist()))
        answered = list(compress(plan.jobs, asked.tolist()))
        served, first = result.served[np.flatnonzero(asked.repeat(rows))], 0
        for job in answered:
            self.forecasts[job] = served[first : (first := first + len(job.inputs))]
            for row, earlier in job.repeats.items():
                self.forecasts[job][row] = np.frombuffer(self._bytes(earlier))
        summaries = result.summaries[np.flatnonzero(kept), 1:]
        (fresh,) = (call.served_at[: len(plan.inputs)] == FRESH).nonzero()
        outcomes = learned, summaries, memories, overflowed, answered, served
        explanations = self._explain(plan, call) if self._blueprint.settings.explain else {}
        by_row = plan.inputs, result.served, fresh, firsts[kept].tolist()
        return Results(*outcomes, *by_row, (firsts + rows - 1)[kept], call.y, explanations, lessons)

    def _explain(self, plan: CallPlan, call: Call) -> dict[Job, list[dict[str, Any]]]:
        explain, most = self._blueprint.explainer.explain, self._blueprint.settings.explain
        explanations: dict[Job, list[dict[str, Any]]] = {}
        for job, first in zip(plan.jobs, plan.table[2::4], strict=True):
            if type(job) is Predict and job.sent:
                rows = call.x[first : first + len(job.inputs)], self.forecasts[job], job.inputs
                explanations[job] = explain(job.model.state, *rows, job.sent, most)
        return explanations
