"""The routes of the dashboard: the page, its data, and nothing that writes."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import orjson
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from processor.http.access import Access
from processor.http.gate import Gate
from processor.http.server import address_of, serving
from processor.monitoring.board import Board, OpenReader
from processor.monitoring.dashboard import views
from processor.monitoring.dashboard.sign_in import SignIn
from processor.monitoring.dashboard.tracking import Trackers
from processor.topics.group_health import GroupWatcher

DEFAULT_PORT = 8050

# The browser itself then refuses another host's files and any script in a user's text.
# Plotly writes inline styles, and draws a heat map as a data: image.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:"
_HEADERS = [
    ("Content-Security-Policy", _POLICY),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "private, no-cache"),
]


@contextmanager
def serve_dashboard(
    board: Board,
    open_reader: OpenReader,
    listener: socket.socket,
    watcher: GroupWatcher | None = None,
) -> Iterator[str]:
    """Serve from a thread while the block runs, and give the address. The caller feeds `board`."""
    trackers = Trackers(board.settings, open_reader)
    routes, access = _routes(board, trackers, watcher), Access(board.settings.http, listener)
    guards = [Middleware(SignIn, access, Gate(board.settings.http, access))] if access.token else []
    with trackers, serving(routes, listener, access.hosts, guards, headers=_HEADERS):
        yield address_of(listener)


def _routes(board: Board, trackers: Trackers, watcher: GroupWatcher | None) -> list[BaseRoute]:
    def view(request: Request) -> Response:
        return _json(views.page(board, watcher.latest if watcher else {}, request.query_params))

    def keys(request: Request) -> Response:
        query = request.query_params
        return _json(views.matching_keys(board, query.get("stream", ""), query.get("search", "")))

    def tracked(request: Request) -> Response:
        stream, key = request.query_params.get("stream", ""), request.query_params.get("key")
        found = trackers.latest(stream, key) if stream in board.streams else {}
        return _json(found.get(request.url.path.removeprefix("/api/")))

    plotly = str(files("plotly") / "package_data" / "plotly.min.js")
    return [
        Route("/api/view", view),
        Route("/api/keys", keys),
        Route("/api/surface", tracked),
        Route("/api/inspection", tracked),
        Route("/healthz", lambda _: PlainTextResponse("ok\n")),
        Route("/plotly.min.js", lambda _: FileResponse(plotly)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]


def _json(content: Any) -> Response:
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, media_type="application/json")
