"""Rare large labels, such as an insurance claim that is 0 in most rows and large in the rest.

A robust filter passes over a large error. That is right for a wild label, but if such errors recur
on one side they are part of the label's mean, and may be all of it. So the *spikes* are summed:
errors far larger than both the typical one and the one before, so that a lasting change is a single
spike. Once their sum is too large for chance and matters beside the typical error, they are
*believed*. A task then learns by least squares, with their variance as part of the noise.

The few largest spikes are kept apart, and count only while the least of them is of a like size.
So a wild label is still passed over, among spikes or without any.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import Flag, Mask, PerMember, PerRow, Scalar, apply
from filters.loops import chosen, over_rows, when
from filters.tuning.units import Scaler

_KEPT_APART = 4  # which are also the fewest that can be significant
_LARGEST_ERROR, _TINY = 1e120, 1e-280


class Sums(NamedTuple):
    """Over spikes e with the weights w: Σwe, Σw|e|, Σwe² and Σ(we)²."""

    net: Scalar
    size: Scalar
    squares: Scalar
    variance: Scalar

    @staticmethod
    def of(errors: PerRow, weights: PerRow) -> "Sums":
        terms = errors, jnp.abs(errors), errors**2, weights * errors**2
        return Sums(*(apply(term, weights) for term in terms))

    def plus(self, other: "Sums") -> "Sums":
        return jax.tree.map(jnp.add, self, other)


class Largest(NamedTuple):
    """The spikes that are kept apart. Each has `faded` from 1 since it came."""

    error: Float[Array, " kept"]
    label: Float[Array, " kept"]
    weight: Float[Array, " kept"]
    faded: Float[Array, " kept"]


class Usual(NamedTuple):
    """Means over recent rows, with each spike's label taken to be its forecast."""

    label: Scalar
    deviation: Scalar  # of a label from that
    squared_error: Scalar
    repeats: Scalar  # the share of labels that equal the one before


class Spikes(NamedTuple):
    """What is remembered of a label's errors, in the user's units."""

    believed: Scalar  # 1 or 0
    bias: Scalar  # the spikes' part of the mean error
    variance: Scalar  # and of the mean squared error
    rows: Scalar  # behind the sums, and fading with them
    quiet_rows: Scalar  # since a spike of some size
    typical_error: Scalar  # about the median
    last_error: Scalar
    last_label: Scalar
    usual: Usual
    smaller: Sums  # all but the largest
    largest: Largest

    @staticmethod
    def empty() -> "Spikes":
        usual, smaller = Usual(*jnp.zeros(4)), Sums(*jnp.zeros(4))
        return Spikes._make([*jnp.zeros(8), usual, smaller, Largest(*jnp.zeros((4, _KEPT_APART)))])

    @property
    def are_believed(self) -> Flag:
        return self.believed > 0

    @property
    def noise(self) -> Scalar:
        """The mean squared error, while they are believed."""
        return jnp.maximum(self.usual.squared_error + self.variance, _TINY)


class Restart(NamedTuple):
    """What spikes do to the members' beliefs. The first two apply once, when they are believed."""

    forget: Flag  # all that the members have learned
    variance: Scalar  # is added to each parameter's, or if they forget, to each intercept's
    stretch: Scalar  # of Σ, which then follows the noise, so that all rows count alike


