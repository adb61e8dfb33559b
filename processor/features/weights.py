"""How many rows a row counts as. It tells of the label, so it is an annotation and no feature."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, final

import numpy as np
from jaxtyping import Float

from processor.parts import Feature
from processor.refusals import Reason, RefusalError, finite_number

WEIGHT = "weight"  # its name among a stream's kinds
_MOST = 1e9


@final
class Weights(Feature):
    """A value is None where the row names no weight, and so counts once."""

    is_annotation = True

    def is_gap(self, raw: Any) -> bool:
        return raw in (None, "")

    def read(self, rows: Sequence[Sequence[Any]]) -> list[float | None]:
        return [self._weight(raw) for (raw,) in rows]

    def completed(self, value: float | None, earlier: float | None) -> float | None:
        return earlier if value is None else value

    def encode(
        self, values: Sequence[float | None], memories: Iterable[None]
    ) -> Float[np.ndarray, "n 1"]:
        return np.nan_to_num(np.array(values, float), nan=1.0)[:, None]

    def carried(self, old: Feature, value: float | None) -> float | None:
        return value

    def _weight(self, raw: Any) -> float | None:
        if math.isnan(weight := finite_number(raw, self.fields[0], Reason.INVALID_LABEL)):
            return None
        if not 0 <= weight <= _MOST:
            detail = f"{self.fields[0]!r} is {weight:g}; a weight goes from 0 to {_MOST:g}"
            raise RefusalError(Reason.INVALID_LABEL, detail)
        return weight
