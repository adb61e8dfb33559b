"""Everything that follows from one stream's settings, and that all its models share."""

import zlib
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from operator import is_, itemgetter
from typing import Any, cast, final

import numpy as np
import orjson
from jaxtyping import Float

from filters.beliefs import MOST_DENSE_PARAMETERS
from filters.prequential import WINDOWS
from processor.documents import Each
from processor.features.history import History
from processor.learning.calibration import means
from processor.learning.explanations import Explainer
from processor.learning.flat_kernel import flat_kernel
from processor.learning.flat_program import FlatProgram
from processor.learning.forecasts import ForecastFormat
from processor.learning.in_place_kernel import InPlaceKernel, in_place_kernel
from processor.learning.in_place_program import InPlaceProgram
from processor.learning.kernel import Kernel
from processor.learning.program import Program
from processor.learning.series.forecaster import Forecaster
from processor.messages.parser import Inputs, Parser
from processor.messages.schemas import (
    Action,
    Baseline,
    Metrics,
    QuantileMetrics,
    Standing,
    Thresholds,
)
from processor.parts import OUTLOOK, Document, Estimator
from processor.refusals import MAX_ROWS, Reason, RefusalError
from processor.settings import StreamSettings
from producers.errors import DriftlineError

Memory = tuple[Any, ...]  # what one model keeps for each kind of feature

_MOST_TRAITS = 32
_WHAT_A_ROW_MEANS = ("task", "features", "categorical", "classes", "keyed", "key_field")


# Streams that learn alike share their compiled code.
@lru_cache(maxsize=64)
def _program(
    estimator: Estimator,
    width: int,
    scoreboard: Any,
    quantiles: Any,
    weight_at: int | None,
    least: float,
) -> Program:
    kind = InPlaceProgram if estimator.storage.journal_rows else FlatProgram
    return kind(estimator, width, scoreboard, quantiles, weight_at, least)


