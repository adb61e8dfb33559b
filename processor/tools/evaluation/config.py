"""The settings file that takes an evaluated model live."""

import re
from pathlib import Path

import tomli_w

from processor.tools.evaluation.run import Evaluation

_LABEL_TIMEOUT = 86_400


def settings_text(evaluation: Evaluation) -> str:
    keys = evaluation.problem.stream_keys()
    if evaluation.hidden:
        keys["hidden"] = list(evaluation.hidden)
    if evaluation.delay:
        # A delay in rows says nothing of seconds, so this is a start for the user to edit.
        keys["label_timeout"] = _LABEL_TIMEOUT
        if "id" in (*keys["features"], keys["target"]):
            keys["id_field"] = "event_id"
    return tomli_w.dumps({"streams": {stream_name(evaluation.problem.table.path): keys}})


def stream_name(table: Path) -> str:
    """The file's name, as far as a Kafka topic can have it."""
    return re.sub(r"[^a-z0-9_]+", "-", table.name.split(".")[0].lower())[:60].strip("-") or "table"
