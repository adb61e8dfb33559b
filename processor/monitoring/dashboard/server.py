"""The routes of the dashboard: the page, its data, and nothing that writes."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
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
from processor.http.server import address_of, serving, text
from processor.monitoring.board import Board
from processor.monitoring.dashboard import search, stored_views, views
from processor.monitoring.dashboard.sign_in import SignIn
from processor.monitoring.dashboard.sources import Query, Sources
from processor.monitoring.topics import Topics
from processor.monitoring.workers import GroupWatcher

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
    board: Board, topics: Topics, listener: socket.socket, watcher: GroupWatcher | None = None
) -> Iterator[str]:
    """Serve from a thread while the block runs, and give the address. The caller feeds `board`."""
    access = Access(board.settings.http, listener)
    guards = [Middleware(SignIn, access, Gate(board.settings.http, access))] if access.token else []
    with (
        Sources(board, topics, watcher) as sources,
        serving(_routes(sources), listener, access.hosts, guards, headers=_HEADERS),
    ):
        yield address_of(listener)


def _routes(sources: Sources) -> list[BaseRoute]:
    def api(name: str, view: Callable[[Sources, Query], Any]) -> Route:
        return Route(f"/api/{name}", lambda request: _json(view(sources, request.query_params)))

    def letter(request: Request) -> Response:
        if found := views.whole_letter(sources, request.query_params):
            return PlainTextResponse(found)
        return text("That dead letter cannot be read. It may have expired.", 404)

    plotly = str(files("plotly") / "package_data" / "plotly.min.js")
    return [
        api("view", views.page),
        api("stored", stored_views.page),
        api("search", search.matches),
        api("surface", partial(views.tracked, "surface")),
        api("inspection", partial(views.tracked, "inspection")),
        Route("/api/letter", letter),
        Route("/healthz", lambda _: PlainTextResponse("ok\n")),
        Route("/plotly.min.js", lambda _: FileResponse(plotly)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]


def _json(content: Any) -> Response:
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, media_type="application/json")
