"""What each column of a table is to `model = "auto"`, told by its name and its first values.

    time       the column by which the table has been put in order
    text       cells of several words that seldom repeat
    category   other text, and whole numbers that name things and do not measure them
    series     the categories that, with the time, tell each row of a panel from the others
    entity     a category of many values that recur, where rows have a time and no series
    nothing    what names a single row

No rule compares a column with the target, so the labels do not leak into their own scores.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from producers.tables import Column, Kind, Table
from producers.tables.names import MOMENTS, PERIODS, words
from producers.tables.time_columns import are_dates
from producers.times import TimeError, form_of

_SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 500_000, 2000
_MOST_SERIES_COLUMNS, _MOST_CANDIDATES = 3, 8
_FEWEST_ENTITIES, _MOST_ENTITY_COLUMNS = 100, 3
_SERIAL_DAYS = 25_569, 73_051  # 1970 and 2100, as spreadsheets count days

# By the last word of a column's name.
_THINGS = {
    *("id", "code", "key", "sku", "upc", "ean", "isbn", "zip", "zipcode", "postcode"),
    *("store", "shop", "branch", "site", "station", "warehouse", "region", "country", "city"),
    *("product", "item", "article", "part", "brand", "category", "dept", "department", "series"),
    *("user", "customer", "client", "account", "merchant", "supplier", "vendor", "device"),
    *("card", "terminal", "member", "patient", "seller", "buyer", "driver", "employee"),
}
_CLASSES = {"class", "label", "type", "category", "cluster", "segment", "status", "group", "code"}
# By any word of it.
_AMOUNTS = {
    *("price", "cost", "amount", "revenue", "sales", "sold", "demand", "salary", "income"),
    *("quantity", "qty", "units", "count", "total", "per", "orders", "visits", "claims"),
    *("size", "area", "weight", "length", "distance", "duration", "age", "year"),
}

IDENTIFIER = "it identifies rows"
_UNREAD = "its times cannot be read as dates (--time says why)"

Sample = dict[str, list[Any]]


@dataclass
class Roles:
    """By name. A column that is in none of these is a number."""

    time: str | None = None
    text: list[str] = field(default_factory=list)
    series: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    entities: list[str] = field(default_factory=list)  # among the categories
    left_out: dict[str, str] = field(default_factory=dict)  # with the cause
    notes: list[str] = field(default_factory=list)

    @property
    def row_id(self) -> str | None:
        """The column that is likeliest to be what a late label names its event by."""
        found = [name for name, cause in self.left_out.items() if cause == IDENTIFIER]
        return min(found, key=lambda name: words(name)[-1:] != ["id"], default=None)


def recognise(table: Table, columns: Sequence[Column], given: Roles) -> Roles:
    """Adds to what the user has `given`."""
    told = {given.time, *given.text, *given.series, *given.categorical}
    free = [column for column in columns if column.name not in told]
    sample = _sample(table, [c for c in (*columns, table.key) if c and _may_have_a_role(c, told)])
    roles = Roles(
        given.time, [*given.text], [*given.series], [*given.categorical], [*given.entities]
    )

    def take(column: Column, role: str) -> None:
        roles.notes.append(f"column {column.name!r} is taken for {role}")

    values = {name: [v for v in cells if v is not None] for name, cells in sample.items()}
    for column in free:
        if column.name == table.time and not roles.time:
            roles.time = column.name
            take(column, "the time")
    for column in free:
        name, filled = column.name, values.get(column.name, [])
        if column.kind is Kind.EMPTY:
            roles.left_out[name] = "it is empty"
        elif name == roles.time or not filled:
            continue
        elif column.kind is not Kind.NUMBER and are_dates(filled):
            roles.left_out[name] = "it holds dates, and is not the rows' time (see --time)"
        elif column.kind is Kind.NUMBER and _are_serial_dates(name, filled):
            roles.notes.append(
                f"column {name!r} is taken for a number; if it holds a spreadsheet's day numbers, "
                "save them as dates"
            )
        elif column.kind is Kind.TEXT and _is_free_text(filled):
            roles.text.append(name)
            take(column, "free text")
        elif column.kind is not Kind.NUMBER or (column.whole and _are_codes(name, filled)):
            # One or two values prove little, unless the column is named as the rows' id.
            if len(set(filled)) > max(0 if column is table.id else 2, 0.95 * len(filled)):
                roles.left_out[name] = _UNREAD if column.kind is Kind.DATE else IDENTIFIER
                continue
            roles.categorical.append(name)
            if column.kind is Kind.NUMBER:
                take(column, "ids, not amounts")
    if not roles.series:
        roles.series = _series(table, columns, sample, roles)
        if roles.series:
            names = " with ".join(map(repr, roles.series))
            roles.notes.append(f"column {names} is taken for the name of a series")
    if roles.time and not (roles.series or roles.entities):
        roles.entities = _recurring([name for name in roles.categorical if name in values], values)
        if roles.entities:
            names = ", ".join(map(repr, roles.entities))
            roles.notes.append(
                f"the values of {names} recur, so each gets a history; see --entities"
            )
    return roles


def holds_amounts(table: Table, target: Column, is_panel: bool) -> bool:
    """Whether a target of a few whole numbers counts something, and does not number classes."""
    named = words(target.name)
    if _CLASSES.intersection(named[-1:]):
        return False
    if is_panel or _AMOUNTS.intersection(named):
        return True
    # Counts start at 0, rise to one peak at most, and thin out. Classes are numbered at will.
    counts = Counter(label for label in _sample(table, [target])[target.name] if label is not None)
    if len(counts) < 4 or min(counts) != 0:
        return False
    roots = np.sqrt([count for _, count in sorted(counts.items())])  # whose noise is about 0.5
    steps, peak = np.diff(roots), roots.argmax()
    has_one_peak = (steps[:peak] > -2).all() and (steps[peak:] < 2).all()
    return bool(has_one_peak and roots[-1] < roots[peak] / 2)


def time_unit(table: Table, time: str) -> str | None:
    """Of a column of epochs, unless that is seconds. The settings then hold a stream to it."""
    column = table.features[table.feature_names.index(time)]
    with suppress(TimeError):
        form = form_of(_sample(table, [column])[time][:1000] if column.kind is Kind.NUMBER else ())
        return form if form in ("ms", "us", "ns", "d") else None
    return None


def _may_have_a_role(column: Column, told: set[str | None]) -> bool:
    """Measurements have none, and a wide table is mostly those."""
    if column.kind is Kind.NUMBER and column.name not in told:
        return column.whole or not MOMENTS.isdisjoint(words(column.name))
    return column.kind in (Kind.NUMBER, Kind.TEXT, Kind.DATE, Kind.TIME)


def _sample(table: Table, columns: Sequence[Column]) -> Sample:
    sample: Sample = {column.name: [] for column in columns}
    columns = list({column.name: column for column in columns}.values())
    most = max(_FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS // max(1, len(columns)))
    for chunk in table.chunks(columns) if columns else ():
        for cells, more in zip(sample.values(), chunk, strict=True):
            cells += more[: most - len(cells)]
        if len(cells) == most:
            break
    return sample


def _recurring(names: list[str], values: Sample) -> list[str]:
    """Ids of which there are many, and which come again. A few values are only a category."""
    distinct = {name: len(set(values[name])) for name in names}
    found = [n for n in names if _FEWEST_ENTITIES <= distinct[n] <= len(values[n]) / 1.5]
    return sorted(found, key=lambda name: -distinct[name])[:_MOST_ENTITY_COLUMNS]


def _are_serial_dates(name: str, values: list[float]) -> bool:
    first, last = _SERIAL_DAYS
    return not MOMENTS.isdisjoint(words(name)) and first <= min(values) <= max(values) <= last


def _is_free_text(values: list[str]) -> bool:
    distinct = set(values)
    length = sum(len(text.split()) for text in distinct) / len(distinct)
    # Chinese and Japanese have no spaces between their words.
    is_unspaced = sum(len(text.encode()) > max(20, 2 * len(text)) for text in distinct)
    if len(distinct) > len(values) / 4:
        return (length >= 2 or is_unspaced > len(distinct) / 2) and len(distinct) > 10
    return length >= 4 and len(distinct) > 50


def _names_things(name: str) -> bool:
    named = words(name)
    if named[-1:] in (["no"], ["nr"], ["nbr"], ["number"]):
        return len(named) > 1
    is_amount = not _AMOUNTS.isdisjoint(named) and named[-1] not in ("id", "code")
    return not (is_amount or _THINGS.isdisjoint(named[-1:]))


def _are_codes(name: str, values: list[int]) -> bool:
    """By its name, or because a value repeats far more often than the next one up occurs.

    An amount that is common has neighbours that are common too, unless it is a round number.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2 or distinct[0] < -1:
        return False
    if _names_things(name):
        return True
    is_ordered = not (_AMOUNTS | PERIODS).isdisjoint(words(name))
    if is_ordered or not 10 <= len(distinct) <= len(values) / 2:
        return False
    is_round = np.isin(distinct % 10, (0, 5)) | (distinct % 100 == 99)
    if np.median(values) < 1000 or is_round.mean() > 0.5:
        return False
    # The commonest may be a cap or a default.
    counts = np.where(is_round, 0, np.minimum(counts, np.sort(counts)[-3]))
    steps = np.diff(distinct)
    neighbours = (counts[:-1] * counts[1:])[steps == np.gcd.reduce(steps)].sum()
    return bool(neighbours < (counts * (counts - 1)).sum() / 4)


