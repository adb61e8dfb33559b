"""Running scores of forecasts that were made before their labels were seen."""

from filters.prequential.classification import ClassScoreboard
from filters.prequential.regression import RegressionScoreboard
from filters.prequential.scoreboard import HALF_LIFE, WINDOWS, Scoreboard, Scores, Tally

__all__ = [
    "HALF_LIFE",
    "WINDOWS",
    "ClassScoreboard",
    "RegressionScoreboard",
    "Scoreboard",
    "Scores",
    "Tally",
]
