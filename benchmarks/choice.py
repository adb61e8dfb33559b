"""`task = "choice"`: its rewards beside Vowpal Wabbit's, and how far its estimates hold.

    python -m benchmarks.choice rewards FOLDER...
    python -m benchmarks.choice intervals
    python -m benchmarks.choice change

`rewards` turns tables of classes into bandit problems. Each row is shown in the file's order, a
class is picked, and only the reward of that pick is told: 1 if it was right. Vowpal Wabbit's
results are cached.

`intervals` replays simulated logs as `evaluate` does, and `change` moves the best action.
"""

import argparse
import hashlib
import io
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import orjson
import pandas as pd
from platformdirs import user_cache_path
from sklearn.datasets import load_digits
from vowpalwabbit import Workspace

from processor import compute

compute.configure()

import jax
import jax.numpy as jnp

from processor.backtest.inference import AutoOptions, infer_problem
from processor.backtest.policy import policy_of
from processor.backtest.run import Backtest
from processor.learning.blueprint import Blueprint
from processor.learning.kernel import compiler_options
from processor.settings import StreamSettings
from processor.tasks.choice.decisions import DRAW
from producers.tables import TableOptions

TARGETS = {"covertype": "Cover_Type", "gas_drift": "gas", "keystroke": "user"}
MODELS = ("filter", "auto")
# Bagging has no default size. Only its picks depend on the seed.
RIVALS = {
    "ε-greedy": ["--epsilon 0.05"],
    "bagging": [f"--bag 5 --random_seed {seed}" for seed in range(3)],
    "SquareCB": ["--squarecb"],
}
COSTS = ("--loss0 0 --loss1 1", "--loss0 -1 --loss1 0")


