"""A linear model or a small network, learned by the bank of filters in `filters.Learner`."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import compress, pairwise
from typing import TYPE_CHECKING, Annotated, Any, final

import numpy as np
from pydantic import Field

from processor import keys
from processor.documents import Each
from processor.keys import SHAPE
from processor.parts import Document, Estimator, Feature, Task, label_sources, scaler_arrays, under
from processor.refusals import MAX_LABEL, MAX_PARAMETERS, TOO_MANY_PARAMETERS

if TYPE_CHECKING:
    from jax import Array

    from filters import Learner

_ARRAYS = scaler_arrays("feature_scaler", "features") | {
    "belief.mean": "belief.mean",
    "belief.covariance": "belief.covariance",
    "belief.diagonal": "belief.diagonal",
    "belief.factor": "belief.factor",
    "belief.remainder": "belief.remainder",
    "velocity": "velocity",
    "mixture.weights": "mixture.weights",
    "mixture.step": "mixture.step",
    "mixture.delay": "mixture.delay",
    "mean_weight": "mean_weight",
    "weight_unit.weights": "weight_unit.weights",
    "weight_unit.squares": "weight_unit.squares",
    "weight_unit.ratio": "weight_unit.ratio",
    "alarm.evidence": "alarm.evidence",
    "alarm.weights": "alarm.weights",
    "feature_runs.length": "runs.length",
    "feature_runs.mean": "runs.mean",
    "feature_runs.variance": "runs.variance",
    "feature_runs.old_mean": "runs.old_mean",
    "feature_runs.old_variance": "runs.old_variance",
    "feature_runs.shocked": "runs.shocked",
    "feature_runs.longest": "runs.longest",
    "indicator_counts.rows": "counts.rows",
    "indicator_counts.ones": "counts.ones",
    "indicator_counts.gaps": "counts.gaps",
}


class Weights(Document):
    """The posterior means of the weights, where they are not listed."""

    min: float
    max: float
    rms: float


@final
class FilterBank(Estimator):
    most_listed = 10_000  # coefficients

    class Keys(keys.Keys):
        """All are arguments of `Learner`."""

        hidden: Annotated[tuple[keys.Natural, ...], SHAPE] = ()
        """The widths of a network's hidden layers, such as `[16]`. Without any, the model is
        linear."""
        activation: Annotated[str, SHAPE] = "tanh"
        """`"tanh"`, `"relu"`, `"gelu"` or `"silu"`."""
        skip: Annotated[bool, SHAPE] = True
        """Add a linear path beside the hidden layers."""
        intercept: Annotated[bool, SHAPE] = True
        """Add a constant term."""
        standardize: Annotated[bool, SHAPE] = True
        """Scale features and labels while learning. Reports stay in your units."""
        rank: Annotated[keys.Natural | None, SHAPE] = None
        """Keep the covariance as a diagonal plus this many directions. By default it is exact up to
        1,000 parameters, and has rank 8 above that."""
        q: Annotated[
            keys.NonNegative | keys.Auto, keys.one_of('a number of at least 0, or "auto"')
        ] = "auto"
        """The drift rate: the standard deviation of each parameter's step between messages.
        `"auto"` learns it, and 0 never forgets."""
        prior_variance: keys.Positive = 1.0
        """The variance of each parameter before any data."""
        robust: bool = True
        """Limit the effect of a wild label or feature."""
        seed: keys.Seed = 0
        """The seed of a network's first weights."""

    class Posterior(Document):
        parameters: int = Field(ge=0, lt=2**53)
        """How many the filter has."""
        names: list[str] | None
        """With `mean` and `std`, a linear model's coefficients in your units: log-odds for classes,
        and log rates for counts. With several classes or actions, a name is `CLASS:FEATURE`. Null
        for other models, and past 10,000."""
        mean: list[float | None] | None
        std: list[float | None] | None
        weights: Weights | None
        """Where those are null, a summary of the filter's weights."""
        mean_std: float | None
        """The average standard deviation of a parameter."""
        q: float
        """The drift rate: the standard deviation of a parameter's step between messages."""
        noise_variance: float | None
        """The label's noise. For counts it is the dispersion."""

    def __init__(self, settings: Any, task: Task, kinds: dict[str, Feature]) -> None:
        features = list(kinds.values())
        self._settings, self._task, self._features = settings, task, features
        self._amounts = sum(feature.width for feature in features if not feature.levels)
        self._levels = tuple(levels for feature in features for levels in feature.levels)
        # Shared codes are left out of the count, so that the limit is the one a user works out.
        inputs = self._amounts + sum(levels * 4 // 5 for levels in self._levels)
        widths = [inputs, *settings.hidden, len(task.outputs) or 1]
        if max(inputs, sum(a * b for a, b in pairwise(widths))) > MAX_PARAMETERS:
            raise ValueError(TOO_MANY_PARAMETERS)

        self._options = {key: getattr(settings, key) for key in ("task", *self.Keys.model_fields)}
        self._options |= task.learner_options
        # A prompt label puts a new category right at once, and amounts are centred already.
        is_late = settings.label_timeout and task.classes and not settings.hidden
        self._expects_newcomers = bool(is_late and self._levels)
        self.signature = (*self._options.items(), self._amounts, self._levels)
        self.signature += (self._expects_newcomers,)
        self.arrays = {**_ARRAYS, **under("target", task.arrays)}
        self.forecast_arrays = task.forecast_arrays
        self.update = "ridge" if task.is_gaussian and not settings.hidden else "r-vga"
        is_raw = not (settings.standardize or settings.robust)
        self._is_exact = is_raw and self.update == "ridge" and settings.q == 0
        self._is_exact &= settings.noise_variance != "auto"
        if is_raw:
            self.largest_input = MAX_LABEL
        self._coefficients = lru_cache(maxsize=1024)(self._name_coefficients)

    def shape(self) -> dict[str, Any]:
        return {} if self._settings.hidden else {"activation": None, "skip": None}

    @cached_property
    def learner(self) -> "Learner":
        from filters import Learner

        indicators = sum(self._levels)
        return Learner(features=self._amounts + indicators, indicators=indicators, **self._options)

    def forecast(self, state: Any, x: "Array", mask: "Array | None") -> Any:
        return self.learner.forecast(state, self._one_hot(x))

    def corrected(self, y: "Array", old: "Array", now: Any, served: Any) -> tuple["Array", Any]:
        from filters.corrections import Changes

        labels, corrections = super().corrected(y, old, now, served)
        return labels, Changes(y - old) if self._is_exact else corrections

    def learn(
        self,
        state: Any,
        x: "Array",
        y: "Array",
        mask: "Array",
        served: Any,
        weights: "Array | None",
        corrections: Any = None,
    ) -> Any:
        from filters.tuning.newcomers import like_the_others

        state, shock = self.learner.learn(
            state, self._one_hot(x), y, mask, served, True, weights, corrections
        )
        if self._expects_newcomers:
            mean = state.belief.mean
            table = mean.reshape(len(mean), self.learner.task.outputs, -1)
            seen = state.counts, state.mixture.step
            table = like_the_others(table, self._amounts, self._levels, *seen)
            state = state._replace(belief=state.belief.moved_to(table.reshape(mean.shape)))
        return state, shock

    def explainer(self, state: Any, players: int) -> Any:
        import jax

        from filters.attribution import integrated_gradients

        columns = np.arange(self._amounts + len(self._levels))
        columns = columns.repeat([1] * self._amounts + list(self._levels))

        def explain(x: "Array", owners: "Array", measure: Any) -> Any:
            row = self._one_hot(x[None])[0]
            base, effects = integrated_gradients(self.learner, state, row, measure)
            return base, jax.ops.segment_sum(effects, owners[columns], players)

        return explain

    def most_explained(self, players: int) -> int:
        """A row takes 32 gradients, and for each output a pass over the belief."""
        from filters.beliefs import MOST_DENSE_PARAMETERS

        size = self.parameters
        columns = self._settings.rank or (size if size <= MOST_DENSE_PARAMETERS else 8)
        return 2**27 // (size * (32 + columns) * self.learner.task.outputs)

    def usual_rows(self, state: Any) -> np.ndarray:
        """It keeps no rows, so each number is spread evenly with the moments that it has had."""
        spreads = np.tile(np.linspace(-1.7, 1.7, 32), (self._amounts, 1))
        spreads = np.random.default_rng(0).permuted(spreads, axis=1).T
        return state.features.mean + spreads * np.sqrt(state.features.variance)

    def carrier(self, old: Any) -> Callable[[Sequence[Any]], list[Any]]:
        import jax

        from filters.reshaping import reshaped, sources

        before, after = (
            [(type(kind).__name__, *name) for kind in each._features for name in kind.column_names]
            for each in (old, self)
        )
        fields = {name[:2] for name in after}
        dropped = np.array([name[:2] not in fields for name in before])
        classes = (each._task.classes if each._task.outputs else () for each in (old, self))
        picks = sources(before, after), label_sources(*classes)
        carry = jax.jit(lambda state: reshaped(old.learner, self.learner, state, *picks, dropped))
        return lambda states: jax.device_get(list(map(carry, states)))

    def _one_hot(self, x: "Array") -> "Array":
        """Each column of codes becomes a 0/1 column for each code, and NaN where there is none."""
        import jax.numpy as jnp

        indicators = [
            jnp.where(
                x[:, column, None] < 0,
                jnp.nan,
                x[:, column, None] == jnp.arange(levels, dtype=float)[None],
            )
            for column, levels in enumerate(self._levels, start=self._amounts)
        ]
        return jnp.concatenate([x[:, : self._amounts], *indicators], axis=1)

    def summarize(self, state: Any) -> dict[str, "Array"]:
        mean, std, q, noise_variance = self.learner.posterior(state)
        listed = not self._settings.hidden and len(mean) <= self.most_listed
        return {
            **({"mean": mean, "std": std} if listed else {}),
            "min": mean.min(),
            "max": mean.max(),
            "rms": (mean**2).mean() ** 0.5,
            "mean_std": std.mean(),
            "q": q,
            "noise_variance": noise_variance,
        }

    def merged(self, summaries: dict[str, "Array"]) -> dict[str, "Array"]:
        listed = "mean" in summaries and summaries["mean"].size <= self.most_listed
        return {
            **{part: summaries[part].ravel() for part in ("mean", "std") if listed},
            **{part: summaries[part].mean() for part in ("mean_std", "q", "noise_variance")},
            "min": summaries["min"].min(),
            "max": summaries["max"].max(),
            "rms": (summaries["rms"] ** 2).mean() ** 0.5,
        }

    def describe(self, summaries: Any, memories: Sequence[Any], brief: bool) -> Document:
        parameters = self.learner.parameters * (len(self._task.actions) or 1)
        fields = summaries | {"parameters": parameters, "weights": None}
        if brief or "mean" not in summaries:
            weights = Weights.model_construct(**summaries)
            fields |= {"names": None, "mean": None, "std": None, "weights": weights}
        elif len(set(memories)) == 1:
            fields["names"], used = self._coefficients(memories[0])
            fields |= {part: summaries[part][:, used] for part in ("mean", "std")}
        else:
            names, used = zip(*map(self._coefficients, memories), strict=True)
            fields["names"] = Each(names)
            for part in ("mean", "std"):
                fields[part] = Each(list(map(list, map(compress, summaries[part].tolist(), used))))
        return self.Posterior.model_construct(**fields)

    def _name_coefficients(self, memory: tuple[Any, ...]) -> tuple[Any, Any]:
        """The names of the coefficients in use, and which coefficients those are."""
        pairs = zip(self._features, memory, strict=True)
        names = [name for feature, own in pairs for name in feature.names(own)]
        names += ["intercept"] * self._settings.intercept
        if outputs := self._task.outputs:
            names = [name and f"{output}:{name}" for output in outputs for name in names]
        return [name for name in names if name], [name is not None for name in names]
