"""The jobs gathered for one call of one kernel, and what becomes of its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from processor.engine.outbox import Outbox
from processor.engine.residents import Resident, StateTable
from processor.engine.statistics import Statistics
from processor.engine.waiting import Event
from processor.learning import answers
from processor.learning.blueprint import Blueprint
from processor.learning.kernel import LEARN, PREDICT, Call, Outcome
from processor.learning.vocabulary import Vocabulary
from processor.messages.parser import Message
from processor.refusals import Reason, RefusalError
from producers.records import Record


@dataclass(slots=True)
class Job:
    """One message for one model: to learn from if it has labels, else to answer."""

    place: int  # in the outbox
    record: Record
    key: str | None
    message: Message
    model: Resident
    # By row: the events that this job starts waiting, or that its labels are for.
    events: Sequence[Event | None]
    vocabulary: Vocabulary  # the model's, once this job has succeeded
    first_row: int = 0


class Batch:
    def __init__(self, blueprint: Blueprint, padded: int) -> None:
        self._blueprint = blueprint
        self._kernel = blueprint.kernel(padded)
        self.jobs: list[Job] = []
        self._table: list[int] = []  # four numbers a job, as `Call.jobs` has them
        self._slots: dict[int, int] = {}  # from the stream's table to the call's
        self._numbers: list[bytes | None] = []
        self._columns: list[list[int]] = []
        self._labels: list[float] = []

    def add(self, job: Job) -> bool:
        """Queue the job, if there is room."""
        slots, kernel, message = self._slots, self._kernel, job.message
        if len(self.jobs) == kernel.max_jobs:
            return False
        if (index := slots.get(job.model.slot)) is None:
            if len(slots) == kernel.max_models:
                return False
            index = slots[job.model.slot] = len(slots)
        job.first_row, rows = len(self._numbers), len(message.numbers)
        self.jobs.append(job)
        self._table += (LEARN if message.labels else PREDICT, index, job.first_row, rows)
        self._numbers += message.numbers
        self._labels += message.labels or [0.0] * rows
        if message.categories:
            self._columns += map(job.vocabulary.encode, message.categories)
        if not message.labels:
            for row, event in enumerate(job.events, start=job.first_row):
                if event:
                    event.row_in_call = row
        return True

    def run(self, table: StateTable, outbox: Outbox, statistics: Statistics) -> None:
        slots, call = list(self._slots), self._call()
        table.states.take(slots, axis=0, out=call.states[: len(slots)], mode="clip")
        outcome = self._kernel(call, meanwhile=outbox.catch_up)
        table.states[slots] = outcome.states[: len(slots)]
        learns = call.jobs[: len(self.jobs), 0] == LEARN
        if learns.any():
            results = outcome.results[: len(learns)][learns]
            self._deliver_reports(
                list(compress(self.jobs, learns.tolist())), results, outbox, statistics
            )
        if not learns.all():
            self._deliver_predictions(outcome, outbox)

    def _call(self) -> Call:
        call, rows = self._kernel.empty_call(), len(self._numbers)
        call.jobs.flat[: len(self._table)] = self._table
        call.x[:rows] = self._blueprint.x(self._numbers, self._columns)
        call.y[:rows] = self._labels
        call.report_every[...] = self._blueprint.settings.report_every
        for job in self.jobs:
            if job.events and job.message.labels:
                self._point_to_forecasts(job, call)
        return call

    def _point_to_forecasts(self, job: Job, call: Call) -> None:
        for row, event in enumerate(job.events, start=job.first_row):
            if event and event.row_in_call is not None:
                call.served_at[row] = event.row_in_call
            elif event and event.served:
                call.served_at[row] = self._kernel.max_rows + row
                call.served[self._kernel.max_rows + row] = np.frombuffer(event.served)

    def _deliver_reports(
        self, jobs: list[Job], results: np.ndarray, outbox: Outbox, statistics: Statistics
    ) -> None:
        finite = results[:, 0] == 1
        if not finite.all():
            for job in compress(jobs, ~finite):
                outbox.dead_letter(job.place, job.record, job.key, _overflow("learning from it"))
            jobs, results = list(compress(jobs, finite)), results[finite]
            if not jobs:
                return
        for job in jobs:
            job.model.vocabulary = job.vocabulary
            statistics.rows += len(job.message.numbers)

        program, summaries = self._blueprint.program, results[:, 1:]
        summary = program.summary.unflatten(summaries)
        loss = program.scoreboard.fields.index(program.scoreboard.loss)
        recent = (float(scores[:, 1, loss].mean()) for scores in summary.scores[:2])
        statistics.note_losses(len(jobs), *recent)

        due = summary.step % self._blueprint.settings.report_every == 0
        if jobs := list(compress(jobs, due.tolist())):
            outbox.postpone(partial(self._write_reports, jobs, summaries[due], outbox))

    def _write_reports(self, jobs: list[Job], summaries: np.ndarray, outbox: Outbox) -> None:
        fields = answers.report_fields(self._blueprint, summaries, [job.vocabulary for job in jobs])
        places, keys = [job.place for job in jobs], [job.key for job in jobs]
        outbox.reports(places, [job.record for job in jobs], keys, fields)

    def _deliver_predictions(self, outcome: Outcome, outbox: Outbox) -> None:
        served = outcome.served[: len(self._numbers)]
        finite = np.isfinite(served).all(axis=1).tolist()
        predictions = answers.predictions(self._blueprint, served)
        for job in self.jobs:
            if job.message.labels:
                continue
            rows = slice(job.first_row, job.first_row + len(job.message.numbers))
            for row, event in enumerate(job.events, start=job.first_row):
                if event:
                    event.served, event.row_in_call = served[row].tobytes(), None
            if all(finite[rows]):
                answer = answers.with_ids(predictions[rows], job.message.ids)
                outbox.prediction(job.place, job.record, job.key, answer)
            else:
                outbox.dead_letter(job.place, job.record, job.key, _overflow("its prediction"))


def _overflow(what: str) -> RefusalError:
    detail = f"{what} would give numbers that are not finite; look for huge values"
    return RefusalError(Reason.NON_FINITE_RESULT, detail)
