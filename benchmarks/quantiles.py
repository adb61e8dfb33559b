"""`quantiles` under both models, beside LightGBM's quantile objective retrained alike.

    python -m benchmarks.quantiles FOLDER...

It takes the streams of amounts that business.toml and tables.toml describe. Delays, scored rows and
the rival's features and schedule are those of `benchmarks.business`. LightGBM has a model for each
level, and its forecasts for a row are put in order. They are cached by the table and their code.
"""

import argparse
import hashlib
import json
import statistics
import tomllib
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from sklearn.metrics import mean_pinball_loss

from benchmarks import business
from benchmarks.rivals import retrained
from benchmarks.rivals.retrained import Stream

LEVELS = (0.1, 0.5, 0.9)
TABLES = tomllib.loads(Path(__file__).with_name("tables.toml").read_text())
RECIPES = {
    **{name: each for name, each in business.RECIPES.items() if each["task"] == "regression"},
    **{
        name: TABLES[name] | {"task": "regression"}
        for name in ("bike_hour", "trump_approval", "chick_weights")
    },
}
RECIPES["car_parts"] = RECIPES["car_parts"] | {"task": "count"}
TOLD = {"auto": business.DECLARED, "filter": ("task", "categorical", "exclude")}
HEADER = [
    *("stream", "LightGBM", "its coverage"),
    *(column for model in TOLD for column in (f"{model} ÷ LightGBM", "coverage")),
]


def streams(folders: list[Path], only: list[str] | None) -> Iterator[tuple[str, Path, Stream]]:
    for name, recipe in RECIPES.items():
        path = next((found for folder in folders for found in folder.glob(f"{name}.csv*")), None)
        if path and (not only or name in only):
            yield name, path, retrained.load(path, {"exclude": []} | recipe)


def rival(path: Path, stream: Stream, cache: Path) -> np.ndarray:
    inputs = json.dumps([stream.recipe, LEVELS, version("lightgbm")]).encode()
    digest = hashlib.sha256(inputs + path.read_bytes() + Path(retrained.__file__).read_bytes())
    cache.mkdir(parents=True, exist_ok=True)
    kept = cache / f"{digest.hexdigest()[:32]} quantiles.npy"
    if not kept.exists():
        columns = [
            retrained.retrained("LightGBM", stream, objective="quantile", alpha=level)
            for level in LEVELS
        ]
        np.save(kept, np.sort(np.column_stack(columns)))
    return np.load(kept)


def driftline(path: Path, stream: Stream, model: str) -> np.ndarray:
    options = "--model", model, "--quantiles", ",".join(map(str, LEVELS))
    items, _ = business.served(path, stream, TOLD[model], *options)
    return np.array([list(item["quantiles"].values()) for item in items])


def score(stream: Stream, quantiles: np.ndarray) -> tuple[float, str]:
    """The mean pinball loss, and the shares of labels below each quantile and up to it."""
    y, columns = stream.y[stream.first_scored_row :], quantiles[stream.first_scored_row :].T
    pairs = zip(columns, LEVELS, strict=True)
    loss = statistics.mean(mean_pinball_loss(y, column, alpha=level) for column, level in pairs)
    shares = zip((y < columns).mean(1), (y <= columns).mean(1), strict=True)
    spans = ("–".join(dict.fromkeys(f"{100 * end:.1f}" for end in ends)) for ends in shares)
    return loss, ", ".join(spans)


def table(folders: list[Path], only: list[str] | None, cache: Path) -> Iterator[list[str]]:
    yield from (HEADER, ["---"] * len(HEADER))
    ratios: dict[str, list[float]] = {model: [] for model in TOLD}
    for name, path, stream in streams(folders, only):
        theirs, coverage = score(stream, rival(path, stream, cache))
        cells = [name, business.figure(theirs), coverage]
        for model, own in ratios.items():
            ours, coverage = score(stream, driftline(path, stream, model))
            own.append(ours / theirs)
            cells += f"{own[-1]:.3f}", coverage
        yield cells
    means = (f"{statistics.geometric_mean(own):.3f}" for own in ratios.values())
    yield ["geometric mean", "", "", *(cell for mean in means for cell in (mean, ""))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just these streams")
    parser.add_argument("--cache", type=Path, default=user_cache_path("driftline") / "rivals")
    arguments = parser.parse_args()
    for cells in table(arguments.folders, arguments.only, arguments.cache):
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
