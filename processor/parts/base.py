"""What all parts share, and the pieces of messages that they describe."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from processor import keys

ArrayNames = dict[str, str]
Identifier = int | float | str | bool
Share = Annotated[float, Field(ge=0, le=1)]
RowsSeen = Annotated[
    int | None, Field(description="How many labels its model, or series, has had or presumed.")
]
LogLoss = Annotated[
    float | None,
    Field(title="log loss (nats a row)", description="The negative log-likelihood, or log loss."),
]


class Document(BaseModel):
    """An object in a message. Its fields' docstrings go into the JSON Schema."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class FieldEffect(Document):
    feature: str
    value: Identifier | None
    """What you sent, cut at 200 characters. Null if it was missing."""
    effect: float


class Explanation(Document):
    """Its numbers add up to the `mean`, to the `expected` reward of the `action`, or to log-odds.

    Those are of the positive class or, among more classes, of the `label`.
    """

    base: float
    """The forecast for a usual row."""
    effects: list[FieldEffect]
    """The fields that moved it most, in order."""
    other: float
    """The rest, with any error of the method."""


class Part:
    Keys: ClassVar[type[keys.Keys]] = keys.Keys

    def shape(self) -> dict[str, Any]:
        """One spelling for those of its `SHAPE` keys that can say the same in several ways."""
        return {}


def under(path: str, names: ArrayNames) -> ArrayNames:
    """The same stored names, for arrays that lie further down a pytree."""
    return {name: f"{path}.{inner}" for name, inner in names.items()}


def scaler_arrays(name: str, path: str) -> ArrayNames:
    """The stored names of the arrays of the `Scaler` at `path`."""
    return {
        f"{name}.seen": f"{path}.seen",
        f"{name}.mean": f"{path}.mean",
        f"{name}.variance": f"{path}.variance",
        f"{name}.aside": f"{path}.most_extreme",
        f"{name}.strayed": f"{path}.was_outlier",
        f"{name}.extent": f"{path}.extent",
    }
