"""Bringing a model, and the rows and forecasts that wait for it, to settings of another shape."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, final

import numpy as np

from filters.reshaping import carried
from processor.learning.blueprint import Blueprint
from processor.learning.calibration import PREFIX
from processor.learning.model import Model, as_setting
from processor.messages.parser import Inputs
from processor.parts import OUTLOOK, label_sources
from producers.errors import DriftlineError

_CAN_CHANGE = {
    "features",
    "categorical",
    "text",
    "time",
    "classes",
    "actions",
    "key_field",
    "entities",
}


@final
class Migration:
    def __init__(self, old: Blueprint, new: Blueprint) -> None:
        self.old, self.new = old, new
        tasks = old.parts.task, new.parts.task
        self.label_sources = label_sources(*(task.classes or task.actions for task in tasks))
        self._same_labels = np.array_equal(
            self.label_sources, range(len(tasks[0].classes or tasks[0].actions) or 1)
        )
        self.differing = [key for key, value in old.shape.items() if value != new.shape[key]]
        for key in self.differing:
            fits = self._same_labels or bool(tasks[1].outputs)
            if key == "key_field":  # which can only be renamed
                fits = len(old.settings.key_fields) == len(new.settings.key_fields)
            if key not in _CAN_CHANGE or not fits:
                was, now = (as_setting(each.shape[key]) for each in (old, new))
                raise DriftlineError(f"a model cannot be brought from {key} = {was} to {now}")
        try:
            self._carry = (
                new.parts.estimator.carrier(old.parts.estimator) if self.differing else None
            )
        except ValueError as error:
            raise DriftlineError(f"the models cannot be brought to these fields: {error}") from None

    @property
    def changes(self) -> Iterator[str]:
        """In words."""
        (was, old), (now, new) = ((each.shape, _fields(each)) for each in (self.old, self.new))
        pairs = [(old, new)] + [
            [[f"{word} {name!r}" for name in shape[key] or ()] for shape in (was, now)]
            for key, word in (
                ("classes", "class"),
                ("actions", "action"),
                ("entities", "history of"),
            )
        ]
        for before, after in pairs:
            yield from (f"add the {name}" for name in after if name not in before)
            yield from (f"drop the {name}" for name in before if name not in after)
        if self.new.settings.model == "filter":
            for field, size in now["categorical"].items():
                if (earlier := was["categorical"].get(field, size)) != size:
                    yield f"give {field!r} room for {size:,} values, where it had {earlier:,}"
        for key in self.differing:
            if key == "key_field":
                yield f"rename the `key_field` to {as_setting(now[key])}, with the same values"
            elif isinstance(was[key], tuple | list) and {*was[key]} == {*now[key]}:
                yield f"change `{key}` to {as_setting(now[key])}"

    def model(self, model: Model) -> Model:
        old, new = self.old.program, self.new.program
        if not self._carry:
            return model.under(self.new)
        state, totals = old.tree(model.state), old.tree(model.state).totals
        if not self._same_labels:
            totals = new.scoreboard.reshaped(
                totals, lambda a, fill: carried(a, fill, self.label_sources)
            )
        (learner,), quantiles = self._carry([state.learner]), new.tree(new.prior).quantiles
        arrays = new.state.leaves(
            state._replace(learner=learner, totals=totals, quantiles=quantiles)
        )
        arrays |= {
            name: a for name, a in old.arrays(model.state).items() if name.startswith(PREFIX)
        }
        memories = dict(zip(self.old.parts.features, model.memory, strict=True))
        memory = tuple(
            kind.carried_memory(was, memories[name]) if was else kind.empty_memory
            for name, kind, was in self._kinds
        )
        return Model(model.key, self.new, new.adopt(arrays), memory)

    def inputs(self, inputs: Inputs) -> Inputs:
        """New fields are missing. A `ValueError` says that the row's action is gone."""
        values = dict(zip(self.old.parts.features, inputs, strict=True))
        return tuple(
            kind.carried(was, values[name]) if was else kind.read([[None] * len(kind.fields)])[0]
            for name, kind, was in self._kinds
        )

    def label(self, label: float) -> float | None:
        """None where its class is gone."""
        if not self.old.parts.task.classes:
            return label
        return next(map(float, np.flatnonzero(self.label_sources == label)), None)

    def served(self, served: bytes | None) -> bytes | None:
        """None where it no longer fits. The row is then forecast anew when its label comes."""
        if not (served and self._same_labels):
            return None
        return self.new.forecasts.read(self.old.forecasts.description, served)

    @cached_property
    def _kinds(self) -> list[tuple[str, Any, Any]]:
        """Each that there is now, with its name and with what it was."""
        old = self.old.parts.features
        return [(name, kind, old.get(name)) for name, kind in self.new.parts.features.items()]


def _fields(blueprint: Blueprint) -> list[str]:
    kinds = blueprint.parts.features.items()
    return [
        f"{name} {field!r}"
        for name, kind in kinds
        if not (kind.is_annotation or kind.is_derived or name == OUTLOOK)
        for field in kind.fields
    ]
