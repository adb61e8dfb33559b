"""From a row to the cells that it touches.

A *term* is a family of effects with one prior variance, such as "the store" or "store by weekday".
A row touches one cell of each term, found by hashing the term with the row's values, and with a
weight x that is usually 1. The terms are:

- for a number, a line; two curves, which are piecewise linear with knots 1 and ¼ apart, so that the
  two nearest knots share the weight; and its exact value, for prices and codes that recur;
- for a category, its value; for text, each token;
- crosses of two to four fields, with numbers in bins. They play the part of trees.

The clock and the label memory count as numbers here. Each term learns its prior variance, so the
many that do not matter shrink away. `crosses` chooses the fields of those.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, UInt32

from filters.auto.rows import CLOCK, PERIODS, Columns, Row, combined, key_of
from filters.auto.tuning import Tuning
from filters.auto.wiring import Spare, Wiring
from filters.loops import taken

_KNOTS = (1.0, 0.25)
PAIR_BIN = 0.7
MOST_CROSSED = 4
_TEXT_WEIGHT = 2.0  # the length of a text's vector of weights


class Entries(NamedTuple):
    keys: UInt32[Array, " entries"]
    x: Float[Array, " entries"]
    used: Array  # after these come only the empty slots of a text


class Terms:
    """The terms of a kind of row. Fields are numbered: numbers, clock, memory, categories, text."""

    def __init__(
        self,
        columns: Columns,
        remembered: int,
        remembers: Bool[np.ndarray, " sparse"],
        scale: float,
        tuning: Tuning,
    ) -> None:
        self.columns, self.remembers = columns, remembers
        given = columns.numbers + len(CLOCK) * columns.time
        self.memory = range(given, given + remembered)
        self.numeric = self.memory.stop
        self.categories = columns.categories + columns.series + len(PERIODS) * columns.time
        self.text = self.numeric + self.categories

        numbers, is_wide = range(columns.numbers), columns.measured > tuning.most_curves
        coarse, fine = range(columns.numbers if is_wide else 0, self.numeric), range(given)
        curves = [(f, _KNOTS[0]) for f in coarse] + [(f, _KNOTS[1]) for f in fine if f in coarse]
        self._curved = np.array([field for field, _ in curves], np.int32)
        self._knots = np.array([knots for _, knots in curves])
        self._binned = columns.numbers if is_wide else 0
        singles = [*numbers, *numbers, *range(self.numeric, self.text)]

        main = [(field,) for field in [*singles, *self._curved.tolist()]]
        self.main = np.array(main, np.int32).ravel()
        self.of_field = np.unique(self.main, return_index=True)[1]  # the first term of each
        self.crosses = slice(len(main), len(main) + tuning.crosses)
        kinds = ["line"] * len(numbers) + ["value"] * (len(singles) - len(numbers))
        kinds += [f"curve {knots}" for knots in self._knots]
        self.names = [
            *zip(kinds, main, strict=True),
            *((f"cross {n}", ()) for n in range(tuning.crosses)),
        ]
        self.names.append(("words", ()))
        self.priors = scale * np.array(
            [tuning.main_variance / max(len(main), 1)] * len(main)
            + [tuning.cross_variance / max(tuning.crosses, 1)] * tuning.crosses
            + [tuning.token_variance]
        )
        # Entries follow the terms, but for the upper knots and the tokens, which come last.
        last = len(self.names) - 1
        upper_knots = range(len(singles), len(main))
        tokens = [last] * 2 * columns.tokens  # a slot may hold two
        self.of_entry = np.array([*range(last), *upper_knots, *tokens], np.int32)
        self.slots = len(self.of_entry) - columns.tokens  # the entries but for second tokens
        self.category_entries = slice(2 * columns.numbers, len(singles))

    def in_use(self, spare: Spare) -> Bool[np.ndarray, " fields"]:
        """With one more at the end, for text and for the padding of a cross."""
        in_use, categories = np.ones(self.text + 1, bool), self.numeric + self.columns.categories
        in_use[self.columns.measured - spare.numbers : self.columns.measured] = False
        in_use[categories - spare.categories : categories] = False
        return in_use

    def gains(self, in_use: np.ndarray, crossed: np.ndarray) -> Float[np.ndarray, "terms sparse"]:
        """The terms that are in use take the spare ones' share of the prior variance."""
        main = in_use[self.main] / in_use[self.main].mean()
        gains = np.append(main, np.ones(len(crossed) + 1))
        has_memory = [np.isin(self.main, self.memory), np.isin(crossed, self.memory).any(1), [0]]
        return gains[:, None] * ((np.concatenate(has_memory) == 0)[:, None] | self.remembers)

    def entries(
        self, row: Row, scores: Float[Array, " numeric"], epoch: Array, wiring: Wiring
    ) -> Entries:
        """A new `epoch` leaves all old cells behind."""
        count = self.columns.numbers
        missing = jnp.isnan(row.numbers)
        scores = jnp.where(jnp.pad(missing, (0, self.numeric - count)), jnp.nan, scores)
        exact = lax.bitcast_convert_type(row.numbers.astype(jnp.float32) + 0.0, jnp.uint32)
        second = key_of(jnp.round(scores[:count] / PAIR_BIN)) if self._binned else exact
        position = taken(scores, self._curved) / self._knots
        knot = jnp.floor(position)
        upper = jnp.nan_to_num(position - knot)
        words = row.has_token.astype(float)
        parts = [
            (missing.astype(jnp.uint32), jnp.where(missing, 1.0, scores[:count])),
            (jnp.where(missing, 1, second), (~missing).astype(float)),
            (row.categories, jnp.ones(self.categories)),
            (key_of(knot), jnp.where(jnp.isnan(knot), 0.0, 1 - upper)),
            (self._cross_keys(row, scores, wiring), jnp.ones(len(wiring.crossed))),
            (key_of(knot) + 1, upper),
            (row.tokens, words * _TEXT_WEIGHT * lax.rsqrt(jnp.maximum(words.sum(), 1.0))),
        ]
        values, x = (jnp.concatenate(part) for part in zip(*parts, strict=True))
        keys = combined(combined(epoch, taken(wiring.salts, self.of_entry)), values)
        used = jnp.where(row.has_token, jnp.arange(len(words)) + 1, 0).max(initial=0)
        return Entries(keys, x, len(keys) - len(words) + used)

    def by_slot(self, values: Float[Array, "entries n"]) -> Float[Array, "slots n"]:
        """With the value of each second token added to that of the first in its slot."""
        seconds = values[self.slots :]
        return values[: self.slots] + jnp.pad(seconds, ((self.slots - len(seconds), 0), (0, 0)))

    def _cross_keys(self, row: Row, scores: Array, wiring: Wiring) -> UInt32[Array, " crosses"]:
        # A category keeps its value through a bin of 1, and a cross is padded with a constant.
        values = jnp.concatenate([scores, row.categories.astype(float), jnp.zeros(1)])
        bins = key_of(
            jnp.floor(taken(values, wiring.crossed) / wiring.bins + wiring.shifts * 0.999)
        )
        # A difference is in the user's units, and its bins widen with its size: 0, 1, 2, 3, 4, 5-6…
        given = jnp.concatenate([row.numbers, values[len(row.numbers) :]])
        first, second = taken(given, wiring.crossed[:, :2]).T
        size = jnp.round(2 * jnp.log2(jnp.abs(first - second) + 1e-30)) + 200
        size = jnp.where(wiring.crossed[:, 0] < self.numeric, size * jnp.sign(first - second), 1.0)
        difference = key_of(jnp.where(first == second, 0.0, size))
        places = np.arange(MOST_CROSSED, dtype=np.uint32)[None]
        bins = jnp.where((wiring.compares > 0)[:, None] & (places < 2), difference[:, None], bins)
        return combined(places, bins).sum(1, dtype=jnp.uint32)
