"""The routes of the dashboard: the page, its data, and nothing that writes."""

import socket
import time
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

from processor.board import Board, OpenReader, StreamBoard
from processor.http.dashboard.surfaces import Surfaces
from processor.http.server import address_of, own_names, serving

DEFAULT_PORT = 8050
_MATCHES = 50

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
    surfaces = Surfaces(board.settings, open_reader)
    with (
        surfaces,
        serving(_routes(board, surfaces), listener, own_names(listener), headers=_HEADERS),
    ):
        yield address_of(listener)


def _routes(board: Board, surfaces: Surfaces) -> list[BaseRoute]:
    def view(request: Request) -> Response:
        query = request.query_params
        return _json(_model_view(board, query.get("stream"), query.get("key")))

    def keys(request: Request) -> Response:
        query = request.query_params
        return _json(_matching_keys(board, query.get("stream", ""), query.get("search", "")))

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


def _model_view(board: Board, name: str | None, key: str | None) -> dict[str, Any]:
    """One model and its stream. Without a name or key: the first stream, the latest key."""
    with board.lock:
        configured = board.settings.streams
        names = [*configured, *sorted(board.streams.keys() - configured.keys())]
        if name is None:
            name = next((name for name in names if board.streams[name].models), None)
            name = name or next(iter(names), "")
        stream = board.streams.get(name, StreamBoard())
        latest = next(iter(stream.models.search("", 1)), None)
        key = latest if key is None else key
        stream.models.spare(key)
        points = stream.models.latest(key)
        return {
            "name": board.settings.name,
            "connected": board.connected,
            "notice": board.notice() or (None if points else _waiting_for(name, key)),
            "streams": names,
            "stream": name,
            "key": key,
            "key_count": 0 if latest is None else len(stream.models),
            "points": [point._asdict() for point in points],
            "throughput": stream.throughput(time.time()),
            "dead_letters": list(stream.dead_letters),
            "dead_letter_count": stream.dead_letter_count,
        }


def _matching_keys(board: Board, name: str, text: str) -> list[str]:
    with board.lock:
        found = board.streams.get(name, StreamBoard()).models.search(text, _MATCHES)
    return [key for key in found if key is not None]


def _waiting_for(stream: str, key: str | None) -> str:
    model = f"the stream “{stream}”" if key is None else f"the key “{key}” in “{stream}”"
    return f"No recent report from {model}. Its next one will appear here."
