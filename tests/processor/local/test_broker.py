import os
import signal
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from kafka import KafkaConsumer, KafkaProducer

from processor.http.server import free_port
from processor.local.broker import LocalBroker
from processor.local.jars import BrokerUnavailableError, cached_jars
from producers.errors import DriftlineError
from tests.support.brokers import local_broker
from tests.support.commands import run_driftline, start_driftline, wait_until


@pytest.fixture
def install(tmp_path, monkeypatch):
    """An empty PATH and cache, and a way to put shell scripts on that PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("processor.local.jars.user_cache_path", lambda _: tmp_path / "cache")

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\nPATH={os.defpath}\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return install


def java_of(version):
    return f"""echo 'openjdk version "{version}"' >&2"""


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.kafka
def test_topics_outlive_a_restart_on_loopback(tmp_path):
    with local_broker(data=tmp_path / "a, b é") as broker:
        producer = KafkaProducer(bootstrap_servers=broker.bootstrap_servers)
        producer.send("kept", b"value").get(30)
        producer.close()
        with pytest.raises(DriftlineError, match="another broker is using"):
            LocalBroker(data=tmp_path / "a, b é").start()
        broker.stop()
        assert not broker.running

        broker.start()
        consumer = KafkaConsumer(
            "kept",
            bootstrap_servers=broker.bootstrap_servers,
            auto_offset_reset="earliest",
            consumer_timeout_ms=30_000,
        )
        assert next(consumer).value == b"value"
        consumer.close()
        hosts = {
            connection.laddr.ip.removeprefix("::ffff:")
            for child in psutil.Process().children(recursive=True)
            for connection in child.net_connections()
            if connection.laddr.port == broker.port
        }
        assert hosts == {"127.0.0.1"}


@pytest.mark.kafka
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_nothing_outlives_a_killed_command(jars, tmp_path):
    port = free_port()
    with start_driftline("broker", "--port", port, env={"TMPDIR": str(tmp_path)}) as command:
        assert command.wait_until(lambda: command.output) == f"127.0.0.1:{port}\n"
        children = psutil.Process(command.pid).children(recursive=True)
        assert "java" in [child.name() for child in children]
        command.send_signal(signal.SIGKILL)
        wait_until(lambda: not any(map(alive, children)), timeout=10)
    assert not list(tmp_path.glob("driftline-*"))


@pytest.mark.kafka
def test_a_port_in_use_is_named(jars):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = run_driftline("broker", "--port", port, status=2).stderr
    assert f"127.0.0.1:{port} (address already in use)" in refusal


@pytest.mark.kafka
def test_a_bad_property_is_named_and_leaves_no_folder(jars, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    broker = LocalBroker(properties={"num.partitions": "many"})
    with pytest.raises(DriftlineError, match=r"did not start: .*num\.partitions"), broker:
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("programs", "complaint"),
    [
        ({}, "no `java` on the PATH"),
        ({"java": "exit 1"}, "-version` fails"),
        ({"java": java_of("1.8.0_402")}, "is Java 8"),
        ({"java": java_of("11.0.2")}, "is Java 11"),
        ({"java": java_of("21")}, "no `mvn` on the PATH"),
        ({"java": java_of("21"), "mvn": "echo '[ERROR] No route'; exit 1"}, "jars: No route"),
        ({"java": java_of("21"), "mvn": "exit 0"}, "jars: it gave no reason"),
    ],
)
def test_a_missing_tool_is_named(install, programs, complaint):
    for name, script in programs.items():
        install(name, script)
    with pytest.raises(BrokerUnavailableError, match=complaint):
        LocalBroker().start()


def test_concurrent_first_uses_fetch_once(install, tmp_path):
    install("mvn", f"echo run >> {tmp_path}/runs; sleep 0.3; mkdir jars; touch jars/kafka_x.jar")
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: [jar.name for jar in cached_jars().iterdir()], range(4)))
    assert found == [["kafka_x.jar"]] * 4
    assert (tmp_path / "runs").read_text() == "run\n"
