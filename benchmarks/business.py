"""`model = "auto"` beside LightGBM and a linear model, both retrained, on business streams.

    python -m benchmarks.business FOLDER [--beside-filter]

business.toml says how the known streams are read, and an index.json in the folder may describe
more with the same keys. Row i is predicted, and then the label of row i - delay arrives. The loss
is the RMSE or the log loss, after the first tenth of the rows and the delay.

Driftline runs as the `evaluate` command: once told the fields that the rivals are told, and once
with `--model auto` alone. The rivals' results are cached by the table, their code and its versions.
A first run also compiles, so the CPU seconds to go by are those of a second.
"""

import argparse
import hashlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from benchmarks.rivals import retrained
from benchmarks.rivals.retrained import RIVALS, Stream

RECIPES = tomllib.loads(Path(__file__).with_name("business.toml").read_text())
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
DECLARED = ("task", "time", "series", "text", "categorical", "exclude")
HEADER = [
    *("stream", "naive", *RIVALS, "auto", "÷ better rival", "÷ naive"),
    *("auto alone", "÷ better rival", "90% coverage (worst quarter)"),
    f"CPU seconds: {', '.join(RIVALS)}, auto, alone",
]


class Outcome(NamedTuple):
    loss: float
    seconds: float
    coverage: tuple[float, float] | None = None


def streams(folder: Path, only: list[str] | None) -> Iterator[tuple[str, Path, dict[str, Any]]]:
    index = folder / "index.json"
    described = json.loads(index.read_text()) if index.exists() else {}
    for name, recipe in (described | RECIPES).items():
        path = next(folder.glob(f"{name}.csv*"), None)
        if path and (not only or name in only):
            yield name, path, {"exclude": _unlisted(path, recipe)} | recipe


def rival(name: str, path: Path, stream: Stream, cache: Path) -> Outcome:
    recipe = json.dumps(stream.recipe)
    inputs = f"{recipe} {version('lightgbm')} {version('scikit-learn')}".encode()
    digest = hashlib.sha256(inputs + path.read_bytes() + Path(retrained.__file__).read_bytes())
    cache.mkdir(parents=True, exist_ok=True)
    kept = cache / f"{digest.hexdigest()[:32]} {name}"
    if not kept.exists():
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            seconds = _cpu_seconds(retrained.__name__, name, path, recipe, file.name)
            kept.write_text(json.dumps([stream.loss(np.load(file.name)), seconds]))
    return Outcome(*json.loads(kept.read_text()))


def driftline(path: Path, stream: Stream, declared: bool) -> Outcome:
    items, seconds = served(path, stream, DECLARED if declared else (), "--model", "auto")
    loss, coverage = score(stream, items)
    return Outcome(loss, seconds, coverage)


def default_filter(path: Path, stream: Stream) -> float:
    """Its loss. It has no use for a time or a text, and takes a series for a category."""
    recipe = defaultdict(list, stream.recipe)
    recipe["exclude"] = [*recipe["exclude"], *recipe["text"], *filter(None, [recipe["time"]])]
    recipe["categorical"] = [*recipe["categorical"], *filter(None, [recipe["series"]])]
    told, options = ("task", "categorical", "exclude"), ("--model", "filter", "--keep-order")
    return score(stream, served(path, stream._replace(recipe=recipe), told, *options)[0])[0]


def served(path: Path, stream: Stream, told: Iterable[str], *more: str) -> tuple[list[Any], float]:
    """Each row's prediction by `evaluate`, `told` these keys of the recipe, and its CPU time."""
    recipe = stream.recipe
    options = ["--target", recipe["target"], "--delay", stream.delay, *more]
    for key in told:
        if value := recipe.get(key):
            options += [f"--{key}", value if isinstance(value, str) else ",".join(value)]
    with tempfile.NamedTemporaryFile() as file:
        seconds = _cpu_seconds("processor", "evaluate", path, *options, "--predictions", file.name)
        return list(map(json.loads, file)), seconds


