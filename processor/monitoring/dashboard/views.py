"""What the page is told of reports and workers. Its address names a stream, and perhaps a key."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from processor.messages.schemas import DeadLetter
from processor.monitoring.board import parse_output
from processor.monitoring.board.letters import in_full
from processor.monitoring.board.points import Point
from processor.monitoring.board.streams import StreamBoard
from processor.monitoring.dashboard.sources import Query, Sources
from processor.monitoring.dashboard.tracking import Wanted
from processor.monitoring.workers import GroupHealth
from processor.settings import StreamSettings
from producers.errors import DriftlineError
from producers.records import TopicPartition

_WORST_KEYS, _LETTERS_A_PAGE = 10, 20


def page(sources: Sources, query: Query) -> dict[str, Any]:
    """With no stream named, the first that has reported."""
    board, healths, key, now = sources.board, sources.healths, query.get("key"), time.time()
    names = sources.streams()
    with board.lock:
        streams = {name: board.streams.get(name) or StreamBoard() for name in names}
        active = (name for name, stream in streams.items() if stream.models)
        name = query.get("stream", next(active, next(iter(names), "")))
    with sources.indexes(name) as indexes:
        stored_keys, is_stored = len(indexes.keys) if indexes else 0, bool(indexes)
    stream, health, settings = streams.get(name), healths.get(name), sources.settings_of(name)
    stream, is_detail = stream or StreamBoard(), "series" in query or "entity" in query
    with board.lock:
        stream.models.spare(key)
        points = [] if is_detail else stream.models.latest(key)
        reported_keys = len(stream.models) - bool(stream.models.latest(None, 1))
        front = _front(name, streams, healths, query) if key is None and not is_detail else None
        throughput, notice = stream.throughput(now), board.notice()
    has_model = is_stored and settings and settings.has_keys == (key is not None)
    # The reports of a quiet model may be further back than the history, or have expired.
    if is_quiet := bool(has_model and not points and not is_detail):
        points = [*filter(None, [sources.trackers.latest(name, key, "point")])]
    if settings and settings.period:
        points = [*map(Point.of_series, points)]
    keys = max(reported_keys, stored_keys)
    is_empty = not points and not is_detail and (key is not None or not keys)
    if board.connected and not is_empty:
        notice = None
    input_at = (health and health.input_at) or stream.reported_at
    return {
        "name": board.settings.name,
        "connected": board.connected,
        "notice": notice or (_waiting_for(name, key) if is_empty else None),
        "streams": names,
        "stream": name,
        "settings": settings and _shown(settings),
        "key": key,
        "key_count": keys,
        "reported_keys": reported_keys,
        "points": [point._asdict() for point in points],
        "is_quiet": is_quiet,
        "throughput": throughput,
        "input_age": _age(input_at, now),
        "group_health": health and health._asdict() | {"age": _age(health.committed_at, now)},
        "front": front,
    }


def tracked(what: Wanted, sources: Sources, query: Query) -> Any:
    if (stream := query.get("stream", "")) in sources.streams():
        return sources.trackers.latest(stream, query.get("key"), what)
    return None


def whole_letter(sources: Sources, query: Query) -> str | None:
    """Only its start is in memory, so it is read again from its place in the topic."""
    board = sources.board
    with board.lock:
        kept = board.streams.get(query.get("stream", ""), StreamBoard()).letters.latest()
    places = {"-".join(map(str, letter["place"])): letter["place"] for letter in kept}
    with suppress(KeyError, DriftlineError):
        partition, offset = places[query["place"]]
        place = TopicPartition(board.settings.dead_letters_topic, partition)
        record = sources.topics.record_at(place, offset)
        if record and isinstance(letter := parse_output(record.value), DeadLetter):
            return in_full(letter)
    return None


def _age(moment: float | None, now: float) -> float | None:
    return max(0, now - moment) if moment else None


def _shown(settings: StreamSettings) -> dict[str, Any]:
    names = {"task", "target", "period", "horizon", "label_timeout"}
    return settings.model_dump(include=names) | {"has_keys": settings.has_keys}


def _front(
    name: str, streams: dict[str, StreamBoard], healths: Mapping[str, GroupHealth], query: Query
) -> dict[str, Any]:
    def topics(name: str) -> set[str]:
        return {*streams[name].topics, *(healths[name].topics if name in healths else ())}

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
    standing = _standing_of(stream, next(stream.models.keys_by_recency())) if stream.models else {}
    if len(stream.models) > 1:
        standing |= {"rows_seen": None, **stream.models.pool.means()}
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
