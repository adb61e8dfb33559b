"""A pytree laid out as one flat vector, so that many models fit in one array."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp


class Layout:
    """Where each leaf of a pytree lies. Leaves lie in the order of their names, as on disk."""

    def __init__(self, template: Any) -> None:
        leaves, self._tree = jax.tree_util.tree_flatten_with_path(template)
        self._names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]
        shapes = dict(zip(self._names, (leaf.shape for _, leaf in leaves), strict=True))
        self.shapes: dict[str, tuple[int, ...]] = dict(sorted(shapes.items()))
        self._spans: dict[str, slice] = {}
        self.size = 0
        for name, shape in self.shapes.items():
            self._spans[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)

    def flatten(self, tree: Any) -> jax.Array:
        leaves = dict(zip(self._names, jax.tree.leaves(tree), strict=True))
        return jnp.concatenate([jnp.ravel(leaves[name]).astype(float) for name in self.shapes])

    def named(self, flat: Any) -> dict[str, Any]:
        """The leaves by name. `flat` is a JAX or NumPy array, and its leading axes are kept."""
        return {
            name: flat[..., self._spans[name]].reshape((*flat.shape[:-1], *shape))
            for name, shape in self.shapes.items()
        }

    def assemble(self, leaves: Mapping[str, Any]) -> Any:
        return jax.tree.unflatten(self._tree, [leaves[name] for name in self._names])

    def unflatten(self, flat: Any) -> Any:
        return self.assemble(self.named(flat))
