"""Whether a log of actions can be taken for a trial, in which no row swayed its own action."""

import numpy as np

from processor.tools.evaluation.labelled import Labelled, numbered

_BINS, _MOST_CATEGORIES, _LEAST_EXPECTED = 5, 50, 5
_DEVIATIONS = 4.5  # Chance gives so many in one column of 300,000.


def confounder(log: Labelled) -> str | None:
    """The column that the actions go by most plainly, if any. The actions are the labels."""
    actions = numbered(log.labels)
    sizes = {name: _dependence(_binned(log, name), actions) for name in log.columns if log.labels}
    return max((n for n in sizes if sizes[n] > _DEVIATIONS), key=sizes.__getitem__, default=None)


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
