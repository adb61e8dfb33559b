"""What settings are made of: groups of keys, and the kinds of value that a key takes.

Each part of a stream declares its own keys, as a subclass of `Keys`. A key annotated with `SHAPE`
decides what a stored model's numbers mean, so a model cannot outlive a change to it. Snapshots
leave out a key that has its default, so a default never changes.

The docstring under a key is its entry in the manual, which `make docs` writes.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WrapValidator
from pydantic_core import ValidationError

from producers import durations

SHAPE = object()


class Keys(BaseModel):
    """Some keys of the settings file. Unknown ones are refused, and values are never echoed."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, use_attribute_docstrings=True
    )


def one_of(choices: str) -> WrapValidator:
    """Replace a union's complaints, one for each of its members, with one sentence."""

    def validate(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"must be {choices}") from None

    return WrapValidator(validate)


def refuse_repeats(key: str, names: Iterable[str]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"`{key}` lists {repeated[0]!r} twice")


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _check_topic_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) or name in {".", ".."}:
        raise ValueError("becomes a Kafka name, so it may hold only letters, digits, '.', '_', '-'")
    return name


_NUMBER = BeforeValidator(_refuse_boolean)

Natural = Annotated[int, Field(ge=1), _NUMBER]
Whole = Annotated[int, Field(ge=0), _NUMBER]
Seed = Annotated[int, Field(ge=0, lt=2**32), _NUMBER]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), _NUMBER]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), _NUMBER]
Duration = Annotated[Positive, BeforeValidator(durations.seconds)]
DurationOrZero = Annotated[NonNegative, BeforeValidator(durations.seconds)]
FieldName = Annotated[str, Field(min_length=1, max_length=200)]
FieldNames = Annotated[
    tuple[FieldName, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    one_of("a field's name, or a list of them"),
]
TopicName = Annotated[str, AfterValidator(_check_topic_name)]
Label = Annotated[
    FieldName | bool | int | Annotated[float, Field(allow_inf_nan=False)],
    one_of("a string, a number, true or false"),
]
Auto = Literal["auto"]
