"""Which field goes where, as a part of the state and not of the code.

A new model is wired by the number of its fields. But one that has gained or lost a field must go on
finding its cells and weights where it left them, so each model carries its wiring along.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int, UInt32


class Wiring(NamedTuple):
    """A state has two, stacked: that of its forecasts, and that from its next label on.

    They differ only just after `reshaping`, which must leave the forecasts as they were.
    """

    salts: UInt32[Any, "*two terms"]  # which keep the terms' cells apart
    gains: Float[Any, "*two terms sparse"]  # of their prior variances; 0 turns one off
    crossed: Int[Any, "*two crosses 4"]  # the fields of each cross
    bins: Float[Any, "*two crosses 4"]  # the widths of their bins
    shifts: Float[Any, "*two crosses 4"]
    columns: Float[Any, "*two columns"]  # 0 turns a dense one off
    axes: Float[Any, "*two axes"]  # and one of the neighbours' space

    @property
    def now(self) -> "Wiring":
        return jax.tree.map(lambda both: both[0], self)

    def advanced(self) -> "Wiring":
        return jax.tree.map(lambda both: jnp.stack([both[1], both[1]]), self)


class Places(NamedTuple):
    slots: Int[Any, " inputs"]  # the network's input that each value is added to
    signs: Float[Any, " inputs"]
    usual: Int[Any, " usual"]  # the numbers whose usual values a series remembers


class Credits(NamedTuple):
    """Which of `effects` each part of a forecast counts for. One further effect takes the rest."""

    owners: Int[Any, " parts"]
    # For rows with no time of day: the effect that takes each one's share.
    daily_effect: Int[Any, " effects"]
    fields: Int[Any, "2 listed 4"]  # of each effect, also in daily rows; padded with −1
