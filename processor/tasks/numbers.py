"""Labels that are amounts, and are forecast as a mean with an interval."""

import math
from typing import Annotated, Any, ClassVar, final

import numpy as np
from jaxtyping import Float
from pydantic import Field

from processor import keys
from processor.parts import (
    Document,
    Explanation,
    Identifier,
    LogLoss,
    RowsSeen,
    Share,
    Task,
    scaler_arrays,
)
from processor.refusals import MAX_LABEL, Reason, RefusalError, finite_number, quoted

_SPIKES = (
    *("believed", "bias", "variance", "rows", "quiet_rows"),
    *("typical_error", "last_error", "last_label"),
    *("usual.label", "usual.deviation", "usual.squared_error", "usual.repeats"),
    *("smaller.net", "smaller.size", "smaller.squares", "smaller.variance"),
    *("largest.error", "largest.label", "largest.weight", "largest.faded"),
)
LABEL_ARRAYS = scaler_arrays("label_scaler", "scaler") | {
    f"spikes.{name}": f"spikes.{name}" for name in _SPIKES
}


class RegressionMetrics(Document):
    nll: LogLoss
    mae: float | None = Field(title="mean absolute error")
    rmse: float | None = Field(title="root mean squared error")
    """The root mean squared error."""
    coverage: Share | None = Field(title="coverage of 90% intervals")
    """The share of labels inside the 90% interval."""


class PredictedNumber(Document):
    id: Identifier | None = None
    """The event's id, if it had one."""
    mean: float
    """The expected label."""
    std: float
    """Its standard deviation."""
    lower: float
    """With `upper`, the 90% interval."""
    upper: float
    quantiles: dict[str, float | None] | None = None
    """The quantile of each level in the stream's `quantiles`."""
    rows_seen: RowsSeen = None
    explanation: Explanation | None = None
    """The reasons, if they were asked for."""


class NumberTask(Task):
    Metrics: ClassVar[type[Document]] = RegressionMetrics
    Predicted: ClassVar[type[Document]] = PredictedNumber
    least: ClassVar[float] = -MAX_LABEL

    class Keys(keys.Keys):
        quantiles: Annotated[
            tuple[Annotated[keys.Positive, Field(lt=1)], ...],
            Field(max_length=99),
            keys.one_of("a list of up to 99 numbers above 0 and below 1, such as [0.5, 0.9]"),
        ] = ()
        """Levels such as `[0.5, 0.9]` whose quantiles are added to each forecast of a number or
        count."""

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        self.quantiles = tuple(sorted(settings.quantiles))
        # A return is a negative row of a sum.
        self._least_sent = -MAX_LABEL if settings.aggregate == "sum" else self.least
        keys.refuse_repeats("quantiles", map(str, self.quantiles))

    def labels(self, raw: list[Any]) -> list[float]:
        are_numbers = raw and set(map(type, raw)) <= {float, int}
        if are_numbers and self._least_sent <= min(raw) <= max(raw) <= MAX_LABEL:
            return raw
        return list(map(self._label, raw))

    def predictions(self, forecast: Any) -> list[dict[str, Any]]:
        columns = (forecast.mean, forecast.std, forecast.lower, forecast.upper)
        return [
            {"mean": mean, "std": std, "lower": lower, "upper": upper}
            for mean, std, lower, upper in np.stack(columns, axis=1).tolist()
        ]

    def expected(self, forecast: Any) -> Float[np.ndarray, "n 1"]:
        return forecast.mean[:, None]

    @staticmethod
    def measures(forecast: Any) -> Any:
        return forecast.mean[:, None]

    def longest_prediction(self) -> dict[str, Any]:
        item: dict[str, Any] = dict.fromkeys(("mean", "std", "lower", "upper"), self.longest_float)
        quantiles = dict.fromkeys(map(str, self.quantiles), self.longest_float)
        return item | {"quantiles": quantiles} if quantiles else item

    def _label(self, raw: Any) -> float:
        label = finite_number(raw, self.target, Reason.INVALID_LABEL)
        if math.isnan(label):
            detail = f"{self.target!r} is {quoted(raw)}; send null to ask for a prediction"
            raise RefusalError(Reason.INVALID_LABEL, detail)
        if not self._least_sent <= label <= MAX_LABEL:
            detail = f"{self.target!r} is {label:g}; labels go from {self.least:g} to {MAX_LABEL:g}"
            remedy = '; to net returns, set `period` and aggregate = "sum"' * (
                label < 0 == self.least
            )
            raise RefusalError(Reason.INVALID_LABEL, detail + remedy)
        return label


@final
class Regression(NumberTask):
    is_gaussian = True
    example_labels = (-1.5, 4)
    arrays = LABEL_ARRAYS | {
        "noise.variance": "noise.variance",
        "noise.weight": "noise.weight",
        "noise.recent": "noise.recent",
        "noise.kurtosis": "noise.kurtosis",
        "interval_width": "width",
    }
    forecast_arrays: ClassVar = {
        "forecast.lower": "lower",
        "forecast.mean": "mean",
        "forecast.member_mean": "member_mean",
        "forecast.member_std": "member_std",
        "forecast.std": "std",
        "forecast.step": "step",
        "forecast.upper": "upper",
    }

    class Keys(NumberTask.Keys):
        noise_variance: Annotated[
            keys.Positive | keys.Auto, keys.one_of('a number above 0, or "auto"')
        ] = "auto"
        """For a regression under the filter, the variance of a label around the model, in the
        label's units. `"auto"` learns it."""

    def __init__(self, settings: Keys) -> None:
        super().__init__(settings)
        self.learner_options = {"noise_variance": settings.noise_variance}
