"""Reasons to distrust a backtest's scores: leaks, and a log of actions that was no trial."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from processor.backtest.action_log import confounding, lack_of_overlap
from processor.backtest.labelled import Labelled
from processor.backtest.leaks import Leak, find_leaks
from processor.settings import StreamSettings

Sampler = Callable[[str, Sequence[str]], Labelled]
"""From the names of a label and of other columns to some rows of those."""


class Findings(NamedTuple):
    leaks: tuple[Leak, ...] = ()
    # Why a log of actions cannot tell what other picks would have earned.
    policy_unknown: str | None = None

    def for_features(self, features: Container[str]) -> "Findings":
        """Once it is settled which of the columns are learned from."""
        leaks = (
            leak._replace(is_left_out=any(name not in features for name in leak.columns))
            for leak in self.leaks
        )
        return self._replace(leaks=tuple(leaks))


def review(
    sample: Sampler, target: str, columns: Sequence[str], action: str | None, propensity: str | None
) -> Findings:
    """`action` and `propensity` name those columns of a log, where it has them."""
    leaks = tuple(find_leaks(sample(target, columns)))
    if action is None:
        return Findings(leaks)
    if propensity:
        return Findings(leaks, lack_of_overlap(sample(action, [propensity]), propensity))
    known = [name for name in columns if all(name not in leak.columns for leak in leaks)]
    return Findings(leaks, confounding(sample(action, known)))


def logged_fields(stream: StreamSettings, present: Container[str]) -> tuple[str | None, str | None]:
    """A choice's action and propensity, as far as they are among the `present` columns."""
    action, propensity = (
        name if stream.actions and name in present else None
        for name in (stream.action_field, stream.propensity_field)
    )
    return action, propensity
