"""Keeping a model when its label changes units, or goes wild for a while.

An established model goes on in the units in which it began. A `Conversion` stands between those and
the user's, and at first it changes nothing. A run of labels far outside their usual range starts a
*trial* of another conversion, fitted so that the model's forecasts match those labels. Forecasts
soon go out by it, but the model learns nothing. If the usual labels come back, the trial ends and
has left no trace. If it lasts, its conversion is adopted, and the model learns again. The
former conversion is kept, and comes back as soon as a few labels in a row fit it far better.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filters.arrays import Flag, Scalar
from filters.loops import chosen

_FAR = 10.0  # times the label's spread or its largest recent error
_SHRUNK = 100.0  # times smaller than a forecast that was surely not 0
_SERVED_AFTER, _RUN, _ADOPTED_AFTER = 8.0, 32.0, 512.0  # labels of a trial
_MOST_EVIDENCE = 3.0  # so this many usual labels end a trial
_NEUTRAL_COST = 1 / 128  # in evidence, of a label that would be alike in other units
_FAR_BETTER = 3.0  # nats
_LARGEST, _TINY = 1e100, 1e-100


class Conversion(NamedTuple):
    """The user's label is shift + stretch × the model's."""

    stretch: Scalar
    shift: Scalar

    def to_model(self, y: Scalar) -> Scalar:
        return jnp.clip((y - self.shift) / self.stretch, -_LARGEST, _LARGEST)

    def to_user(self, y: Scalar) -> Scalar:
        return jnp.clip(self.shift + self.stretch * y, -1e3 * _LARGEST, 1e3 * _LARGEST)

    def loss(self, y: Scalar, usual: "Usual") -> Scalar:
        """Under a density with heavy tails, up to a constant."""
        score = jnp.minimum(jnp.abs(self.to_model(y) - usual.mean) / usual.noise, _LARGEST)
        return jnp.log(self.stretch) + 2 * jnp.log1p(score**2)


class Usual(NamedTuple):
    """What the model expects of a label, in its own units."""

    mean: Scalar
    std: Scalar
    level: Scalar  # the mean of all labels
    noise: Scalar  # the size of its errors over all rows
    reach: Scalar  # the label's spread or its largest recent error; infinite if it cannot say
    is_never_negative: Flag
    seen: Scalar  # labels

    def is_out(self, own: Scalar, in_trial: Flag | bool = False) -> Flag:
        """Whether a label in the model's units is out of range. In a trial less will do.

        If it is far only from its forecast, that is the wild one, as when a feature changes units.
        """
        distance = jnp.minimum(jnp.abs(own - self.mean), jnp.abs(own - self.level))
        return distance > jnp.where(in_trial, 1.0, _FAR) * self.reach

    def judge(self, y: Scalar, conversion: Conversion, in_trial: Flag) -> tuple[Flag, Flag]:
        """Whether the user's label is far from this, and whether it says nothing of its units."""
        own = conversion.to_model(y)
        is_tiny = _SHRUNK * jnp.abs(own) < jnp.maximum(jnp.abs(self.mean), self.std)
        # One far label widens the intervals at once, which would hide the next.
        is_sure = (jnp.abs(self.mean) > 2 * jnp.minimum(self.std, 2 * self.noise)) & jnp.isfinite(
            self.reach
        )
        is_far = self.is_out(own, in_trial) | (is_tiny & is_sure & (y != 0))
        return is_far, ~is_far & (is_tiny | (y == 0))


class Trial(NamedTuple):
    """Its moments are those of the user's labels, and then of the model's forecasts for them."""

    evidence: Scalar  # one up for each label that speaks for it, and one down for each against
    support: Scalar  # how many have spoken for it
    rows: Scalar
    means: Float[Array, "2"]
    variances: Float[Array, "2"]
    last: Scalar  # label
    step_square: Scalar  # the mean over the steps from one label to the next

    @classmethod
    def none(cls) -> "Trial":
        return cls(*(jnp.zeros(shape) for shape in ((), (), (), 2, 2, (), ())))

    def with_row(self, y: Scalar, expected: Scalar) -> "Trial":
        rate, gaps = 1 / (self.rows + 1), jnp.stack([y, expected]) - self.means
        step = jnp.where(self.rows > 0, y - self.last, 0.0)
        return self._replace(
            rows=self.rows + 1,
            means=self.means + rate * gaps,
            variances=(1 - rate) * (self.variances + rate * gaps**2),
            last=y,
            step_square=self.step_square + rate * (step**2 - self.step_square),
        )

    def has_lasted(self, seen: Scalar) -> Flag:
        """A young model has less to lose. And labels that run on from one another are no noise,
        and cannot be forecast from a memory that stands still."""
        runs_on = (self.rows >= _RUN) & (self.step_square < self.variances[0])
        is_long = self.rows >= jnp.minimum(_ADOPTED_AFTER, seen / 2)
        return (is_long | runs_on) & (self.variances[0] > 0)

    def fitted(self, usual: Usual) -> Conversion:
        """It matches the means and the spreads. Amounts keep their zero, if that nearly does so."""
        theirs, ours = self.means
        spread = jnp.maximum(jnp.sqrt(self.variances[0]), 1e-9 * jnp.abs(theirs))
        stretch = jnp.clip(spread / jnp.sqrt(self.variances[1] + usual.noise**2), _TINY, _LARGEST)
        ratio = theirs / jnp.maximum(ours, _TINY)
        keeps_zero = usual.is_never_negative & (ratio > stretch / 3) & (ratio < 3 * stretch)
        shift = jnp.where(keeps_zero, 0.0, theirs - stretch * ours)
        return Conversion(jnp.where(keeps_zero, ratio, stretch), shift)


