"""`driftline forecast`, and what `evaluate --horizon` shares with it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer

from processor import compute
from processor.cli.files import Files, output_option, writing
from processor.cli.options import (
    OF_SERIES,
    READING,
    StreamOfConfig,
    TablePath,
    levels,
    refuse,
    split_commas,
    table_options,
    taking,
    tell,
)
from processor.settings import load_settings

if TYPE_CHECKING:
    from processor.backtest.inference import AutoOptions
    from processor.backtest.series.player import Player
    from processor.backtest.series.problem import SeriesProblem
    from producers.tables import TableOptions


@taking([*OF_SERIES, *(each for each in READING if each.name != "keep_order")])
def forecast(
    path: TablePath,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The column to forecast.")
    ] = None,
    series: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="These columns name a series.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="regression|count", help="What to predict (default: inferred)."),
    ] = None,
    quantiles: Annotated[
        list[str] | None, typer.Option(metavar="0.5,0.9", help="Also forecast these quantiles.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The time zone, such as Europe/Berlin.")
    ] = None,
    holidays: Annotated[
        str | None, typer.Option(metavar="COUNTRY", help="Learn these holidays, such as US or DE.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="TOML", help="Use these settings, and infer none.")
    ] = None,
    stream: StreamOfConfig = None,
    output: Annotated[
        Path | None, output_option("FILE", "Write CSV or .parquet here (default: print).")
    ] = None,
    plot: Annotated[Path | None, output_option("PNG", "Draw the largest series.")] = None,
    write_config: Annotated[Path | None, output_option("TOML", "Write settings for `run`.")] = None,
    export: Annotated[
        Path | None, output_option("FILE", "Save the model, for `models import`.")
    ] = None,
    **reading: Any,
) -> None:
    """Forecast each series of a table some periods ahead. Rows after its last label are plans."""
    from processor.backtest.inference import AutoOptions
    from processor.backtest.series import output as outputs

    files = Files([path, config], plot, write_config, export, output)
    asked = {each.name: reading.pop(each.name) for each in OF_SERIES} | {
        "quantiles": levels(quantiles)
    }
    auto = AutoOptions((), split_commas(series), timezone, holidays)
    problem = series_problem(
        path, table_options(target, reading), asked, task, auto, config, stream
    )
    drawn: list[Any] = []
    with _playing(problem, _plot_levels(plot)) as player, writing(output):
        found = outputs.forecast(player, problem)
        if plot:
            from processor.backtest.series.plot import keeping_largest

            found = keeping_largest(found, drawn)
        outputs.write(outputs.batches(player, problem, found), output, sys.stdout.buffer)
    tell(player.notes)

    def draw(path: Path) -> None:
        from processor.backtest.series.plot import draw_forecasts

        largest = f", the {len(drawn)} largest of {player.count:,}" * (player.count > len(drawn))
        draw_forecasts(player, drawn, f"{_title(problem)}{largest}", path)

    files.write(path, problem.keys, player.models, draw)


def evaluate_horizon(
    problem: "SeriesProblem",
    score_from: str | None,
    as_json: bool,
    files: Files,
    lines: Path | None,
) -> None:
    from rich.console import Console

    from processor.backtest.series import rolling, summary
    from processor.learning.series.forecasts import document

    with (
        _playing(problem, (*rolling.DECILES, *_plot_levels(files.plot))) as player,
        writing(lines),
        lines.open("wb") if lines else nullcontext() as file,
    ):

        def note(found: Any) -> None:
            if file:
                line = {"key": found.key} | document(player.forecaster, *found[1:])
                file.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))

        scores = rolling.evaluate(player, problem, score_from, note)
    if as_json:
        typer.echo(orjson.dumps(scores.as_json()))
    else:
        Console(highlight=False).print(summary.as_text(scores))

    def draw(path: Path) -> None:
        from processor.backtest.series.plot import draw_scores

        draw_scores(player, scores, _title(problem), path)

    files.write(problem.source.table.path, problem.keys, player.models, draw)


def series_problem(
    path: Path,
    options: "TableOptions",
    asked: dict[str, Any],
    task: str | None,
    auto: "AutoOptions",
    config: Path | None,
    stream: str | None,
) -> "SeriesProblem":
    from processor.backtest.series import problem
    from processor.producing.feeding import choose_stream

    given = choose_stream(load_settings(config), stream, topic=None) if config else None
    if config:
        own = {"task": task, "features": options.features, "categorical": options.categorical}
        own |= auto._asdict()
        refuse(
            {name: value or None for name, value in own.items()},
            "does not go with --config; set it in that file",
        )
    else:
        refuse({"stream": stream}, "names a stream of --config, which is missing")
    found = problem.series_problem(path, options, problem.Asked(**asked), task, auto, given)
    tell(found.notes)
    return found


@contextmanager
def _playing(problem: "SeriesProblem", more_levels: Iterable[float]) -> Iterator["Player"]:
    from rich.console import Console
    from rich.progress import Progress

    from processor.backtest.series.player import Player

    console = Console(stderr=True)
    shown = {"console": console, "transient": True, "disable": not console.is_terminal}
    with Progress(**shown, redirect_stdout=False) as progress:  # type: ignore[arg-type]
        bar = progress.add_task("learning", total=problem.source.length)
        player = Player(problem, more_levels, lambda rows: progress.advance(bar, rows))
        with compute.working_in_bulk():
            yield player


def _plot_levels(plot: Path | None) -> tuple[float, ...]:
    return (0.25, 0.75) if plot else ()


def _title(problem: "SeriesProblem") -> str:
    return f"{problem.source.name}: forecasting {problem.keys.get('target', 'y')}"
