"""One row's way through the model, when it is forecast and when its label comes.

    row ─▶ scales, memory ─▶ members ─▶ blend ─▶ intervals ─▶ forecast

A label goes to every part. The members and the neighbours look at the row afresh, as filters must;
the blend, the intervals and the alarm judge what was served.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from filters.arrays import Scalar, computed_once
from filters.auto import memory
from filters.auto.blend import NAIVE, Blend
from filters.auto.crosses import Search, is_due, searched
from filters.auto.effects import Effects, Moments
from filters.auto.forecasts import AutoClassForecast, AutoForecast, AutoRegressionForecast, Workings
from filters.auto.intervals import Band, Intervals
from filters.auto.joining import Trust
from filters.auto.label_units import LabelUnits
from filters.auto.labels import Amounts, Classes, Label, Labels, Weight, relative
from filters.auto.members import Inputs, Members, Reading
from filters.auto.memory import LAST, RECENT, USUAL, Nearby, Neighbours, Query, Recalled
from filters.auto.rows import SLOW_WAVES, Columns, Row, combined
from filters.auto.sample import Sample
from filters.auto.scales import Scales, tamed
from filters.auto.state import AutoState, Knowledge
from filters.auto.table import WAYS, Table
from filters.auto.tuning import AMOUNT_MEMBERS, CLASS_MEMBERS, Tuning
from filters.auto.wiring import Places, Spare, Wiring
from filters.corrections import Corrections
from filters.loops import chosen, taken, when
from filters.tuning.changes import cusum, maturity

_MOST_SAMPLED, _LEAST_SAMPLE = 2**15, 32  # values, and rows
# Labels that a forecast must have had behind it to say anything of the blend, or of the intervals.
_WORTH_BLENDING, _WORTH_MEASURING = 4, 20


class RowModel:
    """`classes` is 0 for amounts and 1 for yes or no. `floor` is the least of an amount."""

    def __init__(self, columns: Columns, classes: int, floor: float, tuning: Tuning) -> None:
        self.columns, self.classes, self.floor, self.tuning = columns, classes, floor, tuning
        self.outputs = classes or 1
        # The usual numbers lie among the cells, in columns that no change of classes moves.
        self._stride = 1 + classes if classes > 1 else 1
        members = CLASS_MEMBERS if classes else AMOUNT_MEMBERS
        scale = tuning.logit_variance if classes else 1.0
        self.members = Members(columns, self.outputs, members, scale, tuning)
        self.effects = Effects(columns, self.members, self.outputs)
        self.experts = (*(member.name for member in members), "similar rows", *NAIVE)
        self._own = int(columns.series)  # the group that a row's naive forecasts come from
        # A series or a season is known by its level, which finds others like it.
        self.levels = len(columns.groups) if not classes and len(columns.groups) > 1 else 0
        self._axes = self.members.numbers + SLOW_WAVES * columns.time + self.levels
        self._axes += columns.categories + columns.series
        self.neighbours = tuning.neighbours // (1 + (self._axes - columns.scaled > tuning.wide))

        self.cell_slots = self._affordable(tuning.cell_slots, 4 * self.members.cell_width)
        self.memory_slots = self._affordable(
            tuning.memory_slots, 8 * memory.memory_width(self.outputs)
        )
        if not columns.series:
            self.memory_slots = (2**10 if columns.time else WAYS,)

    def init(self) -> AutoState:
        labels = Classes.unknown(self.outputs) if self.classes else Amounts.unknown()
        width = self.columns.width
        wiring, places = jax.tree.map(jnp.array, self.wired(Spare()))
        sampled = min(self.tuning.sample, max(_MOST_SAMPLED // width, _LEAST_SAMPLE))
        return AutoState(
            Table.empty(self.cell_slots[0], self.members.cell_width, jnp.float32),
            Table.empty(self.memory_slots[0], memory.memory_width(self.outputs), jnp.float64),
            self._prior_knowledge(labels),
            Scales.unknown((self.columns.numbers,)).keeping_units(self.columns.scaled),
            labels,
            Sample.empty(sampled, width),
            jnp.zeros(()),
            jnp.zeros(()),
            jnp.zeros(()),
            wiring,
            places,
            None if self.classes else LabelUnits.unchanged(),
            None if self.classes else Trust.even(),
        )

    def wired(self, spare: Spare) -> tuple[Wiring, Places]:
        """Those of a new state, on the host."""
        terms, given = self.members.terms, self.columns.categories + self.columns.series
        in_use, axes = terms.in_use(spare), np.ones(self._axes, bool)
        axes[: self.members.numbers] = in_use[: self.members.numbers]
        axes[self._axes - given :] = in_use[terms.numeric :][:given]
        return self.members.wired(spare, axes)

    def forecast(
        self, state: AutoState, x: Float[Array, " width"], is_now: Bool[Array, ""] | None = None
    ) -> AutoForecast:
        """Where `is_now` is false, as in an explanation, the latest labels are left out."""
        return self.read(state, x, is_now)[0]

    def appraise(self, state: AutoState, x: Float[Array, " width"]) -> tuple[AutoForecast, Scalar]:
        """The forecast, and the plainest member's variance as a share of the noise."""
        forecast, reading = self.read(state, x)
        leverage = (reading.variance[0] - reading.unknown) / state.knowledge.beliefs.noise[0]
        # No member learns from labels that have never varied.
        return forecast, jnp.where(state.labels.is_informative, leverage, 0.0)

    def recall(self, state: AutoState, x: Float[Array, " width"]) -> Recalled:
        groups = self._groups(state, self.columns.read(x))
        return memory.recall(state.memory, groups, state.labels.base, self.columns.series)

    def read(
        self, state: AutoState, x: Array, is_now: Array | None = None
    ) -> tuple[AutoForecast, Reading]:
        row, labels, known = self.columns.read(x), state.labels, state.knowledge
        groups = self._groups(state, row)
        recalled = memory.recall(state.memory, groups, labels.base, self.columns.series)
        if is_now is not None:
            recalled = chosen(is_now, recalled, recalled.timeless(labels.base, self.columns.series))
        _, nearby = self._nearby(state, row, recalled, unseen=jnp.zeros(()))
        score, similar_residual = jnp.split(nearby.means, 2)
        similar = labels.mean_of_score(score)
        unusual = jnp.zeros(0)
        if self.members.usual:
            unusual = memory.unusual(
                state.cells, groups[1], self._usual_scores(state, row), self._stride
            )
        inputs = _inputs(state, row, recalled, similar, unusual)
        reading = self.members.read(known.beliefs, state.cells, inputs)

        multiplies = jnp.asarray(self.members.multiplies)
        members = labels.member_opinions(reading.mean, reading.variance, multiplies)
        own = recalled.labels[self._own]
        plain = jnp.stack([similar, labels.base, own[USUAL], own[RECENT if self.classes else LAST]])
        experts = jnp.concatenate([members, labels.opinion_of_mean(plain)])
        mean, opinions = known.blend.forecast(
            experts, _corrections(recalled, similar_residual), labels
        )
        workings = Workings(
            state.step, recalled, similar, similar_residual, unusual, opinions, jnp.zeros(0)
        )
        rows_seen = recalled.rows[self._own]
        if not isinstance(labels, Amounts) or known.intervals is None or state.units is None:
            assert isinstance(labels, Classes)
            p = jnp.clip(mean, 1e-12, 1 - 1e-12)
            p = jnp.append(1 - p, p) if len(p) == 1 else labels.with_dormant(p)
            return AutoClassForecast(p, rows_seen, workings), reading

        expected = known.beliefs.noise + reading.variance - reading.unknown
        variance = jnp.maximum(jnp.where(multiplies, jnp.inf, expected).min(), 1e-6)
        is_new = (rows_seen == 0) & self.columns.series
        point = jnp.maximum(mean[0], state.units.served.to_model(jnp.asarray(self.floor)))
        columns = known.intervals.columns(
            point, variance, reading.unknown, members[:, 0], recalled, is_new, labels
        )
        std, lower, upper = known.intervals.band(point, columns, labels)
        lower = jnp.maximum(lower, labels.floor)
        workings = workings._replace(size_columns=columns)
        forecast = AutoRegressionForecast(point, std, lower, upper, rows_seen, workings)
        return forecast.to_user(state.units.served, self.floor), reading

    def learn(
        self,
        state: AutoState,
        x: Float[Array, " width"],
        y: Scalar,
        served: AutoForecast,
        weight: Scalar | None = None,
        correction: Corrections | None = None,
    ) -> tuple[AutoState, Bool[Array, ""]]:
        """The state after one label, and whether the stream has drifted."""
        if state.units is None:
            return self._learned(state, x, y, served, weight, correction)
        assert isinstance(served, AutoRegressionForecast)
        y, served = jnp.maximum(y, self.floor), state.as_learned(served)
        assert isinstance(state.labels, Amounts)
        usual = state.usual(served)
        units, is_learned = state.units.observe(y, usual, state.step)
        # Even cut short, it would leave a model that a trial then holds still far off the mark.
        is_wild = is_learned & usual.is_out(units.learned.to_model(y))
        labels = chosen(is_wild, state.labels.with_more_reach(), state.labels)

        def learned(both: tuple[AutoState, Array]) -> tuple[AutoState, Array]:
            return self._learned(both[0], x, units.learned.to_model(y), served, weight)

        drift = units.is_trial_served & ~state.units.is_trial_served
        return when(
            is_learned & ~is_wild, learned, (state._replace(units=units, labels=labels), drift)
        )

    def _learned(
        self,
        state: AutoState,
        x: Array,
        y: Label,
        served: AutoForecast,
        weight: Scalar | None,
        correction: Corrections | None = None,
    ) -> tuple[AutoState, Bool[Array, ""]]:
        row = self.columns.read(x)
        state = state._replace(wiring=state.wiring.advanced())
        state, surprised = self._alarmed(state, y, served)
        judged = None
        if correction is not None:
            y, judged = (state.labels.outputs(y) + each[-self.outputs :] for each in correction)
        state, y, rescaled = self._rescaled(
            state, row, y, served, 1.0 if weight is None else weight
        )
        sort_key = (self._mean(served) * np.arange(1.0, self.outputs + 1)).sum()
        sample = state.sample.observe(x, sort_key, afresh=rescaled)
        knowledge = self._judged(
            state, y if judged is None else judged, served, relative(weight, state.labels)
        )
        state = state._replace(knowledge=knowledge, sample=sample)
        state = self._with_new_cross(self._taught(state, row, y, served, weight))
        return state, surprised | rescaled

    def _with_new_cross(self, state: AutoState) -> AutoState:
        known, seen = state.knowledge, state.labels.seen

        def search(both: tuple[Search, Moments]) -> tuple[Search, Moments]:
            sizes = self.effects.of_fields(both[1])
            new = searched(both[0], self.members.terms, sizes, state.scales, seen, self.tuning)
            return new, self.effects.following(both[1], new.wiring.now.crossed)

        beliefs, has_no_owners = known.beliefs, known.moments.owners[0] < 0
        old = Search(state.wiring, beliefs.log_priors, beliefs.slopes, beliefs.merits)
        new, moments = when(is_due(seen, self.tuning) | has_no_owners, search, (old, known.moments))
        beliefs = beliefs._replace(log_priors=new.log_priors, slopes=new.slopes, merits=new.merits)
        known = known._replace(beliefs=beliefs, moments=moments)
        return state._replace(wiring=new.wiring, knowledge=known)

    def _alarmed(
        self, state: AutoState, y: Scalar, served: AutoForecast
    ) -> tuple[AutoState, Array]:
        """The state with this label's surprise in its CUSUM, and whether that makes a shock."""
        delay, intervals = state.knowledge.blend.lateness.delay, state.knowledge.intervals
        if intervals and isinstance(served, AutoRegressionForecast) and not self.columns.series:
            # Intervals widen within a row or two of a shock, which would hide it. Among many
            # series, those that it has not yet reached still show it.
            assert isinstance(state.labels, Amounts)
            served = served._replace(std=jnp.minimum(served.std, intervals.calm_std(state.labels)))
        is_judged = served.workings.step >= state.epoch + _WORTH_MEASURING
        evidence, shock = cusum(state.alarm, served.surprise(y), is_judged, delay)
        return state._replace(alarm=evidence), shock

    def _rescaled(
        self, state: AutoState, row: Row, y: Label, served: AutoForecast, weight: Weight
    ) -> tuple[AutoState, Label, Array]:
        """The state in this row's units, the label to learn, and whether settled units changed."""
        settle, old = self.tuning.settle, state.labels
        was_informed = served.workings.step > state.epoch
        expected = jnp.where(was_informed, self._mean(served), old.base)[0]
        y = old.credible(y, expected)
        labels, changed = old.observe(y, expected, settle, weight)
        is_void = changed & ~old.is_established
        scales, jumped = state.scales.observe(row.numbers, settle)
        scales = scales.keeping_units(self.columns.scaled)

        known = when(is_void, lambda _: self._prior_knowledge(labels), state.knowledge)
        # All classes share a covariance, which a new one needs opened again.
        reopened = jumped | (has_new_class := labels.outputs_in_use > old.outputs_in_use)
        beliefs = when(
            reopened.any() | has_new_class,
            lambda b: self.members.reopened(b, reopened),
            known.beliefs,
        )
        drift = is_void & (old.seen > _WORTH_MEASURING)
        drift |= (jumped & (state.scales.rows > settle)).any()
        state = state._replace(
            knowledge=known._replace(beliefs=beliefs),
            scales=scales,
            labels=labels,
            epoch=jnp.where(is_void, state.step, state.epoch),
            units=state.units and state.units.suspected(changed & old.is_established),
        )
        return state, y, drift

    def _judged(
        self, state: AutoState, y: Label, served: AutoForecast, weight: Weight
    ) -> Knowledge:
        known, labels, workings = state.knowledge, state.labels, served.workings
        behind = jnp.where(labels.is_informative, workings.step - state.epoch, 0.0)
        blend = known.blend.learn(
            workings.opinions,
            _corrections(workings.recalled, workings.similar_residual),
            self._mean(served),
            jnp.maximum(state.step - workings.step, 0.0),
            labels.outputs(y),
            labels,
            self.tuning,
            weight * maturity(workings.step - state.epoch, state.step - state.epoch),
        )
        if state.units:  # A far label would hand the whole mixture to whoever was least wrong.
            is_far = (state.units.trial.evidence > 0) & (y != 0)
            blend = blend._replace(shares=jnp.where(is_far, known.blend.shares, blend.shares))
        known = known._replace(blend=chosen(behind >= _WORTH_BLENDING, blend, known.blend))
        if known.intervals is None:
            return known
        assert isinstance(labels, Amounts)
        assert isinstance(served, AutoRegressionForecast)
        band = Band(served.std, served.lower, served.upper)
        intervals = known.intervals.learn(
            workings.size_columns, served.mean, band, y, blend.lateness.delay, labels, weight
        )
        if self.columns.series:
            intervals = intervals.with_series(workings.recalled, labels)
        # With late labels, the members learn to use the memory only from rows that were served
        # with one. Until then their variance is far above their errors, and is no guide.
        is_typical = behind >= _WORTH_MEASURING + jnp.maximum(state.step - workings.step, 0.0)
        return known._replace(intervals=chosen(is_typical, intervals, known.intervals))

    def _taught(
        self, state: AutoState, row: Row, y: Label, served: AutoForecast, weight: Scalar | None
    ) -> AutoState:
        known, labels, workings = state.knowledge, state.labels, served.workings
        outputs, recalled, similar = labels.outputs(y), workings.recalled, workings.similar
        # A memory from before the label's units changed would be nonsense in the new ones.
        is_current = workings.step > state.epoch
        similar = jnp.where(is_current, similar, labels.base)
        recalled = recalled._replace(
            labels=jnp.where(is_current, recalled.labels, labels.base[None, None])
        )
        inputs = _inputs(state, row, recalled, similar, workings.unusual)
        reading = self.members.read(known.beliefs, state.cells, inputs)
        moments = self.effects.observe(known.moments, row, known.beliefs, reading, labels.seen)
        beliefs, cells = self.members.learn(
            known.beliefs,
            state.cells,
            reading,
            labels,
            outputs,
            weight,
            known.blend.lateness.promptness,
        )
        groups = self._groups(state, row)
        if self.members.usual:
            # They share the table of cells, whose slots are smaller than the memory's.
            cells = memory.accustomed(
                cells, groups[1], self._usual_scores(state, row), self._stride
            )

        multiplies = jnp.asarray(self.members.multiplies)
        opinions = labels.member_opinions(reading.mean, reading.variance, multiplies)
        plainest = labels.mean_of_opinion(opinions[0])
        residual = labels.residual(outputs, plainest)
        error = jnp.abs(outputs - jnp.where(is_current, self._mean(served), plainest)).sum()
        remembered = memory.remember(state.memory, groups, outputs, residual, error)

        query, nearby = self._nearby(
            state, row, recalled, jnp.maximum(state.step - workings.step, 0)
        )
        pull = labels.pull(outputs, labels.mean_of_score(nearby.means[: self.outputs]))
        values = jnp.append(labels.plain_score(outputs), residual)
        neighbours = known.neighbours.learned(query, nearby, pull, values, self.tuning.metric_rate)
        known = known._replace(beliefs=beliefs, neighbours=neighbours, moments=moments)
        return state._replace(cells=cells, memory=remembered, knowledge=known, step=state.step + 1)

    def _nearby(
        self, state: AutoState, row: Row, recalled: Recalled, unseen: Scalar
    ) -> tuple[Query, Nearby]:
        labels, given = state.labels, self.columns.categories + self.columns.series
        numbers = tamed(state.scales.logarithmic(row.numbers))[: self.members.numbers]
        levels = tamed(labels.score(recalled.labels[: self.levels, RECENT])).ravel()
        # A float32 holds 24 bits of a key exactly.
        categories = (row.categories[:given] >> 8).astype(float)
        point = jnp.concatenate([numbers, row.waves[:SLOW_WAVES], levels, categories])
        caps = np.where(np.arange(len(point)) < len(point) - given, np.inf, 1.0).astype(np.float32)
        point = computed_once(point.astype(jnp.float32))
        query = Query(point, jnp.asarray(caps), state.wiring.now.axes)
        base = jnp.append(labels.plain_score(labels.base), jnp.zeros(self.outputs))
        return query, state.knowledge.neighbours.near(query, base, unseen)

    def _usual_scores(self, state: AutoState, row: Row) -> Float[Array, " usual"]:
        scores = tamed(state.scales.logarithmic(row.numbers))
        return taken(jnp.where(jnp.isnan(row.numbers), jnp.nan, scores), state.places.usual)

    def _groups(self, state: AutoState, row: Row) -> Array:
        return combined(combined(_key(state.epoch), np.arange(len(row.groups))), row.groups)

    def _prior_knowledge(self, labels: Labels) -> Knowledge:
        tuning, groups = self.tuning, len(self.columns.groups)
        return Knowledge(
            self.members.init(),
            Neighbours.empty(self._axes, 2 * self.outputs, self.neighbours),
            Blend.even(len(self.experts), 1 + groups, labels, tuning),
            None if self.classes else Intervals.normal(groups),
            self.effects.init(),
        )

    def _mean(self, served: AutoForecast) -> Float[Array, " outputs"]:
        if isinstance(served, AutoRegressionForecast):
            return served.mean[None]
        return served.probabilities[-self.outputs :]

    def _affordable(self, sizes: tuple[int, ...], value_bytes: int) -> tuple[int, ...]:
        most = self.tuning.most_table_bytes // (value_bytes + 8) - 1  # less the spare row
        return tuple(sorted({min(size, 1 << most.bit_length() - 1) for size in sizes}))


def _inputs(
    state: AutoState, row: Row, recalled: Recalled, similar: Array, unusual: Array
) -> Inputs:
    at_hand = row, state.scales, state.labels, recalled, similar, unusual
    return Inputs(*at_hand, _key(state.epoch), state.wiring.now, state.places)


def _corrections(
    recalled: Recalled, similar_residual: Array
) -> Float[Array, "corrections outputs"]:
    return tamed(jnp.concatenate([similar_residual[None], recalled.residuals[:, LAST]]))


def _key(epoch: Scalar) -> Array:
    return epoch.astype(jnp.int64).astype(jnp.uint32)
