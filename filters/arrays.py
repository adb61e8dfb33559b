"""Shared shapes, and small products written so that XLA compiles them well.

Axes are named alike everywhere: n rows, d features, c outputs of the model, p parameters, and
m scalar observations. With one row to a message, time goes on calls rather than on arithmetic, so
these helpers keep to forms that XLA can fuse into one loop.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

Scalar = Float[Array, ""]
Flag = Bool[Array, ""]
PerRow = Float[Array, " n"]
Mask = Bool[Array, " n"]  # false on a row of padding
Parameters = Float[Array, " p"]
Design = Float[Array, "m p"]  # the Kalman filter's observation matrix
PerMember = Float[Array, " members"]  # of a bank of filters

# Up to this many multiplications, the call into a matrix library costs more than the product.
_SMALL_PRODUCT = 4096
# Work on more values than this is done in turns, so that its memory does not add up.
MOST_AT_ONCE = 2**21


def inner(
    left: Float[Array, "*batch a k"], right: Float[Array, "*batch b k"]
) -> Float[Array, "*batch a b"]:
    """left @ rightᵀ. Small products are spelled out, so that XLA can fuse them."""
    *_, a, k = left.shape
    b = right.shape[-2]
    if k == 1 or a == b == 1 or a * b * k <= _SMALL_PRODUCT:
        return (left[..., :, None, :] * right[..., None, :, :]).sum(-1)
    # For a single row, this order spares a transposed copy of the matrix.
    return (right @ left.mT).mT if a == 1 else left @ right.mT


def apply(matrix: Float[Array, "*batch k"], vector: Float[Array, " k"]) -> Float[Array, "*batch"]:
    """matrix @ vector, in a form that XLA can fuse."""
    return (matrix * jnp.broadcast_to(vector, matrix.shape)).sum(-1)


def computed_once(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The same finite values, for use in every row of a matrix.

    XLA would redo their arithmetic for each row, barrier or not, but it never repeats a division.
    """
    return values / (1 + 0 * values)


def blocks(rows: Shaped[Array, "n *rest"], size: int) -> Shaped[Array, "count size *rest"]:
    """Cut the leading axis into blocks of `size`, filling the last with zeros."""
    padding = [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, padding).reshape(-1, size, *rows.shape[1:])


def pieces_of(rows: Any, size: int) -> Any:
    """`blocks` of each array of a pytree."""
    return jax.tree.map(lambda part: blocks(part, size), rows)


def in_pieces(function: Callable[..., Any], size: int, *rows: Array) -> Any:
    """function(*rows), `size` rows at a time. It must answer each row without the others."""
    count = len(rows[0])
    if count <= size:
        return function(*rows)
    answers = jax.lax.map(lambda piece: function(*piece), pieces_of(rows, size))
    return jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2)[:count], answers)


def across(function: Callable[..., Any], values: int) -> Callable[..., Any]:
    """`jax.vmap`, or the same one item at a time if each works on too many `values`."""
    if values <= MOST_AT_ONCE:
        return jax.vmap(function)
    return lambda *stacked: jax.lax.map(lambda item: function(*item), stacked)
