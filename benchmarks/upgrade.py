"""Can the last release's workers be replaced one by one under load, and be brought back?

    python -m benchmarks.upgrade [--release 95b52a3] [--workers 3] [--only and_back]

The release comes from `git archive`. Each trial has an application of its own, whose streams have
posteriors in closed form. Every report is judged by that algebra and by the input topics alone.
"""

import itertools
import random
import secrets
import subprocess
import tempfile
import threading
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import tomli_w
import typer
from kafka import KafkaProducer

from benchmarks.fleet import RELEASE, Fleet, WorkerProcess, released
from processor.local.broker import LocalBroker
from processor.settings import load_settings
from processor.topics.reader import TopicReader
from processor.topics.topology import partitions_of, topics_removed_after
from producers.connection import Connection
from producers.transport import Admin
from producers.transport.connecting import connect

PARTITIONS, KEYS, PER_SECOND = 6, 30, 100
PATIENCE = 600  # seconds for a worker to start, which may have to compile beside the others
REFUSAL = "a newer Driftline"
_EXACT = {"task": "regression", "features": ["a", "b"], "q": 0.0, "noise_variance": 1.0}
_EXACT |= {"standardize": False, "robust": False, "intercept": False}
STREAMS: dict[str, dict[str, Any]] = {
    "keyed": _EXACT | {"keyed": True},
    "shared": _EXACT,
    "late": _EXACT | {"keyed": True, "label_timeout": 86_400},
}


class Trial(ExitStack):
    """An application under steady load, partitioned by CRC32 so that most of it is forwarded."""

    def __init__(self, servers: str, folder: Path, old_command: Sequence[str]) -> None:
        super().__init__()
        name, self._old_command = f"upgrade-{secrets.token_hex(4)}", old_command
        streams = {key: keys | {"topic": f"{name}.{key}"} for key, keys in STREAMS.items()}
        table: dict[str, Any] = {
            "name": name,
            "kafka": {"bootstrap_servers": servers},
            "streams": streams,
        }
        table["commit_interval"] = 0.5
        self.config, twin = folder / f"{name}-old.toml", folder / f"{name}-new.toml"
        for path in (self.config, twin):  # A fleet names its logs after the file.
            path.write_text(tomli_w.dumps(table))
        self.settings = load_settings(self.config)
        self.enter_context(topics_removed_after(self.settings))
        self._admin = self.enter_context(closing(Admin(self.settings.kafka)))
        for stream in streams.values():
            self._admin.ensure_topic(stream["topic"], PARTITIONS)
        self.old = self.enter_context(Fleet(self.config, old_command))
        self.new = self.enter_context(Fleet(twin))
        self._ending = threading.Event()
        self._feeder = threading.Thread(target=self._feed, args=[name], daemon=True)
        self._feeder.start()
        self.callback(self._feeder.join)
        self.callback(self._ending.set)

    def start(self, fleet: Fleet, numbers: Iterable[int]) -> None:
        for worker in [fleet.start(f"--worker-name=w{number}") for number in numbers]:
            worker.wait_until_working(PATIENCE)
        time.sleep(4)

    def replace(self, number: int) -> None:
        """As a StatefulSet does. It is an error if any other worker has ended."""
        self.old.stop(self.old.workers[0])
        self.start(self.new, [number])
        for worker in (*self.old.workers, *self.new.workers):
            if worker.poll() is not None:
                raise RuntimeError(f"a worker has ended by itself:\n{worker.log}")

    def await_refusal(self, worker: WorkerProcess) -> None:
        if worker.wait(PATIENCE) != 2 or REFUSAL not in worker.log:
            raise RuntimeError(f"an old worker has not refused the new state:\n{worker.log}")
        self.old.workers.remove(worker)

    def old_models(self, command: str, stream: str, *rest: object) -> None:
        arguments = map(str, ["models", command, self.config, stream, *rest])
        subprocess.run([*self._old_command, *arguments], check=True, stdout=subprocess.DEVNULL)

    def state_ends(self) -> Any:
        counts = dict.fromkeys(map(self.settings.state_topic, STREAMS), PARTITIONS)
        return self._admin.high_watermarks(partitions_of(counts))

    def finish(self, fleet: Fleet) -> Counter[str]:
        self._ending.set()
        self._feeder.join()
        stop_all(fleet)
        fleet.start("--until-idle").finish()
        settings = self.settings
        topics = settings.metrics_topic, settings.predictions_topic, settings.dead_letters_topic
        inputs = self._read(stream.topic for stream in settings.streams.values())
        return judge(inputs, list(self._read(topics).values()))

    def _read(self, topics: Iterable[str | None]) -> dict[tuple[str, int, int], Any]:
        with TopicReader(self.settings.kafka, map(str, topics)) as reader:
            records = reader.read_to_end()
            return {(r.topic, r.partition, r.offset): orjson.loads(r.value) for r in records}

    def _feed(self, name: str) -> None:
        rng, labels = random.Random(0), list[tuple[bytes, Any]]()
        with connect(self.settings.kafka, KafkaProducer, linger_ms=20) as producer:
            for number in itertools.count():
                if self._ending.wait(1 / PER_SECOND):
                    return
                stream, key = rng.choice(list(STREAMS)), b"k%d" % rng.randrange(KEYS)
                event = {"id": number, "a": rng.gauss(), "b": rng.gauss()}
                label = {"id": number, "y": event["a"] - 2 * event["b"] + rng.gauss()}
                if stream != "late":
                    event |= label
                elif len(labels) < 100:
                    labels.append((key, label))
                else:
                    key, event = labels.pop(rng.randrange(len(labels)))
                partition = zlib.crc32(key) % PARTITIONS
                producer.send(f"{name}.{stream}", orjson.dumps(event), key, partition=partition)


