"""One stream as a whole: its models, its dead letters, and how all its keys fare together."""

from dataclasses import dataclass, field
from typing import Any, final

from processor.messages.schemas import Report
from processor.monitoring.board.histories import Histories
from processor.monitoring.board.letters import Letters
from processor.monitoring.board.points import point_of

THROUGHPUT_SECONDS = 120
_KEPT_SECONDS, _MAX_TOPICS = 600, 8


@dataclass(slots=True)
class _Second:
    messages: int = 0
    rows: int = 0
    pooled: dict[str, float | None] = field(default_factory=dict)  # as it ended


@final
class StreamBoard:
    def __init__(self) -> None:
        self.models, self.letters = Histories(), Letters()
        self.topics: set[str] = set()
        self.reported_at = 0  # in seconds
        self._seconds: dict[int, _Second] = {}  # those with reports

    def add(self, report: Report, second: int) -> None:
        own = self._seconds.setdefault(second, _Second())
        own.messages += self.models.add(report.key, point_of(report))
        own.rows += report.rows
        if len(self.topics) < _MAX_TOPICS:
            self.topics.add(report.source.topic)
        # Partitions are read in any order, and the latest second is to have them all.
        self.reported_at = max(self.reported_at, second)
        own.pooled = self._seconds[self.reported_at].pooled = self.models.pool.means()
        if len(self._seconds) > _KEPT_SECONDS:
            del self._seconds[min(self._seconds)]

    def throughput(self, now: float) -> list[tuple[int, int]]:
        """Messages and rows learned in each of the last whole seconds, oldest first."""
        end = int(now - 0.5)  # A second is whole only once its last transaction has committed.
        seconds = (self._seconds.get(at, _Second()) for at in range(end - THROUGHPUT_SECONDS, end))
        return [(each.messages, each.rows) for each in seconds]

    def pooled(self) -> list[dict[str, Any]]:
        """The scores of all its models together, after each second with reports."""
        return [{"second": at, **self._seconds[at].pooled} for at in sorted(self._seconds)]
