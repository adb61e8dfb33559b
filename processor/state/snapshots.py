"""A model's entry: a line of JSON, then a safetensors file of its arrays and its settings.

All models of a stream have the same safetensors header, and the data after it is the model's flat
state. So the library writes and checks a header once, and each snapshot is then one copy.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
import safetensors.numpy
from jaxtyping import Float
from safetensors import SafetensorError

from processor.learning.blueprint import Blueprint
from processor.learning.model import Model
from processor.learning.vocabulary import Vocabulary
from processor.settings import StreamSettings
from processor.state import entries


def encode(
    blueprint: Blueprint,
    state: Float[np.ndarray, " state"],
    vocabulary: Vocabulary,
    active: tuple[int, int] | None,
) -> bytes:
    """`active` is the source partition that last taught the model, and its clock at the time."""
    facts = {"active": active, "categories": vocabulary.known()}
    return entries.pack(facts, header(blueprint), state.data)


def decode(name: bytes, entry: bytes) -> tuple[Model, tuple[int, int] | None]:
    facts, body = entries.unpack(entry)
    end = 8 + int.from_bytes(body[:8], "little")
    blueprint = _blueprint_of(bytes(body[:end]), len(body) - end)
    model = checked_model(
        entries.model_key(name), blueprint, np.frombuffer(body[end:]), facts["categories"]
    )
    return model, facts["active"] and tuple(facts["active"])


@lru_cache(maxsize=64)
def header(blueprint: Blueprint) -> bytes:
    layout = blueprint.program.state
    metadata = {"settings": blueprint.settings.model_dump_json()}
    return safetensors.numpy.save(layout.named(np.zeros(layout.size)), metadata)[: -8 * layout.size]


def stored_blueprint(settings: str, shapes: Mapping[str, tuple[int, ...]]) -> Blueprint:
    blueprint = Blueprint(StreamSettings.model_validate_json(settings))
    if dict(shapes) != blueprint.program.state.shapes:
        raise ValueError("its arrays do not match its settings")
    return blueprint


def checked_model(
    key: str | None, blueprint: Blueprint, state: Float[np.ndarray, " state"], categories: Any
) -> Model:
    if not np.isfinite(state).all():
        raise ValueError("it holds numbers that are not finite")
    sizes = blueprint.category_sizes
    if any(len(known) > size for known, size in zip(categories, sizes, strict=True)):
        raise ValueError("it has more categories than its settings allow")
    vocabulary = Vocabulary(sizes, categories) if sizes else blueprint.empty_vocabulary
    return Model(key, blueprint, state, vocabulary)


@lru_cache(maxsize=64)
def _blueprint_of(stored_header: bytes, data_bytes: int) -> Blueprint:
    # Numbering the data shows whether the arrays lie in the order of the flat state.
    positions = np.arange(data_bytes // 8, dtype=float)
    try:
        arrays = safetensors.numpy.load(stored_header + positions.tobytes())
    except SafetensorError as error:
        raise ValueError(f"its arrays are damaged ({error})") from None
    settings = orjson.loads(stored_header[8:])["__metadata__"]["settings"]
    blueprint = stored_blueprint(settings, {name: array.shape for name, array in arrays.items()})
    expected = blueprint.program.state.named(positions)
    if not all(np.array_equal(arrays[name], expected[name]) for name in arrays):
        raise ValueError("its arrays are not in the order of their names")
    return blueprint
