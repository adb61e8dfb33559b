"""What format 1 stored must open whole for ever. The files in format_1/ are never made again.

For each stream they hold its state records (`.records`: a line of base64 key and value each), an
export of the same models, and what those models said when they were stored.
"""

import base64
import json
from pathlib import Path

import pytest

import processor
from processor.engine import Output
from tests.support.engines import Driver
from tests.support.outputs import assert_keeps

FOLDER = Path(__file__).parent / "format_1"
STORED = json.loads((FOLDER / "expected.json").read_text())


def restored(name):
    driver = Driver(STORED[name]["settings"])
    for line in (FOLDER / f"{name}.records").read_text().splitlines():
        driver.state_log.append(Output("state", 0, *map(base64.b64decode, line.split())))
    driver.restart()
    return driver


@pytest.mark.parametrize("name", STORED)
def test_snapshots_and_exports_say_what_they_said_when_stored(name):
    stored = STORED[name]
    for models in (restored(name).models(), processor.read_models(FOLDER / f"{name}.safetensors")):
        said = [
            {"summary": models[key].summary(), "predictions": models[key].predict(stored["event"])}
            for key in sorted(models, key=str)
        ]
        assert_keeps(said, stored["models"])


def test_offsets_waiting_events_and_their_traces_are_restored():
    driver, stored = restored("clicks"), STORED["clicks"]
    labels = [{"id": event_id, "y": 1} for event_id in ("waits", "labelled")]
    records = [driver.record(label, key="a") for label in labels]
    assert driver.poll(records) == []  # their offsets were passed before the snapshot
    report, letter = driver.poll([r._replace(offset=stored["offset"] + r.offset) for r in records])
    assert report["metrics"]["batch"]["nll"] == pytest.approx(stored["served_nll"], rel=1e-9)
    assert letter["reason"] == "duplicate_label"
