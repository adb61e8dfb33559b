"""`driftline dashboard`"""

from functools import partial
from typing import Annotated

import typer

from processor.cli.interrupts import until_interrupted
from processor.cli.options import BootstrapServers, Name, OptionalConfig


def dashboard(
    config: OptionalConfig = None,
    name: Name = None,
    bootstrap_servers: BootstrapServers = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8050,
    host: Annotated[
        str, typer.Option(help="The address to listen on. The page asks for no password.")
    ] = "127.0.0.1",
    history: Annotated[
        int, typer.Option(min=0, help="How far back to start in each partition, in offsets.")
    ] = 20_000,
) -> None:
    """Serve live charts of an application's models, and print the page's address."""
    from processor.board import Board, output_topics
    from processor.http.dashboard import serve_dashboard
    from processor.http.server import listen
    from processor.logs import configure_logging
    from processor.runtime import TopicReader
    from processor.settings import load_settings

    configure_logging()
    settings = load_settings(config, bootstrap_servers, name)
    board, open_reader = Board(settings), partial(TopicReader, settings.kafka)
    with (
        until_interrupted(),
        listen(host, port) as listener,
        open_reader(output_topics(settings), history) as reader,
        serve_dashboard(board, open_reader, listener) as address,
    ):
        print(address, flush=True)
        while True:
            board.follow(reader)
