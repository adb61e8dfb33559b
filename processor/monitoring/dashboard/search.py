"""Finding a stream's keys, series and entities by a part of their names."""

from collections.abc import Iterator
from typing import Any

from processor.monitoring.board.streams import StreamBoard
from processor.monitoring.dashboard.sources import Query, Sources
from processor.monitoring.stored.follower import Indexes
from processor.monitoring.stored.series import label_of

_A_PAGE = 50

_Match = tuple[str, str, Any]  # its name, its kind, and its key, its series or its entity


def matches(sources: Sources, query: Query) -> dict[str, Any]:
    """A page of those that hold the text in any letter case. Whole names come first."""
    stream, key, typed = query.get("stream", ""), query.get("key"), query.get("text", "")
    text, skip = typed.strip().casefold(), query.get("skip", "")
    with sources.board.lock:
        reported = sources.board.streams.get(stream, StreamBoard()).models.keys_by_recency()
        keys = dict.fromkeys(each for each in reported if each and text in each.casefold())
    with sources.indexes(stream) as indexes:
        stored = indexes.keys.items() if indexes else ()
        keys |= {each: None for each, _ in stored if text in each.casefold()}
        found: list[_Match] = [(each, "key", each) for each in keys]
        if indexes:
            found += [*_series(indexes, key, typed, text), *_entities(indexes, key, typed, text)]
    # By name, so that one page follows on from another while the stream goes on.
    found.sort(key=lambda each: (each[0] != typed, each[0].strip().casefold() != text, each[0]))
    first = int(skip[:9]) if skip.isdecimal() else 0
    return {"count": len(found), "matches": [_shown(*m, key) for m in found[first:][:_A_PAGE]]}


def _series(indexes: Indexes, key: str | None, typed: str, text: str) -> Iterator[_Match]:
    """One that the catalog has had no room for is found by its whole name."""
    if index := indexes.series:
        labels = {
            name: label for name in index.names(key) if text in (label := label_of(name)).casefold()
        }
        if index.has(whole := (key, typed.strip())):
            labels[whole] = label_of(whole)
        yield from ((label, "series", name) for name, label in labels.items() if name[1])


def _entities(indexes: Indexes, key: str | None, typed: str, text: str) -> Iterator[_Match]:
    """Likewise one that the input has not had lately. Each key has entities of its own."""
    if (index := indexes.entities) and indexes.settings.has_keys == (key is not None):
        found = {each for each in index.values() if text in each[1].casefold()}
        whole = ((entity, typed.strip()) for entity in index.entities)
        found |= {each for each in whole if index.has(key, *each)}
        yield from ((value, "entity", entity) for entity, value in found)


def _shown(name: str, kind: str, own: Any, key: str | None) -> dict[str, Any]:
    if kind == "entity":
        return {"name": name, "kind": own, "address": {"key": key, "entity": own, "value": name}}
    address = {"key": own} if kind == "key" else {"key": own[0], "series": own[1]}
    return {"name": name, "kind": kind, "address": address}
