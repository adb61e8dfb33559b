"""Listening on a port, and Starlette's routes served there by uvicorn from a thread."""

import os
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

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