def judge(inputs: dict[tuple[str, int, int], Any], outputs: list[Any]) -> Counter[str]:
    """A report of step N must hold the ridge of its row and its model's first N - 1 rows."""
    places = [
        tuple(each["source"][k] for k in ("topic", "partition", "offset")) for each in outputs
    ]
    found = Counter(each["type"] for each in outputs)
    found["unanswered"] = len(inputs.keys() - set(places))
    found["answered twice"] = len(places) - len(set(places))
    events = {message["id"]: message for message in inputs.values() if "a" in message}
    learned = defaultdict(list)
    for place, report in zip(places, outputs, strict=True):
        if report["type"] == "report":
            rows, message = learned[report["stream"], report["key"]], inputs[place]
            found["rows forgotten"] += len(rows[report["step"] - 1 :])
            rows[report["step"] - 1 :] = [[(events[message["id"]] | message)[k] for k in "aby"]]
            x, y = np.hsplit(np.array(rows), [2])
            error = np.linalg.solve(x.T @ x + np.eye(2), x.T @ y).T - report["posterior"]["mean"]
            found["wrong"] += len(rows) != report["step"] or not np.abs(error).max() < 1e-9
    return found


def stop_all(fleet: Fleet) -> None:
    for worker in list(fleet.workers):
        fleet.stop(worker)


def one_by_one(trial: Trial, workers: int) -> Counter[str]:
    for number in range(workers):
        trial.replace(number)
    return trial.finish(trial.new)


def with_a_crash(trial: Trial, workers: int) -> Counter[str]:
    """The only new worker dies, so the old ones are given what it has written."""
    trial.replace(0)
    trial.new.kill(trial.new.workers[0])
    for worker in list(trial.old.workers):
        trial.await_refusal(worker)
    trial.start(trial.new, range(workers))
    return trial.finish(trial.new)


def and_back(trial: Trial, workers: int) -> Counter[str]:
    """By the manual's steps, after an old worker has been started without them."""
    exports = {stream: trial.config.with_suffix(f".{stream}") for stream in STREAMS}
    for stream, file in exports.items():
        trial.old_models("export", stream, file)
    for number in range(workers):
        trial.replace(number)
    stop_all(trial.new)
    before = trial.state_ends()
    trial.await_refusal(trial.old.start())
    if trial.state_ends() != before:
        raise RuntimeError("the old worker has changed the state")
    for stream, file in exports.items():
        trial.old_models("reset", stream, "--yes")
        trial.old_models("import", stream, file)
    trial.start(trial.old, range(workers))
    return trial.finish(trial.old)


_NEVER = ("unanswered", "answered twice", "wrong")
_LOSSES = ("rows forgotten", "dead_letter")
TRIALS: dict[Callable[[Trial, int], Counter[str]], tuple[str, ...]] = {
    one_by_one: _NEVER + _LOSSES,
    with_a_crash: _NEVER + _LOSSES,
    and_back: _NEVER,
}


def main(
    release: str = RELEASE,
    workers: int = 3,
    only: str | None = None,
    bootstrap_servers: str | None = None,
) -> None:
    if only not in (None, *(names := [steps.__name__ for steps in TRIALS])):
        raise typer.BadParameter(f"--only takes one of {', '.join(names)}")
    passed, given = True, bootstrap_servers and Connection(bootstrap_servers=bootstrap_servers)
    with (
        nullcontext(given) if given else LocalBroker() as broker,
        tempfile.TemporaryDirectory() as folder,
    ):
        old = released(release, Path(folder))
        for steps, faults in TRIALS.items():
            if only not in (None, steps.__name__):
                continue
            with Trial(broker.bootstrap_servers, Path(folder), old) as trial:
                trial.start(trial.old, range(workers))
                found = steps(trial, workers)
            passed &= found["report"] > 0 and not any(found[fault] for fault in faults)
            print(f"{steps.__name__.replace('_', ' ')}: {dict(found)}", flush=True)
    print("passed" if passed else "FAILED")
    raise typer.Exit(not passed)


if __name__ == "__main__":
    typer.run(main)
