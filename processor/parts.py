"""The four parts of a stream that its settings choose.

    bytes ─Codec─▶ plain values ─Feature─▶ a model's input ─Estimator─▶ forecast ─Task─▶ prediction
                                └─Task───▶ label ───────────┘

Each kind has a package with one table, such as `processor.tasks.TASKS`. The product finds parts
there and nowhere else, and so do the checks in tests/processor/test_parts.py. A part declares its
own settings as `Keys`, which join the `[streams.NAME]` table, and its constructor raises a
`ValueError` that names any key which does not suit it. Parts are made whenever settings are read,
by producers too, so none imports JAX before it is asked to learn.

A part that adds arrays to a model gives them names for storage, as a table from each name to where
the array now is. Code may then be renamed at will, but a stored name never changes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from pydantic import BaseModel, ConfigDict, Field

from processor import keys
from producers.records import Headers

if TYPE_CHECKING:
    from jax import Array

    from filters.prequential import Scoreboard

ArrayNames = dict[str, str]
Identifier = int | float | str | bool
Share = Annotated[float, Field(ge=0, le=1)]
RowsSeen = Annotated[int | None, Field(description="The labels behind its model, or its series.")]
LogLoss = Annotated[
    float | None, Field(title="log loss (nats a row)", description="Negative log-likelihood.")
]


class Document(BaseModel):
    """An object in a message. Its fields' docstrings go into the JSON Schema."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class FieldEffect(Document):
    feature: str
    value: Identifier | None
    """As it was sent. Null if it was missing."""
    effect: float


class Explanation(Document):
    """Its numbers add up to the `mean`, to the `expected` reward of the `action`, or to log-odds.

    Those are of the positive class or, among more classes, of the `label`.
    """

    base: float
    """The forecast for a usual row."""
    effects: list[FieldEffect]
    """The largest, in order."""
    other: float


class Part:
    Keys: ClassVar[type[keys.Keys]] = keys.Keys

    def shape(self) -> dict[str, Any]:
        """One spelling for those of its `SHAPE` keys that can say the same in several ways."""
        return {}


class Codec(Part, ABC):
    """A format of messages. Plain values are those of JSON, and no float is NaN or infinite.

    It does no I/O: `schemas` has what a registry has answered. See `processor.codecs.schemas`.
    """

    def __init__(self, schemas: Mapping[Any, Any]) -> None:
        self.schemas = schemas

    @abstractmethod
    def decode(self, value: bytes, headers: Headers = ()) -> Any:
        """The plain values in any bytes, or a `RefusalError`."""


class Feature(Part, ABC):
    """A kind of field. One instance serves all of a stream's fields of that kind.

    A row's raw values are `read` as one checked value, which needs no model and so can wait for a
    label. `encode` turns that into input columns by way of a model's *memory*: what it keeps for
    this kind outside its arrays. A memory is never changed in place, so a refusal needs no undoing.
    """

    width: int
    """The number of input columns."""
    levels: tuple[int, ...] = ()
    """Where the columns are codes and not amounts, how many codes each one has."""
    empty_memory: Hashable = None
    """That of a model before any data. None where the kind needs no memory."""
    model: ClassVar[str | None] = None
    """The one estimator that takes this kind, if not all do."""
    places_a_row: ClassVar[bool] = False
    """Whether it says where or when a row belongs, which a late label may well repeat."""
    is_aside: ClassVar[bool] = False
    """Whether it tells of the label and is no feature, so that it has no place in `X`."""
    watched_as: ClassVar[Literal["amounts", "codes", "gaps"]] = "gaps"
    """What input health makes of its `watched` columns. Of all it counts the gaps."""
    examples: ClassVar[tuple[Any, Any]]
    """Two raw values that differ, for the shared checks."""

    def __init__(self, settings: Any, fields: Sequence[str]) -> None:
        self.fields, self.width = fields, len(fields)

    @staticmethod
    def claims(settings: Any) -> Iterable[str]:
        """The fields that the settings give to this kind."""
        return ()

    @staticmethod
    def example_keys(field: str) -> dict[str, Any]:
        """Settings under which it claims this field."""
        return {}

    @abstractmethod
    def is_gap(self, raw: Any) -> bool:
        """Whether a raw value counts as missing."""

    @abstractmethod
    def read(self, rows: Sequence[Sequence[Any]]) -> list[Any]:
        """A value for each row, from a raw one for each of `fields`, or a `RefusalError`."""

    @abstractmethod
    def completed(self, value: Any, earlier: Any) -> Any:
        """A label's value, with what it leaves out taken from that of its event."""

    def remember(self, memory: Any, values: Iterable[Any]) -> Any:
        """The memory after learning from these rows: the very same object if nothing is new."""
        return memory

    @abstractmethod
    def encode(
        self, values: Sequence[Any], memories: Iterable[Any]
    ) -> Float[np.ndarray, "n width"]:
        """The input columns of rows that may each be for another model. A gap may be NaN."""

    def names(self, memory: Any) -> Sequence[str | None]:
        """For reports: one for each column, or each code. None for what is not in use yet."""
        return self.fields

    @property
    def players(self) -> Sequence[tuple[str, ...]]:
        """For explanations: its fields, together where the model cannot tell them apart."""
        return list(zip(self.fields))

    def owners(self, value: Any) -> Sequence[int]:
        """For each column of a row that was just `read`, which of the `players` it comes from."""
        return range(self.width) if self.width == len(self.players) else [0] * self.width

    @property
    def watched_fields(self) -> Sequence[str]:
        return self.fields

    def watched(self, values: Sequence[Any]) -> Float[np.ndarray, "n watched_fields"]:
        """For input health, and alike for all models: an amount or a hash, or NaN for a gap."""
        columns = self.encode(values, [self.empty_memory] * len(values))
        return columns[:, : len(self.watched_fields)]

    def dump(self, value: Any) -> Any:
        """A row's value as JSON, which `load` undoes."""
        return value

    def load(self, stored: Any) -> Any:
        return stored

    def dump_memory(self, memory: Any) -> Any:
        """A memory as JSON, which `load_memory` undoes."""
        return memory

    def load_memory(self, stored: Any) -> Any:
        return stored