def tables(folders: list[Path]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name, target in TARGETS.items():
        for path in [path for folder in folders for path in folder.glob(f"{name}.csv*")][:1]:
            frame = pd.read_csv(path)
            classes = np.unique(frame.pop(target), return_inverse=True)[1]
            yield name, frame.to_numpy(float), classes
    yield "digits", *load_digits(return_X_y=True)


@cache
def player(width: int, actions: int, model: str) -> Callable[..., np.ndarray]:
    """What gives the picks for a table of rows and their rewards, with a seed for the draws.

    It runs a stream's own program. A reward depends on the pick before it, so through the engine
    each row would take a call of its own.
    """
    keys = {"task": "choice", "actions": list(range(actions)), "features": width, "model": model}
    program = Blueprint(StreamSettings(**keys)).program
    grows = program.estimator.storage.journal_rows > 0

    def run(state: Any, row: Any, picks: Any, x: Any, rewards: Any) -> Any:
        def goes_on(carry: Any) -> Any:
            is_crowded = program.learner.needs_room(carry[0].learner) if grows else jnp.array(False)
            return (carry[1] < len(x)) & ~is_crowded

        def step(carry: Any) -> Any:
            state, row, picks = carry
            served = program.serve(state, x[row][None])
            pick = served.forecast.action[0].astype(int)
            lesson = x[row][None], rewards[row, pick][None], jnp.ones(1, bool)
            return program.learn(state, *lesson, served, 1.0), row + 1, picks.at[row].set(pick)

        return jax.lax.while_loop(goes_on, step, (state, row, picks))

    options = compiler_options(program.estimator.parameters, padded=1)
    compiled = jax.jit(run, compiler_options=options)

    def play(x: np.ndarray, rewards: np.ndarray, seed: int) -> np.ndarray:
        decisions = np.full((len(x), program.width - width), np.nan)  # after any spare columns
        decisions[:, DRAW] = np.random.default_rng([seed, 1]).random(len(x))
        state, row, picks = program.tree(program.prior), 0, np.zeros(len(x), int)
        while True:
            carry = jax.device_get((state, int(row), picks))
            state, row, picks = compiled(*carry, np.hstack([x, decisions]), rewards)
            if row == len(x):
                return np.asarray(picks)
            state = state._replace(learner=program.learner.grown(state.learner))

    return play


def play(x: np.ndarray, rewards: np.ndarray, model: str, seed: int) -> np.ndarray:
    return player(x.shape[1], rewards.shape[1], model)(x, rewards.astype(float), seed)


def wabbit(lines: list[str], classes: np.ndarray, options: str) -> float:
    """Its own reduction from classes, which hides all but the reward of its pick."""
    model = Workspace(f"--cbify {classes.max() + 1} --cb_explore_adf {options}", quiet=True)
    picks = []
    for line in lines:
        model.learn(example := model.parse(line))
        picks.append(example.get_multiclass_prediction() - 1)
        model.finish_example(example)
    return float(np.mean(picks == classes))


def rivals(x: np.ndarray, classes: np.ndarray, folder: Path) -> list[float]:
    """Each at the best of four ways: on raw or standardised features, and with either costs."""
    about = repr((RIVALS, COSTS, version("vowpalwabbit"))).encode()
    kept = folder / hashlib.sha256(about + x.tobytes() + classes.tobytes()).hexdigest()[:32]
    if not kept.exists():
        past = pd.DataFrame(x).expanding()
        scaled = ((x - past.mean()) / past.std()).replace([np.inf, -np.inf], 0).fillna(0).to_numpy()
        ways = []
        for rows in (x.tolist(), scaled.tolist()):
            cells = (" ".join(f"f{n}:{v:g}" for n, v in enumerate(row) if v) for row in rows)
            lines = [f"{label + 1} | {text}" for label, text in zip(classes, cells, strict=True)]
            for costs, runs in product(COSTS, RIVALS.values()):
                ways.append(fmean(wabbit(lines, classes, f"{run} {costs}") for run in runs))
        folder.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(orjson.dumps(ways))
    return np.reshape(orjson.loads(kept.read_bytes()), (-1, len(RIVALS))).max(0).tolist()


def rewards(arguments: Any) -> Iterator[list[str]]:
    yield ["table", "rows", "actions", *RIVALS, *arguments.models]
    for name, x, classes in tables(arguments.folders):
        if arguments.only and name not in arguments.only:
            continue
        paid, seeds = np.eye(classes.max() + 1)[classes], range(arguments.seeds)
        means = rivals(x, classes, arguments.cache)
        for model in arguments.models:
            means.append(np.mean([play(x, paid, model, seed) == classes for seed in seeds]))
        cells = [f"**{mean:.3f}**" if mean == max(means) else f"{mean:.3f}" for mean in means]
        yield [name, f"{len(x):,}", str(paid.shape[1]), *cells]


def change(arguments: Any) -> Iterator[list[str]]:
    """The share of picks that go to the best action, before a change at row 3,000 and after it."""
    spans = [(2000, 3000), (3000, 3500), (3500, 4000), (4000, 5000), (5000, 6000)]
    yield ["click rates", "model", *(f"rows {first:,} to {end:,}" for first, end in spans)]
    before = (0.3, 0.2, 0.1)
    for after, model in product([(0.1, 0.2, 0.3), (0.3, 0.2, 0.6)], arguments.models):
        rates, is_best = np.repeat([before, after], 3000, axis=0), []
        for seed in range(arguments.seeds):
            random = np.random.default_rng(seed)
            x, clicks = random.normal(size=(len(rates), 2)), random.random(rates.shape) < rates
            is_best.append(play(x, clicks, model, seed) == rates.argmax(1))
        shares = (f"{np.array(is_best)[:, first:end].mean():.0%}" for first, end in spans)
        yield [f"{before} to {after}", model, *shares]


def simulated_log(seed: int, rows: int = 500) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """A log, and the true mean rewards for its rows and for as many fresh ones, which it also has.

    No line fits the rewards. Even seeds have clicks and odd ones amounts, and in half of the logs
    the old policy went by the features. A fresh row has no reward, so it is only answered.
    """
    random = np.random.default_rng(seed)
    x = random.normal(size=(2 * rows, 2))
    scores = x @ random.normal(size=(2, 3)) + np.sin(2 * x[:, :1]) * random.normal(size=3)
    means = scores if seed % 2 else 1 / (1 + np.exp(1 - scores))
    odds = np.exp(0.5 * (seed % 4 > 1) * x @ random.normal(size=(2, 3)) + [0.5, 0, -0.5])
    chances = 0.85 * odds / odds.sum(1, keepdims=True) + 0.05
    actions = (random.random((len(x), 1)) > chances.cumsum(1)[:, :2]).sum(1)
    mean, chance = (each[np.arange(len(x)), actions] for each in (means, chances))
    reward = mean + random.normal(size=len(x)) if seed % 2 else random.random(len(x)) < mean
    log = pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "action": actions, "propensity": chance})
    return (
        log.assign(reward=np.where(np.arange(len(x)) % 2, reward, np.nan)),
        means[1::2],
        means[::2],
    )


def intervals(arguments: Any) -> Iterator[list[str]]:
    """The answer is what the served probabilities would truly have earned."""
    yield ["model", "logs", "covered", "on fresh rows", "mean error ÷ half-width"]
    options = TableOptions(target="reward", action="action", propensity="propensity")
    for model in arguments.models:
        errors = []
        for seed in range(arguments.logs):
            (log, own, fresh), served = simulated_log(seed), io.BytesIO()
            with tempfile.TemporaryDirectory() as folder:
                log.to_csv(path := Path(folder, "log.csv"), index=False)
                problem = infer_problem(
                    path, options, None, AutoOptions() if model == "auto" else None
                )
                policy = policy_of(Backtest(problem, predictions=served).run())
            lines = map(orjson.loads, served.getvalue().splitlines())
            chances = np.array([[*line["probabilities"].values()] for line in lines])
            truths = (chances[1::2] * own).sum(1).mean(), (chances[::2] * fresh).sum(1).mean()
            errors.append((policy.value - np.array(truths)) / (policy.upper - policy.value))
        covered = (f"{share:.1%}" for share in (np.abs(errors) <= 1).mean(0))
        yield [model, str(len(errors)), *covered, f"{np.mean(errors, axis=0)[0]:+.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    measures = {each.__name__: each for each in (rewards, intervals, change)}
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just these tables")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--cache", type=Path, default=user_cache_path("driftline") / "bandits")
    arguments = parser.parse_args()
    for line, cells in enumerate(measures[arguments.measure](arguments)):
        for each in [cells] if line else [cells, ["---"] * len(cells)]:
            print("|", " | ".join(each), "|", flush=True)


if __name__ == "__main__":
    main()
