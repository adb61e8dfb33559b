"""The reasons for predictions, by the fields that the user sent.

An estimator shares a forecast out among *players*: the fields, and any set of fields that reaches
the model as one, such as those that name a series. Such a set's effect is split evenly.

This is compiled apart from the kernels, and only when it is first needed.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
import orjson
from jaxtyping import Array, Float, Int

from filters.attribution import Measure
from processor.learning.kernel import compiler_options
from processor.learning.program import Program
from processor.messages.parser import Inputs, Sent
from processor.parts import Parts, Task
from processor.refusals import Reason, RefusalError

_AT_ONCE = 16  # rows
_LONGEST_VALUE = 200  # characters


@final
class Explainer:
    def __init__(
        self, fields: Sequence[str], parts: Parts, program: Program, widths: list[int]
    ) -> None:
        kinds = [kind for kind in parts.features.values() if not kind.is_annotation]
        self._derived = [(at, kind) for at, kind in enumerate(kinds) if kind.is_derived]
        fields = [*fields, *(name for _, kind in self._derived for (name,) in kind.players)]
        self._fields, self._task, self._program = fields, parts.task, program
        sets = [*zip(fields), *(player for kind in kinds for player in kind.players)]
        players = {player: at for at, player in enumerate(dict.fromkeys(sets))}
        self._kinds = [(kind, np.array([*map(players.get, kind.players)])) for kind in kinds]
        # The place among the kinds' own columns of each that the model takes. A spare one is alike
        # in all rows, so it does not matter whose it is.
        firsts = np.cumsum([0, *(kind.width for kind in kinds)])
        self._columns = np.concatenate(
            [
                first + np.arange(width) % kind.width
                for kind, first, width in zip(kinds, firsts, widths, strict=False)
            ]
        )
        self._splits = [
            (at, [players[field,] for field in player])
            for player, at in players.items()
            if len(player) > 1
        ]
        self._attribute = _compiled(program, len(players), parts.task.measures)
        self.most_rows = max(1, parts.estimator.most_explained(len(players)))
        """So many take a second or two."""

    def explain(
        self,
        state: Any,
        x: Float[np.ndarray, "rows width"],
        served: Float[np.ndarray, "rows served"],
        inputs: Sequence[Inputs],
        sent: Sequence[Sent],
        most: int,
    ) -> list[dict[str, Any]]:
        """An `Explanation` of what this state has served each row, with its `most` main effects."""
        forecast = self._program.served.unflatten(served).forecast
        subjects = self._task.subjects(forecast)
        with np.errstate(all="ignore"):  # A forecast that is not finite is refused later.
            totals = self._task.measures(forecast)[np.arange(len(x)), subjects]
            bases, effects = self._by_field(state, x, inputs, subjects)
            chosen = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :most]
            effects = np.take_along_axis(effects, chosen, axis=1)
            others = totals - bases - effects.sum(1)
        for at, kind in self._derived:
            sent = [[*row, *kind.shown(own[at])] for row, own in zip(sent, inputs, strict=True)]
        columns = (part.tolist() for part in (bases, chosen, effects, others))
        return [
            _explanation(base, [(self._fields[at], row[at]) for at in listed], sizes, other)
            for row, base, listed, sizes, other in zip(sent, *columns, strict=True)
        ]

    def require_time(self, rows: int) -> None:
        if rows > self.most_rows:
            detail = f"explaining {rows:,} rows would take too long"
            raise RefusalError(
                Reason.TOO_LARGE, f"{detail}; send at most {self.most_rows:,} a message"
            )

    def most_bytes(self, sent: Sequence[Sent], most: int) -> int:
        """That the explanations of these rows can add to their predictions."""
        longest, size = Task.longest_float, 0
        for row in sent:
            named: list[Any] = list(zip_longest(self._fields, row, fillvalue=longest))
            if len(named) > most:
                named.sort(key=lambda pair: len(orjson.dumps([pair[0], _shown(pair[1])])))
                named = named[-most:]
            explanation = _explanation(longest, named, [longest] * len(named), longest)
            size += len(orjson.dumps({"explanation": explanation}))
        return size

    def warm_up(self, state: Any) -> None:
        """Compile for states of this size."""
        x, subjects = np.zeros((_AT_ONCE, self._program.width)), np.zeros(_AT_ONCE, int)
        owners = np.zeros((_AT_ONCE, len(self._columns)), int)
        self._attribute(self._program.in_jax(state), x, owners, subjects, 0)

    def _by_field(
        self, state: Any, x: np.ndarray, inputs: Sequence[Inputs], subjects: np.ndarray
    ) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, "rows fields"]]:
        by_kind = zip(
            self._kinds, zip(*inputs, strict=True), strict=False
        )  # Annotations come last.
        owners = np.hstack([own[[*map(kind.owners, values)]] for (kind, own), values in by_kind])
        owners = owners[:, self._columns]
        state, pieces = self._program.in_jax(state), []
        for first in range(0, len(x), _AT_ONCE):
            count = min(_AT_ONCE, len(x) - first)
            rows = first + np.arange(_AT_ONCE) % count
            piece = self._attribute(state, x[rows], owners[rows], subjects[rows], count)
            pieces.append(np.asarray(piece)[:count])
        # Where the way to a row overflows, `other` takes what cannot be told.
        numbers = np.concatenate(pieces)
        numbers[~np.isfinite(numbers)] = 0.0
        bases, effects = numbers[:, 0], numbers[:, 1:]
        for player, fields in self._splits:
            effects[:, fields] += effects[:, [player]] / len(fields)
        return bases, effects[:, : len(self._fields)]


def add_explanations(items: list[dict[str, Any]], explanations: list[dict[str, Any]]) -> None:
    for item, explanation in zip(items, explanations, strict=True):
        item["explanation"] = explanation


def _explanation(
    base: float, named: list[tuple[str, Any]], sizes: list[float], other: float
) -> dict[str, Any]:
    effects = [
        {"feature": field, "value": _shown(value), "effect": size}
        for (field, value), size in zip(named, sizes, strict=True)
    ]
    return {"base": base, "effects": effects, "other": other}


def _shown(value: Any) -> Any:
    is_long = type(value) is str and len(value) > _LONGEST_VALUE
    return f"{value[: _LONGEST_VALUE - 1]}…" if is_long else value


@lru_cache(maxsize=64)
def _compiled(program: Program, players: int, measures: Callable[[Any], Any]) -> Any:
    """A loop over the rows, so that no bit of a row's result depends on the others."""

    def attribute(
        state: Any,
        x: Float[Array, "rows width"],
        owners: Int[Array, "rows features"],
        subjects: Int[Array, " rows"],
        count: Int[Array, ""],
    ) -> Float[Array, "rows 1+players"]:
        explain = program.estimator.explainer(program.tree(state).learner, players)

        def add_row(row: Array, results: Array) -> Array:
            parts = explain(
                program.unweighted(x[row]), owners[row], Measure(measures, subjects[row])
            )
            return jax.lax.dynamic_update_index_in_dim(results, jnp.append(*parts), row, 0)

        return jax.lax.fori_loop(0, count, add_row, jnp.zeros((len(x), 1 + players)))

    options = compiler_options(program.estimator.parameters, padded=1)
    kept = program.kept(attribute, players, measures.__qualname__)
    return jax.jit(kept, compiler_options=options)
