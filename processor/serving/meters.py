"""A server's Prometheus metrics."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import final

import prometheus_client
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from processor.serving.endpoints import Endpoint

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5)


@final
class Meters(Collector):
    def __init__(self, endpoints: Mapping[str, Endpoint]) -> None:
        self._endpoints = endpoints
        # Zeros too, because an alert on an increase misses a series that begins at 1.
        self.requests = Counter({(name, code): 0 for name in endpoints for code in (200, 422, 429)})
        self.not_handed_over = Counter(dict.fromkeys(endpoints, 0))
        prometheus_client.disable_created_metrics()
        self.registry = registry = CollectorRegistry()
        description = "Time to answer a request."
        self.seconds = Histogram(
            "driftline_request_seconds", description, buckets=_SECONDS, registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    @property
    def is_ready(self) -> bool:
        return all(endpoint.freshness.staleness < math.inf for endpoint in self._endpoints.values())

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("driftline_ready", "1 once it has caught up.", value=self.is_ready)
        requests = CounterMetricFamily(
            "driftline_requests", "Requests, by their status.", labels=["stream", "code"]
        )
        for (stream, code), count in self.requests.items():
            requests.add_metric([stream, str(code)], count)
        lost = CounterMetricFamily(
            "driftline_not_handed_over", "Events that Kafka did not confirm.", labels=["stream"]
        )
        staleness = GaugeMetricFamily(
            "driftline_staleness_seconds", "Seconds since it was last current.", labels=["stream"]
        )
        models = GaugeMetricFamily("driftline_replica_models", "Models held.", labels=["stream"])
        for stream, endpoint in self._endpoints.items():
            lost.add_metric([stream], self.not_handed_over[stream])
            staleness.add_metric([stream], endpoint.freshness.staleness)
            models.add_metric([stream], endpoint.replica.count)
        yield from (requests, lost, staleness, models)
