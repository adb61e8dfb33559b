"""What the page asks of a board, as JSON-ready data."""

import time
from typing import Any

from processor.board import Board, StreamBoard

_MATCHES = 50


def model_view(board: Board, name: str | None, key: str | None) -> dict[str, Any]:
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


def matching_keys(board: Board, name: str, text: str) -> list[str]:
    with board.lock:
        found = board.streams.get(name, StreamBoard()).models.search(text, _MATCHES)
    return [key for key in found if key is not None]


def _waiting_for(stream: str, key: str | None) -> str:
    model = f"the stream “{stream}”" if key is None else f"the key “{key}” in “{stream}”"
    return f"No recent report from {model}. Its next one will appear here."
