"""A stream's series: each one's past and forecasts, and which of them are forecast worst.

The state keeps a forecast only until its last step has been scored. This keeps some for longer.
"""

import heapq
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, final

import numpy as np

from processor.learning.series import forecasts, timeline
from processor.learning.series.forecaster import PANEL, SERIES, Forecaster
from processor.learning.series.timeline import Published, Series
from processor.monitoring.stored import forecast_errors
from processor.monitoring.stored.catalog import Catalog
from processor.monitoring.stored.forecast_errors import Pairs
from processor.state.events import event_key, key_and_id
from processor.state.series import KINDS
from processor.store import entries
from processor.store.store import Store

_CATALOG_BYTES = 128 << 20
_SCORES_BYTES = 4 << 20  # as a catalog counts them, which is for the latest 10,000 keys
_LISTED, _RANKED_EVERY = 10, 3.0  # series, seconds
_LEAST_PERIODS, _LEAST_SIGMAS = 5, 3.0  # for a series to be ranked, and for a bias to be steady
_KEPT_STEPS, _FEWEST_KEPT, _MOST_KEPT = 192, 6, 48  # of a series' earlier forecasts
_SHOWN_CYCLES, _FEWEST_SHOWN = 4, 56
_STEPS_WITHOUT_HORIZON = 14
_FORECASTS, _SERIES = b"forecasts", SERIES.encode()

Name = tuple[str | None, str]  # a model's key, and the name of its series


class _Ranks(NamedTuple):
    """By which a series is in each list. With 0 it is not."""

    largest: float
    worst: float
    biased: float


