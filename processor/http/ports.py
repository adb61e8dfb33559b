"""Ports on loopback."""

import os
import socket

from producers.errors import DriftlineError

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    """A loopback port on which nothing listens at this moment."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def listen(host: str, port: int) -> socket.socket:
    """A listening socket, or an error that says why the address cannot be had."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
        raise DriftlineError(
            f"cannot listen on {host}:{port} ({cause.lower()}); choose another with --port"
        ) from error
