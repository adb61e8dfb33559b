"""What the model has found, in a form that an analyst can read.

An *effect* is all that a set of fields adds to the forecast: a number's line, curves and dense
weight together, a category's cells, or a cross. Its size is the standard deviation of that over
recent rows, and its uncertainty is the root of its mean posterior variance. Both come from the
first member, which sees no label memory: "sales follow last week's sales" would hide the causes.

While all rows have had one time of day, as daily ones do, a cross with it only repeats its other
fields, and is credited to those.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from filters.arrays import Scalar
from filters.auto.loops import largest, summed_by
from filters.auto.members import Beliefs, Members, Reading
from filters.auto.rows import CLOCK, PERIODS, WAVES, Columns, Row

_RATE = 0.002
_LISTED = 12
_TIME_OF_DAY = CLOCK[0]

Field = int | str  # one of the user's by its place, or a part of the calendar by its name


class Moments(NamedTuple):
    """Running means, over recent rows, of what each effect added."""

    mean: Float[Array, "effects outputs"]
    square: Float[Array, "effects outputs"]
    doubt: Float[Array, " effects"]
    times_of_day: Float[Array, " 2"]  # the earliest and the latest of all rows

    @property
    def is_daily(self) -> Bool[Array, ""]:
        return self.times_of_day[0] >= self.times_of_day[1]


class Strongest(NamedTuple):
    """The largest effects in order, in the label's units or in log-odds."""

    which: Float[Array, " listed"]  # into `AutoLearner.effect_names`
    size: Float[Array, " listed"]
    uncertainty: Float[Array, " listed"]


class Effects:
    def __init__(self, columns: Columns, members: Members, outputs: int) -> None:
        terms, given = members.terms, columns.numbers + columns.categories + columns.series
        fields: list[Field | None] = [
            *range(columns.numbers),
            *CLOCK * columns.time,
            *[None] * len(terms.memory),
            *range(columns.numbers, given),
            *PERIODS * columns.time,
            given,
        ]
        of_entries = [[fields[f] for f in terms.fields[term]] for term in terms.of_entry]
        # Where numbers share a dense column, the first of them is credited with it.
        dense = [*range(members.numbers), *WAVES * columns.time]
        sets = [tuple(dict.fromkeys(part)) for part in (*of_entries, *([f] for f in dense))]
        known = dict.fromkeys(tuple(sorted(part, key=_place)) for part in sets if None not in part)
        self._fields: list[tuple] = list(known)
        places = {frozenset(part): index for index, part in enumerate(known)}
        # What involves the memory goes to one more owner, which is dropped.
        self._owners = np.array(
            [places.get(frozenset(part), len(known)) for part in sets], np.int32
        )
        self._dense, self._outputs = slice(1, 1 + len(dense)), outputs
        self._has_time = columns.time

        # Of the effects that differ only by the time of day, one stands for all in daily rows.
        rests = [tuple(f for f in part if f != _TIME_OF_DAY) for part in self._fields]
        heirs = {rest: places.get(frozenset(rest), index) for index, rest in enumerate(rests)}
        heirs[()] = len(known)
        self._heirs = np.array([heirs[rest] for rest in (*rests, ())], np.int32)
        self._daily_fields = [
            rest if heirs[rest] == index else self._fields[index]
            for index, rest in enumerate(rests)
        ]

    def names(self, given: Sequence[str]) -> list[tuple[str, ...]]:
        parts = self._fields + self._daily_fields * self._has_time
        return [tuple(f if isinstance(f, str) else given[f] for f in part) for part in parts]

    def init(self) -> Moments:
        shape = len(self._fields), self._outputs
        none_yet = jnp.array([3.0, -3.0])  # the clock's ends, reversed
        return Moments(jnp.zeros(shape), jnp.zeros(shape), jnp.zeros(shape[0]), none_yet)

    def observe(
        self, old: Moments, row: Row, beliefs: Beliefs, reading: Reading, count: Scalar
    ) -> Moments:
        owners = jnp.asarray(self._owners)
        if self._has_time:
            (earliest, latest), now = old.times_of_day, row.clock[0]
            span = jnp.stack([jnp.minimum(earliest, now), jnp.maximum(latest, now)])
            is_given = (row.waves != 0).any()
            old = old._replace(times_of_day=jnp.where(is_given, span, old.times_of_day))
            owners = jnp.where(old.is_daily, self._heirs[self._owners], owners)
        x = reading.columns[0, self._dense, None]
        means = [reading.cells.effects[:, 0], x * beliefs.weights.mean[0, :, self._dense].T]
        doubts = [
            reading.cells.doubts[:, :1],
            x**2 * beliefs.weights.variances[0, self._dense, None],
        ]
        parts = jnp.concatenate([jnp.concatenate(means), jnp.concatenate(doubts)], axis=1)
        sums = summed_by(parts, owners, len(self._fields) + 1)[:-1]
        rate = jnp.maximum(_RATE, 2 / (count + 2))
        new = sums[:, :-1], sums[:, :-1] ** 2, sums[:, -1]
        mean, square, doubt = (a + rate * (b - a) for a, b in zip(old[:3], new, strict=True))
        return Moments(mean, square, doubt, old.times_of_day)

    def strongest(self, moments: Moments, unit: Scalar) -> Strongest:
        sizes = jnp.sqrt(jnp.maximum(moments.square - moments.mean**2, 0.0).mean(1))
        best = largest(sizes, min(_LISTED, len(sizes))) if len(sizes) else np.zeros(0, int)
        uncertainty = jnp.sqrt(moments.doubt[best])
        which = best + len(sizes) * (moments.is_daily & self._has_time)
        return Strongest(which.astype(float), unit * sizes[best], unit * uncertainty)


def _place(field: Field | None) -> tuple[bool, Field | None]:
    return isinstance(field, str), field
