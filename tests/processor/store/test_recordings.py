"""What a release stored must open whole for ever, and lead to the same outputs."""

import base64
import json

from xopen import xopen

import driftline
from processor.engine import Engine, Record
from processor.settings import load_settings
from producers.transport import partition_of
from tests.support.outputs import assert_keeps, without_draws
from tests.support.recordings import (
    RECORDINGS,
    assert_same_outputs,
    every_format,
    without_idle_effects,
)


@every_format
def test_exports_say_what_they_said(folder, tmp_path):
    recording = RECORDINGS[folder]
    for name, said in recording["said"].items():
        with xopen(next(folder.glob(f"{name}.safetensors*")), "rb") as stored:
            (tmp_path / name).write_bytes(stored.read())
        models = driftline.read_models(tmp_path / name).values()
        for model, then in zip(models, said, strict=True):
            assert_keeps(model.summary(), without_idle_effects(then["summary"]))
            assert_keeps(
                *map(without_draws, (model.predict(recording["probe"]), then["predictions"]))
            )


@every_format
def test_the_engine_goes_on_as_the_release_did_and_so_does_what_it_then_stores(folder):
    settings, recording = load_settings(folder / "settings.toml"), RECORDINGS[folder]
    outputs = []
    for name, stream in settings.streams.items():
        log = [
            (at, key.encode(), base64.b64decode(value))
            for at, key, value in recording["state"][name]
        ]
        ends = [0] * stream.partitions
        before, after = recording["traffic"][name]
        for number, (time, key, message) in enumerate([*before, *after]):
            at = partition_of(key.encode(), stream.partitions)
            record = Record(
                stream.topic, at, ends[at], time, key.encode(), json.dumps(message).encode()
            )
            ends[at] += 1
            if number < len(before) - 1:  # The last is offered again, and must be passed over.
                continue
            engine = Engine(settings.only(name), {name: stream.partitions}, has_changelog=True)
            states = [engine.open(name, partition) for partition in range(stream.partitions)]
            for partition, *entry in log:
                states[partition].restore(*entry)
            for state in states:
                state.finish_restoring()
            outputs += [json.loads(output.value) for output in engine.process([record])]
            log += [(each.partition, each.key, each.value) for each in engine.changes()]
    assert_same_outputs(outputs, folder)
