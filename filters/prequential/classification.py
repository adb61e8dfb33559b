"""Scores for classes, beside the running class shares and the last label."""

from typing import Any, ClassVar, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters import checks
from filters.prequential.scoreboard import Scoreboard


@final
class ClassScoreboard(Scoreboard):
    """The baseline "last" repeats the last label, as surely as that has proved right so far."""

    classes: int = eqx.field(static=True, default=2)

    fields: ClassVar[tuple[str, ...]] = ("nll", "accuracy", "brier")
    baselines: ClassVar[tuple[str, str]] = ("shares", "last")
    loss: str = eqx.field(static=True, default="nll", kw_only=True)

    def __check_init__(self) -> None:
        checks.choice("loss", self.loss, ("nll", "brier"))

    def _empty_history(self) -> Float[Array, " facts"]:
        # The last label, the number of repeats, and a count per class. One imagined row of each
        # class, one of them a repeat, makes both forecasts start out uniform.
        return jnp.array([0.0, 1.0, *[1.0] * self.classes])

    def _naive(self, history: Float[Array, " facts"]) -> Float[Array, " naive"]:
        """The last label, the rate of repeats, and the share of each class."""
        return jnp.concatenate([history[:1], history[1:] / history[2:].sum()])

    def _score(
        self, forecast: Any, naive: Float[Array, "rows naive"], y: Float[Array, " rows"]
    ) -> Float[Array, "rows 3 3"]:
        last, rate, shares = naive[:, 0], naive[:, 1:2], naive[:, 2:]
        repeat = jnp.where(self._one_hot(last) > 0, rate, (1 - rate) / (self.classes - 1))
        probabilities = jnp.stack([forecast.probabilities, shares, repeat], axis=1)
        truth = self._one_hot(y)[:, None]
        naive_nll = -jnp.log((probabilities[:, 1:] * truth).sum(-1))
        nll = jnp.concatenate([forecast.nll(y)[:, None], naive_nll], axis=1)
        correct = probabilities.argmax(-1) == y[:, None].astype(int)
        # With two classes the usual Brier score counts only one of them.
        brier = ((probabilities - truth) ** 2).sum(-1) / (2 if self.classes == 2 else 1)
        return jnp.stack([nll, correct.astype(float), brier], axis=-1)

    def _remember(
        self,
        history: Float[Array, " facts"],
        naive: Float[Array, "rows naive"],
        y: Float[Array, " rows"],
        real: Float[Array, " rows"],
        newest: Float[Array, " rows"],
    ) -> Float[Array, " facts"]:
        repeats = history[1] + jnp.where(y == naive[:, 0], real, 0.0).sum()
        counts = history[2:] + (real[:, None] * self._one_hot(y)).sum(0)
        return jnp.concatenate([jnp.stack([(newest * y).sum(), repeats]), counts])

    def _one_hot(self, y: Float[Array, " rows"]) -> Float[Array, "rows classes"]:
        return (y[:, None] == jnp.arange(self.classes, dtype=float)[None]).astype(float)
