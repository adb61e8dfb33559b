"""Scores averaged over three windows, for a model and for two naive forecasts beside it."""

import abc
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

HALF_LIFE = 200  # rows, of the window "recent"
WINDOWS = ("batch", "recent", "total")
_DECAY_RATE = math.log(2) / HALF_LIFE


class Tally(NamedTuple):
    """What a scoreboard has added up. The first forecaster is the model."""

    sums: Float[Array, "windows forecasters fields"]
    weights: Float[Array, " windows"]
    history: Float[Array, " facts"]  # what the naive forecasts know of earlier labels


class Scores(NamedTuple):
    """Mean scores for each of `WINDOWS`. What is undefined is NaN."""

    model: Float[Array, "windows fields"]
    baseline: Float[Array, "windows fields"]
    baseline_index: Int[Array, ""]


class Scoreboard(eqx.Module):
    """Keeps the scores of one kind of task. A subclass says what they are."""

    fields: eqx.AbstractClassVar[tuple[str, ...]]
    baselines: eqx.AbstractClassVar[tuple[str, str]]
    loss: eqx.AbstractVar[str]  # the field by which the better baseline is chosen

    def init(self) -> Tally:
        sums = jnp.zeros((len(WINDOWS), 1 + len(self.baselines), len(self.fields)))
        return Tally(sums, jnp.zeros(len(WINDOWS)), self._empty_history())

    def naive(self, tally: Tally, rows: int) -> Float[Array, "rows naive"]:
        """The naive forecasts. Like the model's, they are made for a whole message at once."""
        forecast = self._naive(tally.history)
        return jnp.broadcast_to(forecast, (rows, *forecast.shape))

    def add(
        self,
        tally: Tally,
        forecast: Any,
        y: Float[Array, " rows"],
        mask: Bool[Array, " rows"] | None = None,
        naive: Float[Array, "rows naive"] | None = None,
    ) -> Tally:
        """Score a learner's `forecast` against `y`. Rows of padding come last, masked out.

        When labels come late, pass the `naive` forecasts made together with `forecast`.
        """
        mask = jnp.ones(len(y), bool) if mask is None else mask
        naive = self.naive(tally, len(y)) if naive is None else naive
        real = mask.astype(float)
        rows = real.sum()
        age = rows - 1 - jnp.arange(len(y), dtype=float)
        weights = jnp.stack([real, jnp.where(mask, jnp.exp(-_DECAY_RATE * age), 0.0), real])
        kept = jnp.exp(-rows * jnp.array([0.0, _DECAY_RATE, 0.0]))
        scores = jnp.where(mask[:, None, None], self._score(forecast, naive, y), 0.0)
        return Tally(
            kept[:, None, None] * tally.sums + (weights[:, :, None, None] * scores[None]).sum(1),
            kept * tally.weights + weights.sum(1),
            self._remember(tally.history, naive, y, real, newest=(age == 0).astype(float)),
        )

    def start_batch(self, tally: Tally, when: Bool[Array, ""] | bool = True) -> Tally:
        """Empty the window "batch"."""
        kept = jnp.where(when, jnp.array([0.0, 1.0, 1.0]), 1.0)
        return tally._replace(sums=tally.sums * kept[:, None, None], weights=tally.weights * kept)

    def scores(self, tally: Tally) -> Scores:
        means = self._finish(tally.sums / tally.weights[:, None, None])
        _, first, second = tally.sums[-1, :, self.fields.index(self.loss)]
        baseline = jnp.where(second < first, means[:, 2], means[:, 1])
        return Scores(means[:, 0], baseline, (second < first).astype(int))

    @abc.abstractmethod
    def _empty_history(self) -> Float[Array, " facts"]: ...

    @abc.abstractmethod
    def _naive(self, history: Float[Array, " facts"]) -> Float[Array, " naive"]: ...

    @abc.abstractmethod
    def _score(
        self, forecast: Any, naive: Float[Array, "rows naive"], y: Float[Array, " rows"]
    ) -> Float[Array, "rows forecasters fields"]: ...

    @abc.abstractmethod
    def _remember(
        self,
        history: Float[Array, " facts"],
        naive: Float[Array, "rows naive"],
        y: Float[Array, " rows"],
        real: Float[Array, " rows"],
        newest: Float[Array, " rows"],
    ) -> Float[Array, " facts"]:
        """`real` is 1 on every row but padding, and `newest` on the last such row."""

    def _finish(
        self, means: Float[Array, "windows forecasters fields"]
    ) -> Float[Array, "windows forecasters fields"]:
        return means
