"""The one description of every message.

The engine writes its output through these classes, the dashboard and the terminal read it with
them, and `driftline schema` prints them. Tasks and estimators describe their own objects.
"""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from jaxtyping import Float
from pydantic import Field, PlainValidator, TypeAdapter

from processor.estimators import ESTIMATORS
from processor.parts import Document, Identifier, Share
from processor.refusals import MAX_ROWS, Reason
from processor.tasks import TASKS

SCHEMA = 1

_Plain = float | str | bool | None
_Whole = Annotated[int, Field(ge=0, lt=2**53)]
_ROWS = Field(min_length=1, max_length=MAX_ROWS)


def _any_of(types: Iterable[Any]) -> Any:
    return reduce(or_, types)


if TYPE_CHECKING:
    _Scores = Any
    _Item = Any
    _Items = Any
    _Posterior = Any
else:
    _Scores = _any_of(task.Metrics for task in TASKS.values())
    _Item = _any_of(task.Predicted for task in TASKS.values())
    _Items = _any_of(list[task.Predicted] for task in TASKS.values())
    _Posterior = _any_of(estimator.Posterior for estimator in ESTIMATORS.values())


class Batch(Document):
    """Rows for one model. Without labels it asks for predictions."""

    X: Annotated[list[Annotated[list[_Plain], Field(min_length=1)]], _ROWS]
    """A row is the stream's features in order. Null is a missing value."""
    y: list[_Plain] | None = None
    """A label for each row."""


EventInput = Annotated[
    dict[str, Any],
    Field(
        title="Event",
        description="Features, label and id under the names that the stream's settings give them.",
        min_length=1,
        json_schema_extra={"properties": {"X": {"not": {"type": "array"}}}},
    ),
]


class Source(Document):
    """Where the user's original record is."""

    topic: str
    partition: _Whole
    offset: _Whole


class Envelope(Document):
    type: str
    schema_: Literal[1] = Field(alias="schema", title="Schema")
    """Always 1. Later versions may add fields, so ignore those that you do not know."""
    stream: str
    """The stream's name."""
    key: str | None
    """The model's key. Null if the stream has no keys, or none could be read."""
    source: Source
    """Where your original record is."""
    timestamp: int = Field(ge=-1, lt=2**63)
    """That record's time, in milliseconds since 1970."""


class Metrics(Document):
    """Scores of predictions that were made before their labels were used.

    Those made before the label's size was known are left out, and with none left a score is null.
    """

    batch: _Scores
    """The rows since the last report."""
    recent: _Scores
    """Recent rows, whose weight halves every 200 rows."""
    total: _Scores
    """All rows."""


class Baseline(Document):
    """The naive forecast with the lowest total loss."""

    name: str
    """It forecasts the `mean` of earlier labels, the classes' `shares`, or the `last` label."""
    recent: _Scores
    total: _Scores


class ActionScores(Document):
    share: Share | None
    """The share of rewarded rows in which this action was taken."""
    reward: float | None
    """The mean reward in those rows."""
    probability: Share | None
    """The mean chance that the model gave it."""


class Action(Document):
    """How one action of a choice has fared."""

    recent: ActionScores
    total: ActionScores

    @classmethod
    def of(cls, table: Float[np.ndarray, "reports windows 3"]) -> "Action":
        """For `documents.render`."""
        _, recent, total = (
            ActionScores.model_construct(share=share, reward=reward, probability=probability)
            for share, reward, probability in table.transpose(1, 2, 0)
        )
        return cls.model_construct(recent=recent, total=total)


class Thresholds(Document):
    """What flagging every row of at least some probability would have done, over all rows.

    All are null until both classes have been scored.
    """

    threshold: list[Share | None]
    """The probabilities that would have caught 10%, 25%, 50%, 75% and 90% of the positive rows."""
    precision: list[Share | None]
    """The share of flagged rows that were positive."""
    recall: list[Share | None]
    """The share of positive rows that were flagged."""
    flagged: list[Share | None]
    """The share of all rows that were flagged."""

    @classmethod
    def of(cls, table: Float[np.ndarray, "reports 4 recalls"]) -> "Thresholds":
        """For `documents.render`. The shares are estimates, and half their digits will do."""
        columns = table[:, 0], *table[:, 1:].astype(np.float32).swapaxes(0, 1)
        named: dict[str, Any] = dict(zip(cls.model_fields, columns, strict=True))
        return cls.model_construct(**named)


class QuantileScores(Document):
    pinball: float | None
    """The mean loss. At the level 0.9, a label costs 0.9 a unit above the quantile, and 0.1
    below."""
    below: Share | None
    """The share of labels below the quantile."""
    coverage: Share | None
    """The share at or below it. The level should lie between the two."""


class QuantileMetrics(Document):
    """One level's scores, in the windows of `metrics`."""

    batch: QuantileScores
    recent: QuantileScores
    total: QuantileScores

    @classmethod
    def of(cls, scores: dict[str, Float[np.ndarray, "reports windows"]]) -> "QuantileMetrics":
        """For `documents.render`."""
        windows: dict[str, Any] = {}
        for at, window in enumerate(cls.model_fields):
            named: dict[str, Any] = {name: table[:, at] for name, table in scores.items()}
            windows[window] = QuantileScores.model_construct(**named)
        return cls.model_construct(**windows)


