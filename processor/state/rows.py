"""A row and the forecast that it was served, as the state and repartition topics hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from processor.features.weights import WEIGHT
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Inputs
from processor.parts import OUTLOOK
from processor.store import format_2
from processor.tasks.choice import decisions


def dump_row(blueprint: Blueprint, inputs: Inputs, served: bytes | None) -> dict[str, Any]:
    """The facts of an entry whose body is `served`."""
    if blueprint.settings.actions and served:
        # Other settings may have no use for the forecast, and the pick must outlast it.
        forecast = blueprint.program.served.unflatten(np.frombuffer(served)).forecast
        inputs = decisions.with_pick(inputs, forecast)
    kinds = zip(blueprint.parts.features.items(), inputs, strict=True)
    values = {name: kind.dump(value) for (name, kind), value in kinds}
    return {"shape": blueprint.row_meaning, "inputs": values, **describe_forecasts(blueprint)}


def load_row(blueprint: Blueprint, facts: Mapping[str, Any]) -> Inputs:
    if facts["shape"] != blueprint.row_meaning:
        raise ValueError("it arrived when the stream had other features, classes or keys")
    values = {WEIGHT: None, OUTLOOK: None} | facts["inputs"]
    return tuple(kind.load(values[name]) for name, kind in blueprint.parts.features.items())


def dump_annotations(blueprint: Blueprint, annotations: Inputs) -> dict[str, Any]:
    """What a label says besides its value."""
    kinds = {name: kind for name, kind in blueprint.parts.features.items() if kind.is_annotation}
    values = {
        name: kinds[name].dump(value) for name, value in zip(kinds, annotations, strict=False)
    }
    return {"annotations": values} if values else {}


def load_annotations(blueprint: Blueprint, facts: Mapping[str, Any]) -> Inputs:
    if "annotations" not in facts:
        return ()
    values, kinds = {WEIGHT: None} | facts["annotations"], blueprint.parts.features.items()
    return tuple(kind.load(values[name]) for name, kind in kinds if kind.is_annotation)


def describe_forecasts(blueprint: Blueprint) -> dict[str, str]:
    """The fact by which `load_forecast` reads those in an entry's body."""
    return {"forecast": blueprint.forecasts.description}


def load_forecast(blueprint: Blueprint, facts: Mapping[str, Any], stored: Any) -> bytes | None:
    """None where there is none, or other settings served one of another kind."""
    if not len(stored):
        return None
    if "forecast" in facts:
        return blueprint.forecasts.read(facts["forecast"], stored)
    found = format_2.forecast(blueprint.forecasts.unpadded, stored)
    return blueprint.forecasts.read(*found) if found else None
