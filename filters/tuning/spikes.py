"""Large errors that keep coming, as where a label is 0 in most rows and a claim in the rest.

A robust filter passes over a large error. That is right for a wild label, but if such errors recur
on one side they are part of the label's mean, and may be all of it. So the *spikes* are summed:
errors far larger than both the typical one and the one before, so that a lasting change is a single
spike. Once their sum is too large for chance and matters beside the typical error, they are
*believed*. A task then learns by least squares, with a noise that outlasts the rows between them.

The few largest spikes are kept apart, and count only while the least of them is of a like size.
So a wild label is still passed over, among spikes or without any.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import Flag, Mask, PerMember, PerRow, Scalar, apply
from filters.tuning.units import Scaler, either

_KEPT_APART = 4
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
    squared_error: Scalar
    repeats: Scalar  # the share of labels that equal the one before


class Spikes(NamedTuple):
    """What is remembered of a label's errors, in the user's units."""

    believed: Scalar  # 1 or 0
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
        usual, smaller = Usual(*jnp.zeros(3)), Sums(*jnp.zeros(4))
        return Spikes._make([*jnp.zeros(6), usual, smaller, Largest(*jnp.zeros((4, _KEPT_APART)))])

    @property
    def are_believed(self) -> Flag:
        return self.believed > 0


class Restart(NamedTuple):
    """What spikes do to the members' beliefs. The first two apply once, at the start."""

    forget: Flag  # all that they have learned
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

        def step(spikes: Spikes, row: tuple[Scalar, ...]) -> tuple[Spikes, None]:
            return either(row[-1] > 0, self._count(spikes, *row), spikes), None

        # Before its second message, a model may have had no idea of the label's size.
        rows = served.mean, served.std, expected, y, jnp.where(served.step > 1, weights, 0.0)
        if len(y) == 1:
            return self._decide(step(spikes, tuple(part[0] for part in rows))[0])
        return self._decide(jax.lax.scan(step, spikes, rows)[0])

    def reach(self, spikes: Spikes) -> Scalar:
        """The largest error that is not wild."""
        least = jnp.abs(spikes.largest.error).min()
        return self.like_size * jnp.maximum(least, spikes.typical_error)

    def excuses(self, spikes: Spikes, errors: PerRow) -> Mask:
        """Which errors are no outliers, however far out they lie."""
        return spikes.are_believed & (jnp.abs(errors) <= self.reach(spikes))

    def noise(self, spikes: Spikes) -> Scalar:
        """The mean squared error."""
        return jnp.maximum(spikes.usual.squared_error + self._means(spikes).squares, _TINY)

    def pace(self, spikes: Spikes) -> Scalar:
        """About the share of rows that bring news: only the spikes, once they are believed."""
        share = jnp.clip(2 * spikes.typical_error**2 / self.noise(spikes), 1 / self.memory, 1.0)
        return jnp.where(spikes.are_believed, share, 1.0)

    def rescaled(self, before: Spikes, after: Spikes, old: Scaler, scaler: Scaler) -> Scaler:
        """The label's moments with the spikes in them, which a robust scaler would pass over."""
        means = self._means(after)
        variance = jnp.where(after.are_believed, means.squares, 0.0)
        mean = jnp.where(
            self._forgets(before, after, old), after.usual.label + means.net, scaler.mean
        )
        return scaler._replace(mean=mean, variance=jnp.maximum(scaler.variance, variance))

    def restart(
        self, before: Spikes, after: Spikes, scaler: Scaler, old_noise: Scalar, noise: Scalar
    ) -> Restart:
        """The members were sure of too little noise. The level now rests on a few spikes."""
        variance = noise * self.pace(after) / (2 * _KEPT_APART)
        begins = after.believed > before.believed
        stretch = jnp.where(before.are_believed & after.are_believed, noise / old_noise, 1.0)
        return Restart(
            self._forgets(before, after, scaler), jnp.where(begins, variance, 0.0), stretch
        )

    def judge(
        self, spikes: Spikes, served: Any, y: PerRow, weights: PerMember
    ) -> tuple[Float[Array, "n members"], PerRow]:
        """The members' losses and each row's surprise: by squared errors, if spikes are believed.

        A density would favour whichever member forecasts the common value. No one spike can hand
        over the lead, and it takes a good many in a row to make a shock.
        """
        error, noise = y - apply(served.member_mean, weights), self.noise(spikes)
        surprises = jnp.minimum(error**2 / (2 * noise) - 1.5, 1.5)
        losses = ((y[:, None] - served.member_mean) ** 2 - error[:, None] ** 2) / (2 * noise)
        is_wild = jnp.abs(error) > self.reach(spikes)
        losses = jnp.where(is_wild[:, None], 0.0, jnp.clip(losses, -1.5, 1e6))
        by_density = served.member_nll(y), served.surprise(y, weights)
        return either(spikes.are_believed, (losses, surprises), by_density)

    def _forgets(self, before: Spikes, after: Spikes, scaler: Scaler) -> Flag:
        """Where spikes are most of the label's variance, what was learned without them is void."""
        dominate = 2 * self._means(after).squares > scaler.variance[0]
        return (after.believed > before.believed) & dominate

    def _sums(self, spikes: Spikes) -> Sums:
        error, _, weight, faded = spikes.largest
        is_credible = jnp.abs(error) <= self.reach(spikes)
        return spikes.smaller.plus(Sums.of(jnp.where(is_credible, error, 0.0), weight * faded))

    def _means(self, spikes: Spikes) -> Sums:
        return Sums(*(part / jnp.maximum(spikes.rows, 1.0) for part in self._sums(spikes)))

    def _decide(self, spikes: Spikes) -> Spikes:
        sums = self._sums(spikes)
        one_sided = sums.net / jnp.maximum(sums.size, _TINY)
        significant = (one_sided * sums.net) ** 2 > self.significant * sums.variance
        bias = jnp.abs(sums.net) / (spikes.rows + self.first_rows)
        least = self.material * spikes.typical_error
        believed = jnp.where(spikes.are_believed, bias > least / 4, significant & (bias > least))

        count = sums.size * (sums.size / jnp.maximum(sums.squares, _TINY))
        is_over = spikes.are_believed & (spikes.quiet_rows * count > self.overdue * spikes.rows)
        begins = believed & ~spikes.are_believed  # The other rows will now be off by the bias.
        typical = jnp.maximum(
            spikes.typical_error, jnp.where(begins, jnp.abs(self._means(spikes).net), 0.0)
        )
        spikes = spikes._replace(believed=believed.astype(float), typical_error=typical)
        return either(is_over, Spikes.empty(), spikes)

    def _count(
        self, spikes: Spikes, mean: Scalar, std: Scalar, expected: Scalar, y: Scalar, weight: Scalar
    ) -> Spikes:
        error = jnp.clip(y - mean, -_LARGEST_ERROR, _LARGEST_ERROR)
        size, typical = jnp.abs(error), jnp.where(spikes.rows > 0, spikes.typical_error, std)
        is_spike = size > self.far * jnp.maximum(typical, spikes.last_error)
        is_spike &= spikes.are_believed | (size > expected)
        # Among labels that seldom repeat, the same far one again and again is a code like 999999.
        recurs = (y == spikes.largest.label).any() & (spikes.usual.repeats < 0.5)
        is_counted = is_spike & ~(recurs & (size > self.code * typical))

        is_usual = ~is_spike & (size <= self.reach(spikes))
        label = jnp.where(is_usual, y, mean)
        news = Usual(label, (label - mean) ** 2, (y == spikes.last_label).astype(float))
        # The first errors are unlike the later ones, and fade fast.
        gain = weight / (weight + jnp.minimum(spikes.rows / 3, self.short_memory))
        usual = jax.tree.map(lambda old, new: old + gain * (new - old), spikes.usual, news)

        sums, kept = self._sums(spikes), jnp.exp(-weight / self.memory)
        is_sizeable = is_counted & (4 * size * sums.size >= sums.squares)
        smaller, largest = _with_spike(spikes, kept, jnp.where(is_counted, error, 0.0), y, weight)
        return spikes._replace(
            rows=kept * spikes.rows + weight,
            quiet_rows=jnp.where(is_sizeable, 0.0, spikes.quiet_rows + weight),
            typical_error=_towards_median(typical, size, std, weight),
            last_error=size,
            last_label=y,
            usual=usual,
            smaller=smaller,
            largest=largest,
        )


