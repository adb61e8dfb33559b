"""The input message, as a producer writes it.

A message is a batch, a named event or a list of named events. Plain Python goes straight to JSON.
Anything else is first rewritten as plain Python, and there its place decides what it means: a data
frame is a list of events where it is the whole message, and a list of rows under "X". pandas and
polars are recognised by their methods, since neither is a dependency.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, Protocol, TypeAlias, TypedDict

import numpy as np
import orjson

from producers.errors import DriftlineError


class _Tabular(Protocol):
    """A data frame or a row of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Event: TypeAlias = Mapping[str, Any]
Message: TypeAlias = Event | Sequence[Event] | _Tabular
Keyed: TypeAlias = tuple[str | None, Message]


class Batch(TypedDict):
    """Rows of features with one label each."""

    X: list[list[float]]
    y: list[float]


def encode(message: Message) -> bytes:
    """UTF-8 JSON, with gaps such as NaN as null and with times in ISO 8601."""
    try:
        value = orjson.dumps(message)
        # orjson writes infinity as null too, which would pass it off as a gap.
        if b"null" not in value or not _may_hold_infinity(message):
            return value
    except orjson.JSONEncodeError:
        pass
    try:
        return orjson.dumps(_plain(_with_names(message), None))
    except (orjson.JSONEncodeError, RecursionError) as error:
        raise DriftlineError(f"the message cannot be written as JSON: {error}") from None


def as_line(key: str | None, message: Message | bytes) -> bytes:
    """What `driftline replay` reads."""
    value = message if isinstance(message, bytes) else encode(message)
    if key is None:
        return value + b"\n"
    if any(character in key for character in "\t\r\n"):
        raise DriftlineError(f"the key {key!r} holds a tab or a line break, so it fits no line")
    return b"%b\t%b\n" % (key.encode(), value)


def _may_hold_infinity(value: Any) -> bool:
    if isinstance(value, float):
        return math.isinf(value)
    if isinstance(value, (dict, list, tuple)):
        return any(map(_may_hold_infinity, value.values() if isinstance(value, dict) else value))
    return not (value is None or isinstance(value, (str, int)))


def _with_names(message: Any) -> Any:
    """Where events are expected, a frame's rows keep the names of their columns."""
    if _is_frame(message):
        names = _field_names(_column_names(message))
        return [dict(zip(names, row, strict=True)) for row in _rows(message)]
    if hasattr(message, "_asdict"):
        return message._asdict()
    if isinstance(message, list | tuple):
        return list(map(_with_names, message))
    if hasattr(message, "keys") and not isinstance(message, Mapping):  # a pandas Series
        return dict(zip(_field_names(message.keys()), message, strict=True))
    return message


def _plain(value: Any, field: str | None) -> Any:
    if isinstance(value, Decimal) and value.is_nan():
        return None
    if isinstance(value, (float, np.floating, Decimal)):
        if math.isinf(value):
            raise _refusal(field, "an infinite number; use None for a missing one")
        # A decimal keeps its digits, since a float would round a long id.
        return orjson.Fragment(str(value)) if isinstance(value, Decimal) else float(value)
    if isinstance(value, list | tuple):
        return [_plain(item, field) for item in value]
    if isinstance(value, Mapping):
        fields = zip(_field_names(value), value.values(), strict=True)
        return {name: _plain(item, name) for name, item in fields}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain(dataclasses.asdict(value), field)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime):
        return value.isoformat()
    if hasattr(value, "__array__"):
        return _plain_array(value, field)
    try:
        orjson.dumps(value)
    except orjson.JSONEncodeError:
        raise _refusal(field, f"{value!r:.60}, which cannot be written as JSON") from None
    return value


def _plain_array(value: Any, field: str | None) -> Any:
    if _is_frame(value):
        return _plain(list(_rows(value)), field)
    if isinstance(value, np.ndarray | np.generic):
        kind = value.dtype.kind
        if kind in "biuf" and value.itemsize <= 8 and not np.isinf(value).any():
            return value.tolist()
        # NumPy would turn nanoseconds into bare integers.
        if kind in "mM" and value.dtype.name.endswith("[ns]"):
            value = value.astype(f"{kind}8[us]")
    return _plain(_cells(value), field)


def _is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns") and hasattr(value, "__array__")


def _column_names(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def _rows(frame: Any) -> Iterable[tuple[Any, ...]]:
    # Not through one array for all columns, which would turn long whole numbers into floats.
    if hasattr(type(frame), "itertuples"):
        return frame.itertuples(index=False, name=None)
    return zip(*(_cells(frame[name]) for name in _column_names(frame)), strict=True)


def _cells(array: Any) -> Any:
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(type(array), method):
            return getattr(array, method)()
    return np.asarray(array)


def _field_names(keys: Iterable[Any]) -> list[str]:
    names = []
    for key in keys:
        if not isinstance(key, str | int | np.integer):
            raise DriftlineError(f"a field is named by text or a whole number, not by {key!r:.60}")
        names.append(str(key))
    if len(set(names)) < len(names):
        raise DriftlineError(f"several fields are named {Counter(names).most_common(1)[0][0]!r}")
    return names


def _refusal(field: str | None, what: str) -> DriftlineError:
    holder = "the message" if field is None else f"the field {field!r}"
    return DriftlineError(f"{holder} holds {what}")
