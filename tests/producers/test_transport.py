"""kafka-python stays behind the transport, and stays as it is for a user's own clients."""

import subprocess
import sys

from tests.support.commands import run_driftline

COMPARE = """
import inspect, logging, pkgutil, sys
from contextlib import closing
from importlib import import_module

def import_all(package):
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        if "__main__" not in module.name and ".benchmarks" not in module.name:
            import_module(module.name)

def members(owner, path):
    for name, value in list(vars(owner).items()):
        place = f"{path}.{name}"
        if callable(value) or isinstance(value, property | classmethod | staticmethod):
            yield place, id(value)
        if name == "DEFAULT_CONFIG":
            yield place, repr(value)
        if inspect.isclass(value) and f"{value.__module__}.{value.__qualname__}" == place:
            yield from members(value, place)

def state():
    found = {}
    for name in modules:
        logger = logging.getLogger(name)
        found[name] = logger.level, logger.propagate, logger.disabled, [*logger.handlers]
        found |= members(sys.modules[name], name)
    return found

import_all("kafka")
modules = [name for name in sys.modules if name.partition(".")[0] == "kafka"]
before = state()
assert "kafka.consumer.fetcher.Fetcher.PartitionRecords._unpack_records" in before

for package in ("filters", "producers", "processor"):
    import_all(package)
from processor.topics.reader import TopicReader
from producers import Connection, Producer
from producers.records import Output
from producers.transport import TransactionWriter
from producers.transport.connecting import connect

connection, topic = Connection(bootstrap_servers=sys.argv[1]), sys.argv[2]
during = []
connect(connection, lambda **_: during.append(state()))
with (
    Producer(topic, connection) as producer,
    TopicReader(connection, [topic]) as reader,
    closing(TransactionWriter(connection, topic, 10)) as writer,
):
    producer.send({"x": 1})
    producer.flush()
    [record] = reader.read_to_end()
    writer.write([Output(topic, 0, None, b"{}")])
    writer.commit()
    for now in (*during, state()):
        print(*[name for name in before | now if before.get(name) != now.get(name)], end="")
"""


def python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_driftline_changes_nothing_in_kafka_python(bootstrap_servers, unique_name):
    assert python(COMPARE, bootstrap_servers, unique_name) == ""


def test_the_client_is_not_loaded_until_it_is_needed():
    assert python("import sys, producers; print('kafka' in sys.modules)") == "False\n"
    imports = run_driftline("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert {"typer", "kafka"} & set(imports) == {"typer"}
