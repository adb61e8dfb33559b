"""Traces that outlive the process.

JAX caches machine code, but finds it only by tracing the function again, which takes a second or
two for a kernel. So the traces are kept as well, in JAX's own export format.
"""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import equinox
import jax
import numpy as np
from jax import export

from processor import compute

_DIGEST_BYTES = hashlib.sha256().digest_size
_named_tuples: set[type] = set()


def kept(function: Callable[..., Any], *identity: Any) -> Callable[..., Any]:
    """The same function, for use under `jit` or `eval_shape`.

    The `repr` of `identity` must tell it from every other function of the same name.
    """
    if (store := compute.trace_store) is None:
        return function

    def call(*arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        versions = sys.version, jax.__version__, np.__version__, equinox.__version__
        options = sorted(item for item in os.environ.items() if item[0].startswith("JAX_"))
        setting = store.sources, versions, options, jax.default_backend()
        key = setting, function.__qualname__, identity, tree, [*map(jax.typeof, leaves)]
        path = store.folder / hashlib.sha256(repr(key).encode()).hexdigest()
        _name_the_tuples()
        if (trace := _read(path)) is None:
            flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(tree, leaves)))
            try:
                trace = bytes(export.export(flat)(*leaves).serialize())
            except ValueError:  # The format has no place for some operations and containers.
                trace = b""  # which spares later runs the attempt
            # After an upgrade under a running process, there is no telling which code this was.
            if compute.sources() == store.sources:
                _write(path, trace)
        return export.deserialize(bytearray(trace)).call(*leaves) if trace else function(*arguments)

    return call


def _name_the_tuples() -> None:
    """A trace records the structure of its results by names, which JAX must have been told."""
    for name, module in list(sys.modules.items()):
        for kind in vars(module).values() if name.startswith(("filters.", __package__)) else ():
            is_tuple = isinstance(kind, type) and hasattr(kind, "_fields")
            if is_tuple and kind.__module__ == name and kind not in _named_tuples:
                _named_tuples.add(kind)
                export.register_namedtuple_serialization(
                    kind, serialized_name=f"{name}.{kind.__name__}"
                )


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        digest, trace = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(trace).digest() == digest:
            return trace
    return None


def _write(path: Path, trace: bytes) -> None:
    """A full or read-only disk costs only the tracing. A file that is cut short is not read."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(trace).digest() + trace)
