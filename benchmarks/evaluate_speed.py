"""Rows a second through `driftline evaluate`, beside River on the same file.

    python -m benchmarks.evaluate_speed elec2.csv

Both sides read the CSV file, predict each row, score the prediction and learn the label. Imports
and compilation are left out. Times are CPU times, the best of several interleaved rounds.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from river import forest, linear_model, metrics, preprocessing, stream

from benchmarks.accuracy import HIDDEN, RECIPES, load
from processor import compute
from processor.backtest.problem import Problem
from processor.backtest.table import TableSource


def driftline(path: Path, recipe: dict[str, Any], hidden: tuple[int, ...]) -> float:
    from processor.backtest.run import Backtest  # after compute.configure()

    start = time.process_time()
    problem = load(path, recipe)
    checking = time.process_time() - start
    backtest = Backtest(problem.with_keys(hidden=hidden or None))
    start = time.process_time()
    backtest.run()
    return checking + time.process_time() - start


def river(problem: Problem[TableSource], classifier: Callable[[], Any]) -> float:
    model, loss = preprocessing.StandardScaler() | classifier(), metrics.LogLoss()
    path, target = problem.source.table.path, problem.source.target.name
    converters = dict.fromkeys((column.name for column in problem.source.table.features), float)
    with path.open() as file:
        unused = set(file.readline().strip().split(",")) - {*converters, target}
    converters[target] = str(problem.classes[1]).__eq__
    start = time.process_time()
    for x, y in stream.iter_csv(path, target, converters, drop=list(unused)):
        loss.update(y, model.predict_proba_one(x))
        model.learn_one(x, y)
    return time.process_time() - start


def main() -> None:
    compute.configure()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="a plain CSV file with a binary target")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    path, recipe = arguments.file, RECIPES.get(arguments.file.stem, {})
    problem = load(path, recipe)
    contests = [
        ("linear", (), "logistic regression", linear_model.LogisticRegression),
        ("hidden = [16]", HIDDEN, "10-tree forest", partial(forest.ARFClassifier, seed=0)),
    ]
    print("| Driftline | µs a row | River, behind its scaler | µs a row | speed-up |")
    print("|---|---|---|---|---|")
    for name, hidden, peer, classifier in contests:
        rounds = [
            (driftline(path, recipe, hidden), river(problem, classifier))
            for _ in range(arguments.rounds)
        ]
        ours, theirs = (
            1e6 * min(side) / problem.source.table.rows for side in zip(*rounds, strict=True)
        )
        print(f"| {name} | {ours:.1f} | {peer} | {theirs:.1f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