@dataclass(frozen=True)
class SpikeRule:
    """When an error is a spike, and when spikes are believed."""

    far: float = 3.0  # times the typical error, and the one before
    like_size: float = 30.0  # times the least of the largest spikes
    significant: float = 3.0  # their sum's squared score, which 4 equal spikes on one side pass
    material: float = 0.3  # their mean over all rows, in typical errors; a quarter keeps them
    first_rows: float = 300.0  # imagined without spikes, since a young model errs on one side
    code: float = 2000.0  # typical errors, past which a label that recurs exactly is a code
    memory: float = 5000.0  # rows, of the sums
    short_memory: float = 100.0  # rows, of what is usual
    overdue: float = 10.0  # usual gaps without a spike, after which they are forgotten

    def observe(
        self, spikes: Spikes, served: Any, y: PerRow, weights: PerRow, expected: PerRow
    ) -> Spikes:
        """Take in labels, with the `mean` and `std` that they were served.

        Until spikes are believed, an error of up to the `expected` size is none: it was learned.
        """

        def step(spikes: Spikes, row: tuple[Scalar, ...]) -> Spikes:
            return when(row[-1] > 0, lambda old: self._count(old, *row), spikes)

        # Before its second message, a model may have had no idea of the label's size.
        rows = served.mean, served.std, expected, y, jnp.where(served.step > 1, weights, 0.0)
        spikes = over_rows(step, spikes, rows, rows[-1] > 0)
        return when(spikes.are_believed | (spikes.largest.error != 0).all(), self._decide, spikes)

    def reach(self, spikes: Spikes) -> Scalar:
        """The largest error that is not wild."""
        least = jnp.abs(spikes.largest.error).min()
        return self.like_size * jnp.maximum(least, spikes.typical_error)

    def excuses(self, spikes: Spikes, errors: PerRow) -> Mask:
        """Which errors are no outliers, however far out they lie."""
        return spikes.are_believed & (jnp.abs(errors) <= self.reach(spikes))

    def pace(self, spikes: Spikes) -> Scalar:
        """About the share of rows that are informative: only the spikes, once they are believed."""
        share = jnp.clip(2 * spikes.typical_error**2 / spikes.noise, 1 / self.memory, 1.0)
        return jnp.where(spikes.are_believed, share, 1.0)

    def rescaled(self, before: Spikes, after: Spikes, old: Scaler, scaler: Scaler) -> Scaler:
        """The label's moments with the spikes in them, which a robust scaler would pass over."""
        variance = jnp.maximum(scaler.variance, after.believed * after.variance)
        mean = jnp.where(_forgets(before, after, old), after.usual.label + after.bias, scaler.mean)
        return scaler._replace(mean=mean, variance=variance)

    def restart(
        self, before: Spikes, after: Spikes, scaler: Scaler, old_noise: Scalar, noise: Scalar
    ) -> Restart:
        """The beliefs assumed too little noise, and the mean now rests on only a few spikes."""
        begins = after.believed > before.believed
        variance = jnp.where(begins, noise * self.pace(after) / (2 * _KEPT_APART), 0.0)
        stretch = jnp.where(before.are_believed & after.are_believed, noise / old_noise, 1.0)
        return Restart(_forgets(before, after, scaler), variance, stretch)

    def judge(
        self, spikes: Spikes, served: Any, y: PerRow, weights: PerMember
    ) -> tuple[Float[Array, "n members"], PerRow]:
        """The members' losses and each row's surprise: by squared errors, if spikes are believed.

        A density would favour whichever member forecasts the common value. No one spike can hand
        over the lead, and it takes a good many in a row to make a shock.
        """

        def by_squares(_: Any) -> tuple[Float[Array, "n members"], PerRow]:
            error, scale = y - apply(served.member_mean, weights), 2 * spikes.noise
            losses = ((y[:, None] - served.member_mean) ** 2 - error[:, None] ** 2) / scale
            is_wild = jnp.abs(error) > self.reach(spikes)
            losses = jnp.where(is_wild[:, None], 0.0, jnp.clip(losses, -1.5, 1e6))
            return losses, jnp.minimum(error**2 / scale - 1.5, 1.5)

        by_density = served.member_nll(y), served.surprise(y, weights)
        return when(spikes.are_believed, by_squares, by_density)

    def _sums(self, spikes: Spikes) -> Sums:
        error, _, weight, faded = spikes.largest
        is_credible = jnp.abs(error) <= self.reach(spikes)
        return spikes.smaller.plus(Sums.of(jnp.where(is_credible, error, 0.0), weight * faded))

    def _decide(self, spikes: Spikes) -> Spikes:
        sums, rows = self._sums(spikes), jnp.maximum(spikes.rows, 1.0)
        one_sided = sums.net / jnp.maximum(sums.size, _TINY)
        significant = (one_sided * sums.net) ** 2 > self.significant * sums.variance
        bias = jnp.abs(sums.net) / (spikes.rows + self.first_rows)
        # A good fit has small typical errors, and a few large ones where its features are extreme.
        least = self.material * jnp.maximum(spikes.typical_error, spikes.usual.deviation / 4)
        believed = jnp.where(spikes.are_believed, bias > least / 4, significant & (bias > least))

        count = sums.size * (sums.size / jnp.maximum(sums.squares, _TINY))
        is_over = spikes.are_believed & (spikes.quiet_rows * count > self.overdue * spikes.rows)
        # From the start, the other rows will be off by the bias.
        offset = jnp.where(believed & ~spikes.are_believed, jnp.abs(sums.net) / rows, 0.0)
        spikes = spikes._replace(
            believed=believed.astype(float),
            bias=sums.net / rows,
            variance=sums.squares / rows,
            typical_error=jnp.maximum(spikes.typical_error, offset),
        )
        return chosen(is_over, Spikes.empty(), spikes)

    def _count(
        self, spikes: Spikes, mean: Scalar, std: Scalar, expected: Scalar, y: Scalar, weight: Scalar
    ) -> Spikes:
        error = jnp.clip(y - mean, -_LARGEST_ERROR, _LARGEST_ERROR)
        size, typical = jnp.abs(error), jnp.where(spikes.rows > 0, spikes.typical_error, std)
        is_spike = size > self.far * jnp.maximum(typical, spikes.last_error)
        is_spike &= spikes.are_believed | (size > expected)

        label = jnp.where(~is_spike & (size <= self.reach(spikes)), y, mean)
        repeats = (y == spikes.last_label).astype(float)
        news = Usual(label, jnp.abs(label - spikes.usual.label), (label - mean) ** 2, repeats)
        # The first errors are unlike the later ones, and fade fast.
        gain = weight / (weight + jnp.minimum(spikes.rows / 3, self.short_memory))
        kept = self.memory / (self.memory + weight)
        faded = kept * spikes.largest.faded
        after = spikes._replace(
            rows=kept * spikes.rows + weight,
            quiet_rows=spikes.quiet_rows + weight,
            typical_error=_towards_median(typical, size, std, weight),
            last_error=size,
            last_label=y,
            usual=jax.tree.map(lambda old, new: old + gain * (new - old), spikes.usual, news),
            smaller=Sums(*(kept * part for part in spikes.smaller)),
            largest=spikes.largest._replace(
                error=jnp.where(faded > 0.1, spikes.largest.error, 0.0), faded=faded
            ),
        )
        # Among labels that seldom repeat, the same far one again and again is a code like 999999.
        recurs = (y == spikes.largest.label).any() & (spikes.usual.repeats < 0.5)
        is_counted = is_spike & ~(recurs & (size > self.code * typical))
        return when(is_counted, lambda old: self._with_spike(old, error, y, weight), after)

    def _with_spike(self, spikes: Spikes, error: Scalar, y: Scalar, weight: Scalar) -> Spikes:
        """A new spike takes the place of the least of the largest, or joins the smaller ones."""
        sums, largest, sizes = self._sums(spikes), spikes.largest, jnp.abs(spikes.largest.error)
        is_sizeable = 4 * jnp.abs(error) * sums.size >= sums.squares
        swaps = (jnp.arange(_KEPT_APART) == sizes.argmin()) & (jnp.abs(error) > sizes)
        displaced = Sums.of(jnp.where(swaps, largest.error, 0.0), largest.weight * largest.faded)
        own = Sums.of(jnp.where(swaps.any(), 0.0, error)[None], weight[None])
        new = Largest(*(jnp.full_like(sizes, part) for part in (error, y, weight, 1.0)))
        return spikes._replace(
            quiet_rows=jnp.where(is_sizeable, 0.0, spikes.quiet_rows),
            smaller=spikes.smaller.plus(displaced).plus(own),
            largest=chosen(swaps, new, largest),
        )


def _forgets(before: Spikes, after: Spikes, scaler: Scaler) -> Flag:
    """Where spikes are most of the label's variance, what was learned without them is void."""
    return (after.believed > before.believed) & (2 * after.variance > scaler.variance[0])


def _towards_median(typical: Scalar, size: Scalar, std: Scalar, weight: Scalar) -> Scalar:
    """In small steps of its log, and in large ones while it is far from the forecast's `std`."""
    typical, std = jnp.maximum(typical, _TINY), jnp.maximum(std, _TINY)
    step = jnp.clip((size - typical) / (size + typical), -0.25, 0.25) / 10
    astray = jnp.sqrt(jnp.sqrt(jnp.clip(typical, std / 50, 2 * std)) / jnp.sqrt(typical))
    return typical * (1 + jnp.minimum(weight, 3.0) * step) * jnp.minimum(astray, 1e70)
