"""The shape of every message, from which their JSON Schemas are made.

The engine builds plain dictionaries, for speed. Tests hold its output to these classes.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from processor.refusals import MAX_ROWS, Reason

Scalar = float | str | bool | None
Id = int | float | str | bool
Share = Annotated[float, Field(ge=0, le=1)]
_ROWS = Field(min_length=1, max_length=MAX_ROWS)


class _Part(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Batch(_Part):
    """Rows for one model. Without labels it asks for predictions."""

    X: Annotated[list[Annotated[list[Scalar], Field(min_length=1)]], _ROWS]
    """A row is the stream's features in order. Null is a missing value."""
    y: list[Scalar] | None = None
    """A label for each row."""


Event = Annotated[
    dict[str, Any],
    Field(
        title="Event",
        description="Features, label and id under the names that the stream's settings give them.",
        min_length=1,
        json_schema_extra={"properties": {"X": {"not": {"type": "array"}}}},
    ),
]


class Source(_Part):
    """Where the user's original record is."""

    topic: str
    partition: int
    offset: int


class _Output(_Part):
    schema_: Literal[1] = Field(alias="schema", title="Schema")
    stream: str
    key: str | None
    """The model's key. Null in a shared stream, and where no key could be read."""
    source: Source
    timestamp: int
    """Of the original record, in milliseconds since 1970."""


class RegressionMetrics(_Part):
    nll: float | None
    """Negative log-likelihood, in nats per row."""
    mae: float | None
    rmse: float | None
    coverage: Share | None
    """The share of labels inside the 90% interval."""


class ClassMetrics(_Part):
    nll: float | None
    """Negative log-likelihood, in nats per row."""
    accuracy: Share | None
    brier: float | None


class Metrics(_Part):
    """Scores of predictions that were made before their labels were used."""

    batch: RegressionMetrics | ClassMetrics
    """The rows since the last report."""
    recent: RegressionMetrics | ClassMetrics
    """With a half-life of 200 rows."""
    total: RegressionMetrics | ClassMetrics
    """Every row since the model was created."""


class Baseline(_Part):
    """The naive forecast with the lowest total MAE or, for classes, NLL."""

    name: Literal["mean", "shares", "last"]
    recent: RegressionMetrics | ClassMetrics
    total: RegressionMetrics | ClassMetrics


class Weights(_Part):
    """The posterior means of the weights, where they are not listed."""

    min: float
    max: float
    rms: float


class Posterior(_Part):
    parameters: int
    names: list[str] | None
    """With `mean` and `std`, a linear model's coefficients in the user's units."""
    mean: list[float | None] | None
    std: list[float | None] | None
    weights: Weights | None
    mean_std: float | None
    """The average standard deviation of a parameter."""
    q: float
    """The drift rate: the standard deviation of a parameter's step from message to message."""
    noise_variance: float | None


class Report(_Output):
    """What a model makes of a labelled message."""

    type: Literal["report"]
    step: int
    """The messages that this model has learned from."""
    rows: int
    """Since the last report."""
    rows_seen: int
    update: Literal["ridge", "r-vga"]
    drift: bool
    """Whether a sudden change was seen since the last report."""
    posterior: Posterior
    metrics: Metrics
    baseline: Baseline


class PredictedNumber(_Part):
    id: Id | None = None
    mean: float
    std: float
    lower: float
    """With `upper`, the 90% interval."""
    upper: float


class PredictedClass(_Part):
    id: Id | None = None
    label: Id
    probabilities: dict[str, Share]


class Prediction(_Output):
    """The answer to an unlabelled message."""

    type: Literal["prediction"]
    predictions: list[PredictedNumber] | list[PredictedClass]
    """One for each row, in order."""


class DeadLetter(_Output):
    """A message that was refused, whole."""

    type: Literal["dead_letter"]
    reason: Reason
    detail: str
    """For people. Its wording may change."""
    value_base64: str | None
    """The original value. Null if the record had none."""
    truncated: bool
    """Whether the value was cut to fit this record."""


MESSAGES: dict[str, TypeAdapter[Any]] = {
    "input": TypeAdapter(Batch | Event | Annotated[list[Event], _ROWS]),
    "report": TypeAdapter(Report),
    "prediction": TypeAdapter(Prediction),
    "dead_letter": TypeAdapter(DeadLetter),
}


def json_schema(message: str) -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | MESSAGES[message].json_schema()
