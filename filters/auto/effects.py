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

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from filters.arrays import Scalar
from filters.auto.members import Beliefs, Members, Reading
from filters.auto.rows import CLOCK, PERIODS, WAVES, Columns, Row
from filters.auto.wiring import Credits
from filters.loops import largest, summed_by, taken

_RATE = 0.002
_LISTED = 12
_CALENDAR = sorted({*CLOCK, *PERIODS, *WAVES})  # numbered after the user's fields


class Moments(NamedTuple):
    """Running means, over recent rows, of what each effect added."""

    mean: Float[Array, "effects outputs"]
    square: Float[Array, "effects outputs"]
    variance: Float[Array, " effects"]
    times_of_day: Float[Array, " 2"]  # the earliest and the latest of all rows

    @property
    def is_daily(self) -> Bool[Array, ""]:
        return self.times_of_day[0] >= self.times_of_day[1]


class Strongest(NamedTuple):
    """The largest effects in order, in the label's units or in log-odds."""

    fields: Float[Array, "listed places"]  # into `AutoLearner.field_names`, and padded with −1
    size: Float[Array, " listed"]
    uncertainty: Float[Array, " listed"]


class Effects:
    def __init__(self, columns: Columns, members: Members, outputs: int) -> None:
        self._terms, self._outputs, self._has_time = members.terms, outputs, columns.time
        given = columns.numbers + columns.categories + columns.series
        calendar = {name: number for number, name in enumerate(_CALENDAR, start=given + 1)}
        self._time_of_day = calendar[CLOCK[0]]
        self._fields: list[Any] = [  # as `Terms` numbers them
            *range(columns.numbers),
            *map(calendar.get, CLOCK * columns.time),
            *[None] * len(members.terms.memory),
            *range(columns.numbers, given),
            *map(calendar.get, PERIODS * columns.time),
            given,
        ]
        # Where numbers share a dense column, the first of them is credited with it.
        self._of_dense = [*zip([*range(members.numbers), *map(calendar.get, WAVES * columns.time)])]
        self._dense = slice(1, 1 + len(self._of_dense))
        self._first = dict.fromkeys(
            filter(None, self._sets(members.terms.crossed) + self._of_dense)
        )

    @staticmethod
    def named(given: Sequence[Any]) -> list[Any]:
        return [*given, *_CALENDAR]

    def credits(self, crossed: Any, weakness: Any = None) -> Credits:
        """Which effect each term counts for. After reshaping, the weakest may have none."""
        terms, sets = self._terms, self._sets(crossed)
        order = range(len(sets)) if weakness is None else np.argsort(weakness)
        singles = [part for part in (*sets, *self._of_dense) if len(part) == 1]
        known = [
            *dict.fromkeys(filter(None, [*singles, *(sets[at] for at in order), *self._first]))
        ]
        known = known[: len(self._first)]
        places = {part: index for index, part in enumerate(known)}
        parts = [*(sets[term] for term in terms.of_entry[: terms.slots]), *self._of_dense]
        # Of the effects that differ only by the time of day, one stands for all in daily rows.
        rests = [tuple(f for f in part if f != self._time_of_day) for part in known]
        daily_effect = {rest: places.get(rest, index) for index, rest in enumerate(rests)}
        daily_effect[()] = len(known)
        daily = [rest if daily_effect[rest] == at else known[at] for at, rest in enumerate(rests)]
        fields = np.full((2, len(known), crossed.shape[1]), -1, np.int32)
        for row, part in zip(fields.reshape(-1, crossed.shape[1]), known + daily, strict=True):
            row[: len(part)] = part
        owners = np.array([places.get(part, len(known)) for part in parts], np.int32)
        return Credits(
            owners, np.array([daily_effect[rest] for rest in (*rests, ())], np.int32), fields
        )

    def _sets(self, crossed: Any) -> list[tuple[Any, ...]]:
        """The fields of each term, or none if it involves the memory."""
        terms, of_terms = self._terms, list(self._terms.fields)
        of_terms[terms.crosses] = [tuple(row[row != terms.text]) for row in crossed]
        sets = [{self._fields[f] for f in part} for part in of_terms]
        return [() if None in part else tuple(sorted(part)) for part in sets]

    def init(self) -> Moments:
        shape = len(self._first), self._outputs
        none_yet = jnp.array([3.0, -3.0])  # the clock's ends, reversed
        return Moments(jnp.zeros(shape), jnp.zeros(shape), jnp.zeros(shape[0]), none_yet)

    def observe(
        self,
        old: Moments,
        row: Row,
        beliefs: Beliefs,
        reading: Reading,
        count: Scalar,
        credits: Credits,
    ) -> Moments:
        owners = credits.owners
        if self._has_time:
            (earliest, latest), now = old.times_of_day, row.clock[0]
            span = jnp.stack([jnp.minimum(earliest, now), jnp.maximum(latest, now)])
            is_given = (row.waves != 0).any()
            old = old._replace(times_of_day=jnp.where(is_given, span, old.times_of_day))
            owners = jnp.where(old.is_daily, taken(credits.daily_effect, owners), owners)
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
        sums = summed_by(parts, owners, len(self._first) + 1)[:-1]
        rate = jnp.maximum(_RATE, 2 / (count + 2))
        new = sums[:, :-1], sums[:, :-1] ** 2, sums[:, -1]
        mean, square, variance = (a + rate * (b - a) for a, b in zip(old[:3], new, strict=True))
        return Moments(mean, square, variance, old.times_of_day)

    def strongest(
        self, moments: Moments, unit: Scalar, credits: Credits, listed: int = _LISTED
    ) -> Strongest:
        sizes = jnp.sqrt(jnp.maximum(moments.square - moments.mean**2, 0.0).mean(1))
        best = largest(sizes, min(listed, len(sizes))) if len(sizes) else np.zeros(0, int)
        uncertainty = jnp.sqrt(moments.variance[best])
        fields = jnp.where(moments.is_daily & self._has_time, credits.fields[1], credits.fields[0])
        return Strongest(fields[best].astype(float), unit * sizes[best], unit * uncertainty)
