"""What a Protobuf field arrives as when its producer has not set it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, final

from google.protobuf.message_factory import GetMessageClass

from processor.codecs.protobuf import files
from processor.codecs.protobuf.reading import default_of, is_map, split_indexes
from processor.codecs.registered import Route, named
from processor.codecs.schemas import Schema


@final
class ProtobufDefaults:
    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        self._file, self._pool = files.load(schema)
        self._routes = routes
        self._plan = lru_cache(256)(self._make_plan)

    def find(self, body: bytes) -> dict[Route, Any]:
        indexes, body = split_indexes(body)
        root, defaults, declared = self._plan(indexes)
        if not declared:
            return defaults
        message = GetMessageClass(root).FromString(body)
        return defaults | {r: None for r, fields in declared if not _is_set(message, fields)}

    def _make_plan(self, indexes: tuple[int, ...]) -> tuple[Any, dict[Route, Any], list[Any]]:
        """A field of proto2 may have a default and still tell whether it was set."""
        root = files.message_type(self._file, self._pool, indexes)
        defaults, declared = {}, []
        for route in self._routes:
            fields = _fields_along(root, route)
            if not fields or (last := fields[-1]).is_repeated or last.message_type:
                continue
            if last.has_presence and not any(field.is_repeated for field in fields):
                declared += [(route, fields)] * last.has_default_value
            elif last.has_default_value or not (last.has_presence or _is_wrapped(fields)):
                defaults[route] = default_of(last)
        return root, defaults, declared


def _fields_along(kind: Any, route: Route) -> list[Any]:
    """Empty where the route leads to no field. An entry of a map is there or not, so it is none."""
    fields, steps = [], iter(route)
    for step in steps:
        if (field := kind and named(kind.fields_by_name, step)) is None:
            return []
        fields.append(field)
        kind = field.message_type
        if is_map(field):
            next(steps, None)
            kind = kind.fields_by_name["value"].message_type
    return fields


def _is_wrapped(fields: list[Any]) -> bool:
    """A message that holds nothing else is sent only for the sake of that field."""
    return len(fields) > 1 and len(fields[-1].containing_type.fields) == 1


def _is_set(message: Any, fields: list[Any]) -> bool:
    for field in fields[:-1]:
        message = getattr(message, field.name)
    return message.HasField(fields[-1].name)
