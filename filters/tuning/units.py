"""From the user's units to the model's, and back.

One prior variance and one set of drift rates suit all data only if every column is about 1 in size.
So the model sees standard scores, by running moments that wild values cannot spoil. Those move as
rows come in, and `Units.change` says how, so that a belief can be carried along.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filters.arrays import Mask, Scalar, apply
from filters.loops import chosen, over_rows, when
from filters.models import Rescaling
from filters.tuning import rounding

Columns = Float[Array, " columns"]
Readings = Float[Array, "n columns"]

LARGEST = 1e150  # its square is still finite
_LEAST_HINT = 1e-12  # what rounding usually leaves in place of 0
_FARTHEST_SCORE = 1e20


class Scaler(NamedTuple):
    """The moments of each column, over the values `seen` in it. NaN is no value.

    Nothing can tell a wild first value from a large unit, so a robust scaler keeps the
    `most_extreme` value so far out of the moments. Once there is a spread it also clips what it
    counts, and passes over an outlier, unless the value before `was_outlier` too: that is a real
    shift. `extent` is how far from the mean values have gone repeatedly, as a rare flag does.
    """

    seen: Columns
    mean: Columns
    variance: Columns
    most_extreme: Columns
    was_outlier: Columns
    extent: Columns

    @staticmethod
    def empty(columns: int) -> "Scaler":
        # The first value changes places with the 0 in `most_extreme`, which must not be counted.
        return Scaler(-jnp.ones(columns), *jnp.zeros((5, columns)))


@dataclass(frozen=True)
class RunningMoments:
    """How a `Scaler` takes in values. Distances are in standard deviations."""

    memory: float = 10_000.0  # rows
    settled: float = 5.0  # rows after which the spread is good enough to judge a value by
    reach: float = 10.0  # a value further out is counted as if it lay here
    outlier: float = 30.0  # a lone value further out is not counted
    widest_extent: float = 100.0  # which a flag set once in 10,000 rows reaches

    def observe(self, scaler: Scaler, rows: Readings, mask: Mask, robust: bool) -> Scaler:
        def step(scaler: Scaler, row: Columns) -> Scaler:
            is_near = rounding.may_differ_by_rounding(row, scaler.mean)
            may_be_rounding = (is_near & (scaler.variance == 0)).any()
            scaler, row = when(
                may_be_rounding, lambda both: _without_rounding(*both, robust), (scaler, row)
            )
            after = self._screen(scaler, row) if robust else self._count(scaler, row, least=1.0)
            return chosen(~jnp.isnan(row), after, scaler)

        rows = jnp.where(mask[:, None], jnp.clip(rows, -LARGEST, LARGEST), jnp.nan)
        return over_rows(step, scaler, rows, mask)

    def _screen(self, scaler: Scaler, row: Columns) -> Scaler:
        seen, mean, variance, extreme, was_outlier, extent = scaler
        swap = jnp.abs(row - mean) > jnp.abs(extreme - mean)
        value, extreme = jnp.where(swap, extreme, row), jnp.where(swap, row, extreme)
        spread = jnp.where((seen >= self.settled) & (variance > 0), jnp.sqrt(variance), jnp.inf)
        is_outlier = jnp.abs(value - mean) > jnp.maximum(self.outlier * spread, 2 * extent)
        extent = jnp.where(is_outlier, extent, jnp.maximum(extent, jnp.abs(value - mean)))
        extent = jnp.where(seen < 1, 0.0, jnp.minimum(extent, self.widest_extent * spread))
        reach = jnp.maximum(self.reach * spread, extent)
        value = jnp.clip(value, mean - reach, mean + reach)
        after = chosen(
            ~is_outlier | (was_outlier > 0), self._count(scaler, value, least=0.0), scaler
        )
        return after._replace(
            most_extreme=extreme, was_outlier=is_outlier.astype(float), extent=extent
        )

    def _count(self, scaler: Scaler, value: Columns, least: float) -> Scaler:
        seen = jnp.maximum(scaler.seen + 1, least)
        gain = 1 / jnp.clip(seen, 1.0, self.memory)
        deviation = value - scaler.mean
        variance = (1 - gain) * (scaler.variance + gain * deviation**2)
        return scaler._replace(seen=seen, mean=scaler.mean + gain * deviation, variance=variance)


def _without_rounding(scaler: Scaler, row: Columns, robust: bool) -> tuple[Scaler, Columns]:
    """In a column that has not yet varied, a value that differs only by rounding is the same.

    A float32's rounding is as large as some real variation, so it is allowed just one other value:
    the `most_extreme`.
    """
    is_constant = (scaler.seen >= 1) & (scaler.variance == 0)
    is_twin = is_constant & rounding.differ_by_float32(row, scaler.mean)
    if not robust:  # Nothing else is kept there.
        is_first = is_twin & (scaler.most_extreme == 0)
        scaler = scaler._replace(most_extreme=jnp.where(is_first, row, scaler.most_extreme))
    is_same = (is_constant & rounding.differ_by_float64(row, scaler.mean)) | (
        is_twin & (row == scaler.most_extreme)
    )
    return scaler, jnp.where(is_same, scaler.mean, row)


@dataclass(frozen=True)
class Units:
    """How a `Scaler` is used. Without an intercept to absorb the shift, nothing is `centred`."""

    standardize: bool
    centred: bool
    robust: bool
    largest_score: float = 5.0  # standard deviations, at which a robust feature is clipped
    mature: float = 10.0  # rows after which the units are more than a guess
    largest_stretch: float = 2.0  # a belief does not follow a more abrupt change of units
    guessing_rows: float = 3.0  # over which `Inputs.early_reset` falls by a factor e
    moments: RunningMoments = RunningMoments()

    def observe(self, scaler: Scaler, rows: Readings, mask: Mask) -> Scaler:
        return self.moments.observe(scaler, rows, mask, self.robust)

    def known(self, scaler: Scaler) -> Bool[Array, " columns"]:
        """Which columns have shown enough to be put in the model's units."""
        return (self._spread(scaler) > 0) | (not self.standardize)

    def to_user(self, scaler: Scaler) -> Rescaling:
        if not self.standardize:
            return Rescaling.identity(len(scaler.mean))
        shift = scaler.mean if self.centred else jnp.zeros_like(scaler.mean)
        # With no spread yet, the most extreme value is the only hint of the scale.
        gap = jnp.abs(scaler.most_extreme - scaler.mean)
        is_hint = (
            gap > rounding.SINGLE_ROUNDING * jnp.abs(scaler.mean) + _LEAST_HINT
        ) & self.robust
        hint = jnp.where(is_hint, gap, 1.0)
        guess = hint / jnp.sqrt(jnp.maximum(scaler.seen, 1.0))
        return Rescaling(jnp.where(self.known(scaler), self._spread(scaler), guess), shift)

    def to_model(self, scaler: Scaler, rows: Readings) -> Readings:
        stretch, shift = self.to_user(scaler)
        return jnp.where(self.known(scaler)[None], (rows - shift[None]) / stretch[None], 0.0)

    def tame(self, scaler: Scaler, rows: Readings) -> Readings:
        """Fill gaps with the mean, and pull in values that lie implausibly far out."""
        rows = jnp.where(jnp.isfinite(rows), rows, scaler.mean[None])
        if not (self.robust or self.standardize):
            return rows
        # Among n values no standard score can pass √n, so one that does says the spread is wrong.
        squared_score = jnp.clip(scaler.seen, 0.0, self.largest_score**2 if self.robust else None)
        reach = jnp.maximum(jnp.sqrt(squared_score * scaler.variance), scaler.extent)
        return jnp.clip(rows, (scaler.mean - reach)[None], (scaler.mean + reach)[None])

    def credible(self, scaler: Scaler, scores: Readings) -> Bool[Array, "n columns"]:
        """False for a value that a young, robust scaler has left out, far beyond its spread."""
        young = (scaler.seen < self.mature) & (self.robust and self.standardize)
        return ~young[None] | (scores**2 <= 2 * scaler.seen[None])

    def change(self, before: Scaler, after: Scaler) -> Rescaling:
        """From the model's old units to its new ones, in the columns where the old were sound."""
        old, new = self.to_user(before), self.to_user(after)
        stretch, shift = old.stretch / new.stretch, (old.shift - new.shift) / new.stretch
        gentle = (stretch < self.largest_stretch) & (stretch > 1 / self.largest_stretch)
        sound = self.known(before) & (before.seen >= self.mature) & gentle
        return Rescaling(stretch, shift).only_if(sound)

    def _spread(self, scaler: Scaler) -> Columns:
        return jnp.sqrt(scaler.variance if self.centred else scaler.variance + scaler.mean**2)


