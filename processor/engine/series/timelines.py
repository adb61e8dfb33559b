"""The series of a stream that names no `period`.

The usual gap between a series' rows is taken for one, and the mean of a period's rows for its
value. A period with no row is missing, and nothing is published.
"""

import math
from typing import Any, final

from processor.engine.agenda import Agenda
from processor.engine.series.at import At
from processor.engine.statistics import Statistics
from processor.features.outlook import Spot
from processor.learning.blueprint import Blueprint
from processor.learning.jobs import Learn
from processor.learning.series.forecaster import Forecaster
from processor.learning.series.timeline import Panel
from processor.messages.parser import Inputs
from processor.periods import Period
from processor.state.partition import PartitionState
from producers.records import Record

_FEWEST_VOTES, _MOST_VOTES, _MOST_EARLY = 2, 1000, 16


@final
class Timelines:
    """For one poll."""

    def __init__(self, blueprint: Blueprint, agenda: Agenda, statistics: Statistics) -> None:
        assert blueprint.forecaster
        self._forecaster: Forecaster = blueprint.forecaster
        self._agenda, self._gaps = agenda, statistics.gaps
        self._claim = blueprint.forecaster.outlook.claim

    def check(self, *_: Any) -> None:
        """Any row will do."""

    def asked(
        self, state: PartitionState, record: Record, key: str | None, source: int, inputs: Inputs
    ) -> None:
        if (spot := inputs[self._forecaster.at]).is_placed:
            at = At(state, record, key, source, spot.series)
            self._claim(spot, is_asked=True)
            if period := at.panel.period:
                if at.series.rule != self._forecaster.rule(period) and state.series.get(at.item):
                    at.keep()
                self._request(at, period, inputs, math.nan, spot)

    def labelled(
        self, state: PartitionState, job: Learn, source: int, inputs: Inputs, new: float, old: Any
    ) -> None:
        """`new` takes the place of any `old` label of that row."""
        if not (spot := inputs[self._forecaster.at]).is_placed:
            return
        at, claimed = At(state, job.record, job.key, source, spot.series), self._claim(spot)
        series, gap = at.series, spot.time - at.series.time
        if 0 < gap < math.inf:
            _vote(at.panel, Period.within(gap))
        series.time = spot.time
        if period := at.panel.period:
            self._gaps.note(gap, self._forecaster.calendar(period).period, new)
            slot = self._request(at, period, inputs, new, claimed)
            value, rows = series.window.at(slot)
            if old is None or not rows:
                value, rows = value + (new - value) / (rows + 1) if rows else new, rows + 1
            else:
                value += (new - old) / rows
            kept = self._forecaster.cycles(period).kept
            if slot <= series.window.newest - kept:  # The newest has had a wrong date.
                series.window = series.window.before(slot)
            series.window = series.window.with_value(slot, value, rows, kept)
            if slot == series.window.newest:  # for a `period` that may be set later
                series.known = self._forecaster.calendar(period).place(spot.time, spot.offset)
                series.last_row = series.known.number
        else:
            series.early = [*series.early[1 - _MOST_EARLY :], (spot.time + spot.offset, new)]
        at.keep()

    def _request(
        self, at: At, period: str, inputs: Inputs, label: float, claimed: Spot | None
    ) -> int:
        forecaster, spot = self._forecaster, inputs[self._forecaster.at]
        series = forecaster.adopted(at.series, period)
        place = forecaster.calendar(period).place(spot.time, spot.offset)
        request = forecaster.for_period(
            period, at.panel, series, place, forecaster.features(inputs)
        )
        if place.slot > series.window.newest or not series.window.rows:
            request.label = label
        request.spot = claimed
        self._agenda.requests.append(request)
        return place.slot


def _vote(panel: Panel, period: Period) -> None:
    """Each change of the period starts the learning again, so it takes a clear lead."""
    votes, name = panel.votes, str(period)
    votes[name] = votes.get(name, 0) + 1
    if votes[name] >= max(_FEWEST_VOTES, 3 * votes.get(panel.period or "", 0)):
        panel.period = name
    if votes[name] > _MOST_VOTES:
        panel.votes = {each: count / 2 for each, count in votes.items()}
