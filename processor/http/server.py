"""Listening on a port, and Starlette's routes served there by uvicorn from a thread."""

import ipaddress
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from processor.http.access import Access
from producers.errors import DriftlineError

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
