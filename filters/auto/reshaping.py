"""Carrying an `AutoState` over to a learner with other fields or classes, on the host.

Every position along every axis has a name, which says what it stands for whatever the other fields
are. So each array is carried as in `filters.reshaping`, and the tables stay as they are, because
the `wiring` goes on giving the same keys.

What is new stays turned off until the next label, since even a weight at its prior would widen the
forecasts. A new class is dormant until its own first label.
"""

import zlib
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from filters.auto.beliefs import Weights
from filters.auto.effects import Moments
from filters.auto.labels import Classes
from filters.auto.memory import LABEL_RATES, RECENT, RESIDUAL_RATES, Neighbours
from filters.auto.model import RowModel
from filters.auto.rows import CLOCK, PERIODS, SLOW_WAVES, WAVES, Columns, key_of
from filters.auto.sample import Sample
from filters.auto.state import AutoState
from filters.auto.wiring import Places, Spare, Wiring
from filters.reshaping import Sources, carried, sources

Names = list[Any]


class Layout(NamedTuple):
    """The names along the axes that depend on the fields alone. A spare place has None."""

    model: RowModel
    numbers: Names
    categories: Names  # with the series

    @classmethod
    def of(cls, model: RowModel, numbers: Names, categories: Names) -> "Layout":
        series = ["series"] * model.columns.series
        return cls(model, _each("number", numbers), _each("category", categories) + series)

    @property
    def columns(self) -> Columns:
        return self.model.columns

    @property
    def wired(self) -> tuple[Wiring, Places]:
        return self.model.wired(Spare(self.numbers.count(None), self.categories.count(None)))

    @property
    def row(self) -> Names:
        return self.numbers + self.categories + self._timed("time", 2) + self._tokens

    @property
    def fields(self) -> Names:
        """As `Terms` numbers them."""
        latest = [(group, rate) for group in self.columns.groups for rate in range(RECENT + 1)]
        recalled = [*latest, "similar"] if self.model.members.terms.memory else []
        return [*self.numbers, *self._timed("clock", len(CLOCK)), *recalled, *self.coded, "text"]

    @property
    def coded(self) -> Names:
        return self.categories + self._timed("period", len(PERIODS))

    @property
    def terms(self) -> Names:
        fields = self.fields
        return [(kind, *(fields[f] for f in own)) for kind, own in self.model.members.terms.names]

    @property
    def axes(self) -> Names:
        """Of the neighbours."""
        levels = _each("level", self.columns.groups[: self.model.levels])
        return self._dense_numbers + self._timed("wave", SLOW_WAVES) + levels + self.categories

    def dense(self, usual: Any) -> Names:
        plain = [*self._dense_numbers, *self._timed("wave", len(WAVES)), *self._tokens[:1]]
        labels = self._remembered("label", len(LABEL_RATES)) + ["similar"] * self._has_memory
        unusual = _each("usual", [self.numbers[at] for at in usual])
        return ["one", *plain, *unusual, *labels, *self._remembered("error", len(RESIDUAL_RATES))]

    def weights(self, usual: Any) -> Names:
        used, hidden = self.dense(usual), _each("unit", range(self.model.tuning.hidden))
        return used + [None] * (self.model.members.width - len(used) - len(hidden)) + hidden

    def inputs(self, usual: Any) -> Names:
        """Of the network."""
        return self.dense(usual)[1:] + self.coded * self._has_memory

    @property
    def effects(self) -> Names:
        """Those of single fields."""
        return self.model.effects.named([*self.numbers, *self.categories, "text"])

    def as_dense(self, names: Names) -> Names:
        """A number that shares another's column goes by that one's name."""
        count = self.model.members.numbers
        firsts = {name: self.numbers[at % count] for at, name in enumerate(self.numbers) if name}
        return [firsts.get(name, name) for name in names]

    @property
    def _has_memory(self) -> bool:
        return self.model.outputs == 1

    @property
    def _dense_numbers(self) -> Names:
        return self.numbers[: self.model.members.numbers]

    @property
    def _tokens(self) -> Names:
        return _each("token", range(self.columns.tokens))

    def _timed(self, kind: str, count: int) -> Names:
        return _each(kind, range(count * self.columns.time))

    def _remembered(self, kind: str, rates: int) -> Names:
        groups = self.columns.groups * self._has_memory
        return [(kind, group, rate) for group in groups for rate in range(rates)]


