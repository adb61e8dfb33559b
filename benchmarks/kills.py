"""Is every message learned exactly once, whatever befalls the workers and the broker?

    python -m benchmarks.kills [--kills 50] [--messages 100000] [--keys 200] [--seed 0]

Two applications read the same topics, one undisturbed and one mistreated. Their outputs must agree.
"""

import itertools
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
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import typer
from kafka import KafkaProducer

from benchmarks.fleet import DRIFTLINE, Fleet, WorkerProcess
from processor.runtime import TopicReader
from processor.settings import load_settings
from processor.tools.broker import LocalBroker
from producers.connection import Connection
from producers.transport import Admin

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
one_worker = false
{exact}

[streams.late]
topic = "{prefix}-events"
task = "binary"
features = ["a", "b"]
key_field = "shop"
label_timeout = {label_timeout}
default_label = 0

# Every record comes up to three times, and a label names no shop and may overtake its order.
[streams.joined]
topic = "{prefix}-orders"
task = "regression"
features = 2
key_field = "shop"
label_topic = "{prefix}-outcomes"
label_timeout = {label_timeout}
default_label = 0
deduplicate = {label_timeout}
{exact}
"""
EXACT = "q = 0.0\nnoise_variance = 1.0\nstandardize = false\nrobust = false"
PARTITIONS = {"batches": 4, "events": 4, "orders": 3, "outcomes": 2}
STREAMS = {
    "batches": ("keyed", "shared"),
    "events": ("late",),
    "orders": ("joined",),
    "outcomes": ("joined",),
}
# While they keep up, the order in which these see their partitions is a matter of chance.
UNORDERED = ("shared", "joined")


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
        exact=EXACT,
        servers=broker.bootstrap_servers,
        session_timeout=SESSION_TIMEOUT,
        label_timeout=ordeal.messages / 10,  # Messages are a second apart in record time.
    )
    path.write_text(text)
    return path


class Message(NamedTuple):
    topic: str
    key: str
    value: Any
    is_owed_an_answer: bool = True


def _messages(ordeal: Ordeal) -> Iterator[Message]:
    """Batches, events to predict, their labels (some too late, some never), and some rubbish."""
    rng = random.Random(ordeal.seed)
    unlabelled: list[dict[str, Any]] = []
    for number in itertools.count():
        key, kind = f"k{rng.randrange(ordeal.keys)}", rng.random()
        a, b = rng.gauss(), rng.gauss()
        if kind < 0.01:
            yield Message("batches", key, {"X": [[a]], "y": [b]})
        elif kind < 0.1:
            yield from _sale(rng, {"shop": key, "id": number, "x0": a, "x1": b})
        elif kind < 0.5:
            yield Message("batches", key, {"X": [[a, b]], "y": [a - 2 * b + rng.gauss()]})
        elif kind < 0.78 or not unlabelled:
            unlabelled.append({"shop": key, "id": number, "y": int(a + rng.gauss() > 0)})
            yield Message("events", key, {"shop": key, "id": number, "a": a, "b": b})
        else:
            label = unlabelled.pop(rng.randrange(len(unlabelled)))
            yield Message("events", label["shop"], label)


def _sale(rng: random.Random, order: dict[str, Any]) -> list[Message]:
    label = {"id": order["id"], "y": order["x0"] + rng.gauss()}
    orders = [Message("orders", f"order {order['id']}", order)] * rng.randint(1, 3)
    labels = [Message("outcomes", str(order["id"]), label, not n) for n in range(rng.randint(0, 3))]
    return labels + orders if rng.random() < 0.2 else orders + labels


class Feeder:
    """Partitions by CRC32, as librdkafka does, so that most records have to be forwarded."""

    def __init__(self, connection: Connection, prefix: str, ordeal: Ordeal) -> None:
        with closing(Admin(connection)) as admin:
            for topic, partitions in PARTITIONS.items():
                admin.ensure_topic(f"{prefix}-{topic}", partitions)
        self._prefix = prefix
        self._producer = connection.connect(KafkaProducer, linger_ms=5)
        self._messages = itertools.islice(_messages(ordeal), ordeal.messages)
        self._length, self._epoch = ordeal.messages, int(time.time()) - 2 * ordeal.messages
        self._sent: list[tuple[Message, Any]] = []

    def send(self, count: int | None) -> None:
        for message in itertools.islice(self._messages, count):
            self._send(message, second=len(self._sent))
        self._producer.flush()

    def finish(self) -> set[tuple[Any, ...]]:
        """Send the rest. Returns the stream and place of each record that is owed an answer."""
        self.send(None)
        # So that no order is left on the verge of its timeout, and no label without its order.
        self._send(Message("orders", "last", {"shop": "k0", "x0": 1}), self._length * 115 // 100)
        self._producer.close()
        places = [
            (each.topic, future.get()) for each, future in self._sent if each.is_owed_an_answer
        ]
        return {
            (name, at.topic, at.partition, at.offset) for t, at in places for name in STREAMS[t]
        }

    def _send(self, message: Message, second: int) -> None:
        future = self._producer.send(
            f"{self._prefix}-{message.topic}",
            orjson.dumps(message.value),
            message.key.encode(),
            partition=zlib.crc32(message.key.encode()) % PARTITIONS[message.topic],
            timestamp_ms=1000 * (self._epoch + second),
        )
        self._sent.append((message, future))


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
    return output["type"], output["stream"], source["topic"], source["partition"], source["offset"]


def _comparable(outputs: list[Any]) -> dict[Any, Any]:
    """Every record whole, but where order is left to chance only each model's last posterior."""
    records: dict[Any, Any] = {}
    for output in outputs:
        if output["stream"] in UNORDERED and output["type"] == "report":
            standing = {name: output[name] for name in ("step", "rows_seen", "posterior")}
            records[output["stream"], output["key"]] = standing
        elif output["stream"] not in UNORDERED or output["type"] != "prediction":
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
