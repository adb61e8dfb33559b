"""`driftline produce file`"""

from pathlib import Path
from typing import Annotated

import typer

from processor.cli import table_options as reading
from processor.cli.options import BootstrapServers
from processor.cli.produce.delivery import Stdout, print_lines, send
from producers import Connection, DriftlineError


def file(
    path: reading.File,
    topic: Annotated[str | None, typer.Option(help="The topic to send to.")] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of labels (default: y, if any).")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="TOML", help="Take brokers, topic and fields from these settings."),
    ] = None,
    stream: Annotated[
        str | None, typer.Option(help="Which stream of --config, if it has several.")
    ] = None,
    positional: Annotated[
        bool, typer.Option("--positional", help="Send X and y, for `features = WIDTH`.")
    ] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows in a message, at most.")] = 1,
    rate: Annotated[float, typer.Option(min=0, help="Messages a second, 0 for no limit.")] = 0,
    stdout: Stdout = False,
    bootstrap_servers: BootstrapServers = None,
    features: reading.Features = None,
    exclude: reading.Exclude = None,
    categorical: reading.Categorical = None,
    key: reading.Key = None,
    missing: reading.Missing = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    columns: reading.Columns = None,
) -> None:
    """A table file, as named events. It is checked from end to end before anything is sent."""
    from processor.settings import load_settings
    from processor.tools.feeding import choose_stream, feed_for_stream, plain_feed

    if not (topic or config or stdout):
        raise DriftlineError("say where the rows go: --topic, --config or --stdout")
    if stream and not config:
        raise DriftlineError("--stream names a stream of --config, which is missing")
    options = reading.gather(
        target, features, exclude, categorical, key, missing, decimal, encoding, columns
    )
    if config:
        settings = load_settings(config, bootstrap_servers)
        chosen = choose_stream(settings, stream, topic)
        connection, topic, partitions = settings.kafka, topic or chosen.topic, chosen.partitions
        feed = feed_for_stream(path, options, chosen, positional)
    else:
        connection, partitions = Connection.from_environment(bootstrap_servers), None
        feed = plain_feed(path, options, positional)
    reading.tell(feed.notes())
    if stdout or topic is None:
        print_lines(feed.messages(batch_size), rate)
    else:
        send(feed.messages(batch_size), rate, topic, connection, partitions)
