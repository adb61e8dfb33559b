"""Whether a log of actions can tell what other picks would have earned.

Every action must have had a chance on every row, and that chance must be known: from the log, or
because no row swayed its own action. The samples here have the actions for their labels.
"""

from statistics import NormalDist

import numpy as np

from processor.backtest.labelled import Labelled, numbered

_BINS, _MOST_CATEGORIES, _LEAST_EXPECTED = 5, 50, 5
_FEWEST_ROWS = 30
_FALSE_ALARMS = 1e-3  # among true trials
_DEVIATIONS = 4


def confounding(log: Labelled) -> str | None:
    """What shows that a log with no propensities is no trial."""
    actions = numbered(log.labels)
    sizes = {name: _dependence(_binned(log, name), actions) for name in log.columns if log.labels}
    if not sizes or max(sizes.values()) < NormalDist().inv_cdf(1 - _FALSE_ALARMS / len(sizes)):
        return None
    return (
        f"the log is no trial, since its actions go by {max(sizes, key=sizes.__getitem__)!r}. "
        "Name the column of their chances with --propensity"
    )


def lack_of_overlap(log: Labelled, propensity: str) -> str | None:
    """Where every action has a chance, 1 ÷ propensity has the number of actions for its mean."""
    chances = log.numbers.get(propensity, np.empty(0))
    inverses, actions = 1 / np.maximum(chances[chances > 0], 1e-9), len(set(log.labels))
    if len(inverses) < _FEWEST_ROWS:
        return None
    if inverses.mean() + _DEVIATIONS * inverses.std() / len(inverses) ** 0.5 > 0.8 * actions:
        return None
    return (
        f"by {propensity!r}, a row had a real chance of only {inverses.mean():.1f} of the "
        f"{actions} actions. It takes a log in which more was left to chance"
    )


def _binned(log: Labelled, name: str) -> np.ndarray:
    codes = log.codes[name]
    if name not in log.numbers or codes.max() < _BINS:
        return np.minimum(np.argsort(np.argsort(-np.bincount(codes)))[codes], _MOST_CATEGORIES)
    numbers = log.numbers[name]
    return np.searchsorted(np.sort(numbers), numbers) * _BINS // len(numbers)


def _dependence(bins: np.ndarray, actions: np.ndarray) -> float:
    """Pearson's χ², in standard deviations by Wilson and Hilferty's approximation."""
    counts = np.zeros((bins.max() + 1, actions.max() + 1))
    np.add.at(counts, (bins, actions), 1)
    counts = counts[:, counts.sum(axis=0) >= _BINS * _LEAST_EXPECTED]
    if counts.size:
        counts = counts[counts.sum(axis=1) * counts.sum(axis=0).min() >= counts.sum()]
        counts = counts[:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return 0.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    mean_square, variance = ((counts - expected) ** 2 / expected).sum() / freedom, 2 / 9 / freedom
    return float((np.cbrt(mean_square) - 1 + variance) / np.sqrt(variance))
