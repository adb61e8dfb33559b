"""The scores of some late labels on the predictions that their events were served."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, final

from processor.messages.schemas import LateLabel
from producers.values import spelling

_LEAST_PROBABILITY = 1e-15
_BINS_A_LOGIT = 16  # by which the AUC is within about 0.002


@final
class LabelScores:
    def __init__(self, classes: Sequence[str]) -> None:
        self._positive = classes[1] if len(classes) == 2 else None
        self._sums, self._bins = Counter[str](), Counter[tuple[int, bool]]()
        self.count = 0

    def add(self, label: LateLabel) -> None:
        """One whose prediction was kept."""
        self.count += 1
        self._sums.update(self._terms(label.label, label.served))

    def means(self) -> dict[str, float | None]:
        means: dict[str, float | None] = {n: total / self.count for n, total in self._sums.items()}
        return means | {"auc": self._auc()} if self._bins else means

    def _terms(self, label: Any, served: Any) -> dict[str, Any]:
        if hasattr(served, "action"):
            return {"forecast": served.expected[spelling(served.action)], "label": label}
        if hasattr(served, "mean"):
            errors = {
                "mae": abs(served.mean - label),
                "coverage": served.lower <= label <= served.upper,
            }
            return {"forecast": served.mean, "label": label, **errors}
        chances = {name: max(p, _LEAST_PROBABILITY) for name, p in served.probabilities.items()}
        loss = {"nll": -math.log(chances[spelling(label)])}
        if self._positive is None:
            return loss | {"accuracy": served.label == label}
        chance, is_positive = chances.pop(self._positive), spelling(label) == self._positive
        logit = math.log(chance / sum(chances.values()))
        self._bins[round(_BINS_A_LOGIT * logit), is_positive] += 1
        return {"forecast": chance, "label": is_positive, **loss}

    def _auc(self) -> float | None:
        negatives = positives = 0
        pairs_in_order = 0.0
        for place in sorted({place for place, _ in self._bins}):
            here, positives_here = self._bins[place, False], self._bins[place, True]
            pairs_in_order += positives_here * (negatives + here / 2)
            negatives, positives = negatives + here, positives + positives_here
        return pairs_in_order / (negatives * positives) if negatives and positives else None
