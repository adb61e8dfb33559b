"""Forecasts as they are stored: one row's numbers, with a *description* that names them.

A forecast waits for its label through restarts, upgrades and changes of settings, and any of those
may give it other arrays or another order of them. So its description is stored beside it, such as

    forecast.mean forecast.member_mean:6 naive:2 quantiles.0.9 rows_seen step

Each word is the name of an array and then its shape, unless it is a single number.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, final

import numpy as np

from processor.learning.calibration import PREFIX
from processor.learning.layout import Layout

Shape = tuple[int, ...]


@final
class ForecastFormat:
    """How one stream's forecasts lie in memory, and the way there from any stored one."""

    def __init__(self, layout: Layout, resizable: Mapping[str, int]) -> None:
        self.shapes, self._resizable = layout.shapes, resizable
        self.description, self._bytes = described(self.shapes), 8 * layout.size

    @property
    def unpadded(self) -> dict[str, Shape]:
        """The shapes without the room that spare columns take."""
        return {
            name: (*shape[:-1], self._resizable[name]) if name in self._resizable else shape
            for name, shape in self.shapes.items()
        }

    def read(self, description: str, stored: Any) -> bytes | None:
        """A stored forecast as this stream has them, or None if it is of another kind.

        An optional array that was not served is NaN. The `resizable` arrays may lose the end
        of their last axis, or gain zeros there.
        """
        if description == self.description and len(stored) == self._bytes:
            return bytes(stored)
        found, arrays = _arrays(description, stored), []
        for name, shape in self.shapes.items():
            array = found.get(name, np.full(shape, np.nan) if is_optional(name) else None)
            if array is not None and name in self._resizable and array.shape[:-1] == shape[:-1]:
                array = np.concatenate([array, np.zeros(shape)], axis=-1)[..., : shape[-1]]
            if array is None or array.shape != shape:
                return None
            arrays.append(array)
        return np.concatenate(arrays, axis=None).tobytes()


def is_optional(name: str) -> bool:
    """A quantile is, and so is what format 2 did not have."""
    return name.startswith(PREFIX) or name == "forecast.members"


def described(shapes: Mapping[str, Shape]) -> str:
    return " ".join(":".join(map(str, (name, *shape))) for name, shape in shapes.items())


@lru_cache(maxsize=64)
def _shapes(description: str) -> dict[str, Shape]:
    words = (word.split(":") for word in description.split())
    return {name: tuple(map(int, shape)) for name, *shape in words}


def _arrays(description: str, stored: Any) -> dict[str, np.ndarray]:
    shapes = _shapes(description)
    ends = np.cumsum([0, *map(math.prod, shapes.values())])
    if 8 * ends[-1] != len(stored):
        raise ValueError("its forecast is not as long as its description says")
    parts = np.split(np.frombuffer(stored), ends[1:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
