"""`driftline watch`"""

from processor.cli.interrupts import until_interrupted
from processor.cli.options import BootstrapServers, Name, OptionalConfig

_RECENT_OFFSETS = 200


def watch(
    config: OptionalConfig = None, name: Name = None, bootstrap_servers: BootstrapServers = None
) -> None:
    """Follow reports and dead letters: a live table in a terminal, a line for each in a pipe."""
    from processor.board import Board, output_topics
    from processor.logs import configure_logging
    from processor.runtime import TopicReader
    from processor.settings import load_settings
    from processor.tools import terminal

    configure_logging()
    settings = load_settings(config, bootstrap_servers, name)
    topics = output_topics(settings)
    with until_interrupted(), TopicReader(settings.kafka, topics, _RECENT_OFFSETS) as reader:
        terminal.watch(Board(settings), reader)
