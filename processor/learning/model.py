"""One model as it stood at some moment, usable with no Kafka."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
import orjson
from jaxtyping import Array, Float, Int

from processor import documents
from processor.features.history import summaries
from processor.learning.blueprint import Blueprint, Memory, with_ids
from processor.learning.explanations import add_explanations
from processor.learning.program import Program
from processor.learning.series import forecasts, timeline
from processor.messages import paths
from processor.messages.fields import fields_of_events
from processor.messages.parser import Examples, Parser
from processor.settings import StreamSettings
from producers.errors import DriftlineError
from producers.messages import encode

Context = Mapping[str, bytes]
"""A model's stored entries beside its snapshot, by `KIND/NAME`: see `processor.state.contexts`."""


class Answer(NamedTuple):
    items: list[dict[str, Any]]  # of a prediction
    served: Float[np.ndarray, "rows served"]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Model:
    """A model from an export or a state topic.

    Public: `key`, `settings`, `predict`, `forecast`, `summary`.

    model = driftline.load_model("sales.safetensors")
    model.predict({"temperature": 21.5, "region": "north"})
    """

    key: str | None
    blueprint: Blueprint
    state: Any  # as its program holds it
    memory: Memory
    context: Context = field(default_factory=dict)

    @property
    def settings(self) -> StreamSettings:
        return self.blueprint.settings

    def predict(self, message: Any, explain: int | None = None) -> list[dict[str, Any]]:
        """The `predictions` that the processor would give, one for each row.

        It takes an event, a list of events, a batch or a data frame, of any length, with or
        without the envelope that `root` names. Labels in it are passed over. `explain` takes
        the place of the stream's setting of that name. Entities and series have the past that
        they had when the model was saved.
        """
        explain = self.settings.explain if explain is None else explain
        if not isinstance(explain, Integral) or explain < 0:
            raise DriftlineError(f"explain must be a whole number, such as 3, not {explain!r}")
        examples = _reader(self.blueprint)(orjson.loads(encode(message)), explain)
        if history := self.blueprint.history:
            examples.inputs = [
                history.recall(row or (), None, self._find)[0] for row in examples.inputs
            ]
        if forecaster := self.blueprint.forecaster:
            forecaster.require_places(examples.inputs)
            forecaster.look_ahead(examples.inputs, self._find_timeline)
        # So that few sizes are compiled, and none is large.
        rows_a_call = min(len(examples.inputs), self.blueprint.max_rows, 1024)
        return self.answer(examples, self.blueprint.padded(rows_a_call), explain).items

    def forecast(self, series: str = "", horizon: int | None = None) -> dict[str, Any]:
        """What the processor would publish for a series now: its `origin` and its `steps`."""
        return forecasts.of(self.blueprint.forecaster, series, horizon, self._find_timeline)

    def answer(self, examples: Examples, rows_a_call: int, explain: int = 0) -> Answer:
        """Each value of `rows_a_call` is compiled once."""
        blueprint, calls, explanations = self.blueprint, [], []
        for first in range(0, len(examples.inputs), rows_a_call):
            rows = slice(first, first + rows_a_call)
            inputs: Any = examples.inputs[rows]
            x = blueprint.featurize(inputs, [self.memory] * len(inputs))
            calls.append(self.served(x, rows_a_call))
            if explain:
                asked = x, calls[-1], inputs, examples.sent[rows]
                explanations += blueprint.explainer.explain(self.state, *asked, explain)
        served = np.concatenate(calls)
        items = with_ids(blueprint.predictions(served), examples.ids)
        if explain:
            add_explanations(items, explanations)
        return Answer(items, served)

    def served(
        self, x: Float[np.ndarray, "rows width"], rows_a_call: int
    ) -> Float[np.ndarray, "rows served"]:
        program, calls = self.blueprint.program, []
        size = program.rows_a_call(rows_a_call)
        for first in range(0, len(x), size):
            padded, count = np.zeros((size, x.shape[1])), min(size, len(x) - first)
            padded[:count] = x[first : first + count]
            calls.append(np.asarray(_serve(program, self.state, padded, count))[:count])
        return np.concatenate(calls)

    def summary(self) -> dict[str, Any]:
        """The model's part of a report: `step`, `rows_seen`, `posterior`, `metrics` and so on."""
        program = self.blueprint.program
        summary = np.asarray(_summarize(program, program.for_summary(self.state)))
        (standing,) = documents.render(self.blueprint.standing(summary[None], [self.memory]))
        return {"key": self.key, **orjson.loads(standing)}

    def shown(self, stream: str) -> dict[str, Any]:
        """What `models show` prints."""
        settings = self.settings.model_dump(mode="json")
        return {"stream": stream, **self.summary(), "settings": settings}

    def under(self, blueprint: Blueprint, ignoring: tuple[str, ...] = ()) -> "Model":
        """The same model with other settings, which may differ in anything but its shape."""
        require_shape(self.blueprint, blueprint, ignoring)
        old, new = self.blueprint.program, blueprint.program
        state = self.state if old is new else new.adopt(old.arrays(self.state))
        memories = dict(zip(self.blueprint.parts.features, self.memory, strict=True))
        memory = (*map(memories.get, blueprint.parts.features),)
        return replace(self, blueprint=blueprint, state=state, memory=memory)

    def without_scores(self) -> "Model":
        """The same model, with metrics that start from the next row."""
        program = self.blueprint.program
        state, empty = program.tree(self.state), program.tree(program.prior)
        state = state._replace(totals=empty.totals._replace(history=state.totals.history))
        if state.quantiles and empty.quantiles:
            state = state._replace(quantiles=state.quantiles._replace(sums=empty.quantiles.sums))
        return replace(self, state=program.adopt(program.state.leaves(state)))

    def _find(self, item: str) -> Any:
        stored = self.context.get(f"entity/{item}")
        return stored and summaries.load(orjson.loads(stored))

    def _find_timeline(self, kind: str, name: str) -> Any:
        stored = self.context.get(f"{kind}/{name}")
        return stored and timeline.load(stored)

    def __repr__(self) -> str:
        return f"<Model {self.settings.task}, key={self.key!r}>"


