"""Names that lead into a nested message: `cart.total`, `items[0].price`.

At every level, a field that has the rest of the path as its literal name wins. A name that is not
there as it is spelled is matched as a table's columns are, so `order_id` finds `OrderId`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from processor.refusals import Reason, RefusalError, quoted
from producers.values import fold

Step = str | int
Spellings = dict[int, dict[str, list[str]]]  # by the `id` of an object, its names by their fold

_STEP = re.compile(r"\[(-?\d{1,9})\]|\.?([^.[]+)")
_LONGEST_NAME = 400  # beyond any that a setting can match

_folded = lru_cache(maxsize=2**16)(fold)


@lru_cache(maxsize=2**16)
def steps(path: str) -> tuple[Step, ...]:
    """A name that does not read as a path, such as `a..b` or `mass [kg]`, is one step."""
    found = tuple(name or int(index) for index, name in _STEP.findall(path))
    return found if spelled(found) == path else (path,)


def spelled(path: tuple[Step, ...]) -> str:
    pieces = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(pieces).removeprefix(".")


def folded(name: str) -> str:
    return _folded(name) if len(name) <= _LONGEST_NAME else name


def find(value: Any, path: str, absent: Any = None, known: Spellings | None = None) -> Any:
    """What the path leads to. A null on the way gives null, and any other dead end `absent`.

    Searches of one message may share what is `known`, so that its names are folded only once.
    """
    known = {} if known is None else known
    for rest, step in _route(path):
        if type(value) is dict:
            if rest in value:
                return value[rest]
            if step in value:
                value = value[step]
            elif (name := _alike(value, rest, known)) is not None:
                return value[name]
            elif step != rest and (name := _alike(value, str(step), known)) is not None:
                value = value[name]
            else:
                return absent
        elif type(value) is list and type(step) is int and -len(value) <= step < len(value):
            value = value[step]
        else:
            return None if value is None else absent
    return value


def ambiguity(wanted: str, names: list[str]) -> RefusalError:
    detail = f"{wanted!r} could be any of the fields {quoted(names)}; spell it as one of them"
    return RefusalError(Reason.INVALID_SHAPE, detail)


def objects_in(value: Any, depth: int, above: tuple[Step, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The path of each object inside a message, and that object."""
    for name, inner in value.items() if depth and type(value) is dict else ():
        if type(inner) is dict and len(name) <= _LONGEST_NAME:
            yield spelled((*above, name)), inner
            yield from objects_in(inner, depth - 1, (*above, name))


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The message in which each of these paths leads to its value."""
    message: dict[Any, Any] = {}
    for path, value in sorted(flat.items(), key=lambda item: len(steps(item[0]))):
        *above, last = steps(path)
        inner = message
        for step in above:
            inner = inner.setdefault(step, {}) if isinstance(inner, dict) else inner
        if isinstance(inner, dict) and last not in inner:
            inner[last] = value
        else:  # One path lies within another.
            message[path] = value
    return _with_lists(message)


@lru_cache(maxsize=2**16)
def _route(path: str) -> list[tuple[str, Step]]:
    found = steps(path)
    return [(spelled(found[at:]), step) for at, step in enumerate(found)]


def _alike(fields: dict[str, Any], wanted: str, known: Spellings) -> str | None:
    if (by_fold := known.get(id(fields))) is None:
        by_fold = known[id(fields)] = defaultdict(list)
        for name in fields:
            by_fold[folded(name)].append(name)
    names = by_fold.get(folded(wanted), [])
    if len(names) > 1:
        raise ambiguity(wanted, names)
    return names[0] if names else None


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value and all(isinstance(step, int) for step in value):
        items = [None] * (max(max(value) + 1, 0) - min(min(value), 0))
        for index, item in value.items():
            items[index] = _with_lists(item)
        return items
    return {step: _with_lists(item) for step, item in value.items()}
