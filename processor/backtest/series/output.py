"""Forecasts as a table: a row for each series and step."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from processor.backtest.series.player import Forecast, Player
from processor.backtest.series.problem import SeriesProblem
from processor.periods import DAY
from producers.errors import DriftlineError
from producers.values import number

_ROWS_A_BATCH = 50_000


def forecast(player: Player, problem: SeriesProblem) -> Iterator[Forecast]:
    """From the table's last period with a label. Its later rows are plans."""
    player.learn(player.rows_through(problem.last.number), problem.last)
    player.plan(player.rows_through(problem.last.number + player.horizon))
    return player.forecasts(problem.last)


def batches(
    player: Player, problem: SeriesProblem, found: Iterable[Forecast]
) -> Iterator[pa.Table]:
    stream, key = problem.stream, problem.source.table.key
    keys = [*stream.key_fields] or [key.name] if key else []
    asked, levels = [*map(str, sorted(stream.quantiles))], player.forecaster.outlook.levels_asked
    figures = ["mean", "lower", "upper", *(f"q{level}" for level in asked)]
    shown = [0, 1, 2, *(3 + levels.index(level) for level in asked)]
    figures += [f"total_{name}" for name in figures]
    for name in {*keys, *stream.series, stream.time} & {*figures}:
        raise DriftlineError(f"the column {name!r} has the name of a forecast's own; rename it")
    found, written = iter(found), player.calendar.written
    while some := [
        each for _, each in zip(range(_ROWS_A_BATCH // player.horizon), found, strict=False)
    ]:
        columns: dict[str, Any] = {}
        for names, texts in (
            (keys, [e.key for e in some]),
            (stream.series, [e.series for e in some]),
        ):
            parts = zip(*(_parts(text, len(names)) for text in texts), strict=True) if names else ()
            repeats = np.arange(len(some)).repeat(player.horizon)
            columns |= {
                n: pa.array(p, pa.string()).take(repeats) for n, p in zip(names, parts, strict=True)
            }
        times = pa.array([written(place) for each in some for place in each.request.places])
        columns[stream.time] = _typed(times, player, stream.timezone, problem.last.offset)
        numbers = np.concatenate([each.numbers[..., shown] for each in some]).reshape(
            len(times), -1
        )
        yield pa.table(columns | dict(zip(figures, numbers.T, strict=True)))


def write(tables: Iterable[pa.Table], path: Path | None, stdout: IO[bytes]) -> None:
    """As Parquet if its name says so, and otherwise as CSV."""
    if path and path.suffix.lower() in (".parquet", ".pq"):
        first = next(tables := iter(tables))
        with pq.ParquetWriter(path, first.schema) as writer:
            for table in (first, *tables):
                writer.write_table(table)
    elif path:
        with path.open("wb") as file:
            _write_csv(tables, file)
    else:
        _write_csv(tables, stdout)


def _write_csv(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    for position, table in enumerate(tables):
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerows([map(_inert, table.column_names)] * (not position))
        writer.writerows(zip(*map(_cells, table.columns), strict=True))
        file.write(text.getvalue().encode())


def _cells(column: pa.ChunkedArray) -> Sequence[Any]:
    if pa.types.is_floating(column.type):
        return column.cast(pa.string()).to_pylist()
    codes = column.combine_chunks().dictionary_encode()
    values = codes.dictionary.to_pylist()
    cells = [_inert(value) if isinstance(value, str) else value.isoformat() for value in values]
    return ["" if at is None else cells[at] for at in codes.indices.to_pylist()]


def _inert(text: str) -> str:
    """A spreadsheet would run a name such as =1+1 as a formula."""
    if not text.startswith(("=", "+", "-", "@", "\t", "\r")):
        return text
    try:
        number(text)
    except ValueError:
        return f"'{text}"
    return text


def _parts(name: Any, count: int) -> list[str | None]:
    return [name] if count == 1 else [unquote(part) or None for part in name.split("/")]


def _typed(times: pa.StringArray, player: Player, zone: str | None, offset: int) -> pa.Array:
    """Dates for periods of whole days. Times have a zone if the table or the user gave one."""
    codes = times.dictionary_encode()
    moments = [*map(datetime.fromisoformat, codes.dictionary.to_pylist())]
    if player.calendar.period.seconds >= DAY:
        return pa.array([moment.date() for moment in moments]).take(codes.indices)
    fixed = f"{'-' if offset < 0 else '+'}{abs(offset) // 3600:02}:{abs(offset) // 60 % 60:02}"
    kind = pa.timestamp("us", zone or (fixed if offset else None))
    return pa.array(moments, kind).take(codes.indices)
