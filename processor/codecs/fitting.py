"""Fitting a table's values to a schema that someone else wrote, for `driftline produce`.

A table knows only numbers and text. The schema says that an id is a long or a price a decimal, and
whatever would lose its meaning on the way there is refused.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any
from urllib.parse import unquote

from processor.refusals import quoted
from producers import values
from producers.errors import DriftlineError
from producers.values import fold


class Key(str):
    """A key's text. Where its schema has fields, it stands for them, as `values.joined` has it."""


class MisfitError(DriftlineError):
    """A value that a schema has no room for. `path` leads to it."""

    def __init__(self, problem: str, path: tuple[str, ...] = ()) -> None:
        super().__init__(f"{'.'.join(path)!r} {problem}" if path else f"the message {problem}")
        self.problem, self.path = problem, path

    def under(self, name: str) -> "MisfitError":
        return MisfitError(self.problem, (name, *self.path))


def no_such(value: Any, kind: str) -> MisfitError:
    found = "missing" if value is None else quoted(value)
    return MisfitError(f"is {found}, in place of {kind}")


def by_field(message: Any, names: Iterable[str], spare: Collection[str]) -> dict[str, Any]:
    """A message under a schema's own names, which are matched as a table's columns are."""
    names = list(names)
    if isinstance(message, Key):
        parts = list(map(unquote, message.split("/"))) if len(names) > 1 else [str(message)]
        if len(parts) == len(names):
            return dict(zip(names, parts, strict=True))
    if not isinstance(message, Mapping):
        raise no_such(message, f"the fields {quoted(names)}")
    fields = {}
    for name, value in message.items():
        own = name if name in names else next((n for n in names if fold(n) == fold(name)), None)
        if own:
            fields[own] = value
        elif not (name in spare or is_empty(value)):
            raise MisfitError(f"is none of the schema's fields {quoted(names)}", (name,))
    return fields


def is_empty(value: Any) -> bool:
    return all(map(is_empty, value.values())) if isinstance(value, Mapping) else value is None


def legal_name(name: str) -> str:
    """For a new schema. A stream still finds `Order ID` under `Order_ID`."""
    legal = re.sub(r"[\s-]", "_", name)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", legal):
        raise DriftlineError(
            f"{name!r} cannot name a field of a schema, which takes only ASCII letters, digits "
            "and '_', and no digit first. Rename it"
        )
    return legal


def text(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise no_such(value, "a string")
    return values.spelling(value)


def number(value: Any) -> float:
    try:
        return values.number(text(value))
    except (MisfitError, ValueError):
        raise no_such(value, "a number") from None


def boolean(value: Any) -> bool:
    if number(value) not in (0, 1):
        raise no_such(value, "a boolean")
    return bool(number(value))


def whole(value: Any, bits: int, scale: int = 0) -> int:
    """A signed integer of that many bits: the value's digits, with `scale` more places."""
    try:
        exact = Decimal(int(value) if isinstance(value, bool) else text(value))
        if exact.is_finite() and abs(exact.adjusted()) < 1000:
            above, below = exact.as_integer_ratio()
            digits, rest = divmod(above * 10**scale, below)
            if not rest and -(2 ** (bits - 1)) <= digits < 2 ** (bits - 1):
                return digits
    except (MisfitError, InvalidOperation):
        pass
    raise no_such(value, f"a decimal of {scale} places" if scale else f"a {bits}-bit integer")


def decimal(value: Any) -> tuple[bytes, int]:
    """The unscaled digits and the scale, for a decimal that carries its own."""
    scale = max(0, -int(Decimal(text(number(value))).as_tuple().exponent))
    return signed_bytes(whole(value, 1024, scale)), scale


def signed_bytes(digits: int) -> bytes:
    return digits.to_bytes(digits.bit_length() // 8 + 1, signed=True)
