"""The series of a stream with a `period`.

    a row with no label ──▶ a plan, and a request for its outlook
    a labelled row ───────▶ its period's value or a part of that, or a correction of one that closed
    a period's end ───────▶ its value: from its rows, or 0, or none

Each new value leads to a request to learn it and, with a `horizon`, to one for a forecast.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, final

from processor.engine.agenda import Agenda, Outcome, Publish
from processor.engine.series.at import At
from processor.engine.statistics import Statistics
from processor.features.outlook import Spot
from processor.learning.blueprint import Blueprint
from processor.learning.jobs import Learn
from processor.learning.series.forecaster import Forecaster
from processor.learning.series.timeline import Open, Series
from processor.messages.parser import Inputs
from processor.periods import DAY, MOST_STEPS, Place
from processor.refusals import Reason, RefusalError, quoted
from processor.state.events import event_key, key_and_id, without_value
from processor.state.partition import PartitionState
from producers.records import Record

_SILENT_PERIODS, _SILENT_PACES = 60, 8  # after both of which a series is dead
_LAG_PERIODS, _LAG_PACES, _LONGEST_LAG = 28, 4, 31  # for which a lag is allowed for; its periods


@final
class Periods:
    """For one poll."""

    def __init__(self, blueprint: Blueprint, agenda: Agenda, statistics: Statistics) -> None:
        assert blueprint.forecaster
        self._blueprint, self._agenda, self._settings = blueprint, agenda, blueprint.settings
        self._forecaster: Forecaster = blueprint.forecaster
        self._period, self._aggregate = self._settings.period, self._settings.aggregate
        self._calendar = self._forecaster.calendar(self._period)
        self._seconds = self._calendar.period.seconds
        self._kept = self._forecaster.cycles(self._period).kept
        self._gaps_are_zero = self._forecaster.outlook.gaps_are_zero
        self._rule = self._forecaster.rule(self._period)
        self._least, self._claim = blueprint.parts.task.least, self._forecaster.outlook.claim

    def check(
        self,
        state: PartitionState,
        record: Record,
        key: str | None,
        rows: Sequence[Inputs],
        are_labelled: bool,
    ) -> None:
        """Refuse a message before any of its rows is taken."""
        settings, earlier = self._settings, set()
        self._forecaster.require_places(rows)
        for inputs in rows if are_labelled else ():
            name, place = self._placed(spot := inputs[self._forecaster.at])
            state.progress.watermark.check(
                int(1000 * spot.time), record.timestamp, self._seconds, settings.time
            )
            series: Any = state.series.get(event_key(key, name))
            is_known = series and series.rule == self._rule and series.window.rows
            is_too_old = is_known and place.slot <= series.window.newest - self._kept
            if is_too_old and not self._is_ahead(state, series):
                detail = f"{settings.time!r} is over {self._kept:,} periods before the latest"
                raise RefusalError(Reason.INVALID_FEATURE, f"{detail} of its series")
            if self._aggregate:
                continue
            if (name, place.number) in earlier or (is_known and self._has_row(series, place)):
                again = self._calendar.second_reading(place)
                if not again or (name, again.number) in earlier or self._has_row(series, again):
                    raise RefusalError(
                        Reason.DUPLICATE_LABEL,
                        f"series {quoted(name)} has its value for {self._calendar.written(place)}; "
                        'to add up the rows of a period, set aggregate = "sum"',
                    )
                spot.time += spot.offset - again.offset
                spot.offset, place = again.offset, again
            earlier.add((name, place.number))

    def asked(
        self, state: PartitionState, record: Record, key: str | None, source: int, inputs: Inputs
    ) -> None:
        forecaster, spot = self._forecaster, inputs[self._forecaster.at]
        name, place = self._placed(spot)
        at, features = self._at(state, record, key, source, name), forecaster.features(inputs)
        series = at.series
        if not (series.window.rows or series.open) and (
            not series.known or place.number <= series.known.number
        ):
            series.known = self._calendar.later(place, -1)
        latest = series.known or self._calendar.later(series.open.place, -1)  # type: ignore[union-attr]
        is_kept = forecaster.has_plans or self._settings.label_timeout
        if is_kept and 0 < place.number - latest.number <= MOST_STEPS:
            series.plans = series.plans | {place.number: features}
        at.keep()
        request = forecaster.for_period(self._period, at.panel, series, place, features)
        request.spot = self._claim(spot, is_asked=True)
        self._agenda.requests.append(request)

    def labelled(
        self, state: PartitionState, job: Learn, source: int, inputs: Inputs, new: float, old: Any
    ) -> None:
        """`new` takes the place of any `old` label of that row. NaN says that it is missing."""
        if not (spot := inputs[self._forecaster.at]).is_placed:
            return  # It waited from before there was a `period`.
        at = self._at(state, job.record, job.key, source, spot.series)
        series, place = at.series, self._calendar.place(spot.time, spot.offset)
        place = place._replace(day=0) if self._aggregate else place
        watermark = state.progress.watermark
        watermark.advance(int(1000 * spot.time), self._seconds)
        latest = series.open.place if series.open else series.known
        if latest and place.number < latest.number and self._is_ahead(state, series):
            series.window, series.open = series.window.before(place.slot), None
            series.known, series.last_row = self._calendar.later(place, -1), place.number
        if not (series.window.rows or series.open):
            series.known, series.last_row = None, place.number
        series.time = max(series.time, spot.time) if self._is_later(series, place) else series.time
        series.time = spot.time if self._is_ahead(state, series) else series.time
        at.keep()

        features = self._forecaster.features(inputs)
        self._note_lag(series, place, watermark.age(self._calendar.end(place)))
        if not self._is_later(series, place):
            self._correct(at, place, spot, features, new, old)
            return
        self._close_before(at, place)
        if self._forecaster.has_features or not series.row:
            series.row = self._blueprint.listed(inputs)[:-1]  # without its outlook
        if self._aggregate:
            series.open = self._gathered(series.open, place, spot.time, features, new, old)
        else:
            self._note_value(at, place, new, 1, features, self._claim(spot), job)
        # One that is behind the others may be catching up, so it is left until they move on.
        due = max(self._next_end(series), (watermark.now or 0) + 1)
        state.series.set_due(at.item, series, due)

    def close_next(self, state: PartitionState, record: Record, source: int, item: bytes) -> None:
        """When a series' timer is due."""
        key, name = key_and_id(item)
        at = self._at(state, record, key, source, name)
        series = at.series
        # Under another `period` than that of its timer, it may not be due yet.
        if self._is_alive(series) and state.progress.watermark.age(self._next_end(series)) >= 0:
            self._close_one(at)
        state.series.set_due(
            item, series, self._next_end(series) if self._is_alive(series) else None
        )
        at.keep()

    def _at(self, *where: Any) -> At:
        at = At(*where)
        self._forecaster.adopted(at.series, self._period)
        return at

    def _placed(self, spot: Any) -> tuple[str, Place]:
        return spot.series, self._calendar.place(spot.time, spot.offset)

    def _has_row(self, series: Series | None, place: Place) -> bool:
        return bool(
            series and not self._is_later(series, place) and series.window.at(place.slot)[1]
        )

    def _is_later(self, series: Series, place: Place) -> bool:
        """Than all that has closed. Rows from before its first one correct its past."""
        if series.open:
            return place.number >= series.open.place.number
        return not (series.known and series.window.rows) or place.number > series.known.number

    def _is_ahead(self, state: PartitionState, series: Series) -> bool:
        """Whether its latest row made a jump that no other has borne out."""
        now = state.progress.watermark.now
        return now is not None and 1000 * series.time >= now + 1

    def _is_alive(self, series: Series) -> bool:
        if series.open or not series.known:
            return bool(series.open)
        patience = max(_SILENT_PERIODS, 7 * DAY // self._seconds, _SILENT_PACES * series.pace)
        return series.known.number - series.last_row < min(patience, self._kept)

    def _next_end(self, series: Series) -> int:
        place = series.open.place if series.open else self._calendar.later(series.known, 1)
        return self._calendar.end(place) + series.lag_at(place)

    def _note_lag(self, series: Series, place: Place, lateness: float) -> None:
        """A series whose newest row finds its period closed is behind the others, as a shop is
        that reports weekly. Its next periods wait, or it would never have a value in time."""
        lag = series.lag_at(place)
        if lateness < 0 or place.number < series.last_row:
            return
        needed = min(int(1.25 * lateness), 1000 * _LONGEST_LAG * self._seconds) + 1
        if is_missed := not self._is_later(series, place):
            series.window = series.window.before(place.slot + 1)  # The gaps after it are in doubt.
        if is_missed or 0 < lag <= 2 * needed:
            until = place.number + int(max(_LAG_PERIODS, _LAG_PACES * series.pace))
            series.lag = max(lag, needed), until

    def _close_before(self, at: At, place: Place) -> None:
        series = at.series
        if series.open and series.open.place.number < place.number:
            self._close_one(at)
        while not series.open and series.known and series.known.number < place.number - 1:
            if not self._is_alive(series):
                series.known = before = self._calendar.later(place, -1)
                if self._gaps_are_zero:
                    series.window = series.window.with_value(before.slot, 0.0, 0, self._kept, True)
            else:
                self._close_one(at)

    def _close_one(self, at: At) -> None:
        """With no row of its own to report on, the period has a job and a report by itself."""
        series, forecaster = at.series, self._forecaster
        if gathered := series.open:
            place, value, rows, _, features = gathered
        else:
            place, rows = self._calendar.later(series.known, 1), 0
            is_awaited = self._settings.label_timeout and place.number in series.plans
            value = 0.0 if self._gaps_are_zero and not is_awaited else math.nan
            features = forecaster.unplanned
        series.open, job, spot = None, None, Spot(at.name, None)
        if not math.isnan(value):
            with suppress(RefusalError):
                now = at.state.clocks[at.source].now
                model = at.state.models.for_learning(at.key, at.source, now)
                row = self._blueprint.unlisted(series.row) if series.row else self._blueprint.blank
                row = (*row[: forecaster.at], spot, *row[forecaster.at + 1 :])
                label = max(value, self._least)
                job = Learn(without_value(at.record), at.key, model, [row], None, [label])
                if self._settings.label_timeout:
                    job.waiting = (
                        at.state.events.count_waiting(at.key),
                        at.state.delays.summary(at.key),
                    )
                self._agenda.add(job)
        self._note_value(at, place, value, rows, features, spot, job)

    def _note_value(
        self,
        at: At,
        place: Place,
        value: float,
        rows: int,
        features: Sequence[float],
        spot: Spot | None,
        job: Learn | None,
    ) -> None:
        series, forecaster, agenda = at.series, self._forecaster, self._agenda
        if not math.isnan(value):
            request = forecaster.for_period(self._period, at.panel, series, place, features)
            request.label, request.spot = max(value, self._least), spot
            agenda.requests.append(request)
            if self._settings.horizon:
                agenda.outcomes.append(Outcome(request, place, job))
        if rows or not math.isnan(value) or (self._gaps_are_zero and series.window.rows):
            series.window = series.window.with_value(
                place.slot, value, rows, self._kept, self._gaps_are_zero
            )
        if rows and place.number > series.last_row:
            series.pace += (place.number - series.last_row - series.pace) / 4
            series.last_row = place.number
        series.known = place
        if series.plans:
            series.plans = {n: plan for n, plan in series.plans.items() if n > place.number}
        if horizon := self._settings.horizon:
            request = forecaster.for_path(self._period, at.panel, series, place, horizon)
            agenda.requests.append(request)
            agenda.outcomes.append(step := Publish(request, place, at.key, at.name))
            agenda.add(step)

    def _correct(
        self, at: At, place: Place, spot: Spot, features: Sequence[float], new: float, old: Any
    ) -> None:
        series = at.series
        if not self._aggregate and self._claim(spot):
            request = self._forecaster.for_period(self._period, at.panel, series, place, features)
            request.spot = spot
            self._agenda.requests.append(request)
        value, rows = series.window.at(place.slot)
        known = Open(place, value, rows, -math.inf, []) if rows and self._aggregate else None
        _, value, rows, *_ = self._gathered(known, place, 0.0, [], new, old)
        series.window = series.window.with_value(
            place.slot, value, rows, self._kept, self._gaps_are_zero
        )
        series.last_row = max(series.last_row, place.number)

    def _gathered(
        self, so_far: Open | None, place: Place, time: float, features: Any, new: float, old: Any
    ) -> Open:
        if not so_far or math.isnan(so_far.value):
            return Open(place, new, 1, time, features)
        if math.isnan(new):
            return so_far
        value, rows = so_far.value, so_far.rows + (old is None)
        if self._aggregate == "sum":
            value += new - (old or 0.0)
        elif self._aggregate == "mean":
            value += (new - (value if old is None else old)) / rows
        elif time >= so_far.time:
            value = new
        numbers = self._forecaster.numbers
        merged = [
            mean
            if own != own
            else own
            if mean != mean or at >= numbers
            else mean + (own - mean) / rows
            for at, (mean, own) in enumerate(zip(so_far.features, features, strict=True))
        ]
        return Open(place, value, rows, max(time, so_far.time), merged)
