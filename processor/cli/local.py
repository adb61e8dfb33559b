"""`driftline demo` and `driftline broker`, for a machine that has no Kafka of its own."""

import logging
import time
from pathlib import Path
from typing import Annotated

import typer

from processor.cli.options import until_interrupted
from processor.logs import configure_logging
from producers.errors import DriftlineError

_WATCHABLE_RATE = 5.0


def demo(
    broker: Annotated[
        str,
        typer.Option(
            "--broker",
            "--bootstrap-servers",
            metavar="auto|local|none|HOST:PORT",
            help="local starts Kafka, none does without, and auto is local where Java allows.",
        ),
    ] = "auto",
    streams: Annotated[
        str, typer.Option(metavar="A,B", help="Some of demand, payments, moons and linear.")
    ] = "",
    steps: Annotated[
        int | None, typer.Option(min=1, help="End after this many steps of each stream.")
    ] = None,
    rate: Annotated[
        float | None,
        typer.Option(min=0.01, help="Steps a second (default: 5, or no limit with --steps)."),
    ] = None,
    dashboard: Annotated[
        bool, typer.Option(help="Serve the dashboard, and predictions on request.")
    ] = True,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="The dashboard's (default: 8050, or a free one)."),
    ] = None,
) -> None:
    """See it learn: a broker, four streams, the processor, a live table and the dashboard."""
    if broker not in ("auto", "local", "none") and ":" not in broker:
        raise DriftlineError(f"--broker must be auto, local, none or HOST:PORT, not {broker!r}")
    if rate is None and steps is None:
        rate = _WATCHABLE_RATE
    with until_interrupted():
        typer.echo("Starting…", err=True)
        from processor.local.demo.show import run_demo

        configure_logging()
        # Routine news would scroll the live table away.
        for routine in ("processor.worker", "processor.topics", "processor.serving"):
            logging.getLogger(routine).setLevel(logging.ERROR)
        run_demo(broker, streams.replace(",", " ").split(), steps, rate, dashboard, port)


def broker(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 9092,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep topics here. By default they go when it stops."),
    ] = None,
    nodes: Annotated[
        int, typer.Option(min=1, max=9, help="A cluster of this many, on the ports from --port on.")
    ] = 1,
) -> None:
    """Run Apache Kafka on loopback, and print its address. Needs Java and Maven."""
    from processor.local.broker import LocalBroker
    from processor.local.cluster import LocalCluster

    configure_logging()
    is_cluster = nodes > 1 or (data is not None and any(data.glob("node-*")))
    kafka = LocalCluster(nodes, port, data) if is_cluster else LocalBroker(port, data)
    brokers = kafka.nodes if isinstance(kafka, LocalCluster) else [kafka]
    with until_interrupted(), kafka:
        print(kafka.bootstrap_servers, flush=True)
        typer.echo("Kafka is ready. Press Ctrl-C to stop it.", err=True)
        # A cluster goes on without a node, which someone may have killed to see just that.
        while any(each.running for each in brokers):
            time.sleep(0.2)
        raise DriftlineError(f"Kafka stopped by itself. Its log ends:\n{brokers[0].log[-1000:]}")
