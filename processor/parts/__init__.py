"""The four parts of a stream that its settings choose.

    bytes ─Codec─▶ plain values ─Feature─▶ a model's input ─Estimator─▶ forecast ─Task─▶ prediction
                                └─Task───▶ label ───────────┘

Each kind has a package with one table, such as `processor.tasks.TASKS`. The product finds parts
there and nowhere else, and so do the checks in tests/processor/test_parts.py. A part declares its
own settings as `Keys`, which join the `[streams.NAME]` table, and its constructor raises a
`ValueError` that names any key which does not suit it. Parts are made whenever settings are read,
by producers too, so none imports JAX before it is asked to learn.

A part that adds arrays to a model gives them names for storage, as a table from each name to where
the array now is. Code may then be renamed at will, but a stored name never changes.
"""

from processor.parts.base import (
    ArrayNames,
    Document,
    Explanation,
    FieldEffect,
    Identifier,
    LogLoss,
    Part,
    RowsSeen,
    Share,
    scaler_arrays,
    under,
)
from processor.parts.codec import Codec
from processor.parts.estimator import Estimator, Parts
from processor.parts.feature import OUTLOOK, OUTLOOK_COLUMNS, Feature
from processor.parts.storage import Storage
from processor.parts.task import Task, label_sources

__all__ = [
    "OUTLOOK",
    "OUTLOOK_COLUMNS",
    "ArrayNames",
    "Codec",
    "Document",
    "Estimator",
    "Explanation",
    "Feature",
    "FieldEffect",
    "Identifier",
    "LogLoss",
    "Part",
    "Parts",
    "RowsSeen",
    "Share",
    "Storage",
    "Task",
    "label_sources",
    "scaler_arrays",
    "under",
]
