"""One stream as a whole: its models, its dead letters, and how all its keys fare together."""

from typing import Any, final

import numpy as np

from processor.board.histories import Histories
from processor.board.letters import Letters
from processor.board.points import point_of
from processor.messages.schemas import Report

THROUGHPUT_SECONDS = 120
_KEPT_SECONDS, _MAX_TOPICS = 600, 8
_HALF_LIFE = 200  # rows, as in a report
_POOLED = ("loss", "naive", "coverage")


@final
class StreamBoard:
    def __init__(self) -> None:
        self.models, self.letters = Histories(), Letters()
        self.topics: set[str] = set()
        # For each second with reports: messages, rows, and each of `_POOLED` times its rows.
        self._seconds: dict[int, list[float]] = {}

    def add(self, report: Report, second: int) -> None:
        point = point_of(report)
        messages = self.models.add(report.key, point)
        if len(self.topics) < _MAX_TOPICS:
            self.topics.add(report.source.topic)
        scores = (
            np.nan if s is None else s * report.rows for s in (*point.losses[1:], point.coverage)
        )
        sums = self._seconds.setdefault(second, [0.0] * (2 + len(_POOLED)))
        for at, amount in enumerate((messages, report.rows, *scores)):
            sums[at] += amount
        if len(self._seconds) > _KEPT_SECONDS:
            del self._seconds[min(self._seconds)]

    def throughput(self, now: float) -> list[tuple[float, ...]]:
        """Messages and rows learned in each of the last whole seconds, oldest first."""
        end = int(now - 0.5)  # A second is whole only once its last transaction has committed.
        seconds = range(end - THROUGHPUT_SECONDS, end)
        return [tuple(self._seconds.get(second, (0, 0))[:2]) for second in seconds]

    def pooled(self) -> list[dict[str, Any]]:
        """After each second with reports, its models' recent scores, averaged over recent rows."""
        series, means = [], np.full(len(_POOLED), np.nan)
        for second, (_, rows, *sums) in sorted(self._seconds.items()):
            if rows:
                new = np.divide(sums, rows)
                mixed = new + 0.5 ** (rows / _HALF_LIFE) * (means - new)
                means = np.where(np.isnan(mixed), np.fmax(new, means), mixed)
                series.append({"second": second, **dict(zip(_POOLED, means.tolist(), strict=True))})
        return series
