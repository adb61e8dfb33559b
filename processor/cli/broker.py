"""`driftline broker`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from processor.cli.interrupts import until_interrupted
from producers.errors import DriftlineError


def broker(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 9092,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep topics here. By default they go when it stops."),
    ] = None,
) -> None:
    """Run a single-node Apache Kafka on loopback, and print its address. Needs Java and Maven."""
    from processor.logs import configure_logging
    from processor.tools.broker import LocalBroker

    configure_logging()
    with until_interrupted(), LocalBroker(port, data) as kafka:
        print(kafka.bootstrap_servers, flush=True)
        typer.echo("Kafka is ready. Press Ctrl-C to stop it.", err=True)
        while kafka.running:
            time.sleep(0.2)
        raise DriftlineError(f"Kafka stopped by itself. Its log ends:\n{kafka.log[-1000:]}")
