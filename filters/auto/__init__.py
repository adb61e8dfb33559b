"""`model = "auto"`: sparse effects, dense filters and a blend, all of them Gaussian beliefs.

Read `learner` for the interface and `model` for the way of one row. docs/auto.md has the method.
"""

from filters.auto.forecasts import AutoClassForecast, AutoForecast, AutoRegressionForecast
from filters.auto.learner import AutoLearner, AutoSummary
from filters.auto.rows import TOKENS, hashed, tokens
from filters.auto.state import AutoState
from filters.auto.tuning import SMALL, Tuning

__all__ = [
    "SMALL",
    "TOKENS",
    "AutoClassForecast",
    "AutoForecast",
    "AutoLearner",
    "AutoRegressionForecast",
    "AutoState",
    "AutoSummary",
    "Tuning",
    "hashed",
    "tokens",
]
