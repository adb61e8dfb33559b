"""Why a message becomes a dead letter, and the limits on what it may hold."""

import math
import reprlib
from enum import StrEnum
from typing import Any

from producers import values
from producers.errors import DriftlineError

MAX_MESSAGE_BYTES = 8 * 2**20
MAX_ROWS = 10_000
# Once learned, a much larger label would make the squared errors of later ones overflow.
MAX_LABEL = 1e100
MAX_KEY_BYTES = 1000  # for ids too
# Of a message in Avro or Protobuf, and of a schema with all that it refers to.
MAX_VALUES, MAX_DEPTH, MAX_DECIMAL_BYTES = 1_000_000, 64, 128
MAX_SCHEMA_BYTES, MAX_REFERENCES, MAX_REFERENCE_DEPTH = 2**20, 200, 16
# Of any record that Driftline writes: with its key and framing it fits a default broker's 1 MiB.
MAX_RECORD_BYTES = 1_000_000
MAX_PARAMETERS = 1_000_000
TOO_MANY_PARAMETERS = (
    f"the model would have over {MAX_PARAMETERS:,} parameters; "
    "use fewer `features` or a narrower `hidden`"
)


class Reason(StrEnum):
    """A dead letter's `reason`. Consumers match on these, so they never change."""

    TOMBSTONE = "tombstone"
    """The record has no value, and the stream has no `root`."""
    INVALID_JSON = "invalid_json"
    """It is not JSON in UTF-8."""
    INVALID_ENCODING = "invalid_encoding"
    """It is not in the stream's `format`, or does not fit its schema."""
    UNKNOWN_SCHEMA = "unknown_schema"
    """The registry has no schema with its id."""
    INVALID_SCHEMA = "invalid_schema"
    """That schema cannot be parsed, or refers to one that is gone."""
    INVALID_SHAPE = "invalid_shape"
    """It is no event, array or batch, has nothing at the `root`, spells one name in two ways, or
    has rows of the wrong length."""
    INVALID_FEATURE = "invalid_feature"
    """A number, time, category or text cannot be read as one."""
    INVALID_LABEL = "invalid_label"
    """The label does not suit the task, or its weight, action or propensity is not allowed."""
    INVALID_KEY = "invalid_key"
    """The key is missing, too long, or not in the `key_format`."""
    INVALID_ID = "invalid_id"
    """The id is empty, too long, a list or an object."""
    INFINITE_NUMBER = "infinite_number"
    """A number is infinite."""
    NO_FEATURES = "no_features"
    """An event has none of the stream's features, and is no late label."""
    MIXED_KEYS = "mixed_keys"
    """The events of an array have different keys."""
    MIXED_LABELS = "mixed_labels"
    """Some rows have labels and some do not."""
    TOO_LARGE = "too_large"
    """The message is past a limit, which `detail` gives."""
    NON_FINITE_RESULT = "non_finite_result"
    """The arithmetic would overflow. The model stays as it was."""
    MODEL_LIMIT = "model_limit"
    """The key is new, and the stream is at `max_models`."""
    LATE_LABEL = "late_label"
    """The event has timed out, or had no room to wait."""
    DUPLICATE_LABEL = "duplicate_label"
    """The event, or the period of a series, has its label already."""
    ORPHAN_LABEL = "orphan_label"
    """No event with the label's id is known."""


class RefusalError(DriftlineError):
    """A message that cannot be used."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def quoted(value: Any) -> str:
    """A user's value, short and escaped, for the text of an error."""
    return reprlib.repr(value)


def finite_number(raw: Any, field: str, reason: Reason) -> float:
    """The number that a field holds, or NaN for a missing one."""
    try:
        number = values.number(raw)
    except ValueError:
        raise RefusalError(reason, f"{field!r} is {quoted(raw)}, not a number") from None
    if math.isinf(number):
        raise RefusalError(Reason.INFINITE_NUMBER, f"{field!r} is infinite")
    return number


def identifier(raw: Any, field: str, reason: Reason) -> str:
    """The text of a key or an id."""
    if not isinstance(raw, str | int | float) or raw == "":
        found = "missing" if raw in (None, "") else f"{quoted(raw)}, not a string or a number"
        raise RefusalError(reason, f"{field!r} is {found}")
    if isinstance(raw, float) and abs(raw) >= 2**53:
        raise RefusalError(reason, f"{field!r} has too many digits for a number; send a string")
    text = values.spelling(raw)
    if len(text.encode()) > MAX_KEY_BYTES:
        raise RefusalError(reason, f"{field!r} is longer than {MAX_KEY_BYTES:,} bytes")
    return text
