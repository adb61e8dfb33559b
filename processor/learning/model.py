"""One stored model, usable with no Kafka."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np
import orjson
from jaxtyping import Array, Float

from processor.learning import answers, documents
from processor.learning.blueprint import Blueprint
from processor.learning.program import Program
from processor.learning.vocabulary import Vocabulary
from processor.messages import values
from processor.refusals import Reason, RefusalError
from processor.settings import StreamSettings
from producers.errors import DriftlineError
from producers.messages import encode


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Model:
    """A model as it stood when it was stored. Public: `key`, `settings`, `predict`, `summary`."""

    key: str | None
    blueprint: Blueprint
    state: Float[np.ndarray, " state"]
    vocabulary: Vocabulary

    @property
    def settings(self) -> StreamSettings:
        return self.blueprint.settings

    def predict(self, message: Any) -> list[dict[str, Any]]:
        """The `predictions` that the processor would give a batch, an event or a list of events."""
        parsed = self.blueprint.parser.parse(values.decode(encode(message)))
        if None in parsed.numbers:
            raise RefusalError(Reason.NO_FEATURES, "the event has none of the model's features")
        columns = [self.vocabulary.encode(row) for row in parsed.categories or ()]
        x = self.blueprint.x(parsed.numbers, columns)
        padded = np.pad(x, ((0, self.blueprint.padded(len(x)) - len(x)), (0, 0)))
        served = np.asarray(_serve(self.blueprint.program, self.state, padded))[: len(x)]
        return answers.with_ids(answers.predictions(self.blueprint, served), parsed.ids)

    def summary(self) -> dict[str, Any]:
        """The model's part of a report: `step`, `rows_seen`, `posterior`, `metrics` and so on."""
        summary = np.asarray(_summarize(self.blueprint.program, self.state))
        fields = answers.report_fields(self.blueprint, summary[None], [self.vocabulary])
        return orjson.loads(documents.render({"key": self.key, **fields})[0])

    def __repr__(self) -> str:
        return f"<Model {self.settings.task}, key={self.key!r}>"


def adapt(model: Model, blueprint: Blueprint, ignoring: tuple[str, ...] = ()) -> Model:
    """The same model under other settings, which may differ in anything but its shape."""
    for key, (stored, wanted) in _differences(model.blueprint, blueprint).items():
        if key not in ignoring:
            raise DriftlineError(
                f"it was learned with {key} = {_as_setting(stored)}, "
                f"and the settings say {_as_setting(wanted)}"
            )
    old, new = model.blueprint.program, blueprint.program
    state = model.state if old is new else np.asarray(_adopt(old, new, model.state))
    vocabulary = model.vocabulary if blueprint.category_sizes else blueprint.empty_vocabulary
    return Model(model.key, blueprint, state, vocabulary)


@lru_cache(maxsize=64)
def _differences(stored: Blueprint, wanted: Blueprint) -> dict[str, tuple[Any, Any]]:
    old, new = stored.settings.shape(), wanted.settings.shape()
    return {key: (old[key], new[key]) for key in old if old[key] != new[key]}


def _as_setting(value: Any) -> str:
    text = "nothing" if value is None else orjson.dumps(value).decode()
    return text if len(text) <= 200 else f"{text[:200]}…"


@jax.jit(static_argnums=0)
def _serve(
    program: Program, state: Float[Array, " state"], x: Float[Array, "rows width"]
) -> Float[Array, "rows served"]:
    return jax.vmap(program.served.flatten)(program.serve(program.state.unflatten(state), x))


@jax.jit(static_argnums=0)
def _summarize(program: Program, state: Float[Array, " state"]) -> Float[Array, " summary"]:
    return program.summary.flatten(program.summarize(program.state.unflatten(state)))


@jax.jit(static_argnums=(0, 1))
def _adopt(old: Program, new: Program, flat: Float[Array, " old"]) -> Float[Array, " new"]:
    state = new.state.assemble(old.state.named(flat))
    return new.state.flatten(state._replace(learner=new.learner.adopt(state.learner)))
