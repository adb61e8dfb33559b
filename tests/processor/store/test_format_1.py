"""What format 1 stored must open whole for ever. The files in format_1/ are never made again.

For each stream they hold its state records (`.records`: a line of base64 key and value each), an
export of the same models, and what those models said when they were stored.
"""

import base64
import json
import zlib
from pathlib import Path

import pytest

import driftline
from processor.engine import Output
from processor.settings import parse_settings
from processor.store import format_1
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
    for models in (restored(name).models(), driftline.read_models(FOLDER / f"{name}.safetensors")):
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


def test_a_stored_models_later_categories_keep_their_shared_columns():
    stream = {"task": "regression", "features": ["size"], "categorical": {"size": 40}}
    (feature,) = parse_settings({"streams": {"s": stream}}).stream("s").parts().features.values()
    known = [[f"known {number}" for number in range(40)]]
    old = feature.load_memory(format_1.model_facts({"categories": known})["memory"]["category"])
    old = feature.load_memory(feature.dump_memory(old))
    new = feature.remember(feature.empty_memory, zip(known[0]))
    texts = [f"{number}.0" for number in range(20)]

    def columns(memory, texts):
        return feature.encode(list(zip(texts)), [memory] * len(texts)).ravel().tolist()

    assert columns(old, texts) == [40 + zlib.crc32(text.encode()) % 10 for text in texts]
    assert columns(new, texts) == columns(new, [str(number) for number in range(20)])
