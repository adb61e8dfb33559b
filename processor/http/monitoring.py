"""The routes `/metrics`, `/healthz` and `/readyz`."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client.exposition import choose_encoder

from processor.runtime.status import Status
from producers.errors import DriftlineError

log = logging.getLogger(__name__)


@contextmanager
def serve_status(status: Status, host: str, port: int) -> Iterator[int]:
    """Answer in the background until the block ends. Yields the port, for when 0 was asked for."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: Any) -> None:
            log.debug("A monitoring request failed.", exc_info=True)

    try:
        server = Server((host, port), _handler(status))
    except OSError as error:
        raise DriftlineError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        log.info("Serving /metrics, /healthz and /readyz on %s:%d.", host, server.server_port)
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _handler(status: Status) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            route = self.path.partition("?")[0]
            if route == "/metrics":
                encode, content_type = choose_encoder(self.headers.get("Accept", ""))
                self._reply(HTTPStatus.OK, encode(status.registry), content_type)
            elif route == "/healthz":
                self._probe(status.is_alive, "alive" if status.is_alive else "stuck")
            elif route == "/readyz":
                self._probe(status.is_ready, status.summary)
            else:
                self._reply(HTTPStatus.NOT_FOUND, b"Try /metrics, /healthz or /readyz.\n")

        def log_message(self, *_: Any) -> None:
            """Probes come every few seconds, and would drown the log."""

        def _probe(self, passed: bool, text: str) -> None:
            code = HTTPStatus.OK if passed else HTTPStatus.SERVICE_UNAVAILABLE
            self._reply(code, f"{text}\n".encode())

        def _reply(self, code: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(code)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    return Handler
