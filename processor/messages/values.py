"""From bytes to JSON, and from JSON values to numbers, categories and names."""

import hashlib
import math
import re
from typing import Any

import orjson

from processor.refusals import (
    MAX_KEY_BYTES,
    MAX_MESSAGE_BYTES,
    Reason,
    RefusalError,
    quoted,
)
from processor.settings.classes import spelling

MAX_CATEGORY_LENGTH = 100
_LARGEST_EXACT_FLOAT = 2.0**53

# Matching whole strings too keeps a NaN inside one from being taken for the literal.
_STRING_OR_LITERAL = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)', re.DOTALL)
_WORDS = {"": math.nan, "true": 1.0, "false": 0.0}


def decode(value: bytes | None) -> Any:
    """Parse JSON, allowing the NaN and Infinity that Python's `json` writes, as strings."""
    if value is None:
        raise RefusalError(Reason.TOMBSTONE, "the record has no value")
    if len(value) > MAX_MESSAGE_BYTES:
        detail = f"the message has {len(value):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}"
        raise RefusalError(Reason.TOO_LARGE, detail)
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError:
        return _decode_leniently(value)


def _decode_leniently(value: bytes) -> Any:
    if b"NaN" in value or b"Infinity" in value:
        value = _STRING_OR_LITERAL.sub(lambda m: b'"%b"' % m[1] if m[1] else m[0], value)
    try:
        return orjson.loads(value.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        if "infinity" in error.msg:
            raise RefusalError(
                Reason.INFINITE_NUMBER, "a number is too large for float64"
            ) from None
        raise RefusalError(Reason.INVALID_JSON, f"not valid UTF-8 JSON: {error}") from None


def is_gap(value: Any, categorical: bool) -> bool:
    if type(value) is not str:
        return value is None
    return value in ("", "NaN") if categorical else value.strip().lower() in ("", "nan")


def number(value: Any, field: str, reason: Reason) -> float:
    """A finite number, or NaN for a missing one."""
    if value is None:
        return math.nan
    if isinstance(value, str) and (word := value.strip().lower()) in _WORDS:
        return _WORDS[word]
    try:
        # Python alone reads "1_000" as a number.
        result = float(value.replace("_", "?") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        raise RefusalError(reason, f"{field!r} is {quoted(value)}, not a number") from None
    if math.isinf(result):
        raise RefusalError(Reason.INFINITE_NUMBER, f"{field!r} is infinite")
    return result


def category(value: Any, field: str) -> str | None:
    if is_gap(value, categorical=True):
        return None
    if isinstance(value, list | dict):
        detail = f"{field!r} is {quoted(value)}; a category is a string or a number"
        raise RefusalError(Reason.INVALID_FEATURE, detail)
    text = spelling(value)
    if len(text) <= MAX_CATEGORY_LENGTH:
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"{text[: MAX_CATEGORY_LENGTH - 17]}…{digest}"


def name(value: Any, field: str, reason: Reason) -> str:
    """The text of a key or an id."""
    if not isinstance(value, str | int | float) or value == "":
        found = "missing" if value in (None, "") else f"{quoted(value)}, not a string or a number"
        raise RefusalError(reason, f"{field!r} is {found}")
    if isinstance(value, float) and abs(value) >= _LARGEST_EXACT_FLOAT:
        raise RefusalError(reason, f"{field!r} has too many digits for a number; send a string")
    text = spelling(value)
    if len(text.encode()) > MAX_KEY_BYTES:
        raise RefusalError(reason, f"{field!r} is longer than {MAX_KEY_BYTES:,} bytes")
    return text


def kafka_key(key: bytes | None) -> str:
    if not key:
        raise RefusalError(Reason.INVALID_KEY, "this stream is keyed, and the record has no key")
    if len(key) > MAX_KEY_BYTES:
        raise RefusalError(Reason.INVALID_KEY, f"the key is longer than {MAX_KEY_BYTES:,} bytes")
    try:
        return key.decode()
    except UnicodeDecodeError:
        raise RefusalError(Reason.INVALID_KEY, "the key is not UTF-8 text") from None
