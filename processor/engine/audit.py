"""The audit trail in reports: each late label beside what its event was served."""

from collections.abc import Iterator, Sequence
from typing import Any

from processor.engine.runner import Results
from processor.learning.blueprint import Blueprint

Trail = list[dict[str, Any]]  # a report's `late_labels`


def late_labels(blueprint: Blueprint, results: Results, chosen: Sequence[int]) -> list[Trail]:
    """For each of these among the jobs that were learned."""
    trails: list[Trail] = [[] for _ in chosen]
    rows: list[tuple[Trail, Any, int, int]] = [
        (trail, results.learned[n], row, results.first_rows[n] + row)
        for trail, n in zip(trails, chosen, strict=True)
        for row, row_id in enumerate(results.learned[n].ids or ())
        if row_id is not None
    ]
    if not rows:
        return trails
    served = results.forecasts[[place for *_, place in rows]]
    answers = zip(blueprint.predictions(served), blueprint.steps(served), strict=True)
    for (trail, job, row, _), (item, step) in zip(rows, answers, strict=True):
        is_kept = job.served[row] is not None  # or else this forecast was made just now
        trail.append(
            {
                "id": job.ids[row],
                "label": blueprint.parts.task.as_sent(job.labels[row]),
                "is_default": job.is_defaulted,
                "step": step if is_kept else None,
                "served": item if is_kept else None,
            }
        )
    return trails


def ever_shorter(trail: Trail | None) -> Iterator[Trail | None]:
    """What to try in a report that would not fit in a record."""
    if trail:
        yield trail
        yield [each | {"served": None} for each in trail]
    yield None
