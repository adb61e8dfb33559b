"""What one new value of a series teaches.

It judges the forecast from the period before, and one from an earlier period that is drawn by lot.
The forecasters depend on the values alone, so that earlier forecast is simply made again, and none
has to be kept. It is made with an earlier record of errors, since today's would flatter it.
"""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from filters.arrays import Flag, Scalar
from filters.loops import chosen, put, when
from filters.quantiles import Errors as Shapes
from filters.quantiles import Quantiles
from filters.series.effects import Effect, Features
from filters.series.forecasters import cut_short
from filters.series.mixing import band_of
from filters.series.state import Own, Past, Record, Setting, Shared
from filters.series.view import LARGEST, STD, Spread, Step, View, moved

_NEAR, _FAR = 0, 1
_FEWEST_ROWS = 3  # behind a forecast, for it to teach the other series anything
# Each kind of lesson is drawn for all of the first so many values, and later for ever fewer, down
# to a share: those for the shared parts, those of totals, and a series' own from further back.
_SHARED, _TOTALS, _OWN = (20_000, 1 / 4), (2500, 1 / 6), (100, 1 / 3)
_LOTS = np.array([(5**0.5 - 1) / 2, 2**0.5, 3**0.5])


@final
class Lesson:
    """The value `y`, for the period so many steps `ahead`, which had the features `x`."""

    def __init__(
        self,
        setting: Setting,
        quantiles: Quantiles,
        past: Past,
        view: View,
        ahead: Int[Array, ""],
        served: tuple[Step, Spread, Effect],
        x: Features,
        y: Scalar,
    ) -> None:
        self._setting, self._quantiles, self._past, self._view = setting, quantiles, past, view
        self._ahead, (self._near, self._spread, effect), self._x = ahead, served, x
        reading, added = view.reading, jnp.abs(effect.mean - self._near.base)
        self._y = cut_short(jnp.clip(y, -LARGEST, LARGEST), reading.largest + added)
        self._stretch = jnp.maximum(effect.stretch, 0.1)
        # A series that is mostly 0 has large errors as a rule, and its mean depends on them.
        skew = jnp.clip(reading.spread / (jnp.abs(reading.level) + 1 / LARGEST) * 2 - 1.2, 0.0, 1.0)
        self._skew = jnp.where(reading.is_signed, 0.0, skew)

    def __call__(self, shared: Shared, own: Own) -> tuple[Shared, Own]:
        view, near, y, ahead = self._view, self._near, self._y, self._ahead
        rows, period = view.reading.rows, self._past.newest + ahead
        distance, draw, of_totals = (shared.rows * _LOTS + period * _LOTS[::-1]) % 1
        is_shared = _can_teach(view) & (draw < _share(shared.rows, _SHARED))
        is_total = is_shared & (ahead == 1) & (of_totals < _share(shared.rows, _TOTALS))
        shared, after, plain = self._without_effects(shared, own)
        error = (y - self._spread.mean) / self._stretch

        # Each doubling of the distance is drawn equally often, as far as the series is old enough.
        farthest = jnp.clip(2 * rows / 3, 2.0, self._setting.cycles.reach)
        ages = [self._past.newest - each.period.astype(int) for each in own.earlier]
        back = (2 * ((farthest + 1) / 2) ** distance).astype(int) - 1
        back = jnp.clip(back, 1, jnp.maximum(ages[1], 1))

        def from_further(both: tuple[Shared, Record]) -> tuple[Shared, Record]:
            (shared, record), then = both, chosen(ages[0] >= back, *own.earlier)
            earlier = View(self._setting, shared, own, self._past, back, then)
            far, was_known = earlier.step(span := ahead + back), earlier.reading.rows
            served = view.spread(far.base + y - plain, STD * far.size * self._stretch)
            lesson = far, span, plain, plain - far.base

            def for_all(shared: Shared) -> Shared:
                shared = self._judged(shared, earlier, served, *lesson)
                return when(is_total, lambda s: self._total(s, earlier, span, after), shared)

            shared = when(is_shared & _can_teach(earlier), for_all, shared)
            return shared, self._noted(record, _FAR, was_known, *lesson)

        record = self._noted(own.record, _NEAR, rows, near, ahead, plain, error)
        is_own = draw < _share(rows, _OWN)
        shared, record = when(is_shared | is_own, from_further, (shared, record))
        judged = view, self._spread, near, ahead, plain, error
        shared = when(is_shared, lambda shared: self._judged(shared, *judged), shared)

        record, is_due = (
            record._replace(period=period.astype(float)),
            ages[0] + ahead >= farthest / 2,
        )
        earlier = chosen(is_due | (rows == 0), (record, own.earlier[0]), own.earlier)
        shown = jnp.where(view.stop.has_stopped, jnp.nan, plain)
        crowd = shared.crowd.observe(self._past.values, period, shown, view.reading.spread)
        crowd = crowd.observe_level(self._setting.layout.codes_of(self._x), rows, y)
        shared = shared._replace(crowd=crowd, rows=shared.rows + 1)
        return shared, after._replace(record=record, earlier=earlier)

    def _without_effects(self, shared: Shared, own: Own) -> tuple[Shared, Own, Scalar]:
        """With the features learned, and what the value would have been with the usual ones."""
        layout, reading, y = self._setting.layout, self._view.reading, self._y
        if not layout.columns:
            return shared, own, y
        about = layout, own.habits, self._x, (base := self._near.base), reading
        is_informed = (reading.rows >= _FEWEST_ROWS) & (reading.largest > 0)
        teaches = is_informed & ~self._view.stop.has_stopped
        std = jnp.where(teaches, self._spread.std, jnp.inf)
        effects, habits = shared.effects.learn(*about, y, std)
        # By what this value has just taught, since the first holiday is the biggest news.
        mean = effects.on(*about).mean
        factor = jnp.where(reading.is_signed, 1.0, mean / jnp.maximum(base, 1 / LARGEST))
        plain = base + (y - mean) / jnp.maximum(factor, 1.0)
        plain = jnp.where(is_informed, jnp.where(y >= 0, jnp.maximum(plain, 0.0), plain), y)
        explained = put(moved(self._view.explained, self._ahead), jnp.zeros((), int), y - plain)
        own = own._replace(habits=habits, explained=explained)
        return shared._replace(effects=effects), own, plain

    def _noted(
        self,
        record: Record,
        which: int,
        rows: Scalar,
        step: Step,
        ahead: Int[Array, ""],
        plain: Scalar,
        error: Scalar,
    ) -> Record:
        # Sizes alone would favour the median, which for a sparse series is 0.
        sizes, reading = jnp.abs(step.forecasts - plain), self._view.reading
        unit = jnp.maximum(reading.spread / 2**0.5, sizes.min() / 4)
        sizes *= 1 + self._skew * (jnp.minimum(sizes / unit, 10.0) - 1)
        errors = record.errors.observe(which, sizes, reading.rows)
        observe = record.misses.observe_far if which == _FAR else record.misses.observe_near
        return chosen(rows > 0, Record(errors, observe(error, ahead), record.period), record)

    def _judged(
        self,
        shared: Shared,
        view: View,
        served: Spread,
        step: Step,
        ahead: Int[Array, ""],
        plain: Scalar,
        error: Scalar,
    ) -> Shared:
        return shared._replace(
            mixer=shared.mixer.learn(view.logs, step.forecasts, band_of(ahead), plain, self._skew),
            steps=shared.steps.learn(step.guess, step.columns, error),
            step_shapes=self._shaped(shared.step_shapes, served, self._y),
        )

    def _total(self, shared: Shared, view: View, span: Int[Array, ""], own: Own) -> Shared:
        """Of the latest `span` values, as far as they are not missing."""
        ago = jnp.arange(reach := self._setting.cycles.reach)
        values = jnp.append(self._y, self._past.values[: reach - 1])
        path = view.path(jnp.maximum(span - ago, 1))
        means = path.base + (own.explained[:reach] if self._setting.layout.columns else 0.0)
        mean, y, sums, squares = (
            jnp.where((ago < span) & ~jnp.isnan(values), each, 0.0).sum()
            for each in (means, values, path.size, path.size**2)
        )
        guess, columns = view.total(sums, squares)
        served = view.spread(mean, STD * shared.totals.size(guess, columns))
        return shared._replace(
            totals=shared.totals.learn(guess, columns, y - mean),
            total_shapes=self._shaped(shared.total_shapes, served, y),
        )

    def _shaped(self, shapes: Shapes, served: Spread, y: Scalar) -> Shapes:
        """The lessons of one period repeat each other's news, as very late labels do."""
        y = jnp.maximum(y, 0.0) if self._setting.whole else y
        row = jax.tree.map(lambda leaf: leaf[None], served)
        return self._quantiles.learn_sound(shapes, row, y[None], delay=1e4)


def _can_teach(view: View) -> Flag:
    """The errors of a series that has never moved have no scale, and a stop is its own affair."""
    return (view.reading.rows >= _FEWEST_ROWS) & ~view.has_stood_still & ~view.stop.has_stopped


def _share(rows: Scalar, rule: tuple[int, float]) -> Scalar:
    return jnp.maximum(rule[0] / (rows + 1), rule[1])
