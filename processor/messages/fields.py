"""Bringing a message's fields to the names that the settings use.

After this step a message is flat, as far as the stream is concerned: each path and each other
spelling stands under its name in the settings, and what `missing` lists is null.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, final

from processor.messages import paths
from processor.refusals import MAX_ROWS
from processor.settings import StreamSettings
from producers import values

ABSENT: Any = object()

_MOST_SPELLINGS = 2**16


@final
class Fields:
    """Finds these `names`. In the `measured` ones, a value among `missing` becomes null."""

    def __init__(
        self, names: Iterable[str], measured: Iterable[str] = (), missing: Iterable[Any] = ()
    ) -> None:
        self._names = dict.fromkeys(names)
        self._paths = [name for name in self._names if paths.steps(name) != (name,)]
        self._by_fold = defaultdict(list)
        for name in self._names:
            self._by_fold[paths.folded(name)].append(name)
        # Fields that stand for no other name. A message that has only those needs no search.
        self._plain = set(self._names)
        self._words = {values.spelling(mark).strip().casefold() for mark in missing}
        self._numbers = {number for word in self._words if (number := _number(word)) is not None}
        self._measured = set(measured) if self._words else set()

    def flatten(self, message: Any) -> Any:
        """An event, or an array of them, changed in place. The parser refuses anything else."""
        if type(message) is not dict:
            for event in message[:MAX_ROWS] if type(message) is list else ():
                if type(event) is dict:
                    self.flatten(event)
            return message
        if not self._plain.issuperset(message):
            self._respell(message)
        known: paths.Spellings = {}
        for path in self._paths:
            if (value := paths.find(message, path, ABSENT, known)) is not ABSENT:
                message[path] = value
        if self._measured:
            self._blank(message)
        return message

    def count_in(self, event: dict[str, Any]) -> int:
        """How many of the names an object has, for advice."""
        return len(self._firsts.intersection(map(paths.folded, event)))

    @cached_property
    def _firsts(self) -> set[str]:
        return {paths.folded(str(paths.steps(name)[0])) for name in self._names}

    def _respell(self, event: dict[str, Any]) -> None:
        others = defaultdict(list)
        for field in event.keys() - self._plain:
            names = self._by_fold.get(paths.folded(field), ())
            if not names and len(self._plain) < _MOST_SPELLINGS and len(field) <= 200:
                self._plain.add(field)
            # A batch's `X` is not the feature `x`, and MongoDB's `_id` object is not the `id`.
            for name in () if isinstance(event[field], list | dict) else names:
                if name not in event:
                    others[name].append(field)
        for name, fields in others.items():
            if len(fields) > 1:
                raise paths.ambiguity(name, sorted(fields))
            event[name] = event[fields[0]]

    def _blank(self, event: dict[str, Any]) -> None:
        if type(rows := event.get("X")) is list:
            event["X"] = [list(map(self._value, r)) if type(r) is list else r for r in rows]
        for name in self._measured.intersection(event):
            if type(value := event[name]) is list:  # a batch's labels
                event[name] = list(map(self._value, value))
            elif value is not None:
                event[name] = self._value(value)

    def _value(self, raw: Any) -> Any:
        if type(raw) in (int, float):
            return None if raw in self._numbers else raw
        if not isinstance(raw, str | bool):
            return raw
        word = values.spelling(raw).strip().casefold()
        is_mark = word in self._words or (self._numbers and _number(word) in self._numbers)
        return None if is_mark else raw


def fields_of_events(settings: StreamSettings) -> Fields:
    roles = [settings.id_field, *settings.key_fields, *filter(None, [settings.time])]
    roles += settings.annotation_fields
    names = [*settings.fields, settings.target]
    # A batch has its labels under "y".
    measured = {*names, "y"} - {settings.id_field, *settings.key_fields}
    return Fields([*names, *roles], measured, settings.missing)


def _number(word: str) -> float | None:
    with suppress(ValueError):
        return None if word in values.BOOLEANS else values.number(word)
    return None
