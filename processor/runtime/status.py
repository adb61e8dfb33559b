"""A worker's condition. Its own thread writes it, and the HTTP server's threads read it."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import final

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from processor.engine import Statistics
from processor.refusals import Reason

log = logging.getLogger(__name__)

_STUCK_SECONDS = 300.0

# Each metric's field of `Statistics`, and its help.
_COUNTERS = {
    "messages": ("messages", "Messages read from the input topic."),
    "rows": ("rows", "Rows learned from."),
    "predictions": ("predictions", "Rows answered with a prediction."),
    "forwarded": ("forwarded", "Messages sent on to their model's partition."),
    "label_timeouts": ("label_timeouts", "Events whose label did not come in time."),
    "evicted_events": ("evicted_events", "Events that stopped waiting because too many were."),
    "expired_models": ("expired_models", "Models forgotten after idle_timeout."),
}
_GAUGES = {
    "models": ("models", "Models held by this worker."),
    "max_models": ("max_models", "Models that this worker's partitions may hold."),
    "waiting_labels": ("waiting", "Events that wait for their label."),
    "recent_loss": ("recent_loss", "Recent MAE, or NLL for classes."),
    "recent_baseline_loss": ("recent_baseline_loss", "The same loss of the naive forecast."),
}


class Phase(StrEnum):
    STARTING = "starting"
    JOINING = "joining"
    RESTORING = "restoring"
    RUNNING = "running"


@final
class Status(Collector):
    def __init__(self, streams: Iterable[str]) -> None:
        self.phase = Phase.STARTING
        self.alive_at = time.monotonic()
        self._outage: str | None = None
        self.streams: Mapping[str, Statistics] = {name: Statistics() for name in streams}
        self.lag: Mapping[tuple[str, int], int] = {}

        disable_created_metrics()
        self.registry = registry = CollectorRegistry()
        self.commits = Histogram(
            "driftline_commit_seconds", "Time to write and commit a transaction.", registry=registry
        )
        self.restores = Histogram(
            "driftline_restore_seconds",
            "Time to restore newly assigned partitions.",
            buckets=(0.1, 0.3, 1, 3, 10, 30, 100, 300),
            registry=registry,
        )
        self.failures = Counter(
            "driftline_failures",
            "Times this worker fell back on its last commit.",
            registry=registry,
        )
        self.snapshot_bytes = Counter(
            "driftline_snapshot_bytes", "Bytes committed to state topics.", registry=registry
        )
        self.lost_offsets = Counter(
            "driftline_lost_offsets", "Input offsets deleted unread.", ["stream"], registry=registry
        )
        for name in self.streams:
            self.lost_offsets.labels(name)
        ProcessCollector(registry=registry)
        registry.register(self)

    @property
    def broker_is_reachable(self) -> bool:
        return self._outage is None

    @property
    def is_alive(self) -> bool:
        """True during an outage too, which a restart would not mend."""
        return time.monotonic() - self.alive_at < _STUCK_SECONDS

    @property
    def is_ready(self) -> bool:
        return self.phase is Phase.RUNNING and self.broker_is_reachable and self.is_alive

    @property
    def summary(self) -> str:
        return self.phase if self.broker_is_reachable else "waiting for Kafka"

    def lose_broker(self, cause: str) -> None:
        if cause != self._outage:
            log.warning("Waiting for Kafka: %s", cause)
        self._outage = cause

    def find_broker(self) -> None:
        if not self.broker_is_reachable:
            log.info("Kafka is back.")
        self._outage = None

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("driftline_ready", "1 while at work.", value=self.is_ready)
        lag = GaugeMetricFamily(
            "driftline_lag", "Offsets not yet committed.", labels=["topic", "partition"]
        )
        for (topic, partition), offsets in self.lag.items():
            lag.add_metric([topic, str(partition)], offsets)
        yield lag
        yield from self._stream_metrics()
        yield self._dead_letters()

    def _stream_metrics(self) -> Iterator[Metric]:
        for family, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, (field, description) in table.items():
                metric = family(f"driftline_{name}", description, labels=["stream"])
                for stream, statistics in self.streams.items():
                    metric.add_metric([stream], getattr(statistics, field))
                yield metric

    def _dead_letters(self) -> Metric:
        metric = CounterMetricFamily(
            "driftline_dead_letters", "Messages refused.", labels=["stream", "reason"]
        )
        for stream, statistics in self.streams.items():
            # Zeros too, because an alert on an increase misses a series that begins at 1.
            for reason in Reason:
                metric.add_metric([stream, reason], statistics.dead_letters[reason])
        return metric
