"""The Driftline service. From Python, its exported models predict with no Kafka:

model = processor.load_model("sales.safetensors")
model.predict({"temperature": 21.5, "region": "north"})
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from processor.learning.model import Model
    from processor.state.exports import load_model, read_models

__all__ = ["Model", "load_model", "read_models"]


def __getattr__(name: str) -> Any:
    # These need JAX, which takes a second to import and which most commands never use.
    if name not in __all__:
        raise AttributeError(f"module 'processor' has no attribute {name!r}")
    return getattr(import_module("processor.state.exports"), name)
