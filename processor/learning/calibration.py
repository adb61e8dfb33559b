"""What `quantiles` adds to a model: the counts of its errors, and the scores of each level.

The setting may change on a live stream. The counts serve any level, and each level's scores are an
array of their own, so a stored model keeps what still applies. A stored forecast ends with its
quantiles, each followed by its level, so the same goes for an event that waits for its label.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filters.arrays import Flag, Mask, PerRow
from filters.prequential import WINDOWS
from filters.quantiles import SCORES, Errors, Quantiles, scored
from processor.parts import ArrayNames

PREFIX = "quantiles."  # of the stored names of its arrays

Pairs = Float[Array, "rows levels 2"]  # a quantile, and its level


class Calibrated(NamedTuple):
    errors: Errors
    sums: dict[str, Float[Array, "windows 4"]]  # by level


@final
class Calibration:
    def __init__(self, levels: Sequence[float], whole: bool) -> None:
        self.quantiles, self.names = Quantiles(levels, whole), [*map(str, levels)]
        self.arrays: ArrayNames = {
            f"{PREFIX}up_to": "errors.up_to",
            f"{PREFIX}zeros": "errors.zeros",
            f"{PREFIX}seen": "errors.seen",
            f"{PREFIX}is_signed": "errors.is_signed",
            **{f"{PREFIX}scores.{name}": f"sums.{name}" for name in self.names},
        }

    def init(self) -> Calibrated:
        sums = {name: jnp.zeros((len(WINDOWS), len(SCORES) + 1)) for name in self.names}
        return Calibrated(self.quantiles.init(), sums)

    def serve(self, state: Calibrated, forecast: Any) -> Pairs:
        values = self.quantiles.forecast(state.errors, forecast)
        return jnp.stack(jnp.broadcast_arrays(values, jnp.array([self.quantiles.levels])), axis=-1)

    def learn(
        self,
        state: Calibrated,
        forecast: Any,
        served: Pairs,
        y: PerRow,
        mask: Mask,
        informed: Mask,
        weights: PerRow | None,
        starts_batch: Flag,
    ) -> Calibrated:
        weights = jnp.where(mask & informed, 1.0 if weights is None else weights, 0.0)
        kept = jnp.where(starts_batch, jnp.array([[0.0], [1.0], [1.0]]), 1.0)
        sums = {
            name: scored(kept * state.sums[name], level, served[:, at, 0], y, mask, weights)
            for at, (name, level) in enumerate(zip(self.names, self.quantiles.levels, strict=True))
        }
        return Calibrated(self.quantiles.learn(state.errors, forecast, y, weights), sums)


def means(sums: Float[np.ndarray, "*batch 4"]) -> dict[str, Float[np.ndarray, "*batch"]]:
    """The `SCORES` by name, NaN where there is no row."""
    *totals, weights = np.moveaxis(sums, -1, 0)
    weights = np.where(weights > 0, weights, np.nan)
    return {name: total / weights for name, total in zip(SCORES, totals, strict=True)}


def with_levels(served: bytes, levels: Sequence[float]) -> bytes:
    """A stored forecast with these levels for its own. One that was not served is NaN."""
    numbers, found = np.frombuffer(served, count=len(served) // 8), {}
    # What stands before the quantiles ends with a whole number, which no level is.
    while len(numbers) > 1 and 0 < numbers[-1] < 1:
        found[numbers[-1]], numbers = numbers[-2], numbers[:-2]
    return np.append(numbers, [(found.get(level, np.nan), level) for level in levels]).tobytes()
