"""Online Bayesian learning in JAX: pure functions on pytrees, with no I/O.

`Learner` tunes itself on raw data. `Filter` is the plain recursion underneath it, assembled from
`filters.models`, `filters.likelihoods`, `filters.drift` and `filters.beliefs`.

Importing this package switches JAX to float64: in float32 a covariance soon stops being positive.
"""

import jax

from filters.filter import Filter
from filters.learner import Learner, State
from filters.models import ACTIVATIONS
from filters.quantiles import Quantiles
from filters.tasks import ClassForecast, Forecast, RegressionForecast
from filters.tuning.bank import Posterior

jax.config.update("jax_enable_x64", True)

__all__ = [
    "ACTIVATIONS",
    "ClassForecast",
    "Filter",
    "Forecast",
    "Learner",
    "Posterior",
    "Quantiles",
    "RegressionForecast",
    "State",
]
