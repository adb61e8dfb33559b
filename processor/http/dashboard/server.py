"""The routes of the dashboard: the page, its data, and nothing that writes."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import orjson
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from processor.board import Board, OpenReader
from processor.http.dashboard.surfaces import Surfaces
from processor.http.dashboard.views import matching_keys, model_view
from processor.http.server import serving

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
    surfaces = Surfaces(board.settings, open_reader)
    with surfaces, serving(_routes(board, surfaces), listener, hosts, headers=_HEADERS):
        yield f"http://{'localhost' if address.is_unspecified else netloc}:{port}"


def _routes(board: Board, surfaces: Surfaces) -> list[BaseRoute]:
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
    return [
        Route("/api/view", view),
        Route("/api/keys", keys),
        Route("/api/surface", surface),
        Route("/healthz", lambda _: PlainTextResponse("ok\n")),
        Route("/plotly.min.js", lambda _: FileResponse(plotly)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]


def _json(content: Any) -> Response:
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, media_type="application/json")
