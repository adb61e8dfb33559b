import logging
import socket
import threading

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from producers.connection import Connection, UnreachableError
from producers.errors import DriftlineError
from producers.transport.connecting import client_options, connect


@pytest.mark.parametrize("client_type", [KafkaAdminClient, KafkaConsumer, KafkaProducer])
def test_an_absent_broker_is_named_and_leaves_no_thread(client_type):
    threads = set(threading.enumerate())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UnreachableError, match=f"{address}.*nothing listens there"):
            connect(Connection(bootstrap_servers=address, connect_timeout=0.5), client_type)
    assert set(threading.enumerate()) <= threads


def test_an_unknown_host_is_named_though_the_clients_log_is_off(monkeypatch, caplog):
    def unknown(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    caplog.set_level(logging.CRITICAL, "kafka")
    connection = Connection(bootstrap_servers="broker.invalid:9092", connect_timeout=0.2)
    with pytest.raises(UnreachableError, match="host name is unknown"):
        connect(connection, KafkaAdminClient)


def test_the_environment_applies_and_the_argument_wins(monkeypatch):
    monkeypatch.setenv("DRIFTLINE_KAFKA__BOOTSTRAP_SERVERS", "a:1, b:2")
    monkeypatch.setenv("DRIFTLINE_KAFKA__REPLICATION_FACTOR", "3")
    assert Connection.from_environment() == Connection(
        bootstrap_servers="a:1,b:2", replication_factor=3
    )
    assert Connection.from_environment("c:3").bootstrap_servers == "c:3"


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("SASL_PASWORD", "hunter2", "Did you mean DRIFTLINE_KAFKA__SASL_PASSWORD"),
        ("SASL_PASSWORD", "hunter2", "sasl_password needs a security_protocol with SASL"),
        ("SSL_CA_FILE", "ca.pem", "ssl_ca_file needs a security_protocol with SSL"),
        ("SECURITY_PROTOCOL", "SASL_SSL", "needs sasl_username and sasl_password"),
        ("BOOTSTRAP_SERVERS", "kafka://me:hunter2@broker", "should be host:port"),
        ("BOOTSTRAP_SERVERS", "broker:99999", "should be host:port"),
        ("REPLICATION_FACTOR", "0", "kafka.replication_factor"),
    ],
)
def test_mistakes_are_named_without_the_secret(monkeypatch, variable, value, message):
    monkeypatch.setenv(f"DRIFTLINE_KAFKA__{variable}", value)
    with pytest.raises(DriftlineError, match=message) as refusal:
        Connection.from_environment()
    assert "hunter2" not in str(refusal.value)


def test_a_password_is_never_shown():
    connection = Connection(
        security_protocol="SASL_SSL", sasl_username="u", sasl_password="hunter2"
    )
    assert "hunter2" not in repr(connection) + connection.model_dump_json()


@pytest.mark.parametrize("content", [None, "not a certificate"])
def test_an_unusable_certificate_file_is_named(tmp_path, content):
    path = tmp_path / "ca.pem"
    if content:
        path.write_text(content)
    with pytest.raises(DriftlineError, match=r"cannot use ssl_ca_file .*ca\.pem"):
        client_options(Connection(security_protocol="SSL", ssl_ca_file=path))
