"""The names that programs may use, which every later version keeps."""

import subprocess
import sys
from importlib import import_module

import pytest

import driftline

RELEASED = {
    "filters": "ACTIVATIONS ClassForecast Filter Forecast Learner Posterior RegressionForecast "
    "State",
    "filters.beliefs": "BELIEFS AbstractBelief Dense LowRank",
    "filters.drift": "DRIFTS AbstractDrift RandomWalk Reverting",
    "filters.likelihoods": "LIKELIHOODS AbstractLikelihood Bernoulli Categorical Gaussian",
    "filters.models": "MODELS AbstractModel Custom Linear Network",
    "filters.prequential": "ClassScoreboard RegressionScoreboard Scoreboard Scores",
    "filters.tasks": "AbstractTask Classification Regression",
    "producers": "Connection DeliveryError DriftlineError Producer",
    "producers.connection": "Connection UnreachableError",
    "producers.synthetic": "STREAMS LinearStream MoonsStream SyntheticStream",
    "producers.synthetic.base": "SyntheticStream parameter",
}


@pytest.mark.parametrize("module", RELEASED)
def test_a_released_name_stays_and_is_the_one_that_driftline_has(module):
    for name in RELEASED[module].split():
        found = getattr(import_module(module), name)
        assert getattr(driftline, name, found) is found


def test_driftline_has_all_that_it_lists():
    assert [getattr(driftline, name).__name__ for name in driftline.__all__] == driftline.__all__


def test_jax_is_imported_only_once_it_is_needed():
    script = """
import sys, driftline
driftline.Producer, driftline.Connection, driftline.DriftlineError, driftline.RefusalError
assert "jax" not in sys.modules
driftline.Learner
assert "jax" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
