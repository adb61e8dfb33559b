"""The members: five filters that see the same row, and differ in what they expect of the world.

Each has dense weights on the numbers, the calendar and the label memory. Some add a sum of sparse
effects (`terms`), and the last adds the output of a layer of tanh units, each with a covariance of
its own. They differ in their priors and in how fast they let go of the past (`tuning.Member`). No
one of them suits every stream, and `blend` finds out which to believe.
"""

import math
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from filters.arrays import Scalar, blocks
from filters.auto.beliefs import Cells, Projection, Weights
from filters.auto.crosses import first_crosses
from filters.auto.labels import Labels, relative, weighted
from filters.auto.memory import LABEL_RATES, RECENT, RESIDUAL_RATES, Recalled
from filters.auto.rows import WAVES, Columns, Row
from filters.auto.scales import Scales, squeezed, tamed
from filters.auto.table import Found, Table
from filters.auto.terms import Terms
from filters.auto.tuning import Member, Tuning
from filters.auto.wiring import Places, Spare, Wiring
from filters.loops import summed_by, taken

_LOG_PRIOR_RANGE = (-14.0, 3.0)
_FIRST_NOISE = 0.5
_OUTPUT_PRIOR = 0.1  # of a hidden unit's weight in the forecast
_FIRST_OUTPUT = 0.3  # not zero, or no gradient would reach the units
_HIDDEN_DRIFT = 0.001
_VECTOR = 8  # float64s in the widest register; a ragged row of a matrix is much slower


class Beliefs(NamedTuple):
    """What the members have learned, but for their cells."""

    weights: Weights
    units: Weights
    noise: Float[Array, " members"]
    log_priors: Float[Array, "terms sparse"]
    slopes: Float[Array, "terms sparse"]  # Adagrad's sum of squares
    merits: Float[Array, "crosses sparse"]  # the nats that each has lately gained on a row


class Inputs(NamedTuple):
    row: Row
    scales: Scales
    labels: Labels
    recalled: Recalled
    similar: Float[Array, " outputs"]  # the neighbours' mean label
    unusual: Float[Array, " usual"]
    epoch: Array
    wiring: Wiring
    places: Places


class Reading(NamedTuple):
    """The members' beliefs about one row's link, and the workings that an update needs."""

    mean: Float[Array, "members outputs"]
    variance: Float[Array, " members"]
    unknown: Scalar  # the variance that missing numbers add
    columns: Float[Array, "members columns"]
    dense: Projection
    units: Projection
    sensitivity: Float[Array, "hidden outputs"]  # of the link to a unit's input
    cells: Cells
    found: Found
    entries: Array


