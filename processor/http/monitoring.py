"""The routes `/metrics`, `/healthz` and `/readyz`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from processor.http.server import listen, serving
from processor.runtime.status import Status

log = logging.getLogger(__name__)


@contextmanager
def serve_status(status: Status, host: str, port: int) -> Iterator[int]:
    """Answer in the background until the block ends. Yields the port, for when 0 was asked for."""

    def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(status.registry), media_type=content_type)

    routes = [
        Route("/metrics", metrics),
        Route("/healthz", lambda _: _text("alive") if status.is_alive else _text("stuck", 503)),
        Route("/readyz", lambda _: _text(status.summary, 200 if status.is_ready else 503)),
        Route("/{other:path}", lambda _: _text("Try /metrics, /healthz or /readyz.", 404)),
    ]
    listener = listen(host, port, "--http-port")
    # Probes and Prometheus send host names of their own, and a stray request is not worth a line.
    with listener, serving(routes, listener, ["*"], log_level="error"):
        port = listener.getsockname()[1]
        log.info("Serving /metrics, /healthz and /readyz on %s:%d.", host, port)
        yield port


def _text(line: str, code: int = 200) -> Response:
    return PlainTextResponse(f"{line}\n", code)
