"""Arguments and data, refused with the reason.

One NaN would spoil a belief for good, so a bad value raises an error that names its row. Under
`jit` values are unknown and nothing can raise, so there the same checks mask the row out instead.
So an array here is NumPy's or a JAX tracer, and the code keeps to the operators that they share.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from numpy.typing import ArrayLike

from filters.models import ACTIVATIONS, AbstractModel

_LARGEST_LABEL = 1e100  # sums of such squares are still finite


@dataclass(frozen=True)
class LabelRange:
    """The labels that can be learned: numbers from `least` up, or the indices of `classes`."""

    least: float = -_LARGEST_LABEL
    classes: int | None = None

    def read(self, y: ArrayLike, counted: Any = True) -> tuple[Any, Any]:
        """The labels, and which of the `counted` ones are in range."""
        y = as_array(y)
        if self.classes is None:
            rule = f"a label must be a number from {self.least:g} to {_LARGEST_LABEL:g}"
            fine = (y >= self.least) & (y <= _LARGEST_LABEL)
        else:
            y = where(y == -1, 0.0, y) if self.classes == 2 else y  # labels of ±1
            rule = f"a label must be the index of a class, from 0 to {self.classes - 1}"
            fine = (y >= 0) & (y < self.classes) & (y == y.round())
        return y, require(rule, y, fine, counted)

    def screen(self, y: ArrayLike, counted: Any) -> tuple[Any, Any]:
        """As `read`, with 0 for a label that does not count: a weight of 0 cannot cancel NaN."""
        y, counted = self.read(y, counted)
        return where(counted, y, 0.0), counted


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


def rows(x: ArrayLike, features: int) -> Any:
    x = as_array(x)
    if x.ndim != 2 or x.shape[1] != features or len(x) == 0:
        raise ValueError(
            f"x must hold one or more rows of {features} features, but its shape is {x.shape}"
            + (": write [x] for a single row" if x.shape == (features,) else "")
        )
    return x


def per_row(name: str, values: ArrayLike | None, count: int, dtype: type = float) -> Any:
    """One value for each row, which is 1 if none are given."""
    values = as_array(np.ones(count) if values is None else values, dtype)
    if values.shape != (count,):
        raise ValueError(f"x has {count} rows, but the shape of {name} is {values.shape}")
    return values


def weights(values: ArrayLike | None, count: int, counted: Any = True) -> tuple[Any, Any]:
    """Each row's weight, and the `counted` rows that have one above 0. The others get 0."""
    values = per_row("weights", values, count)
    fine = (values >= 0) & (values < math.inf)
    counted = require("a weight must be 0 or more", values, fine, (values != 0) & counted)
    return where(counted, values, 0.0), counted


def finite(x: Any, counted: Any = True, missing: bool = False) -> Any:
    """Which `counted` rows have finite features. If `missing` ones are allowed, NaN passes."""
    fine = abs(x) != math.inf if missing else abs(x) < math.inf
    return require("a feature must be finite", x, fine.all(-1), counted)


def require(rule: str, values: Any, fine: Any, counted: Any) -> Any:
    """The `counted` rows that are `fine`. Any it can, it raises for the first that is not."""
    bad = counted & ~fine
    if not isinstance(bad, Tracer) and np.any(bad):
        at = tuple(np.argwhere(bad)[0])
        place = " of message ".join(map(str, reversed(at)))
        raise ValueError(f"{rule}, but row {place or 0} has {values[at].tolist()}")
    return counted & fine


def as_array(values: ArrayLike, dtype: type = float) -> Any:
    """Known values go to the host, where they are quicker to check and to hand to a jitted call."""
    return values.astype(dtype) if isinstance(values, Tracer) else np.asarray(values, dtype)


def choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")


def where(condition: Any, value: Any, other: Any) -> Any:
    return (jnp if isinstance(condition, Tracer) else np).where(condition, value, other)


def _positive(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf
