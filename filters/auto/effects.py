"""What the model has found, in a form that an analyst can read.

An *effect* is all that a set of fields adds to the forecast: a number's line, curves and dense
weight together, a category's cells, or a cross. Its size is the standard deviation of that over
recent rows, and its uncertainty is the root of its mean posterior variance. Both come from the
first member, which sees no label memory: "sales follow last week's sales" would hide the causes.

While all rows have had one time of day, as daily ones do, a cross with it only repeats its other
fields, and is credited to those.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from filters.arrays import Scalar
from filters.auto.members import Beliefs, Members, Reading
from filters.auto.rows import CLOCK, PERIODS, WAVES, Columns, Row
from filters.auto.terms import MOST_CROSSED
from filters.loops import largest, summed_by, taken

_RATE = 0.002
_LISTED = 12
_CALENDAR = sorted({*CLOCK, *PERIODS, *WAVES})  # numbered after the user's fields
_NONE, _MEMORY = -1, -2  # in the place of a field


class Moments(NamedTuple):
    """Running means, over recent rows, of what each effect added.

    There is a place for each field, and then one for each cross. A cross counts for the first
    effect that has its `fields`, so some places stay empty.
    """

    mean: Float[Array, "effects outputs"]
    square: Float[Array, "effects outputs"]
    variance: Float[Array, " effects"]
    fields: Int[Array, "effects 4"]  # in order, and padded with −1
    owners: Int[Array, " crosses"]  # the effect that each counts for; −1 until that is worked out
    times_of_day: Float[Array, " 2"]  # the earliest and the latest of all rows


class Strongest(NamedTuple):
    """The largest effects in order, in the label's units or in log-odds."""

    fields: Float[Array, "listed places"]  # into `AutoLearner.field_names`, and padded with −1
    size: Float[Array, " listed"]  # NaN past the last that there is
    uncertainty: Float[Array, " listed"]


class Effects:
    def __init__(self, columns: Columns, members: Members, outputs: int) -> None:
        self._terms, self._outputs, self._has_time = members.terms, outputs, columns.time
        given = columns.numbers + columns.categories + columns.series
        calendar = {name: number for number, name in enumerate(_CALENDAR, start=given + 1)}
        self._singles, self._time_of_day = given + 1 + len(calendar), calendar[CLOCK[0]]
        self._count = self._singles + members.terms.crosses.stop - members.terms.crosses.start
        self._of_field = np.array(  # as `Terms` numbers them, and then the padding of a cross
            [
                *range(columns.numbers),
                *map(calendar.get, CLOCK * columns.time),
                *[_MEMORY] * len(members.terms.memory),
                *range(columns.numbers, given),
                *map(calendar.get, PERIODS * columns.time),
                _NONE,
            ],
            np.int32,
        )
        main = self._of_field[self._terms.main]
        self._of_main, self._of_text = np.where(main < 0, self._count, main), given
        # Where numbers share a dense column, the first of them is credited with it.
        dense = [*range(members.numbers), *map(calendar.get, WAVES * columns.time)]
        self._of_dense, self._dense = np.array(dense, np.int32), slice(1, 1 + len(dense))

    @staticmethod
    def named(given: Sequence[Any]) -> list[Any]:
        return [*given, *_CALENDAR]

    def init(self) -> Moments:
        shape, crosses = (self._count, self._outputs), self._count - self._singles
        fields = np.full((self._count, MOST_CROSSED), _NONE, np.int32)
        fields[: self._singles, 0] = range(self._singles)
        means = jnp.zeros(shape), jnp.zeros(shape), jnp.zeros(self._count)
        none_yet = jnp.array([3.0, -3.0])  # the clock's ends, reversed
        return Moments(*means, jnp.array(fields), jnp.full(crosses, -1, jnp.int32), none_yet)

    def observe(
        self,
        old: Moments,
        row: Row,
        beliefs: Beliefs,
        reading: Reading,
        count: Scalar,
    ) -> Moments:
        if self._has_time:
            (earliest, latest), now = old.times_of_day, row.clock[0]
            span = jnp.stack([jnp.minimum(earliest, now), jnp.maximum(latest, now)])
            is_given = (row.waves != 0).any()
            was_left_out = self._left_out(old)
            old = old._replace(times_of_day=jnp.where(is_given, span, old.times_of_day))
            old = old._replace(
                owners=jnp.where(self._left_out(old) == was_left_out, old.owners, -1)
            )
        of_terms = jnp.concatenate([self._of_main, old.owners, np.full(1, self._of_text, np.int32)])
        of_slots = taken(of_terms, self._terms.of_entry[: self._terms.slots])
        owners = jnp.concatenate([of_slots, self._of_dense])
        owners = jnp.where((owners < 0) | (owners == self._left_out(old)), self._count, owners)

        x = reading.columns[0, self._dense, None]
        by_slot = self._terms.by_slot
        means = [
            by_slot(reading.cells.effects[:, 0]),
            x * beliefs.weights.mean[0, :, self._dense].T,
        ]
        variances = [
            by_slot(reading.cells.effect_variances[:, :1]),
            x**2 * beliefs.weights.variances[0, self._dense, None],
        ]
        parts = jnp.concatenate([jnp.concatenate(means), jnp.concatenate(variances)], axis=1)
        sums = summed_by(parts, owners, self._count + 1)[:-1]
        rate = jnp.maximum(_RATE, 2 / (count + 2))
        new = sums[:, :-1], sums[:, :-1] ** 2, sums[:, -1]
        mean, square, variance = (a + rate * (b - a) for a, b in zip(old[:3], new, strict=True))
        return old._replace(mean=mean, square=square, variance=variance)

    def following(self, old: Moments, crossed: Int[Array, "crosses 4"]) -> Moments:
        """With a place for each of these crosses. An effect that is still there keeps its means."""
        named = taken(jnp.asarray(self._of_field), crossed)
        is_void = (named == _MEMORY).any(1, keepdims=True) | (named == self._left_out(old))
        fields = _distinct(jnp.where(is_void, _NONE, named))
        owners = self._singles + (fields[:, None] == fields[None]).all(2).argmax(1)
        owners = jnp.where(fields[:, 1] < 0, fields[:, 0], owners)
        owners = jnp.where(fields[:, 0] < 0, self._count, owners).astype(jnp.int32)

        was_there = (fields[:, None] == old.fields[None, self._singles :]).all(2)
        is_kept = was_there.any(1) & (
            owners == np.arange(self._singles, self._count, dtype=np.int32)
        )
        is_kept = jnp.pad(is_kept, (self._singles, 0), constant_values=True)
        sources = jnp.append(np.arange(self._singles), self._singles + was_there.argmax(1))
        means = (jax.vmap(jnp.where)(is_kept, taken(a, sources), 0 * a) for a in old[:3])
        fields = jnp.concatenate([old.fields[: self._singles], fields])
        return Moments._make([*means, fields, owners, old.times_of_day])

    def of_fields(self, moments: Moments) -> Float[Array, " fields"]:
        """The size of each one's own effect, as `Terms` numbers them."""
        fields = self._of_field[:-1]
        return jnp.where(fields < 0, 0.0, taken(_sizes(moments), np.maximum(fields, 0)))

    def strongest(self, moments: Moments, unit: Scalar, listed: int = _LISTED) -> Strongest:
        sizes = jnp.where(moments.variance > 0, _sizes(moments), -1.0)
        best = largest(sizes, min(listed, len(sizes)))
        unit = jnp.where(sizes[best] < 0, jnp.nan, unit)
        uncertainty = unit * jnp.sqrt(moments.variance[best])
        return Strongest(moments.fields[best].astype(float), unit * sizes[best], uncertainty)

    def _left_out(self, moments: Moments) -> Array:
        """The time of day, while all rows have had the same."""
        is_daily = moments.times_of_day[0] >= moments.times_of_day[1]
        return jnp.where(is_daily, self._time_of_day, _NONE)


def _sizes(moments: Moments) -> Float[Array, " effects"]:
    return jnp.sqrt(jnp.maximum(moments.square - moments.mean**2, 0.0).mean(1))


def _distinct(fields: Int[Array, "crosses 4"]) -> Int[Array, "crosses 4"]:
    """Those of each row in order, and then the padding. A sort would break up the compiled loop."""
    past, found = np.iinfo(np.int32).max, [jnp.full((len(fields), 1), _NONE, jnp.int32)]
    for _ in range(MOST_CROSSED):
        found.append(jnp.where(fields > found[-1], fields, past).min(1, keepdims=True))
    ordered = jnp.hstack(found[1:])
    return jnp.where(ordered == past, _NONE, ordered)
