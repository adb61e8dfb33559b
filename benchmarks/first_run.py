"""How long a newcomer waits for `evaluate --model auto` on 2,000 rows, and for one more column.

python -m benchmarks.first_run
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 2000


def table(numbers: int, words: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(ROWS, numbers))).add_prefix("number")
    kinds = pd.DataFrame(random.choice([*"abcde"], (ROWS, words))).add_prefix("kind")
    return x.join(kinds).assign(y=x.sum(axis=1) + random.normal(size=ROWS))


def seconds(frame: pd.DataFrame, folder: Path) -> float:
    frame.to_csv(path := folder / "table.csv", index=False)
    command = [sys.executable, "-m", "processor", "evaluate", path, "--target", "y"]
    own_cache, start = os.environ | {"XDG_CACHE_HOME": str(folder)}, time.monotonic()
    subprocess.run([*command, "--model", "auto"], env=own_cache, check=True, capture_output=True)
    return time.monotonic() - start


def main() -> None:
    runs = {
        "an empty cache": table(5, 2),
        "the same again": table(5, 2),
        "one more number": table(6, 2),
        "one more category": table(6, 3),
        "a ninth number": table(9, 3),
    }
    with tempfile.TemporaryDirectory() as folder:
        times = {name: seconds(frame, Path(folder)) for name, frame in runs.items()}
    for name, taken in times.items():
        print(f"{name}: {taken:.1f} s, {taken / times['the same again']:.2f} times the warm run")


if __name__ == "__main__":
    main()