def score(stream: Stream, items: list[dict[str, Any]]) -> tuple[float, tuple[float, float] | None]:
    """The loss, and for amounts the coverage: overall, and in the worst quarter by forecast."""
    if [item["row"] for item in items] != list(range(len(stream.y))):
        raise ValueError("some rows got no prediction")
    if bool(stream.classes) != ("probabilities" in items[0]):
        return np.nan, None  # it was taken for another task
    if stream.classes:
        chances = [[item["probabilities"][str(c)] for c in stream.classes] for item in items]
        return stream.loss(np.array(chances)), None
    served = pd.DataFrame(items).assign(y=stream.y)
    scored = served[stream.first_scored_row :].sort_values("mean", kind="stable")
    covered = scored["y"].between(scored["lower"], scored["upper"]).to_numpy()
    worst = min(quarter.mean() for quarter in np.array_split(covered, 4))
    return stream.loss(served["mean"].to_numpy()), (covered.mean(), worst)


def table(folder: Path, only: list[str] | None, cache: Path) -> Iterator[list[str]]:
    yield from (HEADER, ["---"] * len(HEADER))
    all_ratios, all_seconds = [], []
    for name, path, recipe in streams(folder, only):
        stream = retrained.load(path, recipe)
        naive = stream.loss(retrained.naive(stream))
        rivals = [rival(each, path, stream, cache) for each in RIVALS]
        told, alone = (driftline(path, stream, declared) for declared in (True, False))
        better = min(outcome.loss for outcome in rivals)
        all_ratios.append(ratios := [told.loss / better, told.loss / naive, alone.loss / better])
        all_seconds.append(seconds := [outcome.seconds for outcome in (*rivals, told, alone)])
        losses = map(figure, (naive, *(outcome.loss for outcome in (*rivals, told))))
        coverage = "{:.1%} ({:.1%})".format(*told.coverage) if told.coverage else ""
        yield _cells(name, list(losses), ratios, figure(alone.loss), coverage, seconds)
    means = [statistics.geometric_mean(column) for column in zip(*all_ratios, strict=True)]
    blanks = [""] * (len(RIVALS) + 2)
    yield _cells("geometric mean; total", blanks, means, "", "", np.sum(all_seconds, axis=0))


def beside_filter(folder: Path, only: list[str] | None) -> Iterator[list[str]]:
    yield from (["stream", "auto", "filter", "auto ÷ filter"], ["---"] * 4)
    for name, path, recipe in streams(folder, only):
        stream = retrained.load(path, recipe)
        if not recipe.get("text"):
            auto, plain = driftline(path, stream, declared=True).loss, default_filter(path, stream)
            yield [name, figure(auto), figure(plain), f"{auto / plain:.3f}"]


def _cells(
    name: str, losses: list[str], ratios: list[float], alone: str, coverage: str, seconds: Any
) -> list[str]:
    *told, alone_ratio = (f"{ratio:.3f}" for ratio in ratios)
    times = ", ".join(f"{each:.1f}" for each in seconds)
    return [name, *losses, *told, alone, alone_ratio, coverage, times]


def figure(loss: float) -> str:
    return f"{loss:,.0f}" if loss >= 1000 else f"{loss:#.4g}"


def _unlisted(path: Path, recipe: dict[str, Any]) -> list[str]:
    """Where a recipe lists its `features`, the columns that it has no use for."""
    if "features" not in recipe:
        return []
    used = [*recipe["features"], *recipe.get("text", ())]
    used += map(recipe.get, ("target", "time", "series"))
    return [name for name in pd.read_csv(path, nrows=0) if name not in used]


def _cpu_seconds(module: str, *arguments: Any) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, command = spent(), [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | ONE_THREAD, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return spent() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just these streams")
    parser.add_argument("--cache", type=Path, default=user_cache_path("driftline") / "rivals")
    parser.add_argument("--beside-filter", action="store_true", help="in place of the rivals")
    arguments = parser.parse_args()
    chosen = arguments.folder, arguments.only
    lines = beside_filter(*chosen) if arguments.beside_filter else table(*chosen, arguments.cache)
    for cells in lines:
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
