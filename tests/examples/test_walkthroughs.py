import csv
import json
import shutil

import pytest

from tests.support.brokers import skip_unless_ci
from tests.support.walkthrough import follow, predictions


def test_every_example_producer_gets_its_reports(tmp_path, bootstrap_servers, unique_name):
    absent = None if shutil.which("kcat") else "kcat"
    page = "examples/README.md"
    *_, output = follow(page, tmp_path, bootstrap_servers, unique_name, "sensors", without=absent)
    for sensor, rows in {"pump": 200, "fan": 200, "heater": 100}.items():
        assert f'"{sensor}" after {rows} rows' in output
    (answer,) = predictions(output)
    assert answer["id"] == "reading-1"
    assert answer["lower"] < 0.5 * 20 + 40 * 0.5 < answer["upper"] < answer["lower"] + 6
    if absent:
        skip_unless_ci("all but the kcat line was checked: kcat is not installed")
    assert '"boiler" after 1 rows' in output
    assert output.count(" after ") == 20 + 20 + 100 + 1


def test_a_topic_gets_the_scores_of_its_table_and_goes_live(
    tmp_path, bootstrap_servers, unique_name
):
    if not shutil.which("kcat"):
        skip_unless_ci("kcat is not installed")
    place = tmp_path, bootstrap_servers, unique_name, "deliveries"
    (table,) = follow("README.md", *place)
    _, topic, live = follow("docs/guides/topics.md", *place)
    assert "below that of the best naive forecast" in table
    assert table in topic
    (answer,) = json.loads(live)["predictions"]
    assert answer["id"] == "order-17"
    assert 5 < answer["lower"] < answer["mean"] < answer["upper"] < 45


@pytest.mark.long
def test_the_tutorial_goes_from_a_table_to_late_labels(tmp_path, bootstrap_servers, unique_name):
    outputs = follow(
        "docs/guides/tutorial.md", tmp_path, bootstrap_servers, unique_name, "deliveries"
    )
    assert "below that of the best naive forecast" in outputs[1]

    with (tmp_path / "arrivals.csv").open() as file:
        minutes = {row["id"]: float(row["minutes"]) for row in csv.DictReader(file)}
    served = predictions("".join(outputs))
    errors = [abs(row["mean"] - minutes.pop(row["id"])) for row in served]
    assert not minutes
    assert sum(errors) / len(errors) < 3, "only a warm start predicts this well"

    assert outputs[-1].count(" after ") == 20
    assert "after 3020 rows" in outputs[-1]
