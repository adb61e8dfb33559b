"""Many messages, for many models, in one call into JAX.

The messages of a call are a list of jobs, worked through in order by one compiled loop. A kernel
has fixed shapes, so it compiles once however full the call is. The same machine code thus handles
a message however the polls were cut. `flat_kernel` and `in_place_kernel` have the two loops.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from filters.beliefs import MOST_DENSE_PARAMETERS
from processor.learning.duties import Duty
from processor.learning.redo import RedoLog

END, LEARN, PREDICT = 0, 1, 2  # bits
FRESH = -1  # in `served_at`: score this row on a forecast made now


def compiler_options(parameters: int, padded: int) -> dict[str, Any]:
    """XLA's matrix library pays off for products of many rows with a middling model.

    Elsewhere it keeps a small loop from being compiled whole, and is slow on a low-rank belief.
    """
    is_middling = padded > 8 and parameters <= MOST_DENSE_PARAMETERS
    library_work = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" if is_middling else ""
    return {
        "xla_cpu_experimental_ynn_fusion_type": library_work,
        # Without the first, a sum is one vectorised loop, fused with its terms. The second would
        # move work out of a `when`, where it is seldom done, to where it always is.
        "xla_disable_hlo_passes": "tree_reduction_rewriter,while-loop-invariant-code-motion",
        "xla_cpu_prefer_vector_width": 512,
    }


class Cursor(NamedTuple):
    """How far the loop has come. It stops after a job whose result is not finite."""

    job: Int[Array, ""]
    goes_on: Bool[Array, ""]
    summaries: Float[Array, "jobs summary"]
    served: Float[Array, "stored served"]


class Call(NamedTuple):
    """A kernel's arguments. The rows of all jobs lie end to end."""

    jobs: Int[Any, "jobs 4"]  # kind, index of the model, first row, number of rows
    x: Float[Any, "rows width"]
    y: Float[Any, " rows"]
    served: Float[Any, "stored served"]  # room for this call's forecasts, then earlier calls'
    served_at: Int[Any, " rows"]
    report_every: Float[Any, ""]
    summaries: Float[Any, "jobs summary"]  # room for them
    taught: Float[Any, " rows"] | None = None  # with `duties`, only where labels may be late
    duties: Int[Any, " rows"] | None = None

    @property
    def learns(self) -> bool:
        return bool((self.jobs[:, 0] & LEARN).any())

    def up_to(self, job: int) -> "Call":
        """The same call, but ending before this job."""
        jobs = self.jobs.copy()
        jobs[job] = END
        return self._replace(jobs=jobs)

    def continued(self, cursor: Cursor) -> "Call":
        """The same call, with the results that it has had so far."""
        return self._replace(summaries=cursor.summaries.copy(), served=cursor.served)


class CallResult(NamedTuple):
    states: Sequence[Any]
    summaries: Float[Any, "jobs summary"]  # 1 if the job was learned from, then the flat summary
    served: Float[Any, "stored served"]


class Kernel(ABC):
    most_jobs = 256
    most_values = 2**17  # each array crosses into JAX whole, however little of it is used
    max_models = 1

    def __init__(self, program: Any, max_jobs: int, max_rows: int, late_labels: bool) -> None:
        self._program, self._late_labels = program, late_labels
        self.max_jobs, self.max_rows = max_jobs, max_rows

    def empty_call(self) -> Call:
        program, rows = self._program, self.max_rows
        return Call(
            jobs=np.full((self.max_jobs + 1, 4), END, np.int32),
            x=np.zeros((rows, program.width)),
            y=np.zeros(rows),
            served=np.empty((2 * rows if self._late_labels else rows, program.served.size)),
            served_at=np.full(rows, FRESH, np.int32),
            report_every=np.ones(()),
            summaries=np.zeros((self.max_jobs, 1 + program.summary.size)),
            taught=np.full(rows, np.nan) if self._late_labels else None,
            duties=np.full(rows, Duty.USUAL, np.int32) if self._late_labels else None,
        )

    @abstractmethod
    def start(
        self, call: Call, states: Sequence[Any], redo: RedoLog | None = None
    ) -> Callable[[], CallResult]:
        """JAX works on another thread, and what is returned waits for it.

        A job whose update is not finite is left out, as if it had not been in the call. A model
        that is updated in place should bring its `redo` log, or it is copied for that.
        """

    def _room_for_jobs(self, program: Any, wanted: int) -> int:
        return max(1, min(wanted, self.most_jobs, self.most_values // program.summary.size))
