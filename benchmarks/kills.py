"""Is every message learned exactly once, whatever befalls the workers and the broker?

    python -m benchmarks.kills [--kills 50] [--messages 100000] [--keys 200] [--seed 0]

Two applications read the same topics, one undisturbed and one mistreated. Their outputs must agree.
"""

import math
import random
import signal
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import orjson
import typer
from kafka import KafkaProducer

from benchmarks.fleet import DRIFTLINE, Fleet, WorkerProcess
from processor.runtime import TopicReader
from processor.settings import load_settings
from processor.tools.broker import LocalBroker
from producers.connection import Connection
from producers.transport import Admin

PARTITIONS = 4
SESSION_TIMEOUT = 3.0
TOLERANCE = 1e-9

SETTINGS = """
name = "{name}"
session_timeout = {session_timeout}
# One that expires while Kafka is starting can lose its abort markers, and hang.
transaction_timeout = 60
kafka.bootstrap_servers = "{servers}"

[streams.keyed]
topic = "{prefix}-batches"
task = "regression"
features = 2
keyed = true

# Every partition feeds this one model, in any order, which only at q = 0 makes no difference.
[streams.shared]
topic = "{prefix}-batches"
task = "regression"
features = 2
q = 0.0
noise_variance = 1.0
standardize = false
robust = false

[streams.late]
topic = "{prefix}-events"
task = "binary"
features = ["a", "b"]
key_field = "shop"
label_timeout = {label_timeout}
default_label = 0
"""
STREAMS = {"batches": ("keyed", "shared"), "events": ("late",)}


@dataclass(frozen=True)
class Ordeal:
    kills: int = 50
    freezes: int = 3
    broker_restarts: int = 2
    stops: int = 5
    messages: int = 100_000
    keys: int = 200
    seed: int = 0
    most_workers: int = 3


@dataclass(frozen=True)
class Verdict:
    outputs: Counter[str]
    unanswered: int
    missing: int
    duplicated: int
    wrong: int
    largest_difference: float

    @property
    def passed(self) -> bool:
        return not (self.unanswered or self.missing or self.duplicated or self.wrong)


def run(
    ordeal: Ordeal, broker: LocalBroker, folder: Path, command: Sequence[str] = DRIFTLINE
) -> Verdict:
    """`command` starts the mistreated application's workers."""
    calm, rough = (_write_settings(folder, name, broker, ordeal) for name in ("calm", "rough"))
    feeder = Feeder(Connection(bootstrap_servers=broker.bootstrap_servers), folder.name, ordeal)
    with Fleet(rough, command) as fleet:
        _mistreat(fleet, broker, feeder, ordeal)
        sources = feeder.finish()
        fleet.start("--until-idle").finish()
    with Fleet(calm) as fleet:
        fleet.start("--until-idle").finish()
    return _judge(sources, _read_outputs(calm), _read_outputs(rough))


def _write_settings(folder: Path, role: str, broker: LocalBroker, ordeal: Ordeal) -> Path:
    path = folder / f"{role}.toml"
    text = SETTINGS.format(
        name=f"{folder.name}-{role}",
        prefix=folder.name,
        servers=broker.bootstrap_servers,
        session_timeout=SESSION_TIMEOUT,
        label_timeout=ordeal.messages / 10,  # Messages are a second apart in record time.
    )
    path.write_text(text)
    return path


def _messages(ordeal: Ordeal) -> Iterator[tuple[str, str, Any]]:
    """Batches, events to predict, their labels (some too late, some never), and some rubbish."""
    rng = random.Random(ordeal.seed)
    unlabelled: list[dict[str, Any]] = []
    for number in range(ordeal.messages):
        key, kind = f"k{rng.randrange(ordeal.keys)}", rng.random()
        a, b = rng.gauss(), rng.gauss()
        if kind < 0.01:
            yield "batches", key, {"X": [[a]], "y": [b]}
        elif kind < 0.5:
            yield "batches", key, {"X": [[a, b]], "y": [a - 2 * b + rng.gauss()]}
        elif kind < 0.78 or not unlabelled:
            unlabelled.append({"shop": key, "id": number, "y": int(a + rng.gauss() > 0)})
            yield "events", key, {"shop": key, "id": number, "a": a, "b": b}
        else:
            label = unlabelled.pop(rng.randrange(len(unlabelled)))
            yield "events", label["shop"], label


class Feeder:
    """Partitions by CRC32, as librdkafka does, so that most records have to be forwarded."""

    def __init__(self, connection: Connection, prefix: str, ordeal: Ordeal) -> None:
        with closing(Admin(connection)) as admin:
            for topic in STREAMS:
                admin.ensure_topic(f"{prefix}-{topic}", PARTITIONS)
        self._prefix = prefix
        self._producer = connection.connect(KafkaProducer, linger_ms=5)
        self._messages = _messages(ordeal)
        self._epoch = int(time.time()) - ordeal.messages
        self._sent: list[tuple[str, Any]] = []

    def send(self, count: int | None) -> None:
        for topic, key, message in islice(self._messages, count):
            future = self._producer.send(
                f"{self._prefix}-{topic}",
                orjson.dumps(message),
                key.encode(),
                partition=zlib.crc32(key.encode()) % PARTITIONS,
                timestamp_ms=1000 * (self._epoch + len(self._sent)),
            )
            self._sent.append((topic, future))
        self._producer.flush()

    def finish(self) -> set[tuple[Any, ...]]:
        """Send the rest. Returns each stream, partition and offset that is owed an answer."""
        self.send(None)
        self._producer.close()
        places = [(topic, future.get()) for topic, future in self._sent]
        return {(name, at.partition, at.offset) for topic, at in places for name in STREAMS[topic]}


