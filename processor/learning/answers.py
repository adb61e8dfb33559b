"""From a program's flat numbers to the fields of reports and predictions."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
import orjson
from jaxtyping import Float

from filters.prequential.scoreboard import WINDOWS
from processor.learning.blueprint import Blueprint
from processor.learning.documents import Each
from processor.learning.vocabulary import Vocabulary

_LONGEST_FLOAT = -1.2345678901234567e-100


def report_fields(
    blueprint: Blueprint,
    summaries: Float[np.ndarray, "reports summary"],
    vocabularies: Sequence[Vocabulary],
) -> dict[str, Any]:
    """What each report says of its model, as a shape for `documents.render`."""
    program, settings = blueprint.program, blueprint.settings
    summary, scoreboard = program.summary.unflatten(summaries), program.scoreboard

    def scores(table: Float[np.ndarray, "reports windows fields"], window: str) -> dict[str, Any]:
        return dict(zip(scoreboard.fields, table[:, WINDOWS.index(window)].T, strict=True))

    baselines = summary.scores.baseline_index.astype(int).tolist()
    weights = dict(zip(("min", "max", "rms"), summary.weights.T, strict=False))
    names, mean, std = [None] * 3 if weights else _coefficients(blueprint, summary, vocabularies)
    return {
        "step": summary.step.astype(int),
        "rows": summary.rows.astype(int),
        "rows_seen": summary.rows_seen.astype(int),
        "update": "ridge" if settings.task == "regression" and not settings.hidden else "r-vga",
        "drift": summary.drift.astype(bool),
        "posterior": {
            "parameters": program.learner.parameters,
            "names": names,
            "mean": mean,
            "std": std,
            "weights": weights or None,
            "mean_std": summary.mean_std,
            "q": summary.q,
            "noise_variance": summary.noise_variance,
        },
        "metrics": {window: scores(summary.scores.model, window) for window in WINDOWS},
        "baseline": {
            "name": Each([scoreboard.baselines[index] for index in baselines]),
            "recent": scores(summary.scores.baseline, "recent"),
            "total": scores(summary.scores.baseline, "total"),
        },
    }


def _coefficients(
    blueprint: Blueprint, summary: Any, vocabularies: Sequence[Vocabulary]
) -> tuple[Any, Any, Any]:
    """The names, means and standard deviations of those that each model uses."""
    if len(set(vocabularies)) == 1:
        names, used = _coefficient_names(blueprint, vocabularies[0])
        return names, summary.mean[:, used], summary.std[:, used]
    listed = [_coefficient_names(blueprint, vocabulary) for vocabulary in vocabularies]

    def in_use(table: Float[np.ndarray, "reports coefficients"]) -> Each:
        pairs = zip(table.tolist(), listed, strict=True)
        return Each([list(compress(row, used)) for row, (_, used) in pairs])

    return Each([names for names, _ in listed]), in_use(summary.mean), in_use(summary.std)


@lru_cache(maxsize=1024)
def _coefficient_names(
    blueprint: Blueprint, vocabulary: Vocabulary
) -> tuple[list[str], list[bool]]:
    """The names of the coefficients in use, and which coefficients those are."""
    settings = blueprint.settings
    names = [*settings.numeric_fields, *vocabulary.column_names(settings.categorical_fields)]
    if settings.intercept:
        names.append("intercept")
    if blueprint.classes and settings.task == "multiclass":
        names = [name and f"{label}:{name}" for label in blueprint.classes.names for name in names]
    return [name for name in names if name], [name is not None for name in names]


def predictions(
    blueprint: Blueprint, served: Float[np.ndarray, "rows served"]
) -> list[dict[str, Any]]:
    forecast = blueprint.program.served.unflatten(served).forecast
    if blueprint.classes is None:
        columns = (forecast.mean, forecast.std, forecast.lower, forecast.upper)
        return [
            {"mean": mean, "std": std, "lower": lower, "upper": upper}
            for mean, std, lower, upper in np.stack(columns, axis=1).tolist()
        ]
    labels, names = blueprint.classes.labels, blueprint.classes.names
    probabilities = np.asarray(forecast.probabilities)
    return [
        {"label": labels[best], "probabilities": dict(zip(names, row, strict=True))}
        for best, row in zip(probabilities.argmax(1).tolist(), probabilities.tolist(), strict=True)
    ]


def with_ids(rows: list[dict[str, Any]], ids: list[Any] | None) -> list[dict[str, Any]]:
    if ids is None:
        return rows
    pairs = zip(ids, rows, strict=True)
    return [row if row_id is None else {"id": row_id, **row} for row_id, row in pairs]


def most_prediction_bytes(blueprint: Blueprint) -> int:
    """The longest that one row's prediction can be in JSON, with its comma but without an id."""
    if blueprint.classes is None:
        row: Any = dict.fromkeys(("mean", "std", "lower", "upper"), _LONGEST_FLOAT)
    else:
        names = blueprint.classes.names
        longest = max(names, key=lambda name: len(orjson.dumps(name)))
        row = {"label": longest, "probabilities": dict.fromkeys(names, _LONGEST_FLOAT)}
    return len(orjson.dumps(row)) + 1
