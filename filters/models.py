"""Models: functions from a flat vector of parameters, and rows of features, to outputs.

A model holds no parameters: those are the belief's mean. A filter needs only the outputs and their
Jacobian, which plays the part of the Kalman filter's observation matrix.
"""

import abc
import itertools
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from filters.arrays import Parameters, apply, inner

_PROBES = 16


class Rescaling(NamedTuple):
    """A change of units, column by column: new = stretch·old + shift."""

    stretch: Float[Array, " columns"]
    shift: Float[Array, " columns"]

    @staticmethod
    def identity(columns: int) -> "Rescaling":
        return Rescaling(jnp.ones(columns), jnp.zeros(columns))

    def only_if(self, condition: Array) -> "Rescaling":
        """No change in the columns where the condition fails."""
        return Rescaling(
            jnp.where(condition, self.stretch, 1.0), jnp.where(condition, self.shift, 0.0)
        )

    def inverse(self) -> "Rescaling":
        return Rescaling(1 / self.stretch, -self.shift / self.stretch)


class AbstractModel(eqx.Module):
    """f(θ, x), with p parameters, d features and c outputs."""

    @property
    def size(self) -> int:
        """The number of parameters."""
        return jax.eval_shape(lambda: self.initial()).size

    @abc.abstractmethod
    def initial(self) -> Parameters:
        """The parameters before any data, which serve as the prior's mean."""

    @abc.abstractmethod
    def __call__(self, theta: Parameters, x: Float[Array, "n d"]) -> Float[Array, "n c"]:
        """The outputs for each row."""

    @abc.abstractmethod
    def jacobian(self, theta: Parameters, x: Float[Array, "n d"]) -> Float[Array, "n c p"]:
        """∂f/∂θ for each row."""

    def intercepts(self) -> Parameters:
        """1 for each parameter that is simply added to an output, and 0 for the others."""
        return jnp.zeros(self.size)

    def scatter(
        self, theta: Parameters, x: Float[Array, "n d"], variances: Float[Array, "n d"]
    ) -> Float[Array, "n c c"]:
        """The outputs' second moments about f(x), if the features vary by so much about `x`.

        A slope would miss a bend, so the model is tried at a few fixed points: a Latin hypercube.
        """
        scores = np.array([NormalDist().inv_cdf((k + 0.5) / _PROBES) for k in range(_PROBES)])
        columns = np.tile(scores[:, None] / scores.std(), x.shape[1])
        probes, centre = np.random.default_rng(0).permuted(columns, axis=0), self(theta, x)

        def add_probe(total: Array, at: Array) -> tuple[Array, None]:
            move = self(theta, x + at[None] * jnp.sqrt(variances)) - centre
            return total + move[:, :, None] * move[:, None, :] / _PROBES, None

        none = jnp.zeros((*centre.shape, centre.shape[1]))
        return jax.lax.scan(add_probe, none, jnp.asarray(probes))[0]


