"""`driftline evaluate`"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer

from processor.cli.options import (
    READING,
    StreamOfConfig,
    TablePath,
    split_commas,
    table_options,
    taking,
    tell,
)
from processor.settings import load_settings
from processor.tasks import TASKS
from producers.errors import DriftlineError

if TYPE_CHECKING:
    from processor.tools.evaluation.problem import Problem
    from processor.tools.evaluation.run import Evaluation


def _output(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, dir_okay=False, rich_help_panel="Files")


def _for_auto(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel="For --model auto")


@taking(READING)
def evaluate(
    path: TablePath,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The column to predict.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="|".join(TASKS), help="Default: told by the target's values."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="filter|auto", help="auto also learns from times, text and ids."),
    ] = None,
    text: Annotated[list[str] | None, _for_auto("A,B", "These columns hold free text.")] = None,
    series: Annotated[list[str] | None, _for_auto("A,B", "These columns name a series.")] = None,
    timezone: Annotated[str | None, _for_auto("ZONE", "Of the calendar (default: UTC).")] = None,
    holidays: Annotated[str | None, _for_auto("COUNTRY", "A code, such as US or DE.")] = None,
    hidden: Annotated[
        list[str] | None,
        typer.Option(metavar="16,16", help="Widths of hidden layers (default: a linear model)."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="TOML", help="Try these settings, in place of inferring some."),
    ] = None,
    stream: StreamOfConfig = None,
    delay: Annotated[
        int, typer.Option(metavar="ROWS", min=0, help="Each label arrives this many rows late.")
    ] = 0,
    warm_up: Annotated[
        int, typer.Option(metavar="ROWS", min=0, help="Learn this many rows before scoring any.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    plot: Annotated[Path | None, _output("PNG", "Draw the scores over time.")] = None,
    write_config: Annotated[Path | None, _output("TOML", "Write settings for `run`.")] = None,
    export: Annotated[Path | None, _output("FILE", "Save the model, for `models import`.")] = None,
    predictions: Annotated[Path | None, _output("JSONL", "Write what each row was served.")] = None,
    **reading: Any,
) -> None:
    """Predict each row of a table, then learn from it. Needs no broker and no settings."""
    from rich.console import Console

    from processor.tools.evaluation.problem import AutoOptions, given_problem, infer_problem
    from processor.tools.feeding import choose_stream

    widths = _widths(hidden)
    _check_outputs([path, config], plot, write_config, export, predictions)
    options = table_options(target, reading)
    auto = AutoOptions(split_commas(text), split_commas(series), timezone, holidays)
    implies_auto = any(auto) or options.time is not None
    if config:
        if task or model or implies_auto or hidden or options.categorical or options.features:
            raise DriftlineError("with --config, set the task, features and model in that file")
        chosen = choose_stream(load_settings(config), stream, topic=None)
        problem = given_problem(path, options, chosen)
    elif stream:
        raise DriftlineError("--stream names a stream of --config, which is missing")
    elif task in (None, *TASKS):
        is_auto = _is_auto(model, implies_auto, widths)
        problem = infer_problem(path, options, task, auto if is_auto else None)
    else:
        raise DriftlineError(f"--task is one of {', '.join(TASKS)}, not {task!r}")
    tell(problem.notes)

    from processor.tools.evaluation import summary

    with _writing(predictions), predictions.open("wb") if predictions else nullcontext() as served:
        evaluation = _run(problem, widths, delay, warm_up, served, with_history=plot is not None)
    tell(summary.omissions(evaluation))
    if as_json:
        typer.echo(orjson.dumps(summary.as_json(evaluation)))
    else:
        Console(highlight=False).print(summary.as_text(evaluation))
    _write(evaluation, plot, write_config, export)


def _run(problem: "Problem", *setting: Any, with_history: bool) -> "Evaluation":
    """`setting` is the rest of what an `Evaluator` is made of."""
    from rich.console import Console
    from rich.progress import Progress

    from processor.tools.evaluation.run import Evaluator, evenly_spaced

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("compiling", total=None)
        evaluator = Evaluator(problem, *setting)
        progress.update(bar, description="learning", total=problem.table.rows)
        checkpoints = evenly_spaced(problem.table) if with_history else ()
        return evaluator.run(checkpoints, lambda rows: progress.advance(bar, rows))


def _is_auto(model: str | None, is_implied: bool, hidden: list[int]) -> bool:
    if model not in (None, "filter", "auto"):
        raise DriftlineError(f"--model is filter or auto, not {model!r}")
    if model == "filter" and is_implied:
        raise DriftlineError(
            "--time, --text, --series, --timezone and --holidays need --model auto"
        )
    is_auto = model == "auto" or is_implied
    if is_auto and hidden:
        raise DriftlineError("--hidden is for --model filter, which takes no time, text or series")
    return is_auto


def _widths(hidden: list[str] | None) -> list[int]:
    widths = split_commas(hidden)
    if not all(width.isdecimal() and int(width) for width in widths):
        raise DriftlineError("--hidden takes layer widths, such as 16 or 32,16")
    return list(map(int, widths))


def _check_outputs(inputs: list[Path | None], plot: Path | None, *others: Path | None) -> None:
    """Before the run, which may be long."""
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise DriftlineError("--plot takes a file that ends in .png, .svg or .pdf")
    taken = {each.resolve() for each in inputs if each}
    for output in filter(None, (plot, *others)):
        if not output.parent.is_dir():
            raise DriftlineError(f"cannot write {output}: there is no such folder")
        if output.resolve() in taken:
            raise DriftlineError(f"{output} is named twice, and would be overwritten")
        taken.add(output.resolve())


def _write(
    evaluation: "Evaluation", plot: Path | None, config: Path | None, export: Path | None
) -> None:
    from processor.state import write_models

    if config:
        with _writing(config):
            config.write_text(evaluation.problem.settings_text(evaluation.keys), encoding="utf-8")
    if export:
        with _writing(export):
            write_models(export, evaluation.models)
    if plot:
        from processor.tools.evaluation.plot import draw

        with _writing(plot):
            draw(evaluation, plot)


@contextmanager
def _writing(path: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if path is None:
            raise
        raise DriftlineError(f"cannot write {path}: {error.strerror}") from None
    if path:
        typer.echo(f"wrote {path}", err=True)
