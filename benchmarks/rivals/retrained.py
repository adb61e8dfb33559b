"""What a team would build by hand: its own features, and a model refitted on a schedule.

    python -m benchmarks.rivals.retrained RIVAL TABLE RECIPE_AS_JSON FORECASTS.npy

A rival is fitted at 18 even steps to all the labels that have arrived, and forecasts the rows up to
the next step. The last 15% of those labels choose its number of trees or its penalty. Its features
are the table's, the calendar, hashed words, and moving averages of the labels that have arrived.

It runs as a process of its own, so that its CPU time includes its start, as Driftline's does.
"""

import itertools
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

STEPS = 18
VALIDATION_SHARE = 0.15
MOST_TREES, PATIENCE = 300, 20
PENALTIES = (0.1, 1.0, 10.0, 100.0, 1000.0)
MEMORY_RATES = (1.0, 0.2, 0.02)
WORD_BUCKETS = 2**12
SMALLEST_PROBABILITY = 1e-6


class Stream(NamedTuple):
    table: pd.DataFrame
    recipe: dict[str, Any]
    y: np.ndarray  # amounts, or positions in `classes`
    classes: list[Any]

    @property
    def delay(self) -> int:
        return self.recipe.get("delay", 0)

    @property
    def first_scored_row(self) -> int:
        return len(self.y) // 10 + self.delay

    def loss(self, forecasts: np.ndarray, rows: slice | None = None) -> float:
        """The RMSE or the log loss, by default of the scored rows among forecasts for all."""
        if rows is None:
            rows = slice(self.first_scored_row, None)
            forecasts = forecasts[rows]
        y = self.y[rows]
        if not self.classes:
            return float(np.sqrt(np.mean((forecasts - y) ** 2)))
        return float(-np.log(forecasts[np.arange(len(y)), y].clip(SMALLEST_PROBABILITY)).mean())


class Features(NamedTuple):
    numbers: np.ndarray
    codes: np.ndarray  # of categories, in the order of their first rows
    words: sparse.csr_matrix


def load(path: Path, recipe: dict[str, Any]) -> Stream:
    table = pd.read_csv(path)
    labels = table.pop(recipe["target"])
    if recipe["task"] in ("binary", "multiclass"):
        positions, classes = pd.factorize(labels, sort=True)
        return Stream(table, recipe, positions, classes.tolist())
    return Stream(table, recipe, labels.to_numpy(float), [])


def label_memory(y: np.ndarray, groups: np.ndarray, delay: int, rate: float | None) -> np.ndarray:
    """For each row, the average of its group's arrived labels: moving at `rate`, or else plain."""
    by_group = pd.Series(y, dtype=float).groupby(groups)
    averages = by_group.expanding() if rate is None else by_group.ewm(alpha=rate, adjust=False)
    after = averages.mean().droplevel(0).sort_index()
    rows = np.arange(len(y))
    arrivals = pd.DataFrame({"row": rows + delay + 1, "group": groups, "average": after})
    asked = pd.DataFrame({"row": rows, "group": groups})
    return pd.merge_asof(asked, arrivals, on="row", by="group")["average"].to_numpy()


def naive(stream: Stream) -> np.ndarray:
    """The class shares, or the best of the mean and the last label, overall or by series."""
    y, delay, everyone = stream.y, stream.delay, np.zeros(len(stream.y), int)
    if stream.classes:
        counts = np.eye(len(stream.classes))[y].cumsum(axis=0)
        arrived = 1 + np.pad(counts, ((delay + 1, 0), (0, 0)))[: len(y)]
        return arrived / arrived.sum(axis=1, keepdims=True)
    mean = label_memory(y, everyone, delay, None)
    groupings = [everyone, *_series(stream)]
    memories = (label_memory(y, g, delay, rate) for g in groupings for rate in (None, 1.0))
    return min((np.where(np.isnan(each), mean, each) for each in memories), key=stream.loss)


