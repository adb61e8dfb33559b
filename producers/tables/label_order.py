"""Whether a table has been sorted by its labels, as a whole or within groups of rows.

A real stream's labels may come in long runs or follow a trend, but they turn back all the time.
Sorted labels turn back only where a new group begins, or where a second export does.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from producers.tables.columns import Column, Kind
from producers.tables.table import Cells

_FEWEST_ROWS = 30
_SAMPLE_ROWS, _ENOUGH_CHANGES, _MOST_COLUMNS = 5000, 2000, 64
_MOST_CLASSES = 100
_LEAST_LOG_ODDS = 14  # a million to one against chance


class _Sample(NamedTuple):
    labels: np.ndarray
    moments: np.ndarray
    codes: dict[str, np.ndarray]  # each column's values, numbered as they first appear


def groups_sorted_by(
    label: Column, chunks: Iterable[tuple[Cells, np.ndarray]], rows: int, keys: Sequence[str]
) -> list[str] | None:
    """The columns within whose values it is sorted, beside the time, or None if it is not.

    Each chunk comes with its rows' times, which are in order. `keys` name a row's model.
    """
    if rows < _FEWEST_ROWS or not (label.kind is Kind.NUMBER or label.values):
        return None
    if not (sample := _sample(label, chunks, rows, keys)):
        return None
    count = len(label.values or ())
    has_classes = 0 < count <= _MOST_CLASSES and (label.whole or label.kind is not Kind.NUMBER)
    for names, arranged in _groupings(sample, keys):
        starts = np.r_[True, arranged.moments[1:] != arranged.moments[:-1]]
        for name in names:
            starts[1:] |= np.diff(arranged.codes[name]) != 0
        if _is_sorted(arranged.labels, starts, has_classes):
            return None if _follows_a_series(arranged, starts) else list(names)
    return None


def _sample(
    label: Column, chunks: Iterable[tuple[Cells, np.ndarray]], rows: int, keys: Sequence[str]
) -> _Sample | None:
    """The first rows, some of the others, and both ends of each run of one label."""
    ranks = {value: rank for rank, value in enumerate(label.values or ())}
    parts, done, changes = [], 0, 0
    for chunk, moments in chunks:
        values = label.convert(chunk[label.name])
        labels = np.array(values if label.kind is Kind.NUMBER else [*map(ranks.get, values)], float)
        known = np.flatnonzero(np.isfinite(labels))
        is_new = np.diff(labels[known], prepend=np.nan) != 0
        numbers, so_far = done + np.arange(len(known)), changes + is_new.cumsum()
        is_kept = (numbers < _SAMPLE_ROWS) | (numbers % (1 + rows // _SAMPLE_ROWS) == 0)
        kept = known[(is_kept | is_new | np.roll(is_new, -1)) & (so_far <= _ENOUGH_CHANGES)]
        names = dict.fromkeys([*keys, *list(chunk)[:_MOST_COLUMNS]]).keys() - {label.name}
        parts.append((labels[kept], moments[kept], {n: chunk[n].take(kept) for n in sorted(names)}))
        done, changes = done + len(known), changes + is_new.sum()
        if changes > _ENOUGH_CHANGES:
            break
    all_labels, all_moments, cells = zip(*parts, strict=True)
    codes = {
        name: pa.concat_arrays([each[name] for each in cells])
        .dictionary_encode()
        .indices.to_numpy()
        for name in cells[0]
    }
    sample = _Sample(np.concatenate(all_labels), np.concatenate(all_moments), codes)
    return sample if done >= _FEWEST_ROWS else None


def _groupings(sample: _Sample, keys: Sequence[str]) -> Iterator[tuple[Sequence[str], _Sample]]:
    yield (), sample
    if keys:  # Each model meets its own rows one after the other, whatever lies between them.
        rows = np.lexsort([sample.codes[name] for name in keys])
        codes = {name: each[rows] for name, each in sample.codes.items()}
        yield keys, _Sample(sample.labels[rows], sample.moments[rows], codes)
    changes = {name: np.count_nonzero(np.diff(each)) for name, each in sample.codes.items()}
    for name in sorted(changes, key=changes.__getitem__):
        if 0 < changes[name] <= len(sample.labels) / 3:
            yield [name], sample


def _is_sorted(labels: np.ndarray, starts: np.ndarray, has_classes: bool) -> bool:
    """`starts` marks the first row of each group."""
    steps = np.where(starts, 0, np.diff(labels, prepend=0))
    changes = np.count_nonzero(steps)
    # One turn is where a second export begins. Among a few groups, it would be too many.
    allowed = changes // 100 + (changes >= 10 or not starts[1:].any())
    turns = min(steps < 0, steps > 0, key=np.count_nonzero)
    if turns.sum() <= allowed and _log_odds(labels, starts, turns) > _LEAST_LOG_ODDS:
        return True
    # Classes may stand in any order. Long runs do that by chance in short groups, which are
    # then mostly of one class.
    groups = starts.cumsum()
    if not has_classes or len(np.unique(groups[steps != 0])) < 0.75 * groups[-1]:
        return False
    returns, seen = np.zeros_like(starts), set[float]()
    for row in np.flatnonzero(starts | (steps != 0)):
        returns[row] = not starts[row] and labels[row] in seen
        seen = {labels[row]} if starts[row] or returns[row] else seen | {labels[row]}
    if returns.sum() > allowed:
        return False
    orders = _log_factorials((starts | returns)[starts | (steps != 0)])
    return _log_odds(labels, starts, returns) - orders > _LEAST_LOG_ODDS


def _log_odds(labels: np.ndarray, starts: np.ndarray, turns: np.ndarray) -> float:
    """Against shuffled groups coming out sorted, with so many turns wherever they suit."""
    runs = starts | turns | (np.diff(labels, prepend=np.nan) != 0)
    arrangements = _log_factorials(starts | turns) - _log_factorials(runs)
    return arrangements - turns.sum() * np.log(len(labels))


def _log_factorials(starts: np.ndarray) -> float:
    """The sum of log n! over the lengths of the stretches that begin at `starts`."""
    rows = np.arange(len(starts))
    return float(np.log(1 + rows - np.maximum.accumulate(rows * starts)).sum())


def _follows_a_series(sample: _Sample, starts: np.ndarray) -> bool:
    """Whether every group lists the same products, say, or hours. Then those made the order."""
    groups, rows = starts.cumsum(), len(starts)
    return any(
        each.max() < rows / 2
        and (np.diff(each)[~starts[1:]] > 0).mean() > 0.9
        and len(np.unique(groups * rows + each)) > 0.95 * rows
        for each in sample.codes.values()
    )
