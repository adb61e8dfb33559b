"""One stream as a whole: its models, its dead letters, and how all its keys fare together."""

from typing import Any, final

from processor.messages.schemas import Report
from processor.monitoring.board.histories import Histories
from processor.monitoring.board.letters import Letters
from processor.monitoring.board.points import point_of

THROUGHPUT_SECONDS = 120
_KEPT_SECONDS, _MAX_TOPICS = 600, 8
_HALF_LIFE = 200  # rows, as in a report
_POOLED = ("loss", "naive", "coverage")


@final
class StreamBoard:
    def __init__(self) -> None:
        self.models, self.letters = Histories(), Letters()
        self.topics: set[str] = set()
        # For each second with reports: messages, rows, and for each of `_POOLED` the rows of the
        # reports that have it, and its sum over those. A young model has no scores yet.
        self._seconds: dict[int, list[float]] = {}

    def add(self, report: Report, second: int) -> None:
        point = point_of(report)
        messages = self.models.add(report.key, point)
        if len(self.topics) < _MAX_TOPICS:
            self.topics.add(report.source.topic)
        amounts: list[float] = [messages, report.rows]
        for score in (*point.losses[1:], point.coverage):
            amounts += (0, 0) if score is None else (report.rows, score * report.rows)
        sums = self._seconds.setdefault(second, [0.0] * len(amounts))
        for at, amount in enumerate(amounts):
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
        series, means = [], dict.fromkeys(_POOLED)
        for second, (_, rows, *sums) in sorted(self._seconds.items()):
            for name, scored, total in zip(_POOLED, sums[::2], sums[1::2], strict=True):
                if scored:
                    new, old = total / scored, means[name]
                    kept = 0.5 ** (scored / _HALF_LIFE)
                    means[name] = new if old is None else new + kept * (old - new)
            if rows:
                series.append({"second": second, **means})
        return series
