"""The values of a stream's `task`. See `processor.parts.Task`."""

from processor.parts import Task
from processor.tasks.choice import Choice
from processor.tasks.classes import Binary, Multiclass
from processor.tasks.count import Count
from processor.tasks.numbers import Regression

TASKS: dict[str, type[Task]] = {
    "regression": Regression,
    "count": Count,
    "binary": Binary,
    "multiclass": Multiclass,
    "choice": Choice,
}
