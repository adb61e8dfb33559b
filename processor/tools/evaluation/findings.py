"""What a look at some rows says against their scores, whether they are a table's or a topic's."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from processor.tools.evaluation.labelled import Labelled
from processor.tools.evaluation.leaks import Leak, find_leaks
from processor.tools.evaluation.trial import confounder

Sampler = Callable[[str, Sequence[str]], Labelled]
"""From the names of a label and of other columns to some rows of those."""


class Findings(NamedTuple):
    leaks: tuple[Leak, ...] = ()
    # In a log with no propensities, a feature that the actions went by.
    confounder: str | None = None

    def for_features(self, features: Container[str]) -> "Findings":
        """Once it is settled which of the columns are learned from."""
        leaks = (
            leak._replace(is_left_out=any(name not in features for name in leak.columns))
            for leak in self.leaks
        )
        return self._replace(leaks=tuple(leaks))


def review(
    sample: Sampler, target: str, columns: Sequence[str], trial_action: str | None
) -> Findings:
    """`trial_action` names the actions of a log that is taken for a trial."""
    leaks = tuple(find_leaks(sample(target, columns)))
    known = [name for name in columns if all(name not in leak.columns for leak in leaks)]
    return Findings(leaks, confounder(sample(trial_action, known)) if trial_action else None)
