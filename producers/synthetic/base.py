"""What all synthetic streams share: a seed, a length and parameters that describe themselves."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from producers.errors import DriftlineError
from producers.messages import Batch, Keyed


def parameter(default: Any, description: str, minimum: float = -np.inf) -> Any:
    """A field of a stream, which the command line offers as an option."""
    return field(default=default, metadata={"help": description, "minimum": minimum})


@dataclass(frozen=True, kw_only=True)
class SyntheticStream(ABC):
    """An iterable of batch messages, the same ones at every pass."""

    steps: int | None = parameter(None, "Stop after this many messages (default: never).", 0)
    seed: int = parameter(0, "Seed of the random numbers.", 0)

    def __post_init__(self) -> None:
        for declared in fields(self):
            value, minimum = getattr(self, declared.name), declared.metadata["minimum"]
            if value is None:
                continue
            numbers = np.asarray(value, dtype=float)
            if not np.isfinite(numbers).all():
                raise DriftlineError(f"{declared.name} must be finite, not {value}")
            if (numbers < minimum).any():
                raise DriftlineError(f"{declared.name} must be at least {minimum}, not {value}")

    @abstractmethod
    def draw(self, step: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The features and labels of the message at `step`, counted from 0."""

    def __iter__(self) -> Iterator[Batch]:
        random = np.random.default_rng(self.seed)
        for step in itertools.islice(itertools.count(), self.steps):
            features, labels = self.draw(step, random)
            yield {"X": features.tolist(), "y": labels.tolist()}


def over_keys(stream: SyntheticStream, keys: int | None) -> Iterator[Keyed]:
    """The stream's `steps` messages in all, from a copy per key with a seed of its own, in turn."""
    if keys is None:
        yield from ((None, message) for message in stream)
        return
    copies = (
        (f"key-{number}", iter(replace(stream, seed=stream.seed + number)))
        for number in range(keys)
    )
    for key, messages in itertools.islice(itertools.cycle(copies), stream.steps):
        yield key, next(messages)
