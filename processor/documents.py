"""Many JSON documents of one shape, written a field at a time.

Building objects for each report would take longer than learning from its message. So one `Document`
is built for them all, by `model_construct`, with a column in the place of each field that varies.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import repeat
from operator import eq, is_
from typing import Any, final

import numpy as np
import orjson
from pydantic import BaseModel

_GAP = b"\0"  # JSON escapes it, so no text of the user's can pass for one


@final
class Each:
    """A field with another value in each document. A NumPy array, by its rows, is one too."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)


def compact_json(value: Any) -> bytes:
    """For values that are kept by the thousand: orjson's own hold on to a buffer of kilobytes."""
    return bytes(memoryview(orjson.dumps(value)))


def render(shape: BaseModel | dict[str, Any]) -> list[bytes]:
    """One document or more, as many as each varying field has values. NaN becomes null."""
    columns, counts = list[list[bytes]](), set[int]()

    def leave_gap(field: BaseModel | Each | np.ndarray) -> Any:
        if isinstance(field, BaseModel):
            return {alias: getattr(field, name) for name, alias in _aliases(type(field))}
        counts.add(len(field))
        texts = _of_values(field.values) if isinstance(field, Each) else _of_array(field)
        if len(texts) > 1:
            columns.append(texts)
        text = _GAP if len(texts) > 1 else texts[0]
        is_matrix = isinstance(field, np.ndarray) and field.ndim > 1
        return orjson.Fragment(b"[%b]" % text if is_matrix else text)

    opening, *between = orjson.dumps(shape, default=leave_gap).split(_GAP)
    if len(counts) > 1:
        raise ValueError("one field is shorter than another")
    (count,) = counts or (1,)
    pieces: list[Iterable[bytes]] = [repeat(opening, count)]
    for column, text in zip(columns, between, strict=True):
        pieces += column, repeat(text, count)
    return list(map(b"".join, zip(*pieces, strict=True)))


@cache
def _aliases(document: type[BaseModel]) -> list[tuple[str, str]]:
    return [(name, field.alias or name) for name, field in document.model_fields.items()]


def _of_values(values: Sequence[Any]) -> list[bytes]:
    """The JSON of each, or just one if all are the same."""
    same = eq if type(first := values[0]) is str else is_  # since 1 == 1.0 == True
    if all(map(same, values, repeat(first))):
        return [orjson.dumps(first)]
    apart = [orjson.Fragment(_GAP)] * (2 * len(values) - 1)
    apart[::2] = values
    return orjson.dumps(apart)[1:-1].split(b"," + _GAP + b",")


def _of_array(array: np.ndarray) -> list[bytes]:
    """Likewise for the numbers of a vector, or the rows of a matrix without their brackets."""
    array = np.ascontiguousarray(array)
    if array.tobytes() == array[:1].tobytes() * len(array):
        array = array[:1]
    text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
    return text[1:-1].split(b",") if array.ndim == 1 else text[2:-2].split(b"],[")
