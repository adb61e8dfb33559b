"""Exact arithmetic between a numeric target and other columns, such as units = revenue ÷ price.

Exact means to within the rounding of the numbers as they are written, in most of the rows.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from processor.backtest.labelled import Labelled
from producers.tables.names import listing

_FEWEST_ROWS, _MOST_ROWS = 30, 1500
_MOST_TERMS, _MOST_GROUPINGS = 100, 20
_EXACT_SHARE = 0.8
_FLOAT32 = 2e-7  # the relative rounding of a number that seems to have all its digits

Found = tuple[tuple[str, ...], str]  # the columns, and what they do


class _Term(NamedTuple):
    name: str
    values: np.ndarray
    rounding: np.ndarray  # the most by which each may be off


def find(sample: Labelled) -> Found | None:
    amounts = np.asarray(sample.amounts)
    distinct, counts = np.unique(amounts, return_counts=True)
    # Anything would fit the rows of one very common label, and 0 has no logarithm.
    rows = np.flatnonzero(~np.isin(amounts, [0, *distinct[counts > len(amounts) / 2]]))
    rows = rows[:: len(rows) // _MOST_ROWS + 1]
    if len(rows) < _FEWEST_ROWS or not np.ptp(amounts[rows]):
        return None
    target = _term("", amounts[rows])
    terms = [_term(name, each[rows]) for name, each in sample.numbers.items()]
    terms = [term for term in terms if np.ptp(term.values)]
    if names := _exact_fit(target, terms):
        cause = "together add up to the target" if names[1:] else "is the target on another scale"
        return names, cause
    logarithms = [each for term in terms for each in _logarithms(term)]
    if names := _exact_fit(next(_logarithms(target), target), logarithms):
        cause = "give the target as a product or ratio" if names[1:] else "is a power of the target"
        return names, cause
    for term in terms:
        if _is_a_whole_multiple(term.values, target.values):
            return (term.name,), "is always the target times an amount, such as a price"
    for names, groups in _groupings(sample, rows):
        for term in terms:
            if term.name not in names and _is_proportional(term, target, groups):
                return (term.name,), f"is the target times a rate for each {listing(names)}"
    return None


def _decimals(values: np.ndarray) -> int | None:
    fits = (n for n in range(7) if np.allclose(values.round(n), values, rtol=1e-13, atol=0))
    return next(fits, None)


def _term(name: str, values: np.ndarray) -> _Term:
    """A gap is 0, as a part of a sum. Small whole numbers are counts, and were never rounded."""
    values = np.nan_to_num(values)
    decimals, size = _decimals(values), np.abs(values)
    is_exact = decimals is None or len(np.unique(values)) < min(100, len(values) / 4)
    is_exact |= decimals == 0 and np.median(size) < 100
    return _Term(name, values, _FLOAT32 * size + (0 if is_exact else 0.5 / 10 ** (decimals or 0)))


def _logarithms(term: _Term) -> Iterator[_Term]:
    """Of the column, and of the factors that it would make as a discount or a tax."""
    values, factors = term.values, [(np.abs(term.values), term.rounding)]
    if values.min() >= 0 and values.max() < 100 and len(np.unique(values)) < 50:
        whole = 1 if values.max() < 1 else 100
        factors += [(whole + sign * values, term.rounding) for sign in (-1, 1)]
    for factor, rounding in factors:
        if (factor > 0).mean() > 0.6:
            positive = np.where(factor > 0, factor, 1)
            yield _Term(term.name, np.log(positive), rounding / positive)


def _exact_fit(target: _Term, terms: list[_Term]) -> tuple[str, ...]:
    """The columns of which the target is a linear function, by least squares without odd rows."""
    y = target.values
    terms = [term for term in terms if np.ptp(term.values)]
    if not terms or not np.ptp(y):
        return ()
    terms.sort(key=lambda term: -abs(np.corrcoef(term.values, y)[0, 1]))
    terms = terms[: min(_MOST_TERMS, len(y) // 5)]
    if not _fits(target, terms):
        return ()
    for term in terms[::-1]:
        if (others := [each for each in terms if each is not term]) and _fits(target, others):
            terms = others
    return tuple(sorted({term.name for term in terms}))


def _fits(target: _Term, terms: list[_Term]) -> bool:
    y, x = target.values, np.column_stack([term.values for term in terms])
    scales = x.std(axis=0)
    x = np.column_stack([(x - x.mean(axis=0)) / scales, np.ones(len(y))])
    rounding = np.column_stack([term.rounding for term in terms]) / scales
    spread, rows = np.abs(y - np.median(y)).mean(), np.ones(len(y), bool)
    typical = np.inf
    for _ in range(8):
        weights = np.linalg.lstsq(x[rows].T @ x[rows], x[rows].T @ y[rows], rcond=1e-12)[0]
        errors = np.abs(y - x @ weights)
        allowed = np.minimum(
            1.5 * (target.rounding + rounding @ np.abs(weights[:-1])), spread / 100
        )
        is_exact = errors <= allowed + 1e-6 * spread
        # What fits only the rows of one label, or by a constant, says nothing.
        if is_exact.mean() >= _EXACT_SHARE and y[is_exact].std() > spread / 10:
            return True
        if (bound := np.quantile(errors, _EXACT_SHARE)) > 0.9 * typical:
            break
        rows, typical = errors <= bound, bound
    return False


def _is_a_whole_multiple(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether it can be divided by the target, in cents or the like, far more often than chance."""
    decimals, rows = _decimals(values), (counts > 1) & (values != 0)
    if decimals is None or (counts % 1).any() or rows.sum() < _FEWEST_ROWS:
        return False
    cents, counts = (values[rows] * 10**decimals).round(), counts[rows]
    by_chance = (cents % np.random.default_rng(0).permutation(counts) == 0).mean()
    share = (cents % counts == 0).mean()
    return bool(share >= 0.9 and (share - by_chance) * len(counts) >= 15 and by_chance < 0.8)


def _groupings(sample: Labelled, rows: np.ndarray) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    """By each column whose values repeat, and by some pairs, such as store and product."""
    codes = {name: each[rows] for name, each in sample.codes.items()}
    names = [name for name, each in codes.items() if 1 < len(np.unique(each)) < 0.9 * len(rows)]
    names = sorted(names, key=sample.numbers.__contains__)[:_MOST_GROUPINGS]
    yield from (((name,), codes[name]) for name in names)
    for one, other in itertools.combinations(names[:4], 2):
        yield (one, other), codes[one] * (codes[other].max() + 1) + codes[other]


def _is_proportional(term: _Term, target: _Term, groups: np.ndarray) -> bool:
    """Each row is compared with the one before it in its group, since prices change at times."""
    rows = np.flatnonzero((term.values != 0) & (target.values != 0))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    x, y = term.values[rows], target.values[rows]
    slack = np.minimum(term.rounding[rows] / np.abs(x) + target.rounding[rows] / np.abs(y), 2e-3)
    pairs = (np.diff(groups[rows]) == 0) & (np.abs(np.diff(y)) > 0.02 * np.abs(y[1:]))
    is_same = np.abs(np.diff(x / y)) <= (slack[1:] + slack[:-1]) * np.abs(x / y)[1:]
    return bool(pairs.sum() >= _FEWEST_ROWS and is_same[pairs].mean() >= 0.6)
