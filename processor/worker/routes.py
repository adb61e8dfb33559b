"""A worker's monitoring routes: `/metrics`, `/healthz` and `/readyz`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.routing import Route

from processor.http.access import Access
from processor.http.server import listen, metrics_route, serving, text
from processor.settings.application import HttpSettings
from processor.worker.status import Status

log = logging.getLogger(__name__)


@contextmanager
def serve_status(status: Status, host: str, port: int, settings: HttpSettings) -> Iterator[int]:
    """Answer in the background until the block ends. Yields the port, for when 0 was asked for."""
    listener = listen(host, port, "--http-port")
    routes = [
        metrics_route(status.registry, Access(settings, listener)),
        Route("/healthz", lambda _: text("alive") if status.is_alive else text("stuck", 503)),
        Route("/readyz", lambda _: text(status.summary, 200 if status.is_ready else 503)),
        Route("/{other:path}", lambda _: text("Try /metrics, /healthz or /readyz.", 404)),
    ]
    # Probes and Prometheus send host names of their own, and a stray request is not worth a line.
    with listener, serving(routes, listener, ["*"], log_level="error"):
        port = listener.getsockname()[1]
        log.info("Serving /metrics, /healthz and /readyz on %s:%d.", host, port)
        yield port
