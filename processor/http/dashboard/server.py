"""The web server: the page, its data, and nothing that writes."""

import ipaddress
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import orjson
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from processor.board import Board, OpenReader
from processor.http.dashboard.tracking import Surfaces
from processor.http.dashboard.views import matching_keys, model_view

DEFAULT_PORT = 8050

# The browser itself then refuses another host's files and any script in a user's text.
# Plotly writes inline styles, and draws a heat map as a data: image.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:"
_HEADERS = [
    ("Content-Security-Policy", _POLICY),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-cache"),
]


@contextmanager
def serve_dashboard(
    board: Board, open_reader: OpenReader, listener: socket.socket
) -> Iterator[str]:
    """Serve from a thread while the block runs, and give the address. The caller feeds `board`."""
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    netloc = f"[{host}]" if address.version == 6 else host
    # On loopback, a request under any other name is some web site's doing (DNS rebinding).
    hosts = ["localhost", netloc] if address.is_loopback else ["*"]
    with Surfaces(board.settings, open_reader) as surfaces:
        config = uvicorn.Config(
            _application(board, surfaces, hosts),
            headers=_HEADERS,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="dashboard")
        thread.start()
        try:
            yield f"http://{'localhost' if address.is_unspecified else netloc}:{port}"
        finally:
            server.should_exit = True
            thread.join()


def _application(board: Board, surfaces: Surfaces, hosts: list[str]) -> Starlette:
    def view(request: Request) -> Response:
        query = request.query_params
        return _json(model_view(board, query.get("stream"), query.get("key")))

    def keys(request: Request) -> Response:
        query = request.query_params
        return _json(matching_keys(board, query.get("stream", ""), query.get("search", "")))

    def surface(request: Request) -> Response:
        stream, key = request.query_params.get("stream", ""), request.query_params.get("key")
        return _json(surfaces.latest(stream, key) if stream in board.streams else None)

    plotly = str(files("plotly") / "package_data" / "plotly.min.js")
    routes = [
        Route("/api/view", view),
        Route("/api/keys", keys),
        Route("/api/surface", surface),
        Route("/healthz", lambda _: PlainTextResponse("ok\n")),
        Route("/plotly.min.js", lambda _: FileResponse(plotly)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    return Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, hosts)])


def _json(content: Any) -> Response:
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, media_type="application/json")
