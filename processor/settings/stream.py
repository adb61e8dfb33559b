"""One `[streams.NAME]` table: the engine's own keys, and those of every part in a table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from processor import keys
from processor.codecs import CODECS
from processor.codecs.keys import KEY_FORMATS
from processor.estimators import ESTIMATORS
from processor.features import FEATURES, UNCLAIMED
from processor.features.times import Moments
from processor.features.weights import WEIGHT, Weights
from processor.keys import SHAPE, Duration, DurationOrZero, FieldName, Natural
from processor.parts import Part, Parts
from processor.refusals import MAX_PARAMETERS, TOO_MANY_PARAMETERS, RefusalError
from processor.tasks import TASKS

_CHOICES: dict[str, Mapping[str, type[Part]]] = {
    "task": TASKS,
    "model": ESTIMATORS,
    "format": CODECS,
}

_TIME_KEYS = {"time", "time_unit", "timezone"}
_NEEDS = {
    "default_label": "label_timeout",
    "early_label_timeout": "label_timeout",
    "label_topic": "label_timeout",
    "label_root": "label_topic",
    "label_id_field": "label_topic",
    "label_format": "label_topic",
    "label_time": "label_topic",
    "max_seen_ids": "deduplicate",
    "clock": "time",
    "period": "time",
    "aggregate": "period",
    "gaps": "period",
    "horizon": "period",
    "checkpoints": "checkpoint_every",
}


class InputKeys(keys.Keys):
    task: Annotated[str, SHAPE]
    """What to predict: a number (`"regression"`), a `"count"` of 0 or more, one of two classes
    (`"binary"`), one of several (`"multiclass"`), or the best action (`"choice"`)."""
    features: Annotated[
        Natural | tuple[FieldName, ...],
        keys.one_of("a width of at least 1, or a list of field names"),
        SHAPE,
    ] = ()
    """The fields to learn from. A number such as 2 stands for `["x0", "x1"]`. Fields named in
    `categorical`, `entities`, `series`, `time` or `text` need not be listed."""
    target: FieldName = "y"
    """The field that holds the label."""
    weight_field: FieldName | None = None
    """The field that says how much a row counts beside the others."""
    model: Annotated[str, SHAPE] = "filter"
    """`"filter"` is a linear model or a small network. `"auto"` also learns from ids, times and
    text, and is the default once `time`, `text`, `series` or `entities` is set."""
    format: str = "json"
    """`"json"` or, with a schema registry, `"avro"`, `"protobuf"` or `"json_schema"`."""
    root: FieldName | None = None
    """The path of the event inside an envelope, such as `"payload.after"`."""
    missing: tuple[keys.Label | Literal[""], ...] = ()
    """Values that mean "no value" in a feature or a label, such as `[-200, "n/a"]`. Text matches in
    any case."""
    topic: keys.TopicName = ""
    """The input topic, by default the stream's name. Several streams may read one."""
    partitions: Natural | None = None
    """How many partitions the input topic gets, if Driftline has to create it."""
    start: Literal["earliest", "latest"] = "earliest"
    """Where a new stream begins in its topic: `"earliest"` or `"latest"`."""
    report_every: Natural = 1
    """Write a report only for every Nth labelled message of each model."""
    explain: keys.Whole = 0
    """How many reasons to give with each prediction."""

    @field_validator(*_CHOICES)
    @classmethod
    def _look_up(cls, name: str, about: Any) -> str:
        if name not in _CHOICES[about.field_name]:
            raise ValueError(f"must be {_either(_CHOICES[about.field_name])}")
        return name


