"""Loops that XLA's CPU compiler keeps inside one function, with their arrays updated in place.

A row is a few hundred small operations, so it is quick only if the whole loop over rows becomes one
piece of machine code. A scatter or a sort anywhere prevents that, and a `cond` copies its arrays.
These stand in for them.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

Tree = TypeVar("Tree")


def at(array: ArrayLike, index: Int[Array, ""]) -> Array:
    """array[index], for an index that is known to be in range."""
    return lax.dynamic_index_in_dim(
        jnp.asarray(array), index, keepdims=False, allow_negative_indices=False
    )


def put(array: Array, index: Int[Array, ""], value: Array, axis: int = 0) -> Array:
    value = value.astype(array.dtype)
    return lax.dynamic_update_index_in_dim(array, value, index, axis, allow_negative_indices=False)


def taken(array: Array, indices: Int[ArrayLike, "*shape"]) -> Array:
    """array[indices], for indices that are known to be in range."""
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def summed_by(
    values: Float[Array, "n *rest"], owners: Int[Any, " n"], count: int, used: Any = None
) -> Float[Array, "count *rest"]:
    """The sum of the values of each owner. Any after the first `used` are left out."""

    def add(index: Array, sums: Array) -> Array:
        owner = at(owners, index)
        return put(sums, owner, at(sums, owner) + at(values, index))

    zeros = jnp.zeros((count, *values.shape[1:]), values.dtype)
    return lax.fori_loop(0, len(values) if used is None else used, add, zeros)


def when(condition: Bool[Array, ""], change: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`change(tree)` if the condition holds. Otherwise `tree`, at no cost."""
    return lax.fori_loop(0, condition.astype(int), lambda _, old: change(old), tree)


def over_rows(
    step: Callable[[Tree, Any], Tree], tree: Tree, rows: Any, mask: Bool[Array, " n"]
) -> Tree:
    """`tree` after a `step` with each row of a pytree, up to the last one in the `mask`.

    The padding that follows it costs nothing. A step must pass over any that comes before.
    """
    if len(mask) == 1:
        return step(tree, jax.tree.map(lambda part: part[0], rows))

    def with_row(index: Array, old: Tree) -> Tree:
        return step(old, jax.tree.map(lambda part: at(part, index), rows))

    end = jnp.where(mask, jnp.arange(1, len(mask) + 1), 0).max(initial=0)
    return lax.fori_loop(0, end, with_row, tree)


def chosen(condition: Bool[Array, "..."], if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` on every array of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def largest(values: Float[Array, " n"], count: int) -> Int[Array, " count"]:
    """The indices of the largest values, in order."""

    def take(left: Array, _: None) -> tuple[Array, Array]:
        best = left.argmax()
        return put(left, best, jnp.array(-jnp.inf)), best

    return lax.scan(take, values, length=count)[1]