class Reshaping:
    """`outputs` are the sources of the classes, or just [0]."""

    def __init__(self, old: Layout, new: Layout, outputs: Sources) -> None:
        self.old, self.new, self._outputs = old, new, outputs
        wiring, places = new.wired
        self.fresh: Any = _first_state(new.model)._replace(wiring=wiring, places=places)
        self._terms = sources(old.terms, new.terms)
        self._axes = sources(old.axes, new.axes)
        self._refuse_another_make()

    def tables(self, state: Any) -> AutoState:
        """Only those, which several models may share."""
        cells, memory, count = state.cells, state.memory, self.old.model.outputs
        if not np.array_equal(self._outputs, range(count)):
            parts = np.append(0, np.where(self._outputs < 0, -1, 1 + self._outputs))
            evidence = carried(cells.values.reshape(len(cells.values), -1, 1 + count), 0, parts)
            cells = cells._replace(values=evidence.reshape(len(evidence), -1))
            plain, by_class = np.split(memory.values, [2], axis=1)
            by_class = carried(by_class.reshape(len(plain), -1, count), 0, self._outputs)
            memory = memory._replace(values=np.hstack([plain, by_class.reshape(len(plain), -1)]))
        if memory.slots < self.fresh.memory.slots:
            memory = memory.grown(int(self.fresh.memory.slots))
        return state._replace(cells=cells, memory=memory)

    def __call__(self, state: Any, with_tables: AutoState) -> AutoState:
        old, new, fresh, known = self.old, self.new, self.fresh, state.knowledge
        numbers = sources(old.numbers, new.numbers)
        places, units = self._places(state.places, numbers, known.beliefs.units)
        wiring, log_priors, slopes = self._rewired(state, places)
        columns = sources(old.weights(state.places.usual), old.as_dense(new.weights(places.usual)))
        weights = _carried(known.beliefs.weights, fresh.knowledge.beliefs.weights, columns)
        intervals, labels = known.intervals, state.labels
        if intervals:
            size = _extended(intervals.size, fresh.knowledge.intervals.size)
            intervals = intervals._replace(size=size)
        if isinstance(labels, Classes) and old.model.outputs > 1:
            counts, awake = (carried(a, 0, self._outputs) for a in (labels.counts, labels.awake))
            awake = np.maximum(awake, not awake.any())
            mass: Any = np.asarray(counts.sum())
            labels = labels._replace(counts=counts, mass=mass, awake=awake)
        known = known._make([
            known.beliefs._replace(
                weights=weights._replace(mean=carried(weights.mean, 0, self._outputs, None)),
                units=units, log_priors=log_priors, slopes=slopes,
                merits=known.beliefs.merits,
            ),
            self._neighbours(known.neighbours),
            known.blend._replace(
                stacks=_extended(known.blend.stacks, fresh.knowledge.blend.stacks),
                lateness=known.blend.lateness._replace(
                    run=carried(known.blend.lateness.run, 0, self._outputs)
                ),
            ),
            intervals,
            self._moments(known.moments),
        ])  # fmt: skip
        result = state._replace(
            cells=with_tables.cells,
            memory=with_tables.memory,
            knowledge=known,
            scales=jax.tree.map(lambda *both: carried(*both, numbers), state.scales, fresh.scales),
            labels=labels,
            sample=self._sample(state.sample),
            wiring=wiring,
            places=places,
        )
        return result if {*old.row} <= {*new.row, None} else self._levelled(state, result)

    def _refuse_another_make(self) -> None:
        old, new, tuning = self.old, self.new, self.new.model.tuning
        counts = len(old.numbers), len(new.numbers)
        if len({each.columns.measured <= tuning.most_curves for each in (old, new)}) > 1:
            raise ValueError(f"`auto` is made otherwise past {tuning.most_curves} numbers")
        was, now = ([*filter(None, each.numbers)] for each in (old, new))
        if max(counts) > tuning.most_dense and was != now[: len(was)]:
            raise ValueError(f"past {tuning.most_dense} numbers, new ones can only be added last")

    def _places(self, places: Any, numbers: Sources, units: Weights) -> tuple[Any, Weights]:
        """All that can stays in its place, and the rest take the emptiest."""
        fresh = self.fresh
        count, moved = len(fresh.places.usual), sources(numbers.tolist(), places.usual.tolist())
        usual = np.append(moved, np.full(count, -1))[:count]
        free = dict.fromkeys([*moved[count:], *fresh.places.usual, *range(len(numbers))])
        usual[usual < 0] = [at for at in free if at >= 0 and at not in usual][: (usual < 0).sum()]

        names = self.new.inputs(usual)
        inputs = sources(self.old.inputs(places.usual), self.old.as_dense(names))
        width, slots = (
            fresh.knowledge.beliefs.units.mean.shape[-1] - 1,
            carried(places.slots, -1, inputs),
        )
        in_use, renumbered = np.unique(slots[inputs >= 0], return_inverse=True)
        slots[inputs >= 0] = renumbered
        for at in np.flatnonzero((inputs < 0) & _in_use(names)):
            slots[at] = np.bincount(slots[slots >= 0], minlength=width).argmin()
        picks = np.concatenate([[0], 1 + in_use, np.full(width - len(in_use), -1)])
        signs = np.where(fresh.places.signs == 0, 1.0, fresh.places.signs) * _in_use(names)
        units = _carried(units, fresh.knowledge.beliefs.units, picks)
        codes = carried(places.codes, places.codes.max() + 1 + fresh.places.codes, self._outputs)
        own = np.maximum(slots, 0), carried(places.signs, signs, inputs), usual.astype(np.int32)
        return Places(*own, codes), units

    def _rewired(self, state: Any, places: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """The wiring, and the log priors of its terms with their slopes."""
        old, new, was, fresh = self.old, self.new, state.wiring, self.fresh.wiring
        beliefs, priors = state.knowledge.beliefs, self.fresh.knowledge.beliefs.log_priors
        terms, crosses = self._terms, new.model.members.terms.crosses
        seed = f"{state.step} {was.salts.sum()}"
        salts = np.array([zlib.crc32(f"{seed} {name}".encode()) for name in new.terms], np.uint32)
        from_next_label = np.array([[0.0], [1.0]])
        kept = sources(range(was.crossed.shape[1]), range(fresh.crossed.shape[1]))
        renumbered = sources(new.fields, old.fields)
        columns = new.dense(places.usual)
        dense = sources(old.dense(state.places.usual), old.as_dense(columns))
        wiring: Any = Wiring(
            carried(was.salts, salts[None], terms),
            carried(was.gains, fresh.gains * from_next_label[..., None], terms, None),
            carried(renumbered[was.crossed].astype(np.int32), fresh.crossed, kept, None),
            carried(was.bins, fresh.bins, kept, None),
            carried(was.shifts, fresh.shifts, kept, None),
            carried(was.compares, 0.0, kept),
            carried(was.born, 0.0, kept),
            carried(was.columns, from_next_label * _in_use(columns), dense),
            carried(was.axes, from_next_label * fresh.axes, self._axes),
        )
        # A cross that has lost a field is turned off, and so is the first to be replaced.
        is_broken = (wiring.crossed < 0).any(-1)
        wiring.crossed[is_broken], wiring.gains[:, crosses][is_broken] = renumbered[-1], 0.0
        log_priors = carried(beliefs.log_priors, priors, terms, None)
        return wiring, log_priors, carried(beliefs.slopes, 0, terms, None)

    def _moments(self, old: Any) -> Moments:
        fresh, was, now = self.fresh.knowledge.moments, self.old.effects, self.new.effects
        crossed = old.fields[len(was) :]
        crossed = np.where(crossed < 0, len(now), sources(now, was)[crossed])
        kept = np.flatnonzero((crossed >= 0).all(1))
        fields, picks = fresh.fields.copy(), np.full(len(fresh.fields), -1)
        ordered, places = np.sort(crossed[kept]), len(now) + np.arange(len(kept))
        fields[places] = np.where(ordered == len(now), -1, ordered)
        picks[: len(now)], picks[places] = sources(was, now), len(was) + kept
        return Moments(
            carried(old.mean, 0, picks, self._outputs),
            carried(old.square, 0, picks, self._outputs),
            carried(old.variance, 0, picks),
            fields,
            fresh.owners,
            (old if self.old.columns.time else fresh).times_of_day,
        )

    def _neighbours(self, old: Any) -> Neighbours:
        fresh, axes = self.fresh.knowledge.neighbours, self._axes
        gap = float(key_of(jax.numpy.array(np.nan)) >> 8)
        missing = np.array([gap * (name in self.new.categories) for name in self.new.axes])
        values = old.values.reshape(2, self.old.model.outputs, -1)
        with_age, seen = np.append(axes, len(old.points)), old.seen
        log_weights, rows = carried(old.log_weights, fresh.log_weights, with_age), None
        if (size := old.points.shape[1]) != (room := fresh.points.shape[1]):
            seen = np.asarray(np.minimum(seen, min(size, room)))
            latest = (int(old.seen - seen) + np.arange(room)) % size
            rows = np.where(np.arange(room) < seen, latest, -1)
            log_weights[-1] += np.log(room / size)  # A row's age is a share of the ring.
        return Neighbours(
            carried(old.points, missing[:, None], axes, rows),
            carried(values, 0, self._outputs, rows).reshape(fresh.values.shape),
            log_weights,
            carried(old.slopes, 0, with_age),
            seen,
        )

    def _sample(self, old: Any) -> Sample:
        fresh, size = self.fresh.sample, len(old.rows) - 1
        columns = sources(["forecast", *self.old.row], ["forecast", *self.new.row])
        rows = carried(old.rows, fresh.rows, sources(range(size), range(len(fresh.rows))), columns)
        return fresh._make(
            [rows, np.asarray(np.minimum(old.seen, size)) if len(rows) > size + 1 else old.seen]
        )

    def _levelled(self, before: Any, after: Any) -> AutoState:
        """What dropped fields added on average goes to the intercepts, and the rest to noise."""
        count = int(
            min(before.sample.seen, len(before.sample.rows) - 1, len(after.sample.rows) - 1)
        )
        if not count:
            return after
        was = np.asarray(_links(self.old.model, before))[:count]
        now = np.asarray(_links(self.new.model, after))[:count]
        lost = carried(was, now, self._outputs) - now
        beliefs = after.knowledge.beliefs
        beliefs.weights.mean[..., 0] += lost.mean(0)
        beliefs = beliefs._replace(noise=beliefs.noise + lost.var(0).mean(1))
        return after._replace(knowledge=after.knowledge._replace(beliefs=beliefs))


@partial(jax.jit, static_argnums=0)
def _links(model: RowModel, state: AutoState) -> Any:
    """Each member's, for each row of the sample."""
    return lax.map(lambda row: model.read(state, row)[1].mean, state.sample.as_given)


def _carried(old: Any, fresh: Any, columns: Sources) -> Weights:
    mean = carried(old.mean, fresh.mean[:, :1], columns)
    return Weights(mean, carried(old.covariance, fresh.covariance, columns, columns))


def _extended(old: Any, fresh: Any) -> Weights:
    """For weights whose last columns are of the groups, where the seasons come last."""
    return _carried(old, fresh, sources(range(old.mean.shape[-1]), range(fresh.mean.shape[-1])))


def _each(kind: str, items: Sequence[Hashable]) -> Names:
    return [None if item is None else (kind, item) for item in items]


def _in_use(names: Names) -> np.ndarray:
    return np.array([name is not None for name in names])


@lru_cache(maxsize=8)
def _first_state(model: RowModel) -> AutoState:
    return jax.tree.map(np.asarray, jax.jit(model.init)())
