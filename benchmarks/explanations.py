"""What explanations cost, and how near they come to Shapley values worked out at length.

    python -m benchmarks.explanations FOLDER

The folder has the business streams. A model learns a stream's first rows through `evaluate`, and
explains some of the next. The reference shares no code with it: it changes each of many learned
rows into the explained one, a field at a time in a random order, and asks for plain predictions.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from processor import compute

LEARNED, EXPLAINED, WALKS = 5000, 20, 200  # rows
CASES = {
    "seoul_bike, auto": ("--target", "Rented Bike Count", "--model", "auto", "--delay", "24"),
    "adult, auto": ("--target", "income", "--model", "auto"),
    "adult, linear": ("--target", "income"),
    "adult, a network of 8": ("--target", "income", "--hidden", "8"),
}
HEADER = [
    *("stream and model", "difference", "main three shared", "unexplained, at most"),
    *("ms an event", "ms with reasons"),
]

Event = dict[str, Any]


def learned_model(table: pd.DataFrame, options: tuple[str, ...]) -> Any:
    from driftline import load_model

    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(rows := f"{folder}/rows.csv", index=False)
        command = [sys.executable, "-m", "processor", "evaluate", rows, *options]
        subprocess.run([*command, "--export", f"{folder}/model"], check=True, capture_output=True)
        return load_model(f"{folder}/model")


def reference(model: Any, event: Event, others: list[Event]) -> np.ndarray:
    fields = model.settings.fields
    orders = np.random.default_rng(0).random((len(others), len(fields))).argsort(1)
    stops = [
        other | {fields[at]: event[fields[at]] for at in order[:changed]}
        for other, order in zip(others, orders, strict=True)
        for changed in range(len(fields) + 1)
    ]
    numbers = np.reshape([*map(_number, model.predict(stops))], (len(others), -1))
    return np.take_along_axis(np.diff(numbers), orders.argsort(1), axis=1).mean(0)


def measured(table: pd.DataFrame, options: tuple[str, ...]) -> list[str]:
    model = learned_model(table[:LEARNED], options)
    fields, random = model.settings.fields, np.random.default_rng(0)
    asked = table[LEARNED::5][:EXPLAINED].to_dict("records")
    others = table.iloc[random.choice(LEARNED, WALKS, replace=False)].to_dict("records")
    given = [model.predict(event, explain=len(fields))[0]["explanation"] for event in asked]
    by_name = [{each["feature"]: each["effect"] for each in one["effects"]} for one in given]
    ours = np.array([[*map(effects.get, fields)] for effects in by_name])
    theirs = np.array([reference(model, event, others) for event in asked])

    mains = (map(set, np.argsort(-np.abs(effects))[:, :3]) for effects in (ours, theirs))
    shared = np.mean([len(a & b) for a, b in zip(*mains, strict=True)]) / 3
    difference = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    unexplained = max(np.abs([one["other"] for one in given]) / np.abs(ours).sum(1))
    costs = (f"{_milliseconds(model, asked, explain):.1f}" for explain in (0, 3))
    return [f"{difference:.0%}", f"{shared:.0%}", f"{unexplained:.0e}", *costs]


def _number(item: dict[str, Any]) -> float:
    if "mean" in item:
        return item["mean"]
    negative, positive = item["probabilities"].values()
    return np.log(positive / negative)


def _milliseconds(model: Any, events: list[Event], explain: int) -> float:
    def once(event: Event) -> float:
        began = time.process_time()
        model.predict(event, explain=explain)
        return 1000 * (time.process_time() - began)

    return statistics.median(map(once, events))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    compute.configure()
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    for name, options in CASES.items():
        path = next(folder.glob(f"{name.partition(',')[0]}.csv*"))
        cells = measured(pd.read_csv(path, dtype=str, keep_default_na=False), options)
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
