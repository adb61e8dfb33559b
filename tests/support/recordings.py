"""Applications as the releases left them.

Each `format_N/application` was recorded by `make_fixture.py` with that format's own code, on a real
broker: a linear model, an exact one, a network, a low-rank network and keyed models, all with
events that wait for their labels. From format 2 on there are also `auto` models with journals,
quantiles, weights, a choice, held and early labels, seen ids and checkpoints. They are never made
again.
"""

import gzip
import json
import math
import re
from pathlib import Path

import pytest

from tests.support.outputs import assert_keeps, leaves

FOLDERS = sorted(Path(__file__).parents[1].glob("processor/store/format_*/application"))
RECORDINGS = {
    f: json.loads(gzip.decompress((f / "recording.json.gz").read_bytes())) for f in FOLDERS
}

_LASTING_SCORES = "/metrics/recent", "/metrics/total", "/baseline"
_RELEARNED = re.compile("posterior/(effects|members|parameters)|std|lower|upper|quantiles")

assert FOLDERS
every_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.parent.name)


def assert_same_outputs(outputs, folder):
    def place(output):
        return output["stream"], *output["source"].values(), output["type"]

    recorded = sorted(RECORDINGS[folder]["outputs_after"], key=place)
    assert len(outputs) == len(recorded) > 30
    expected = [learning_on(output, folder) for output in unmoved_by_gaps(recorded, folder)]
    assert_keeps(sorted(outputs, key=place), expected)


def without_idle_effects(summary):
    """Format 2's release listed effects of size 0, such as the time of day among daily rows."""
    effects = summary["posterior"].get("effects")
    kept = {"effects": [effect for effect in effects if effect["size"]]} if effects else {}
    return summary | {"posterior": summary["posterior"] | kept}


def learning_on(output, folder):
    """`auto` forecasts exactly as it did until its next label, and then learns a little otherwise.

    Its means and scores stay near the recorded ones. Its workings and intervals need not.
    """
    stored = RECORDINGS[folder]["said"][output["stream"]][0]["summary"]
    if not stored["posterior"].get("effects") or output.get("step", 0) <= stored["step"]:
        return output
    return {
        path: pytest.approx(value, rel=0.01, abs=0.02) if type(value) is float else value
        for path, value in output.items()
        if not _RELEARNED.search(path)
    }


def unmoved_by_gaps(outputs, folder):
    """The recorded outputs, less the numbers that a missing feature now rightly changes.

    Format 1's release took such a row as exact, and now it is forecast wider and teaches less.
    Models that meet none are compared in full. Of the others, so is all but what they learn, and
    their first report's scores, which are those of a stored forecast.

    The stream "linear" has a default label, so its other labels now wait to be scored.
    """
    meets_gaps = {
        (name, key)
        for name, (before, after) in RECORDINGS[folder]["traffic"].items()
        for _, key, message in [*(sent for sent in before if sent[2].get("id") == "waits"), *after]
        if folder.parent.name == "format_1" and None in message.values()
    }
    first_reports = {}
    for output in sorted(outputs, key=lambda output: output.get("step", math.inf)):
        first_reports.setdefault((output["stream"], output["key"]), output)
    for output in outputs:
        moved = set()
        if (output["stream"], output["key"] or "a") in meets_gaps:
            is_first = output is first_reports[output["stream"], output["key"]]
            moved = {"posterior"} if is_first else {"posterior", "metrics", "predictions"}
        is_rescored = output["stream"] == "linear"
        yield {
            path[1:]: value
            for path, value in leaves(output).items()
            if not (type(value) is float and path.split("/")[1] in moved)
            and not (is_rescored and path.startswith(_LASTING_SCORES))
        }
