"""For any settings and any history, the engine, a restored engine, a replica and an export agree.

Settings are drawn from the whole table of keys. Those that change what is compiled are drawn once
for a case, and the others afresh for each of its histories, since compiling takes most of the time.
"""

import json
import random
import tempfile
from collections import Counter
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

import pytest

import driftline
from filters.auto import AutoLearner
from processor.codecs.schemas import Schema, Schemas, framed
from processor.estimators import ESTIMATORS
from processor.settings import StreamSettings, parse_settings
from processor.store.exports import write_models
from processor.tasks import TASKS
from producers.errors import DriftlineError
from tests.support.engines import Driver, outcomes
from tests.support.outputs import assert_keeps, without_draws

# Each key's values, after any keys that it needs.
COMPILED = {
    "categorical": [{"region": 2}],
    "time": ["at"],
    "text": ["note"],
    "series": ["item", ["item", "size"]],
    "weight_field": ["w"],
    "quantiles": [[0.9], [0.1, 0.5]],
    "label_timeout": [40],
    "key_field": ["shop"],
    "keyed": [True],
    "hidden": [[2]],
    "activation": ["relu"],
    "skip": [False],
    "intercept": [False],
    "standardize": [False],
    "rank": [2],
    "q": [0.0, 0.01],
    "noise_variance": [2.0],
    "prior_variance": [3.0],
    "robust": [False],
    "seed": [5],
    "explore": [0.2],
    "entities": [["item", ["item", "region"]]],
}
FREE = {
    "target": ["outcome"],
    "id_field": ["order"],
    "action_field": ["offer"],
    "propensity_field": ["chance"],
    "format": ["json_schema"],
    "unset_label": ["learn"],
    "root": ["payload", "after"],
    "missing": [[-1]],
    "key_format": ["long"],
    "partitions": [2],
    "report_every": [3],
    "explain": [2],
    "max_models": [2],
    "idle_timeout": [15],
    "default_label": [0],
    "learn_after": [10, 40],
    "max_waiting": [4],
    "early_label_timeout": [20],
    "deduplicate": [30],
    "max_seen_ids": [5],
    "label_topic": ["labels"],
    "label_root": [""],
    "label_id_field": ["of"],
    "label_format": ["json"],
    "clock": ["event"],
    "label_time": ["known_at"],
    "time_unit": ["ms"],
    "timezone": ["Asia/Tokyo"],
    "holidays": ["JP"],
    "max_clock_jump": [100],
    "one_worker": [True],
    "checkpoint_every": [25],
    "checkpoints": [1],
}
CHANCES = {"label_timeout": 0.9, "quantiles": 0.8, "key_field": 0.2, "keyed": 0.3}  # else a half
GIVEN = {"task", "model", "features", "classes", "actions"}
OF_THE_WORKER = {"topic", "start"}  # They only say where it reads.
OF_PERIODS = {"period", "aggregate", "gaps", "horizon"}  # which only a long test has

QUICK = [(task, "filter", 1) for task in TASKS] + [("count", "auto", 5), ("choice", "auto", 0)]
HISTORIES, START = 4, 1_798_700_000_000
SCHEMAS = Schemas({f"{topic}-value": {1: Schema("JSON")} for topic in ("s", "labels")})


@pytest.fixture(autouse=True)
def short_explanations(monkeypatch):
    """They need only agree here, and `auto`'s would take most of the time."""
    monkeypatch.setattr(AutoLearner, "walks", staticmethod(lambda players: 2))


def drawn(stream, table, chance):
    for key, values in table.items():
        is_wanted = chance.random() < CHANCES.get(key, 0.5)
        wider = stream | {key: chance.choice(values)}
        try:
            parse_settings({"streams": {"s": wider}})
        except DriftlineError:
            continue
        stream = wider if is_wanted else stream
    return stream


def streams_of(task, model, seed):
    chance = random.Random(f"{task} {model} {seed}")
    kinds = {"multiclass": {"classes": [0, 1, 2]}, "choice": {"actions": ["left", "right"]}}
    given = {"task": task, "model": model, "features": ["price", "region"]} | kinds.get(task, {})
    compiled = drawn(given, COMPILED, chance)
    return [(drawn(compiled, FREE, chance), chance) for _ in range(HISTORIES)]


class History:
    """Events, labels that are late, early or repeated, wild values and rubbish, a second apart."""

    def __init__(self, driver, chance):
        self._driver, self._chance, self.now = driver, chance, START
        self._settings = parse_settings({"streams": {"s": driver.stream}}).stream("s")
        self._last_id = 0

    def event(self, shop):
        chance, settings = self._chance, self._settings
        at = datetime.fromtimestamp(self.now / 1000, UTC).isoformat()
        price = chance.choice([None, -1, 1e9]) if chance.random() < 0.1 else chance.gauss(3, 1)
        return {
            "price": price,
            "region": chance.randrange(4),
            "item": chance.choice(["milk", "rye"]),
            "size": chance.randrange(2),
            "note": chance.choice(["ring twice", "mind the dog"]),
            "at": self.now if settings.time_unit == "ms" else at,
            "w": chance.choice([1, 1, 3]),
            "shop": shop,
        }

    def new_event(self):
        self._last_id += 1
        self.now += 1000
        return self.event(self._last_id % 3) | {self._settings.id_field: self._last_id}

    def next_record(self):
        chance, settings = self._chance, self._settings
        kind = chance.choices(["labelled", "event", "label", "rubbish"], [8, 5, 6, 1])[0]
        top = {"binary": 2, "multiclass": 3}.get(settings.task, 20)
        label = {
            settings.target: 10**12 if top > 3 and chance.random() < 0.02 else chance.randrange(top)
        }
        if kind == "label":
            row_id = max(0, self._last_id + 1 - chance.randrange(8))
            label |= {settings.label_id_field or settings.id_field: row_id, "shop": row_id % 3}
            return self.record(label | {settings.label_time or "at": self.event(0)["at"]}, True)
        event = self.new_event()
        if kind == "labelled":
            action = chance.choice(["left", "right"])
            event |= label | {settings.action_field: action, settings.propensity_field: 0.5}
        return self.record(event | ({"price": "dear"} if kind == "rubbish" else {}))

    def record(self, message, is_label=False):
        settings, shop = self._settings, message["shop"]
        is_apart = is_label and settings.label_topic
        root = settings.root if not is_apart or settings.label_root is None else None
        value = json.dumps({root: message} if root else message).encode()
        if ((is_apart and settings.label_format) or settings.format) != "json":
            value = framed(1, value)
        key = shop.to_bytes(8) if settings.key_format == "long" else str(shop)
        topic = settings.label_topic if is_apart else "s"
        return self._driver.record(value, key, self.now, shop % self._driver.partitions, topic)


