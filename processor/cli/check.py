"""`driftline check`"""

import typer

from processor.cli.options import BootstrapServers, Config
from processor.logs import configure_logging
from processor.settings import load_settings


def check(config: Config, bootstrap_servers: BootstrapServers = None) -> None:
    """Try the settings against the cluster, and change nothing. Status 2 if there is a fault."""
    configure_logging()
    settings = load_settings(config, bootstrap_servers)

    from processor.admin import check as checks
    from processor.admin.check.findings import show

    if show(checks.check(settings)):
        raise typer.Exit(2)
