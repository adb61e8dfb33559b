"""`driftline watch` and `driftline dashboard`, which follow an application's output topics."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from processor.cli.options import BootstrapServers, until_interrupted
from processor.logs import configure_logging
from processor.settings import load_settings

_RECENT_OFFSETS = 200

OptionalConfig = Annotated[
    Path | None, typer.Argument(metavar="[CONFIG]", help="The settings file.", show_default=False)
]
ApplicationName = Annotated[
    str | None,
    typer.Option(help="The application's name, in place of a settings file (default: driftline)."),
]


def watch(
    config: OptionalConfig = None,
    name: ApplicationName = None,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Follow reports and dead letters: a live table in a terminal, a line for each in a pipe."""
    from processor.monitoring import terminal
    from processor.monitoring.board import Board, output_topics
    from processor.topics.reader import TopicReader

    configure_logging()
    settings = load_settings(config, bootstrap_servers, name)
    topics = output_topics(settings)
    with until_interrupted(), TopicReader(settings.kafka, topics, _RECENT_OFFSETS) as reader:
        terminal.watch(Board(settings), reader)


def dashboard(
    config: OptionalConfig = None,
    name: ApplicationName = None,
    bootstrap_servers: BootstrapServers = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8050,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Off loopback it needs a token.")
    ] = "127.0.0.1",
    history: Annotated[
        int, typer.Option(min=0, help="How far back to start in each partition, in offsets.")
    ] = 20_000,
) -> None:
    """Serve live charts of an application's models, and print the page's address."""
    from processor.http.access import Access
    from processor.http.server import listen
    from processor.monitoring.board import Board, output_topics
    from processor.monitoring.dashboard.server import serve_dashboard
    from processor.monitoring.topics import KafkaTopics
    from processor.monitoring.workers import GroupWatcher

    configure_logging()
    settings = load_settings(config, bootstrap_servers, name)
    board, topics = Board(settings), KafkaTopics(settings.kafka)
    with until_interrupted(), listen(host, port) as listener:
        Access(settings.http, listener).require_protection()
        with (
            closing(topics.follow(output_topics(settings), history)) as reader,
            GroupWatcher(settings) as watcher,
            serve_dashboard(board, topics, listener, watcher) as address,
        ):
            print(address, flush=True)
            while True:
                board.follow(reader)
