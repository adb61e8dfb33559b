"""What the page is told. Its address names a stream, and perhaps a key or some dead letters."""

import time
from collections.abc import Mapping
from typing import Any

from processor.monitoring.board import Board
from processor.monitoring.board.streams import StreamBoard
from processor.topics.group_health import GroupHealth

_MATCHES, _WORST_KEYS, _LETTERS_A_PAGE = 50, 10, 20


def page(
    board: Board, watcher: Mapping[str, GroupHealth], query: Mapping[str, str]
) -> dict[str, Any]:
    """With no stream named, the first that has reported."""
    with board.lock:
        configured, key, now = board.settings.streams, query.get("key"), time.time()
        names = [*configured, *sorted({*board.streams, *watcher} - configured.keys())]
        streams = {name: board.streams.get(name) or StreamBoard() for name in names}
        active = (name for name, stream in streams.items() if stream.models)
        name = query.get("stream", next(active, next(iter(names), "")))
        stream, group_health = streams.get(name) or StreamBoard(), watcher.get(name)
        stream.models.spare(key)
        points = stream.models.latest(key)
        keys = len(stream.models) - bool(stream.models.latest(None, 1))
        is_empty = not points and (key is not None or not keys)
        return {
            "name": board.settings.name,
            "connected": board.connected,
            "notice": board.notice() or (_waiting_for(name, key) if is_empty else None),
            "streams": names,
            "stream": name,
            "key": key,
            "key_count": keys,
            "points": [point._asdict() for point in points],
            "throughput": stream.throughput(now),
            "group_health": group_health
            and group_health._asdict() | {"age": max(0, now - group_health.committed_at)},
            "front": _front(name, streams, watcher, query) if key is None else None,
        }


def matching_keys(board: Board, name: str, text: str) -> list[str]:
    with board.lock:
        found = board.streams.get(name, StreamBoard()).models.search(text, _MATCHES)
    return [key for key in found if key is not None]


def _front(
    name: str,
    streams: dict[str, StreamBoard],
    watcher: Mapping[str, GroupHealth],
    query: Mapping[str, str],
) -> dict[str, Any]:
    def topics(name: str) -> set[str]:
        return {*streams[name].topics, *(watcher[name].topics if name in watcher else ())}

    stream = streams.get(name) or StreamBoard()
    own = topics(name) if name in streams else set()
    rivals = [other for other in streams if streams[other].models and topics(other) & own]
    worst = (key for key in stream.models.worst(_WORST_KEYS) if key is not None)
    return {
        "standing": _standing(stream),
        "pooled": stream.pooled(),
        "worst": [{"key": key, **_standing_of(stream, key)} for key in worst],
        "rivals": [{"stream": n, **_standing(streams[n])} for n in rivals if len(rivals) > 1],
        "letters": _letters(stream, query.get("reason"), query.get("page", "")),
    }


def _standing(stream: StreamBoard) -> dict[str, Any]:
    """That of its one model, or of all its keys together."""
    latest = stream.models.search("", 1)
    standing = _standing_of(stream, latest[0]) if latest else {}
    if len(stream.models) > 1:
        standing |= {"rows_seen": None, **dict(*stream.pooled()[-1:])}
    return standing


def _standing_of(stream: StreamBoard, key: str | None) -> dict[str, Any]:
    (point,) = stream.models.latest(key, 1)
    losses = dict(zip(("loss_name", "loss", "naive"), point.losses, strict=True))
    return losses | {"coverage": point.coverage, "rows_seen": point.rows_seen}


def _letters(stream: StreamBoard, reason: str | None, page: str) -> dict[str, Any]:
    kept = stream.letters.latest(reason)
    pages = max(1, -(-len(kept) // _LETTERS_A_PAGE))
    number = min(max(int(page[:9]), 1), pages) if page.isdecimal() else 1
    return {
        "counts": stream.letters.counts.most_common(),
        "reason": reason,
        "kept": len(kept),
        "page": number,
        "pages": pages,
        "shown": kept[(number - 1) * _LETTERS_A_PAGE : number * _LETTERS_A_PAGE],
    }


def _waiting_for(stream: str, key: str | None) -> str:
    model = f"the stream “{stream}”" if key is None else f"the key “{key}” in “{stream}”"
    return f"No recent report from {model}. Its next one will appear here."
