"""`driftline models`"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer

from processor.cli.options import BootstrapServers, Config, Yes
from processor.cli.showing import confirm, print_table, showing_progress
from processor.logs import printable
from processor.settings import Settings, load_settings
from producers.errors import DriftlineError

if TYPE_CHECKING:
    from processor.admin.stored_models import StoredModels
    from processor.learning.model import Model

models = typer.Typer(help="See, save, load, mend and discard stored models.", no_args_is_help=True)

StreamName = Annotated[str, typer.Argument(help="One of its streams.", show_default=False)]
File = Annotated[Path, typer.Argument(help="A safetensors file.", show_default=False)]
OnlyKeys = Annotated[
    list[str] | None, typer.Option("--key", help="Only this key's model. May be repeated.")
]


def _time(flag: str, meaning: str) -> Any:
    return typer.Option(flag, metavar="TIME", help=f"{meaning} (ISO 8601, UTC by default).")


@models.command("list")
def list_models(
    config: Config,
    stream: Annotated[str | None, typer.Argument(help="By default, all streams.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print lines of JSON.")] = False,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """List the stored models, with how much each has learned and its recent loss."""
    settings = load_settings(config, bootstrap_servers)
    names = [stream] if stream else settings.streams
    found = ((name, model) for name in names for model in _stored(settings, name))
    if as_json:
        summaries = ({"stream": name, **model.summary()} for name, model in found)
        sys.stdout.buffer.writelines(orjson.dumps(each) + b"\n" for each in summaries)
    elif rows := [_row(name, model) for name, model in found]:
        print_table([("STREAM", "KEY", "MESSAGES", "ROWS", "RECENT LOSS", "BASELINE"), *rows])
    else:
        typer.echo(f"{settings.name!r} has no stored models yet.", err=True)


@models.command()
def show(
    config: Config,
    stream: StreamName,
    key: Annotated[str | None, typer.Option(help="Which model of a keyed stream.")] = None,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Print one model's posterior, metrics and settings as JSON."""
    settings = load_settings(config, bootstrap_servers)
    if key is None and settings.stream(stream).has_keys:
        raise DriftlineError(f"stream {stream!r} has a model for each key; choose one with --key")
    model = _at_least_one(settings, stream, None if key is None else [key])[0]
    typer.echo(orjson.dumps(model.shown(stream), option=orjson.OPT_INDENT_2))


