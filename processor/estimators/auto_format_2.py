"""The way from format 2's `auto` model to today's. Format 2 is frozen, and so is its make here.

That model had no spare columns and no search for crosses, so it is brought over as if its fields
had changed. Its forecasts stay as they were.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from filters.auto import AutoState
from filters.auto.model import RowModel
from filters.auto.reshaping import Layout, Reshaping
from processor.estimators.auto_arrays import STATE, TABLES

_NAMES = {path: name for name, path in STATE.items()}
_MEANS = ("effect_sizes.mean", "effect_sizes.square", "effect_sizes.doubt")

Arrays = dict[str, Any]


def upgraded(arrays: Arrays, layout: Layout) -> Arrays:
    tables = {name: array for name, array in arrays.items() if name.startswith(TABLES)}
    tables |= {
        f"{name}.slots": np.array(len(arrays[f"{name}.owners"]), np.uint32) for name in TABLES
    }
    own = [name for name in arrays if name in STATE or name.startswith("credits.")]
    fields = tuple(layout.numbers), tuple(layout.categories)
    reshaping = _reshaping(layout.model, *fields, arrays["wiring.crossed"].shape[-2])

    def of_copy(at: tuple[int, ...]) -> Arrays:
        old = {name: arrays[name][*at, ...] for name in own if name not in tables} | tables
        state = _state(_with_new_arrays(old, reshaping), reshaping.fresh)
        leaves = jax.tree.leaves_with_path(reshaping(state, state))
        return {_name(path): leaf for path, leaf in leaves if _name(path) not in tables}

    # A task that chooses has a copy for each action, with the tables in common.
    copies = [*map(of_copy, np.ndindex(shape := arrays["learner.step"].shape))]
    stacked = {
        name: np.reshape([each[name] for each in copies], shape + array.shape)
        for name, array in copies[0].items()
    }
    return {name: array for name, array in arrays.items() if name not in own} | tables | stacked


@lru_cache(maxsize=8)
def _reshaping(model: RowModel, numbers: Any, categories: Any, crosses: int) -> Reshaping:
    in_use = [*filter(None, numbers)], [*filter(None, categories)]
    ids = len(in_use[1]) - model.columns.series
    columns = replace(model.columns, numbers=len(in_use[0]), categories=ids)
    tuning = replace(
        model.tuning, most_dense=128, wide=64, remembers_classes=False, crosses=crosses
    )
    old = RowModel(columns, model.classes, model.floor, tuning)
    new = Layout(model, [*numbers], [*categories])
    return Reshaping(Layout(old, *in_use), new, np.arange(model.outputs))


def _with_new_arrays(old: Arrays, reshaping: Reshaping) -> Arrays:
    """It kept only the effects that it had, with their fields with and without a time of day."""
    earliest, latest = old["effect_sizes.times_of_day"]
    fields = old["credits.fields"][int(earliest >= latest and reshaping.old.columns.time)]
    singles, is_cross = len(reshaping.old.effects), fields[:, 1] >= 0
    places = np.where(is_cross, singles + is_cross.cumsum() - 1, fields[:, 0])

    def placed(array: np.ndarray, blank: int) -> np.ndarray:
        whole = np.full((singles + is_cross.sum(), *array.shape[1:]), blank, array.dtype)
        whole[places] = array
        return whole

    none = np.zeros(old["wiring.crossed"].shape[:2])
    new = {"wiring.compares": none, "wiring.born": none, "effect_sizes.fields": placed(fields, -1)}
    return old | new | {name: placed(old[name], 0) for name in _MEANS}


def _state(arrays: Arrays, fresh: AutoState) -> AutoState:
    return jax.tree.map_with_path(lambda path, leaf: arrays.get(_name(path), leaf), fresh)


def _name(path: Any) -> str:
    return _NAMES[jax.tree_util.keystr(path, simple=True, separator=".")]
