"""What a row says was done: the action's index and its propensity, each None if it is not said.

A third column holds the random number by which the row's own pick is drawn. It is fresh each time
that a row is encoded, unless it is then `seed`ed.
"""

import hashlib
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any, final

import numpy as np
from jaxtyping import Float

from processor.parts import Feature
from processor.refusals import Reason, RefusalError, finite_number, quoted
from producers.values import category, spelling

Decision = tuple[int | None, float | None]

ACTION, PROPENSITY, DRAW = range(-3, 0)  # the last columns of a row
_LEAST_PROPENSITY = 1e-9


@final
class Decisions(Feature):
    is_annotation = True

    def __init__(self, settings: Any, actions: Sequence[str]) -> None:
        super().__init__(settings, (settings.action_field, settings.propensity_field))
        self.width, self._actions = 3, actions
        self._indices = {category(name): index for index, name in enumerate(actions)}

    def is_gap(self, raw: Any) -> bool:
        return raw in (None, "")

    def read(self, rows: Sequence[Sequence[Any]]) -> list[Decision]:
        return [(self._index(action), self._propensity(chance)) for action, chance in rows]

    def completed(self, value: Decision, earlier: Decision) -> Decision:
        """The propensity of one action says nothing of another's."""
        action, propensity = value
        if action not in (None, earlier[0]):
            return value
        return earlier[0], propensity or earlier[1]

    def encode(
        self, values: Sequence[Decision], memories: Iterable[None]
    ) -> Float[np.ndarray, "n 3"]:
        return np.column_stack([np.array(values, float), _draws(os.urandom(8 * len(values)))])

    def dump(self, value: Decision) -> list[Any]:
        """By name, which outlasts another order of the `actions`."""
        action, propensity = value
        return [None if action is None else self._actions[action], propensity]

    def load(self, stored: Sequence[Any]) -> Decision:
        try:
            return self._index(stored[0]), stored[1]
        except RefusalError:
            raise ValueError(
                f"its action {stored[0]!r} is no longer one of the `actions`"
            ) from None

    def carried(self, old: Feature, value: Decision) -> Decision:
        return self.load(old.dump(value))

    def _index(self, raw: Any) -> int | None:
        if self.is_gap(raw):
            return None
        if (
            isinstance(raw, str | int | float)
            and (name := category(spelling(raw))) in self._indices
        ):
            return self._indices[name]
        actions = quoted(list(self._actions))
        detail = f"{self.fields[0]!r} is {quoted(raw)}, which is none of the actions {actions}"
        raise RefusalError(Reason.INVALID_LABEL, detail)

    def _propensity(self, raw: Any) -> float | None:
        if math.isnan(chance := finite_number(raw, self.fields[1], Reason.INVALID_LABEL)):
            return None
        if not _LEAST_PROPENSITY <= chance <= 1:
            detail = f"{self.fields[1]!r} is {chance:g}; it goes from {_LEAST_PROPENSITY:g} to 1"
            raise RefusalError(Reason.INVALID_LABEL, detail)
        return chance


def seed(x: Float[np.ndarray, "rows width"], messages: Iterable[tuple[str, int]]) -> None:
    """Give the rows of each message, which has a name and so many rows, draws of their own."""
    noise = (hashlib.shake_128(name.encode()).digest(8 * rows) for name, rows in messages)
    draws = _draws(b"".join(noise))
    x[: len(draws), DRAW] = draws


def with_pick(inputs: tuple[Any, ...], forecast: Any) -> tuple[Any, ...]:
    """A row that names the action which it was served, and so can do without that forecast."""
    *others, (named, given) = inputs
    own = int(forecast.action), given or float(forecast.propensity)
    return (*others, own) if named is None else inputs


def _draws(noise: bytes) -> Float[np.ndarray, " n"]:
    """A number from [0, 1) for every eight random bytes."""
    return (np.frombuffer(noise, "<u8") >> 11) / 2**53
