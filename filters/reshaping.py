"""Carrying a `Learner`'s state over to a learner with other features or classes.

Each axis of the new state has its *sources*: for each position, the old one that it continues, or
−1 where it starts at the prior. What nothing continues is marginalised, which for a Gaussian is to
leave out its rows and columns. Before that, the usual effect of a dropped feature goes to the
intercept, so that forecasts keep their level.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from filters.arrays import Parameters, apply, inner
from filters.beliefs import AbstractBelief, Deferred, Dense, LowRank
from filters.learner import Learner, State
from filters.models import Linear, Network
from filters.tasks.classification import Dormant

Sources = Int[np.ndarray, "..."]


def sources(old: Iterable[Hashable], new: Iterable[Hashable]) -> Sources:
    """From a name for each position. One that is named None is never continued."""
    places = {name: at for at, name in enumerate(old) if name is not None}
    return np.array([places.get(name, -1) for name in new], int)


def carried(old: Any, fresh: Any, *along: Sources | None) -> Any:
    """`old` rearranged along its last axes, and `fresh` where there is no source. NumPy or JAX."""
    xp, is_kept = old.__array_namespace__(), np.ones((1,) * old.ndim, bool)
    for axis, picks in enumerate(along, start=old.ndim - len(along)):
        if picks is not None:
            old = xp.pad(old, [(0, int(each == axis)) for each in range(old.ndim)])
            old = old.take(np.maximum(picks, 0), axis)
            is_kept = is_kept & np.expand_dims(
                picks >= 0, np.delete(range(old.ndim), axis).tolist()
            )
    return xp.where(is_kept, old, fresh).astype(old.dtype)


def reshaped(
    old: Learner,
    new: Learner,
    state: State,
    columns: Sources,
    outputs: Sources,
    dropped: Bool[np.ndarray, " old_columns"],
) -> State:
    """The state for `new`. `dropped` marks the columns of the features that are gone for good."""
    fresh, picks = new.init(), _parameters(old.model, new.model, columns, outputs)
    stretch = _stretch(old.model, new.model)
    usual = jnp.where(dropped, _usual_row(old, state), 0.0)
    absorb = partial(_absorbing, old.model, usual)

    def carry(belief: AbstractBelief, prior: AbstractBelief) -> AbstractBelief:
        if dropped.any():
            belief = _mapped(belief, absorb)
        return _carried_belief(belief, prior, picks, stretch)

    def by_column(part: Any, fresh: Any, picks: Sources) -> Any:
        return jax.tree.map(lambda a, b: carried(a, b, picks) if a.ndim else a, part, fresh)

    before, state = old.beliefs_now(state), new.adopt(state)
    numbers, indicators = np.split(columns, [new.inputs.numeric])
    target = state.target
    if isinstance(target, Dormant):
        target = Dormant(carried(target.classes, 1.0, outputs))
    state = state._replace(
        belief=jax.vmap(carry)(state.belief, fresh.belief),
        velocity=carried(jax.vmap(absorb)(state.velocity), 0.0, picks) * stretch[None],
        features=by_column(state.features, fresh.features, numbers),
        runs=by_column(state.runs, fresh.runs, numbers),
        counts=by_column(state.counts, fresh.counts, indicators - old.inputs.numeric),
        target=target,
    )
    if isinstance(new.model, Linear) or len(old.bank) != len(new.bank):
        return state
    assert isinstance(before, Deferred)
    mean = carried(jax.vmap(absorb)(before.mean), jnp.nan, picks) * stretch[None]
    return _drifting_to(new, state, mean, carried(before.added, 0.0, picks) * stretch[None] ** 2)


def _mapped(belief: AbstractBelief, linear: Callable[[Array], Array]) -> AbstractBelief:
    """Only a dense covariance can follow the map."""
    if not isinstance(belief, Dense):
        return belief.moved_to(linear(belief.mean))
    covariance = jax.vmap(linear)(jax.vmap(linear)(belief.covariance).T)
    return Dense(linear(belief.mean), (covariance + covariance.T) / 2)


def _drifting_to(learner: Learner, state: State, mean: Array, added: Array) -> State:
    """A network of another width drifts otherwise, and a forecast must not show that."""
    now: Any = learner.beliefs_now(state)
    keep = jnp.broadcast_to(now.keep, (len(mean),))[:, None]
    shift = jnp.nan_to_num(mean - now.mean) / jnp.sqrt(keep)
    lacking = jnp.maximum(added - now.added, 0.0) / keep
    belief = jax.vmap(lambda own, more: own.diffuse(more))(state.belief, lacking)
    return state._replace(belief=belief.moved_to(state.belief.mean + shift))


def _layers(model: Any) -> list[Linear]:
    return model.layers() if isinstance(model, Network) else [model]


def _parameters(old: Any, new: Any, columns: Sources, outputs: Sources) -> Sources:
    """Those of the parameters. Features enter the first layer and, past any units, the last."""
    layers, start, parts = _layers(old), 0, []
    for at, layer in enumerate(layers):
        table = start + np.arange(layer.size).reshape(layer.outputs, -1)
        units = layers[at - 1].outputs if at else 0
        inputs = np.arange(layer.features)
        if layer.features > units:
            inputs = np.append(inputs[:units], np.where(columns < 0, -1, units + columns))
        inputs = np.append(inputs, np.full(int(layer.intercept), layer.features))
        parts.append(carried(table, -1, outputs if layer is layers[-1] else None, inputs).ravel())
        start += layer.size
    assert sum(map(len, parts)) == new.size
    return np.concatenate(parts)


def _stretch(old: Any, new: Any) -> Float[np.ndarray, " p"]:
    """A network divides its features by the root of their number, which the weights make up for."""
    stretch = np.ones(new.size)
    if isinstance(new, Network):
        first = new.layers()[0]
        stretch[: first.size].reshape(first.outputs, -1)[:, :-1] = old.gains()[0] / new.gains()[0]
    return stretch


def _usual_row(learner: Learner, state: State) -> Float[Array, " d"]:
    """In the model's units."""
    row = learner.inputs.to_model(state.features, jnp.full((1, learner.features), jnp.nan))[0]
    shares = state.counts.ones / jnp.maximum(state.counts.rows, 1.0)
    return jnp.append(row[: learner.inputs.numeric], shares)


