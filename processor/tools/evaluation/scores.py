"""The scores of a stream's models, taken together."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from processor.learning.model import Model

Metrics = dict[str, float | None]


@dataclass(frozen=True)
class Scores:
    """Shaped as in a report: `metrics` and `baseline` each hold `recent` and `total`."""

    rows: int
    metrics: dict[str, Metrics]
    baseline: dict[str, Metrics]
    baseline_name: str


def pool(models: Iterable[Model]) -> Scores:
    """Every row counts equally, whichever model it went to."""
    summaries = [model.summary() for model in models]
    rows = [summary["rows_seen"] for summary in summaries]
    names = {summary["baseline"]["name"] for summary in summaries}

    def spans(part: str) -> dict[str, Metrics]:
        return {
            span: _pool_metrics([summary[part][span] for summary in summaries], rows)
            for span in ("recent", "total")
        }

    name = names.pop() if len(names) == 1 else "best per key"
    return Scores(sum(rows), spans("metrics"), spans("baseline"), name)


def _pool_metrics(parts: Sequence[dict[str, Any]], rows: Sequence[int]) -> Metrics:
    if len(parts) == 1:
        return parts[0]
    names = parts[0] if parts else ()
    return {name: _mean(name, [part[name] for part in parts], rows) for name in names}


def _mean(name: str, values: Sequence[float | None], rows: Sequence[int]) -> float | None:
    known = [(value, count) for value, count in zip(values, rows, strict=True) if value is not None]
    if not (total := sum(count for _, count in known)):
        return None
    if name == "rmse":
        return math.hypot(*(value * math.sqrt(count / total) for value, count in known))
    return sum(value * count for value, count in known) / total
