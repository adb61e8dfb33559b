"""A report, cut down to what is drawn of it."""

import heapq
from itertools import islice
from typing import Any, NamedTuple

from processor.messages.schemas import Standing

MAX_COEFFICIENTS = 8
_MAX_EFFECTS, _MAX_MEMBERS, _MAX_ACTIONS = 12, 16, 8


class Point(NamedTuple):
    """One report. Its `score_name` says whether a score is an accuracy, a reward or an error."""

    step: int
    rows_seen: int
    drift: bool
    update: str
    parameters: int
    q: float | None
    mean_std: float | None
    coefficients: list[tuple[str, float, float]]  # name, mean, standard deviation
    effects: list[tuple[str, float, float | None]]  # name, size, uncertainty; the strongest first
    members: dict[str, float]  # their weights in a blend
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
    auc: float | None
    total_auc: float | None
    shares: dict[str, float]  # of the actions that were lately taken most
    last_row: tuple[float | None, ...] | None  # its label, and its forecast's mean and interval
    waiting: int | None  # events

    @property
    def losses(self) -> tuple[str, float | None, float | None]:
        """The recent score by which the model is judged: its name, the model's and the naive."""
        if self.score_name == "accuracy":
            return "log loss", self.nll, self.baseline_nll
        return self.score_name, self.score, self.baseline_score

    def of_series(self) -> "Point":
        """Under a `period`, a report's naive forecast and its last row mix all series."""
        return self._replace(baseline_score=None, total_baseline_score=None, last_row=None)

    @property
    def shortfall(self) -> float | None:
        """How much worse it is than the naive forecast, as a share of that."""
        name, own, naive = self.losses
        if own is None or not naive:
            return None
        return (naive - own if name == "reward" else own - naive) / abs(naive)


def point_of(report: Standing) -> Point:
    """Of a report, or of a stored model's summary."""
    metrics, baseline, posterior = report.metrics, report.baseline, report.posterior
    score = next(name for name in ("accuracy", "reward", "mae") if hasattr(metrics.total, name))
    # What an even split would have earned is an estimate, and only that over all rows is steady.
    even_split = getattr(baseline.total, "value", None)
    effects = getattr(posterior, "effects", [])[:_MAX_EFFECTS]
    members = islice(getattr(posterior, "members", {}).items(), _MAX_MEMBERS)
    last_row, waiting = (getattr(report, name, None) for name in ("last_row", "waiting"))
    point = Point(
        step=report.step,
        rows_seen=report.rows_seen,
        drift=report.drift,
        update=report.update,
        parameters=posterior.parameters,
        q=posterior.q,
        mean_std=posterior.mean_std,
        coefficients=_clearest_coefficients(posterior),
        effects=[(each.name, each.size, each.uncertainty) for each in effects if each.size],
        members={name: round(weight or 0.0, 4) for name, weight in members},
        batch_nll=getattr(metrics.batch, "nll", None),
        nll=getattr(metrics.recent, "nll", None),
        total_nll=getattr(metrics.total, "nll", None),
        baseline_nll=getattr(baseline.recent, "nll", None),
        score_name="MAE" if score == "mae" else score,
        batch_score=getattr(metrics.batch, score, None),
        score=getattr(metrics.recent, score, None),
        total_score=getattr(metrics.total, score, None),
        baseline_score=even_split if report.actions else getattr(baseline.recent, score, None),
        total_baseline_score=even_split if report.actions else getattr(baseline.total, score, None),
        baseline_name=baseline.name,
        coverage=getattr(metrics.recent, "coverage", None),
        auc=getattr(metrics.recent, "auc", None),
        total_auc=getattr(metrics.total, "auc", None),
        shares=_largest_shares(report),
        last_row=tuple(vars(last_row).values()) if last_row else None,
        waiting=waiting and waiting.events,
    )
    return point.of_series() if getattr(report, "horizons", None) else point


def _largest_shares(report: Standing) -> dict[str, float]:
    """In the report's order, so that two which swap ranks keep their places."""
    shares = {name: each.recent.share or 0.0 for name, each in (report.actions or {}).items()}
    largest = heapq.nlargest(_MAX_ACTIONS, shares, shares.__getitem__)
    return {name: round(share, 4) for name, share in shares.items() if name in largest}


def _clearest_coefficients(posterior: Any) -> list[tuple[str, float, float]]:
    """Those furthest from zero in standard deviations, in the report's order."""
    columns = zip(posterior.names or (), posterior.mean or (), posterior.std or (), strict=False)
    known = [(name, m, s) for name, m, s in columns if m is not None and s is not None]
    clearest = set(heapq.nlargest(MAX_COEFFICIENTS, known, lambda c: abs(c[1]) / (c[2] or 1)))
    return [column for column in known if column in clearest]
