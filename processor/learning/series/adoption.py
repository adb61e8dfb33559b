"""Bringing a series' values to other settings: another period, aggregate or meaning of its gaps."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from processor.learning.series.timeline import Series, Window
from processor.periods import Calendar, Period


class Rule(NamedTuple):
    """By which rows become values."""

    period: str
    is_sum: bool
    gaps_are_zero: bool


def adopt(series: Series, rule: Rule, calendar: Calendar, kept: int) -> None:
    """In place. What it has learned of itself starts again, since its values are others now."""
    by_slot, offset = defaultdict(list), series.known.offset if series.known else 0
    # If only the gaps have another meaning, the open period and the plans stand.
    stands = (series.rule or ())[:2] == rule[:2]
    if series.open and not stands:
        place, value, count, *_ = series.open
        series.window = series.window.with_value(place.slot, value, count, kept)
    for wall, value, rows in _points(series, rule):
        by_slot[calendar.period.slot(wall)].append((value, rows))
    was = Period.of(series.rule[0]) if series.rule else calendar.period
    # The periods that a longer one is cut into have no values of their own, and are no gaps.
    is_finer, window = calendar.period.seconds < was.seconds, Window()
    if stands and series.known and rule.gaps_are_zero and by_slot:
        by_slot.setdefault(series.known.slot, [(0.0, 0)])
    for slot, points in sorted(by_slot.items()):
        values, rows = np.transpose(points)
        value = values.sum() if rule.is_sum else values.mean()
        value *= calendar.period.seconds / was.seconds if is_finer and rule.is_sum else 1
        are_zero = rule.gaps_are_zero and not is_finer
        window = window.with_value(slot, value, int(rows.sum()), kept, are_zero)
    # What it learned under another period is passed over anyway, and requests may still need it.
    if was == calendar.period:
        series.learned = None
    series.window, series.rule, series.early = window, rule, []
    if not stands:
        series.known, series.open, series.plans, series.published = None, None, {}, []
    if window.rows and not stands:
        series.known = calendar.place(calendar.period.start(window.newest) - offset, offset)
        series.last_row = series.known.number


def _points(series: Series, rule: Rule) -> list[tuple[float, float, int]]:
    """For each period that has had rows: its wall clock, its value by this rule, and its rows."""
    if not series.rule:
        return [(wall, value, 1) for wall, value in series.early]
    was, window = Rule(*series.rule), series.window
    start, values = Period.of(was.period).start, np.frombuffer(window.values).tolist()
    return [
        (start(window.newest - back), value * rows ** (rule.is_sum - was.is_sum), rows)
        for back, (value, rows) in enumerate(zip(values, window.rows, strict=True))
        if rows and not math.isnan(value)
    ]
