"""`auto` is to lose no more than 2% to the linear filter, whatever the stream."""

import numpy as np
import pytest

from benchmarks.unseen import long_runs
from tests.support.engines import Driver


def log_loss(table, labels, delay, model):
    sent = []
    for n, row in enumerate(table.to_dict("records")):
        sent.append(row | {"id": n})
        sent += [{"id": n - delay, "y": labels[n - delay]}] * (n >= delay)
    driver = Driver({"task": "binary", "features": [*table], "label_timeout": 60}, model=model)
    items = [item for output in driver.send(*sent) for item in output.get("predictions", ())]
    chances = [item["probabilities"][str(labels[item["id"]])] for item in items]
    return -np.log(chances[len(chances) // 10 :]).mean()


@pytest.mark.long
def test_many_numbers_whose_labels_come_late_and_in_long_runs():
    _, table, recipe = long_runs(np.random.default_rng(5))
    stream = table.drop(columns="y"), table["y"].tolist(), recipe["delay"]
    assert log_loss(*stream, "auto") < 1.02 * log_loss(*stream, "filter")
