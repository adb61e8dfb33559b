"""The Prometheus metrics of a worker and of a server, with their own help texts."""

from prometheus_client import CollectorRegistry

from processor.serving.meters import Meters
from processor.worker.status import Status


def lists() -> dict[str, str]:
    return {
        "worker metrics": _list(Status([], stuck_after=1).registry),
        "server metrics": _list(Meters({}).registry),
    }


def _list(registry: CollectorRegistry) -> str:
    return "\n".join(
        f"- **`{metric.name}{'_total' * (metric.type == 'counter')}`**: {metric.documentation}"
        for metric in registry.collect()
        if metric.name.startswith("driftline_")
    )
