"""A Driftline application on a real broker, with workers in threads of the test's own process."""

import contextlib
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.structs import OffsetAndMetadata
from typer.testing import CliRunner

from processor.admin.stored_models import open_stored
from processor.cli import app as command_line
from processor.settings import load_settings
from processor.topics.reader import TopicReader
from processor.topics.topology import partitions_of, prepare_topics
from processor.worker.pacing import Pacing, Timeouts
from processor.worker.worker import Worker
from producers.transport import Admin, TransactionWriter
from producers.transport.connecting import connect
from tests.support.commands import wait_until
from tests.support.engines import arrays

EXACT_STREAM = {
    "task": "regression",
    "features": 2,
    "keyed": True,
    "q": 0.0,
    "noise_variance": 1.0,
    "intercept": False,
    "standardize": False,
    "robust": False,
    "partitions": 2,
}
DOOMED = """
import signal
from processor.cli import main
from producers.transport import TransactionWriter
turns = iter([TransactionWriter.commit] * {} + [lambda _: signal.raise_signal(signal.SIGKILL)])
TransactionWriter.commit = lambda writer: next(turns)(writer)
main()
"""


class Application:
    """One stream, "s", whose posterior has a closed form to check every report against."""

    def __init__(self, name, bootstrap_servers, folder):
        self.name = self.topic = name
        self.config = folder / "driftline.toml"
        self._servers = bootstrap_servers
        self._random = np.random.default_rng(0)
        self.sent = []
        self.pacing, self.timeouts = Pacing(), Timeouts()
        self.configure()
        self.admin = Admin(self.settings.kafka)

    def configure(self, stream=None, streams=None, exact=True, **top_level):
        keys = {"name": self.name, "kafka.bootstrap_servers": self._servers} | top_level
        for name, changes in (streams or {"s": stream or {}}).items():
            table = (EXACT_STREAM if exact else {}) | {"topic": self.topic} | changes
            keys |= {f"streams.{name}.{key}": value for key, value in table.items()}
        self.config.write_text("".join(f"{k} = {as_toml(v)}\n" for k, v in keys.items()))
        self.settings = load_settings(self.config)

    def prepare(self):
        return prepare_topics(self.admin, self.settings)

    def producer(self, **options):
        return connect(self.settings.kafka, KafkaProducer, **options)

    def writer(self, name="a"):
        timeout = self.settings.transaction_timeout
        return TransactionWriter(self.settings.kafka, f"{self.name}:{name}", timeout)

    def operator(self):
        """The client's own admin, for what Driftline never does."""
        return connect(self.settings.kafka, KafkaAdminClient)

    def send(self, count, keys="abcdefgh", timestamp_ms=None, **producer_options):
        self.prepare()
        with self.producer(linger_ms=20, **producer_options) as producer:
            for number in range(count):
                key, (*row, label) = keys[number % len(keys)], self._random.normal(size=3)
                value = json.dumps({"X": [row], "y": [label]}, indent=4).encode()
                producer.send(self.topic, value, key.encode(), timestamp_ms=timestamp_ms)
                self.sent.append((key, row, label))

    def post(self, *messages, topic=None):
        """Each is a message, then perhaps its key, and then perhaps its time in milliseconds."""
        self.prepare()
        with self.producer(linger_ms=20) as producer:
            for message, key, time in ((*each, None, None)[:3] for each in messages):
                value = json.dumps(message).encode()
                producer.send(topic or self.topic, value, key and key.encode(), timestamp_ms=time)

    def command(self, name, *arguments):
        words = [*name.split(), *map(str, [self.config, *arguments])]
        return CliRunner().invoke(command_line, words, catch_exceptions=False)

    def killed_at_commit(self, name, *arguments, after=0):
        """Run a command that gets `kill -9` with a transaction written, `after` some whole ones."""
        words = [*name.split(), *map(str, [self.config, *arguments])]
        done = subprocess.run([sys.executable, "-c", DOOMED.format(after), *words], timeout=120)
        assert done.returncode == -signal.SIGKILL

    @contextlib.contextmanager
    def running(self, until_idle=False, settings=None):
        """A worker, whose `outcome` is a future. An error that the test has not taken is raised."""
        worker = Worker(settings or self.settings, self.pacing, self.timeouts)
        with ThreadPoolExecutor(1) as pool:
            worker.outcome = pool.submit(worker.run, until_idle)
            try:
                yield worker
            finally:
                worker.stop()
                if worker.outcome is not None:
                    worker.outcome.result()

    def catch_up(self, settings=None):
        with self.running(until_idle=True, settings=settings) as worker:
            worker.outcome.result(timeout=90)
        return worker

    def records(self, topic):
        with TopicReader(self.settings.kafka, [topic]) as reader:
            return list(reader.read_to_end())

    def reports(self, stream="s"):
        reports = [json.loads(each.value) for each in self.records(self.settings.metrics_topic)]
        return [report for report in reports if report["stream"] == stream]

    def wait_for_reports(self):
        wait_until(lambda: len(self.reports()) >= len(self.sent))

    def assert_learned_once(self, stream="s", added=0):
        """One report for each message sent, in order, and the posterior of exactly those rows."""
        reports = self.reports(stream)
        assert len(reports) == len(self.sent) > 0
        for key in {key for key, _, _ in self.sent}:
            rows = np.array([[*row, label] for each, row, label in self.sent if each == key])
            inputs, labels = rows[:, :2], rows[:, 2]
            mean = np.linalg.solve(inputs.T @ inputs + np.eye(2), inputs.T @ labels)
            own = [report for report in reports if report["key"] == key]
            assert [report["step"] for report in own] == list(range(1, len(rows) + 1))
            np.testing.assert_allclose(
                own[-1]["posterior"]["mean"], [*mean, *[0] * added], rtol=0, atol=1e-9
            )

    def stored(self):
        with open_stored(self.settings, "s") as store:
            return {model.key: model for model in store.models()}

    def assert_stores_posterior_of(self, sent):
        models = self.stored()
        assert models.keys() == {key for key, _, _ in sent}
        for key, model in models.items():
            rows = np.array([[*row, label] for each, row, label in sent if each == key])
            covariance = np.linalg.inv(rows[:, :2].T @ rows[:, :2] + np.eye(2))
            mean = covariance @ rows[:, :2].T @ rows[:, 2]
            for name, expected in {"mean": mean, "covariance": covariance}.items():
                found = arrays(model)[f"belief.{name}"][0]
                np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)

    def partitions(self, topic):
        return partitions_of(self.admin.partition_counts([topic]))

    def ends(self, topic):
        return self.admin.high_watermarks(self.partitions(topic))

    def move_group_to(self, offsets):
        moved = {TopicPartition(*p): OffsetAndMetadata(at, "", -1) for p, at in offsets.items()}
        with self.operator() as operator:
            operator.alter_group_offsets(self.name, moved)

    def group_offsets(self):
        return self.admin.group_offsets(self.name)

    def grow_input_to(self, partitions):
        with self.operator() as operator:
            operator.create_partitions({self.topic: partitions})

    def reconnect(self):
        self.admin.close()
        self.admin = Admin(self.settings.kafka)

    def members(self):
        return self.admin.group_members(self.name)

    def set_topic_config(self, topic, key, value):
        with self.operator() as operator:
            operator.alter_configs([ConfigResource("topic", topic, {key: value})])
        wait_until(lambda: self.admin.topic_configs(topic)[key] == value)


def as_toml(value):
    return json.dumps(value, separators=(", ", " = "))


def sample(worker, metric, **labels):
    return worker.status.registry.get_sample_value(metric, labels)
