"""A proto3 topic with a plain target, against the real broker."""

import json

import pytest
from typer.testing import CliRunner

from processor.admin.check import check
from processor.cli import app as commands
from producers import DriftlineError
from tests.support import protos
from tests.support.registry import LocalRegistry

CAUSE = "cannot be told from its absence"


def test_every_command_says_so_and_nothing_is_learned_or_lost(app):
    fields = {"x0": "double", "x1": "double", "y": "double"}
    event = protos.compiled("Event", protos.file(protos.message("Event", **fields)))
    with LocalRegistry() as registry:
        stream, top = {"format": "protobuf", "keyed": False}, {"schema_registry.url": registry.url}
        app.configure(stream, **top)
        app.prepare()
        write = registry.protobuf(app.topic, event)
        with app.producer() as producer:
            for n in range(6):
                producer.send(app.topic, write(event(x0=n, x1=1, y=n % 2)))

        findings = [finding for _, section in check(app.settings) for finding in section]
        assert [level for level, text in findings if CAUSE in text] == ["fault"]
        options = ["--topic", app.topic, "--target", "y", "--format", "protobuf"]
        options += ["--bootstrap-servers", app.settings.kafka.bootstrap_servers]
        options += ["--schema-registry", registry.url]
        with pytest.raises(DriftlineError, match=CAUSE):
            CliRunner().invoke(commands, ["evaluate", *options], catch_exceptions=False)

        app.catch_up()
        letters = [json.loads(r.value) for r in app.records(app.settings.dead_letters_topic)]
        assert [CAUSE in letter["detail"] for letter in letters] == [True] * 6
        assert app.reports() == []

        app.configure(stream | {"unset_label": "learn"}, **top)
        app.command("dead-letters redrive", "--yes")
        app.catch_up()
        assert app.reports()[-1]["rows_seen"] == 6
