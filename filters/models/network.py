"""The built-in multilayer perceptron."""

import itertools
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filters.arrays import inner
from filters.models.base import AbstractModel
from filters.models.linear import Linear

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
}


@final
class Network(AbstractModel):
    """Hidden layers and, with `skip`, a linear path from the features beside them.

    Each layer divides its input by the root of its width, so that weights of about 1 suit any
    shape and one prior variance serves for all. `active` stands in for the first width where most
    features are zero at any time, and `amplitude` is the size of output to expect.
    """

    features: int = eqx.field(static=True)
    outputs: int = eqx.field(static=True, default=1)
    hidden: tuple[int, ...] = eqx.field(static=True, default=(16,))
    activation: str = eqx.field(static=True, default="tanh")
    skip: bool = eqx.field(static=True, default=True)
    intercept: bool = eqx.field(static=True, default=True)
    active: int | None = eqx.field(static=True, default=None)
    amplitude: float = eqx.field(static=True, default=1.0)
    seed: int = eqx.field(static=True, default=0)

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self._layers())

    def initial(self) -> Float[Array, " p"]:
        # The last layer starts at zero, so that the first forecast favours nothing.
        *hidden, last = self._layers()
        random = np.random.default_rng(self.seed)
        weights = random.standard_normal(sum(layer.size for layer in hidden))
        return jnp.asarray(np.pad(weights, (0, last.size)))

    def __call__(self, theta: Float[Array, " p"], x: Float[Array, "n d"]) -> Float[Array, "n c"]:
        return self._forward(self._split(theta), x)

    def jacobian(self, theta: Float[Array, " p"], x: Float[Array, "n d"]) -> Float[Array, "n c p"]:
        def of_row(row: Float[Array, " d"]) -> list[Array]:
            return jax.jacrev(lambda parts: self._forward(parts, row[None])[0])(self._split(theta))

        return jnp.concatenate(jax.vmap(of_row)(x), axis=-1)

    def intercepts(self) -> Float[Array, " p"]:
        *hidden, last = self._layers()
        return jnp.pad(last.intercepts(), (sum(layer.size for layer in hidden), 0))

    def _layers(self) -> list[Linear]:
        hidden = itertools.pairwise((self.features, *self.hidden))
        last = Linear(self.hidden[-1] + self.skip * self.features, self.outputs, self.intercept)
        return [*itertools.starmap(Linear, hidden), last]

    def _gains(self) -> list[float]:
        gains = [width**-0.5 for width in (self.active or self.features, *self.hidden)]
        gains[-1] *= self.amplitude
        return gains

    def _split(self, theta: Float[Array, " p"]) -> list[Array]:
        return jnp.split(theta, np.cumsum([layer.size for layer in self._layers()[:-1]]))

    def _forward(self, parts: list[Array], x: Float[Array, "n d"]) -> Float[Array, "n c"]:
        *hidden, last = self._layers()
        first_gain, *gains = self._gains()
        units = first_gain * x
        for layer, part, gain in zip(hidden, parts, gains, strict=False):
            units = gain * ACTIVATIONS[self.activation](layer(part, units))
        # The last layer reads its inputs apart, because XLA cannot vectorise across a join.
        table = parts[-1].reshape(self.outputs, -1)
        on_units, on_skip, intercept = jnp.split(table, [self.hidden[-1], last.features], axis=1)
        outputs = inner(units, on_units) + intercept.sum(1)[None]
        return outputs + inner(x, on_skip) if self.skip else outputs
