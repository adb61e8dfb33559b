"""Driving the real engine with bytes and a manual clock."""

import gc
import itertools
import json
from collections import Counter, deque

import numpy as np

from processor.engine import Engine, Output, Record, hand_overs
from processor.engine.move import Move
from processor.serving.replica import Replica
from processor.settings import parse_settings

# Tests that share settings share their compiled kernels.
EXACT = {
    "task": "regression",
    "features": 2,
    "q": 0.0,
    "noise_variance": 1.0,
    "prior_variance": 2.0,
    "intercept": False,
    "standardize": False,
    "robust": False,
}
CLICKS = {
    "task": "binary",
    "features": ["price", "region"],
    "categorical": {"region": 3},
    "label_timeout": 10,
}
OFFERS = {
    "task": "choice",
    "actions": ["left", "right"],
    "features": ["price", "region"],
    "categorical": {"region": 2},
    "label_timeout": 10,
}
SALES = {"task": "regression", "features": ["price"], "series": "item", "label_timeout": 1000}
DEMAND = SALES | {"task": "count", "time": "day", "quantiles": [0.9]}


class Driver:
    """One stream named "s". It keeps the state records, and feeds forwarded records back in.

    With `apart`, each partition is another worker's.
    """

    def __init__(
        self, stream, partitions=1, apart=False, looks_twice=False, schemas=None, **changes
    ):
        self.stream, self.partitions, self._apart = stream | changes, partitions, apart
        self.state_log, self._looks_twice, self._schemas = [], looks_twice, schemas
        self._offsets = Counter()
        self._start()

    def record(self, message, key=None, time=0, partition=0, topic="s"):
        value = message if isinstance(message, bytes | None) else json.dumps(message).encode()
        key = key.encode() if isinstance(key, str) else key
        return self._append(topic, partition, time, key, value)

    def sent(self, output, time=0):
        """The record that an output becomes."""
        return self._append(output.topic, output.partition, time, *output[2:])

    def handed(self, reply, time=0):
        """The records by which a server hands over the events of a reply."""
        topic, homes = "driftline.s.repartition", self.engine._streams["s"].homes
        outputs = (hand_overs.addressed(v, reply.key, topic, homes) for v in reply.hand_overs)
        return [self.sent(output, time) for output in outputs]

    def replica(self):
        """One that has followed all that is committed."""
        replica = Replica(parse_settings({"streams": {"s": self.stream}}), "s")
        replica.take(self.state_log)
        replica.publish()
        return replica

    def send(self, *messages, **where):
        return self.poll([self.record(message, **where) for message in messages])

    def one(self, message, **where):
        (output,) = self.send(message, **where)
        return output

    def poll(self, records):
        answers, forwarded = [], []
        shares = [[r for r in records if self._engine_of(r.partition) is e] for e in self.engines]
        for output in itertools.chain(*map(Engine.process, self.engines, shares)):
            assert len(output.value) <= 1_000_000
            if output.topic.endswith(".repartition"):
                forwarded.append(self.sent(output, 2**40))
            else:
                answers.append(json.loads(output.value))
        return answers + (self.poll(forwarded) if forwarded else [])

    def commit(self, whole=False):
        written = [record for engine in self.engines for record in engine.snapshots(whole)]
        self.state_log += written
        return written

    def restart(self, **changes):
        """Commit, then restore a new engine from the state records."""
        self.commit()
        self.stream = self.stream | changes
        self._start()

    def migrate(self, partitions=None, **changes):
        """As `models migrate` would. Gives the `Move`."""
        self.commit()
        stored = {partition: {} for partition in range(self.partitions)}
        for record in self.state_log:
            stored[record.partition].pop(record.key, None)
            stored[record.partition] |= {record.key: record.value} if record.value else {}
        stream, partitions = self.stream | changes, partitions or self.partitions
        move = Move(parse_settings({"streams": {"s": stream}}), "s", partitions, stored)
        deque(move.steps(), maxlen=0)
        self.stream, self.partitions = stream, partitions
        self.state_log = [
            Output("", partition, *record)
            for partition, shard in move.stream.shards.items()
            for record in shard.all_records()
        ]
        self._start()
        return move

    def models(self):
        return {model.key: model for engine in self.engines for model in engine.models("s")}

    @property
    def statistics(self):
        return self.engine.statistics()["s"]

    def _engine_of(self, partition):
        return self.engines[partition % len(self.engines)]

    def _start(self):
        settings = parse_settings({"streams": {"s": self.stream}})
        workers = self.partitions if self._apart else 1
        self.engines = [
            Engine(settings, {"s": self.partitions}, self._schemas, self._looks_twice)
            for _ in range(workers)
        ]
        self.engine = self.engines[0]
        for partition in range(self.partitions):
            shard = self._engine_of(partition).open("s", partition)
            for record in self.state_log:
                if record.partition == partition:
                    shard.load(record.key, record.value)
            shard.finish_loading()

    def _append(self, topic, partition, *rest):
        self._offsets[topic, partition] += 1
        return Record(topic, partition, self._offsets[topic, partition] - 1, *rest)


def batch(rows, seed=0, width=2):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, width))
    return {"X": x.tolist(), "y": (x[:, 0] - 2 * x[:, 1] + generator.normal(size=rows)).tolist()}


def arrays(model):
    return model.blueprint.program.arrays(model.state)


def outcomes(outputs):
    """Each output's type or, for a dead letter, its reason."""
    return [output.get("reason", output["type"]) for output in outputs]


def held_by(engine):
    """The items in all the containers of its shards, whatever they are called."""
    found, seen, queue = 0, set(), [stream.shards for stream in engine._streams.values()]
    while queue:
        each = queue.pop()
        is_container = isinstance(each, dict | list | set | tuple | deque)
        is_own = type(each).__module__.startswith(("processor.engine", "processor.store"))
        if id(each) not in seen and (is_container or is_own):
            seen.add(id(each))
            found += len(each) if is_container else 0
            queue += gc.get_referents(each)
    return found