def assert_all_answer_alike(cut, replica, question, answer, path):
    key, expected = answer["key"], without_draws(answer["predictions"])
    reasons = cut.stream.get("explain", 0)
    reply = replica.answer(json.dumps(question).encode(), key, reasons, answer["timestamp"])
    assert reply.step == answer["step"]
    assert_keeps(without_draws(reply.predictions), expected, rel=1e-5)
    # An export has no clock, so for its entities a question must have its time.
    if key in cut.models() and ("time" in cut.stream or "entities" not in cut.stream):
        write_models(path, cut.engine.models("s", with_contexts=True))
        exported = driftline.load_model(path, key).predict(question, explain=0)
        assert_keeps(expected, without_draws(exported), rel=1e-5)


def play(stream, chance, path):
    """Gives the outputs, and what each id was first told."""
    folder = Path(tempfile.mkdtemp(dir=path.parent)) if chance.random() < 0.5 else None
    cut, whole = (
        Driver(stream, stream.get("partitions", 1), schemas=SCHEMAS, folder=each)
        for each in (folder, None)
    )
    history, replica, records, outputs, told = History(cut, chance), cut.replica(), [], [], {}

    def poll(some):
        records.extend(some)
        outputs.extend(answers := cut.poll(some))
        for item in (item for each in answers for item in each.get("predictions", ())):
            told.setdefault(item.get("id"), item)
        return answers

    for turn in range(12):
        poll([history.next_record() for _ in range(chance.randrange(1, 20))])
        question = history.event(chance.randrange(3))
        *_, answer = poll([history.record(question)])
        replica.take(cut.commit(whole=chance.random() < 0.2))
        replica.publish()
        if chance.random() < 0.5:
            cut.restart()
        if turn % 4 == 3:
            assert_all_answer_alike(cut, replica, question, answer, path)
        event = history.new_event()
        reply = replica.answer(json.dumps(event).encode(), str(event["shop"]), received=history.now)
        told.setdefault(reply.predictions[0]["id"], reply.predictions[0])
        poll(cut.handed(reply, history.now))
    assert outputs == whole.poll(records)
    return outputs, told


def check(task, model, seed, path):
    seen = Counter()
    for stream, chance in streams_of(task, model, seed):
        print(stream)
        outputs, told = play(stream, chance, path)
        seen.update(outcomes(outputs))
        for late in (late for each in outputs for late in each.get("late_labels") or ()):
            assert late["served"].items() <= told[late["id"]].items()
        steps = Counter()
        for report in (each for each in outputs if each["type"] == "report"):
            steps[report["key"]] += stream.get("report_every", 1)
            assert "idle_timeout" in stream or report["step"] == steps[report["key"]]
    assert seen["report"] > 15 * HISTORIES
    # Only a filter with neither guard can be asked to square 10⁹ beside numbers near 1.
    assert not seen["non_finite_result"] or stream.keys() >= {"robust", "standardize"}


def test_the_quick_cases_draw_every_key_of_a_stream():
    others = OF_THE_WORKER | OF_PERIODS
    assert {*COMPILED, *FREE, *GIVEN, *others} == StreamSettings.model_fields.keys()
    used = {key for case in QUICK for stream, _ in streams_of(*case) for key in stream}
    assert StreamSettings.model_fields.keys() - used == others


@pytest.mark.parametrize(("task", "model", "seed"), QUICK)
@pytest.mark.usefixtures("cramped")
def test_one_history_has_one_answer(task, model, seed, tmp_path):
    check(task, model, seed, tmp_path / "export")


@pytest.mark.long
@pytest.mark.parametrize(("task", "model", "seed"), [*product(TASKS, ESTIMATORS, range(1, 4))])
def test_so_it_has_under_many_more_settings(task, model, seed, tmp_path):
    check(task, model, seed, tmp_path / "export")


@pytest.mark.long
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "periods",
    [
        {"period": "1s", "label_timeout": 40},
        {"period": "5s", "aggregate": "sum"},
        {"period": "5s", "aggregate": "last", "gaps": "missing", "key_field": "shop"},
    ],
)
@pytest.mark.usefixtures("cramped")
def test_and_under_a_period(periods, seed, tmp_path):
    chance = random.Random(f"{periods} {seed}")
    given = {"task": "count", "features": ["price"], "time": "at", "series": "item", "horizon": 2}
    outputs, _ = play(drawn(given | periods, FREE, chance), chance, tmp_path / "export")
    assert {"report", "prediction", "forecast"} <= set(outcomes(outputs))
