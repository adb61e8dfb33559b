"""A worker's condition. Its own threads write the `Status`, and the web server's read it."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, final

import numpy as np
import prometheus_client
from jaxtyping import Shaped
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from processor.engine import Statistics
from processor.refusals import Reason
from producers.records import Offsets

log = logging.getLogger(__name__)

# Each metric's field of `Statistics`, and its help.
_COUNTERS = {
    "messages": ("messages", "Messages read from the input topic."),
    "rows": ("rows", "Rows learned from."),
    "forecasts": ("forecasts", "Forecasts of a series that were published."),
    "predictions": ("predictions", "Rows answered with a prediction."),
    "forwarded": ("forwarded", "Messages sent on to their model's partition."),
    "handed_over": ("handed_over", "Events that `driftline serve` answered and handed over."),
    "label_timeouts": ("label_timeouts", "Events whose label did not come in time."),
    "evicted_events": ("evicted_events", "Events that max_waiting left no room to wait."),
    "expired_models": ("expired_models", "Models forgotten after idle_timeout."),
    "skipped": ("skipped", "Deletes and tombstones passed over."),
    "duplicates": ("duplicates", "Copies of rows that were learned already."),
    "rows_without_id": ("rows_without_id", "Rows learned that deduplicate cannot know again."),
    "forgotten_ids": ("forgotten_ids", "Ids forgotten early because of max_seen_ids."),
    "doubted_timestamps": ("doubted_timestamps", "Records found to be stamped ahead of the rest."),
}
_GAUGES = {
    "models": ("models", "Models held by this worker."),
    "max_models": ("max_models", "Models that this worker's partitions may hold."),
    "waiting_labels": ("waiting", "Events that wait for their label."),
    "held_labels": ("held", "Labelled events that are held until learn_after."),
    "early_labels": ("early", "Labels that wait for their event."),
    "recent_loss": ("recent_loss", "Recent MAE; RMSE for counts and choices, NLL for classes."),
    "recent_baseline_loss": ("recent_baseline_loss", "The same loss of the naive forecast."),
}
_BY_FEATURE = ("stream", "feature")
# Each metric's field of `Readings`, and its help.
_FEATURE_GAUGES = {
    "feature_missing_share": ("missing", "Share of recent rows without the feature."),
    "feature_unseen_share": ("unseen", "Share of its recent values that were never seen before."),
    "feature_shift": ("shift", "How far it has moved: for a number, in standard deviations."),
}
# By the count in `Statistics` whose rise calls for them.
_WARNINGS = {
    "evicted_events": "Stream %r is at `max_waiting`, and %d event(s) have had no room to wait. "
    "Nothing is learned from them, and their labels are refused. Raise `max_waiting`.",
    "rows_without_id": "Stream %r has learned %d row(s) with no id, whose copies `deduplicate` "
    "cannot tell. Check `id_field`.",
    "forgotten_ids": "Stream %r has forgotten %d id(s) before `deduplicate` was over. "
    "Raise `max_seen_ids`.",
    "doubted_timestamps": "Stream %r has had %d record(s) stamped ahead of those that followed. "
    "They have not moved its clock, but a producer's clock may be wrong.",
}


class Phase(StrEnum):
    STARTING = "starting"
    JOINING = "joining"
    RESTORING = "restoring"
    RUNNING = "running"


@final
class Status(Collector):
    seconds_between_warnings = 600.0
    most_features = 100  # of a stream that get series of their own
    other_features = "(others)"

    def __init__(self, streams: Iterable[str], stuck_after: float) -> None:
        self._stuck_after = stuck_after
        self.phase = Phase.STARTING
        self.alive_at = time.monotonic()
        self._outage: str | None = None
        self._registry_outage: str | None = None
        self.streams: Mapping[str, Statistics] = {name: Statistics() for name in streams}
        self.lag: Offsets = {}
        self._warned: dict[tuple[str, str], tuple[int, float]] = {}  # of how many, and when

        prometheus_client.disable_created_metrics()
        self.registry = registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "driftline", "registry": registry}
        seconds = (0.1, 0.3, 1, 3, 10, 30, 100, 300)
        self.commits = Histogram("commit_seconds", "Time to write and commit a transaction.", **own)
        self.restores = Histogram(
            "restore_seconds", "Time to restore newly assigned partitions.", buckets=seconds, **own
        )
        self.failures = Counter(
            "failures", "Times this worker fell back on its last commit.", **own
        )
        self.snapshot_bytes = Counter("snapshot_bytes", "Bytes committed to state topics.", **own)
        self.lost_offsets = Counter(
            "lost_offsets", "Input offsets deleted unread.", ["stream"], **own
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
        return time.monotonic() - self.alive_at < self._stuck_after

    @property
    def is_ready(self) -> bool:
        return self.summary == Phase.RUNNING and self.is_alive

    @property
    def summary(self) -> str:
        if not self.broker_is_reachable:
            return "waiting for Kafka"
        return "waiting for the schema registry" if self._registry_outage else self.phase

    def update(self, streams: Mapping[str, Statistics]) -> None:
        """Take the engine's counts, and warn now and then of what they show, and of ill input."""
        self.streams, now = {**self.streams, **streams}, time.monotonic()
        for name, statistics in streams.items():
            for warning in statistics.health.warnings(now) if statistics.health else ():
                log.warning("Stream %r: %s", name, warning)
            for field, warning in _WARNINGS.items():
                count = getattr(statistics, field)
                told, when = self._warned.get((name, field), (0, -math.inf))
                if count > told and now - when >= self.seconds_between_warnings:
                    self._warned[name, field] = count, now
                    log.warning(warning, name, count)

    def lose_broker(self, cause: str) -> None:
        if cause != self._outage:
            log.warning("Waiting for Kafka: %s", cause)
        self._outage = cause

    def find_broker(self) -> None:
        if not self.broker_is_reachable:
            log.info("Kafka is back.")
        self._outage = None

    def lose_registry(self, cause: str) -> None:
        if cause != self._registry_outage:
            log.warning("Waiting for the schema registry: %s", cause)
        self._registry_outage = cause

    def find_registry(self) -> None:
        if self._registry_outage:
            log.info("No longer waiting for the schema registry.")
        self._registry_outage = None

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("driftline_ready", "1 while at work.", value=self.is_ready)
        lag = GaugeMetricFamily(
            "driftline_lag", "Offsets not yet committed.", labels=["topic", "partition"]
        )
        for (topic, partition), offsets in self.lag.items():
            lag.add_metric([topic, str(partition)], offsets)
        yield lag
        yield from self._stream_metrics()
        yield from self._health_metrics()

    def _stream_metrics(self) -> Iterator[Metric]:
        for family, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, (field, description) in table.items():
                metric = family(f"driftline_{name}", description, labels=["stream"])
                for stream, statistics in self.streams.items():
                    metric.add_metric([stream], getattr(statistics, field))
                yield metric
        metric = CounterMetricFamily(
            "driftline_dead_letters", "Messages refused.", labels=["stream", "reason"]
        )
        for stream, statistics in self.streams.items():
            # Zeros too, because an alert on an increase misses a series that begins at 1.
            for reason in Reason:
                metric.add_metric([stream, reason], statistics.dead_letters[reason])
        yield metric

    def _health_metrics(self) -> Iterator[Metric]:
        healths = {stream: each.health for stream, each in self.streams.items() if each.health}
        for name, (field, description) in _FEATURE_GAUGES.items():
            gauge = GaugeMetricFamily(f"driftline_{name}", description, labels=_BY_FEATURE)
            for stream, health in healths.items():
                values = getattr(health.readings, field)
                for feature, value in self._by_feature(health.features, values, np.fmax):
                    if not math.isnan(value):
                        gauge.add_metric([stream, feature], value)
            yield gauge
        warned = CounterMetricFamily(
            "driftline_feature_warnings", "Sudden changes in the feature.", labels=_BY_FEATURE
        )
        shift = GaugeMetricFamily(
            "driftline_forecast_shift", "How far the forecasts have moved.", labels=["stream"]
        )
        for stream, health in healths.items():
            for feature, count in self._by_feature(health.features, health.warned, np.add):
                warned.add_metric([stream, feature], count)
            shift.add_metric([stream], health.readings.forecast_shift)
        yield from (warned, shift)

    def _by_feature(
        self, features: Sequence[str], values: Shaped[np.ndarray, " features"], pool: np.ufunc
    ) -> Iterator[tuple[str, float]]:
        yield from zip(features, values[: self.most_features].tolist(), strict=False)
        if len(features) > self.most_features:
            yield self.other_features, float(pool.reduce(values[self.most_features :]))
