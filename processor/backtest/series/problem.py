"""A table as series: its period, what its rows and its gaps mean, and the settings for that."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from processor.backtest import table as tables
from processor.backtest.inference import AutoOptions, infer_problem
from processor.backtest.problem import Keys, Problem
from processor.backtest.table import TableSource
from processor.features.times import Moments
from processor.periods import DAY, MOST_STEPS, Calendar, Period, Place, offset_of
from processor.refusals import RefusalError
from processor.settings import StreamSettings
from producers.errors import DriftlineError
from producers.tables import Kind, TableOptions
from producers.tables.names import listing, words

_MOST_GAPS = 200_000  # from which the period is told
_FEWEST_MOMENTS = 20  # beside which one can be told for a stray
_MOST_RETURNS, _FEWEST_ONES = 0.25, 0.2  # of the rows of a log of counts
_FEWEST_UNEVEN = 0.1  # periods with no row, and rows that share a period, for each row
# Values cannot tell takings from readings, so the name of the target has to.
_TOTALS = {"revenue", "sales", "sold", "turnover", "income", "spend", "amount", "quantity", "qty"}
_RATIOS = {"average", "avg", "mean", "median", "per", "price", "rate", "ratio", "share", "index"}


class Asked(NamedTuple):
    """What the user says of the forecasts. The table, or `--config`, says the rest."""

    horizon: int | None = None
    period: str | None = None
    aggregate: str | None = None
    gaps: str | None = None
    quantiles: Sequence[float] | None = None


class Row(NamedTuple):
    key: str | None
    values: list[Any]  # of the stream's fields
    label: float | None
    moment: datetime
    name: tuple[Any, ...]  # the fields of its series, as the table has them


@dataclass(frozen=True)
class SeriesProblem:
    source: TableSource
    keys: Keys
    notes: Sequence[str]
    first: Place  # of the periods with a label, as far as the table has them whole
    last: Place

    @property
    def stream(self) -> StreamSettings:
        return self.source.settings(self.keys).stream(self.source.stream)


def series_problem(
    path: Path,
    options: TableOptions,
    asked: Asked,
    task: str | None = None,
    auto: AutoOptions | None = None,
    given: StreamSettings | None = None,
) -> SeriesProblem:
    """With `given` settings, only what they leave open is inferred."""
    if task not in (None, "regression", "count"):
        raise DriftlineError(f"a forecast is of amounts: --task is regression or count, not {task}")
    if asked.horizon is not None and asked.horizon not in range(1, MOST_STEPS + 1):
        raise DriftlineError(
            f"--horizon is from 1 to {MOST_STEPS:,} periods, not {asked.horizon!r}; see --period"
        )
    options = replace(options, keep_order=False, only_by_time=True)
    if given:
        found = tables.given_problem(path, replace(options, time=options.time or given.time), given)
    else:
        found = _usable(infer_problem(path, options, task or "regression", auto or AutoOptions()))
    said = {name: value for name, value in asked._asdict().items() if value is not None}
    keys, source = found.keys | said, found.source
    if not keys.get("time"):
        raise DriftlineError("a forecast needs each row's time; name its column with --time")
    if not keys.get("horizon"):
        raise DriftlineError("say how many periods ahead to forecast with --horizon")
    # Any period will do to read the rows by.
    stream = source.settings(keys | {"period": keys.get("period", "1d")}).stream(source.stream)
    survey, notes = _Survey(rows_of(source, stream), source.length), [*found.notes]
    if not survey.moments:
        raise DriftlineError(f"{path}: no row has a time, a series and a label")
    if "period" not in keys:
        keys["period"] = str(survey.period())
        notes.append(f"the period is taken to be {keys['period']}; see --period")
    calendar = Calendar(Period.of(keys["period"]), Moments(stream, stream.time).zone)
    survey.refuse_wrong_dates(calendar.period, f"{path}: column {stream.time!r}", "gaps" in keys)

    several, absent = _repeats_and_gaps(rows_of(source, stream), calendar)
    if not (given or task):
        returns = _MOST_RETURNS * source.length * bool(several)
        is_count = source.target.whole and survey.negatives <= returns
        keys["task"] = "count" if is_count else "regression"
    if several and "aggregate" not in keys:
        adds_up = keys["task"] == "count" or _names_a_total(source.target.name)
        keys["aggregate"] = "sum" if adds_up else "mean"
        done = "summed" if keys["aggregate"] == "sum" else "averaged"
        notes.append(
            f"{several:,} row(s) share a period with another, and are {done}; see --aggregate"
        )
    is_sum = keys.get("aggregate") == "sum"
    if absent and "gaps" not in keys:
        meaning = "0" if is_sum or keys["task"] == "count" else "missing"
        notes.append(f"{absent:,} period(s) of a series have no row, and are {meaning}; see --gaps")
    if survey.unplaced:
        notes.append(f"{survey.unplaced:,} row(s) have no time, series or key, and are skipped")
    first, last = (place_of(calendar, pick(survey.moments)) for pick in (min, max))
    if is_sum and several:
        starts_late, ends_early = survey.cuts(calendar)
        first, last = calendar.later(first, starts_late), calendar.later(last, -ends_early)
        notes += ["the table begins inside its first period, which is left out"] * starts_late
        notes += ["the table ends inside its last period, so that is forecast too"] * ends_early
    return SeriesProblem(source, keys, notes, first, last)


def _names_a_total(column: str) -> bool:
    return not _TOTALS.isdisjoint(words(column)) and _RATIOS.isdisjoint(words(column))


def with_sales_summed(problem: Problem[TableSource]) -> Problem[TableSource]:
    """With a `period`, if the table is a log of single sales. Row by row, a series would never
    be 0, and its forecast would be the size of a sale and not the demand.

    Counts that have lost their zeros show it: none is 0, and many are 1.
    """
    keys, source = problem.keys, problem.source
    labels = source.target.values or ()
    is_count = keys["task"] in ("regression", "count") and source.target.whole
    if not (is_count and keys.get("time") and keys.get("series")) or 0 in labels or 1 not in labels:
        return problem
    stream = source.settings(keys).stream(source.stream)
    survey = _Survey(rows_of(source, stream), source.length)
    rows = survey.moments.total()
    are_sales = survey.ones >= _FEWEST_ONES * rows and survey.negatives <= _MOST_RETURNS * rows
    if not (are_sales and survey.gaps):
        return problem
    calendar = Calendar(survey.period(), Moments(stream, stream.time).zone)
    several, absent = _repeats_and_gaps(rows_of(source, stream), calendar)
    if several + absent < _FEWEST_UNEVEN * rows:
        return problem
    problem = _usable(problem)
    note = (
        f"the rows are taken for single sales: they are summed by periods of {calendar.period}, "
        "and a period with no row is 0. To predict each row by itself, use --gaps missing"
    )
    summed = problem.with_keys(task="count", period=str(calendar.period), aggregate="sum")
    return replace(summed, notes=(*problem.notes, note))


def rows_of(source: TableSource, stream: StreamSettings) -> Iterator[Row]:
    """In the order of their time, without those that have no place."""
    table, fields = source.table, stream.fields
    read = lru_cache(4096)(Moments(stream, stream.time).read)
    time, parts = fields.index(stream.time), [*map(fields.index, stream.series)]
    for chunk in table.chunks([source.target, *table.features, *filter(None, [table.key])]):
        keys = chunk.pop() if table.key else itertools.repeat(None)
        labels, *columns = chunk
        names = zip(*(columns[at] for at in parts), strict=True) if parts else itertools.repeat(())
        try:
            moments = [*map(read, columns[time])]
        except RefusalError as error:
            raise DriftlineError(f"{table.path}: {error}") from None
        for row in map(Row, keys, zip(*columns, strict=True), labels, moments, names):  # type: ignore[arg-type]
            has_name = row.name.count(None) < len(parts) or not parts
            if row.moment and has_name and (row.key is not None or not table.key):
                yield row


def place_of(calendar: Calendar, moment: datetime) -> Place:
    return calendar.place(moment.timestamp(), offset_of(moment))


def _usable(problem: Problem[TableSource]) -> Problem[TableSource]:
    """A period has no use for words or for a history. An entity is then a plain category."""
    keys, source = dict(problem.keys), problem.source
    text, entities = keys.pop("text", []), keys.pop("entities", [])
    keys["features"] = [name for name in keys["features"] if name not in text]
    keys |= {"categorical": [*keys.get("categorical", ()), *entities]} if entities else {}
    features = tuple(column for column in source.table.features if column.name not in text)
    notes = [note for note in problem.notes if "--entities" not in note and "free text" not in note]
    notes += [f"column {listing(text)} is left out: it holds free text"] * bool(text)
    if source.target.kind is Kind.BOOLEAN:
        raise DriftlineError(f"the target {source.target.name!r} must hold numbers")
    source = TableSource(replace(source.table, features=features), source.target, False)
    return replace(problem, source=source, keys=keys, notes=notes)


class _Survey:
    """Of the rows with a label."""

    def __init__(self, rows: Iterator[Row], length: int) -> None:
        self.moments = Counter[datetime]()
        self.gaps, self.negatives, self.ones, self.unplaced = Counter[float](), 0, 0, length
        latest: dict[Any, datetime] = {}
        for position, (key, _, label, moment, name) in enumerate(rows):
            self.unplaced -= 1
            if label is None:
                continue
            self.moments[moment] += 1
            self.negatives += label < 0
            self.ones += label == 1
            if position < _MOST_GAPS or not self.gaps:
                earlier, latest[key, name] = latest.get((key, name)), moment
                if earlier and moment != earlier:
                    self.gaps[_between(earlier, moment, moment.fold)] += 1

    def period(self) -> Period:
        """The shortest common gap, if the others are multiples of it. A log of events gets days."""
        rows = self.gaps.total()
        if not rows:
            raise DriftlineError(
                "no series has rows at two times, so name the period with --period"
            )
        # A month may be dated by its first Monday, or its last Friday.
        has_few_days = len({moment.day for moment in self.moments}) <= 10
        is_by_month = has_few_days and any(gap % (28 * DAY) for gap in self.gaps)
        for months in (12, 6, 3, 1) if is_by_month else ():
            length = months * 30.44 * DAY
            misses = {gap: gap - max(round(gap / length), 1) * length for gap in self.gaps}
            if sum(n for gap, n in self.gaps.items() if abs(misses[gap]) < 7 * DAY) >= 0.95 * rows:
                return Period.of(f"{months}mo")
        common = [gap for gap, count in self.gaps.items() if count >= 0.05 * rows]
        step = math.gcd(*map(round, common))
        fitting = sum(count for gap, count in self.gaps.items() if step and not gap % step)
        is_grid = fitting >= 0.95 * rows and (step % DAY == 0 or self.gaps[step] >= 0.4 * rows)
        if is_grid and step and (step % DAY == 0 or DAY % step == 0):
            return Period.of(step)
        span = (max(self.moments) - min(self.moments)).total_seconds()
        return Period.of("1d" if span >= 7 * DAY else "1h")

    def refuse_wrong_dates(self, period: Period, where: str, are_gaps_meant: bool) -> None:
        """A stray date at the end would leave every series with a long gap before its forecast."""
        moments = sorted(self.moments)
        gaps = np.diff([moment.timestamp() for moment in moments]) / period.seconds
        if not len(gaps):
            return
        at, others = int(gaps.argmax()), np.delete(gaps, gaps.argmax())
        rows_after = sum(self.moments[moment] for moment in moments[at + 1 :])
        is_stray = (
            len(gaps) >= _FEWEST_MOMENTS
            and gaps[at] > 3 * max(others.max(), 1)
            and rows_after <= max(0.1 * self.moments.total() / gaps.sum(), 1)
        )
        if (is_vast := gaps[at] > max(MOST_STEPS, others.sum())) or is_stray > are_gaps_meant:
            raise DriftlineError(
                f"{where} goes from {moments[at].isoformat()} to {moments[at + 1].isoformat()}, a "
                f"gap of {gaps[at]:,.0f} periods. Correct the wrong date, or "
                + ("see --period" if is_vast else "say with --gaps what those periods were")
            )

    def cuts(self, calendar: Calendar) -> tuple[bool, bool]:
        """Whether the first period lacks its start, and the last its end: a stretch in which nine
        in ten of the others have rows, and more than a trifle of them."""
        places = [place_of(calendar, moment) for moment in self.moments]
        numbers, rows = np.array([p.number for p in places]), np.array([*self.moments.values()])
        times = np.array([1000 * moment.timestamp() for moment in self.moments])
        since = times - [calendar.end(calendar.later(place, -1)) for place in places]
        left = [*map(calendar.end, places)] - times

        def is_cut(margins: np.ndarray, own: int) -> bool:
            slack = 1000 * 3600 * (calendar.period.seconds > DAY)  # for a clock change
            are_beyond = margins < margins[numbers == own].min() - slack
            share = len(np.unique(numbers[are_beyond])) / (len(np.unique(numbers)) - 1)
            return bool(share >= 0.9 and rows[are_beyond].sum() > 0.02 * rows.sum())

        if len(np.unique(numbers)) < 4:
            return False, False
        return is_cut(since, numbers.min()), is_cut(left, numbers.max())


@lru_cache(4096)
def _between(earlier: datetime, later: datetime, _: int) -> float:
    """Whole days by the wall clock, and anything else as it passes.

    The cache needs the fold, which equality passes over.
    """
    wall = (later.replace(tzinfo=None) - earlier.replace(tzinfo=None)).total_seconds()
    return wall if wall and not wall % DAY else later.timestamp() - earlier.timestamp()


def _repeats_and_gaps(rows: Iterator[Row], calendar: Calendar) -> tuple[int, int]:
    """The labelled rows whose period has had one, and the periods that a series skips."""
    latest, labelled, several, absent = dict[Any, int](), dict[Any, int](), 0, 0
    moment, number = None, 0
    for row in rows:
        if row.moment is not moment:
            moment, number = row.moment, place_of(calendar, row.moment).number
        if row.label is not None:
            several += labelled.get(series := (row.key, row.name)) == number
            absent += max(number - latest.get(series, number) - 1, 0)
            labelled[series] = number
        latest[row.key, row.name] = number
    last = max(labelled.values())
    return several, absent + sum(max(last - latest[series], 0) for series in labelled)
