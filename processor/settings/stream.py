"""One `[streams.NAME]` table."""

import difflib
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from processor.settings.classes import Classes
from processor.settings.kinds import (
    Auto,
    Count,
    FieldName,
    Label,
    NonNegative,
    Positive,
    Seed,
    Table,
    TopicName,
    one_of,
)

DEFAULT_CATEGORY_VALUES = 48
MAX_PARAMETERS = 1_000_000
MAX_CLASSES = 1000

# What a stored model's numbers mean depends on these, so a model cannot outlive a change to them.
SHAPE_KEYS = (
    *("task", "features", "categorical", "classes", "keyed", "key_field"),
    *("hidden", "activation", "skip", "intercept", "standardize", "rank"),
)


class StreamSettings(Table):
    """What a stream reads, what it learns and how."""

    task: Literal["regression", "binary", "multiclass"]
    features: Annotated[
        Count | Annotated[tuple[FieldName, ...], Field(min_length=1)],
        one_of("a width of at least 1, or a list of field names"),
    ]
    categorical: Annotated[
        dict[FieldName, Count],
        one_of("a list of field names, or a table of name = number of values"),
    ] = Field(default_factory=dict)
    target: FieldName = "y"
    classes: Annotated[tuple[Label, ...], Field(min_length=2, max_length=MAX_CLASSES)] | None = None

    hidden: tuple[Count, ...] = ()
    activation: str = "tanh"
    skip: bool = True
    intercept: bool = True
    rank: Count | None = None
    seed: Seed = 0

    q: Annotated[NonNegative | Auto, one_of('a number of at least 0, or "auto"')] = "auto"
    noise_variance: Annotated[Positive | Auto, one_of('a number above 0, or "auto"')] = "auto"
    prior_variance: Positive = 1.0
    standardize: bool = True
    robust: bool = True

    keyed: bool = False
    key_field: FieldName | None = None
    max_models: Count | None = None
    idle_timeout: Positive | None = None

    id_field: FieldName = "id"
    label_timeout: Positive | None = None
    default_label: Label | None = None
    max_waiting: Count | None = None

    topic: TopicName = ""
    partitions: Count | None = None
    start: Literal["earliest", "latest"] = "earliest"
    report_every: Count = 1

    @property
    def has_keys(self) -> bool:
        return self.keyed or self.key_field is not None

    @property
    def fields(self) -> tuple[str, ...]:
        """Every feature's name, in the order of the columns of `X`."""
        if isinstance(self.features, int):
            listed = tuple(f"x{column}" for column in range(self.features))
        else:
            listed = self.features
        return listed + tuple(name for name in self.categorical if name not in listed)

    @property
    def numeric_fields(self) -> tuple[str, ...]:
        return tuple(name for name in self.fields if name not in self.categorical)

    @property
    def categorical_fields(self) -> tuple[str, ...]:
        return tuple(name for name in self.fields if name in self.categorical)

    def shape(self) -> dict[str, Any]:
        """The settings that a stored model must share with this stream, in a canonical form."""
        shape = {key: getattr(self, key) for key in SHAPE_KEYS}
        shape |= {"features": self.fields, "keyed": self.has_keys}
        if self.task != "regression":
            shape["classes"] = Classes(self.classes).names
        if not self.hidden:
            shape |= {"activation": None, "skip": None}
        return shape

    @field_validator("categorical", mode="before")
    @classmethod
    def _give_default_sizes(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
            return dict.fromkeys(value, DEFAULT_CATEGORY_VALUES)
        return value

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        inputs = self.features if isinstance(self.features, int) else len(self.features)
        inputs += sum(self.categorical.values())
        outputs = len(self.classes or ()) if self.task == "multiclass" else 1
        weights = sum(a * b for a, b in pairwise([inputs, *self.hidden, outputs]))
        if max(inputs, weights) > MAX_PARAMETERS:
            raise ValueError(
                f"the model would have over {MAX_PARAMETERS:,} parameters; "
                "use fewer `features` or a narrower `hidden`"
            )
        return self

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        _refuse_repeats("features", self.fields)
        listed = () if isinstance(self.features, int) else self.features
        for name in self.categorical.keys() - set(listed):
            for meant in difflib.get_close_matches(name, listed, n=1, cutoff=0.8):
                raise ValueError(
                    f"`categorical` has {name!r}; did you mean {meant!r}? "
                    "If not, list it in `features` too"
                )
        if self.target in self.fields:
            raise ValueError(f"the target {self.target!r} cannot also be one of the `features`")
        if self.target == self.key_field:
            raise ValueError(f"the target {self.target!r} cannot also be the `key_field`")
        if self.label_timeout and self.id_field in (*self.fields, self.target):
            raise ValueError(f"the `id_field` {self.id_field!r} cannot be a feature or the target")
        return self

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        if self.task == "regression":
            if self.classes:
                raise ValueError('`classes` needs task = "binary" or "multiclass"')
            return self
        if self.noise_variance != "auto":
            raise ValueError('`noise_variance` needs task = "regression"')
        if self.task == "multiclass" and not self.classes:
            raise ValueError(
                'a multiclass stream needs `classes`, such as ["red", "green", "blue"]'
            )
        if self.task == "binary" and self.classes and len(self.classes) != 2:
            raise ValueError('a binary stream has two `classes`; for more, use task = "multiclass"')
        _refuse_repeats("classes", Classes(self.classes).names)
        return self

    @model_validator(mode="after")
    def _check_default_label(self) -> Self:
        if self.default_label is None:
            return self
        if self.label_timeout is None:
            raise ValueError("`default_label` needs `label_timeout`")
        if self.task == "regression":
            try:
                float(self.default_label)  # from the environment, it is text
            except ValueError:
                raise ValueError(
                    "`default_label` must be a number in a regression stream"
                ) from None
        elif Classes(self.classes).position(self.default_label) is None:
            raise ValueError("`default_label` must be one of the classes")
        return self


def _refuse_repeats(key: str, names: Iterable[str]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"`{key}` lists {repeated[0]!r} twice")