class Task(Part, ABC):
    """A kind of label. Its likelihood and scores are those of its namesake in `filters.tasks`."""

    Metrics: ClassVar[type[Document]]
    """Its scores in a report."""
    Predicted: ClassVar[type[Document]]
    """An item of a prediction."""
    arrays: ClassVar[ArrayNames] = {}
    """What a filter learns about the label itself, apart from the model."""
    forecast_arrays: ClassVar[ArrayNames]
    """What is kept of a forecast while its event waits for the label."""
    most_classes: ClassVar[int] = 0
    least: ClassVar[float] = -math.inf
    is_gaussian: ClassVar[bool] = False
    longest_float: ClassVar[float] = -1.2345678901234567e-100
    example_keys: ClassVar[Mapping[str, Any]] = {}
    example_labels: ClassVar[tuple[Any, Any]]
    """Two that differ, for a stream with the `example_keys`."""
    example_asides: ClassVar[Mapping[str, Any]] = {}
    """What else an event with such a label must say."""

    classes: Sequence[str] = ()
    quantiles: tuple[float, ...] = ()
    """The levels that a prediction has, in rising order."""
    actions: Sequence[str] = ()
    asides: Mapping[str, Feature] = {}
    """Kinds of field of its own, whose columns come last. Only what is `around` gets those."""
    outputs: Sequence[str] = ()
    """The names of a model's outputs, where it has more than one."""
    learner_options: Mapping[str, Hashable] = {}
    """What its keys add to the arguments of a learner."""

    def __init__(self, settings: Any) -> None:
        self.target: str = settings.target

    def around(self, estimator: "Estimator") -> "Estimator":
        """What learns for it, given the stream's `model`."""
        return estimator

    @staticmethod
    def scoreboard(learners: Any) -> Any:
        """What keeps its `Metrics`, given the learner's own scoreboard."""
        return learners

    @abstractmethod
    def labels(self, raw: list[Any]) -> list[float]:
        """Each as the number that a model learns from, or a `RefusalError`."""

    def as_sent(self, label: float) -> Any:
        """One of `labels` in the user's terms."""
        return label

    @abstractmethod
    def predictions(self, forecast: Any) -> list[dict[str, Any]]:
        """The fields of `Predicted` for each row, from a forecast in NumPy arrays."""

    @abstractmethod
    def expected(self, forecast: Any) -> Float[np.ndarray, "n outputs"]:
        """The gist of each row's forecast, for input health: a number for each output."""

    @staticmethod
    @abstractmethod
    def measures(forecast: Any) -> Any:
        """For each row, the numbers that an explanation may add up to. In NumPy or in JAX."""

    def subjects(self, forecast: Any) -> Int[np.ndarray, " n"]:
        """Which of a row's `measures` is explained."""
        return self.measures(forecast).argmax(1)

    @abstractmethod
    def longest_prediction(self) -> dict[str, Any]:
        """No item of `predictions` is longer in JSON."""


