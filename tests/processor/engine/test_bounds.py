"""No legal message takes memory without bound, and nothing is kept for a key that has gone."""

import gc
import io
import itertools
import json
import math
import re
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tomli_w

from benchmarks.soak import traffic
from processor.cli.messages import replay
from processor.codecs.schemas import Schemas
from processor.engine import Engine, Record
from processor.engine.agenda import Agenda
from processor.learning.blueprint import Blueprint
from processor.learning.jobs import Job
from processor.messages.decoder import Decoder
from processor.refusals import Reason, RefusalError
from processor.settings import parse_settings
from processor.store import entries
from processor.store.store import Store
from tests.support.engines import CLICKS, EXACT, SALES, Driver, batch, held_by, outcomes

THOUSAND_CLASSES = {"task": "multiclass", "classes": list(range(1000)), "features": 1}


def blueprint_of(stream):
    return Blueprint(parse_settings({"streams": {"s": stream}}).streams["s"])


def test_a_short_message_of_many_classes_takes_little_memory():
    blueprint = blueprint_of(THOUSAND_CLASSES | {"q": 0.01})
    kernel = blueprint.kernel(blueprint.padded(64))
    table = np.zeros((kernel.max_models, blueprint.program.state.size))
    compiled = kernel._compiled.lower(kernel.empty_call(), 0, table).compile()
    # One covariance of the outputs for each row would be 512 MB.
    assert compiled.memory_analysis().temp_size_in_bytes < 128e6


@pytest.mark.parametrize(
    ("stream", "parameters", "outputs", "columns"),
    [
        ({"task": "binary", "features": 3}, 4, 1, 3),
        (THOUSAND_CLASSES, 2000, 1000, 1),
        (THOUSAND_CLASSES | {"features": 200}, 201_000, 1000, 200),
        ({"task": "regression", "features": 5000}, 5001, 1, 5000),
        ({"task": "regression", "features": 98, "hidden": [300], "skip": False}, 30_001, 1, 98),
        (THOUSAND_CLASSES | {"time": "t", "text": "w", "series": ["a", "b"]}, 1126, 1000, 102),
    ],
)
def test_the_limit_on_rows_is_the_one_in_the_manual(stream, parameters, outputs, columns):
    manual = (Path(__file__).parents[3] / "docs/reference/messages.md").read_text()
    (formula,) = re.findall(r"^    rows ≤ (.*)", manual, re.MULTILINE)
    names = {"parameters": parameters, "outputs": outputs, "columns": columns}
    limit = math.floor(eval(formula.replace("×", "*").replace("^", "**"), names))
    parser = blueprint_of(stream).parser
    assert len(parser.events([{}] * limit)) == limit
    with pytest.raises(RefusalError, match=f"limit is {limit:,}$"):
        parser.events([{}] * (limit + 1))


def calls_in(work):
    """A measure of time that no other process disturbs."""
    calls = itertools.count()
    sys.setprofile(lambda *_: next(calls))
    try:
        work()
    finally:
        sys.setprofile(None)
    return next(calls)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("f{}", [{}] * 1000),
        ("f{}", {f"other{n}": {} for n in range(1000)}),
        ("in.f{}", {f"other{n}": 0 for n in range(1000)}),
    ],
    ids=["missing", "advice", "paths"],
)
def test_a_message_is_not_read_again_for_each_feature(name, message):
    def calls(features):
        stream = {
            "task": "binary",
            "features": [*map(name.format, range(features))],
            "missing": [0],
        }
        decoder = Decoder(parse_settings({"streams": {"s": stream}}).streams["s"], Schemas())
        record = Record("s", 0, 0, 0, None, json.dumps(message).encode())
        refusal = RefusalError(Reason.NO_FEATURES, "")
        return calls_in(lambda: decoder.explained(refusal, decoder.message(record)))

    calls(2)  # which fills the caches
    assert calls(50) < 1.5 * calls(2)


def turns(driver, records):
    """The outputs of each, with a restart wherever the engine pauses."""
    finished = False
    while not finished:
        outputs, finished = driver.engine.process_some(records)
        yield [json.loads(output.value) for output in outputs]
        driver.restart()


@pytest.mark.parametrize("topic", ["s", "labels"])
def test_events_that_find_many_early_labels_take_several_turns(topic, monkeypatch):
    def outputs():
        waits = {"early_label_timeout": 5} if topic == "s" else {"label_topic": topic}
        driver = Driver(CLICKS | waits)
        driver.send([{"id": n, "y": n % 2} for n in range(8)], topic=topic)
        events = [{"id": n, "price": n} for n in reversed(range(8))]
        return list(turns(driver, [driver.record(events), driver.record({"price": 1})]))

    (at_once,) = outputs()
    monkeypatch.setattr(Agenda, "most_endings", 2)
    apart = outputs()
    assert outcomes(at_once) == ["prediction", *["report"] * 8, "prediction"]
    assert len(apart) > 2
    assert list(itertools.chain(*apart)) == at_once


