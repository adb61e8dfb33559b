"""`driftline serve`"""

import gc
from typing import Annotated

import typer

from processor.cli.options import BootstrapServers, Config, until_interrupted
from processor.logs import configure_logging
from processor.settings import load_settings


def serve(
    config: Config,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port. 0 picks a free one.")
    ] = 8060,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Off loopback it needs a token.")
    ] = "127.0.0.1",
    json_logs: Annotated[bool, typer.Option("--json-logs", help="Log lines of JSON.")] = False,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Answer requests over HTTP with the workers' latest models, and print the address."""
    configure_logging(json_logs)
    settings = load_settings(config, bootstrap_servers)
    with until_interrupted():
        from processor.http.access import Access
        from processor.http.server import listen
        from processor.serving.endpoints import following
        from processor.serving.routes import serve_predictions

        with listen(host, port) as listener:
            Access(settings.http, listener).require_protection()
            with (
                following(settings) as (endpoints, failure),
                serve_predictions(settings, endpoints, listener) as address,
            ):
                gc.freeze()  # A sweep of all that was imported would hold requests up.
                print(address, flush=True)
                failure.result()
