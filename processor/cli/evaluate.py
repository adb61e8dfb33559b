"""`driftline evaluate`"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer

from processor import compute
from processor.cli.files import Files, output_option, writing
from processor.cli.forecast import evaluate_horizon, series_problem
from processor.cli.options import (
    OF_A_TOPIC,
    OF_SERIES,
    READING,
    TABLE_FORMATS,
    StreamOfConfig,
    given,
    levels,
    refuse,
    split_commas,
    table_options,
    taking,
    tell,
)
from processor.settings import load_settings
from processor.tasks import TASKS
from producers.errors import DriftlineError
from producers.values import fold

if TYPE_CHECKING:
    from processor.backtest.evaluation import Evaluation, Scoring
    from processor.backtest.inference import AutoOptions
    from processor.backtest.problem import Problem, Source
    from producers.tables import TableOptions

_OF_A_FILE = ("dates", "decimal", "encoding", "columns", "keep_order")


def _for_auto(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel="For --model auto")


def _for_late(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel="Labels that come late")


def _for_choice(description: str) -> Any:
    return typer.Option(metavar="COL", help=description, rich_help_panel="For --task choice")


@taking([*OF_SERIES, *READING, *OF_A_TOPIC])
def evaluate(
    path: Annotated[Path | None, typer.Argument(metavar="[FILE]", help=TABLE_FORMATS)] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The column to predict.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="|".join(TASKS), help="What to predict (default: inferred)."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="filter|auto", help="auto also learns from times, text and ids."),
    ] = None,
    text: Annotated[list[str] | None, _for_auto("A,B", "These columns hold free text.")] = None,
    series: Annotated[list[str] | None, _for_auto("A,B", "These columns name a series.")] = None,
    entities: Annotated[
        list[str] | None, _for_auto("A,B,A+B", "Give each value a history. A+B combines two.")
    ] = None,
    timezone: Annotated[
        str | None, _for_auto("ZONE", "The time zone, such as Europe/Berlin.")
    ] = None,
    holidays: Annotated[
        str | None, _for_auto("COUNTRY", "Learn these holidays, such as US or DE.")
    ] = None,
    action: Annotated[str | None, _for_choice("The column of the action that was taken.")] = None,
    propensity: Annotated[str | None, _for_choice("The column of that action's chance.")] = None,
    weight: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of the rows' weights.")
    ] = None,
    hidden: Annotated[
        list[str] | None,
        typer.Option(metavar="16,16", help="Widths of hidden layers (default: a linear model)."),
    ] = None,
    quantiles: Annotated[
        list[str] | None,
        typer.Option(metavar="0.5,0.9", help="Also forecast and score these quantiles."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="TOML", help="Use these settings, and infer none."),
    ] = None,
    stream: StreamOfConfig = None,
    label_time: Annotated[
        str | None, _for_late("COL", "When each label became known. Empty means never.")
    ] = None,
    delay: Annotated[
        str | None, _for_late("7d|ROWS", "Each label comes this much later, or this many rows.")
    ] = None,
    label_timeout: Annotated[
        str | None,
        _for_late("DURATION", "How long events wait (default: twice the longest delay)."),
    ] = None,
    default_label: Annotated[
        str | None, _for_late("VALUE", "The label of an event that has had none by then.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="1w|COL", help="Also score each period, or each value.")
    ] = None,
    score_from: Annotated[
        str | None, typer.Option(metavar="TIME", help="Learn earlier rows, and do not score them.")
    ] = None,
    warm_up: Annotated[
        int, typer.Option(metavar="ROWS", min=0, help="Learn this many rows before scoring any.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    plot: Annotated[
        Path | None, output_option("PNG", "Draw the scores, as PNG, SVG or PDF.")
    ] = None,
    write_config: Annotated[Path | None, output_option("TOML", "Write settings for `run`.")] = None,
    export: Annotated[
        Path | None, output_option("FILE", "Save the model, for `models import`.")
    ] = None,
    predictions: Annotated[
        Path | None, output_option("JSONL", "Write each row's prediction as a line of JSON.")
    ] = None,
    explain: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Give the N main reasons for each of --predictions."),
    ] = None,
    **reading: Any,
) -> None:
    """Predict each row of a table or a topic, then learn from it. Needs no settings."""
    from rich.console import Console

    from processor.backtest import summary, table
    from processor.backtest.evaluation import Scoring
    from processor.backtest.inference import AutoOptions, infer_problem, is_auto
    from processor.backtest.timing import Lateness
    from processor.backtest.written import plain_value
    from processor.producing.feeding import choose_stream

    of_topic = {each.name: reading.pop(each.name) for each in OF_A_TOPIC}
    asked = {each.name: reading.pop(each.name) for each in OF_SERIES}
    of_file = {name: reading[name] for name in _OF_A_FILE}
    topic, widths = of_topic["topic"], _widths(hidden)
    if (path is None) == (topic is None):
        raise DriftlineError("give either a FILE or --topic")
    if path:
        refuse(of_topic, "is for --topic, and not for a file")
    else:
        of_file |= {"delay": delay, "label_time": label_time, "explain": explain}
        refuse(of_file, "is for a file, and not for --topic")
    if explain and not predictions:
        raise DriftlineError("--explain writes to the file of --predictions, which is missing")
    files = Files([path, config], plot, write_config, export, predictions)
    if warm_up and score_from:
        raise DriftlineError("--warm-up and --score-from both say where scores start; choose one")
    scoring, late = (
        Scoring(warm_up, score_from, by),
        Lateness.of(delay, label_timeout, default_label and plain_value(default_label)),
    )
    of_topic |= {"label_timeout": late.timeout, "default_label": late.default_label}
    reading |= {
        "action": action,
        "propensity": propensity,
        "weight": weight,
        "label_time": label_time,
    }
    options = table_options(
        target, reading | {"also_read": by if path and not scoring.is_by_period else None}
    )
    auto = AutoOptions(
        split_commas(text), split_commas(series), timezone, holidays, split_commas(entities)
    )
    # Where the model is given, a file's time may serve only to order its rows.
    only_orders = path and (config or widths or model == "filter")
    has_time = options.time is not None and not only_orders
    asked["quantiles"] = levels(quantiles)
    configured = (
        choose_stream(load_settings(config), stream, topic=None) if config and path else None
    )
    if asked["horizon"] or asked["period"] or (configured and configured.horizon):
        others = {
            "topic": topic,
            "delay": delay,
            "label_time": label_time,
            "by": by,
            "hidden": hidden,
        }
        others |= {"label_timeout": label_timeout, "default_label": default_label, "text": text}
        others |= {"entities": entities, "action": action, "weight": weight, "explain": explain}
        others |= {"warm_up": warm_up or None, "model": None if model == "auto" else model}
        refuse(others, "does not go with a horizon")
        assert path
        found = series_problem(path, options, asked, task, auto, config, stream)
        evaluate_horizon(found, score_from, as_json, files, predictions)
        return
    keeps_rows = asked["gaps"] == "missing" and not config
    of_periods = {"aggregate": asked["aggregate"], "gaps": None if keeps_rows else asked["gaps"]}
    refuse(of_periods, "needs --horizon")
    if config:
        own = {
            "quantiles": quantiles,
            "label_timeout": label_timeout,
            "default_label": default_label,
        }
        refuse(own, "does not go with --config; set it in that file")
        columns = options.categorical or options.features or options.annotations
        if task or model or any(auto) or has_time or hidden or columns:
            raise DriftlineError("with --config, set the task, features and model in that file")
    elif stream:
        raise DriftlineError("--stream names a stream of --config, which is missing")
    elif task not in (None, *TASKS):
        raise DriftlineError(f"--task is one of {', '.join(TASKS)}, not {task!r}")
    for_auto = auto if is_auto(model, auto, has_time, widths) else None

    reword: Callable[[str], str] = str
    if topic and not config:  # Advice about how to read it then has to name options.
        from processor.backtest.topic.reading import as_options  # A file needs no Kafka client.

        reword = as_options
    problem: Problem[Source]
    try:
        if path is None:
            problem = _topic_problem(of_topic, config, stream, options, task, for_auto)
        elif chosen := configured:
            options = options if delay else table.with_label_time(path, options, chosen)
            problem = table.delayed(table.given_problem(path, options, chosen), late, options)
        else:
            inferred = infer_problem(
                path, options, task, for_auto, default_label=late.default_label
            )
            is_about_rows = keeps_rows or any(late) or label_time or weight or text or entities
            if not is_about_rows and inferred.keys.get("series"):
                from processor.backtest.series.problem import with_sales_summed

                inferred = with_sales_summed(inferred)
            problem = table.delayed(inferred, late, options)
        problem = problem.with_keys(
            hidden=widths or None, quantiles=asked["quantiles"], explain=explain
        )
        tell(problem.notes)
        evaluation = _run(
            problem, scoring, predictions, with_history=bool(plot), exports=bool(export)
        )
    except DriftlineError as error:
        raise DriftlineError(reword(str(error))) from None

    tell(map(reword, evaluation.omissions.notes))
    if as_json:
        typer.echo(orjson.dumps(summary.as_json(evaluation)))
    else:
        Console(highlight=False).print(summary.as_text(evaluation))

    def draw(path: Path) -> None:
        from processor.backtest import plot

        plot.draw(evaluation, path)

    cluster = None if path else problem.source.settings(problem.keys)
    files.write(
        path or problem.source.stream, problem.keys, lambda: evaluation.models, draw, cluster
    )


def _topic_problem(
    of_topic: dict[str, Any],
    config: Path | None,
    stream: str | None,
    options: "TableOptions",
    task: str | None,
    auto: "AutoOptions | None",
) -> "Problem[Source]":
    from rich.console import Console

    from processor.backtest.topic.problem import TopicInference, given_problem
    from processor.backtest.topic.reading import (
        READING_KEYS,
        given_settings,
        provisional_settings,
        told_by_connect,
    )
    from processor.backtest.topic.source import TopicSource

    reading = given({key: of_topic[key] for key in READING_KEYS})
    servers, registry = of_topic["bootstrap_servers"], of_topic["schema_registry"]
    cluster = load_settings(config, servers, schema_registry=registry)
    if config:
        settings = given_settings(cluster, stream, of_topic["topic"])
        (chosen,) = settings.streams.values()
        reading |= {key: getattr(options, key) or None for key in ("key", "missing", "exclude")}
        if options.target and fold(options.target) != fold(chosen.target):
            reading["target"] = options.target
        refuse(reading, "does not go with --config and --topic; set it in that file")
    else:
        reading = {"topic": of_topic["topic"]} | reading
        settings = provisional_settings(cluster, reading, options, auto)
    source = TopicSource(settings, of_topic["limit"])
    if not config and (told := told_by_connect(source, reading, options.target or "")):
        said = " and ".join(f"--{key.replace('_', '-')} {value!r}" for key, value in told.items())
        tell([f"these are Kafka Connect's records, and are read with {said}"])
        reading |= told
        source = TopicSource(
            provisional_settings(cluster, reading, options, auto), of_topic["limit"]
        )
    tell(source.notes())
    with Console(stderr=True).status("reading"):
        if config:
            return given_problem(source)
        return TopicInference(source, reading, options).problem(task, auto)


def _run(
    problem: "Problem[Source]",
    scoring: "Scoring",
    predictions: Path | None,
    with_history: bool,
    exports: bool,
) -> "Evaluation":
    from rich.console import Console
    from rich.progress import Progress

    from processor.backtest.run import Backtest

    console = Console(stderr=True)
    with (
        writing(predictions),
        predictions.open("wb") if predictions else nullcontext() as file,
        Progress(console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        bar = progress.add_task("compiling", total=None)
        backtest = Backtest(problem, scoring, file)
        progress.update(bar, description="learning", total=problem.source.length)
        checkpoints = backtest.evenly_spaced() if with_history else ()
        with compute.working_in_bulk():
            result = backtest.run(checkpoints, lambda done: progress.update(bar, completed=done))
    return replace(result, models=backtest.models(with_contexts=True)) if exports else result


def _widths(hidden: list[str] | None) -> list[int]:
    widths = split_commas(hidden)
    if not all(width.isdecimal() and int(width) for width in widths):
        raise DriftlineError("--hidden takes layer widths, such as 16 or 32,16")
    return list(map(int, widths))
