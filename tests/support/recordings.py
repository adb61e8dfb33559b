"""Applications as the releases left them.

Each `format_N/application` was recorded by `make_fixture.py` with that format's own code, on a real
broker: a linear model, an exact one, a network, a low-rank network and keyed models, all with
events that wait for their labels. They are never made again.
"""

import gzip
import json
from pathlib import Path

import pytest

from tests.support.outputs import assert_keeps

FOLDERS = sorted(Path(__file__).parents[1].glob("processor/state/format_*/application"))
RECORDINGS = {
    f: json.loads(gzip.decompress((f / "recording.json.gz").read_bytes())) for f in FOLDERS
}

assert FOLDERS
every_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.parent.name)


def assert_same_outputs(outputs, folder):
    def place(output):
        return output["stream"], *output["source"].values(), output["type"]

    recorded = sorted(RECORDINGS[folder]["outputs_after"], key=place)
    assert len(outputs) == len(recorded) > 30
    assert_keeps(sorted(outputs, key=place), recorded)