class RoutingKeys(keys.Keys):
    keyed: Annotated[bool, SHAPE] = False
    """Learn one model for each Kafka key."""
    key_field: Annotated[
        FieldName | Annotated[tuple[FieldName, ...], Field(min_length=1)] | None,
        keys.one_of("a field's name, or a list of them"),
        SHAPE,
    ] = None
    """Learn one model for each value of this field. A list such as `["store", "product"]` gives
    keys such as `17/milk`, in which a value's own `/` or `%` is written `%2F` or `%25`."""
    key_format: str = "string"
    """How Kafka keys are encoded: `"string"`, Java's `"long"` or `"int"`, or a registry's format,
    in which a flat record reads as `north/200`."""
    max_models: Natural | None = None
    """The most models to keep. Each partition has an equal share, so leave some slack. Past it, a
    new key's labels are refused. Under `auto`, this many also stay in memory."""
    idle_timeout: Duration | None = None
    """Forget a model that has had no label for this long."""

    @property
    def has_keys(self) -> bool:
        return self.keyed or self.key_field is not None

    @property
    def key_fields(self) -> tuple[str, ...]:
        return (self.key_field,) if isinstance(self.key_field, str) else self.key_field or ()

    @property
    def uses_kafka_key(self) -> bool:
        return self.keyed and not self.key_field

    @field_validator("key_format")
    @classmethod
    def _look_up_key_format(cls, name: str) -> str:
        if name not in KEY_FORMATS:
            raise ValueError(f"must be {_either(KEY_FORMATS)}")
        return name

    @field_validator("key_field")
    @classmethod
    def _one_name_is_no_list(cls, names: Any) -> Any:
        return names[0] if isinstance(names, tuple) and len(names) == 1 else names


class LateLabelKeys(keys.Keys):
    id_field: FieldName = "id"
    """The field by which a label finds its event."""
    label_timeout: Duration | None = None
    """How long an event waits for its label. Setting it turns late labels on."""
    default_label: keys.Label | None = None
    """The label to learn when that time runs out. Without it, the event is dropped."""
    learn_after: DurationOrZero = 0
    """Learn nothing from a waiting event until it is this old, which suits labels that are often
    corrected at first. A label that comes sooner is held, and so is its report. At most
    `label_timeout`."""
    max_waiting: Natural | None = None
    """The most events that may wait, shared equally among the partitions of a keyed stream. Past
    it, a new event is answered but never learned, and the worker warns."""
    early_label_timeout: DurationOrZero | None = None
    """How long a label waits for an event that has not come yet. The default is `label_timeout`
    wherever a label could overtake its event, and otherwise 0."""
    deduplicate: Duration | None = None
    """For this long, silently drop a labelled row whose id has been learned already."""
    max_seen_ids: Natural | None = None
    """The most ids that `deduplicate` remembers. The oldest are forgotten first."""

    label_topic: keys.TopicName | None = None
    """The topic of the labels, if they have their own."""
    label_root: Annotated[str, Field(max_length=200)] | None = None
    """The `root` for that topic, if it differs. `""` means no envelope."""
    label_id_field: FieldName | None = None
    """The `id_field` for that topic, if it differs."""
    label_format: str | None = None
    """The `format` for that topic, if it differs."""
    label_time: FieldName | None = None
    """Under `clock = "event"`, that topic's field for when a label became known. The default is the
    events' `time` field."""

    @property
    def labels_wait(self) -> float:
        """The `early_label_timeout` in force, where a topic has all its records in one order."""
        return self.early_wait(can_overtake=bool(self.label_topic))

    def early_wait(self, can_overtake: bool) -> float:
        """How long a label waits for its event, by whether it could be read before it."""
        default = self.label_timeout if can_overtake else 0
        return (default if self.early_label_timeout is None else self.early_label_timeout) or 0

    def reader_of(self, topic: str, partition: int) -> int:
        """The state partition that has the offset. The first reads all of a label topic."""
        return 0 if topic == self.label_topic else partition

    def source_of(self, partition: int) -> int:
        """The clock that an input partition moves. Two topics can only share one."""
        return 0 if self.label_topic else partition


class TimeKeys(keys.Keys):
    clock: Literal["record", "event"] = "record"
    """What timeouts and order go by: Kafka's timestamps (`"record"`) or the `time` field
    (`"event"`)."""
    max_clock_jump: Duration | None = None
    """A silence longer than this ends every wait. The default is a day, or twice the longest
    timeout if that is more."""
    one_worker: bool | None = None
    """Whether one worker reads all partitions, which keeps them in order. It is true by default for
    a stream without keys, or with a `label_topic`."""
    checkpoint_every: Duration | None = None
    """How often to mark a point from which `models unlearn` can start again."""
    checkpoints: Natural = 7
    """How many such points to keep."""


