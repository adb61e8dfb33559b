"""Listening on a port, and Starlette's routes served there by uvicorn from a thread.

The dashboard brings routes of its own. A worker's are here: `/metrics`, `/healthz` and `/readyz`.
"""

import logging
import os
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from producers.errors import DriftlineError

if TYPE_CHECKING:
    from processor.runtime.status import Status

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    """A loopback port on which nothing listens at this moment."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    """A listening socket, or an error that says why the address cannot be had."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
        raise DriftlineError(
            f"cannot listen on {host}:{port} ({cause.lower()}); choose another with {flag}"
        ) from error


@contextmanager
def serving(
    routes: Sequence[Any], listener: socket.socket, hosts: Sequence[str], **options: Any
) -> Iterator[None]:
    """Answer while the block runs, under these Host headers ("*": any). `options` are uvicorn's."""
    import uvicorn  # Only here, since the local broker needs ports and no web server.
    from starlette.applications import Starlette
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    app = TrustedHostMiddleware(Starlette(routes=routes), hosts)
    # Pages and probes ask every few seconds, and would drown the log.
    options |= {"log_config": None, "access_log": False}
    server = uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=1, **options))
    thread = threading.Thread(target=server.run, args=([listener],), name="http")
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def serve_status(status: "Status", host: str, port: int) -> Iterator[int]:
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
