"""Features that jump to other units, as when a producer starts to send grams as kilograms.

Running moments with a long memory would then span both the old values and the new, and leave the
new ones next to no spread to learn from. So each column keeps the moments of its current *run* of
foreign values: those far outside the old ones, or far smaller. A run that lasts, and that came with
a shock, replaces the column's moments. The standard scores then mean what they meant before.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from filters.arrays import Flag, Mask
from filters.loops import chosen, over_rows
from filters.tuning.rounding import ROUNDING
from filters.tuning.units import LARGEST, Columns, Readings, Scaler, Units


class Runs(NamedTuple):
    """Each column's run: its moments, those of the column before it, and whether it `shocked`."""

    length: Columns
    mean: Columns
    variance: Columns
    old_mean: Columns
    old_variance: Columns
    shocked: Columns
    longest: Columns  # of the earlier runs, fading

    @staticmethod
    def empty(columns: int) -> "Runs":
        return Runs(*jnp.zeros((len(Runs._fields), columns)))


@dataclass(frozen=True)
class Jumps:
    """When a run is taken for a jump.

    A column that goes to and fro, like a machine's power, is better served by moments that span
    both states. So a run must be several times longer than any before it.
    """

    far: float = 5.0  # standard deviations from the mean
    small: float = 5.0  # times below the root mean square
    evident: float = 100.0  # a run this many times smaller needs no shock
    least_run: float = 30.0  # values
    backoff: float = 4.0  # times the longest earlier run
    memory: float = 10_000.0  # values over which an earlier run is forgotten

    def measure(
        self, units: Units, before: Scaler, runs: Runs, rows: Readings, mask: Mask, shock: Flag
    ) -> tuple[Scaler, Runs, Bool[Array, " columns"]]:
        """The features' moments and runs after a message, and which of them have jumped."""
        scaler = units.observe(before, rows, mask)
        if not units.standardize:
            return scaler, runs, jnp.zeros(rows.shape[1], bool)
        return self._settle(self._observe(runs, before, rows, mask, shock), scaler)

    def _observe(self, runs: Runs, scaler: Scaler, rows: Readings, mask: Mask, shock: Flag) -> Runs:
        """The runs after a message, given the scaler before it."""

        def step(runs: Runs, row: Columns) -> Runs:
            # Zero is the same in all units, so like a gap it neither adds to a run nor ends it.
            return chosen(jnp.abs(row) > 0, self._count(runs, scaler, row), runs)

        rows = jnp.where(mask[:, None], jnp.clip(rows, -LARGEST, LARGEST), 0.0)
        runs = over_rows(step, runs, rows, mask)
        shocked = (runs.length > 0) & (shock | (runs.shocked > 0))
        return runs._replace(shocked=shocked.astype(float))

    def _settle(self, runs: Runs, scaler: Scaler) -> tuple[Scaler, Runs, Bool[Array, " columns"]]:
        """Start the moments afresh in the columns that have jumped, and say which those are."""
        size, old_size = runs.mean**2 + runs.variance, runs.old_mean**2 + runs.old_variance
        harmful = (runs.shocked > 0) | (size < old_size / self.evident**2)
        lasted = runs.length >= jnp.maximum(self.least_run, self.backoff * runs.longest)
        jumped = harmful & lasted & (runs.variance > (ROUNDING * runs.mean) ** 2)
        zero = jnp.zeros_like(runs.mean)
        fresh = Scaler(runs.length, runs.mean, runs.variance, runs.mean, zero, zero)
        ended = runs._replace(length=zero, shocked=zero, longest=runs.length)
        return chosen(jumped, fresh, scaler), chosen(jumped, ended, runs), jumped

    def _count(self, runs: Runs, scaler: Scaler, value: Columns) -> Runs:
        running = runs.length > 0
        old_mean = jnp.where(running, runs.old_mean, scaler.mean)
        old_variance = jnp.where(running, runs.old_variance, scaler.variance)
        far = (value - old_mean) ** 2 > self.far**2 * old_variance
        small = (self.small * value) ** 2 < old_mean**2 + old_variance
        foreign = (far | small) & (running | (scaler.seen >= self.least_run))
        ended = jnp.where(foreign, 0.0, runs.length)
        gain, deviation = 1 / (runs.length + 1), value - runs.mean
        return Runs(
            length=jnp.where(foreign, runs.length + 1, 0.0),
            mean=jnp.where(running, runs.mean + gain * deviation, value),
            variance=(1 - gain) * (runs.variance + gain * deviation**2),
            old_mean=old_mean,
            old_variance=old_variance,
            shocked=jnp.where(running, runs.shocked, 0.0),
            longest=jnp.maximum((1 - 1 / self.memory) * runs.longest, ended),
        )