if TYPE_CHECKING:
    _PartKeys = Any
else:
    _groups = (part.Keys for table in (*_CHOICES.values(), FEATURES) for part in table.values())
    _PartKeys = type("_PartKeys", tuple(dict.fromkeys(g for g in _groups if g.model_fields)), {})


class StreamSettings(_PartKeys, TimeKeys, LateLabelKeys, RoutingKeys, InputKeys):
    """What a stream reads, what it learns and how. Each key of the table is an attribute."""

    @property
    def fields(self) -> tuple[str, ...]:
        """Every feature's name, in the order of the columns of `X`."""
        width = self.features
        listed = tuple(f"x{n}" for n in range(width)) if isinstance(width, int) else width
        claimed = dict.fromkeys(name for names in self._claims().values() for name in names)
        return listed + tuple(name for name in claimed if name not in listed)

    @property
    def annotation_fields(self) -> tuple[str, ...]:
        """Those that tell of a label, and are no features."""
        kinds = self.parts().features.values()
        return tuple(name for kind in kinds if kind.is_annotation for name in kind.fields)

    def fields_of(self, kind: str) -> list[str]:
        """Those that a kind of feature reads."""
        claims = self._claims()
        if kind == UNCLAIMED:
            return [f for f in self.fields if not any(f in names for names in claims.values())]
        return [field for field in self.fields if field in claims.get(kind, ())]

    def is_change_log(self, topic: str) -> bool:
        """Whether its records are the states of a table's rows, each of which may come again."""
        is_own = topic == self.label_topic and self.label_root is not None
        return ((self.label_root if is_own else self.root) or "").split(".")[-1] == "after"

    @property
    def has_changing_rows(self) -> bool:
        return any(map(self.is_change_log, self.topics))

    @property
    def topics(self) -> tuple[str, ...]:
        return (self.topic, self.label_topic) if self.label_topic else (self.topic,)

    @property
    def has_one_worker(self) -> bool:
        by_default = bool(self.label_topic) or not self.has_keys
        return by_default if self.one_worker is None else self.one_worker

    @property
    def longest_timeout(self) -> float:
        waits = (self.label_timeout, self.labels_wait, self.idle_timeout, self.deduplicate)
        return max(each or 0 for each in waits)

    @property
    def longest_jump(self) -> float:
        """The `max_clock_jump` in force."""
        return self.max_clock_jump or max(86_400, 2 * self.longest_timeout)

    @property
    def clock_only(self) -> set[str]:
        """The keys that serve the clock alone, where the model takes no time."""
        is_for_clock = self.clock == "event" and FEATURES["time"].model != self.model
        return _TIME_KEYS if is_for_clock else set()

    def parts(self) -> Parts:
        claims = {name: self.fields_of(name) for name in FEATURES}
        made = [(name, FEATURES[name](self, fields)) for name, fields in claims.items() if fields]
        features = dict(sorted(made, key=lambda item: bool(item[1].levels)))  # amounts, then codes
        task = TASKS[self.task](self)
        estimator = task.around(ESTIMATORS[self.model](self, task, features))
        weights = {WEIGHT: Weights(self, [self.weight_field])} if self.weight_field else {}
        return Parts({**features, **weights, **task.annotations}, task, estimator)

    def shape(self) -> dict[str, Any]:
        """The settings that a stored model must share with this stream, in a canonical form."""
        shape = {key: getattr(self, key) for key in SHAPE_KEYS}
        shape |= {"features": self.fields, "keyed": self.has_keys}
        features, task, estimator = self.parts()
        for part in (*features.values(), task, estimator):
            shape |= part.shape()
        return shape | dict.fromkeys(self.clock_only & shape.keys())

    def _claims(self) -> dict[str, dict[str, None]]:
        """The fields of each kind that this stream's estimator takes. One may be of several."""
        kinds = {name: kind for name, kind in FEATURES.items() if kind.model in (None, self.model)}
        return {name: dict.fromkeys(kind.claims(self)) for name, kind in kinds.items()}

    @model_validator(mode="before")
    @classmethod
    def _choose_a_model_that_takes_the_features(cls, table: Any) -> Any:
        if isinstance(table, dict) and "model" not in table:
            for key, value in table.items():
                if value and len(models := _models_for(key)) == 1 and None not in models:
                    return table | {"model": models[0]}
        return table

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.features, int) and self.features > MAX_PARAMETERS:
            raise ValueError(TOO_MANY_PARAMETERS)
        self._refuse_keys_of_other_parts()
        self._check_topics_and_clock()
        if not self.fields:
            raise ValueError("`features` is missing: list the fields to learn from")
        fields, task = self.fields, self.parts().task
        keys.refuse_repeats("features", fields)
        if self.target in fields:
            raise ValueError(f"the target {self.target!r} cannot also be one of the `features`")
        if self.target in self.key_fields:
            raise ValueError(f"the target {self.target!r} cannot also be the `key_field`")
        if self.label_timeout and self.id_field in (*fields, self.target):
            raise ValueError(f"the `id_field` {self.id_field!r} cannot be a feature or the target")
        others = (*fields, self.target, self.id_field, *self.key_fields, *self.annotation_fields)
        if others.count(self.weight_field) > 1:
            raise ValueError(f"the `weight_field` {self.weight_field!r} can have no other part")
        if self.learn_after > (self.label_timeout or 0):
            raise ValueError("`learn_after` needs a `label_timeout` that is at least as long")
        if self.default_label is not None:
            try:
                task.labels([self.default_label])
            except RefusalError as refusal:
                raise ValueError(f"`default_label` cannot be learned from: {refusal}") from None
        return self

    def _check_topics_and_clock(self) -> None:
        given = self.model_dump(exclude_defaults=True)
        for key, needed in _NEEDS.items():
            if key in given and needed not in given:
                raise ValueError(f"`{key}` needs `{needed}`")
        keys.refuse_repeats("key_field", self.key_fields)
        if self.label_format not in (None, *CODECS):
            raise ValueError(f"`label_format` must be {_either(CODECS)}")
        if self.label_topic and not self.has_one_worker:
            raise ValueError("`label_topic` needs `one_worker`, so that a label finds its event")
        if self.label_time and self.clock != "event":
            raise ValueError('`label_time` needs clock = "event"')
        if self.longest_jump < self.longest_timeout:
            raise ValueError("`max_clock_jump` must be at least as long as every timeout")
        if self.clock_only:
            Moments(self, self.time)

    def _refuse_keys_of_other_parts(self) -> None:
        given = self.model_dump(exclude_defaults=True, exclude=self.clock_only)
        for choice, table in _CHOICES.items():
            for key in given:
                owners = [name for name, part in table.items() if key in part.Keys.model_fields]
                if owners and getattr(self, choice) not in owners:
                    raise ValueError(f"`{key}` needs {choice} = {_either(owners)}")
        for key in given:
            if (models := _models_for(key)) and not {None, self.model} & set(models):
                raise ValueError(f"`{key}` needs model = {_either(models)}")
        if self.period and self.task not in ("regression", "count"):
            raise ValueError('`period` needs task = "regression" or "count"')
        claims = self._claims()
        for name, kind in FEATURES.items():
            for key in given.keys() & kind.Keys.model_fields.keys():
                if name in claims and not claims[name] and key not in _NEEDS:
                    raise ValueError(f"`{key}` needs `{next(iter(kind.Keys.model_fields))}`")


SHAPE_KEYS = [key for key, field in StreamSettings.model_fields.items() if SHAPE in field.metadata]


def _models_for(key: str) -> list[str | None]:
    """The estimators of the kinds of feature that have this key."""
    return [kind.model for kind in FEATURES.values() if key in kind.Keys.model_fields]


def _either(names: Any) -> str:
    return " or ".join(f'"{name}"' for name in names)
