"""What the page is told of a stream's series, entities and late labels."""

import time
from functools import partial
from typing import Any

from processor.monitoring.dashboard.sources import Query, Sources
from processor.monitoring.stored.series import Name

_REASONS_LAST = 10  # seconds, since the model changes all the time


def page(sources: Sources, query: Query) -> dict[str, Any]:
    """One series or entity if the address names it, and else the overviews."""
    stream, key = query.get("stream", ""), query.get("key")
    with sources.indexes(stream) as indexes:
        view: dict[str, Any] = {"trouble": sources.trouble(stream)}
        if not indexes:
            return view
        view["records_read"] = None if indexes.is_current or not indexes.all else indexes.records
        has_entities = indexes.settings.has_keys == (key is not None)  # Each key has its own.
        view["searchable"] = {
            "series": indexes.series.count if indexes.series else 0,
            "entities": indexes.entities.entities if indexes.entities and has_entities else [],
        }
        if "series" not in query and "entity" not in query:
            parts = {"panel": indexes.series, "events": indexes.entities, "labels": indexes.labels}
            view |= {name: index.overview(key) for name, index in parts.items() if index}
    if "entity" in query:
        return view | {"entity": _entity(sources, stream, key, query)}
    if "series" in query:
        return view | {"series": _series(sources, stream, (key, query["series"]), "all" in query)}
    if "panel" in view and (largest := view["panel"]["largest"]):
        view["series"] = _series(sources, stream, (largest[0]["key"], largest[0]["series"]), False)
    return view


def _series(sources: Sources, stream: str, name: Name, is_whole: bool) -> dict[str, Any] | None:
    with sources.indexes(stream) as indexes:
        if not (indexes and indexes.series and (found := indexes.series.detail(name, is_whole))):
            return None
        forecasting = indexes.series.forecasting(name)
    if forecasting and found["times"]:
        found["forecast"] = sources.background.latest((stream, name), *forecasting)
    return found


def _entity(sources: Sources, stream: str, key: str | None, query: Query) -> dict[str, Any] | None:
    name = key, query["entity"], query.get("value", "")
    with sources.indexes(stream) as indexes:
        if not (indexes and indexes.entities and (found := indexes.entities.detail(*name))):
            return None
        ids, explain = indexes.entities.explaining(*name)
    if ids and (model := sources.trackers.latest(stream, key, "model")):
        version = ids, time.monotonic() // _REASONS_LAST
        found["reasons"] = sources.background.latest(
            (stream, name), version, partial(explain, model)
        )
    return found
