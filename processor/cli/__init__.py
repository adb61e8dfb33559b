"""The `driftline` command.

A command imports JAX only once it runs, so that `--help` and the producers start at once.
"""

import sys

import typer

from processor import compute
from processor.cli.check import check
from processor.cli.dead_letters import dead_letters
from processor.cli.evaluate import evaluate
from processor.cli.forecast import forecast
from processor.cli.local import broker, demo
from processor.cli.messages import replay, schema
from processor.cli.models import models
from processor.cli.monitoring import dashboard, watch
from processor.cli.produce import produce
from processor.cli.run import run
from processor.cli.serve import serve
from producers.errors import DriftlineError

app = typer.Typer(
    help="Online Bayesian learning as a Kafka service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_TRYING, _RUNNING = (demo, evaluate, forecast), (run, check, serve)
for _command in (*_TRYING, *_RUNNING, replay, watch, dashboard, broker, schema):
    app.command()(_command)
app.add_typer(produce, name="produce")
app.add_typer(models, name="models")
app.add_typer(dead_letters, name="dead-letters")


class _WithoutPandas:
    """No command needs pandas, but Arrow imports it wherever it is installed, which takes 0.3 s."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the `driftline` command does not load pandas", name=name)


def main() -> None:
    compute.configure()
    compute.own_the_process()
    sys.meta_path.insert(0, _WithoutPandas())
    try:
        app(prog_name="driftline")
    except DriftlineError as error:
        print(f"driftline: {error}", file=sys.stderr)
        sys.exit(2)
