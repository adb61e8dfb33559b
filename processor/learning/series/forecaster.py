"""What a stream's settings mean for its series, and the requests that can be made of them."""

import math
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache, lru_cache
from typing import Any, final

import numpy as np
from jaxtyping import Float

from filters.series.cycles import Cycles
from filters.series.effects import Layout
from filters.series.learner import SeriesLearner
from filters.series.state import Setting
from processor.features.outlook import Outlook, Spot
from processor.learning.series.adoption import Rule, adopt
from processor.learning.series.kernel import SeriesKernel, kernel_for
from processor.learning.series.timeline import Panel, Series, Window
from processor.messages.parser import Inputs
from processor.parts import OUTLOOK, Parts
from processor.periods import DAY, MOST_STEPS, Calendar, Period, Place
from processor.refusals import MAX_KEY_BYTES, Reason, RefusalError
from processor.settings import StreamSettings

SERIES, PANEL = "series", "panel"  # the kinds of their entries
Find = Callable[[str, str], Any]  # from a kind and a name to a `Series` or the `Panel`, or None

_PADDED_STEPS = (0, 16, 32, 64, 256, MOST_STEPS)  # each is compiled once
_REQUESTS_OF_A_KEY = 16  # in a call


@dataclass(slots=True, eq=False)
class Request:
    """For the period so many `steps` after a window, or with `places` for each of those."""

    period: str
    panel: Panel
    series: Series
    window: Window
    steps: int = 0
    features: Any = ()  # or for each of the `places`
    label: float = math.nan  # to learn
    spot: Spot | None = None  # that is to get the columns
    places: Sequence[Place] = ()
    path: Float[np.ndarray, "steps 2 numbers"] | None = None


