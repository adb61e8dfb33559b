"""One `[streams.NAME]` table: the engine's own keys, and those of every part in a table."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from processor import keys
from processor.codecs import CODECS
from processor.estimators import ESTIMATORS
from processor.features import FEATURES, UNCLAIMED
from processor.keys import SHAPE, FieldName, Natural, Positive
from processor.parts import Part, Parts
from processor.refusals import MAX_PARAMETERS, TOO_MANY_PARAMETERS, RefusalError
from processor.tasks import TASKS

_CHOICES: dict[str, Mapping[str, type[Part]]] = {
    "task": TASKS,
    "model": ESTIMATORS,
    "format": CODECS,
}


class _InputKeys(keys.Keys):
    task: Annotated[str, SHAPE]
    features: Annotated[
        Natural | Annotated[tuple[FieldName, ...], Field(min_length=1)],
        keys.one_of("a width of at least 1, or a list of field names"),
        SHAPE,
    ]
    target: FieldName = "y"
    model: Annotated[str, SHAPE] = "filter"
    format: str = "json"
    topic: keys.TopicName = ""
    partitions: Natural | None = None
    start: Literal["earliest", "latest"] = "earliest"
    report_every: Natural = 1

    @field_validator(*_CHOICES)
    @classmethod
    def _look_up(cls, name: str, about: Any) -> str:
        if name not in _CHOICES[about.field_name]:
            raise ValueError(f"must be {_either(_CHOICES[about.field_name])}")
        return name


class _RoutingKeys(keys.Keys):
    keyed: Annotated[bool, SHAPE] = False
    key_field: Annotated[FieldName | None, SHAPE] = None
    max_models: Natural | None = None
    idle_timeout: Positive | None = None

    @property
    def has_keys(self) -> bool:
        return self.keyed or self.key_field is not None


class _LateLabelKeys(keys.Keys):
    id_field: FieldName = "id"
    label_timeout: Positive | None = None
    default_label: keys.Label | None = None
    max_waiting: Natural | None = None


if TYPE_CHECKING:
    _PartKeys = Any
else:
    _groups = (part.Keys for table in (*_CHOICES.values(), FEATURES) for part in table.values())
    _PartKeys = type("_PartKeys", tuple(dict.fromkeys(g for g in _groups if g.model_fields)), {})


class StreamSettings(_PartKeys, _LateLabelKeys, _RoutingKeys, _InputKeys):
    """What a stream reads, what it learns and how. Each key of the table is an attribute."""

    @property
    def fields(self) -> tuple[str, ...]:
        """Every feature's name, in the order of the columns of `X`."""
        width = self.features
        listed = tuple(f"x{n}" for n in range(width)) if isinstance(width, int) else width
        return listed + tuple(name for name in self._kinds() if name not in listed)

    @property
    def numeric_fields(self) -> tuple[str, ...]:
        return tuple(name for name in self.fields if name not in self._kinds())

    @property
    def categorical_fields(self) -> tuple[str, ...]:
        return tuple(name for name in self.fields if name in self.categorical)

    def parts(self) -> Parts:
        kinds, fields = self._kinds(), defaultdict(list)
        for field in self.fields:
            fields[kinds.get(field, UNCLAIMED)].append(field)
        made = [(name, kind(self, fields[name])) for name, kind in FEATURES.items() if fields[name]]
        features = dict(sorted(made, key=lambda item: bool(item[1].levels)))  # amounts, then codes
        task = TASKS[self.task](self)
        estimator = ESTIMATORS[self.model](self, task, list(features.values()))
        return Parts(CODECS[self.format](self), features, task, estimator)

    def shape(self) -> dict[str, Any]:
        """The settings that a stored model must share with this stream, in a canonical form."""
        shape = {key: getattr(self, key) for key in SHAPE_KEYS}
        shape |= {"features": self.fields, "keyed": self.has_keys}
        codec, features, task, estimator = self.parts()
        for part in (codec, *features.values(), task, estimator):
            shape |= part.shape()
        return shape

    def _kinds(self) -> dict[str, str]:
        return {field: name for name, kind in FEATURES.items() for field in kind.claims(self)}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.features, int) and self.features > MAX_PARAMETERS:
            raise ValueError(TOO_MANY_PARAMETERS)
        self._refuse_keys_of_other_parts()
        fields, task = self.fields, self.parts().task
        keys.refuse_repeats("features", fields)
        if self.target in fields:
            raise ValueError(f"the target {self.target!r} cannot also be one of the `features`")
        if self.target == self.key_field:
            raise ValueError(f"the target {self.target!r} cannot also be the `key_field`")
        if self.label_timeout and self.id_field in (*fields, self.target):
            raise ValueError(f"the `id_field` {self.id_field!r} cannot be a feature or the target")
        if self.default_label is not None:
            if self.label_timeout is None:
                raise ValueError("`default_label` needs `label_timeout`")
            try:
                task.labels([self.default_label])
            except RefusalError as refusal:
                raise ValueError(f"`default_label` cannot be learned from: {refusal}") from None
        return self

    def _refuse_keys_of_other_parts(self) -> None:
        given = self.model_dump(exclude_defaults=True)
        for choice, table in _CHOICES.items():
            for key in given:
                owners = [name for name, part in table.items() if key in part.Keys.model_fields]
                if owners and getattr(self, choice) not in owners:
                    raise ValueError(f"`{key}` needs {choice} = {_either(owners)}")


SHAPE_KEYS = [key for key, field in StreamSettings.model_fields.items() if SHAPE in field.metadata]


def _either(names: Any) -> str:
    return " or ".join(f'"{name}"' for name in names)
