"""A hash table of fixed size, in which what is used often pushes out what is not.

A key picks a bucket of four slots, and a slot records whose it is, so two keys never share values:
one that has no slot reads zeros, which everywhere mean "nothing is known". Each use adds one to a
slot's hold, up to a limit. A key that finds its bucket full takes the slot with the weakest hold if
that was used only once, and otherwise wears it down by one. So a full table keeps the keys that
recur. One newcomer in four tries a slot at random instead, so keys that have stopped coming are
worn down too, and give way in time.

A table may lie at the start of longer arrays. It can then grow without a new compilation.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from filters.auto.rows import combined
from filters.loops import at, put, taken, when

WAYS = 4
_MOST_HOLD = 16
_CROWDED = 0.6  # at this load, one new key in five finds its bucket full


class Found(NamedTuple):
    """Where some keys are, or would go, and their values."""

    keys: UInt32[Array, " n"]
    slots: Int[Array, " n"]
    owners: UInt32[Array, "n 2"]  # of those slots now
    present: Bool[Array, " n"]
    values: Float[Array, "n width"]


class Table(NamedTuple):
    owners: UInt32[Array, "slots 2"]  # the key, and its hold: 0 in an empty slot
    values: Float[Array, "rows width"]  # one more than the slots, which takes what finds no slot
    filled: Float[Array, ""]
    turn: UInt32[Array, ""]  # counts writes, and seeds the random tries
    slots: UInt32[Array, ""]  # a power of two

    @classmethod
    def empty(cls, slots: int, width: int, dtype: Any) -> "Table":
        owners, values = jnp.zeros((slots, 2), jnp.uint32), jnp.zeros((slots + 1, width), dtype)
        return cls(owners, values, jnp.zeros(()), jnp.uint32(0), jnp.uint32(slots))

    @property
    def is_crowded(self) -> Bool[Any, ""]:
        return self.filled > _CROWDED * self.slots.astype(float)

    def find(self, keys: UInt32[Array, " n"]) -> Found:
        first = (keys & (self.slots // WAYS - 1)).astype(jnp.int32) * WAYS
        ways = jnp.arange(WAYS, dtype=jnp.int32)[None]
        owners = taken(self.owners, first[:, None] + ways)
        holds = owners[..., 1].astype(jnp.int32)
        # One minimum finds the key's own slot, or failing that the weakest.
        claims = jnp.where((owners[..., 0] == keys[:, None]) & (holds > 0), -1, holds)
        best = (claims * WAYS + ways).min(1)
        lot = (combined(self.turn, keys) % WAYS**2).astype(jnp.int32)
        way = jnp.where((best >= WAYS) & (lot < WAYS), lot, best & (WAYS - 1))
        slots, present = first + way, best < 0
        values = jnp.where(present[:, None], taken(self.values, slots), 0)
        return Found(keys, slots, taken(self.owners, slots), present, values)

    def written(
        self, found: Found, values: Float[Array, "n width"], count: Any, wanted: Any = True
    ) -> "Table":
        """With new values for those `wanted` of the first `count` keys that get a slot."""
        owner, hold = found.owners.T
        wins = found.present | (hold <= 1)
        raised = jnp.where(found.present, jnp.minimum(hold + 1, _MOST_HOLD), 1)
        claims = jnp.stack(
            [jnp.where(wins, found.keys, owner), jnp.where(wins, raised, hold - 1)], 1
        )
        targets = jnp.where(wins, found.slots, self.slots.astype(jnp.int32))
        values = values.astype(self.values.dtype)

        wanted &= jnp.arange(len(hold)) < count

        # All is decided beforehand: if the loop read one array to write the other, XLA would copy.
        def write(index: Array, arrays: tuple[Array, Array]) -> tuple[Array, Array]:
            owners = put(arrays[0], at(found.slots, index), at(claims, index))
            return owners, put(arrays[1], at(targets, index), at(values, index))

        def write_if_wanted(index: Array, arrays: tuple[Array, Array]) -> tuple[Array, Array]:
            return when(at(wanted, index), partial(write, index), arrays)

        owners, stored = lax.fori_loop(0, count, write_if_wanted, (self.owners, self.values))
        filled = self.filled + ((hold == 0) & wanted).astype(float).sum()
        return Table(owners, stored, filled, self.turn + 1, self.slots)

    def grown(self, slots: int) -> "Table":
        """The same contents in a larger table. It runs on the host, and compiles nothing."""
        old = Table(*map(np.asarray, self))  # type: ignore[arg-type]
        used = np.flatnonzero(old.owners[:, 1])
        # A new bucket draws on one old bucket alone, so each key can keep its way.
        moved = old.owners[used, 0] % (slots // WAYS) * WAYS + used % WAYS
        owners = np.zeros((slots, 2), np.uint32)
        values = np.zeros((slots + 1, old.values.shape[1]), old.values.dtype)
        owners[moved], values[moved] = old.owners[used], old.values[used]
        return old._replace(owners=owners, values=values, slots=np.array(slots, np.uint32))  # type: ignore[arg-type]
