"""UTF-8 JSON, also with a byte-order mark or the NaN and Infinity that Python's `json` writes."""

import re
from typing import Any, final

import orjson

from processor.parts import Codec
from processor.refusals import Reason, RefusalError
from producers.records import Headers

# Matching whole strings too keeps a NaN inside one from being taken for the literal.
_STRING_OR_LITERAL = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)', re.DOTALL)


@final
class Json(Codec):
    def decode(self, value: bytes, headers: Headers = ()) -> Any:
        try:
            return orjson.loads(value)
        except orjson.JSONDecodeError:
            return decode_leniently(value)


def decode_leniently(value: bytes) -> Any:
    """The literals become strings, which mean the same wherever a number is expected."""
    if b"NaN" in value or b"Infinity" in value:
        value = _STRING_OR_LITERAL.sub(lambda m: b'"%b"' % m[1] if m[1] else m[0], value)
    try:
        return orjson.loads(value.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        if "infinity" in error.msg:
            detail = "a number is too large for float64"
            raise RefusalError(Reason.INFINITE_NUMBER, detail) from None
        raise RefusalError(Reason.INVALID_JSON, f"not valid UTF-8 JSON: {error}") from None