@final
class Forecaster:
    def __init__(self, settings: StreamSettings, parts: Parts) -> None:
        kinds: Any = parts.features
        self.outlook: Outlook = kinds[OUTLOOK]
        self.at, self._settings = list(kinds).index(OUTLOOK), settings
        self.period, self.horizon = settings.period, settings.horizon
        self._levels = tuple(map(float, self.outlook.levels_asked))
        ids = list(kinds["id"].fields) if "id" in kinds else []
        parts_of_name = [at for at, name in enumerate(ids) if name in settings.series]
        self._ids = [*map(ids.index, self.outlook.ids), *parts_of_name]
        self._packed = [
            (at, kinds[name]) for at, name in enumerate(kinds) if name in ("number", "id")
        ]
        numbers = len(self.outlook.numbers)
        self._layout = Layout(
            numbers, len(self.outlook.ids), len(parts_of_name), bool(settings.holidays)
        )
        first_id = kinds["number"].width if "number" in kinds else 0
        self._picked = [*range(numbers), *(first_id + at for at in self._ids)]
        self.numbers, self.unplanned = numbers, [math.nan] * len(self._picked)
        self.has_features = bool(numbers or self.outlook.ids)
        self.has_plans = bool(numbers or self._ids)
        self._holidays: Any = kinds["time"].holidays
        named = repr((self.outlook.numbers, [ids[at] for at in self._ids], self._layout))
        self.mark = zlib.crc32(named.encode())
        self.calendar = cache(lambda name: Calendar(Period.of(name), self.outlook.moments.zone))
        self.cycles = cache(lambda name: Cycles.of(Period.of(name).seconds))
        are_zero = bool(self.period) and self.outlook.gaps_are_zero
        self.rule = cache(lambda name: Rule(name, settings.aggregate == "sum", are_zero))
        self._days_off = lru_cache(4096)(self._holiday_columns)

    @property
    def series_bytes(self) -> int:
        """About the most that one series takes in memory."""
        window = self.cycles(self.period or "1d").kept * (17 if self._layout.columns else 9)
        return 4000 + window + (self.horizon or 0) * (60 + 40 * self._layout.width)

    def features(self, inputs: Inputs) -> list[float]:
        """Those that a row gives. The holidays follow from its time."""
        values = [value for at, kind in self._packed for value in kind.row.unpack(inputs[at])]
        return [values[at] for at in self._picked]

    def require_places(self, rows: Iterable[Any]) -> None:
        """Under a `period`, a row needs its time and its series."""
        for spot in (inputs[self.at] for inputs in rows) if self.period else ():
            if not spot.is_placed:
                field = self._settings.time if spot.time is None else self._settings.series[0]
                detail = f"{field!r} is missing, and a stream with a `period` needs it"
                raise RefusalError(Reason.INVALID_FEATURE, detail)
            if len(spot.series.encode()) > MAX_KEY_BYTES:
                detail = f"the name of the series is longer than {MAX_KEY_BYTES:,} bytes"
                raise RefusalError(Reason.INVALID_FEATURE, detail)

    def period_of(self, panel: Panel | None) -> str | None:
        return self.period or (panel.period if panel else None)

    def adopted(self, series: Series, period: str) -> Series:
        """In place: under this period, and today's features."""
        if series.mark != self.mark:
            series.plans, series.row, series.mark = {}, None, self.mark
            series.open = series.open and series.open._replace(features=self.unplanned)
        if series.rule != (rule := self.rule(period)):
            adopt(series, rule, self.calendar(period), self.cycles(period).kept)
        return series

    def for_period(
        self, period: str, panel: Panel, series: Series, place: Place, features: Sequence[float]
    ) -> Request:
        """From the values before it, with the plan's features where these have gaps."""
        window = series.window.before(place.slot)
        window = window if window.rows or not series.window.rows else series.window
        if plan := series.plans.get(place.number):
            features = [
                p if math.isnan(own) else own for own, p in zip(features, plan, strict=True)
            ]
        if self._layout.holidays:
            features = [*features, *self._days_off(period, place.slot)]
        if not window.rows:
            window = Window(place.slot - 1)
        steps = min(max(place.slot - window.newest, 1), 100 * MOST_STEPS)
        return Request(period, panel, series, window, steps, features)

    def for_path(
        self, period: str, panel: Panel, series: Series, origin: Place, steps: int
    ) -> Request:
        places, features = self.calendar(period).ahead(origin, steps), None
        if self._layout.width:
            features = [series.plans.get(place.number, self.unplanned) for place in places]
        if features and self._layout.holidays:
            pairs = zip(features, places, strict=True)
            features = [[*own, *self._days_off(period, place.slot)] for own, place in pairs]
        window = series.window if series.window.rows else Window(origin.slot)
        return Request(period, panel, series, window, features=features, places=places)

    def look_ahead(self, rows: Iterable[Inputs | None], find: Find) -> None:
        """Give rows their outlook from what is stored, and change none of that."""
        panel, requests = find(PANEL, "") or Panel(), []
        period: Any = self.period_of(panel)
        found = cache(lambda name: self.adopted(find(SERIES, name) or Series(), period))
        for inputs in filter(None, rows):
            if (spot := inputs[self.at]).is_placed and self.outlook.claim(spot) and period:
                place = self.calendar(period).place(spot.time, spot.offset)
                asked = found(spot.series), place, self.features(inputs)
                requests.append(self.for_period(period, panel, *asked))
                requests[-1].spot = spot
        if requests:
            self.run(requests, self.kernel(period, 0, most=_REQUESTS_OF_A_KEY))

    def kernel(
        self, period: str, steps: int, most: int = 2**20, periods: bool = True
    ) -> SeriesKernel:
        whole = self._settings.task == "count"
        learner = SeriesLearner(Setting(self.cycles(period), self._layout, whole), self._levels)
        most = min(most, _REQUESTS_OF_A_KEY) if self._settings.has_keys else most
        return kernel_for(learner, _PADDED_STEPS[bisect_left(_PADDED_STEPS, steps)], most, periods)

    @staticmethod
    def warm_up(kernel: SeriesKernel) -> None:
        table = np.zeros((kernel.most_requests, kernel.own_sizes[0]))
        kernel(kernel.empty_call(), 0, kernel.prior, table)

    def warm_up_to_answer(self, panel: Panel | None) -> None:
        if period := self.period_of(panel):
            self.warm_up(self.kernel(period, 0, most=_REQUESTS_OF_A_KEY))
        if period and self.horizon:
            self.warm_up(self.kernel(period, self.horizon, 1, False))

    def run(self, requests: Iterable[Request], kernel: SeriesKernel | None = None) -> None:
        """Each model's in their order. By default the kernel is a worker's."""
        runs = defaultdict[Panel, list[list[Request]]](list)
        for request in requests:
            own = runs[request.panel]
            if not own or own[-1][0].period != request.period:
                own.append([])
            own[-1].append(request)
        for run in (run for own in runs.values() for run in own):
            chosen = kernel or self.kernel(run[0].period, self._settings.horizon or 0)
            for first in range(0, len(run), chosen.most_requests):
                self._call(chosen, run[first : first + chosen.most_requests])

    def _call(self, kernel: SeriesKernel, requests: list[Request]) -> None:
        call, panel, period = kernel.empty_call(), requests[0].panel, requests[0].period
        places = {each: at for at, each in enumerate(dict.fromkeys(r.series for r in requests))}
        windows, size = call.windows.data.cast("B"), call.windows.strides[0]
        for at, request in enumerate(requests):
            windows[at * size : at * size + len(request.window.values)] = request.window.values
            if request.places:
                newest, count = request.window.newest, len(request.places)
                call.steps[at, :count] = [max(place.slot - newest, 1) for place in request.places]
                call.plans[at, :count] = request.features or 0.0
            elif self._layout.width:
                call.x[at] = request.features
        call.y[: len(requests)] = [request.label for request in requests]
        call.requests[: len(requests)] = [
            (places[r.series], r.window.newest, r.steps, bool(r.places)) for r in requests
        ]
        (own_size, plain), mark = kernel.own_sizes, self._mark_under(period)
        table = np.zeros((kernel.most_requests, own_size))
        for series, at in places.items():
            if series.learned is not None and series.learned[0] == mark[0]:
                kept = own_size if series.learned[1] == mark[1] else plain
                table[at, :kept] = series.learned[2 : 2 + kept]

        result = kernel(call, len(requests), self._shared(kernel, panel, mark), table)
        taught = {request.series for request in requests if not math.isnan(request.label)}
        for series in taught:
            series.learned = np.concatenate([mark, result.series[places[series]]])
        if taught:
            panel.learned = np.concatenate([mark, result.shared])
        for at, request in enumerate(requests):
            if request.spot:
                request.spot.columns = result.columns[at].copy()
            elif request.places:
                request.path = result.paths[at, : len(request.places)]

    def _mark_under(self, period: str) -> tuple[float, float]:
        """What was learned begins with these, as it holds only for that period and features."""
        return float(self.calendar(period).period.seconds), float(self.mark)

    def _shared(self, kernel: SeriesKernel, panel: Panel, mark: tuple[float, float]) -> np.ndarray:
        if panel.learned is None or panel.learned[0] != mark[0]:
            return kernel.prior
        if panel.learned[1] == mark[1]:
            return panel.learned[2:]
        plain = kernel.plain_shared_size
        return np.append(panel.learned[2 : 2 + plain], kernel.prior[plain:])

    def _holiday_columns(self, period: str, slot: int) -> list[float]:
        """As `filters.series.effects.HOLIDAY_COLUMNS` says. A short period goes by its day."""
        start = self.calendar(period).period.start
        first = int(start(slot) // DAY)
        length = max(int(start(slot + 1) // DAY) - first, 1)

        def names(shift: int) -> list[str]:
            days = (first + shift * length + n for n in range(length))
            found = (self._holidays.get(date(1970, 1, 1) + timedelta(day)) for day in days)
            return list(filter(None, found))

        now = names(0)
        code = float(zlib.crc32(now[0].encode())) if now else math.nan
        return [float(len(now)), float(len(names(1))), float(len(names(-1))), code]
