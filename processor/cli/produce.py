"""`driftline produce`: a command for a table file, and one for each synthetic stream.

A stream's parameters become the options of its command. Either kind yields keyed messages, which
go to Kafka or, as lines for `driftline replay`, to standard output.
"""

import dataclasses
import inspect
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from processor.cli.options import (
    READING,
    BootstrapServers,
    Command,
    StreamOfConfig,
    TablePath,
    option,
    table_options,
    taking,
    tell,
    until_interrupted,
)
from processor.cli.produce_offers import offers
from processor.settings import Settings, load_settings
from producers import Connection, DriftlineError, Producer
from producers.messages import Message, as_line
from producers.synthetic import STREAMS, SyntheticStream
from producers.synthetic.base import over_keys

# An endless stream at full speed would fill the broker's disk.
_ENDLESS_RATE = 10.0

_Item = TypeVar("_Item")
Topic = Annotated[str, typer.Option(help="The topic to send to.")]
Rate = Annotated[
    float | None,
    typer.Option(min=0, help="Messages a second, 0 for no limit (default: 0, or 10 if endless)."),
]
Stdout = Annotated[
    bool, typer.Option("--stdout", help="Print lines for `driftline replay`; send nothing.")
]
KeyCount = Annotated[
    int | None, typer.Option(min=1, help="Take turns among this many keys, each its own stream.")
]


def _command_for(name: str, stream_type: type[SyntheticStream]) -> Command:
    @taking(map(_as_option, dataclasses.fields(stream_type)))
    def command(
        topic: Topic = name,
        rate: Rate = None,
        keys: KeyCount = None,
        stdout: Stdout = False,
        bootstrap_servers: BootstrapServers = None,
        **parameters: Any,
    ) -> None:
        stream = stream_type(**{key: _parse(key, value) for key, value in parameters.items()})
        if rate is None and stream.steps is None:
            rate = _ENDLESS_RATE
        with until_interrupted():
            if stdout:
                _print_lines(over_keys(stream, keys), rate)
            else:
                connection = Connection.from_environment(bootstrap_servers)
                _send(over_keys(stream, keys), rate, topic, connection)

    return command


def _as_option(field: dataclasses.Field[Any]) -> inspect.Parameter:
    kind, default = field.type, field.default
    if isinstance(default, tuple):
        kind, default = str, ",".join(f"{number:g}" for number in default)
    description = field.metadata["help"]
    return option(field.name, kind, default, help=description, rich_help_panel="The stream")


def _parse(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return tuple(map(float, value.split(",")))
    except ValueError:
        raise DriftlineError(f"--{name} takes numbers with commas between, not {value!r}") from None


@taking(READING)
def file(
    path: TablePath,
    topic: Annotated[str | None, typer.Option(help="The topic to send to.")] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of labels (default: y, if any).")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="TOML", help="Take brokers, topic and fields from these settings."),
    ] = None,
    stream: StreamOfConfig = None,
    positional: Annotated[
        bool, typer.Option("--positional", help="Send X and y, for `features = WIDTH`.")
    ] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows in a message, at most.")] = 1,
    rate: Annotated[float, typer.Option(min=0, help="Messages a second, 0 for no limit.")] = 0,
    stdout: Stdout = False,
    bootstrap_servers: BootstrapServers = None,
    **reading: Any,
) -> None:
    """Send a table's rows as events. The whole file is checked before anything is sent."""
    from processor.producing.encoding import Encoder
    from processor.producing.feeding import choose_stream, feed_for_stream, plain_feed

    if not (topic or config or stdout):
        raise DriftlineError("say where the rows go: --topic, --config or --stdout")
    if stream and not config:
        raise DriftlineError("--stream names a stream of --config, which is missing")
    options = table_options(target, reading)
    if config:
        settings = load_settings(config, bootstrap_servers)
        chosen = choose_stream(settings, stream, topic)
        feed = feed_for_stream(path, options, chosen, positional, topic)
        topic = topic or (chosen.label_topic if feed.is_for_label_topic else chosen.topic)
        partitions, key_format = chosen.partitions, chosen.key_format
    else:
        settings = Settings(kafka=Connection.from_environment(bootstrap_servers))
        feed, partitions, key_format = plain_feed(path, options, positional), None, "string"
    tell(feed.notes())
    encoder = Encoder(settings, feed, topic or "", key_format)
    tell(encoder.prepare(batch_size, as_lines=stdout))
    if stdout or topic is None:
        _print_lines(encoder.lines(batch_size), rate)
    else:
        _send(encoder.records(batch_size), rate, topic, settings.kafka, partitions)


def paced(items: Iterable[_Item], rate: float | None) -> Iterator[_Item]:
    """At most `rate` items a second. A stall is not made up for with a long burst."""
    if not rate:
        yield from items
        return
    due = time.monotonic()
    for item in items:
        time.sleep(max(0.0, due - time.monotonic()))
        yield item
        due = max(due + 1 / rate, time.monotonic() - 0.1)


def _print_lines(
    messages: Iterable[tuple[str | None, Message | bytes]], rate: float | None
) -> None:
    for key, message in paced(messages, rate):
        sys.stdout.buffer.write(as_line(key, message))
        if rate:
            sys.stdout.buffer.flush()
    sys.stdout.buffer.flush()


def _send(
    messages: Iterable[tuple[str | bytes | None, Message | bytes]],
    rate: float | None,
    topic: str,
    connection: Connection,
    partitions: int | None = None,
) -> None:
    with Producer(topic, connection, partitions=partitions) as producer:
        try:
            for key, message in paced(messages, rate):
                producer.send(message, key)
        finally:
            # Whatever stopped it, the user needs to know how far it got.
            producer.flush()
            typer.echo(f"sent {producer.confirmed:,} messages to {topic!r}", err=True)


produce = typer.Typer(help="Send a synthetic stream or a table file.", no_args_is_help=True)
for _name, _stream in STREAMS.items():
    produce.command(_name, help=_stream.__doc__)(_command_for(_name, _stream))
produce.command()(offers)
produce.command()(file)