def _with_spike(
    spikes: Spikes, kept: Scalar, error: Scalar, y: Scalar, weight: Scalar
) -> tuple[Sums, Largest]:
    """A new spike takes the place of the least of the largest, or else joins the smaller ones."""
    faded = kept * spikes.largest.faded
    largest = spikes.largest._replace(
        error=jnp.where(faded > 0.1, spikes.largest.error, 0.0), faded=faded
    )
    sizes = jnp.abs(largest.error)
    swaps = (jnp.arange(_KEPT_APART) == sizes.argmin()) & (jnp.abs(error) > sizes)
    displaced = Sums.of(jnp.where(swaps, largest.error, 0.0), largest.weight * faded)
    own = Sums.of(jnp.where(swaps.any(), 0.0, error)[None], weight[None])
    smaller = Sums(*(kept * part for part in spikes.smaller)).plus(displaced).plus(own)
    new = Largest(*(jnp.full_like(sizes, part) for part in (error, y, weight, 1.0)))
    return smaller, either(swaps, new, largest)


def _towards_median(typical: Scalar, size: Scalar, std: Scalar, weight: Scalar) -> Scalar:
    """In small steps of its log, and in large ones while it is far from the forecast's `std`."""
    typical, std = jnp.maximum(typical, _TINY), jnp.maximum(std, _TINY)
    step = jnp.clip(jnp.log(jnp.maximum(size, _TINY)) - jnp.log(typical), -0.5, 0.5) / 20
    astray = jnp.log(jnp.clip(typical, std / 50, 2 * std)) - jnp.log(typical)
    return typical * jnp.exp(jnp.minimum(weight, 3.0) * (step + astray / 4))
