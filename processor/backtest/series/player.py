"""A table of series on its way through the engine, which can be asked for forecasts as it goes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, final

import numpy as np
import orjson
from jaxtyping import Float

from processor.backtest.series.problem import Row, SeriesProblem, place_of, rows_of
from processor.engine import Engine
from processor.engine.batch import Batch
from processor.learning.blueprint import Blueprint
from processor.learning.model import Model
from processor.learning.series import forecasts
from processor.learning.series.forecaster import Forecaster, Request
from processor.logs import printable
from processor.periods import Place
from processor.state.events import event_key, key_and_id
from producers.errors import DriftlineError
from producers.records import Record

_ROWS_A_MESSAGE, _PATHS_A_CALL = 1024, 64
_NEVER, _ALWAYS_PAST = 2**40, 2**48  # as `report_every`, and as a timestamp
_LABELLED, _MISSING, _PLANNED = range(3)
_IS_MISSING = (("missing", b""),)


class Forecast(NamedTuple):
    key: str | None
    series: str
    origin: Place
    request: Request

    @property
    def numbers(self) -> Float[np.ndarray, "steps 2 numbers"]:
        assert self.request.path is not None
        return self.request.path

    @property
    def past(self) -> Float[np.ndarray, " values"]:
        """Newest first, from the origin back."""
        newest, values, _ = self.request.window
        return np.append(np.full(max(self.origin.slot - newest, 0), np.nan), np.frombuffer(values))


@final
class Player:
    """Its rows go in large messages, and nothing is published. `advance` is told of each."""

    def __init__(
        self,
        problem: SeriesProblem,
        levels: Iterable[float] = (),
        advance: Callable[[int], None] = lambda rows: None,
    ) -> None:
        source, self._problem, self._advance = problem.source, problem, advance
        self._live = problem.stream
        unused = {"horizon", "label_timeout", "weight_field", "explain", "idle_timeout"}
        keys = {k: v for k, v in source.playable(problem.keys).items() if k not in unused}
        keys |= {"report_every": _NEVER, "quantiles": sorted({*self._live.quantiles, *levels})}
        self._settings = source.settings(keys)
        self._engine, self._offsets = Engine(self._settings), itertools.count()
        self._stream = self._engine.streams[source.stream]
        self._stream.stages.append(_mark_missing)
        self._state, self.horizon = self._stream.states[0], self._live.horizon
        assert self._stream.blueprint.forecaster
        self.forecaster: Forecaster = self._stream.blueprint.forecaster
        self.calendar = self.forecaster.calendar(self._live.period)
        self.count = self._dead = 0  # series that had a forecast the last time, and that had none
        self._rows = self._numbered(rows_of(source, self._live))
        self._next = next(self._rows, None)

    @property
    def notes(self) -> list[str]:
        note = f"there is no forecast for {self._dead:,} series with no row for a long time"
        return [note] * bool(self._dead)

    def rows_through(self, number: float) -> Iterator[tuple[int, Row]]:
        """The next ones, each after the number of its period."""
        while self._next and self._next[0] <= number:
            row, self._next = self._next, next(self._rows, None)
            yield row

    def learn(self, rows: Iterable[tuple[int, Row]], through: Place) -> None:
        """And close every period up to that one."""
        first, skips = self._problem.first.number, not self.forecaster.outlook.gaps_are_zero
        kinds = ((_MISSING if r.label is None else _LABELLED, r) for n, r in rows if n >= first)
        self._send((kind, row) for kind, row in kinds if kind == _LABELLED or not skips)
        self._check(self._stream.close_periods(self.calendar.end(through)))

    def plan(self, rows: Iterable[tuple[int, Row]]) -> None:
        self._send((_PLANNED, row) for _, row in rows)

    def forecasts(self, origin: Place) -> Iterator[Forecast]:
        """Of each series that is alive, or has only plans."""
        names, self._dead = defaultdict(list), 0
        for item, series in self._state.series.items():
            key, name = key_and_id(item)
            if series.window.rows and series.known.number < origin.number:
                self._dead += 1
            else:
                names[key].append(name)
        self.count = sum(map(len, names.values()))
        for key, own in names.items():

            def find(kind: str, name: str, key: str | None = key) -> Any:
                (table := self._state.tables[kind.encode()]).trim()
                return table.get(event_key(key, name))

            found = forecasts.latest(
                self.forecaster, sorted(own), self.horizon, find, _PATHS_A_CALL, origin
            )
            yield from itertools.starmap(Forecast, ((key, *each) for each in found))

    def value(self, forecast: Forecast, place: Place) -> float:
        """That a period of its series has turned out to have."""
        series: Any = self._state.series.get(event_key(forecast.key, forecast.series))
        value, _ = series.window.at(place.slot)
        if place.slot > series.window.newest and self.forecaster.outlook.gaps_are_zero:
            return 0.0
        return max(value, self._stream.blueprint.parts.task.least)

    def models(self) -> list[Model]:
        """Under the settings of a live stream."""
        found, live = (
            self._engine.models(self._stream.name, with_contexts=True),
            Blueprint(self._live),
        )
        return [model.under(live, ("key_field",)) for model in found]

    def _numbered(self, rows: Iterator[Row]) -> Iterator[tuple[int, Row]]:
        moment, number = None, 0
        for row in rows:
            if row.moment is not moment:
                moment, number = row.moment, place_of(self.calendar, row.moment).number
            yield number, row

    def _send(self, rows: Iterator[tuple[int, Row]]) -> None:
        """A message is of one key and one kind. Only rows of one moment may change places."""
        size, topic = (
            min(_ROWS_A_MESSAGE, self._stream.blueprint.max_rows),
            self._stream.settings.topic,
        )
        while some := list(itertools.islice(rows, 4 * size)):
            records, moments = [], dict[Any, int]()
            some.sort(
                key=lambda e: (moments.setdefault(e[1].moment, len(moments)), e[1].key or "", e[0])
            )
            for (key, kind), group in itertools.groupby(some, lambda each: (each[1].key, each[0])):
                while own := [row for _, row in itertools.islice(group, size)]:
                    labels = None if kind == _PLANNED else [row.label or 0 for row in own]
                    value = orjson.dumps({"X": [row.values for row in own], "y": labels})
                    place = topic, 0, next(self._offsets), _ALWAYS_PAST
                    headers = _IS_MISSING if kind == _MISSING else ()
                    records.append(Record(*place, key.encode() if key else None, value, headers))
            self._check(self._engine.process(records))
            self._advance(len(some))

    def _check(self, outputs: Iterable[Any]) -> None:
        for output in outputs:
            if output.topic == self._settings.dead_letters_topic:
                detail = printable(orjson.loads(output.value)["detail"])
                raise DriftlineError(f"{self._problem.source.name}: {detail}")


def _mark_missing(batch: Batch) -> Batch:
    """A stage. No message can say that a period's value is missing, as an empty cell does."""
    for record, rows in zip(batch.records, batch.messages, strict=True):
        if record.headers == _IS_MISSING and hasattr(rows, "labels"):
            rows.labels = [math.nan] * len(rows.labels)
    return batch