@final
class Blueprint:
    most_model_bytes = 256 * 2**20
    # Rows × outputs × parameters in one message, which bounds the time and memory of its update.
    most_jacobian_values = 2**27
    # Rows × features. Events may leave features out, so a message's bytes do not bound this.
    most_input_values = 2**25
    # Each padded size is compiled once. For a large model the padding costs more than that does.
    few_sizes: tuple[int, ...] = (1, 8, 64, 256, 1024, 4096)
    many_sizes = tuple(2**power for power in range(13))

    def __init__(self, settings: StreamSettings) -> None:
        self.settings, self.parts = settings, settings.parts()
        self._features = list(self.parts.features.values())
        proper = [kind for kind in self._features if not kind.is_annotation]
        self._first_annotation = len(proper)
        self.empty_memory: Memory = tuple(kind.empty_memory for kind in self._features)
        self.is_journaled = self.parts.estimator.storage.journal_rows > 0
        self.has_late_labels = bool(settings.label_timeout) or settings.has_changing_rows
        self.history: History | None = cast(Any, self.parts.features.get("history"))
        self.forecaster = (
            Forecaster(settings, self.parts) if OUTLOOK in self.parts.features else None
        )
        self._with_traits = [each for each in enumerate(self._features) if each[1].has_traits]
        self.trait_names = [
            (field, kind.watched_as == "codes")
            for _, kind in self._with_traits
            for field in kind.fields
        ][:_MOST_TRAITS]
        """Each with whether it is a code."""
        self.has_memory = any(memory is not None for memory in self.empty_memory)
        spare = self.parts.estimator.spare
        self.widths = [kind.width + spare.get(n, 0) for n, kind in self.parts.features.items()]
        """Of each kind's columns in the program's input."""
        try:
            width = sum(self.widths)
            task = self.parts.task
            quantiles = (task.quantiles, task.least == 0) if task.quantiles else None
            weight_at = sum(self.widths[: len(proper)]) if settings.weight_field else None
            self.program = _program(
                self.parts.estimator, width, task.scoreboard, quantiles, weight_at, task.least
            )
        except ValueError as error:
            raise DriftlineError(str(error)) from None
        self.model_bytes = 8 * self.program.state.size
        if self.model_bytes > self.most_model_bytes:
            raise DriftlineError(
                f"one model would take {self.model_bytes >> 20:,} MiB, and the limit is "
                f"{self.most_model_bytes >> 20}; "
                "lower `rank`, narrow `hidden`, or give `q` a number"
            )
        parameters, outputs = self.program.estimator.parameters, len(self.parts.task.outputs) or 1
        affordable = self.most_jacobian_values // (outputs * parameters)
        columns = sum(kind.width for kind in self._features)
        self.max_rows = max(1, min(MAX_ROWS, affordable, self.most_input_values // columns))
        sizes = self.many_sizes if parameters > MOST_DENSE_PARAMETERS else self.few_sizes
        self._sizes = (*(rows for rows in sizes if rows < self.max_rows), self.max_rows)
        if self.is_journaled:
            self._sizes = (InPlaceKernel.rows_a_call(width), self.max_rows)
        self.parser = Parser(settings, self.parts, self.max_rows)

    @cached_property
    def shape(self) -> dict[str, Any]:
        return self.settings.shape()

    @cached_property
    def row_meaning(self) -> int:
        """A checksum of the settings that a stored row depends on."""
        meaning = [self.shape[key] for key in _WHAT_A_ROW_MEANS] + [*self.shape["entities"]]
        return zlib.crc32(orjson.dumps(meaning, option=orjson.OPT_SORT_KEYS))

    @cached_property
    def forecasts(self) -> ForecastFormat:
        return ForecastFormat(
            self.program.served, self.parts.estimator.storage.padded_forecast_arrays
        )

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.settings.fields, self.parts, self.program, self.widths)

    @property
    def blank(self) -> Inputs:
        """A row with every field missing."""
        return tuple(kind.read([[None] * len(kind.fields)])[0] for kind in self._features)

    def padded(self, rows: int) -> int:
        return self._sizes[bisect_left(self._sizes, rows, hi=len(self._sizes) - 1)]

    def kernel(self, padded: int, late_labels: bool = False) -> Kernel:
        """Only one for `late_labels` takes earlier forecasts, and labels that replace others."""
        late_labels |= self.has_late_labels
        kernel = in_place_kernel if self.is_journaled else flat_kernel
        return kernel(self.program, padded, self.settings.has_keys, late_labels)

    def warm_up(self, growing: bool) -> None:
        """Compile for single events, which under `auto` is for all, and if `growing` for that."""
        program, kernel = self.program, self.kernel(self.padded(1))
        states = [program.prior]
        if growing and isinstance(program, InPlaceProgram) and not program.estimator.storage.room:
            states.append(program.grown(program.prior))
        for state in states:
            kernel.start(kernel.empty_call(), [state])()
            if self.settings.explain:
                self.explainer.warm_up(state)
        if (series := self.forecaster) and series.period:
            series.warm_up(series.kernel(series.period, series.horizon or 0))

    def traits(self, inputs: Inputs) -> list[float]:
        """The numbers by which a label's delay may be told, in the order of `trait_names`."""
        traits: list[float] = []
        for at, kind in self._with_traits:
            traits += kind.traits(inputs[at])
        return traits[:_MOST_TRAITS]

    def is_same_row(self, inputs: Inputs, earlier: Inputs) -> bool:
        """Whether it has no feature but the earlier row's."""
        end = self._first_annotation
        return self.completed(inputs, earlier)[:end] == earlier[:end]

    def remember(self, memory: Memory, inputs: Sequence[Inputs]) -> Memory:
        """A model's memory after it has learned these rows: the same object if nothing is new."""
        grown = tuple(
            kind.remember(memory[at], map(itemgetter(at), inputs))
            for at, kind in enumerate(self._features)
        )
        return memory if all(map(is_, grown, memory)) else grown

    def completed(self, inputs: Inputs, earlier: Inputs) -> Inputs:
        """A row with its gaps filled from an earlier one."""
        kinds = zip(self._features, inputs, earlier, strict=True)
        return tuple(kind.completed(value, other) for kind, value, other in kinds)

    def listed(self, inputs: Inputs) -> list[Any]:
        """A row as JSON. Any weight and then any outlook come last, since they may come and go."""
        values = [kind.dump(value) for kind, value in zip(self._features, inputs, strict=True)]
        if self.settings.weight_field:
            values.append(values.pop(self._first_annotation))
        if self.forecaster:
            values.append(values.pop(self.forecaster.at))
        return values

    def unlisted(self, values: list[Any]) -> Inputs:
        has_outlook = isinstance(values[-1], dict) and OUTLOOK in values[-1]
        values, outlook = (values[:-1], values[-1]) if has_outlook else ([*values], None)
        if self.forecaster:
            values.insert(self.forecaster.at, outlook)
        count, at = len(self._features) - bool(self.settings.weight_field), self._first_annotation
        weight = [*values[count:], None][: bool(self.settings.weight_field)]
        values = [*values[:at], *weight, *values[at:count]]
        return tuple(kind.load(value) for kind, value in zip(self._features, values, strict=True))

    def featurize(
        self, inputs: Sequence[Inputs], memories: Sequence[Memory]
    ) -> Float[np.ndarray, "rows width"]:
        """The program's input, for rows that may each go to another model."""
        x, first = np.full((len(inputs), self.program.width), np.nan), 0
        for at, (kind, width) in enumerate(zip(self._features, self.widths, strict=True)):
            own = list(map(itemgetter(at), inputs)), map(itemgetter(at), memories)
            x[:, first : first + kind.width] = kind.encode(*own)
            first += width
        return x

    def refuse_overflow(self, inputs: Sequence[Inputs]) -> None:
        """An overflow shows only once the kernel has run, by when an event would be waiting."""
        if (largest := self.parts.estimator.largest_input) < np.inf:
            x = self.featurize(inputs, [self.empty_memory] * len(inputs))
            if (np.abs(x) > largest).any():
                detail = f"its prediction could overflow, as a feature is beyond ±{largest:g}"
                raise RefusalError(Reason.NON_FINITE_RESULT, detail)

    def predictions(self, served: Float[np.ndarray, "rows served"]) -> list[dict[str, Any]]:
        forecast, _, rows_seen, *_, quantiles = self.program.served.unflatten(served)
        items = self.parts.task.predictions(forecast)
        if calibration := self.program.calibration:
            rows = zip(*(quantiles[level].tolist() for level in calibration.names), strict=True)
            for item, row in zip(items, rows, strict=True):
                item["quantiles"] = dict(zip(calibration.names, row, strict=True))
        for item, count in zip(items, np.nan_to_num(rows_seen).astype(int).tolist(), strict=True):
            item["rows_seen"] = count
        return items

    def steps(self, served: Float[np.ndarray, "rows served"]) -> list[int | None]:
        """The model's `step` when it made each forecast, where that was stored."""
        steps = self.program.served.column(served, "step").tolist()
        return [int(step) if step >= 0 else None for step in steps]

    def standing(
        self,
        summaries: Float[np.ndarray, "reports summary"],
        memories: Sequence[Memory],
        brief: bool = False,
    ) -> Standing:
        """What each of several reports says of its model, for `documents.render`."""
        summary, scoreboard = self.program.summary.unflatten(summaries), self.program.scoreboard

        def windows(table: Float[np.ndarray, "reports windows fields"]) -> dict[str, Any]:
            return dict(zip(WINDOWS, map(scores, table.transpose(1, 2, 0)), strict=True))

        def scores(columns: Iterable[Float[np.ndarray, " reports"]]) -> Document:
            named: dict[str, Any] = dict(zip(scoreboard.fields, columns, strict=True))
            return self.parts.task.Metrics.model_construct(**named)

        if self._first_annotation < len(self._features):
            memories = [memory[: self._first_annotation] for memory in memories]
        baselines = np.take(scoreboard.baselines, summary.scores.baseline_index.astype(int))
        actions = {
            name: Action.of(summary.scores.actions[:, :, at])
            for at, name in enumerate(self.parts.task.actions)
        }
        thresholds = summary.scores.thresholds
        quantiles = {
            name: QuantileMetrics.of(means(summary.quantiles[name]))
            for name in map(str, self.parts.task.quantiles)
        }
        return Standing.model_construct(
            step=summary.step.astype(int),
            rows=summary.rows.astype(int),
            rows_seen=summary.rows_seen.astype(int),
            update=self.parts.estimator.update,
            drift=summary.drift.astype(bool),
            posterior=self.parts.estimator.describe(summary.posterior, memories, brief),
            metrics=Metrics.model_construct(**windows(summary.scores.model)),
            baseline=Baseline.model_construct(
                name=Each(baselines.tolist()),
                **windows(summary.scores.baseline),
            ),
            actions=actions or None,
            thresholds=None if thresholds is None else Thresholds.of(thresholds),
            quantiles=quantiles or None,
        )


def with_ids(items: list[dict[str, Any]], ids: list[Any] | None) -> list[dict[str, Any]]:
    if ids is None:
        return items
    pairs = zip(ids, items, strict=True)
    return [item if row_id is None else {"id": row_id, **item} for row_id, item in pairs]