class LabelUnits(NamedTuple):
    learned: Conversion
    served: Conversion  # the same, but during a trial
    former: Conversion
    returns: Scalar  # labels in a row that have fitted the former
    trial: Trial
    since: Scalar  # a forecast of an earlier step may have gone out by another conversion

    @classmethod
    def unchanged(cls) -> "LabelUnits":
        same = Conversion(jnp.ones(()), jnp.zeros(()))
        return cls(same, same, same, jnp.zeros(()), Trial.none(), jnp.zeros(()))

    @property
    def is_trial_served(self) -> Flag:
        return self.trial.support >= _SERVED_AFTER

    def suspected(self, when: Flag) -> "LabelUnits":
        """Where only the size of the labels' steps has changed, the next few are tried anyway."""
        evidence = jnp.where(when, _MOST_EVIDENCE + _SERVED_AFTER, self.trial.evidence)
        return self._replace(trial=self.trial._replace(evidence=evidence))

    def observe(self, y: Scalar, usual: Usual, step: Scalar) -> tuple["LabelUnits", Flag]:
        """These after the user's label `y`, and whether the model is to learn it.

        A lone far label is let through, for the caller to judge: it may be a rare claim.
        """
        y = jnp.clip(y, -_LARGEST, _LARGEST)
        is_back = self.former.loss(y, usual) + _FAR_BETTER < self.learned.loss(y, usual)
        returns = jnp.where(y == 0, self.returns, jnp.where(is_back, self.returns + 1, 0.0))
        tried, is_learned = self._replace(returns=returns)._tried(y, usual, step)
        conversions = self.former, self.former, self.learned
        back = LabelUnits(*conversions, jnp.zeros(()), Trial.none(), step + 1)
        units = chosen(returns >= _MOST_EVIDENCE, back, tried)
        return units, is_learned & ~(is_back & (y != 0))

    def _tried(self, y: Scalar, usual: Usual, step: Scalar) -> tuple["LabelUnits", Flag]:
        old = self.trial
        is_far, is_neutral = usual.judge(y, self.learned, in_trial=old.evidence > 0)
        is_neutral &= ~usual.judge(y, self.served, in_trial=jnp.array(True))[0]
        fits = self.served.loss(y, usual) < self.learned.loss(y, usual)
        supports = is_far | (self.is_trial_served & fits & (y != 0))
        is_forced = (old.evidence > _MOST_EVIDENCE) & (y != 0)
        evidence = old.evidence - jnp.where(is_neutral & ~is_forced, _NEUTRAL_COST, 1.0)
        raised = jnp.minimum(old.evidence + 1, _MOST_EVIDENCE)
        evidence = jnp.where(supports & ~is_forced, raised, evidence)

        trial = chosen(supports | is_forced | is_neutral, old.with_row(y, usual.mean), old)
        support = old.support + (supports | is_forced).astype(float)
        trial = trial._replace(evidence=evidence, support=support)
        is_served = (evidence > 0) & (support >= _SERVED_AFTER)
        served = chosen(is_served, trial.fitted(usual), self.learned)
        is_adopted = is_served & trial.has_lasted(usual.seen)
        units = LabelUnits(
            chosen(is_adopted, served, self.learned),
            served,
            chosen(is_adopted, self.learned, self.former),
            self.returns,
            chosen((evidence > 0) & ~is_adopted, trial, Trial.none()),
            jnp.where(is_served, step + 1, self.since),
        )
        # Two labels near 0 in a row are common enough, and do little harm.
        is_small = jnp.abs(self.learned.to_model(y)) < jnp.abs(usual.mean)
        return units, (evidence <= jnp.where(is_small, 2.0, 1.0)) & ~is_served