@final
class SeriesIndex:
    kinds = KINDS

    def __init__(self, forecaster: Forecaster, store: Store) -> None:
        self._forecaster, self._store = forecaster, store
        self._ranks = Catalog[Name, _Ranks](_CATALOG_BYTES, lambda name, _: label_of(name))
        self._scores_by_key = Catalog[str | None, Any](_SCORES_BYTES, lambda key, _: key or "")
        self._lists: tuple[str | None, float, dict[str, Any]] = None, -math.inf, {}
        self.count = 0

    def take(self, kind: bytes, item: bytes, stored: bytes | None, partition: int) -> None:
        key, name = key_and_id(item)
        value = stored and timeline.load(stored)
        if kind == _SERIES:
            self.count += bool(stored) - bool(self._store.get(entries.name_of(kind, item)))
            self._index((key, name), value or None)
        elif value:
            self._scores_by_key.put(key, value.scores)
        else:
            self._scores_by_key.drop(key)
        self._store.restore(entries.name_of(kind, item), stored)

    def names(self, key: str | None) -> Iterator[Name]:
        """Of one model, or with None of all."""
        return (name for name, _ in self._ranks.items() if key is None or name[0] == key)

    def has(self, name: Name) -> bool:
        return bool(self._stored(name[0], SERIES, name[1]))

    def overview(self, key: str | None) -> dict[str, Any]:
        """Of one model, or with None of all. Ranking visits every series, so it is not redone."""
        ranked_for, ranked_at, lists = self._lists
        if key != ranked_for or time.monotonic() > ranked_at + _RANKED_EVERY or not self.count:
            ranks = [each for each in self._ranks.items() if key is None or each[0][0] == key]
            lists = {name: self._top(ranks, at) for at, name in enumerate(_Ranks._fields)}
            lists["count"] = self.count if key is None else len(ranks)
            self._lists = key, time.monotonic() if ranks else -math.inf, lists
        if key is None:
            scores = [own for _, own in self._scores_by_key.items()]
        else:
            scores = [panel.scores] if (panel := self._find(key, PANEL, "")) else []
        return lists | {"horizons": self._bands(_pooled(scores))}

    def detail(self, name: Name, is_whole: bool = False) -> dict[str, Any] | None:
        """With only its latest values, unless it `is_whole`."""
        if not (series := self._find(name[0], SERIES, name[1])):
            return None
        kept = len(series.window.rows)
        found = {"key": name[0], "series": name[1], "kept": kept}
        if not (series.rule and series.known):
            return found | {"times": [], "values": [], "earlier": [], "horizons": []}
        calendar, earlier = self._forecaster.calendar(series.rule[0]), self._earlier(name)
        cycle = max(self._season(series), self._forecaster.horizon or 0)
        count = kept if is_whole else min(kept, max(_SHOWN_CYCLES * cycle, _FEWEST_SHOWN))
        # By slot, as the values are. The hour that a clock change repeats has none.
        slots = range(series.window.newest - count + 1, series.window.newest + 1)
        pairs = self._pairs(series, earlier)
        return found | {
            "period": series.rule[0],
            "times": [calendar.written(series.known._replace(slot=slot)) for slot in slots],
            "values": np.frombuffer(series.window.values)[:count][::-1].tolist(),
            "earlier": [self._drawn(each, series) for each in earlier],
            "scores": pairs and self._scores(series, pairs)._asdict(),
            "horizons": self._bands(forecast_errors.by_steps_ahead(pairs) if pairs else {}),
        }

    def forecasting(self, name: Name) -> tuple[int, Callable[[], dict[str, Any]]] | None:
        """A checksum of the series, and what gives its forecast. That may have to compile."""
        stored = {
            PANEL: self._stored(name[0], PANEL, ""),
            SERIES: self._stored(name[0], SERIES, name[1]),
        }
        if not (self._forecaster.period and stored[SERIES]):
            return None

        def find(kind: str, _: str) -> Any:
            return (entry := stored[kind]) and timeline.load(entry)

        steps = self._forecaster.horizon or _STEPS_WITHOUT_HORIZON
        return hash(stored[SERIES]), partial(forecasts.of, self._forecaster, name[1], steps, find)

    def _index(self, name: Name, series: Series | None) -> None:
        place = entries.name_of(_FORECASTS, event_key(*name))
        if series is None:
            self._ranks.drop(name)
            self._store.restore(place, None)
            return
        earlier = self._with_published(self._earlier(name), series)
        facts = {"sizes": [(e.origin, len(e.steps)) for e in earlier]}
        self._store.restore(place, entries.pack(facts, *(each.steps for each in earlier)))
        recent = np.frombuffer(series.window.values)[:_FEWEST_SHOWN]
        # Never quite 0, so that a stream's only series is listed whatever its values.
        ranks = _Ranks(float(np.nansum(np.abs(recent))) or math.ulp(0), 0.0, 0.0)
        scores = (pairs := self._pairs(series, earlier)) and self._scores(series, pairs)
        if scores and scores.periods >= _LEAST_PERIODS:
            sigmas = scores.bias_sigmas if scores.bias_sigmas >= _LEAST_SIGMAS else 0.0
            ranks = _Ranks(ranks.largest, scores.mase or 0.0, sigmas)
        self._ranks.put(name, ranks)

    def _with_published(self, earlier: list[Published], series: Series) -> list[Published]:
        """Those that are ahead of it, or far behind, are from before a rewind or another period."""
        if not series.known:
            return []
        newest, horizon = series.known.number, self._forecaster.horizon or 1
        by_origin = {each.origin: each for each in (*earlier, *series.published)}
        kept = [
            by_origin[n] for n in sorted(by_origin) if 0 <= newest - n <= len(series.window.rows)
        ]
        return kept[-min(max(_KEPT_STEPS // horizon, _FEWEST_KEPT), _MOST_KEPT) :]

    def _earlier(self, name: Name) -> list[Published]:
        if not (stored := self._store.get(entries.name_of(_FORECASTS, event_key(*name)))):
            return []
        (_, facts, body), at = entries.unpack(stored), 0
        return [Published(n, bytes(body[at : (at := at + size)])) for n, size in facts["sizes"]]

    def _top(self, ranks: list[tuple[Name, _Ranks]], by: int) -> list[dict[str, Any]]:
        top = heapq.nlargest(_LISTED, ranks, lambda each: each[1][by])
        return [self._row(name) for name, own in top if own[by]]

    def _row(self, name: Name) -> dict[str, Any]:
        series = self._find(name[0], SERIES, name[1])
        pairs = self._pairs(series, self._earlier(name))
        recent = np.frombuffer(series.window.values)[:_FEWEST_SHOWN]
        recent = recent[~np.isnan(recent)]
        return {
            "key": name[0],
            "series": name[1],
            "mean": float(recent.mean()) if len(recent) else None,
            "scores": pairs and self._scores(series, pairs)._asdict(),
        }

    def _drawn(self, forecast: Published, series: Any) -> dict[str, Any]:
        calendar = self._forecaster.calendar(series.rule[0])
        origin = forecast_errors.origin_of(forecast, series, calendar)
        steps = forecast_errors.steps_of(forecast)[: series.known.number - origin.number]
        return {
            "origin": calendar.written(origin),
            "times": [*map(calendar.written, calendar.ahead(origin, len(steps)))],
            "means": steps[:, 0].copy(),
        }

    def _pairs(self, series: Series, earlier: list[Published]) -> Pairs | None:
        if not series.rule:
            return None
        calendar = self._forecaster.calendar(series.rule[0])
        return forecast_errors.pairs_of(series, earlier, calendar, self._season(series))

    def _scores(self, series: Series, pairs: Pairs) -> forecast_errors.Scores:
        return forecast_errors.scores_of(pairs, series, self._season(series))

    def _season(self, series: Any) -> int:
        return self._forecaster.cycles(series.rule[0]).usual

    def _bands(self, scores: dict[str, Any]) -> list[dict[str, Any]]:
        return forecasts.reported(scores, self._forecaster.horizon or 0)

    def _find(self, key: str | None, kind: str, name: str) -> Any:
        return (stored := self._stored(key, kind, name)) and timeline.load(stored)

    def _stored(self, key: str | None, kind: str, name: str) -> bytes | None:
        return self._store.get(entries.name_of(kind.encode(), event_key(key, name)))


def label_of(name: Name) -> str:
    return "/".join(filter(None, name))


def _pooled(panels: list[dict[str, Any]]) -> dict[str, Any]:
    """Each band's scores over several models, by their rows."""
    pooled = {}
    for band in {band for scores in panels for band in scores}:
        table = np.array([scores[band] for scores in panels if band in scores])
        means = np.average(table[:, 1:], axis=0, weights=table[:, 0])
        pooled[band] = int(table[:, 0].sum()), *means.tolist()
    return pooled
