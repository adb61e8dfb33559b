"""Record what this Driftline stores, and what it goes on to do, for later versions to match.

    python tests/processor/state/make_fixture.py HOST:PORT FOLDER

Run it once for each released format, from that release's checkout and against an empty broker.
It uses only the `driftline` command and a plain Kafka client, so it suits any release.
"""

import base64
import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import tomli_w
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

FIELDS = {"features": ["price", "size", "region"], "categorical": {"region": 2}}
LATE = {"label_timeout": 3600, "partitions": 1}
STREAMS = {
    "linear": {"task": "regression", "target": "sold", "default_label": 0},
    "exact": {"task": "regression", "q": 0.0, "noise_variance": 1.0, "robust": False},
    "network": {"task": "multiclass", "classes": ["a", "b", "c"], "hidden": [2], "seed": 3},
    "low_rank": {"task": "regression", "hidden": [3], "rank": 2},
    "keyed": {"task": "binary", "keyed": True, "partitions": 2, "idle_timeout": 86_400},
}
SETTINGS = {
    "name": "fixture",
    "streams": {
        name: FIELDS | LATE | keys | {"topic": f"fixture-{name}"} for name, keys in STREAMS.items()
    },
}
START = 1_798_200_000_000
PROBE = {"price": 2.5, "size": 10, "region": "south"}


def traffic(stream):
    """Before and after the state is taken: the time, key and value of each message."""
    chance, target = random.Random(0), stream.get("target", "y")
    labels = stream.get("classes") or ([0, 1] if stream["task"] == "binary" else range(20))

    def event(**more):
        region = chance.choice(["north", "south", "1.0", "east"])
        return {"price": chance.gauss(3, 1), "size": chance.choice([5, 9, None])} | {
            "region": region,
            **more,
        }

    def label(**more):
        return {target: chance.choice(labels), **more}

    before, after = [], []
    for key in ("a", "b", "d") if stream.get("keyed") else ("a",):
        before += [(START, key, event() | label()) for _ in range(25)]
        before += [(START, key, event(id=name)) for name in ("done", "waits", "times out")]
        before += [(START, key, label(id="done"))]
        next_ones = [label(id="waits"), label(id="done"), event() | label(), event()]
        after += [(START + 1000, key, message) for message in next_ones]
    after += [(START + 7_200_000, "a", label(id="times out"))]
    return before, after


def main(servers, folder):
    (config := folder / "settings.toml").write_text(tomli_w.dumps(SETTINGS))

    def driftline(*words):
        command = [sys.executable, "-m", "processor", *map(str, words)]
        subprocess.run([*command, "--bootstrap-servers", servers], check=True)

    def send(phase):
        with KafkaProducer(bootstrap_servers=servers) as producer:
            for stream in SETTINGS["streams"].values():
                for time, key, message in traffic(stream)[phase]:
                    value = json.dumps(message).encode()
                    producer.send(stream["topic"], value, key.encode(), timestamp_ms=time)
        driftline("run", config, "--until-idle")

    def read(topic):
        options = {"isolation_level": "read_committed", "consumer_timeout_ms": 2000}
        with KafkaConsumer(bootstrap_servers=servers, **options) as consumer:
            consumer.assign(
                [TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)]
            )
            consumer.seek_to_beginning()
            return list(consumer)

    def outputs():
        kinds = ("metrics", "predictions", "dead-letters")
        return [json.loads(each.value) for kind in kinds for each in read(f"fixture.{kind}")]

    driftline("run", config, "--until-idle")
    send(0)
    state = {}
    for name in STREAMS:
        driftline("models", "export", config, name, folder / f"{name}.safetensors")
        compacted = {(r.partition, r.key.decode()): r.value for r in read(f"fixture.{name}.state")}
        state[name] = [
            [*place, base64.b64encode(v).decode()] for place, v in compacted.items() if v
        ]
    earlier = outputs()
    send(1)

    from processor import read_models

    said = {
        name: [
            {"summary": model.summary(), "predictions": model.predict(PROBE)}
            for model in read_models(folder / f"{name}.safetensors").values()
        ]
        for name in STREAMS
    }
    fixture = {
        "traffic": {name: traffic(stream) for name, stream in SETTINGS["streams"].items()},
        "state": state,
        "probe": PROBE,
        "said": said,
        "outputs_after": [output for output in outputs() if output not in earlier],
    }
    (folder / "recording.json.gz").write_bytes(gzip.compress(json.dumps(fixture).encode(), mtime=0))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
