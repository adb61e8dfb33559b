import os
import statistics
import tempfile
from pathlib import Path

import typer

from benchmarks.kills.ordeal import Ordeal, run
from benchmarks.kills.site import Site
from benchmarks.kills.victim import LAST_WORDS


def main(
    faults: int = 1000,
    nodes: int = 3,
    workers: int = 3,
    seed: int = 0,
    measure_every: int = 10,
    logs: Path = Path("out"),
) -> None:
    """After every `measure_every` faults it waits for the recovery, and times it.

    The workers' logs stay in a new folder under `logs`.
    """
    # After each restart, Java's optimising compiler would take the cores that the workers need.
    os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
    logs.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="kills", dir=logs))
    print(f"The workers log to {folder}.")
    ordeal = Ordeal.drawn(faults, workers=workers, seed=seed, measure_every=measure_every)
    with Site(nodes) as site:
        verdict, recoveries = run(ordeal, site, folder)
    for fault, seconds in sorted(recoveries.items()):
        middle, count = statistics.median(seconds), ordeal.faults.count(fault)
        print(
            f"{fault:24} {count:4} times, {len(seconds):3} timed; "
            f"back in {middle:4.1f} s, at worst {max(seconds):4.1f} s"
        )
    halted = sum(LAST_WORDS in log.read_text() for log in folder.glob("*.log"))
    print(f"{halted} workers were killed between Kafka's commit and their stores'.")
    print(verdict, "passed" if verdict.passed else "FAILED", sep="\n")
    raise typer.Exit(not verdict.passed)


typer.run(main)
