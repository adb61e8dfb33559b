"""Tasks: all that differs from one kind of label to another.

A module of this package offers its tasks in a dict `TASKS`, from a name to a function that makes
the task out of `TaskOptions`. The modules are searched, so a new task is one new file here.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable

from filters.tasks.base import AbstractTask, Forecast, LabelledRows, TaskOptions
from filters.tasks.classification import ClassForecast, Classification
from filters.tasks.regression import Regression, RegressionForecast, Target


@functools.cache
def by_name() -> dict[str, Callable[[TaskOptions], AbstractTask]]:
    """How to make each task that a `Learner` knows by name."""
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    tables = (getattr(importlib.import_module(name), "TASKS", {}) for name in names)
    return {name: make for table in tables for name, make in table.items()}


__all__ = [
    "AbstractTask",
    "ClassForecast",
    "Classification",
    "Forecast",
    "LabelledRows",
    "Regression",
    "RegressionForecast",
    "Target",
]
