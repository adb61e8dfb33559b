"""`driftline replay` and `driftline schema`, which show the messages without a broker."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from processor.cli.options import Config
from processor.settings import load_settings


def replay(
    config: Config,
    stream: Annotated[str, typer.Argument(help="Which of its streams gets the lines.")],
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(
            help="Lines of VALUE, KEY<TAB>VALUE or MILLIS<TAB>KEY<TAB>VALUE. A value is JSON or "
            "base64:BYTES, after label: if it is of the label topic."
        ),
    ] = "-",  # type: ignore[assignment]
    export: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Start from an export's models.")
    ] = None,
) -> None:
    """Run the engine with no broker, and print every output record as a line of JSON."""
    settings = load_settings(config).only(stream)

    from processor.engine import Engine
    from processor.producing.lines import polls
    from processor.store.exports import read_models
    from processor.topics.registry import Registry

    registry = Registry(settings)
    engine = Engine(settings, schemas=registry.schemas)
    engine.put(stream, *read_models(export).values() if export else ())
    for records in polls(file, settings.streams[stream]):
        registry.fetch_for(records, patience=None)
        lines = (output.value + b"\n" for output in engine.process(records) if output.value)
        sys.stdout.buffer.writelines(lines)
        sys.stdout.buffer.flush()
        if health := engine.statistics()[stream].health:
            for warning in health.warnings(time.monotonic()):
                print(f"warning: Stream {stream!r}: {warning}", file=sys.stderr)


def schema(
    message: Annotated[
        Literal["input", "report", "prediction", "forecast", "dead_letter"] | None,
        typer.Argument(help="input, report, prediction, forecast or dead_letter (default: all)."),
    ] = None,
) -> None:
    """Print the JSON Schema of a message."""
    from processor.messages.schemas import MESSAGES, json_schema

    everything = {name: json_schema(name) for name in MESSAGES}
    print(json.dumps(everything[message] if message else everything, indent=2))