def test_many_messages_with_long_reports_take_several_turns(monkeypatch):
    monkeypatch.setattr(
        Agenda, "most_numbers_in_their_reports", 2 * blueprint_of(EXACT).program.summary.size
    )
    driver = Driver(EXACT)
    assert list(map(len, turns(driver, [driver.record(batch(1)) for _ in range(50)]))) == [33, 17]


def test_the_dead_letters_of_one_record_do_not_each_quote_all_of_it():
    driver = Driver(CLICKS, label_topic="labels", key_field="shop", early_label_timeout=0)
    labels = [{"id": n, "shop": n, "y": 1} for n in range(1000)]
    letters = driver.send(labels, topic="labels")
    assert outcomes(letters) == ["orphan_label"] * 1000
    assert [letter["truncated"] for letter in letters] == [False] + [True] * 999
    assert sum(len(letter["value_base64"]) for letter in letters) < 2e6


@pytest.mark.usefixtures("cramped")
def test_a_poll_and_its_commit_take_the_same_steps_and_room_however_many_keys_there_are():
    def cost(keys):
        driver, written = Driver(EXACT, keyed=True, idle_timeout=1000), []
        for _ in range(2):
            driver.poll([driver.record(batch(1), key=str(key)) for key in range(keys)])
            driver.commit()
        records = [driver.record(batch(1), key=str(key), time=1) for key in range(20)]

        def turn():
            driver.engine.process(records)
            driver.engine.pending_bytes()
            written.extend(driver.commit())
            assert driver.statistics.models == keys

        return calls_in(turn), len(written), held_by(driver.engine)

    (few_calls, few_written, few_held), (calls, written, held) = cost(100), cost(300)
    assert calls <= few_calls + 100
    assert written == few_written == 20 + len(["settings", "progress", "history"])
    assert held <= few_held + 10


@pytest.mark.usefixtures("cramped")
def test_a_replay_keeps_nothing_for_a_commit(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(Store, "most_staged_bytes", 0)
    held, statistics = [], Engine.statistics
    monkeypatch.setattr(Engine, "statistics", lambda e: held.append(held_by(e)) or statistics(e))
    monkeypatch.setattr("processor.producing.lines._READ_BYTES", 3000)
    stream = CLICKS | {"max_waiting": 5, "deduplicate": 5, "max_seen_ids": 5, "keyed": True}
    (config := tmp_path / "s.toml").write_text(
        tomli_w.dumps({"streams": {"s": stream | {"idle_timeout": 5}}})
    )
    lines = (
        f'{1000 * n}\t{n}\t{{"id": {n}, {rest}}}\n'
        for n in range(500)
        for rest in ('"price": 1', '"y": 1')
    )
    replay(config, "s", io.BytesIO("".join(lines).encode()))
    assert capfd.readouterr().out.count('"report"') == 500
    assert len(held) > 5
    assert max(held) < 1.2 * held[0]


@pytest.mark.parametrize("stream", [CLICKS, SALES], ids=["filter", "auto"])
def test_keys_that_have_gone_leave_nothing_behind(stream, monkeypatch):
    monkeypatch.setattr(entries, "MAX_RECORD_BYTES", 5000)  # so that models are stored in parts
    timeouts = {"idle_timeout": 5, "label_timeout": 9, "early_label_timeout": 3, "deduplicate": 5}
    driver = Driver(stream | timeouts, keyed=True, max_waiting=60, default_label=0)
    messages, clock, left = traffic(events_a_key=25), itertools.count(step=20), []
    for _ in range(2):
        for _ in range(10):
            some = [(k, v.replace(b"amount", b"price")) for k, v in itertools.islice(messages, 30)]
            driver.poll([driver.record(value, key, next(clock)) for key, value in some])
            driver.commit()
        assert driver.statistics.models > 0
        assert driver.statistics.waiting > 0
        for _ in range(30):  # A refused record moves the clock too.
            driver.send(b"", key="key", time=next(itertools.islice(clock, 50, None)))
            driver.commit()
        stored = {record.key: record.value for record in driver.state_log}
        left.append((held_by(driver.engine), sum(value is not None for value in stored.values())))
    assert driver.statistics.duplicates > 0
    assert driver.statistics.expired_models > 20
    assert left[1] == left[0]
    assert left[0][1] == 60 + len(
        ["settings", "progress", "history"]
    )  # and the resolutions of the latest ids


def test_a_poll_leaves_no_job_for_the_garbage_collector():
    driver = Driver(CLICKS, default_label=0)
    driver.send({"id": 0, "price": 1}, {"id": 0, "y": 1})
    gc.collect()
    before = sum(isinstance(each, Job) for each in gc.get_objects())
    driver.send({"id": 1, "price": 1}, {"id": 1, "y": 1})
    assert sum(isinstance(each, Job) for each in gc.get_objects()) == before


def test_a_waiting_event_in_the_cache_takes_about_what_the_cache_allows_for_it():
    driver = Driver(CLICKS)
    driver.send([{"id": f"warm {n}", "price": 1} for n in range(1000)])
    tracemalloc.start()
    driver.send([{"id": n, "price": 1} for n in range(1000)])
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held / 1000 < driver.state.events.entry_bytes + 1200
