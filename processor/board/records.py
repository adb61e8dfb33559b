"""Reports and dead letters, cut down to what is shown. Anyone may have written to their topics."""

import base64
import heapq
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter

from processor.messages.schemas import DeadLetter, Report

MAX_COEFFICIENTS = 8
_HEAD_START = 1.5
_PREVIEW = 300

_OUTPUT: TypeAdapter[Report | DeadLetter] = TypeAdapter(
    Annotated[Report | DeadLetter, Field(discriminator="type")]
)


class Point(NamedTuple):
    """One report. A score is an accuracy or a mean absolute error, as `score_name` says."""

    step: int
    rows_seen: int
    drift: bool
    update: str
    parameters: int
    q: float | None
    mean_std: float | None
    coefficients: list[tuple[str, float, float]]  # name, mean, standard deviation
    batch_nll: float | None
    nll: float | None
    total_nll: float | None
    baseline_nll: float | None
    score_name: str
    batch_score: float | None
    score: float | None
    total_score: float | None
    baseline_score: float | None
    total_baseline_score: float | None
    baseline_name: str | None
    coverage: float | None


def parse_output(value: bytes | None) -> Report | DeadLetter | None:
    try:
        output = _OUTPUT.validate_json(value or b"")
        if isinstance(output, DeadLetter):
            preview(output)  # which may find its value not to be Base64
        return output
    except ValueError:
        return None


def point_of(report: Report, before: Iterable[Point] = ()) -> Point:
    metrics, baseline, posterior = report.metrics, report.baseline, report.posterior
    score = "accuracy" if hasattr(metrics.total, "accuracy") else "mae"
    shown = {name for point in before for name, *_ in point.coefficients}
    return Point(
        step=report.step,
        rows_seen=report.rows_seen,
        drift=report.drift,
        update=report.update,
        parameters=posterior.parameters,
        q=posterior.q,
        mean_std=posterior.mean_std,
        coefficients=_clearest_coefficients(posterior, shown),
        batch_nll=metrics.batch.nll,
        nll=metrics.recent.nll,
        total_nll=metrics.total.nll,
        baseline_nll=baseline.recent.nll,
        score_name="MAE" if score == "mae" else score,
        batch_score=getattr(metrics.batch, score, None),
        score=getattr(metrics.recent, score, None),
        total_score=getattr(metrics.total, score, None),
        baseline_score=getattr(baseline.recent, score, None),
        total_baseline_score=getattr(baseline.total, score, None),
        baseline_name=baseline.name,
        coverage=getattr(metrics.recent, "coverage", None),
    )


def preview(letter: DeadLetter) -> dict[str, Any]:
    """Its fields, with the start of each text, and of the `value` that it quotes."""
    fields = letter.model_dump(include={"type", "stream", "key", "timestamp", "source"})
    fields |= {"reason": letter.reason, "detail": letter.detail, "value": None}
    if letter.value_base64 is not None:
        start = base64.b64decode(letter.value_base64[: 8 * _PREVIEW])
        fields["value"] = start.decode(errors="replace")
    return {
        name: text[:_PREVIEW] + "…" if isinstance(text, str) and len(text) > _PREVIEW else text
        for name, text in fields.items()
    }


def _clearest_coefficients(posterior: Any, shown: set[str]) -> list[tuple[str, float, float]]:
    """All of a few, or else those furthest from zero in standard deviations."""
    columns = zip(posterior.names or (), posterior.mean or (), posterior.std or (), strict=False)
    known = [(name, m, s) for name, m, s in columns if m is not None and s is not None]
    if len(known) <= MAX_COEFFICIENTS:
        return known

    def clarity(column: tuple[str, float, float]) -> float:
        name, mean, std = column
        # A head start for those already shown keeps the choice from flickering.
        return abs(mean) / (std or 1) + (_HEAD_START if name in shown else 0)

    clearest = set(heapq.nlargest(MAX_COEFFICIENTS, known, clarity))
    return [column for column in known if column in clearest]