class Standing(Document):
    """How a model stands: the body of a report."""

    step: _Whole
    """How many messages this model has learned from."""
    rows: _Whole
    """How many rows it has learned since the last report."""
    rows_seen: _Whole
    """How many it has learned in all."""
    update: Literal["ridge", "r-vga"]
    """The method: `ridge` for the filter's linear regression, otherwise `r-vga`."""
    drift: bool
    """Whether a sudden change was seen since the last report."""
    posterior: _Posterior
    """What the model now believes."""
    metrics: Metrics
    """Its scores, in three windows."""
    baseline: Baseline
    """The scores of the best naive forecast."""
    actions: dict[str, Action] | None = None
    """In a choice, how each action has fared."""
    thresholds: Thresholds | None = None
    """In a binary task, what flagging rows from five thresholds on would have done so far."""
    quantiles: dict[str, QuantileMetrics] | None = None
    """The scores of each level in `quantiles`."""


class LateLabel(Document):
    """A label beside what its event was served."""

    id: Identifier
    label: Identifier
    is_default: bool
    """True if no label came, so that this is the `default_label`."""
    step: _Whole | None
    """The `step` of the model that answered the event."""
    served: _Item | None
    """The prediction that it was given. Null if that would not fit in the record, or the settings
    have changed its form since."""


class LastRow(Document):
    """A label beside the forecast that it was scored on."""

    label: float
    mean: float | None
    lower: float | None
    upper: float | None


class Delays(Document):
    """How long the labels of one class take, in seconds, allowing for those still to come."""

    labels: _Whole
    """How many have come."""
    median: float | None
    """The seconds within which half of them come."""
    ninth_decile: float | None
    """The same for nine in ten."""


class Waiting(Document):
    events: _Whole
    """How many of this model's events wait for a label."""
    delays: dict[str, Delays]
    """How long the labels of each class take. Amounts count as the `default_label` (or 0), or as
    `"other"`."""


class Horizon(Document):
    """How the published means and intervals have fared, for a band of steps ahead."""

    steps: tuple[_Whole, _Whole]
    """The band's first and last step."""
    rows: _Whole
    mae: float | None
    naive_mae: float | None
    """The `mae` of repeating the latest cycle."""
    bias: float | None
    """The mean of forecast minus value."""
    coverage: Share | None
    """The share of values inside the 90% interval."""


class Report(Standing, Envelope):
    """What a model makes of a labelled message."""

    type: Literal["report"]
    late_labels: list[LateLabel] | None = None
    """The audit trail: each label of this message whose event has waited. It is complete only if
    `report_every` is 1."""
    waiting: Waiting | None = None
    """Set where the stream has a `label_timeout`."""
    horizons: list[Horizon] | None = None
    """How the published forecasts have fared lately, for the steps 1, 2 to 3, 4 to 7 and so on."""
    last_row: LastRow | None = None
    """For numbers and counts, the message's last label beside its forecast."""


class Prediction(Envelope):
    """The answer to an unlabelled message."""

    type: Literal["prediction"]
    step: _Whole | None = None
    """How many messages the model had learned from."""
    predictions: _Items
    """One item for each row, in order."""


class Answer(Prediction):
    """A prediction from `driftline serve`."""

    source: None  # type: ignore[assignment]
    staleness: float
    """Seconds since the server was last known to have all that the workers had committed."""
    handed_over: bool | None
    """Whether Kafka has confirmed that the events wait for their labels. Null if none should
    wait."""


class Amount(Document):
    mean: float
    """The expected value."""
    lower: float
    """With `upper`, the 90% interval."""
    upper: float
    quantiles: dict[str, float]
    """The quantile of each level."""


class Step(Amount):
    time: str
    """The period's start or, where a row is a whole period, the day that the rows use for it."""
    total: Amount
    """The sum from the first step through this one."""


class Forecast(Document):
    """The next periods of one series."""

    type: Literal["forecast"]
    schema_: Literal[1] = Field(alias="schema", title="Schema")
    stream: str
    key: str | None
    series: str | None
    """The name, such as `milk` or `17/milk`. Null if the stream has no `series`."""
    origin: str
    """The latest period that is known."""
    steps: list[Step]
    """The periods after it."""


class Refusal(Document):
    """Why `driftline serve` has no answer."""

    reason: str
    detail: str
    """For people. Its wording may change."""


class DeadLetter(Envelope):
    """A message that was refused, whole."""

    type: Literal["dead_letter"]
    # A reader takes any reason, since a newer Driftline may have more.
    reason: Annotated[Reason, PlainValidator(str, json_schema_input_type=Reason)]
    """The cause, for programs to match on."""
    detail: str
    """The cause in words, which may change."""
    value_base64: str | None
    """The original bytes. Null if the record had none."""
    truncated: bool
    """Whether they were cut, at 738,000 bytes. The whole is still at `source`."""


MESSAGES: dict[str, TypeAdapter[Any]] = {
    "input": TypeAdapter(Batch | EventInput | Annotated[list[EventInput], _ROWS]),
    "report": TypeAdapter(Report),
    "prediction": TypeAdapter(Prediction),
    "forecast": TypeAdapter(Forecast),
    "dead_letter": TypeAdapter(DeadLetter),
}


def json_schema(message: str) -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | MESSAGES[message].json_schema()
