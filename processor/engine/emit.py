"""The last stage: from results to reports, predictions, forecasts and dead letters."""

import base64
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, compress, repeat
from operator import attrgetter
from typing import Any, final

import numpy as np
import orjson

from processor.documents import Each, compact_json, render
from processor.engine import audit
from processor.engine.agenda import Step
from processor.engine.batch import Refused
from processor.engine.health import Health
from processor.engine.statistics import Statistics
from processor.learning.blueprint import Blueprint, with_ids
from processor.learning.explanations import add_explanations
from processor.learning.jobs import Job, Predict
from processor.learning.runner import Results
from processor.learning.series import forecasts
from processor.messages.parser import Examples
from processor.messages.schemas import SCHEMA, DeadLetter, Prediction, Report, Source
from processor.refusals import MAX_RECORD_BYTES, Reason, RefusalError
from processor.settings import Settings
from producers.records import Output, Record

# What is left of a record beside the fields of its envelope, at their longest and with escapes.
_ROOM = MAX_RECORD_BYTES - 16_000
_MAX_QUOTED_BYTES = _ROOM // 4 * 3
_MAX_DETAIL_LENGTH = 1000

Emitted = tuple[Job, Output]


@final
class Emitter:
    def __init__(self, settings: Settings, stream: str, blueprint: Blueprint) -> None:
        self._settings, self._stream, self._blueprint = settings, stream, blueprint
        self._health = Health(blueprint)
        self.statistics = Statistics(health=self._health, gaps=self._health.gaps)
        self._item_bytes = len(orjson.dumps(blueprint.parts.task.longest_prediction())) + 1

    def outputs(self, steps: Sequence[Step], calls: Iterable[Results]) -> list[Output]:
        """In the order of the steps, given the results of their jobs."""
        by_job: dict[Job, Output] = {}
        for results in calls:
            self._health.watch(results.inputs, results.forecasts, results.fresh_rows)
            by_job.update(self._reports(results) if results.learned else ())
            by_job.update(self._predictions(results) if results.answered else ())
            by_job.update(self._overflow(job, "learning from it") for job in results.overflowed)
        found = [by_job.get(step) if isinstance(step, Job) else step for step in steps]
        return [step if type(step) is Output else self._written(step) for step in found if step]

    def _written(self, step: Any) -> Output:
        if isinstance(step, Refused):
            return self._dead_letter(*step[:4])
        assert self._blueprint.forecaster
        self.statistics.forecasts += 1
        about = {"type": "forecast", "schema": SCHEMA, "stream": self._stream, "key": step.key}
        about |= forecasts.document(
            self._blueprint.forecaster, step.series, step.place, step.request
        )
        name = "/".join(filter(None, (step.key, step.series))) or None
        return self._output(self._settings.forecasts_topic, name, compact_json(about))

    def _dead_letter(
        self, record: Record, key: str | None, why: RefusalError, is_cut: bool = False
    ) -> Output:
        self.statistics.dead_letters[why.reason.value] += 1
        value = record.value
        letter = DeadLetter.model_construct(
            **self._envelope("dead_letter", [record], [key]),
            reason=why.reason,
            detail=str(why)[:_MAX_DETAIL_LENGTH],
            value_base64=None
            if value is None
            else base64.b64encode(value[:_MAX_QUOTED_BYTES]).decode(),
            truncated=is_cut or len(value or b"") > _MAX_QUOTED_BYTES,
        )
        return self._output(self._settings.dead_letters_topic, key, *render(letter))

    def require_room(self, examples: Examples, explain: int) -> None:
        """Refuse a request whose answer might not fit in a record, or in a transaction."""
        rows = len(examples.inputs)
        size = rows * self._item_bytes
        if explain:
            explainer = self._blueprint.explainer
            explainer.require_time(rows)
            size += explainer.most_bytes(examples.sent, explain)
        if examples.ids:
            size += rows * len('"id":,') + len(orjson.dumps(examples.ids))
        if size > _ROOM:
            raise RefusalError(
                Reason.TOO_LARGE,
                f"the predictions for {rows:,} rows might not fit in one record; "
                f"send at most {rows * _ROOM // size:,} a message",
            )

    def _reports(self, results: Results) -> Iterable[Emitted]:
        blueprint, program = self._blueprint, self._blueprint.program
        summary = program.summary.unflatten(results.summaries)
        loss = program.scoreboard.fields.index(program.scoreboard.loss)
        recent = np.array([scores[:, 1, loss] for scores in summary.scores[:2]])
        if len(scored := recent.T[np.isfinite(recent).all(axis=0)]):
            self.statistics.note_losses(len(scored), *scored.mean(axis=0).tolist())
        self.statistics.rows += sum(map(len, map(attrgetter("inputs"), results.learned)))

        def write(chosen: list[int], brief: bool, late_labels: Any) -> list[bytes]:
            jobs = [*map(results.learned.__getitem__, chosen)]
            memories = [*map(results.memories.__getitem__, chosen)]
            standing = blueprint.standing(results.summaries[chosen], memories, brief)
            envelope = self._envelope_of("report", jobs)
            envelope["late_labels"] = late_labels and Each(late_labels)
            envelope["waiting"] = audit.waiting(blueprint, jobs)
            envelope["horizons"] = audit.horizons(blueprint, jobs)
            envelope["last_row"] = audit.last_rows(blueprint, results, chosen)
            return render(Report.model_construct(**envelope, **vars(standing)))

        due = np.flatnonzero(summary.step % blueprint.settings.report_every == 0).tolist()
        if not due:
            return ()
        has_waits = blueprint.settings.label_timeout
        late = audit.late_labels(blueprint, results, due) if has_waits else None
        values = write(due, False, late)
        for at in _too_long(values):
            for shorter in audit.ever_shorter(late[at] if late else None):
                (values[at],) = write([due[at]], True, [shorter])
                if len(values[at]) <= MAX_RECORD_BYTES:
                    break
        jobs = [*map(results.learned.__getitem__, due)]
        return self._addressed(self._settings.metrics_topic, jobs, values)

    def _predictions(self, results: Results) -> Iterable[Emitted]:
        jobs, answers = results.answered, answers_in(self._blueprint, results)
        firsts = np.cumsum([0, *map(len, answers[:-1])])
        steps = self._blueprint.steps(results.served[firsts])

        def write(chosen: slice) -> list[bytes]:
            envelope = self._envelope_of("prediction", jobs[chosen])
            envelope |= {"step": Each(steps[chosen]), "predictions": Each(answers[chosen])}
            return render(Prediction.model_construct(**envelope))

        values = write(slice(None))
        for at in _too_long(values):  # `require_room` keeps none for these
            for item in answers[at]:
                del item["rows_seen"]
            (values[at],) = write(slice(at, at + 1))
        failed = not_finite(results)
        self.statistics.predictions += len(results.served) - sum(len(j.inputs) for j in failed)
        refusals = [self._overflow(job, "its prediction") for job in failed]
        return chain(self._addressed(self._settings.predictions_topic, jobs, values), refusals)

    def _overflow(self, job: Job, what: str) -> Emitted:
        detail = f"{what} would give numbers that are not finite; look for huge values"
        why = RefusalError(Reason.NON_FINITE_RESULT, detail)
        return job, self._dead_letter(job.record, job.key, why)

    def _envelope_of(self, kind: str, jobs: Sequence[Job]) -> dict[str, Any]:
        return self._envelope(kind, [job.record for job in jobs], [job.key for job in jobs])

    def _envelope(self, kind: str, records: list[Record], keys: list[str | None]) -> dict[str, Any]:
        places = zip(*records, strict=True)
        columns: dict[str, Any] = dict(zip(Record._fields[:4], map(Each, places), strict=False))
        shared = {"type": kind, "schema": SCHEMA, "stream": self._stream}
        return shared | columns | {"key": Each(keys), "source": Source.model_construct(**columns)}

    def _output(self, topic: str, key: str | None, value: bytes) -> Output:
        return Output(topic, None, _kafka_key(self._stream, key), value)

    def _addressed(self, topic: str, jobs: Sequence[Job], values: list[bytes]) -> Iterable[Emitted]:
        keys = map(_kafka_key, repeat(self._stream), map(attrgetter("key"), jobs))
        fields = zip(repeat(topic), repeat(None), keys, values, repeat(()))
        return zip(jobs, map(tuple.__new__, repeat(Output), fields), strict=True)


def answers_in(blueprint: Blueprint, results: Results) -> list[list[dict[str, Any]]]:
    """For each job that was `answered`, the items of its prediction."""
    items, first, answers = blueprint.predictions(results.served), 0, []
    for job in results.answered:
        answers.append(with_ids(items[first : (first := first + len(job.inputs))], job.ids))
        if results.explanations:
            add_explanations(answers[-1], results.explanations[job])
    return answers


def not_finite(results: Results) -> list[Predict]:
    """The jobs that were `answered`, but with numbers that cannot be sent."""
    if (is_finite := np.isfinite(results.served).all(axis=1)).all():
        return []
    jobs = [job for job in results.answered for _ in job.inputs]
    return list(dict.fromkeys(compress(jobs, ~is_finite)))


def _too_long(values: list[bytes]) -> list[int]:
    return [at for at, size in enumerate(map(len, values)) if size > MAX_RECORD_BYTES]


@lru_cache(maxsize=2**12)
def _kafka_key(stream: str, key: str | None) -> bytes:
    return (stream if key is None else f"{stream}/{key}").encode()
