"""What reports say of single rows: labels beside the forecasts that they were served."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from processor.engine.runner import Results
from processor.learning.blueprint import Blueprint
from processor.messages.schemas import LastRow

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


def last_rows(blueprint: Blueprint, results: Results, chosen: list[int]) -> LastRow | None:
    """For `documents.render`. They are for drawing, so half their digits will do."""
    if blueprint.parts.task.outputs or blueprint.parts.task.classes:
        return None
    places = results.last_rows[chosen]
    forecast = blueprint.program.served.unflatten(results.forecasts[places]).forecast
    with np.errstate(over="ignore"):
        short: Any = {
            n: getattr(forecast, n).astype(np.float32) for n in ("mean", "lower", "upper")
        }
    labels: Any = results.labels[places]
    return LastRow.model_construct(label=labels, **short)


def ever_shorter(trail: Trail | None) -> Iterator[Trail | None]:
    """What to try in a report that would not fit in a record."""
    if trail:
        yield trail
        yield [each | {"served": None} for each in trail]
    yield None
