"""Record what this Driftline stores, and what it goes on to do, for later versions to match.

    python tests/processor/store/make_fixture.py HOST:PORT FOLDER

Run it once for each released format, from that release's checkout and against an empty broker.
It uses only the `driftline` command and a plain Kafka client, so it suits any release.

The traffic has three parts. The exports are made after the first. The state is copied after the
second, from under a running worker, so that it has journals. That worker then answers the third.
"""

import base64
import gzip
import json
import random
import subprocess
import sys
import time
from pathlib import Path

import tomli_w
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

FIELDS = {"features": ["price", "size", "region"], "categorical": {"region": 2}}
LATE = {"label_timeout": 3600, "partitions": 1}
BUSY = {"learn_after": 60, "early_label_timeout": 600, "deduplicate": 900, "checkpoint_every": 600}
DEMAND = {"features": ["price"], "categorical": {}, "time": "day", "series": "region"}
STREAMS = {
    "linear": {"task": "regression", "target": "sold", "default_label": 0},
    "exact": {"task": "regression", "q": 0.0, "noise_variance": 1.0, "robust": False} | BUSY,
    "network": {"task": "multiclass", "classes": ["a", "b", "c"], "hidden": [2], "seed": 3},
    "low_rank": {"task": "regression", "hidden": [3], "rank": 2},
    "keyed": {"task": "binary", "keyed": True, "partitions": 2, "idle_timeout": 86_400},
    "counts": {"task": "count", "quantiles": [0.5, 0.9], "weight_field": "w"},
    "offers": {"task": "choice", "actions": ["left", "right"], "features": ["price", "region"]},
    "demand": {"task": "count", "quantiles": [0.9]} | DEMAND | BUSY,
    "words": {"task": "binary", "features": ["price", "region"], "text": ["note"]},
}
SETTINGS = {
    "name": "fixture",
    "streams": {
        name: FIELDS | LATE | keys | {"topic": f"fixture-{name}"} for name, keys in STREAMS.items()
    },
}
START = 1_798_700_400_000
PROBE = {"price": 2.5, "size": 10, "region": "south", "day": "2026-02-01", "note": "ring the bell"}


def traffic(stream):
    """For each part, the time, key and value of each message."""
    chance, target = random.Random(0), stream.get("target", "y")
    labels = stream.get("classes") or ([0, 1] if stream["task"] == "binary" else range(20))

    def event(**more):
        return {
            "price": chance.gauss(3, 1),
            "size": chance.choice([5, 9, None]),
            "region": chance.choice(["north", "south", "1.0", "east"]),
            "day": f"2026-01-{chance.randrange(1, 29):02}",
            "note": chance.choice(["leave at the door", "ring twice", "mind the dog"]),
            "w": chance.choice([1, 1, 2]),
            **more,
        }

    def label(**more):
        return {target: chance.choice(labels), **more}

    def labelled():
        return event(action=chance.choice(["left", "right"])) | label()

    first, second, third = [], [], []
    for key in ("a", "b", "d") if stream.get("keyed") else ("a",):
        first += [(START - 700_000, key, labelled()) for _ in range(25)]
        second += [(START - 100_000, key, event(id=name)) for name in ("done", "times out")]
        second += [(START - 100_000, key, labelled()), (START, key, label(id="done"))]
        second += [(START, key, event(id=name)) for name in ("waits", "held")]
        second += [(START, key, label(id=name)) for name in ("held", "early")]
        next_ones = [label(id="waits"), label(id="done"), event(id="early"), labelled(), event()]
        third += [(START + 1000, key, message) for message in next_ones]
    # Several, so that no clock can take the silence for one wrong timestamp.
    third += [(START + 7_200_000 + 1000 * n, "a", event()) for n in range(30)]
    third += [(START + 7_230_000, "a", label(id="times out"))]
    return first, sorted(second, key=lambda sent: sent[0]), third


def main(servers, folder):
    (config := folder / "settings.toml").write_text(tomli_w.dumps(SETTINGS))

    def command(*words):
        return [sys.executable, "-m", "processor", *map(str, words), "--bootstrap-servers", servers]

    def send(part):
        with KafkaProducer(bootstrap_servers=servers) as producer:
            for stream in SETTINGS["streams"].values():
                for stamp, key, message in traffic(stream)[part]:
                    value = json.dumps(message).encode()
                    producer.send(stream["topic"], value, key.encode(), timestamp_ms=stamp)

    def partitions(consumer, *topics):
        return [TopicPartition(t, n) for t in topics for n in consumer.partitions_for_topic(t)]

    def await_the_worker():
        with KafkaConsumer(bootstrap_servers=servers, group_id="fixture") as consumer:
            topics = (stream["topic"] for stream in SETTINGS["streams"].values())
            for place, end in consumer.end_offsets(partitions(consumer, *topics)).items():
                while (consumer.committed(place) or 0) < end:
                    time.sleep(0.5)
        time.sleep(20)  # for the labels that get a retry

    def read(topic):
        options = {"isolation_level": "read_committed", "consumer_timeout_ms": 3000}
        with KafkaConsumer(bootstrap_servers=servers, **options) as consumer:
            consumer.assign(partitions(consumer, topic))
            consumer.seek_to_beginning()
            return list(consumer)

    def outputs():
        kinds = ("metrics", "predictions", "dead-letters")
        return [json.loads(each.value) for kind in kinds for each in read(f"fixture.{kind}")]

    from driftline import read_models

    subprocess.run(command("run", config, "--until-idle"), check=True)
    send(0)
    subprocess.run(command("run", config, "--until-idle"), check=True)
    said, state = {}, {}
    for name in STREAMS:
        export = folder / f"{name}.safetensors"
        subprocess.run(command("models", "export", config, name, export), check=True)
        models = read_models(export).values()
        said[name] = [{"summary": m.summary(), "predictions": m.predict(PROBE)} for m in models]
        Path(f"{export}.gz").write_bytes(gzip.compress(export.read_bytes(), mtime=0))
        export.unlink()

    with subprocess.Popen(command("run", config)) as worker:
        try:
            send(1)
            await_the_worker()
            for name in STREAMS:
                log = read(f"fixture.{name}.state")
                compacted = {(r.partition, r.key.decode()): (r.offset, r.value) for r in log}
                in_order = sorted(compacted.items(), key=lambda item: item[1][0])
                state[name] = [[*at, base64.b64encode(v).decode()] for at, (_, v) in in_order if v]
            earlier = outputs()
            send(2)
            await_the_worker()
        finally:
            worker.terminate()

    parts = {name: traffic(stream) for name, stream in SETTINGS["streams"].items()}
    fixture = {
        "traffic": {name: [one + two, three] for name, (one, two, three) in parts.items()},
        "state": state,
        "probe": PROBE,
        "said": said,
        "outputs_after": [output for output in outputs() if output not in earlier],
    }
    (folder / "recording.json.gz").write_bytes(gzip.compress(json.dumps(fixture).encode(), mtime=0))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
