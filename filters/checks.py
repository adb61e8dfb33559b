"""A `Learner`'s arguments, refused with the reason. Nothing here looks inside an array."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, DTypeLike, Float

from filters.arrays import Mask, PerRow
from filters.models import ACTIVATIONS, AbstractModel


def shape(
    features: int, indicators: int, hidden: Sequence[int], activation: str, rank: int | None
) -> None:
    choice("activation", activation, ACTIVATIONS)
    whole("features", features, least=1)
    whole("indicators", indicators, least=0)
    if indicators > features:
        raise ValueError(f"indicators ({indicators}) are counted among features ({features})")
    if isinstance(hidden, Integral):
        raise ValueError(f"hidden lists the layers' widths: write hidden=[{hidden}]")
    for width in hidden:
        whole("a hidden layer's width", width, least=1)
    if rank is not None:
        whole("rank", rank, least=1)


def tuning(q: float | str, noise_variance: float | str, prior_variance: float) -> None:
    if q != "auto" and q != 0 and not _positive(q):
        raise ValueError(f'q must be "auto" or a number from 0 up, not {q!r}')
    if noise_variance != "auto" and not _positive(noise_variance):
        raise ValueError(f'noise_variance must be "auto" or above 0, not {noise_variance!r}')
    if not _positive(prior_variance):
        raise ValueError(f"prior_variance must be above 0, not {prior_variance!r}")


def model(custom: AbstractModel, features: int, outputs: int, hidden: Sequence[int]) -> None:
    if hidden:
        raise ValueError("give either model or hidden, not both")
    given = jax.eval_shape(lambda: custom(custom.initial(), jnp.zeros((1, features)))).size
    if given != outputs:
        raise ValueError(f"the model gives {given} outputs for a row, but the task needs {outputs}")


def rows(x: ArrayLike, features: int) -> Float[Array, "n d"]:
    x = _array(x, float)
    if x.ndim != 2 or x.shape[1] != features or len(x) == 0:
        raise ValueError(
            f"x must hold one or more rows of {features} features, but its shape is {x.shape}"
            + (": write [x] for a single row" if x.shape == (features,) else "")
        )
    return x


def labels(y: ArrayLike, mask: ArrayLike | None, count: int) -> tuple[PerRow, Mask]:
    y, mask = _array(y, float), _array(np.ones(count) if mask is None else mask, bool)
    for name, values in (("y", y), ("mask", mask)):
        if values.shape != (count,):
            raise ValueError(f"x has {count} rows, but the shape of {name} is {values.shape}")
    return y, mask


def messages(x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    """A table with a label for each row is taken as messages of one row."""
    x, y = _array(x, float), _array(y, float)
    if y.ndim not in (1, 2) or x.shape[:-1] != y.shape:
        raise ValueError(f"x must have a row for each label, but has {x.shape} for {y.shape}")
    return (x[:, None], y[:, None]) if y.ndim == 1 else (x, y)


def _array(values: ArrayLike, dtype: DTypeLike) -> Array:
    """Leaves host data on the host: the jitted call that follows copies it faster."""
    return values.astype(dtype) if isinstance(values, jax.Array) else np.asarray(values, dtype)  # type: ignore[return-value]


def choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")


def _positive(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf
