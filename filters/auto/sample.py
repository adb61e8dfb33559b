"""Some of the rows that were learned. An explanation says how a row's forecast differs from theirs.

They are a reservoir: a uniform sample of all rows at first, and later of the last 10,000 or so.
Comparing a row with every one would be slow, and a few drawn blindly would be unlike the whole, so
`typical` picks them with care.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from filters.arrays import Scalar
from filters.auto.rows import Columns, combined, key_of
from filters.loops import put

_MEMORY = 10_000  # rows
_LARGEST, _GAP = 1e150, 1e300  # A state holds no NaN.


class Sample(NamedTuple):
    rows: Float[Array, "slots columns"]  # each after its forecast; the last takes what is not kept
    seen: Scalar

    @classmethod
    def empty(cls, size: int, width: int) -> "Sample":
        return cls(jnp.full((size + 1, 1 + width), _GAP, float), jnp.zeros(()))

    def observe(
        self, x: Float[Array, " width"], forecast: Scalar, afresh: Bool[Array, ""]
    ) -> "Sample":
        """`afresh` lets go of the earlier rows, as when they are in other units."""
        size, seen = len(self.rows) - 1, jnp.where(afresh, 0.0, self.seen)
        lot = combined(key_of(seen % 2**32), 0).astype(float) % jnp.minimum(seen + 1, _MEMORY)
        slot = jnp.where(seen < size, seen, jnp.minimum(lot, size)).astype(int)
        row = jnp.clip(jnp.append(forecast, x), -_LARGEST, _LARGEST)
        return Sample(put(self.rows, slot, jnp.where(jnp.isnan(row), _GAP, row)), seen + 1)

    @property
    def as_given(self) -> Float[Array, "slots width"]:
        return jnp.where(self.rows == _GAP, jnp.nan, self.rows)[:, 1:]

    def typical(self, count: int, columns: Columns) -> Float[Array, "count width"]:
        """Rows whose forecasts were evenly spread. With no rows seen, all their values are missing.

        Each number, and each category of few values, then takes the sample's own quantiles, in the
        order that the rows had. So its mean is nearly right, and related fields stay related.
        """
        size, given = len(self.rows) - 1, columns.numbers + columns.categories + columns.series
        rows = self.rows[jnp.arange(size) * jnp.clip(self.seen, 1, size).astype(int) // size]
        middles = (2 * np.arange(count) + 1) * size // (2 * count)
        picked, rest = jnp.split(rows[rows[:, 0].argsort()[middles], 1:], [given], axis=1)

        ordered = rows[:, 1 : 1 + given].sort(axis=0)
        quantiles = jnp.take_along_axis(ordered[middles], picked.argsort(0).argsort(0), axis=0)
        has_few = (ordered[1:] != ordered[:-1]).astype(int).sum(0) < count
        is_evened = has_few | (np.arange(given) < columns.numbers)
        typical = jnp.hstack([jnp.where(is_evened[None], quantiles, picked), rest])
        return jnp.where(typical == _GAP, jnp.nan, typical)
