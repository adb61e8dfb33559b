"""What reports say of single rows: labels beside the forecasts that they were served."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from jaxtyping import Float

from processor.documents import Each
from processor.learning.blueprint import Blueprint
from processor.learning.jobs import Learn, Revised
from processor.learning.runner import Results
from processor.learning.series import forecasts
from processor.messages.schemas import LastRow
from producers.values import spelling

Trail = list[dict[str, Any]]  # a report's `late_labels`

_MOST_CLASSES = 50  # whose delays a report has room for
NOT_KEPT = {"step": None, "served": None}  # Such a row is forecast only when its label comes.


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
    answers = as_served(blueprint, results.forecasts[[place for *_, place in rows]])
    for (trail, job, row, _), answer in zip(rows, answers, strict=True):
        if isinstance(served := job.served[row], Revised):
            answer = served.told
        label = blueprint.parts.task.as_sent(job.labels[row])
        about = {"id": job.ids[row], "label": label, "is_default": job.is_defaulted}
        trail.append(about | (NOT_KEPT if served is None else answer))
    return trails


def as_served(
    blueprint: Blueprint, served: Float[np.ndarray, "rows served"]
) -> list[dict[str, Any]]:
    """For each forecast, the `step` of the model that made it and the item that was `served`."""
    pairs = zip(blueprint.steps(served), blueprint.predictions(served), strict=True)
    return [{"step": step, "served": item} for step, item in pairs]


def waiting(blueprint: Blueprint, jobs: Sequence[Learn]) -> Each | None:
    """For `documents.render`: each job's `Waiting`."""
    if not blueprint.settings.label_timeout:
        return None
    names, documents = _class_names(blueprint), []
    known, by_class = None, None
    for job in jobs:
        events, delays = job.waiting
        if delays != known:  # which no timeout changes
            known, by_class = delays, _by_class(names, *delays)
        documents.append({"events": events, "delays": by_class})
    return Each(documents)


def _by_class(names: Sequence[str], labels: Sequence[int], delays: Any) -> dict[str, Any]:
    by_class = {
        name: {
            "labels": count,
            "median": ages and round(ages[0]) / 1000,
            "ninth_decile": ages and round(ages[1]) / 1000,
        }
        for name, count, ages in zip(names, labels, delays or repeat(None), strict=False)
        if count
    }
    if len(by_class) <= _MOST_CLASSES:
        return by_class
    return dict(sorted(by_class.items(), key=lambda each: -each[1]["labels"])[:_MOST_CLASSES])


def horizons(blueprint: Blueprint, jobs: Sequence[Learn]) -> Each | None:
    """Likewise, each job's list of `Horizon`."""
    if not (horizon := blueprint.settings.horizon):
        return None
    return Each([forecasts.reported(job.horizons or {}, horizon) or None for job in jobs])


def _class_names(blueprint: Blueprint) -> Sequence[str]:
    return blueprint.parts.task.classes or (
        spelling(blueprint.settings.default_label or 0),
        "other",
    )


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
