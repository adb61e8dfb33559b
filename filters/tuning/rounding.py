"""Telling float rounding from a real difference, for the filter's scales and for those of `auto`.

Scaled up to a spread of 1, the rounding of a constant would pass for a feature.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Numbers = Float[Array, "*numbers"]
Flags = Bool[Array, "*numbers"]

ROUNDING, SINGLE_ROUNDING = 2.0**-42, 2.0**-22  # 1,024 steps of a float64, and 2 of a float32
_RESIDUE = 1e-9  # the most that rounding leaves in place of 0


def may_differ_by_rounding(a: Numbers, b: Numbers) -> Flags:
    """A quick test, which spares most numbers the two below."""
    gap = jnp.abs(a - b)
    return (gap > 0) & (gap <= SINGLE_ROUNDING * jnp.abs(b) + 2 * _RESIDUE)


def differ_by_float64(a: Numbers, b: Numbers) -> Flags:
    """As 0.1 + 0.2 and 0.3 do, and their difference and 0: it is tiny, and has only a few bits."""
    are_residues = jnp.stack(
        [(jnp.abs(v) < _RESIDUE) & (jnp.frexp(v)[0] * 256 % 1 == 0) for v in (a, b)]
    )
    return are_residues.all(0) | ((jnp.abs(a - b) <= ROUNDING * jnp.abs(b)) & ~_are_exact(a, b))


def differ_by_float32(a: Numbers, b: Numbers) -> Flags:
    """One is the other as a float32, or they are float32s that all but touch."""
    short_a, short_b = (jax.lax.reduce_precision(v, 8, 23) for v in (a, b))
    touch = (short_a == a) & (short_b == b) & (jnp.abs(a - b) <= SINGLE_ROUNDING * jnp.abs(b))
    is_round = jax.lax.reduce_precision(short_a, 8, 14) == short_a  # as rounding seldom leaves it
    return ((((short_a == b) | (short_b == a)) & ~is_round) | touch) & ~_are_exact(a, b)


def _are_exact(a: Numbers, b: Numbers) -> Flags:
    """Whole numbers, such as seconds since 1970, mean every digit that a float64 can hold."""
    return (a == jnp.round(a)) & (b == jnp.round(b)) & (jnp.abs(b) < 2.0**53)
