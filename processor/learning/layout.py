"""Pytrees as flat vectors."""

import math
from collections.abc import Mapping
from typing import Any, final

import jax
import jax.numpy as jnp
from jaxtyping import Array

from processor.parts import ArrayNames


@final
class Layout:
    """Where each leaf of a pytree lies in a flat vector.

    With `names`, which must cover all its leaves, they lie in the order of those. Otherwise they
    go by their paths, and lie in the order of the tree.
    """

    def __init__(self, template: Any, names: ArrayNames | None = None) -> None:
        leaves, self._tree = jax.tree_util.tree_flatten_with_path(template)
        self._names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]
        if names is not None:
            by_path = {path: name for name, path in names.items()}
            self._names = [by_path[path] for path in self._names]
        shapes = dict(zip(self._names, (leaf.shape for _, leaf in leaves), strict=True))
        self.shapes: dict[str, tuple[int, ...]] = (
            shapes if names is None else dict(sorted(shapes.items()))
        )
        self._spans: dict[str, slice] = {}
        self.size = 0
        for name, shape in self.shapes.items():
            self._spans[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)

    def leaves(self, tree: Any) -> dict[str, Any]:
        return dict(zip(self._names, jax.tree.leaves(tree), strict=True))

    def flatten(self, tree: Any) -> Array:
        leaves = self.leaves(tree)
        return flattened([leaves[name] for name in self.shapes])

    def named(self, flat: Any) -> dict[str, Any]:
        """The leaves by name. `flat` is a JAX or NumPy array, and its leading axes are kept."""
        return {
            name: flat[..., self._spans[name]].reshape((*flat.shape[:-1], *shape))
            for name, shape in self.shapes.items()
        }

    def column(self, flat: Any, name: str) -> Any:
        """One leaf that is a single number."""
        return flat[..., self._spans[name].start]

    def assemble(self, leaves: Mapping[str, Any]) -> Any:
        return jax.tree.unflatten(self._tree, [leaves[name] for name in self._names])

    def unflatten(self, flat: Any) -> Any:
        return self.assemble(self.named(flat))


def flattened(tree: Any) -> Array:
    """All its leaves end to end, in the order of the tree."""
    return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)])