class Counts(NamedTuple):
    """The rows so far, and in how many of them each indicator was 1, or missing."""

    rows: Scalar
    ones: Columns
    gaps: Columns


@dataclass(frozen=True)
class Inputs:
    """A row of features: `numeric` columns, which are scaled, and then 0/1 `indicators`."""

    units: Units
    numeric: int
    indicators: int
    rare_gaps: float = 0.05  # an indicator that is missing more often is simply 0 there

    def init(self) -> Scaler:
        return Scaler.empty(self.numeric)

    def change(self, before: Scaler, after: Scaler, jumped: Bool[Array, " columns"]) -> Rescaling:
        """From the old units to the new. In a column that jumped, a score keeps its meaning."""
        return self._widen(self.units.change(before, after).only_if(~jumped))

    def count(self, counts: Counts, x: Float[Array, "n d"], mask: Mask) -> Counts:
        indicators, real = x[:, self.numeric :].T, mask.astype(float)
        ones, gaps = (
            apply(are.astype(float), real) for are in (indicators == 1, ~jnp.isfinite(indicators))
        )
        return Counts(counts.rows + real.sum(), counts.ones + ones, counts.gaps + gaps)

    def gaps(self, scaler: Scaler, counts: Counts, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """The mean square, in the model's units, of what each gap's stand-in is off by.

        A category that is often missing is learned as a value of its own, so nothing is unknown.
        """
        numbers = scaler.variance / self.units.to_user(scaler).stretch ** 2
        is_rare = counts.gaps <= self.rare_gaps * counts.rows
        indicators = jnp.where(is_rare, counts.ones / jnp.maximum(counts.rows, 1.0), 0.0)
        return jnp.where(jnp.isfinite(x), 0.0, jnp.append(numbers, indicators)[None])

    def to_model(self, scaler: Scaler, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        numeric, indicators = jnp.split(x, [self.numeric], axis=1)
        scaled = self.units.to_model(scaler, self.units.tame(scaler, numeric))
        return jnp.hstack([scaled, jnp.where(jnp.isfinite(indicators), indicators, 0.0)])

    def clipped(self, scaler: Scaler, x: Float[Array, "n d"]) -> Bool[Array, "n numeric"]:
        """Which values `to_model` pulls in, once there are rows enough to say that they are far."""
        numeric = x[:, : self.numeric]
        is_settled = (scaler.seen >= self.units.largest_score**2)[None] & jnp.isfinite(numeric)
        return is_settled & (self.units.tame(scaler, numeric) != numeric)

    def unclipped(self, scaler: Scaler, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """`to_model`, but with the `clipped` values where they lie."""
        numeric, z = x[:, : self.numeric], self.to_model(scaler, x)
        scores = jnp.clip(self.units.to_model(scaler, numeric), -_FARTHEST_SCORE, _FARTHEST_SCORE)
        scores = jnp.where(self.clipped(scaler, x), scores, z[:, : self.numeric])
        return z.at[:, : self.numeric].set(scores)

    def to_user(self, scaler: Scaler) -> Rescaling:
        return self._widen(self.units.to_user(scaler))

    def early_reset(self, scaler: Scaler, messages: Scalar) -> Scalar:
        """The share of Σ that returns to the prior, since the first rows' units were a guess."""
        rows = jnp.maximum(scaler.seen.max(initial=0.0), messages)
        share = jnp.exp(-rows / self.units.guessing_rows)
        return jnp.where((messages > 0) & self.units.standardize, share, 0.0)

    def _widen(self, numeric: Rescaling) -> Rescaling:
        return Rescaling(*map(jnp.append, numeric, Rescaling.identity(self.indicators)))
