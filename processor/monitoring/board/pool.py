"""The recent scores of all of a stream's models together."""

import math
from typing import final

from processor.monitoring.board.points import Point

_NAMES = "loss", "naive", "coverage"
_HALF_LIFE = 200  # rows, as in a report
_FRACTION_BITS, _LARGEST = 100, 1e250


@final
class Pool:
    """The mean over each model's latest point, by the rows that stand behind its recent scores.

    The sums are whole numbers, so that taking out a huge loss leaves no rounding error behind.
    """

    def __init__(self) -> None:
        self._weights, self._sums = dict.fromkeys(_NAMES, 0), dict.fromkeys(_NAMES, 0)

    def add(self, point: Point) -> None:
        self._change(point, 1)

    def remove(self, point: Point) -> None:
        self._change(point, -1)

    def means(self) -> dict[str, float | None]:
        return {
            name: self._sums[name] / (weight << _FRACTION_BITS) if weight else None
            for name, weight in self._weights.items()
        }

    def _change(self, point: Point, sign: int) -> None:
        weight = sign * round(1e6 * (1 - 0.5 ** (point.rows_seen / _HALF_LIFE)))
        for name, score in zip(_NAMES, (*point.losses[1:], point.coverage), strict=True):
            if score is not None and abs(score) < _LARGEST:  # A young model has no scores yet.
                self._weights[name] += weight
                self._sums[name] += weight * int(math.ldexp(score, _FRACTION_BITS))
