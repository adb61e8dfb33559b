"""The streams of Jack Medley's "Online Bayesian Learning": linear in part 1, moons in part 4."""

from dataclasses import dataclass
from typing import final

import numpy as np

from producers.synthetic.base import SyntheticStream, parameter


@final
@dataclass(frozen=True, kw_only=True)
class LinearStream(SyntheticStream):
    """Linear regression: standard normal features, fixed coefficients, Gaussian noise."""

    coefficients: tuple[float, ...] = parameter((1.0, -1.5, 0.0, 0.0), "The true coefficients.")
    rows: int = parameter(5, "Rows in a message.", 1)
    noise: float = parameter(0.5, "Standard deviation of the noise on the label.", 0)

    def draw(self, step: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        features = random.standard_normal((self.rows, len(self.coefficients)))
        noise = random.normal(scale=self.noise, size=self.rows)
        return features, features @ np.array(self.coefficients) + noise


@final
@dataclass(frozen=True, kw_only=True)
class MoonsStream(SyntheticStream):
    """Two interleaved half-moons that turn about the origin, steadily and in sudden jumps."""

    rows_per_class: int = parameter(32, "Rows of each class in a message.", 1)
    noise: float = parameter(0.1, "Standard deviation of the noise on the points.", 0)
    rotation: float = parameter(3.0, "Degrees turned from one message to the next.")
    shock: float = parameter(180.0, "Degrees turned by a shock.")
    shock_every: int = parameter(100, "Messages from one shock to the next; 0 for no shocks.", 0)

    def angle(self, step: int) -> float:
        """How far the picture has turned at `step`, in radians. The first shock is at step 0."""
        shocks = step // self.shock_every + 1 if self.shock_every else 0
        return float(np.radians(step * self.rotation + shocks * self.shock))

    def draw(self, step: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        labels = random.permutation(np.repeat([0, 1], self.rows_per_class))
        along = random.uniform(0, np.pi, len(labels))
        arc = np.column_stack([np.cos(along), np.sin(along)])
        points = np.where(labels[:, None] == 0, arc, np.array([1.0, 0.5]) - arc)
        points += random.normal(scale=self.noise, size=points.shape)
        cos, sin = np.cos(self.angle(step)), np.sin(self.angle(step))
        return points @ np.array([[cos, sin], [-sin, cos]]), labels