class Estimator(Part, ABC):
    """A way to learn. Its methods on a `state` are pure functions of pytrees, which get compiled.

    Estimators are equal if their `signature` is, and then share their compiled code.
    """

    Posterior: ClassVar[type[Document]]
    """What a report says of the model."""
    arrays: ArrayNames
    forecast_arrays: ArrayNames
    update: str
    """The name of its update rule, for reports."""
    signature: Hashable
    largest_input: float = math.inf
    """Beyond this a forecast may overflow."""
    row_counts: tuple[int, ...] = ()
    """The sizes to which messages are padded, if it has a preference."""
    journal_rows: int = 0
    """If above 0, a model is too large to copy: it is updated in place and stored by a journal, of
    at most this many rows. Its learner then has `needs_room` and `grown`, and never overflows."""
    growing: tuple[str, ...] = ()
    """The arrays whose first axis `grown` lengthens."""
    shared: tuple[str, ...] = ()
    """The fields of a state that several copies of a model can have in common."""

    @abstractmethod
    def __init__(self, settings: Any, task: Task, features: dict[str, Feature]) -> None: ...

    @property
    def growth_bytes(self) -> int:
        """The most that `grown` adds to a model."""
        return 0

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other.signature == self.signature

    def __hash__(self) -> int:
        return hash(self.signature)

    @cached_property
    @abstractmethod
    def learner(self) -> Any:
        """The maths, with `init` and `is_finite`. One whose arrays follow its settings `adopt`s."""

    @property
    def parameters(self) -> int:
        """How many take part in a row's update, which is the measure of its cost."""
        return self.learner.parameters

    @property
    def scoreboard(self) -> "Scoreboard":
        return self.learner.scoreboard

    @abstractmethod
    def forecast(self, state: Any, x: "Array", mask: "Array | None") -> Any:
        """A pytree whose arrays all lead with the rows. Those outside the `mask` go unused."""

    def as_labelled(self, state: Any, x: "Array", served: Any) -> Any:
        """The forecast that a label is scored on and learned with."""
        return served

    @abstractmethod
    def learn(self, state: Any, x: "Array", y: "Array", mask: "Array", served: Any) -> Any:
        """The next state, and whether the labels of the forecast `served` came as a shock."""

    @abstractmethod
    def explainer(self, state: Any, players: int) -> Callable[..., Any]:
        """A function that gives a base and each player's effect, as `filters.attribution` does.

        It takes one row, the player that owns each column but the asides, and a `Measure`.
        """

    @abstractmethod
    def most_explained(self, players: int) -> int:
        """How many rows can be explained in a second or two."""

    @abstractmethod
    def summarize(self, state: Any) -> Any:
        """The numbers behind a `Posterior`, as a small pytree."""

    @abstractmethod
    def describe(self, summaries: Any, memories: Sequence[Any], brief: bool) -> Document:
        """The `Posterior` of many reports, for `documents.render`. A `brief` one is short."""

    # For a task that keeps a copy of the model for each action.

    def first_state(self, copy: "Array") -> Any:
        return self.learner.init()

    def appraise(self, state: Any, x: "Array", mask: "Array | None") -> tuple[Any, "Array"]:
        """A forecast, and the variance of each row's `mean` as a share of the noise's."""
        forecast = self.forecast(state, x, mask)
        return forecast, forecast.leverage

    def merged(self, summaries: Any) -> Any:
        """One summary from the copies', which are stacked."""
        raise NotImplementedError


class Parts(NamedTuple):
    features: dict[str, Feature]  # the kinds in use, in the order of their input columns
    task: Task
    estimator: Estimator


def under(path: str, names: ArrayNames) -> ArrayNames:
    """The same stored names, for arrays that lie further down a pytree."""
    return {name: f"{path}.{inner}" for name, inner in names.items()}


def scaler_arrays(name: str, path: str) -> ArrayNames:
    """Those of the running moments at `path`."""
    return {
        f"{name}.seen": f"{path}.seen",
        f"{name}.mean": f"{path}.mean",
        f"{name}.variance": f"{path}.variance",
        f"{name}.aside": f"{path}.aside",
        f"{name}.strayed": f"{path}.strayed",
        f"{name}.extent": f"{path}.extent",
    }
