"""Fields that hold amounts. A row's value is its numbers, packed as float64.

Plain numbers are the common case, and `struct` checks and packs a whole row of them in one call.
Whatever it rejects is read again value by value, which converts it or names the fault.
"""

import struct
from collections.abc import Iterable, Sequence
from itertools import repeat, starmap
from typing import Any, final

import numpy as np
from jaxtyping import Float

from processor.parts import Feature
from processor.refusals import Reason, finite_number


@final
class Numbers(Feature):
    examples = (-1, 2.5)

    def __init__(self, settings: Any, fields: Sequence[str]) -> None:
        super().__init__(settings, fields)
        self._row = struct.Struct(f"{len(fields)}d")

    def is_gap(self, raw: Any) -> bool:
        return raw.strip().lower() in ("", "nan") if type(raw) is str else raw is None

    def read(self, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        try:
            return list(starmap(self._row.pack, rows))
        except struct.error:
            return list(map(self.load, rows))

    def encode(
        self, values: Sequence[bytes], memories: Iterable[None]
    ) -> Float[np.ndarray, "n width"]:
        return np.frombuffer(b"".join(values)).reshape(len(values), self.width)

    def dump(self, value: bytes) -> tuple[float, ...]:
        return self._row.unpack(value)

    def load(self, stored: Sequence[Any]) -> bytes:
        if len(stored) != self.width:
            raise ValueError("it has another number of features")
        reasons = repeat(Reason.INVALID_FEATURE)
        return self._row.pack(*map(finite_number, stored, self.fields, reasons))
