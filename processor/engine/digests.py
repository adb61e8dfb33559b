"""Digests, by which a user's value can be known again without being kept.

`models unlearn --where` stores one of the value that it was given. A server hands over one for each
field of an event, so that the event can be found even by a field that is no feature.
"""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from producers import values

MOST_VALUES = 256  # in an event, or its digests are left out

_LONGEST_NAME, _DEEPEST = 400, 32


def digest(raw: str | float) -> str:
    """The same for all spellings of a category."""
    return hashlib.sha256(values.category(values.spelling(raw)).encode()).hexdigest()[:32]


def digested_rows(message: Any, fields: Sequence[str]) -> Iterator[dict[str, Any] | None]:
    """Each row of an accepted message as an event, with a digest in the place of each value."""
    if type(message) is not dict or type(rows := message.get("X")) is not list:
        yield from map(_digested_event, message if type(message) is list else [message])
        return
    by_row = {name: v for name, v in message.items() if type(v) is list and len(v) == len(rows)}
    common = _digested_event({name: v for name, v in message.items() if name not in by_row})
    for at, row in enumerate(rows):
        own = {name: column[at] for name, column in by_row.items() if name != "X"}
        digests = _digested_event(own | dict(zip(fields, row, strict=True)))
        yield None if common is None or digests is None else common | digests


def _digested_event(event: dict[str, Any]) -> dict[str, Any] | None:
    seen = count()

    def digested(value: Any, depth: int) -> Any:
        if next(seen) > MOST_VALUES or depth > _DEEPEST:
            raise OverflowError
        if type(value) is dict:
            named = (item for item in value.items() if len(item[0]) <= _LONGEST_NAME)
            return {name: digested(inner, depth + 1) for name, inner in named}
        if type(value) is list:
            return [digested(inner, depth + 1) for inner in value]
        return None if value is None else digest(value)

    try:
        return digested(event, 0)
    except OverflowError:
        return None
