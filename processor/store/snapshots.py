"""A model's entry: a line of JSON, then a safetensors file of its arrays and its *shape*.

The shape is those settings that give the arrays their meaning, less any at its default. So workers
whose other settings differ, or that know of more settings, read one another's snapshots. Those
other settings stand in an entry of their own, which only the dashboard and `models` read.

All small models of a stream have the same safetensors header, and the data after it is the model's
flat state. So the library writes and checks a header once, and each snapshot is then one copy.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
import safetensors.numpy
from safetensors import SafetensorError

from processor.learning.blueprint import Blueprint, Memory
from processor.learning.model import Model, require_shape
from processor.settings import parse_settings
from processor.settings.stream import SHAPE_KEYS, StreamSettings
from processor.store import entries, format_1
from processor.store.entries import Entry

MODEL, SETTINGS = b"model", b"settings"
ANY_SETTINGS = '{"target":"(the label)"}'  # they suit any shape, even one with a feature `y`

Active = tuple[int, int] | None  # the source partition that last taught a model, and its clock


def encode(model: Model, active: Active) -> bytes:
    facts = {"active": active, "memory": dump_memory(model)}
    if model.blueprint.is_journaled:
        metadata = {"shape": describe(model.blueprint)["shape"]}
        return entries.pack(facts, safetensors.numpy.save(model.state, metadata))
    return entries.pack(facts, header(model.blueprint), model.state.data)


def decode(
    key: str | None, entry: Entry, blueprint: Blueprint | None = None, settings: str = ANY_SETTINGS
) -> tuple[Model, Active]:
    """Under the `blueprint`, which must have its shape, or else with these other `settings`."""
    end = 8 + int.from_bytes(entry.body[:8], "little")
    stored_header, data = bytes(entry.body[:end]), entry.body[end:]
    is_flat = blueprint and not blueprint.is_journaled and len(data) == blueprint.model_bytes
    if blueprint and is_flat and stored_header == header(blueprint):
        state = np.frombuffer(data).copy()
    else:
        metadata, places = _contents(stored_header, len(data), entry.format)
        stored = stored_blueprint(metadata["shape"], metadata.get("settings", settings))
        require_shape(stored, blueprint := blueprint or stored)
        arrays = {
            name: np.ndarray(shape, dtype, data, at) for name, (shape, dtype, at) in places.items()
        }
        state = blueprint.program.adopt(arrays)
    facts = format_1.model_facts(entry.facts) if entry.format == 1 else entry.facts
    model = checked_model(key, blueprint, state, facts["memory"])
    return model, facts["active"] and tuple(facts["active"])


@lru_cache(maxsize=64)
def header(blueprint: Blueprint) -> bytes:
    layout, metadata = blueprint.program.state, {"shape": describe(blueprint)["shape"]}
    return safetensors.numpy.save(layout.named(np.zeros(layout.size)), metadata)[: -8 * layout.size]


def describe(blueprint: Blueprint) -> dict[str, str]:
    """Its `shape` and its other `settings`, each as JSON."""
    dump = blueprint.settings.model_dump_json
    shape_keys = set(SHAPE_KEYS) - blueprint.settings.clock_only
    return {
        "shape": dump(include=shape_keys, exclude_defaults=True),
        "settings": dump(exclude=shape_keys, exclude_defaults=True),
    }


@lru_cache(maxsize=64)
def stored_blueprint(shape: str, settings: str) -> Blueprint:
    """Of the other `settings`, those that this version does not know are passed over."""
    known, table = StreamSettings.model_fields, orjson.loads(shape)
    for key in table.keys() - known:
        raise ValueError(f"it was learned with `{key}`, which needs a newer Driftline")
    table.setdefault("model", known["model"].default)  # or a clock's `time` would choose another
    table |= {key: value for key, value in orjson.loads(settings).items() if key in known}
    return Blueprint(
        parse_settings({"streams": {"stored": table}}, "its settings").stream("stored")
    )


def dump_memory(model: Model) -> dict[str, Any]:
    pairs = zip(model.blueprint.parts.features.items(), model.memory, strict=True)
    return {name: kind.dump_memory(own) for (name, kind), own in pairs if own is not None}


def checked_model(key: str | None, blueprint: Blueprint, state: Any, stored: Mapping) -> Model:
    arrays = state.values() if blueprint.is_journaled else [state]
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("it holds numbers that are not finite")
    memory: Memory = blueprint.empty_memory
    if blueprint.has_memory:
        memory = tuple(
            None if kind.empty_memory is None else kind.load_memory(stored[name])
            for name, kind in blueprint.parts.features.items()
        )
    return Model(key, blueprint, state, memory)


@lru_cache(maxsize=64)
def _contents(stored_header: bytes, data_bytes: int, its_format: int) -> tuple[Any, Any]:
    """A header's metadata, and the shape, type and offset of each array in the data after it."""
    try:
        blank = safetensors.numpy.load(stored_header + bytes(data_bytes))
    except SafetensorError as error:
        raise ValueError(f"its arrays are damaged ({error})") from None
    listed = orjson.loads(stored_header[8:])
    metadata = listed.pop("__metadata__")
    places = {
        name: (array["shape"], blank[name].dtype, array["data_offsets"][0])
        for name, array in listed.items()
    }
    if its_format == 1:
        return format_1.metadata(metadata), format_1.arrays(places)
    return metadata, places


@lru_cache(maxsize=64)
def settings_entry(blueprint: Blueprint) -> bytes:
    """For the dashboard and `models`. It has the shape too, which a waiting event does not tell."""
    shape, settings = describe(blueprint).values()
    return entries.pack({"shape": shape}, settings.encode())