@models.command()
def export(
    config: Config,
    stream: StreamName,
    file: File,
    keys: OnlyKeys = None,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Save a stream's models to a file, for `models import` or `driftline.load_model`."""
    from processor.store.exports import write_models

    found = _at_least_one(
        load_settings(config, bootstrap_servers), stream, keys, with_contexts=True
    )
    write_models(file, found)
    typer.echo(f"Wrote {len(found):,} model(s) to {file}.", err=True)


@models.command("import")
def import_models(
    config: Config,
    stream: StreamName,
    file: File,
    keys: OnlyKeys = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Also discard the stream's other models.")
    ] = False,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Store a file's models in place of those with the same keys. Stop the workers first."""
    from processor.store.exports import read_models

    settings, found = load_settings(config, bootstrap_servers), read_models(file)
    for key in set(keys or ()) - found.keys():
        raise DriftlineError(f"{file} has no model for the key {key!r}")
    chosen = [model for key, model in found.items() if not keys or key in keys]
    with _store(settings, stream) as store:
        store.put(chosen, replace)
    typer.echo(f"Imported {len(chosen):,} model(s) into stream {stream!r}.", err=True)


@models.command()
def reset(
    config: Config,
    stream: StreamName,
    keys: OnlyKeys = None,
    yes: Yes = False,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Discard a stream's models and waiting events, but not its offsets. Stop the workers first."""
    with _store(load_settings(config, bootstrap_servers), stream) as store:
        what = f"{len(keys)} model(s)" if keys else "every model"
        confirm(f"Discard {what} of stream {stream!r}?", yes)
        count = store.reset(keys)
    typer.echo(f"Discarded {count:,} model(s) of stream {stream!r}.", err=True)


@models.command()
def migrate(
    config: Config,
    stream: StreamName,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    yes: Yes = False,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Bring what is stored to today's features, classes and partitions. Stop the workers first."""
    settings = load_settings(config, bootstrap_servers).only(stream)
    from processor.admin.migrating import Migrating

    with _store(settings, stream) as store:
        with showing_progress() as show:
            job = Migrating(store, settings, show)
        if not job.changes:
            typer.echo(f"Stream {stream!r} already fits its settings.", err=True)
            return
        lines = [f"For the {job.extent} of stream {stream!r}:", *(f"- {c}" for c in job.changes)]
        typer.echo("\n".join(map(printable, lines)))
        if not dry_run:
            confirm("Store the result?", yes)
            job.commit()
        typer.echo("Nothing was changed." if dry_run else "Migrated.", err=True)


@models.command()
def unlearn(
    config: Config,
    stream: StreamName,
    start: Annotated[str | None, _time("--from", "Records from this Kafka timestamp on")] = None,
    end: Annotated[str | None, _time("--to", "Records before this one")] = None,
    where: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD=VALUE", help="Only rows with this value. `key` is Kafka's key."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    yes: Yes = False,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Make the models what they would be had some records never come. Stop the workers first."""
    if (start, end, where) == (None, None, None):
        raise DriftlineError("say which records, with --from and --to, or --where, or both")
    times = _milliseconds(start, "--from"), _milliseconds(end, "--to")
    if times[0] is not None and times[1] is not None and times[0] >= times[1]:
        raise DriftlineError("--to must be later than --from")
    field, _, value = (where or "").partition("=")
    if where is not None and not (field and value):
        raise DriftlineError("--where takes FIELD=VALUE, such as customer=17")
    settings = load_settings(config, bootstrap_servers).only(stream)
    from processor.admin.unlearning import Unlearning

    with _store(settings, stream) as store:
        with showing_progress() as show:
            job = Unlearning(store, settings, *times, (field, value) if where else None, show)
        typer.echo(job.summary, err=True)
        if job.is_needed and not dry_run:
            confirm("Store the result?", yes)
            job.commit()
            typer.echo(f"Unlearned. {job.copies if where else ''}".strip(), err=True)
        elif job.is_needed:
            typer.echo("Nothing was changed.", err=True)


def _milliseconds(text: str | None, flag: str) -> int | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        example = "such as 2025-03-26T12:00+01:00"
        raise DriftlineError(f"{flag} {text!r} is not an ISO 8601 time, {example}") from None
    return round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def _store(settings: Settings, stream: str) -> AbstractContextManager["StoredModels"]:
    from processor.admin.stored_models import open_stored

    return open_stored(settings, stream)


def _stored(
    settings: Settings, stream: str, keys: list[str] | None = None, with_contexts: bool = False
) -> Iterator["Model"]:
    with _store(settings, stream) as store:
        return store.models(keys, with_contexts)


def _at_least_one(
    settings: Settings, stream: str, keys: list[str] | None, with_contexts: bool = False
) -> list["Model"]:
    if found := list(_stored(settings, stream, keys, with_contexts)):
        return found
    raise DriftlineError(f"stream {stream!r} of {settings.name!r} has no stored model yet")


def _row(stream: str, model: "Model") -> tuple[str, ...]:
    summary, loss = model.summary(), model.blueprint.program.scoreboard.loss
    losses = (summary[part]["recent"][loss] for part in ("metrics", "baseline"))
    return (
        stream,
        printable(summary["key"] or "(shared)"),
        f"{summary['step']:,}",
        f"{summary['rows_seen']:,}",
        *("-" if value is None else f"{loss} {value:.4g}" for value in losses),
    )
