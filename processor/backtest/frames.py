"""`driftline.forecast` and `driftline.evaluate`: the commands of those names, for data frames.

A frame is read as a Parquet file would be, so both give what the commands do. It may be of pandas
or polars, or an Arrow table, and the answer is of the same kind. What was inferred is logged.
"""

import logging
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from processor import compute
from producers.errors import DriftlineError
from producers.tables import TableOptions

compute.configure()
log = logging.getLogger("driftline")

Names = str | Sequence[str]


def forecast(
    data: Any,
    *,
    target: str,
    time: str,
    horizon: int,
    series: Names = (),
    period: str | None = None,
    task: str | None = None,
    quantiles: Sequence[float] | None = None,
    aggregate: str | None = None,
    gaps: str | None = None,
    features: Names = (),
    exclude: Names = (),
    categorical: Names = (),
    key: str | None = None,
    dates: str | None = None,
    missing: Sequence[Any] = (),
    timezone: str | None = None,
    holidays: str | None = None,
) -> Any:
    """A row for each series and step: its `mean`, interval and quantiles, and those of its total.

    driftline.forecast(sales, target="sold", time="day", series="product", horizon=14)
    """
    from processor.backtest.inference import AutoOptions
    from processor.backtest.series import output
    from processor.backtest.series.player import Player
    from processor.backtest.series.problem import Asked, series_problem

    options = _options(target, time, missing, features, exclude, categorical, key=key, dates=dates)
    with _as_file(data) as (path, schema):
        auto = AutoOptions((), _names(series), timezone or _zone(schema, time), holidays)
        asked = Asked(horizon, period, aggregate, gaps, quantiles)
        problem = series_problem(path, options, asked, task, auto)
        _tell(problem.notes)
        player = Player(problem)
        table = pa.concat_tables(output.batches(player, problem, output.forecast(player, problem)))
        _tell(player.notes)
    for at, name in enumerate(table.column_names):
        if name in (time, *problem.stream.series, *problem.stream.key_fields):
            table = table.set_column(at, name, _like(table[name], schema.field(name).type))
    return _of_kind(table, data)


def evaluate(
    data: Any,
    *,
    target: str,
    time: str | None = None,
    series: Names = (),
    horizon: int | None = None,
    period: str | None = None,
    task: str | None = None,
    model: str | None = None,
    quantiles: Sequence[float] | None = None,
    aggregate: str | None = None,
    gaps: str | None = None,
    features: Names = (),
    exclude: Names = (),
    categorical: Names = (),
    key: str | None = None,
    dates: str | None = None,
    missing: Sequence[Any] = (),
    text: Names = (),
    entities: Names = (),
    timezone: str | None = None,
    holidays: str | None = None,
    label_time: str | None = None,
    delay: str | int | None = None,
    label_timeout: str | None = None,
    default_label: Any = None,
    by: str | None = None,
    score_from: str | None = None,
) -> Any:
    """Scores, each with the baseline's as `baseline_NAME`.

    With a `horizon` there is a row for each step, and with `by` one for each period or group.
    Otherwise there is one.
    """
    from processor.backtest import summary
    from processor.backtest.evaluation import Scoring
    from processor.backtest.inference import AutoOptions, infer_problem, is_auto
    from processor.backtest.run import Backtest
    from processor.backtest.series import rolling
    from processor.backtest.series.player import Player
    from processor.backtest.series.problem import Asked, series_problem
    from processor.backtest.table import delayed
    from processor.backtest.timing import Lateness

    scoring = Scoring(0, score_from, by)
    more = {"label_time": label_time, "also_read": None if scoring.is_by_period else by}
    more |= {"key": key, "dates": dates}
    options = _options(target, time, missing, features, exclude, categorical, **more)
    auto = AutoOptions(_names(text), _names(series), timezone, holidays, _names(entities))
    late = Lateness.of(None if delay is None else str(delay), label_timeout, default_label)
    with _as_file(data) as (path, schema):
        if horizon or period:
            auto = auto._replace(timezone=timezone or _zone(schema, time))
            if any((text, entities, label_time, by, *late)):
                raise DriftlineError(
                    "late labels, text, entities and `by` do not go with a horizon"
                )
            asked = Asked(horizon, period, aggregate, gaps, quantiles)
            found = series_problem(path, options, asked, task, auto)
            _tell(found.notes)
            parts = rolling.evaluate(Player(found, rolling.DECILES), found, score_from).as_json()[
                "steps"
            ]
        else:
            for_auto = auto if is_auto(model, auto, bool(time and not model), ()) else None
            inferred = infer_problem(path, options, task, for_auto, default_label=default_label)
            problem = delayed(inferred, late, options).with_keys(quantiles=quantiles)
            _tell(problem.notes)
            evaluation = Backtest(problem, scoring).run()
            _tell(evaluation.omissions.notes)
            whole = summary.as_json(evaluation)
            parts = whole["periods"] or whole["groups"]
            parts = parts or [{name: whole[name] for name in ("rows", "metrics", "baseline")}]
    for part in parts:
        part |= part.pop("metrics") | {f"baseline_{n}": v for n, v in part.pop("baseline").items()}
    return _of_kind(pa.Table.from_pylist(parts), data)


def _names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _options(
    target: str, time: str | None, missing: Any, *lists: Names, **more: Any
) -> TableOptions:
    marks = tuple(map(str, missing if isinstance(missing, list | tuple) else [missing]))
    named: Any = zip(("features", "exclude", "categorical"), map(_names, lists), strict=True)
    return TableOptions(target=target, time=time, missing=marks, **dict(named), **more)


def _zone(schema: pa.Schema, time: str | None) -> str | None:
    """That of the column, if it has a name. The next clock change depends on it."""
    zone = getattr(schema.field(time).type, "tz", None) if time in schema.names else None
    return zone if zone and zone[0].isalpha() else None


@contextmanager
def _as_file(data: Any) -> Iterator[tuple[Path, pa.Schema]]:
    try:
        table = pa.table(data)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise DriftlineError(f"the data must be a data frame of plain columns: {error}") from None
    with tempfile.TemporaryDirectory() as folder:
        # As text, a time keeps its offset.
        kinds = [(f.name, pa.string()) if getattr(f.type, "tz", None) else f for f in table.schema]
        plain = table.cast(pa.schema(kinds))
        pq.write_table(plain, path := Path(folder, "the data frame"), store_schema=False)
        try:
            yield path, table.schema
        except DriftlineError as error:
            raise DriftlineError(str(error).replace(str(path), path.name)) from None


def _like(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """As the frame had it, so that the two can be joined."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_timestamp(column.type) and not getattr(kind, "tz", None):
        is_naive = pa.types.is_timestamp(kind)
        column = pc.local_timestamp(column) if is_naive else column
        column = column.cast(pa.timestamp("s", column.type.tz))
    if pa.types.is_temporal(column.type) and not pa.types.is_temporal(kind):
        return column.cast(pa.string()) if "string" in str(kind) else column
    if pa.types.is_date(column.type) and getattr(kind, "tz", None):
        return pc.assume_timezone(
            column.cast(pa.timestamp(kind.unit)),
            kind.tz,
            ambiguous="earliest",
            nonexistent="latest",
        )
    with suppress(pa.ArrowException):
        return column.cast(kind)
    return column


def _of_kind(table: pa.Table, data: Any) -> Any:
    library = type(data).__module__.partition(".")[0]
    if library == "polars":
        return sys.modules["polars"].from_arrow(table)
    return table.to_pandas() if library == "pandas" else table


def _tell(notes: Sequence[str]) -> None:
    for note in notes:
        log.warning("note: %s", note)