def _mistreat(fleet: Fleet, broker: LocalBroker, feeder: Feeder, ordeal: Ordeal) -> None:
    rng = random.Random(ordeal.seed)
    blows = ["kill"] * ordeal.kills + ["freeze"] * ordeal.freezes + ["stop"] * ordeal.stops
    blows += ["restart the broker"] * ordeal.broker_restarts
    rng.shuffle(blows)
    handful = ordeal.messages // (len(blows) + 1) // 20
    for blow in blows:
        wanted = max(rng.randint(1, ordeal.most_workers), 2 if blow == "freeze" else 1)
        while len(fleet.workers) < wanted:
            fleet.start(*_perhaps_a_name(fleet, rng))
        # Two blows in three wait for every worker. The third may catch some joining or restoring.
        victim = rng.choice(fleet.workers)
        for worker in fleet.workers if rng.random() < 2 / 3 else [victim]:
            worker.wait_until_working()
        moment = rng.randrange(8, 20)
        for step in range(20):
            feeder.send(handful)
            time.sleep(rng.uniform(0, 0.1))
            if step == moment:
                _strike(blow, victim, fleet, broker)
        if blow == "freeze":
            time.sleep(SESSION_TIMEOUT + 3)
            victim.send_signal(signal.SIGCONT)


def _perhaps_a_name(fleet: Fleet, rng: random.Random) -> list[str]:
    names = [f"--worker-name={letter}" for letter in "abc"]
    free = [name for name in names if not any(name in str(each.args) for each in fleet.workers)]
    return free[:1] if rng.random() < 0.5 else []


def _strike(blow: str, victim: WorkerProcess, fleet: Fleet, broker: LocalBroker) -> None:
    if blow == "kill":
        fleet.kill(victim)
    elif blow == "stop":
        fleet.stop(victim)
    elif blow == "freeze":
        victim.send_signal(signal.SIGSTOP)
    else:
        broker.stop(abruptly=True)
        broker.start()


def _read_outputs(config: Path) -> list[dict[str, Any]]:
    settings = load_settings(config)
    topics = [settings.metrics_topic, settings.predictions_topic, settings.dead_letters_topic]
    with TopicReader(settings.kafka, topics) as reader:
        return [orjson.loads(record.value) for record in reader.read_to_end()]


def _judge(sources: set[tuple[Any, ...]], calm: list[Any], rough: list[Any]) -> Verdict:
    expected, found = (Counter(map(_identity, outputs)) for outputs in (calm, rough))
    references = _comparable(calm)
    differences = [
        _difference(references[identity], output)
        for identity, output in _comparable(rough).items()
        if identity in references
    ]
    return Verdict(
        outputs=Counter(output["type"] for output in rough),
        unanswered=len(sources - {identity[1:] for identity in found}),
        missing=len(expected.keys() - found.keys()),
        duplicated=found.total() - len(found.keys() & expected.keys()),
        wrong=sum(not difference <= TOLERANCE for difference in differences),
        largest_difference=max(differences, default=math.inf),
    )


def _identity(output: dict[str, Any]) -> tuple[Any, ...]:
    source = output["source"]
    return output["type"], output["stream"], source["partition"], source["offset"]


def _comparable(outputs: list[Any]) -> dict[Any, Any]:
    """Every record whole, except that of the shared model only the last posterior is determined."""
    records: dict[Any, Any] = {}
    for output in outputs:
        if (output["stream"], output["type"]) == ("shared", "report"):
            records["shared"] = {key: output[key] for key in ("step", "rows_seen", "posterior")}
        else:
            records[_identity(output)] = output
    return records


def _difference(first: Any, second: Any) -> float:
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return _difference(list(first.values()), [second[key] for key in first])
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return max(map(_difference, first, second), default=0)
    if isinstance(first, float) and isinstance(second, float):
        return abs(first - second)
    return 0 if first == second else math.inf


def main(kills: int = 50, messages: int = 100_000, keys: int = 200, seed: int = 0) -> None:
    ordeal = Ordeal(kills=kills, messages=messages, keys=keys, seed=seed)
    with LocalBroker() as broker, tempfile.TemporaryDirectory() as folder:
        verdict = run(ordeal, broker, Path(folder))
    print(ordeal, verdict, "passed" if verdict.passed else "FAILED", sep="\n")
    raise typer.Exit(not verdict.passed)


if __name__ == "__main__":
    typer.run(main)