def _series(table: Table, columns: Sequence[Column], sample: Sample, roles: Roles) -> list[str]:
    """In a panel each series has one row at each of many of the times."""
    whole = [c.name for c in columns if c.whole and c.name not in (roles.time, *roles.left_out)]
    periods = [name for name in whole if PERIODS.intersection(words(name)[-1:])]
    others = [name for name in whole if name not in periods and _AMOUNTS.isdisjoint(words(name))]
    names = [n for n in dict.fromkeys((*roles.categorical, *roles.text, *others)) if n in sample]
    time, key = [roles.time] if roles.time in sample else [], [table.key.name] if table.key else []
    # An hour beside a date, or a week beside a year, is a part of the time.
    clocks = [time, *([*time, period] for period in periods[:_MOST_CANDIDATES]), [*time, *periods]]
    codes: dict[str, np.ndarray] = {}
    for clock in filter(None, clocks):
        when = _numbered(sample, [*clock, *key])  # Each key has a model of its own.
        rows, moments = len(when), when.max() + 1
        if not 3 <= moments <= rows / 1.5:
            continue
        codes = codes or {name: _numbered(sample, [name]) for name in names}
        candidates = [name for name, each in codes.items() if 0 < each.max() < rows / 2]
        candidates = candidates[:_MOST_CANDIDATES]
        # What all of them together cannot tell apart, no few of them can.
        if _numbered(sample, [*clock, *key, *candidates]).max() + 1 < 0.99 * rows:
            continue
        for chosen in _smallest_first(candidates):
            series = _combined([codes[name] for name in chosen])
            is_dense = rows >= max(2, 0.3 * moments) * (series.max() + 1)
            if is_dense and _combined([when, series]).max() + 1 >= 0.99 * rows:
                return list(chosen)
    return []


def _smallest_first(names: list[str]) -> Iterator[tuple[str, ...]]:
    for count in range(1, _MOST_SERIES_COLUMNS + 1):
        yield from itertools.combinations(names, count)


def _numbered(sample: Sample, names: list[Any]) -> np.ndarray:
    """A number from 0 up for each different row of these columns."""
    numbers: dict[tuple[Any, ...], int] = {}
    rows = zip(*(sample[name] for name in names), strict=True)
    return np.array([numbers.setdefault(row, len(numbers)) for row in rows])


def _combined(codes: list[np.ndarray]) -> np.ndarray:
    joint = np.ravel_multi_index(codes, [each.max() + 1 for each in codes])
    return np.unique(joint, return_inverse=True)[1]
