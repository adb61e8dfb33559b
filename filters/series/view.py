"""A series as it looks from one origin: the mean and the spread of any step ahead."""

from typing import NamedTuple, final

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from filters.arrays import Scalar, computed_once
from filters.loops import at
from filters.series import forecasters
from filters.series.effects import Effect, Features
from filters.series.mixing import BANDS, Weighing, band_of
from filters.series.state import Own, Past, Record, Setting, Shared
from filters.series.stops import Stop

STD = 1.3  # mean sizes of an error
LARGEST = 1e100
_ROUNDING = 12**-0.5


class Step(NamedTuple):
    """Before any features."""

    forecasts: Float[Array, "*steps forecasters"]
    base: Float[Array, "*steps"]
    guess: Float[Array, "*steps"]  # with the `columns`, what its size is worked out from
    columns: Float[Array, "*steps columns"]
    size: Float[Array, "*steps"]


class Spread(NamedTuple):
    mean: Float[Array, "*steps"]
    std: Float[Array, "*steps"]
    step: Float[Array, "*steps"]  # the values behind it, as `Quantiles` asks


@final
class View:
    """From so many periods `back` before the newest value, when its errors had this `record`."""

    def __init__(
        self,
        setting: Setting,
        shared: Shared,
        own: Own,
        past: Past,
        back: Int[Array, ""] | int = 0,
        record: Record | None = None,
    ) -> None:
        self._setting, self._shared, self._habits = setting, shared, own.habits
        values = jnp.clip(past.values, 0.0 if setting.whole else -LARGEST, LARGEST)
        self.stop = Stop.of(setting.cycles, _window(setting, values, back), setting.whole)
        self.record, self.explained = record or own.record, own.explained
        if setting.layout.columns:
            self.explained = moved(own.explained, past.newest - own.record.period.astype(int))
            plain = values - self.explained
            values = jnp.where(values >= 0, jnp.maximum(plain, 0.0), plain)
        window = _window(setting, values, back)
        self._season = shared.crowd.season_from(past.newest - back)
        reading = forecasters.read(setting.cycles, window, self._season, shared.crowd.level)
        # Until a series has had some values, its level is the best hint of its spread.
        level = jnp.abs(reading.level)
        hint = level * (0.5 ** (reading.rows + 1) + 1e-9) + 1 / LARGEST
        hint += setting.whole * jnp.sqrt(level + 0.1) / (1 + reading.rows / 4) ** 2
        self.has_stood_still = (reading.spread == 0) & (reading.largest > 0)
        self.reading = reading._replace(spread=jnp.hypot(reading.spread, hint))
        self.logs = computed_once(self.record.errors.logs(self.reading.spread))

    def step(self, ahead: Int[Array, ""]) -> Step:
        return self._step(ahead, self._shared.mixer.weigh(self.logs, band_of(ahead)))

    def path(self, steps: Int[Array, " steps"]) -> Step:
        weighings = jax.vmap(self._shared.mixer.weigh, (None, 0))(self.logs, jnp.arange(BANDS))

        def step(ahead: Array) -> Step:
            return self._step(ahead, Weighing(*(at(part, band_of(ahead)) for part in weighings)))

        return jax.vmap(step)(steps)

    def planned(self, ahead: Int[Array, ""], step: Step, x: Features) -> tuple[Spread, Effect]:
        """With these features. A series with no value yet starts as the others did."""
        shared, layout, is_new = self._shared, self._setting.layout, self.reading.rows == 0
        first, first_std = shared.crowd.first_level(layout.codes_of(x))
        base = jnp.where(is_new, first * self._season(ahead), step.base)
        effect = Effect(base, jnp.ones(()), jnp.zeros(()), jnp.zeros(1))
        if layout.columns:
            effect = shared.effects.on(layout, self._habits, x, base, self.reading)
        std = jnp.where(is_new, first_std, STD * step.size) * effect.stretch
        return self.spread(effect.mean, jnp.hypot(std, effect.unplanned)), effect

    def spread(self, mean: Array, std: Array) -> Spread:
        """A count stands for all that rounds to it, however sure its forecast."""
        least = self._setting.whole * _ROUNDING * jnp.clip(mean, 0.0, 1.0) + 1 / LARGEST
        return Spread(mean, jnp.maximum(std, least), jnp.full_like(mean, self._shared.rows))

    def total(self, sums: Scalar, squares: Scalar) -> tuple[Scalar, Float[Array, " columns"]]:
        """The guess and the columns of a total, from its steps' sizes."""
        return self.record.misses.of_total(sums, squares, self.reading.rows)

    def _step(self, ahead: Int[Array, ""], weighing: Weighing) -> Step:
        shared, reading, (cycles, _, whole) = self._shared, self.reading, self._setting
        forecasts = computed_once(reading.ahead(ahead))
        base, discord = shared.mixer.mix(weighing, forecasts, band_of(ahead))
        if cycles.has_peaks:
            height, belief = reading.peak(ahead)
            more = jnp.maximum(height - base, 0.0)
            base, discord = base + belief * more, discord + jnp.sqrt(belief * (1 - belief)) * more
        base = jnp.where(self.stop.is_over, 0.0, base)
        base = jnp.where(
            reading.is_signed, base, jnp.maximum(base, whole * 0.2 / (reading.rows + 1))
        )
        guess, columns = self.record.misses.of_step(reading, ahead, cycles.reach, base, discord)
        size = shared.steps.size(guess, columns)
        size = jnp.where(self.stop.is_over & whole, jnp.sqrt(base), size)  # as Poisson's
        return Step(forecasts, base, guess, columns, size)


def _window(setting: Setting, values: Array, back: Array | int) -> Float[Array, " window"]:
    return lax.dynamic_slice_in_dim(values, back, setting.cycles.window)


def moved(values: Float[Array, " kept"], periods: Int[Array, ""]) -> Float[Array, " kept"]:
    """Newest first, as they stand so many periods later, or earlier."""
    size = len(values)
    first = size - jnp.clip(periods, -size, size)
    return lax.dynamic_slice_in_dim(jnp.pad(values, size), first, size)
