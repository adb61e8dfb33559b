"""Listening on a port, and Starlette's routes served there by uvicorn from a thread.

The dashboard and `serve` bring their own. A worker's are here: `/metrics`, `/healthz`, `/readyz`.
"""

import ipaddress
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from processor.http.access import Access
from processor.settings.application import HttpSettings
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
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
        raise DriftlineError(
            f"cannot listen on {host}:{port} ({cause.lower()}); choose another with {flag}"
        ) from error
    # Or each body would wait 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    is_any = ipaddress.ip_address(host).is_unspecified
    return f"http://{'localhost' if is_any else _host_of(listener)}:{port}"


def _host_of(listener: socket.socket) -> str:
    host = listener.getsockname()[0]
    return f"[{host}]" if ":" in host else host


@contextmanager
def serving(
    routes: Sequence[Any],
    listener: socket.socket,
    hosts: Sequence[str],
    middleware: Sequence[Any] = (),
    **options: Any,
) -> Iterator[None]:
    """Answer while the block runs, under these Host headers ("*": any). `options` are uvicorn's."""
    import uvicorn  # Only here, since the local broker needs ports and no web server.
    from starlette.applications import Starlette
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    app = TrustedHostMiddleware(Starlette(routes=routes, middleware=middleware), hosts)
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
def serve_status(
    status: "Status", host: str, port: int, settings: HttpSettings | None = None
) -> Iterator[int]:
    """Answer in the background until the block ends. Yields the port, for when 0 was asked for."""
    listener = listen(host, port, "--http-port")
    routes = [
        metrics_route(status.registry, Access(settings or HttpSettings(), listener)),
        Route("/healthz", lambda _: text("alive") if status.is_alive else text("stuck", 503)),
        Route("/readyz", lambda _: text(status.summary, 200 if status.is_ready else 503)),
        Route("/{other:path}", lambda _: text("Try /metrics, /healthz or /readyz.", 404)),
    ]
    # Probes and Prometheus send host names of their own, and a stray request is not worth a line.
    with listener, serving(routes, listener, ["*"], log_level="error"):
        port = listener.getsockname()[1]
        log.info("Serving /metrics, /healthz and /readyz on %s:%d.", host, port)
        yield port


def metrics_route(registry: CollectorRegistry, access: Access) -> Route:
    def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(registry), media_type=content_type)

    return scraped_route("/metrics", metrics, access)


def scraped_route(path: str, answer: Callable[[Request], Response], access: Access) -> Route:
    """One that needs no token, and that no web site may read."""

    async def guarded(request: Request) -> Response:
        if access.may_scrape(request):
            return answer(request)
        return text(
            "Ask under an IP address or localhost, or have your proxy send that as Host.", 400
        )

    return Route(path, guarded)


def text(line: str, code: int = 200) -> Response:
    return PlainTextResponse(f"{line}\n", code)
