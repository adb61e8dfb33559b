"""python -m benchmarks.reference: the six-q table beside the published one, and three figures."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.reference import experiments, figures
from benchmarks.reference.experiments import Curves
from processor.local.broker import LocalBroker
from processor.logs import configure_logging

# From q to NLL and accuracy, as part 4 of the series gives them.
PUBLISHED = {
    0.0: (24.366, 0.847),
    0.01: (22.551, 0.869),
    0.05: (14.045, 0.933),
    0.1: (11.406, 0.943),
    0.2: (11.681, 0.948),
    0.5: (14.989, 0.967),
}
ACTIVATIONS = ("tanh", "relu")
_GRID_AXIS = np.linspace(-2.4, 2.4, 32).round(3)


def table(results: dict[str, dict[float, Curves]]) -> str:
    sources = ["published", *results]
    rows = [["q", *(f"{source} {score}" for source in sources for score in ("NLL", "accuracy"))]]
    for q, published in PUBLISHED.items():
        ours = [(curves[q].nll.mean(), curves[q].accuracy.mean()) for curves in results.values()]
        rows.append([f"{q:g}", *(f"{score:.3f}" for pair in [published, *ours] for score in pair)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * (width - 1) + ":" for width in widths])
    return "\n".join(f"| {' | '.join(map(str.rjust, row, widths))} |" for row in rows)


def main(
    bootstrap_servers: Annotated[
        str | None, typer.Option(help="A broker to use (default: start a local one).")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1)] = 5,
    steps: Annotated[int, typer.Option(min=2, help="Messages of the moons stream.")] = 250,
    out: Annotated[Path, typer.Option(help="The folder for the figures.")] = Path("out"),
) -> None:
    configure_logging()
    for routine in ("processor.worker", "processor.topics", "producers"):
        logging.getLogger(routine).setLevel(logging.ERROR)
    typer.echo("This takes a few minutes, most of them to compile each q and seed.", err=True)
    out.mkdir(parents=True, exist_ok=True)
    qs = list(PUBLISHED)
    frames = range(0, steps, 2)[40:65] or range(steps)  # Around the second shock, if it comes.
    with ExitStack() as stack:
        broker = bootstrap_servers or stack.enter_context(LocalBroker()).bootstrap_servers
        reports = experiments.linear_reports(broker)
        results = {a: experiments.moons_curves(broker, a, qs, seeds, steps) for a in ACTIVATIONS}
        surfaces = experiments.moons_surfaces(broker, qs, frames, _GRID_AXIS)
    print(table(results))
    figures.draw_coefficients(reports, out / "coefficients.png")
    figures.draw_accuracy(results["tanh"], out / "accuracy.png")
    figures.draw_boundaries(surfaces, frames, _GRID_AXIS, out / "boundaries.gif")
    typer.echo(f"Drew coefficients.png, accuracy.png and boundaries.gif in {out}", err=True)


if __name__ == "__main__":
    typer.run(main)
