"""What several commands share: their options, how they read a table, and how they stop.

Typer finds a command's options in its signature. Those that come as a list, such as `READING`, are
put there by `taking`.
"""

import inspect
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from processor.codecs import CODECS
from producers.errors import DriftlineError

if TYPE_CHECKING:
    from producers.tables import TableOptions

Command = Callable[..., None]

Config = Annotated[Path, typer.Argument(help="The settings file.", show_default=False)]
BootstrapServers = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Kafka's address, which wins over the settings."),
]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask, even in a terminal.")]
_READING, _TOPIC = "Reading the table", "Reading a topic"
TABLE_FORMATS = "CSV, TSV, JSON Lines or Parquet; may be compressed."
TablePath = Annotated[Path, typer.Argument(metavar="FILE", help=TABLE_FORMATS)]
StreamOfConfig = Annotated[
    str | None, typer.Option(help="Which stream of --config, if it has several.")
]


def option(name: str, kind: Any, default: Any, *flags: str, **looks: Any) -> inspect.Parameter:
    """`flags` and `looks` are the arguments of `typer.Option`."""
    hint = Annotated[kind, typer.Option(*flags, **looks)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint)


def taking(options: Iterable[inspect.Parameter]) -> Callable[[Command], Command]:
    """Offer these options too. The command's `**` parameter receives them."""

    def extend(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        command.__signature__ = inspect.Signature([*own, *options])  # type: ignore[attr-defined]
        return command

    return extend


def _reading(name: str, kind: Any, metavar: str, description: str) -> inspect.Parameter:
    return option(
        name, kind | None, None, metavar=metavar, help=description, rich_help_panel=_READING
    )


READING = [
    _reading("features", list[str], "A,B", "Use these columns (default: all others)."),
    _reading("exclude", list[str], "A,B", "Leave these columns out."),
    _reading(
        "categorical", list[str], "A,B", "These columns hold categories, even if they look numeric."
    ),
    _reading("key", str, "COL", "Learn one model for each value of this column."),
    _reading("time", str, "COL", "This column says when a row is for, and orders the rows."),
    option(
        "keep_order",
        bool,
        False,
        "--keep-order",
        help="Take the rows in the file's order.",
        rich_help_panel=_READING,
    ),
    _reading("dates", str, "dmy|mdy|ymd", "The order of day, month and year, if it is unclear."),
    _reading(
        "missing", list[str], "VALUE", "This marks a missing value, such as -999. Repeatable."
    ),
    _reading("decimal", str, "MARK", "The decimal mark, '.' or ',', if it is unclear."),
    _reading("encoding", str, "NAME", "The encoding, such as cp1252, if it is not Unicode."),
    _reading("columns", list[str], "A,B", "Name the columns of a file with no header."),
]


def _of_series(name: str, kind: Any, metavar: str, description: str) -> inspect.Parameter:
    looks = {"metavar": metavar, "help": description, "rich_help_panel": "Many steps ahead"}
    return option(name, kind | None, None, **looks)


OF_SERIES = [
    _of_series("horizon", int, "N", "Forecast this many periods ahead."),
    _of_series("period", str, "1h|1d|1w|1mo", "The step of a series (default: inferred)."),
    _of_series(
        "aggregate", str, "sum|mean|last", "How to combine a period's rows (default: inferred)."
    ),
    _of_series("gaps", str, "zero|missing", "What a period with no row means."),
]


def _of_topic(
    name: str, metavar: str, text: str, kind: Any = str, **more: Any
) -> inspect.Parameter:
    return option(
        name, kind | None, None, metavar=metavar, help=text, rich_help_panel=_TOPIC, **more
    )


OF_A_TOPIC = [
    _of_topic("topic", "NAME", "Read this topic in place of a file. Nothing on Kafka is changed."),
    _of_topic("bootstrap_servers", "HOST:PORT", "Kafka's address, which wins over the settings."),
    _of_topic("schema_registry", "URL", "The schema registry's address."),
    _of_topic("limit", "RECORDS", "Read only this many of the oldest records.", int, min=1),
    _of_topic("format", "NAME", f"One of {', '.join(CODECS)} (default: json)."),
    _of_topic("root", "PATH", "The event's path in an envelope, such as payload.after."),
    option(
        "keyed", bool, False, "--keyed", help="One model per Kafka key.", rich_help_panel=_TOPIC
    ),
    _of_topic("key_format", "NAME", "string (the default), long, int, or a registry's format."),
    _of_topic("id_field", "FIELD", "The field that names an event (default: id)."),
    _of_topic("label_topic", "NAME", "The labels come on this topic."),
    _of_topic("label_root", "PATH", "That topic's --root. '' means no envelope."),
    _of_topic("label_id_field", "FIELD", "That topic's --id-field."),
    _of_topic("label_format", "NAME", "That topic's --format."),
    _of_topic(
        "unset_label", "learn|missing", "How to take a target that has its schema's default."
    ),
]


def levels(quantiles: list[str] | None) -> list[float] | None:
    with suppress(ValueError):
        found = list(map(float, split_commas(quantiles)))
        if not quantiles or (found and all(0 < level < 1 for level in found)):
            return found or None
    raise DriftlineError("--quantiles takes numbers above 0 and below 1, such as 0.5,0.9")


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in options.items() if value is not None and value is not False
    }


def refuse(options: Mapping[str, Any], why: str) -> None:
    for name in given(options):
        raise DriftlineError(f"--{name.replace('_', '-')} {why}")


def table_options(target: str | None, reading: dict[str, Any]) -> "TableOptions":
    from producers.tables import TableOptions

    of_names = ("features", "exclude", "categorical", "columns")
    lists: dict[str, Any] = {name: split_commas(reading[name]) for name in of_names}
    lists["missing"] = tuple(reading["missing"] or ())
    return TableOptions(target=target, **reading | lists)


def split_commas(values: Iterable[str] | None) -> tuple[str, ...]:
    """`--features a,b` and `--features a --features b` mean the same."""
    parts = (part.strip() for value in values or () for part in value.split(","))
    return tuple(filter(None, parts))


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(f"note: {note}", err=True)


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM alike unwind the block, and are no failure."""
    # SIGINT too, since a shell starts its background jobs with that signal ignored.
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
