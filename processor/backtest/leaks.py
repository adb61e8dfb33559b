"""Columns that give the label away, found in a sample of a table's or a topic's rows.

A strong feature leaves some noise. A column that was worked out from the label, or filled in once
that was known, leaves none beyond rounding and a few odd rows. Only that is called a leak.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from processor.backtest import formulas
from processor.backtest.labelled import Labelled, numbered

COPY = "always equals the target"

_FEWEST_ROWS, _FEWEST_OF_A_KIND = 30, 10
_MOST_CLASSES, _MOST_WORDS = 100, 100
_ODD_SHARE = 0.01


class Leak(NamedTuple):
    """The `cause` has the columns for its subject. No score rests on one that `is_left_out`."""

    columns: tuple[str, ...]
    cause: str
    is_left_out: bool = False

    @property
    def remedy(self) -> str:
        if self.is_left_out:
            return "It is left out, so no score rests on it."
        which = "them" if self.columns[1:] else "it"
        return (
            "No live stream gets these scores, unless that is known before the label is. "
            f"Leave {which} out with --exclude, or take {which} out of the settings' `features`."
        )


def find_leaks(sample: Labelled) -> list[Leak]:
    leaks = [Leak((name,), COPY) for name in sample.columns if _is_a_copy(sample, name)]

    def others() -> Labelled:
        return sample.without(name for leak in leaks for name in leak.columns)

    if len(sample.labels) < _FEWEST_ROWS or len(set(sample.labels)) < 2:
        return leaks
    classes = numbered(sample.labels)
    for name in others().columns:
        if cause := next(_causes(sample, name, classes), None):
            leaks.append(Leak((name,), cause))
    # Each is looked for among the columns that are left, since it would hide the next.
    while sample.amounts is not None and (found := formulas.find(others())):
        leaks.append(Leak(*found))
    return leaks


def _is_a_copy(sample: Labelled, name: str) -> bool:
    """Whether the column equals the label wherever it is filled, and not by chance."""
    pairs = zip(sample.columns[name], sample.labels, strict=True)
    if any(value is not None and value != label for value, label in pairs):
        return False
    filled = [value for value in sample.columns[name] if value is not None]
    return bool(filled) and _minority(numbered(filled)) >= _FEWEST_OF_A_KIND


def _causes(sample: Labelled, name: str, classes: np.ndarray) -> Iterator[str]:
    numbers, codes, amounts = sample.numbers.get(name), sample.codes[name], sample.amounts
    has_classes = classes.max() < min(_MOST_CLASSES, len(classes) / 5)
    if numbers is not None and amounts is not None and _is_monotone(numbers, amounts):
        yield "is the target on another scale"
    is_unusual = classes != np.bincount(classes).argmax()
    for state, rows, least_share in _marks(sample, name, has_classes):
        if has_classes and (row := _marked_class(rows, classes, least_share)) is not None:
            yield f"{state} only where the target is {sample.labels[row]!r:.40}"
        # Amounts, such as those of claims, may be of two kinds: the usual one, and any other.
        row = _marked_class(rows, is_unusual, max(0.5, least_share))
        if row is not None and is_unusual[row]:
            yield f"{state} only where the target is not {sample.labels[is_unusual.argmin()]!r:.40}"
    if has_classes and _maps_onto(codes, classes):
        yield "has one value of the target for each of its own"
    if has_classes and numbers is not None and _separates(numbers, classes):
        yield "parts the target's values without overlap"
    if amounts is not None and _are_bands(codes, amounts):
        yield "names the band that the target lies in"


def _marks(
    sample: Labelled, name: str, has_classes: bool
) -> Iterator[tuple[str, np.ndarray, float]]:
    """Ways in which some rows stand out, each with the share of a class that it must cover."""
    values, codes = sample.columns[name], sample.codes[name]
    is_filled = np.array([value is not None for value in values])
    yield "is filled", is_filled, 0.2
    yield "is empty", ~is_filled, 0.9
    is_usual = codes == np.bincount(codes).argmax()
    if sample.amounts is None and codes.max() > 1:
        yield f"differs from {values[is_usual.argmax()]!r:.40}", ~is_usual, 0.5
    if has_classes and name not in sample.numbers and codes.max() >= len(codes) / 5:
        yield from ((f"has the word {w!r:.40}", rows, 0.95) for w, rows in _common_words(values))


def _marked_class(is_marked: np.ndarray, classes: np.ndarray, least_share: float) -> int | None:
    """A row of the one class that the marked rows have, if they are that share of it or more."""
    if is_marked.sum() < _FEWEST_OF_A_KIND:
        return None
    is_of_it = classes == np.bincount(classes[is_marked]).argmax()
    by_chance = is_marked.sum() * (1 - is_of_it.mean())
    strays = (is_marked & ~is_of_it).sum()
    is_pure = by_chance >= _FEWEST_OF_A_KIND and strays <= _ODD_SHARE * by_chance
    return int(is_of_it.argmax()) if is_pure and is_marked[is_of_it].mean() >= least_share else None


def _minority(classes: np.ndarray) -> int:
    """The rows that a guess of the commonest class gets wrong."""
    return len(classes) - np.bincount(classes).max()


def _maps_onto(codes: np.ndarray, classes: np.ndarray) -> bool:
    """A value that occurs once is no evidence, so an id does not count as a map."""
    repeats = np.bincount(codes)[codes] > 1
    if codes.max() >= len(codes) / 5 or repeats.mean() < 0.9:
        return False
    counts = np.zeros((codes.max() + 1, classes.max() + 1), int)
    np.add.at(counts, (codes[repeats], classes[repeats]), 1)
    errors, minority = repeats.sum() - counts.max(axis=1).sum(), _minority(classes[repeats])
    return minority >= _FEWEST_OF_A_KIND and errors <= _ODD_SHARE * minority


def _separates(numbers: np.ndarray, classes: np.ndarray) -> bool:
    """Whether each class has a range of its own. Equal numbers count against that."""
    if (known := np.isfinite(numbers)).mean() < 0.5:
        return False
    numbers, classes = numbers[known], classes[known]
    turns = max(
        np.count_nonzero(np.diff(classes[np.lexsort([sign * classes, numbers])]))
        for sign in (1, -1)
    )
    minority = _minority(classes)
    _, codes = np.unique(numbers, return_inverse=True)
    is_mixed = (
        np.bincount(codes, classes**2) * np.bincount(codes) > np.bincount(codes, classes) ** 2
    )
    strays = turns - (len(np.unique(classes)) - 1) + is_mixed[codes].sum()
    return minority >= _FEWEST_OF_A_KIND and strays <= _ODD_SHARE * minority


def _is_monotone(numbers: np.ndarray, amounts: np.ndarray) -> bool:
    """Whether the one never turns back as the other rises, and both move often."""
    if (known := np.isfinite(numbers)).sum() < _FEWEST_ROWS:
        return False
    # Two things that only grow with time would pass for that.
    if (np.diff(amounts[known]) >= 0).all():
        return False
    for x in (numbers[known], -numbers[known]):
        rows = np.lexsort([amounts[known], x])
        steps, moves = np.diff(amounts[known][rows]), np.diff(x[rows]) > 0
        rises, falls = (steps[moves] > 0).sum(), (steps[moves] < 0).sum()
        is_fine = rises >= 20 or (rises >= 2 and not steps[~moves].any() and moves.mean() < 0.2)
        if is_fine and falls <= _ODD_SHARE * rises:
            return True
    return False


def _are_bands(codes: np.ndarray, amounts: np.ndarray) -> bool:
    """Whether its values cut the amounts into ranges that touch. True groups lie further apart."""
    rows = np.lexsort([codes, amounts])
    cuts = np.flatnonzero(np.diff(codes[rows]))
    if len(cuts) != codes.max() or not 0 < len(cuts) < len(codes) / 10:
        return False
    distinct, places = np.unique(amounts[rows], return_inverse=True)
    gaps = np.diff(distinct)
    if len(distinct) < 3 * len(cuts) + 3 or np.bincount(codes).max() > len(codes) - 10:
        return False
    # An amount that is often exactly 0, as when a shop is shut, has a known cause as a rule.
    if len(cuts) == 1 and places[cuts[0]] == 0:
        return False
    return all(
        gaps[min(at, len(gaps) - 1)] <= 8 * np.median(gaps[max(0, at - 10) : at + 10])
        for at in places[cuts]
    )


def _common_words(texts: Sequence[str | None]) -> Iterator[tuple[str, np.ndarray]]:
    """Each with the rows that have it."""
    rows = [set(re.findall(r"[^\W\d]+", str(text or "")[:1000].casefold())) for text in texts]
    counts = Counter(itertools.chain.from_iterable(map(sorted, rows)))
    for word, _ in counts.most_common(_MOST_WORDS):
        yield word, np.array([word in row for row in rows])
