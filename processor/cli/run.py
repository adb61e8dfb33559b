"""`driftline run`"""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Annotated

import typer

from processor.cli.options import BootstrapServers, Config
from processor.logs import configure_logging
from processor.settings import load_settings, parse_settings

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20


def run(
    config: Config,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit once every message has been handled.")
    ] = False,
    http_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="PORT", help="Serve /metrics, /healthz, /readyz."),
    ] = None,
    http_host: Annotated[str, typer.Option(help="The address to serve them on.")] = "127.0.0.1",
    worker_name: Annotated[
        str | None,
        typer.Option(help="A unique, lasting name, under which a restart resumes at once."),
    ] = None,
    json_logs: Annotated[bool, typer.Option("--json-logs", help="Log lines of JSON.")] = False,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Run a worker, which learns and predicts from Kafka. Several share the partitions."""
    configure_logging(json_logs)
    settings = load_settings(config, bootstrap_servers)
    if worker_name is not None:
        checked = parse_settings({"worker_name": worker_name}, origin="--worker-name")
        settings = settings.model_copy(update={"worker_name": checked.worker_name})

    from processor.worker.worker import Worker

    worker = Worker(settings)
    _stop_on_signals(worker.stop)
    with ExitStack() as stack:
        if http_port is not None:
            from processor.worker.routes import serve_status

            stack.enter_context(serve_status(worker.status, http_host, http_port, settings.http))
        worker.run(until_idle)


def _stop_on_signals(stop: Callable[[], None]) -> None:
    """If a broker that does not answer holds the stop up, end as a crash would, which is safe."""

    def stop_or_give_up() -> None:
        log.info("Stopping.")
        stop()
        time.sleep(_GRACE_SECONDS)
        log.error("Could not stop in good order. The next worker goes on from the last commit.")
        os._exit(1)

    def on_signal(*_: object) -> None:
        # In a thread, because the interrupted code may hold a lock that stopping needs.
        threading.Thread(target=stop_or_give_up, daemon=True).start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
