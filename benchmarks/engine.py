"""The engine alone, from JSON bytes to report bytes: across key counts, and beside bare BLAS.

python -m benchmarks.engine [--keys 1000000]

Times are of the processor, over all its threads, and the median of several turns.
"""

from processor import compute

compute.configure()

import gc
import itertools
import time
from collections.abc import Callable, Iterable

import numpy as np
import psutil
import typer
from scipy.linalg import blas, lapack

from benchmarks import workloads
from benchmarks.timing import cpu_seconds
from benchmarks.workloads import Workload
from processor.engine import Engine, Record
from processor.settings import parse_settings
from producers.transport import partition_of

REPEATS = 11
FEW_KEYS, POLL, PARTITIONS = 1000, 8000, 4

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


class Keyed:
    """The default linear stream with a model for each key, and messages for keys drawn at random.

    They arrive in any partition, as under `key_field`, so most keys have to be hashed to go home.
    """

    def __init__(self, keys: int) -> None:
        workload = workloads.default_linear(keys=0)
        stream = workload.stream | {"max_models": 2 * keys}
        self._engine = Engine(parse_settings({"streams": {"bench": stream}}), {"bench": PARTITIONS})
        for partition in range(PARTITIONS):
            self._engine.open("bench", partition)
        self._values = itertools.cycle([value for _, value in workload.messages(POLL)])
        self._keys, self._offsets = keys, itertools.count()
        self._random = np.random.default_rng(0)

    def fill(self) -> None:
        for first in range(0, self._keys, POLL):
            self._engine.process(self._records(range(first, min(first + POLL, self._keys))))
            self._engine.snapshots()

    def polls(self, commits: bool) -> Work:
        drawn = self._random.integers(self._keys, size=(REPEATS, POLL))
        later = iter([self._records(keys.tolist()) for keys in drawn])

        def poll() -> None:
            for output in self._engine.process(next(later)):
                if commits:
                    partition_of(output.key or b"", PARTITIONS)
            if commits:
                self._engine.snapshots()
                self._engine.statistics()

        return poll, POLL

    def _records(self, keys: Iterable[int]) -> list[Record]:
        return [
            Record("bench", offset % PARTITIONS, offset, 0, b"key-%d" % key, value)
            for key, offset, value in zip(keys, self._offsets, self._values, strict=False)
        ]


def across_keys(keys: int) -> None:
    few, many, process = Keyed(FEW_KEYS), Keyed(keys), psutil.Process()
    few.fill()
    gc.freeze()  # as a worker does, before it restores its models
    before = process.memory_info().rss
    many.fill()
    print(f"Memory: {(process.memory_info().rss - before) / keys:,.0f} bytes a key")
    began = time.process_time()
    gc.collect()
    print(f"A full garbage collection: {time.process_time() - began:.2f} s")
    for what, commits in (("Default linear", False), ("With a commit after each poll", True)):
        least, most = microseconds(few.polls(commits), many.polls(commits))
        print(
            f"{what}: {least:.1f} µs a message with {FEW_KEYS:,} keys, "
            f"{most:.1f} with {keys:,}, {most / least:.2f}×"
        )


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


def main(keys: int = 1_000_000) -> None:
    gc.set_threshold(50_000, 10, 10)  # as a worker does
    across_keys(keys)
    moons, bare = microseconds(
        polls(workloads.REFERENCE_MOONS, 500), bare_updates(rows=64, parameters=129, iterations=2)
    )
    print(
        f"Moons at q = 0.1: {moons:.0f} µs a message, bare calls {bare:.0f} µs, {moons / bare:.2f}×"
    )


if __name__ == "__main__":
    typer.run(main)
