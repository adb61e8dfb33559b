"""Output records: written by hand for tests of what shows them, and compared with recorded ones."""

import base64
import time

import orjson
import pytest

from producers.records import Record


def as_record(output):
    value = output if isinstance(output, bytes | None) else orjson.dumps(output)
    return Record("", 0, 0, int(time.time() * 1000), None, value)


def report(step=1, key=None, stream="sales", names=("price", "size"), mean=None, drift=False):
    scores = {"nll": 1.0412345678912, "mae": 0.3912345678912, "rmse": 0.48, "coverage": 0.9}
    naive = {"nll": None, "mae": 2.0, "rmse": 2.5, "coverage": None}
    return {
        "type": "report",
        "schema": 1,
        "stream": stream,
        "key": key,
        "source": {"topic": stream, "partition": 0, "offset": step - 1},
        "timestamp": 1_798_156_800_000,
        "step": step,
        "rows": 5,
        "rows_seen": 5 * step,
        "update": "ridge",
        "drift": drift,
        "posterior": {
            "parameters": len(names),
            "names": names,
            "mean": mean or [1.5] * len(names),
            "std": [0.25] * len(names),
            "weights": None,
            "mean_std": 0.25,
            "q": 0.0,
            "noise_variance": 1.0,
        },
        "metrics": {"batch": scores, "recent": scores, "total": scores},
        "baseline": {"name": "mean", "recent": naive, "total": naive},
    }


def unscored_report(*arguments, **options):
    """Of a model that has yet to learn the label's size."""
    nothing = dict.fromkeys(["nll", "mae", "rmse", "coverage"])
    return report(*arguments, **options) | {
        "metrics": dict.fromkeys(["batch", "recent", "total"], nothing),
        "baseline": {"name": "mean", "recent": nothing, "total": nothing},
    }


def auto_report(step=1, effects=("price", "price × store"), members=("steady", "network")):
    """Of a binary stream under model = "auto"."""
    scores = {"nll": 0.2, "accuracy": 0.95, "brier": 0.04, "auc": 0.875}
    posterior = dict.fromkeys(report()["posterior"]) | {
        "parameters": 700,
        "effects": [
            {"name": name, "fields": [name], "size": 3 / rank, "uncertainty": 0.4}
            for rank, name in enumerate(effects, start=1)
        ],
        "members": dict(zip(members, (-0.25, 1.25), strict=True)),
    }
    return report(step, stream="claims") | {
        "update": "r-vga",
        "posterior": posterior,
        "metrics": {"batch": scores, "recent": scores, "total": scores},
        "baseline": {"name": "shares", "recent": scores, "total": scores},
    }


def dead_letter(detail="not JSON", key=None, stream="sales", value=b"{"):
    return {
        "type": "dead_letter",
        "schema": 1,
        "stream": stream,
        "key": key,
        "source": {"topic": stream, "partition": 0, "offset": 7},
        "timestamp": 1_798_156_800_000,
        "reason": "invalid_json",
        "detail": detail,
        "value_base64": value and base64.b64encode(value).decode(),
        "truncated": False,
    }


def leaves(value, path=""):
    """Nested JSON as a flat dictionary."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, inner in items for k, v in leaves(inner, f"{path}/{key}").items()}


def without_draws(items):
    """Predictions, less what follows from a choice's random pick."""
    of_a_draw = dict.fromkeys(("action", "propensity", "explanation"))
    return [item | of_a_draw if "action" in item else item for item in items]


def assert_keeps(found, recorded, rel=1e-9):
    """Every recorded field is there with its value, to rounding. Others may have been added."""
    found = leaves(found)
    for path, then in leaves(recorded).items():
        if not path.endswith("/detail"):  # whose wording may change
            assert found[path] == (pytest.approx(then, rel=rel) if type(then) is float else then), (
                path
            )
