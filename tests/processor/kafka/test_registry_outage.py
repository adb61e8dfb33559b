"""A worker and its schema registry."""

import json
import time

from tests.support.commands import wait_until
from tests.support.registry import LocalRegistry

ROW = {
    "type": "record",
    "name": "Row",
    "fields": [{"name": name, "type": "double"} for name in ("x0", "x1", "y")],
}


def test_a_registry_that_is_down_holds_the_worker_back_and_makes_no_dead_letters(app):
    with LocalRegistry() as registry:
        app.configure({"format": "avro"}, **{"schema_registry.url": registry.url})
        app.prepare()
        value = registry.avro(app.topic, ROW)({"x0": 1, "x1": 2, "y": 3})
        registry.stop()
        with app.producer() as producer:
            for each in (value, b"\0\0\0\0\x63" + value[5:], value):
                producer.send(app.topic, each, b"a")
        for _ in range(2):  # Stopping meanwhile passes over nothing.
            with app.running() as worker:
                wait_until(lambda w=worker: w.status.summary == "waiting for the schema registry")
                time.sleep(0.3)
                assert not worker.status.is_ready
        assert app.reports() == app.records(app.settings.dead_letters_topic) == []
        with app.running() as worker:
            wait_until(lambda: worker.status.summary == "waiting for the schema registry")
            registry.start()
            wait_until(lambda: len(app.reports()) == 2 and worker.status.is_ready)
    (letter,) = app.records(app.settings.dead_letters_topic)
    assert json.loads(letter.value)["source"]["offset"] == 1


def test_a_forwarded_record_keeps_its_schema_and_its_key(app):
    with LocalRegistry() as registry:
        keys = {"format": "avro", "key_format": "long"}
        app.configure(keys, **{"schema_registry.url": registry.url})
        app.prepare()
        with app.running() as one, app.running() as other, app.producer() as producer:
            wait_until(lambda: len(one.status.lag) == len(other.status.lag) == 2)
            for partition in range(2):
                headers = []
                value = registry.avro(app.topic, ROW, headers=headers)({"x0": 1, "x1": 2, "y": 3})
                producer.send(app.topic, value, (200).to_bytes(8, "big"), headers, partition)
            wait_until(lambda: len(app.reports()) == 2)
    assert [(report["key"], report["step"]) for report in app.reports()] == [("200", 1), ("200", 2)]
    assert sum(app.ends(app.settings.repartition_topic("s")).values()) > 0
