"""Quix Streams, exactly-once, with a River Bayesian linear regression for each key.

Arguments: SERVERS GROUP INPUT OUTPUT state|memory COMMIT_INTERVAL. It has its own environment.
It does less than Driftline: one filter, no scaling, and MAE as its only score.
"""

import sys
import tempfile
from collections import defaultdict
from typing import Any

import numpy as np
from quixstreams import Application
from river.linear_model import BayesianLinearRegression

NAMES = ["x0", "x1", "x2", "x3"]
ARRAYS = ("_ss_arr", "_ss_inv_arr", "_eta_arr")


def learn(model: BayesianLinearRegression, totals: list[float], message: Any) -> dict[str, Any]:
    rows = [dict(zip(NAMES, row, strict=True)) for row in message["X"]]
    errors = [abs(model.predict_one(x) - y) for x, y in zip(rows, message["y"], strict=True)]
    for x, y in zip(rows, message["y"], strict=True):
        model.learn_one(x, y)
    totals[0] += len(errors)
    totals[1] += sum(errors)
    model._ensure_m()
    return {
        "rows_seen": totals[0],
        "mean": model._m_arr[:4].tolist(),
        "std": np.sqrt(model._ss_inv_arr.diagonal()[:4]).tolist(),
        "mae": {"batch": sum(errors) / len(errors), "total": totals[1] / totals[0]},
    }


def learn_in_state(message: Any, state: Any) -> dict[str, Any]:
    model, stored = BayesianLinearRegression(), state.get("model")
    if stored:
        model._idx, model._cap, model._m_dirty = stored["index"], len(stored["_eta_arr"]), True
        for name in ARRAYS:
            setattr(model, name, np.array(stored[name], order="F"))
    totals = stored["totals"] if stored else [0.0, 0.0]
    report = learn(model, totals, message)
    arrays = {name: getattr(model, name).tolist() for name in ARRAYS}
    state.set("model", {"index": model._idx, "totals": totals, **arrays})
    return report


def main(servers: str, group: str, source: str, target: str, where: str, interval: str) -> None:
    models: dict[bytes, Any] = defaultdict(lambda: (BayesianLinearRegression(), [0.0, 0.0]))
    with tempfile.TemporaryDirectory() as folder:
        app = Application(
            broker_address=servers,
            consumer_group=group,
            auto_offset_reset="earliest",
            processing_guarantee="exactly-once",
            commit_interval=float(interval),
            state_dir=folder,
            loglevel="WARNING",
        )
        frame = app.dataframe(app.topic(source))
        if where == "state":
            frame = frame.apply(learn_in_state, stateful=True)
        else:
            frame = frame.apply(lambda value, key, *_: learn(*models[key], value), metadata=True)
        frame.to_topic(app.topic(target))
        app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
