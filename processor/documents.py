"""Many JSON documents of one shape, written a field at a time.

Building objects for each report would take longer than learning from its message. So one `Document`
is built for them all, by `model_construct`, with a column in the place of each field that varies.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import repeat
from types import NoneType
from typing import Any, final

import numpy as np
import orjson
from pydantic import BaseModel

_GAP = b"\0"  # JSON escapes it, so no text of the user's can pass for one


@final
class Each:
    """A field with another value in each document. A NumPy array, by its rows, is one too."""

    def __init__(self, values: Sequence[Any]) -> None:
        if type(first := values[0]) in (str, NoneType) and values.count(first) == len(values):
            self.texts = [orjson.dumps(first)] * len(values)
            return
        apart = [orjson.Fragment(_GAP)] * (2 * len(values) - 1)
        apart[::2] = values
        self.texts = orjson.dumps(apart)[1:-1].split(b"," + _GAP + b",")


def compact_json(value: Any) -> bytes:
    """For values that are kept by the thousand: orjson's own hold on to a buffer of kilobytes."""
    return bytes(memoryview(orjson.dumps(value)))


def render(shape: BaseModel | dict[str, Any]) -> list[bytes]:
    """One document or more, as many as each varying field has values. NaN becomes null."""
    columns: list[list[bytes]] = []

    def leave_gap(field: BaseModel | Each | np.ndarray) -> Any:
        if isinstance(field, BaseModel):
            return {alias: getattr(field, name) for name, alias in _aliases(type(field))}
        is_matrix = isinstance(field, np.ndarray) and field.ndim > 1
        columns.append(field.texts if isinstance(field, Each) else _texts(field))
        return orjson.Fragment(b"[%b]" % _GAP if is_matrix else _GAP)

    opening, *between = orjson.dumps(shape, default=leave_gap).split(_GAP)
    count = len(columns[0]) if columns else 1
    pieces: list[Iterable[bytes]] = [repeat(opening, count)]
    for column, text in zip(columns, between, strict=True):
        pieces += column, repeat(text, count)
    return list(map(b"".join, zip(*pieces, strict=True)))


@cache
def _aliases(document: type[BaseModel]) -> list[tuple[str, str]]:
    return [(name, field.alias or name) for name, field in document.model_fields.items()]


def _texts(array: np.ndarray) -> list[bytes]:
    """The JSON of each number of a vector, or of each row of a matrix without its brackets."""
    text = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    return text[1:-1].split(b",") if array.ndim == 1 else text[2:-2].split(b"],[")
