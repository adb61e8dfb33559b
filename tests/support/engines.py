"""Driving the real engine with bytes and a manual clock."""

import gc
import itertools
import json
import math
from collections import Counter, deque

import numpy as np

from processor.admin.move import Move
from processor.admin.stored_models import differences
from processor.engine import Engine, Output, Record, hand_overs
from processor.serving.replica import Replica
from processor.settings import parse_settings
from processor.state.events import event_keys
from processor.store.disk import Disk
from processor.store.store import Store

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

    With `apart`, each partition is another worker's. With a `folder`, a restart finds its stores.
    """

    def __init__(
        self,
        stream,
        partitions=1,
        apart=False,
        retries_orphans=False,
        schemas=None,
        folder=None,
        **changes,
    ):
        self.stream, self.partitions, self._apart = stream | changes, partitions, apart
        self.state_log, self._retries_orphans, self._schemas = [], retries_orphans, schemas
        self._offsets, self.folder, self.engines = Counter(), folder, []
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
        topic, count = "driftline.s.repartition", self.engine.streams["s"].key_partitions
        outputs = (hand_overs.addressed(v, reply.key, topic, count) for v in reply.hand_overs)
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

    def commit(self, whole=False, write_every=0):
        written = [record for engine in self.engines for record in engine.changes(whole)]
        self.state_log += written
        for engine in self.engines:
            ends = {("driftline.s.state", p): len(self.state_log) for p in range(self.partitions)}
            engine.commit(ends, write_every)
        return written

    def restart(self, **changes):
        """Commit, then restore a new engine from the state records."""
        self.commit(write_every=0 if self.folder else math.inf)  # A temporary one goes at once.
        self.stream = self.stream | changes
        self._start()

    def migrate(self, partitions=None, **changes):
        """As `models migrate` would. Gives the `Move`."""
        self.commit()
        stored = self.stored()
        stream, partitions = self.stream | changes, partitions or self.partitions
        move = Move(parse_settings({"streams": {"s": stream}}), "s", partitions, stored)
        deque(move.steps(), maxlen=0)
        self.stream, self.partitions = stream, partitions
        self.edit(stored, {p: state.store for p, state in move.stream.states.items()})
        return move

    def stored(self):
        """Each partition's entries, as a command copies them."""
        stores = {partition: Store() for partition in range(self.partitions)}
        for record in self.state_log:
            if whole := stores[record.partition].whole_entry(record.key, record.value):
                stores[record.partition].restore(*whole)
        return stores

    def edit(self, old, new):
        """Log the difference between two stores of each partition, and restore."""
        for partition, store in new.items():
            before = old.get(partition) or Store()
            changes = before.records(differences(before, store))
            self.state_log += [Output("", partition, *change) for change in changes]
        self._start()

    @property
    def state(self):
        return self.engine.streams["s"].states[0]

    def waiting(self, event_id, key=None):
        return self.state.events.waiting(*event_keys(key, [event_id]))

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
        for engine, partition in itertools.product(self.engines, range(self.partitions)):
            engine.close("s", partition)
        self.engines = [
            Engine(settings, {"s": self.partitions}, self._schemas, self._retries_orphans, True)
            for _ in range(workers)
        ]
        self.engine = self.engines[0]
        for partition in range(self.partitions):
            store = Store(
                Disk(self.folder and self.folder / str(partition)), end=len(self.state_log)
            )
            state = self._engine_of(partition).open("s", partition, store)
            for record in self.state_log[store.offset :]:
                if record.partition == partition:
                    state.restore(record.key, record.value)
            state.finish_restoring()
            store.commit(len(self.state_log), every=0 if self.folder else math.inf)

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
    """The items in all the containers of its state, whatever they are called."""
    found, seen, queue = 0, set(), [stream.states for stream in engine.streams.values()]
    while queue:
        each = queue.pop()
        is_container = isinstance(each, dict | list | set | tuple | deque)
        is_own = type(each).__module__.startswith(("processor.state", "processor.store"))
        if id(each) not in seen and (is_container or is_own):
            seen.add(id(each))
            found += len(each) if is_container else 0
            queue += gc.get_referents(each)
    return found
