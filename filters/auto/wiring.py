"""Which field goes where, as a part of the state and not of the code.

Compiling a model takes seconds, so one is compiled with room for more fields than a row has, and
its wiring turns the *spare* ones off. The wiring also changes as a model lives: it tries new
crosses, and after it has gained or lost a field it must find its cells where it left them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int, UInt32


class Spare(NamedTuple):
    """How many of the last numbers in the user's units, and of the last categories, are unused."""

    numbers: int = 0
    categories: int = 0


class Wiring(NamedTuple):
    """A state has two, stacked: that of its forecasts, and that from its next label on.

    They differ only just after `reshaping`, which must leave the forecasts as they were.
    """

    salts: UInt32[Any, "*two terms"]  # which keep the terms' cells apart
    gains: Float[Any, "*two terms sparse"]  # of their prior variances; 0 turns one off
    crossed: Int[Any, "*two crosses 4"]  # the fields of each cross
    bins: Float[Any, "*two crosses 4"]  # the widths of their bins
    shifts: Float[Any, "*two crosses 4"]
    compares: Float[Any, "*two crosses"]  # 1 where the first two fields count by their difference
    born: Float[Any, "*two crosses"]  # the labels that had been seen when it was made
    columns: Float[Any, "*two columns"]  # 0 turns a dense one off
    axes: Float[Any, "*two axes"]  # the gains of the neighbours' weights; likewise

    @property
    def now(self) -> "Wiring":
        return jax.tree.map(lambda both: both[0], self)

    def advanced(self) -> "Wiring":
        return jax.tree.map(lambda both: jnp.stack([both[1], both[1]]), self)


class Places(NamedTuple):
    slots: Int[Any, " inputs"]  # the network's input that each value is added to
    signs: Float[Any, " inputs"]  # and its factor there
    usual: Int[Any, " usual"]  # the numbers whose usual values a series remembers
    codes: Float[Any, " outputs"]  # what stands for each class in a key, whatever their order
