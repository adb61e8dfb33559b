"""The engine alone, from JSON bytes to report bytes, beside bare BLAS.

python -m benchmarks.engine

Times are of the processor, over all its threads, and the median of several turns.
"""

from processor import compute

compute.configure()

from collections.abc import Callable

import numpy as np
import typer
from scipy.linalg import blas, lapack

from benchmarks import workloads
from benchmarks.timing import cpu_seconds
from benchmarks.workloads import Workload
from processor.engine import Engine, Record
from processor.settings import parse_settings

REPEATS = 11

Work = tuple[Callable[[], object], int]  # a call, and how many messages it stands for


def microseconds(*contenders: Work) -> list[float]:
    """The median for a message of each."""
    calls, messages = zip(*contenders, strict=True)
    return (1e6 * np.median(cpu_seconds(calls, REPEATS), axis=0) / messages).tolist()


def polls(workload: Workload, poll: int) -> Work:
    """Once every key has a model."""
    engine = Engine(parse_settings({"streams": {"bench": workload.stream}}))
    first = max(workload.keys, poll)
    messages = enumerate(workload.messages(first + REPEATS * poll))
    records = [Record("bench", 0, offset, 0, *message) for offset, message in messages]
    engine.process(records[:first])
    later = (records[start : start + poll] for start in range(first, len(records), poll))
    return lambda: engine.process(next(later)), poll


def bare_updates(rows: int, parameters: int, iterations: int) -> Work:
    """Only the matrix calls that R-VGA needs: no Jacobian, likelihood, line search or scores."""
    jacobian = np.asfortranarray(np.random.default_rng(0).normal(size=(rows, parameters)))
    prior, identity = np.eye(parameters, order="F"), np.eye(rows, order="F")

    def update() -> None:
        latest = None
        for _ in range(iterations):
            spread = blas.dgemm(1.0, jacobian, prior)
            if latest is not None:
                blas.dgemm(1.0, jacobian, latest)  # for the expectations under the new belief
            innovation = blas.dgemm(1.0, spread, jacobian, 1.0, identity, trans_b=True)
            root, _ = lapack.dpotrf(innovation, lower=True)
            gain = blas.dtrsm(1.0, root, spread, lower=True)
            latest = blas.dgemm(-1.0, gain, gain, 1.0, prior, trans_a=True)

    return lambda: [update() for _ in range(500)], 500


@compute.working_in_bulk()
def main() -> None:
    (linear,) = microseconds(polls(workloads.default_linear(), 8000))
    print(f"The default linear stream: {linear:.0f} µs a message")
    moons, bare = microseconds(
        polls(workloads.REFERENCE_MOONS, 500), bare_updates(rows=64, parameters=129, iterations=2)
    )
    print(
        f"Moons at q = 0.1: {moons:.0f} µs a message, bare calls {bare:.0f} µs, {moons / bare:.2f}×"
    )


if __name__ == "__main__":
    typer.run(main)