@final
class Linear(AbstractModel):
    """θ holds, output by output, a weight for each feature and then the intercept."""

    features: int = eqx.field(static=True)
    outputs: int = eqx.field(static=True, default=1)
    intercept: bool = eqx.field(static=True, default=True)

    def initial(self) -> Parameters:
        return jnp.zeros(self.size)

    @property
    def size(self) -> int:
        return self.outputs * (self.features + self.intercept)

    def __call__(self, theta: Parameters, x: Float[Array, "n d"]) -> Float[Array, "n c"]:
        return inner(self._design(x), theta.reshape(self.outputs, -1))

    def jacobian(self, theta: Parameters, x: Float[Array, "n d"]) -> Float[Array, "n c p"]:
        own_output = jnp.eye(self.outputs)[None, :, :, None]
        return (own_output * self._design(x)[:, None, None, :]).reshape(len(x), self.outputs, -1)

    def intercepts(self) -> Parameters:
        return jnp.tile(self._design(jnp.zeros((1, self.features)))[0], self.outputs)

    def scatter(
        self, theta: Parameters, x: Float[Array, "n d"], variances: Float[Array, "n d"]
    ) -> Float[Array, "n c c"]:
        weights = theta.reshape(1, self.outputs, -1)[:, :, : self.features]
        weights = jnp.broadcast_to(weights, (len(x), *weights.shape[1:]))
        return inner(weights * variances[:, None], weights)

    def rescaled(self, theta: Parameters, inputs: Rescaling, outputs: Rescaling) -> Parameters:
        """The parameters of the same function in other units."""
        table = theta.reshape(self.outputs, -1) * outputs.stretch[:, None]
        weights = table[:, : self.features] / inputs.stretch[None, :]
        if not self.intercept:
            return weights.ravel()
        intercepts = table[:, -1] + outputs.shift - apply(weights, inputs.shift)
        return jnp.column_stack([weights, intercepts]).ravel()

    def shear(self, inputs: Rescaling) -> tuple[Float[Array, " k"], Float[Array, " k"]]:
        """The factors of an output's parameters in new units, and their parts in its intercept."""
        scales = self._design(1 / inputs.stretch[None])[0]
        if not self.intercept:
            return scales, jnp.zeros_like(scales)
        return scales, jnp.append(-inputs.shift / inputs.stretch, 0.0)

    def _design(self, x: Float[Array, "n d"]) -> Float[Array, "n columns"]:
        return jnp.pad(x, ((0, 0), (0, int(self.intercept))), constant_values=1.0)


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
    hidden: Sequence[int] = eqx.field(static=True, default=(16,))
    activation: str = eqx.field(static=True, default="tanh")
    skip: bool = eqx.field(static=True, default=True)
    intercept: bool = eqx.field(static=True, default=True)
    active: int | None = eqx.field(static=True, default=None)
    amplitude: float = eqx.field(static=True, default=1.0)
    seed: int = eqx.field(static=True, default=0)

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers())

    def initial(self) -> Parameters:
        # The last layer starts at zero, so that the first forecast favours nothing.
        *hidden, last = self.layers()
        random = np.random.default_rng(self.seed)
        weights = random.standard_normal(sum(layer.size for layer in hidden))
        return jnp.asarray(np.pad(weights, (0, last.size)))

    def __call__(self, theta: Parameters, x: Float[Array, "n d"]) -> Float[Array, "n c"]:
        return self._forward(self._split(theta), x)

    def jacobian(self, theta: Parameters, x: Float[Array, "n d"]) -> Float[Array, "n c p"]:
        def of_row(row: Float[Array, " d"]) -> list[Array]:
            return jax.jacrev(lambda parts: self._forward(parts, row[None])[0])(self._split(theta))

        return jnp.concatenate(jax.vmap(of_row)(x), axis=-1)

    def intercepts(self) -> Parameters:
        *hidden, last = self.layers()
        return jnp.pad(last.intercepts(), (sum(layer.size for layer in hidden), 0))

    def layers(self) -> list[Linear]:
        hidden = itertools.pairwise((self.features, *self.hidden))
        last = Linear(self.hidden[-1] + self.skip * self.features, self.outputs, self.intercept)
        return [*itertools.starmap(Linear, hidden), last]

    def gains(self) -> list[float]:
        gains = [width**-0.5 for width in (self.active or self.features, *self.hidden)]
        gains[-1] *= self.amplitude
        return gains

    def _split(self, theta: Parameters) -> list[Array]:
        return jnp.split(theta, np.cumsum([layer.size for layer in self.layers()[:-1]]))

    def _forward(self, parts: list[Array], x: Float[Array, "n d"]) -> Float[Array, "n c"]:
        *hidden, last = self.layers()
        first_gain, *gains = self.gains()
        units = first_gain * x
        for layer, part, gain in zip(hidden, parts, gains, strict=False):
            units = gain * ACTIVATIONS[self.activation](layer(part, units))
        # The last layer reads its inputs apart, because XLA cannot vectorise across a join.
        table = parts[-1].reshape(self.outputs, -1)
        on_units, on_skip, intercept = jnp.split(table, [self.hidden[-1], last.features], axis=1)
        outputs = inner(units, on_units) + intercept.sum(1)[None]
        return outputs + inner(x, on_skip) if self.skip else outputs


@final
class Custom(AbstractModel):
    """Wraps a module that maps one row to its outputs. Every floating-point array is learned."""

    module: Callable[[Array], Array]

    def initial(self) -> Parameters:
        return ravel_pytree(self._weights())[0]

    def at(self, theta: Parameters) -> Callable[[Array], Array]:
        """The module with θ as its weights."""
        return eqx.combine(ravel_pytree(self._weights())[1](theta), self.module)

    def __call__(self, theta: Parameters, x: Float[Array, "n d"]) -> Float[Array, "n c"]:
        return jax.vmap(self.at(theta))(x).reshape(len(x), -1)

    def jacobian(self, theta: Parameters, x: Float[Array, "n d"]) -> Float[Array, "n c p"]:
        return jax.vmap(lambda row: jax.jacrev(self)(theta, row[None])[0])(x)

    def _weights(self) -> Any:
        # A module made before this package was imported holds float32.
        weights = eqx.filter(self.module, eqx.is_inexact_array)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), weights)


# How to make each built-in model from its numbers of features and outputs.
MODELS: dict[str, Callable[[int, int], AbstractModel]] = {"linear": Linear, "network": Network}

__all__ = ["ACTIVATIONS", "MODELS", "AbstractModel", "Custom", "Linear", "Network", "Rescaling"]
