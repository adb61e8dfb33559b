"""A shop whose visitors answer to the offers that they are shown."""

import math
from typing import Any, final

import numpy as np

from producers.errors import DriftlineError

# The log-odds of a sale: on a desktop, what a phone adds, and what doubling the basket does.
_TASTES = {
    "no_offer": (-1.8, 0.0, 0.9),
    "discount": (-2.0, 1.4, 0.0),
    "free_shipping": (-0.9, -1.2, -0.7),
}
OFFERS = tuple(_TASTES)
_USUAL_BASKET = 40.0


@final
class Shop:
    """After each `season` of so many visitors, every offer takes over the appeal of the next."""

    def __init__(self, season: int = 0, seed: int = 0) -> None:
        self._season, self._random = season or math.inf, np.random.default_rng(seed)

    def visitor(self, number: int) -> dict[str, Any]:
        device = "phone" if self._random.random() < 0.5 else "desktop"
        basket = round(_USUAL_BASKET * 2 ** self._random.uniform(-1.5, 1.5), 2)
        return {"number": number, "device": device, "basket": basket}

    def chances(self, visitor: dict[str, Any]) -> dict[str, float]:
        """Of a sale, with each offer."""
        traits = 1, visitor["device"] == "phone", math.log2(visitor["basket"] / _USUAL_BASKET)
        logits = np.roll([*_TASTES.values()], -int(visitor["number"] // self._season), 0) @ traits
        return dict(zip(OFFERS, (1 / (1 + np.exp(-logits))).tolist(), strict=True))

    def buys(self, visitor: dict[str, Any], offer: Any) -> bool:
        if offer not in OFFERS:
            raise DriftlineError(f"the stream must choose among {list(OFFERS)}, and gave {offer!r}")
        return self._random.random() < self.chances(visitor)[offer]
