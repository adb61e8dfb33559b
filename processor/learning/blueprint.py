"""Everything that follows from one stream's settings."""

from bisect import bisect_left
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Float

from filters import Learner
from filters.beliefs import MOST_DENSE_PARAMETERS
from filters.prequential import ClassScoreboard, RegressionScoreboard
from processor.learning.kernel import Kernel
from processor.learning.program import Program
from processor.learning.vocabulary import Vocabulary, columns_for
from processor.messages.parser import Parser
from processor.refusals import MAX_ROWS
from processor.settings import StreamSettings
from processor.settings.classes import Classes
from producers.errors import DriftlineError

MAX_MODEL_BYTES = 256 * 2**20
# Rows × outputs × parameters in one message, which bounds the time and memory of its update.
_MAX_JACOBIAN_VALUES = 2**27

# Each padded size is compiled once. For a large model the padding costs more than that does.
_FEW_SIZES = (1, 8, 64, 256, 1024, 4096, MAX_ROWS)
_MANY_SIZES = (*(2**power for power in range(13)), MAX_ROWS)

_LEARNER_KEYS = (
    *("task", "hidden", "activation", "skip", "intercept", "rank", "seed"),
    *("q", "noise_variance", "prior_variance", "standardize", "robust"),
)


class Blueprint:
    """A stream's parser, program and kernels. Streams that learn alike share the compiled ones."""

    def __init__(self, settings: StreamSettings) -> None:
        self.settings = settings
        self.classes = None if settings.task == "regression" else Classes(settings.classes)
        self.category_sizes = tuple(settings.categorical[f] for f in settings.categorical_fields)
        self.empty_vocabulary = Vocabulary(self.category_sizes)
        self.program = _program(
            options=tuple((key, getattr(settings, key)) for key in _LEARNER_KEYS),
            classes=len(self.classes.names) if self.classes else 2,
            numeric=len(settings.numeric_fields),
            columns=tuple(map(columns_for, self.category_sizes)),
        )
        self.model_bytes = 8 * self.program.state.size
        if self.model_bytes > MAX_MODEL_BYTES:
            raise DriftlineError(
                f"one model would take {self.model_bytes >> 20:,} MiB, and the limit is "
                f"{MAX_MODEL_BYTES >> 20}; lower `rank`, narrow `hidden`, or give `q` a number"
            )
        is_large = self.program.learner.parameters > MOST_DENSE_PARAMETERS
        self._sizes = _MANY_SIZES if is_large else _FEW_SIZES
        self.parser = Parser(settings, self._max_rows())

    def padded(self, rows: int) -> int:
        return self._sizes[bisect_left(self._sizes, rows)]

    def kernel(self, padded: int) -> Kernel:
        late_labels = self.settings.label_timeout is not None
        return _kernel(self.program, padded, self.settings.has_keys, late_labels)

    def x(
        self, numbers: list[Any], columns: list[list[int]] | None
    ) -> Float[np.ndarray, "rows width"]:
        """The program's input, from the rows' packed numbers and their categories' columns."""
        x = np.frombuffer(b"".join(numbers)).reshape(len(numbers), self.program.numeric)
        return np.hstack([x, columns]) if columns else x

    def _max_rows(self) -> int:
        outputs = len(self.settings.classes or ()) if self.settings.task == "multiclass" else 1
        affordable = _MAX_JACOBIAN_VALUES // (outputs * self.program.learner.parameters)
        return max((rows for rows in self._sizes if rows <= affordable), default=1)


@lru_cache(maxsize=64)
def _program(
    options: tuple[tuple[str, Any], ...], classes: int, numeric: int, columns: tuple[int, ...]
) -> Program:
    keywords = dict(options)
    try:
        learner = Learner(
            features=numeric + sum(columns), indicators=sum(columns), classes=classes, **keywords
        )
    except ValueError as error:
        raise DriftlineError(str(error)) from None
    is_regression = keywords["task"] == "regression"
    scoreboard = RegressionScoreboard() if is_regression else ClassScoreboard(classes)
    return Program(learner, scoreboard, numeric, columns)


_kernel = lru_cache(maxsize=256)(Kernel)
