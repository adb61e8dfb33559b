"""The keys of the settings file, in the groups in which the code declares them."""

import json
from collections.abc import Iterable, Mapping
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from processor.codecs import CODECS
from processor.estimators import ESTIMATORS
from processor.features import FEATURES
from processor.keys import SHAPE
from processor.parts import Part
from processor.settings import Settings, stream
from processor.settings.application import HttpSettings, RegistrySettings
from processor.tasks import TASKS
from producers import Connection

_TABLES = {"kafka", "http", "schema_registry", "streams"}


def lists() -> dict[str, str]:
    groups: dict[str, list[type[BaseModel]]] = {
        "application": [Settings],
        "kafka": [Connection],
        "http": [HttpSettings],
        "registry": [RegistrySettings],
        "data": [stream.InputKeys, *_keys_of(CODECS)],
        "features": _keys_of(FEATURES),
        "tasks": _keys_of(TASKS),
        "estimators": _keys_of(ESTIMATORS),
        "routing": [stream.RoutingKeys],
        "late labels": [stream.LateLabelKeys],
        "time": [stream.TimeKeys],
    }
    return {f"{name} keys": _list(models) for name, models in groups.items()}


def _keys_of(table: Mapping[str, type[Part]]) -> list[type[BaseModel]]:
    return [part.Keys for part in table.values()]


def _list(models: Iterable[type[BaseModel]]) -> str:
    fields = {key: field for model in models for key, field in model.model_fields.items()}
    return "\n".join(_entry(key, field) for key, field in fields.items() if key not in _TABLES)


def _entry(key: str, field: FieldInfo) -> str:
    if not (text := field.description):
        raise ValueError(f"the setting `{key}` needs a docstring, which is its entry in the manual")
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    if not all(choice in text for choice in choices):
        text += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    shape = " ◆" * (SHAPE in field.metadata)
    return f"- **`{key}`**{shape}{_default(field)}: {' '.join(text.split())}"


def _default(field: FieldInfo) -> str:
    value = field.get_default(call_default_factory=True)
    if field.is_required():
        return " (required)"
    if value in (None, (), {}, ""):
        return ""
    return f" (`{value:g}`)" if isinstance(value, float) else f" (`{json.dumps(value)}`)"