def hand_made_features(stream: Stream) -> Features:
    table, recipe, y = stream.table, stream.recipe, stream.y
    categorical, text = recipe.get("categorical", []), recipe.get("text", [])
    others = [*categorical, *text, *recipe["exclude"], recipe.get("time"), recipe.get("series")]
    numbers = [table[name].to_numpy(float) for name in table if name not in others]
    codes = [*(table[name] for name in categorical), *_series(stream)]
    groupings = [np.zeros(len(y), int), *_series(stream)]
    if recipe.get("time"):
        time = pd.to_datetime(table[recipe["time"]], format="ISO8601", utc=True).dt
        half_hour, weekday = (2 * time.hour + time.minute // 30).to_numpy(), time.weekday.to_numpy()
        numbers += [time.hour + time.minute / 60, time.dayofyear]
        codes += [half_hour, weekday, weekday >= 5]
        groupings += [half_hour, 48 * weekday + half_hour]
    if len(stream.classes) > 2:
        codes.append(label_memory(y, groupings[0], stream.delay, 1.0))
    else:
        numbers += [label_memory(y, g, stream.delay, r) for g in groupings for r in MEMORY_RATES]
    codes = [pd.factorize(column, use_na_sentinel=False)[0] for column in codes]
    words = sparse.csr_matrix((len(y), 0))
    if text:
        from sklearn.feature_extraction.text import HashingVectorizer

        hasher = HashingVectorizer(
            n_features=WORD_BUCKETS, token_pattern=r"\w+|[^\w\s]", binary=True, norm=None
        )
        words = hasher.transform(table[text].fillna("").agg(" ".join, axis=1))
    return Features(*(np.reshape(part, (-1, len(y))).T for part in (numbers, codes)), words)


def lightgbm(
    stream: Stream, features: Features, known: int, asked: slice, **objective: Any
) -> np.ndarray:
    import lightgbm as lgb

    x: Any = np.hstack([features.codes, features.numbers])
    if features.words.shape[1]:
        x = sparse.hstack([x, features.words], format="csr")
    count = len(stream.classes)
    options = {"num_leaves": 31, "learning_rate": 0.1, "num_threads": 1, "verbose": -1}
    options["objective"] = {0: "regression", 2: "binary"}.get(count, "multiclass")
    options["num_class"] = count if count > 2 else 1
    options |= objective

    def data(rows: slice, **more: Any) -> lgb.Dataset:
        categories = list(range(features.codes.shape[1]))
        return lgb.Dataset(x[rows], stream.y[rows], categorical_feature=categories, **more)

    early, late = _split(known)
    training = data(early)
    stopping = [lgb.early_stopping(PATIENCE, verbose=False)]
    validation = [data(late, reference=training)]
    trial = lgb.train(options, training, MOST_TREES, validation, callbacks=stopping)
    forecasts = lgb.train(options, data(slice(known)), trial.best_iteration).predict(x[asked])
    return np.column_stack([1 - forecasts, forecasts]) if count == 2 else forecasts


def linear(stream: Stream, features: Features, known: int, asked: slice) -> np.ndarray:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    warnings.simplefilter("ignore", ConvergenceWarning)
    scaled = StandardScaler().fit(features.numbers[:known]).transform(features.numbers)
    blocks = [sparse.csr_matrix(np.nan_to_num(scaled)), features.words]
    if features.codes.size:
        blocks.append(OneHotEncoder().fit_transform(features.codes))
    x = sparse.hstack(blocks, format="csr")
    x = x.toarray() if x.nnz > np.prod(x.shape) / 4 else x

    def forecast(penalty: float, fitted: slice, rows: slice) -> np.ndarray:
        y = stream.y[fitted]
        if not stream.classes:
            return Ridge(penalty).fit(x[fitted], y).predict(x[rows])
        probabilities = np.zeros((len(stream.y[rows]), len(stream.classes)))
        if len(seen := np.unique(y)) == 1:
            probabilities[:, seen] = 1
        else:
            model = LogisticRegression(C=1 / penalty, max_iter=200).fit(x[fitted], y)
            probabilities[:, seen] = model.predict_proba(x[rows])
        return probabilities

    early, late = _split(known)
    best = min(PENALTIES, key=lambda penalty: stream.loss(forecast(penalty, early, late), late))
    return forecast(best, slice(known), asked)


RIVALS: dict[str, Callable[[Stream, Features, int, slice], np.ndarray]] = {
    "LightGBM": lightgbm,
    "linear": linear,
}


def retrained(rival: str, stream: Stream, **options: Any) -> np.ndarray:
    """A forecast for every row. Those before the first scored one are NaN."""
    features, rows = hand_made_features(stream), len(stream.y)
    forecasts = np.full((rows, len(stream.classes)) if stream.classes else rows, np.nan)
    steps = np.linspace(stream.first_scored_row, rows, STEPS + 1).astype(int)
    for asked in itertools.starmap(slice, itertools.pairwise(np.unique(steps))):
        known = asked.start - stream.delay
        forecasts[asked] = RIVALS[rival](stream, features, known, asked, **options)
    return forecasts


def _series(stream: Stream) -> Iterator[np.ndarray]:
    if name := stream.recipe.get("series"):
        yield pd.factorize(stream.table[name])[0]


def _split(known: int) -> tuple[slice, slice]:
    cut = int(known * (1 - VALIDATION_SHARE))
    return slice(cut), slice(cut, known)


if __name__ == "__main__":
    rival, table, recipe, output = sys.argv[1:]
    np.save(output, retrained(rival, load(Path(table), json.loads(recipe))))