@lru_cache(maxsize=64)
def require_shape(stored: Blueprint, wanted: Blueprint, ignoring: tuple[str, ...] = ()) -> None:
    for key, value in stored.shape.items():
        if value != wanted.shape[key] and key not in ignoring:
            raise DriftlineError(
                f"it was learned with {key} = {as_setting(value)}, "
                f"and the settings say {as_setting(wanted.shape[key])}"
            )


def as_setting(value: Any) -> str:
    text = "nothing" if value is None else orjson.dumps(value).decode()
    return text if len(text) <= 200 else f"{text[:200]}…"


@lru_cache(maxsize=64)
def _reader(blueprint: Blueprint) -> Callable[[Any, int], Examples]:
    root, fields = blueprint.settings.root, fields_of_events(blueprint.settings)
    parser = Parser(blueprint.settings, blueprint.parts, max_rows=math.inf)

    def read(message: Any, explain: int) -> Examples:
        event = paths.find(message, root, absent=message) if root else message
        examples = parser.parse(event := fields.flatten(event), with_labels=False)
        examples.sent = parser.sent(event) if explain else ()
        return examples

    return read


@jax.jit(static_argnums=0)
def _serve(
    program: Program, state: Any, x: Float[Array, "rows width"], count: Int[Array, ""]
) -> Float[Array, "rows served"]:
    return program.kept(program.serve_first)(state, x, count)


@jax.jit(static_argnums=0)
def _summarize(program: Program, state: Any) -> Float[Array, " summary"]:
    def summarize(state: Any) -> Float[Array, " summary"]:
        return program.summary.flatten(program.summarize(program.tree(state)))

    return program.kept(summarize)(state)
