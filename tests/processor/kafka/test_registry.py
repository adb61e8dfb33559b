"""What is the record's fault ends as a dead letter. What is the registry's is an error to retry."""

import ssl
import sys
import threading

import pytest
import trustme

from processor.codecs.schemas import framed
from processor.settings import load_settings, parse_settings
from processor.topics.registry import Registry
from producers.errors import DriftlineError, RegistryUnavailableError
from producers.records import Record
from tests.support.registry import NO_SUCH_PATH, LocalRegistry
from tests.support.samples import record

STREAM = {"task": "regression", "features": 1, "format": "avro"}


@pytest.fixture
def server():
    with LocalRegistry() as server:
        server.add("t-value", "int")
        server.add("t-value", "long")
        yield server


def client(url, stream=STREAM, **table):
    return Registry(
        parse_settings({"schema_registry": {"url": url, **table}, "streams": {"t": stream}})
    )


def naming(*ids, topic="t", key=None):
    return [Record(topic, 0, 0, 0, key, framed(each, b"\0")) for each in ids]


def test_a_schema_is_fetched_once_and_outlasts_the_registry(server):
    registry = client(server.url)
    registry.fetch_for(naming(1, 1, 1), None)
    server.stop()
    registry.fetch_for(naming(1), None)
    assert server.requests == [("GET", "/schemas/ids/1")]
    with pytest.raises(RegistryUnavailableError, match=r"cannot be reached.*refused"):
        registry.fetch_for(naming(2), None)
    server.start()
    registry.fetch_for(naming(2), None)
    assert [schema.text for schema in registry.schemas.values()] == ["int", "long"]


def test_only_what_the_formats_need_is_asked_for(server):
    stream = STREAM | {"format": "json", "label_timeout": 1, "label_topic": "labels"}
    registry = client(server.url, stream | {"label_format": "avro", "keyed": True})
    records = naming(1, key=framed(3, b"")) + naming(2, topic="labels") + naming(4, topic="other")
    registry.fetch_for(records, None)
    assert server.requests == [("GET", "/schemas/ids/2")]


def test_unknown_ids_leave_nothing_behind_and_may_be_registered_later(server):
    registry = client(server.url)
    registry.fetch_for(naming(3, 3, 4, 2**31), None)
    assert (registry.schemas, len(server.requests)) == ({}, 2)
    assert server.add("t-value", "double") == 3
    registry.fetch_for(naming(3), None)
    assert [*registry.schemas] == [3]


def test_a_registry_that_hangs_is_heard_out_over_several_calls(server):
    registry, release = client(server.url), threading.Event()
    server.override = lambda path: path.endswith("/1") and release.wait(30) and None
    for _ in range(2):
        with pytest.raises(RegistryUnavailableError, match="has not answered yet"):
            registry.fetch_for(naming(9, 1), patience=0.05)
    release.set()
    registry.fetch_for(naming(9, 1), None)
    assert ([*registry.schemas], len(server.requests)) == ([1], 2)


def test_a_full_cache_drops_only_what_has_long_been_idle(server):
    registry = client(server.url)
    registry.most_bytes = 0
    registry.fetch_for(naming(1), None)
    registry.fetch_for(naming(2), None)
    assert [*registry.schemas] == [1, 2]
    registry.idle_seconds = 0
    registry.fetch_for(naming(2, server.add("t-value", "double")), None)
    assert [*registry.schemas] == [2, 3]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((404, b"<h1>Not Found</h1>"), "does not answer as a schema registry"),
        (NO_SUCH_PATH, "does not answer as a schema registry"),
        ((200, b"<form>Sign in</form>"), "does not answer as a schema registry"),
        ((200, b" " * 2**22), "does not answer as a schema registry"),
        ((200, {"schema": None}), "does not answer as a schema registry"),
        ((302, b""), "HTTP 302"),
        ((403, b""), "denies access"),
        ((429, b""), "HTTP 429"),
        ((503, b""), "HTTP 503"),
    ],
    ids=range(9),
)
def test_no_other_answer_is_held_against_the_record(server, answer, cause):
    server.override = lambda _: answer
    with pytest.raises(RegistryUnavailableError, match=cause):
        client(server.url).fetch_for(naming(1), None)


def test_a_registry_may_word_its_404_otherwise(server):
    server.override = lambda path: "/ids/" in path and NO_SUCH_PATH
    (registry := client(server.url)).fetch_for(naming(1), None)
    assert not registry.schemas


def test_a_reference_that_is_gone_is_the_schemas_fault(server):
    server.add("Item", record("Item"))
    schema_id = server.add("t-value", record("Row", a="Item"), references=["Item"])
    del server.subjects["Item"]
    (registry := client(server.url)).fetch_for(naming(schema_id), None)
    assert "refers to 'Item'" in registry.schemas[schema_id].fault[1]


def test_protobuf_as_text_holds_back_only_those_who_read_protobuf(server):
    server.override = lambda _: (200, {"schemaType": "PROTOBUF", "schema": 'syntax = "proto3";'})
    client(server.url).fetch_for(naming(1), None)
    with pytest.raises(RegistryUnavailableError, match="format=serialized"):
        client(server.url, STREAM | {"format": "protobuf"}).fetch_for(naming(1), None)


def test_tls_and_a_password_from_the_environment(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    config = tmp_path / "settings.toml"
    config.write_text('[streams.t]\ntask = "regression"\nfeatures = 1\nformat = "avro"\n')

    def fetch(**table):
        for key, value in table.items():
            monkeypatch.setenv(f"DRIFTLINE_SCHEMA_REGISTRY__{key.upper()}", str(value))
        (registry := Registry(load_settings(config))).fetch_for(naming(1), None)
        return registry.schemas

    with LocalRegistry(tls, login=b"me:s3cret") as server:
        server.add("t-value", "int")
        with pytest.raises(RegistryUnavailableError, match=r"certificate.*`ssl_ca_file`"):
            fetch(url=server.url)
        with pytest.raises(DriftlineError, match="holds no certificate"):
            fetch(ssl_ca_file=config)
        with pytest.raises(RegistryUnavailableError, match=r"401.*`password`") as denied:
            fetch(ssl_ca_file=trusted, username="me", password="guess")
        assert "guess" not in str(denied.value)
        assert fetch(password="s3cret")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"url": "https://me:s3cret@127.0.0.1"}, "use `username` and `password`"),
        ({"url": "127.0.0.1:8081"}, "must be one address"),
        ({"url": "http://127.0.0.1:1,http://127.0.0.1:2"}, "must be one address"),
        ({"password": "s3cret"}, "go together"),
        ({"url": "http://127.0.0.1", "ssl_ca_file": "ca.pem"}, "https://"),
        ({"pasword": "s3cret"}, "did you mean `password`"),
        ({}, 'streams.t: format = "avro" needs `url` under'),
    ],
)
def test_faulty_settings_are_named_without_a_secret(table, message):
    with pytest.raises(DriftlineError, match=message) as caught:
        Registry(parse_settings({"schema_registry": table, "streams": {"t": STREAM}}))
    assert "s3cret" not in str(caught.value)


def test_a_missing_library_names_the_extra(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(DriftlineError, match=r"needs fastavro.*\[avro\]"):
        client(server.url)
