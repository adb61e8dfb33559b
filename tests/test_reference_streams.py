"""The main job from end to end: `produce`, real Kafka, `run`, and the metrics topic."""

import numpy as np
import orjson
import pytest

from benchmarks.reference.experiments import moons_curves
from processor.topics.reader import TopicReader
from producers.connection import Connection
from producers.synthetic import LinearStream
from tests.support.commands import run_driftline

SETTINGS = """
name = "{name}"

[streams.linear]
topic = "{name}-linear"
task = "regression"
features = 4
q = 0.0
noise_variance = 1.0
prior_variance = 2.0
intercept = false
standardize = false
robust = false
"""


def test_the_linear_posterior_is_the_closed_form(bootstrap_servers, unique_name, tmp_path):
    config, broker = tmp_path / "settings.toml", ["--bootstrap-servers", bootstrap_servers]
    config.write_text(SETTINGS.format(name=unique_name))
    topic = f"{unique_name}-linear"
    run_driftline("produce", "linear", "--steps", 50, "--seed", 3, "--topic", topic, *broker)
    run_driftline("run", config, "--until-idle", *broker)
    connection = Connection(bootstrap_servers=bootstrap_servers)
    with TopicReader(connection, [f"{unique_name}.metrics"]) as reader:
        reports = [orjson.loads(record.value) for record in reader.read_to_end()]

    batches = list(LinearStream(steps=50, seed=3))
    features, labels = (np.concatenate([batch[part] for batch in batches]) for part in "Xy")
    covariance = np.linalg.inv(np.eye(4) / 2.0 + features.T @ features)
    posterior = reports[-1]["posterior"]
    assert [report["step"] for report in reports] == list(range(1, 51))
    assert posterior["mean"] == pytest.approx(covariance @ features.T @ labels, abs=1e-9)
    assert posterior["std"] == pytest.approx(np.sqrt(np.diag(covariance)), abs=1e-9)


def test_the_moons_beat_the_published_scores(bootstrap_servers):
    [curves] = moons_curves(bootstrap_servers, "tanh", [0.1], seeds=1, steps=250).values()
    assert curves.nll.shape == (1, 250)
    assert curves.nll.mean() <= 6.0
    assert curves.accuracy.mean() >= 0.97
