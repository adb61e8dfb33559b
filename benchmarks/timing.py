"""Timing several pieces of work side by side."""

import time
from collections.abc import Callable, Sequence

import numpy as np


def cpu_seconds(contenders: Sequence[Callable[[], object]], turns: int) -> np.ndarray:
    """A row for each turn. They alternate, so a change in the machine's speed falls on all."""

    def once(work: Callable[[], object]) -> float:
        began = time.process_time()
        work()
        return time.process_time() - began

    return np.array([list(map(once, contenders)) for _ in range(turns)])