def _absorbing(model: Any, row: Float[Array, " d"], theta: Parameters) -> Parameters:
    """With what this row adds to each layer added to its intercepts."""
    layers, parts = _layers(model), []
    for at, layer in enumerate(layers):
        table, theta = theta[: layer.size].reshape(layer.outputs, -1), theta[layer.size :]
        units = layers[at - 1].outputs if at else 0
        if layer.intercept and layer.features > units:
            gain = 1.0 if layer is layers[-1] else model.gains()[0]
            table = table.at[:, -1].add(gain * apply(table[:, units:-1], row))
        parts.append(table.ravel())
    return jnp.concatenate(parts)


def _carried_belief(
    belief: AbstractBelief, prior: Any, picks: Sources, stretch: Float[np.ndarray, " p"]
) -> AbstractBelief:
    stretch = np.where(picks < 0, 1.0, stretch)
    mean = carried(belief.mean, prior.mean, picks) * stretch
    if isinstance(belief, LowRank):
        diagonal = carried(belief.diagonal, prior.variances(), picks) * stretch**2
        factor = carried(belief.factor, 0.0, picks) * stretch[None]
        if isinstance(prior, Dense):
            return Dense(mean, jnp.diag(diagonal) - inner(factor.T, factor.T))
        gone = np.setdiff1d(range(len(belief.mean)), picks)
        regained = inner(
            belief.factor[:, gone] / belief.diagonal[None, gone], belief.factor[:, gone]
        )
        return LowRank(mean, diagonal, factor, belief.remainder + regained)
    assert isinstance(belief, Dense)
    covariance = carried(belief.covariance, jnp.diag(prior.variances()), picks, picks)
    dense = Dense(mean, covariance * np.outer(stretch, stretch))
    return dense if isinstance(prior, Dense) else _of_low_rank(dense, prior)


def _of_low_rank(dense: Dense, prior: LowRank) -> AbstractBelief:
    """As if a low-rank belief had been given the same evidence at once."""
    variances, axes = jnp.linalg.eigh(dense.covariance)
    variances = jnp.maximum(variances, 1e-15 * variances[-1])
    start = eqx.tree_at(lambda it: it.diagonal, prior, jnp.full_like(dense.mean, variances[-1]))
    evidence = axes.T * jnp.sqrt(jnp.maximum(1 / variances - 1 / variances[-1], 0.0))[:, None]
    return start.condition(evidence, jnp.zeros(len(evidence))).moved_to(dense.mean)
