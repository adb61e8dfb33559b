"""All that the `auto` model has learned, and what that makes of a forecast that it once served."""

from typing import NamedTuple

import jax.numpy as jnp

from filters.arrays import Scalar
from filters.auto.blend import Blend
from filters.auto.effects import Moments
from filters.auto.forecasts import AutoRegressionForecast
from filters.auto.intervals import NORMAL_END, Intervals
from filters.auto.joining import Trust
from filters.auto.label_units import LabelUnits, Usual
from filters.auto.labels import Amounts, Labels
from filters.auto.members import Beliefs
from filters.auto.memory import Neighbours
from filters.auto.sample import Sample
from filters.auto.scales import Scales
from filters.auto.table import Table
from filters.auto.wiring import Places, Wiring
from filters.loops import chosen


class Knowledge(NamedTuple):
    """The small arrays that depend on the label's scale."""

    beliefs: Beliefs
    neighbours: Neighbours
    blend: Blend
    intervals: Intervals | None
    moments: Moments


class AutoState(NamedTuple):
    """All that an `AutoLearner` has learned. Only the two tables are large."""

    cells: Table
    memory: Table
    knowledge: Knowledge
    scales: Scales
    labels: Labels
    sample: Sample
    step: Scalar  # labels learned
    epoch: Scalar  # the step at which a young model last started again
    alarm: Scalar  # evidence of drift; negative while it rests
    wiring: Wiring
    places: Places
    units: LabelUnits | None  # none for classes
    trust: Trust | None  # likewise

    @property
    def user_unit(self) -> Scalar:
        """What a standardised label of 1 is to the user."""
        return self.labels.unit * (self.units.served.stretch if self.units else 1.0)

    def as_learned(self, served: AutoRegressionForecast) -> AutoRegressionForecast:
        """In the model's units. One that went out in others is made up again from its workings."""
        assert self.units is not None
        mean = self.knowledge.blend.mixed(served.workings.opinions, self.labels)[0]
        std, reach = self._noise, NORMAL_END * self._noise
        made_up = served._replace(mean=mean, std=std, lower=mean - reach, upper=mean + reach)
        is_current = served.workings.step >= self.units.since
        return chosen(is_current, served.to_model(self.units.learned), made_up)

    def usual(self, served: AutoRegressionForecast) -> Usual:
        """No label is far out for a young model, nor for a series that it does not know."""
        labels = self.labels
        assert isinstance(labels, Amounts)
        is_judged = labels.is_established & (served.rows_seen > 0)
        reach = jnp.where(is_judged, jnp.maximum(labels.reach, labels.unit), jnp.inf)
        mean = jnp.where(served.workings.step > self.epoch, served.mean, labels.mean)
        spreads = self._noise, reach
        return Usual(mean, served.std, labels.mean, *spreads, labels.floor == 0, labels.seen)

    @property
    def _noise(self) -> Scalar:
        return jnp.sqrt(self.knowledge.blend.served_noise + 1e-12) * self.labels.unit + 1e-100
