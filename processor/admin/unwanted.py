"""Which rows `models unlearn` is to take back."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from processor.engine.digests import MOST_VALUES, digest
from processor.engine.hand_overs import HandOver
from processor.learning.blueprint import Blueprint
from processor.messages import paths
from processor.refusals import RefusalError
from producers.errors import DriftlineError

GONE: Any = object()
"""The message of a record that counts as never having come."""

KAFKA_KEY = "key"


@dataclass(frozen=True)
class Unwanted:
    """It is stored, so that no later replay brings those rows back. So a value is only a digest."""

    start: int | None = None  # in milliseconds, as `end`, which is excluded
    end: int | None = None
    field: str | None = None
    digest: str | None = None
    as_feature: str | None = None  # the digest of what a model makes of the value, if anything

    @classmethod
    def of(
        cls, blueprint: Blueprint, start: int | None, end: int | None, where: tuple[str, str] | None
    ) -> Self:
        if where is None:
            return cls(start, end)
        field, value = where
        for name in blueprint.settings.fields:
            field = name if paths.folded(name) == paths.folded(field) else field
        as_feature = None
        if place := _place(blueprint, field):
            kind = list(blueprint.parts.features.values())[place[0]]
            read = kind.read([[value if name == field else None for name in kind.fields]])
            as_feature = digest(kind.watched(read)[0, place[1]].item())
        return cls(start, end, field, digest(value), as_feature)

    @property
    def times(self) -> tuple[float, float]:
        start = -math.inf if self.start is None else self.start
        return start, math.inf if self.end is None else self.end

    def taken_from(self, message: Any, key: str | None, time: int, blueprint: Blueprint) -> Any:
        """What is left: the very same message, one with fewer rows, or `GONE`."""
        start, end = self.times
        if not start <= time < end:
            return message
        if self.field is None or self._names_the_model(key, blueprint):
            return GONE
        if type(message) is HandOver:
            return GONE if self._was_served(message, self.field, blueprint) else message
        if type(message) is list:
            kept = [event for event in message if not self._is_in(event, self.field)]
            return message if len(kept) == len(message) else kept or GONE
        if type(message) is dict and type(message.get("X")) is list:
            return self._from_batch(message, self.field, blueprint.settings.fields)
        return GONE if self._is_in(message, self.field) else message

    def may_touch(self, key: str | None, blueprint: Blueprint) -> bool:
        """Whether the model of this key can have had any of the rows."""
        return not self._is_the_key(blueprint) or self._is(key)

    def _names_the_model(self, key: str | None, blueprint: Blueprint) -> bool:
        return self._is_the_key(blueprint) and self._is(key)

    def _is_the_key(self, blueprint: Blueprint) -> bool:
        settings = blueprint.settings
        if settings.uses_kafka_key:
            return self.field == KAFKA_KEY and KAFKA_KEY not in settings.fields
        return settings.key_fields == (self.field,)

    def _is(self, raw: Any) -> bool:
        return isinstance(raw, str | int | float) and digest(raw) == self.digest

    def _is_in(self, event: Any, field: str) -> bool:
        return self._is(_find(event, field))

    def _from_batch(self, batch: dict[str, Any], field: str, fields: tuple[str, ...]) -> Any:
        rows, column = batch["X"], _find(batch, field)
        if field in fields and all(type(row) is list and len(row) == len(fields) for row in rows):
            column = [row[fields.index(field)] for row in rows]
        if type(column) is not list or len(column) != len(rows):
            return GONE if self._is(column) else batch
        kept = [at for at, raw in enumerate(column) if not self._is(raw)]
        if len(kept) in (0, len(rows)):
            return batch if kept else GONE
        by_row = (name for name, v in batch.items() if type(v) is list and len(v) == len(rows))
        return batch | {name: [batch[name][at] for at in kept] for name in by_row}

    def _was_served(self, event: HandOver, field: str, blueprint: Blueprint) -> bool:
        if event.digests is not None:
            return _find(event.digests, field) == self.digest
        if field == blueprint.settings.id_field:
            return any(map(self._is, event.row.ids or ()))
        if place := _place(blueprint, field):
            kind, row = list(blueprint.parts.features.values())[place[0]], event.row.inputs[0]
            watched = kind.watched([row[place[0]]] if row else [])[:, place[1]]
            return self.as_feature in {*map(digest, watched[~np.isnan(watched)].tolist())}
        if self._is_the_key(blueprint):
            return False
        raise DriftlineError(
            f"there is no telling whether an event that `driftline serve` answered had this "
            f"{field!r}: of one with over {MOST_VALUES} values, or from before format 3, only the "
            "key, id, numbers and categories are known. Nothing was changed"
        )


def _place(blueprint: Blueprint, field: str) -> tuple[int, int] | None:
    """The kind and the column in which a parsed row still shows this field alone."""
    for at, (name, kind) in enumerate(blueprint.parts.features.items()):
        if field in kind.watched_fields and kind.watched_as != "gaps" and name != "text":
            return at, kind.watched_fields.index(field)
    return None


def _find(event: Any, field: str) -> Any:
    try:
        return paths.find(event, field)
    except RefusalError:  # Two spellings of it, neither of which is the one that was given.
        return None
