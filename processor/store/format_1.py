"""The way from format 1 to format 2. Format 1 is frozen, and so is this file.

Format 1 named arrays after their place in the code, stored all of a stream's settings with each
model, and knew only numbers and categories.
"""

from typing import Any, TypeVar

import numpy as np
import orjson

_Item = TypeVar("_Item")

_SHAPE_KEYS = (
    *("task", "features", "categorical", "classes", "keyed", "key_field"),
    *("hidden", "activation", "skip", "intercept", "standardize", "rank"),
)
# The first that starts a name applies.
_PREFIXES = {
    "learner.features.": "feature_scaler.",
    "learner.target.scaler.": "label_scaler.",
    "learner.target.width": "interval_width",
    "learner.target.": "",
    "learner.": "",
    "tally.": "scores.",
    "": "",
}


def metadata(old: dict[str, str]) -> dict[str, str]:
    settings = {key: v for key, v in orjson.loads(old["settings"]).items() if v not in (None, "")}
    shape = {key: settings.pop(key) for key in _SHAPE_KEYS if key in settings}
    return {"shape": orjson.dumps(shape).decode(), "settings": orjson.dumps(settings).decode()}


def arrays(old: dict[str, _Item]) -> dict[str, _Item]:
    def renamed(name: str) -> str:
        prefix = next(filter(name.startswith, _PREFIXES))
        return _PREFIXES[prefix] + name.removeprefix(prefix)

    return {renamed(name): array for name, array in old.items()}


def model_facts(old: dict[str, Any]) -> dict[str, Any]:
    return old | {"memory": {"category": {"known": old["categories"], "is_literal": True}}}


def event(old: dict[str, Any], body: memoryview, numbers: int) -> tuple[dict[str, Any], memoryview]:
    """Its numbers stood before the forecast that it was served, with no `rows_seen` or `step`."""
    values = {"number": np.frombuffer(body, count=numbers).tolist(), "category": old["categories"]}
    unknown = np.array([0.0, -1.0]).tobytes()
    return old | {"inputs": values}, memoryview(bytes(body[8 * numbers :]) + unknown)


def progress(facts: dict[str, Any]) -> dict[str, Any]:
    """A clock was the latest timestamp. One that a wrong record stopped comes back by itself."""
    no_skew, no_gap, none_pending, some_support = 0, -1, None, 100
    clocks = [(*each, no_skew, no_gap, none_pending, some_support) for each in facts["clocks"]]
    return facts | {"clock": "record", "clocks": clocks}
