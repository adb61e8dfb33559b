"""Fields that hold amounts. A row's value is its numbers, packed as float64.

Plain numbers are the common case, and `struct` checks and packs a whole row of them in one call.
Whatever it rejects is read again value by value, which converts it or names the fault.
"""

import math
import struct
from collections.abc import Iterable, Sequence
from itertools import repeat, starmap
from typing import Any, final

import numpy as np
from jaxtyping import Float

from processor.parts import Feature
from processor.refusals import Reason, finite_number


class Packed(Feature):
    """A kind whose value for a row is its input columns themselves, as packed float64."""

    def __init__(self, settings: Any, fields: Sequence[str], width: int | None = None) -> None:
        super().__init__(settings, fields)
        self.width = width or len(fields)
        self.row = struct.Struct(f"{self.width}d")

    def completed(self, value: bytes, earlier: bytes) -> bytes:
        pairs = zip(self.row.unpack(value), self.row.unpack(earlier), strict=True)
        return self.row.pack(*[other if math.isnan(own) else own for own, other in pairs])

    def encode(
        self, values: Sequence[bytes], memories: Iterable[None]
    ) -> Float[np.ndarray, "n width"]:
        return np.frombuffer(b"".join(values)).reshape(len(values), self.width)

    def dump(self, value: bytes) -> list[float]:
        """Without the gaps at its end."""
        numbers = list(self.row.unpack(value))
        while numbers and math.isnan(numbers[-1]):
            numbers.pop()
        return numbers

    def load(self, stored: Sequence[Any]) -> bytes:
        if len(stored) > self.width:
            raise ValueError("it has another number of features")
        gaps = [math.nan] * (self.width - len(stored))
        return self.row.pack(*[math.nan if each is None else each for each in stored], *gaps)


@final
class Numbers(Packed):
    examples = (-1, 2.5)
    watched_as = "amounts"
    has_traits = True

    def traits(self, value: bytes) -> Sequence[float]:
        return self.row.unpack(value)

    def is_gap(self, raw: Any) -> bool:
        return raw.strip().lower() in ("", "nan") if type(raw) is str else raw is None

    def read(self, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        try:
            return list(starmap(self.row.pack, rows))
        except struct.error:
            return list(map(self._packed, rows))

    def _packed(self, row: Sequence[Any]) -> bytes:
        try:
            return self.row.pack(*row)
        except struct.error:
            reasons = repeat(Reason.INVALID_FEATURE)
            return self.row.pack(*map(finite_number, row, self.fields, reasons))
