"""A series that has stopped, as a product does that is sold out or no longer listed.

Its zeros say nothing of how the others behave, so it teaches them nothing. Once they have gone on
for long it is *over*, and is expected to stay at 0, until it has a value again.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filters.arrays import Flag
from filters.series.cycles import Cycles

_SPAN = 128  # values before the zeros, which say how common a zero was
_CHANCE = 1e-3
_FEW = 2.0  # A count that is usually below this fades out, and cannot be said to stop.
_LONG_RUN = 14  # periods, and more than a short cycle


class Stop(NamedTuple):
    has_stopped: Flag
    is_over: Flag

    @classmethod
    def of(cls, cycles: Cycles, window: Float[Array, " window"], whole: bool) -> "Stop":
        """Its latest zeros must be too many in a row for the share of zeros before them."""
        ago, is_zero = np.arange(len(window)), window == 0
        end = jnp.where(jnp.abs(window) > 0, ago, len(window)).min()
        is_before = (ago >= end) & (ago < end + _SPAN) & ~jnp.isnan(window)
        run, zeros, rows = (
            each.astype(float).sum()
            for each in (is_zero & (ago < end), is_zero & is_before, is_before)
        )
        is_large = jnp.where(is_before, jnp.abs(window), 0.0).sum() > whole * _FEW * rows
        has_stopped = is_large & (((zeros + 0.2) / (rows + 0.4)) ** run < _CHANCE)
        short, long = cycles.lengths[0], cycles.lengths[-1]
        is_out_of_season = is_zero[long] & (end <= long)
        # Zeros after a few first values may be the gaps of a lumpy series.
        is_long = (run >= max(_LONG_RUN, short + 1)) & (rows >= _LONG_RUN)
        is_over = has_stopped & is_long & ~is_out_of_season
        return cls(has_stopped, is_over)
