"""Why a forecast is what it is: its distance from a usual one, shared out among the inputs.

Both methods give a base, and effects that add up to the rest. Under both, an input that the model
ignores gets nothing, a term of its own goes to it whole, and a product is shared by its factors.

- Integrated gradients (Sundararajan, Taly and Yan, 2017) suit a smooth model. The row is reached
  in a straight line from the average row, and each input is credited with its slope on the way.
- Shapley values by sampling (Štrumbelj and Kononenko, 2014) need only forecasts. The row is reached
  from other rows, a field at a time, and each field is credited with the step that it makes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from filters.arrays import Scalar
from filters.learner import Learner, State

_NODES = 32  # of Gauss and Legendre's rule


class Measure(NamedTuple):
    """The number to explain: the `chosen` one of those that a forecast of one row has."""

    numbers: Callable[[Any], Float[Array, "1 numbers"]]
    chosen: Int[Array, ""] | int

    def __call__(self, forecast: Any) -> Scalar:
        return self.numbers(forecast)[0, self.chosen]


class Attribution(NamedTuple):
    base: Scalar
    effects: Float[Array, " inputs"]


def integrated_gradients(
    learner: Learner, state: State, x: Float[Array, " d"], measure: Measure
) -> Attribution:
    """Only the outputs' means move along the path. Their variance is held at this row's."""
    bank = learner.beliefs_now(state)
    moments = learner.outputs(state, bank, x[None])
    shares = state.counts.ones / jnp.maximum(state.counts.rows, 1.0)
    ends = jnp.stack([jnp.append(state.features.mean, shares), x])
    start, end = learner.inputs.to_model(state.features, ends)

    def measured(z: Float[Array, " d"]) -> Scalar:
        means = jax.vmap(lambda theta: learner.model(theta, z[None]))(bank.mean)
        forecast = learner.task.forecast(state.target, moments._replace(mean=means), state.mixture)
        return measure(forecast)

    def add_node(slopes: Array, node: tuple[Scalar, Scalar]) -> tuple[Array, None]:
        place, weight = node
        return slopes + weight * jax.grad(measured)(start + place * (end - start)), None

    places, weights = np.polynomial.legendre.leggauss(_NODES)
    nodes = jnp.asarray((places + 1) / 2), jnp.asarray(weights / 2)
    slopes, _ = lax.scan(add_node, jnp.zeros_like(end), nodes)
    effects, (base, last) = slopes * (end - start), lax.map(measured, jnp.stack([start, end]))
    # The rule is off where the path has a kink, such as a count's ceiling. In a linear model all
    # effects are then off by one factor. Where they nearly cancel, that factor is unknown.
    total, missed = effects.sum(), last - base - effects.sum()
    return Attribution(
        base, effects * (1 + jnp.nan_to_num(total * missed / (total**2 + missed**2)))
    )


def shapley_values(
    function: Callable[[Array], Scalar],
    x: Float[Array, " width"],
    others: Float[Array, "walks width"],
    owners: Int[Array, " width"],
    players: int,
) -> Attribution:
    """Each column belongs to one of the `players`, whose columns change together."""
    walks, stops = len(others), players + 1
    turns = jnp.asarray(_turns(walks, players))
    changes_at = turns[:, owners]

    # A player who has the same values in both rows makes no step, and costs no forecast.
    differs = (others != x[None]) & ~(jnp.isnan(others) & jnp.isnan(x)[None])
    is_new = jnp.zeros((walks, stops), bool).at[:, 0].set(True)
    is_new = is_new.at[jnp.arange(walks)[:, None], changes_at].max(differs).ravel()
    (visits,), places = jnp.nonzero(is_new, size=len(is_new)), is_new.astype(int).cumsum() - 1

    def visit(index: Array, values: Array) -> Array:
        walk, stop = jnp.divmod(visits[index], stops)
        value = function(jnp.where(changes_at[walk] <= stop, x, others[walk]))
        return lax.dynamic_update_index_in_dim(values, value, index, 0)

    values = lax.fori_loop(0, places[-1] + 1, visit, jnp.zeros(len(is_new)))
    values = values[places].reshape(walks, stops)
    steps = jnp.take_along_axis(jnp.diff(values, axis=1), turns - 1, axis=1)
    return Attribution(values[:, 0].mean(), steps.mean(0))


def _turns(walks: int, players: int) -> Int[np.ndarray, "walks players"]:
    """From 1. Every other walk reverses the one before, so each of two leads equally often."""
    turns = np.tile(np.arange(1, players + 1), (walks, 1))
    turns = np.random.default_rng(0).permuted(turns, axis=1)
    turns[1::2] = players + 1 - turns[:-1:2]
    return turns