class Members:
    """Dense columns: 1, numbers, waves, text length, unusual, memory, padding, hidden units."""

    def __init__(
        self,
        columns: Columns,
        outputs: int,
        members: tuple[Member, ...],
        scale: float,
        tuning: Tuning,
    ) -> None:
        self._members, self._outputs, self._scale, self._tuning = members, outputs, scale, tuning
        self.multiplies = np.array([member.multiplies for member in members])
        self._keeps = np.array([member.keeps for member in members if member.keeps is not None])
        self.cell_width = len(self._keeps) * (1 + outputs)

        # Among many classes the memory would be many columns, so the terms see which class leads.
        groups, self._has_memory = len(columns.groups), outputs == 1
        remembers = np.array([member.remembers for member in members[: len(self._keeps)]])
        recalled = (2 * groups + 1) * (self._has_memory or tuning.remembers_classes)
        self.terms = Terms(columns, recalled, remembers, scale, tuning)
        self.numbers = min(columns.numbers, tuning.most_dense)
        plain = 1 + self.numbers + len(WAVES) * columns.time + (columns.tokens > 0)
        self.usual = min(columns.numbers, tuning.most_usual) * columns.series
        plain += self.usual
        remembered = (groups * (len(LABEL_RATES) + len(RESIDUAL_RATES)) + 1) * self._has_memory
        self._plain, self._used = plain, plain + remembered
        self.width = _rounded_up(self._used + tuning.hidden)
        inputs = self._used + self.terms.categories * self._has_memory
        self._unit_inputs = min(_rounded_up(inputs), tuning.most_hidden_inputs)
        self._values = inputs - 1  # which share the network's inputs
        self._unit_priors = np.full((tuning.hidden, self._unit_inputs), 1.0)
        self._unit_priors /= min(inputs, self._unit_inputs)
        self._unit_priors[:, 0] = 0.3

        self._priors = np.zeros((len(members), self.width))
        self._drifts = np.zeros_like(self._priors)
        for priors, drifts, member in zip(self._priors, self._drifts, members, strict=True):
            priors[: self._used if member.remembers else plain] = member.prior * scale
            priors[0] = 1.0
            drifts[:], drifts[0] = member.drift**2 * scale, member.level_drift**2 * scale
        self._priors[-1, -tuning.hidden :] = _OUTPUT_PRIOR * scale
        self._ceilings = self._priors * np.where(np.arange(self.width) == 0, 10.0, 1.0)
        # A weight that drifts within its prior also fades: at this rate the prior is stationary.
        fades = (self._priors > 0) & (np.arange(self.width) > 0)
        self._kept = np.sqrt(1 - self._drifts / np.where(fades, self._priors, np.inf))

    def wired(self, spare: Spare, axes: Bool[np.ndarray, " axes"]) -> tuple[Wiring, Places]:
        """On the host. `axes` says which of the neighbours' are in use."""
        terms, in_use = self.terms, self.terms.in_use(spare)
        numbers = in_use[: terms.columns.numbers]
        crosses = first_crosses(terms, in_use, self._tuning)
        usual = np.argsort(~numbers, kind="stable")[: self.usual].astype(np.int32)
        columns = np.ones(self._used)
        columns[1 : 1 + self.numbers] = numbers[: self.numbers]
        columns[self._plain - self.usual : self._plain] = numbers[usual]
        salts, none = np.arange(len(terms.names), dtype=np.uint32), np.zeros(len(crosses.crossed))
        axis_gains = axes * (len(axes) + 1) / (axes.sum() + 1)
        gains = terms.gains(in_use, crosses.crossed)
        parts = salts, gains, *crosses, none, none, columns, axis_gains

        inputs = np.append(columns[1:], in_use[terms.numeric : terms.text])[: self._values]
        count, width = int(inputs.sum()), self._unit_inputs - 1
        signs = np.random.RandomState(0).choice([-1.0, 1.0], len(inputs)) if count > width else 1.0
        signs = signs * inputs * np.sqrt(min(self._values, width) / min(max(count, 1), width))
        slots = ((inputs.cumsum() - 1) % width).astype(np.int32)
        places = Places(slots, signs, usual, np.arange(float(self._outputs)))
        return Wiring(*(np.stack([part, part]) for part in parts)), places

    def init(self) -> Beliefs:
        hidden, draw = self._tuning.hidden, np.random.RandomState(self._tuning.seed)
        mean = np.zeros((len(self._members), self._outputs, self.width))
        signs = draw.choice([-1.0, 1.0], (self._outputs, hidden))
        mean[-1, :, -hidden:] = signs * _FIRST_OUTPUT * math.sqrt(self._scale / hidden)
        unit_means = draw.normal(size=self._unit_priors.shape) * np.sqrt(self._unit_priors)
        log_priors = np.log(self.terms.priors)[:, None].repeat(len(self._keeps), axis=1)
        return Beliefs(
            Weights.independent(mean, self._priors),
            Weights.independent(unit_means[:, None], self._unit_priors),
            jnp.full(len(self._members), _FIRST_NOISE, float),
            jnp.array(log_priors),
            jnp.zeros(log_priors.shape),
            jnp.zeros(log_priors[self.terms.crosses].shape),
        )

    def read(self, beliefs: Beliefs, table: Table, inputs: Inputs) -> Reading:
        row, hidden, sparse = inputs.row, self._tuning.hidden, len(self._keeps)
        scores = inputs.scales.standardized(row.numbers)
        cells, found, entries = self._cells(beliefs, table, inputs, scores)
        columns = self._columns(inputs, scores) * inputs.wiring.columns[None]

        units = beliefs.units.project(self._unit_columns(columns[-1], cells, inputs.places))
        activity = jnp.tanh(units.mean[:, 0])
        is_network = (np.arange(len(columns)) == len(columns) - 1)[:, None]
        padded = jnp.pad(columns, ((0, 0), (0, self.width - self._used - hidden)))
        columns = jnp.concatenate([padded, jnp.where(is_network, activity[None], 0.0)], axis=1)
        dense = beliefs.weights.project(columns)
        sensitivity = beliefs.weights.mean[-1, :, -hidden:].T * (1 - activity**2)[:, None]

        others, outputs = len(columns) - sparse, inputs.labels.outputs_in_use
        mean = dense.mean + jnp.pad(cells.effects.sum(0), ((0, others), (0, 0)))
        variance = dense.variance + jnp.pad(cells.effect_variances.sum(0), (0, others))
        variance += is_network[:, 0] * ((sensitivity**2).sum(1) / outputs * units.variance).sum()
        # A missing number might be anything of variance 1. A member that is only a line has its
        # whole slope in one weight.
        slopes = beliefs.weights.mean[-2, :, 1 : 1 + self.numbers]
        missing = _folded(jnp.isnan(row.numbers).astype(float), self.numbers)
        unknown = jnp.minimum(((slopes**2).sum(0) / outputs * missing).sum(), 2 * self._scale)
        mean, variance = mean + inputs.labels.offset[None], variance + unknown
        return Reading(
            mean, variance, unknown, columns, dense, units, sensitivity, cells, found, entries
        )

    def learn(
        self,
        beliefs: Beliefs,
        table: Table,
        reading: Reading,
        labels: Labels,
        y: Array,
        weight: Scalar | None,
        promptness: Scalar,
    ) -> tuple[Beliefs, Table]:
        """What changes faster than labels come cannot be followed. So with less `promptness`,
        cells forget more slowly."""
        tuning, sparse, pace = self._tuning, len(self._keeps), jnp.sqrt(promptness)
        multiplies = jnp.asarray(self.multiplies)
        slopes_at = partial(labels.slopes, y, noise=beliefs.noise, multiplies=multiplies)
        link = reading.mean, reading.variance
        gradient, curvature, suggested = (
            slopes_at(*link)
            if weight is None
            else weighted(slopes_at, *link, weight / labels.weight_unit.ratio)
        )
        # While the scales still move, so do the weights that suit them.
        unsettled = jnp.where(labels.seen < tuning.settle, (labels.seen + 4) ** -2, 0.0)
        weights = beliefs.weights.updated(reading.dense, gradient, curvature)
        weights = weights.drifted(unsettled * self._priors + self._drifts, self._ceilings)
        weights = weights._replace(mean=weights.mean * self._kept[:, None])

        units = beliefs.units.updated(
            reading.units,
            (reading.sensitivity * gradient[-1:]).sum(1, keepdims=True),
            (reading.sensitivity**2).mean(1) * curvature[-1],
        )
        unit_drifts = jnp.full(self._unit_priors.shape, _HIDDEN_DRIFT**2 * self._scale)
        units = units.drifted(unit_drifts, self._unit_priors)

        stored = reading.cells.updated(
            gradient[:sparse], curvature[:sparse], 1 - (1 - self._keeps) * pace
        )
        by_entry = reading.cells.prior_slopes(gradient[:sparse])
        slope = summed_by(by_entry, self.terms.of_entry, len(self.terms.names), reading.entries)
        slopes = beliefs.slopes + slope**2
        log_priors = beliefs.log_priors + tuning.prior_rate * slope * lax.rsqrt(slopes + 1e-3)

        # The first errors are far larger than the noise, and fade as 1/n⁴.
        rate = jnp.maximum(tuning.noise_rate, 4 / (labels.seen + 8))
        noise = beliefs.noise + jnp.minimum(rate * relative(weight, labels), 0.5) * (
            suggested - beliefs.noise
        )
        gains = reading.cells.gains(gradient[:sparse], curvature[:sparse])[self.terms.crosses]
        merits = beliefs.merits + tuning.merit_rate * (gains - beliefs.merits)
        log_priors = jnp.clip(log_priors, *_LOG_PRIOR_RANGE)
        learned = Beliefs(weights, units, noise, log_priors, slopes, merits)
        is_touched = reading.cells.x[:, 0] != 0
        return learned, table.written(reading.found, stored, reading.entries, is_touched)

    def reopened(self, beliefs: Beliefs, numbers: Bool[Array, " numbers"]) -> Beliefs:
        """With the prior's variance added to the intercepts and to the weights of these numbers."""
        is_added = jnp.append(1.0, _folded(numbers.astype(float), self.numbers))
        is_added = jnp.pad(is_added, (0, self.width - len(is_added)))
        weights = beliefs.weights.drifted(is_added[None] * self._priors, self._ceilings)
        return beliefs._replace(weights=weights)

    def _cells(
        self, beliefs: Beliefs, table: Table, inputs: Inputs, scores: Array
    ) -> tuple[Cells, Found, Array]:
        numeric = [squeezed(scores), inputs.row.clock]
        if self._has_memory:
            latest = jnp.append(inputs.recalled.labels[:, : RECENT + 1], inputs.similar)
            numeric.append(squeezed(inputs.labels.score(latest[:, None])[:, 0]))
        elif self.terms.memory:
            latest = inputs.recalled.labels[:, : RECENT + 1].reshape(-1, self._outputs)
            latest = jnp.concatenate([latest, inputs.similar[None]])
            is_first = latest == latest.max(1, keepdims=True)
            numeric.append(jnp.where(is_first, inputs.places.codes[None], jnp.inf).min(1))
        entries = self.terms.entries(
            inputs.row, jnp.concatenate(numeric), inputs.epoch, inputs.wiring
        )
        found = table.find(entries.keys)
        gains = taken(inputs.wiring.gains, self.terms.of_entry)
        priors = jnp.maximum(gains * taken(jnp.exp(beliefs.log_priors), self.terms.of_entry), 1e-12)
        cells = Cells.read(found.values, jnp.where(gains[:, -1] > 0, entries.x, 0.0), priors)
        return cells, found, entries.used

    def _columns(self, inputs: Inputs, scores: Array) -> Float[Array, "members used"]:
        row, labels = inputs.row, inputs.labels

        def by_member(flags: list[bool], special: Array, plain: Array) -> Array:
            return jnp.where(np.array(flags)[:, None], special[None], plain[None])

        def to_all(values: Array) -> Array:
            return jnp.broadcast_to(values, (len(self._members), len(values)))

        views = inputs.scales.logarithmic(row.numbers), scores
        numbers = (_folded(tamed(view), self.numbers) for view in views)
        parts = [
            to_all(jnp.ones(1)),
            by_member([member.logarithms for member in self._members], *numbers),
            to_all(row.waves),
        ]
        if len(row.tokens):
            parts.append(to_all(jnp.log(1 + row.has_token.astype(float).sum())[None] - 3))
        parts.append(to_all(inputs.unusual))
        if self._has_memory:
            means = jnp.append(inputs.recalled.labels, inputs.similar)[:, None]
            logs, plain = labels.log_score(means)[:, 0], tamed(labels.score(means))[:, 0]
            parts.append(by_member(self.multiplies.tolist(), logs, plain))
            parts.append(to_all(tamed(inputs.recalled.residuals.ravel())))
        return jnp.concatenate(parts, axis=1)

    def _unit_columns(
        self, columns: Array, cells: Cells, places: Places
    ) -> Float[Array, "hidden inputs"]:
        """A category enters the network as its effect in the first member."""
        inputs = columns[1:]
        if self._has_memory:
            own = self.terms.category_entries
            effects = cells.mean[own, 0, 0] * lax.rsqrt(cells.prior[own, 0])
            inputs = jnp.concatenate([inputs, tamed(effects)])
        inputs = jnp.append(
            1.0, summed_by(inputs * places.signs, places.slots, self._unit_inputs - 1)
        )
        return jnp.broadcast_to(inputs, self._unit_priors.shape)


def _folded(values: Float[Array, " n"], width: int) -> Float[Array, " width"]:
    """Values in `width` columns, those beyond it added to the first ones."""
    if len(values) <= width:
        return jnp.pad(values, (0, width - len(values)))
    return blocks(values, width).sum(0)


def _rounded_up(count: int) -> int:
    return -(-count // _VECTOR) * _VECTOR
