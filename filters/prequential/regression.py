"""Scores for numbers, beside the running mean and the last label."""

from typing import Any, ClassVar, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from filters import checks
from filters.prequential.scoreboard import Scoreboard


@final
class RegressionScoreboard(Scoreboard):
    """The naive forecasts are points, so their `nll` and `coverage` are undefined."""

    fields: ClassVar[tuple[str, ...]] = ("nll", "mae", "rmse", "coverage")
    baselines: ClassVar[tuple[str, str]] = ("mean", "last")
    loss: str = eqx.field(static=True, default="mae", kw_only=True)

    def __check_init__(self) -> None:
        checks.choice("loss", self.loss, ("mae", "rmse"))

    def _empty_history(self) -> Float[Array, "3"]:
        return jnp.zeros(3)  # the mean, the last label and the number of labels

    def _naive(self, history: Float[Array, "3"]) -> Float[Array, "2"]:
        return history[:2]

    def _score(
        self, forecast: Any, naive: Float[Array, "rows 2"], y: Float[Array, " rows"]
    ) -> Float[Array, "rows 3 4"]:
        error = jnp.concatenate([forecast.mean[:, None], naive], axis=1) - y[:, None]
        covered = ((forecast.lower <= y) & (y <= forecast.upper)).astype(float)
        only_model = jnp.array([[1.0, 0.0, 0.0]])
        nll, coverage = forecast.nll(y)[:, None] * only_model, covered[:, None] * only_model
        return jnp.stack([nll, jnp.abs(error), error**2, coverage], axis=-1)

    def _remember(
        self,
        history: Float[Array, "3"],
        naive: Float[Array, "rows 2"],
        y: Float[Array, " rows"],
        real: Float[Array, " rows"],
        newest: Float[Array, " rows"],
    ) -> Float[Array, "3"]:
        mean, _, count = history
        count = count + real.sum()
        return jnp.stack([mean + (real * (y - mean)).sum() / count, (newest * y).sum(), count])

    def _finish(self, means: Float[Array, "windows 3 4"]) -> Float[Array, "windows 3 4"]:
        is_rmse = jnp.array([[[False, False, True, False]]])
        undefined = jnp.array([[[False] * 4, *[[True, False, False, True]] * 2]])
        return jnp.where(undefined, jnp.nan, jnp.where(is_rmse, jnp.sqrt(means), means))
