"""TLS, SASL and ACLs, against one broker with a listener for each protocol."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from kafka import KafkaAdminClient
from kafka import admin as kafka_admin
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from processor.admin.check import check
from processor.http.server import free_port
from producers.connection import Connection, UnreachableError
from producers.errors import DriftlineError
from producers.transport.connecting import connect
from tests.support.application import Application, sample
from tests.support.brokers import local_broker
from tests.support.commands import run_driftline, start_driftline, wait_until
from tests.support.tokens import token_for, token_provider

pytestmark = pytest.mark.kafka

PASSWORD = "correct-horse"
LOGIN = {"sasl_username": "ada", "sasl_password": PASSWORD}
WRONG = {"sasl_password": "wrong-horse"}
BEARER = {"sasl_mechanism": "OAUTHBEARER", "sasl_token_file": "token"}
UNSIGNED = "unsecuredLoginStringClaim"
MANUAL = Path(__file__).parents[3] / "docs/guides/production.md"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    for holder in ("127.0.0.1", "client"):
        issued = authority.issue_cert(holder, common_name=holder)
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(  # The only form that Java reads.
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        (folder / f"{holder}.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
    (folder / "token").write_text(token_for("ada"))
    (folder / "expired").write_text(token_for("ada", -60))
    return folder


@pytest.fixture(scope="module")
def addresses(files):
    listeners = {protocol: free_port() for protocol in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(files / "127.0.0.1.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(files / "ca.pem"),
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "connections.max.reauth.ms": "3600000",  # A connection then ends with its token.
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:ada",
    }
    security = "org.apache.kafka.common.security"
    scram = f"{security}.scram.ScramLoginModule required;"
    plain = f'{security}.plain.PlainLoginModule required user_ada="{PASSWORD}";'
    bearer = f'{security}.oauthbearer.OAuthBearerLoginModule required {UNSIGNED}_sub="broker";'
    for listener in ("sasl_ssl", "sasl_plaintext"):
        for name, module in {
            "plain": plain,
            "scram-sha-256": scram,
            "scram-sha-512": scram,
            "oauthbearer": bearer,
        }.items():
            properties[f"listener.name.{listener}.{name}.sasl.jaas.config"] = module
    ports, controller = {"PLAINTEXT": free_port(), **listeners}, f"127.0.0.1:{free_port()}"
    public = ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())
    protocols = ",".join(f"{name}:{name}" for name in ports)
    properties |= {
        "controller.quorum.voters": f"1@{controller}",
        "listeners": f"{public},CONTROLLER://{controller}",
        "advertised.listeners": public,
        "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
    }
    with local_broker(port=ports["PLAINTEXT"], properties=properties) as broker:
        connection = Connection(bootstrap_servers=broker.bootstrap_servers)
        with connect(connection, KafkaAdminClient) as admin:
            for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
                user = UserScramCredentialUpsertion("ada", mechanism, PASSWORD)
                admin.alter_user_scram_credentials([user])
        ports = listeners | {"PLAINTEXT": broker.port}
        yield {protocol: f"127.0.0.1:{port}" for protocol, port in ports.items()}


def signed_in(addresses, files, listener, protocol=None, **options):
    paths = {key: files / name for key, name in options.items() if key.endswith("_file")}
    connection = Connection(
        bootstrap_servers=addresses[listener],
        security_protocol=protocol or listener,
        **options | paths,
    )
    return connect(connection, KafkaAdminClient)


@pytest.mark.parametrize(
    ("listener", "options"),
    [
        ("SSL", {"ssl_ca_file": "ca.pem", "ssl_certificate_file": "client.pem"}),
        ("SASL_PLAINTEXT", LOGIN),
        ("SASL_PLAINTEXT", LOGIN | {"sasl_mechanism": "SCRAM-SHA-256"}),
        ("SASL_SSL", LOGIN | {"ssl_ca_file": "ca.pem"}),
        ("SASL_SSL", BEARER | {"ssl_ca_file": "ca.pem", "sasl_extensions": "pool=a-1, cluster=b"}),
    ],
)
def test_each_way_of_signing_in_works(addresses, files, listener, options):
    with signed_in(addresses, files, listener, **options) as admin:
        assert len(admin.describe_cluster()["brokers"]) == 1


@pytest.mark.parametrize(
    ("listener", "options", "cause"),
    [
        ("SASL_PLAINTEXT", LOGIN | WRONG, "refused the credentials"),
        (
            "SASL_SSL",
            LOGIN | {"ssl_ca_file": "ca.pem", "sasl_mechanism": "SCRAM-SHA-512"} | WRONG,
            "refused the credentials",
        ),
        ("SASL_PLAINTEXT", BEARER | {"sasl_token_file": "expired"}, "refused the token"),
        ("SASL_SSL", LOGIN | {"ssl_ca_file": "other-ca.pem"}, "certificate is not trusted"),
        ("SSL", {"ssl_ca_file": "ca.pem"}, "certificates"),
        ("SASL_PLAINTEXT", {"protocol": "PLAINTEXT"}, "expects SASL"),
        ("SSL", {"protocol": "PLAINTEXT"}, "security_protocol"),
        ("PLAINTEXT", LOGIN | {"protocol": "SASL_PLAINTEXT"}, "does not use SASL"),
        ("PLAINTEXT", {"protocol": "SSL"}, "security_protocol"),
    ],
)
def test_each_mistake_gets_its_cause(addresses, files, listener, options, cause, caplog):
    # A precise cause takes an answer from the broker, which may be slow to give its first.
    seconds = 1 if cause in ("security_protocol", "certificates") else 3
    with pytest.raises(UnreachableError, match=cause) as refusal:
        signed_in(addresses, files, listener, connect_timeout=seconds, **options)
    assert "horse" not in str(refusal.value) + caplog.text


def test_a_certificate_for_another_host_is_named(addresses, files):
    renamed = {"SASL_SSL": addresses["SASL_SSL"].replace("127.0.0.1", "localhost")}
    with pytest.raises(UnreachableError, match="issued for another host"):
        signed_in(renamed, files, "SASL_SSL", connect_timeout=3, ssl_ca_file="ca.pem", **LOGIN)


def test_the_commands_work_over_tls_with_scram(addresses, files, unique_name, tmp_path):
    app = Application(unique_name, addresses["PLAINTEXT"], tmp_path)
    app.configure({"features": 4, "keyed": False})
    secure = LOGIN | {
        "bootstrap_servers": addresses["SASL_SSL"],
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": "SCRAM-SHA-512",
        "ssl_ca_file": str(files / "ca.pem"),
        "replication_factor": "1",
    }
    env = {f"DRIFTLINE_KAFKA__{key.upper()}": value for key, value in secure.items()}
    with closing(app.admin):
        app.prepare()
        produced = run_driftline("produce", "linear", "--steps=5", "--topic", app.topic, env=env)
        ran = run_driftline("run", app.config, "--until-idle", env=env)
        shown = run_driftline("models", "show", app.config, "s", env=env)
        with start_driftline("watch", app.config, env=env) as watch:
            watch.wait_until(lambda: watch.output)
    assert json.loads(shown.stdout)["step"] == 5
    assert PASSWORD not in produced.stderr + ran.stderr + shown.stderr


@pytest.fixture
def app(addresses, unique_name, tmp_path):
    """Its own clients are the superuser's."""
    application = Application(unique_name, addresses["PLAINTEXT"], tmp_path)
    with closing(application.admin):
        yield application


def settings_of(app, addresses, keys):
    keys = keys | {"bootstrap_servers": addresses["SASL_PLAINTEXT"]}
    return app.settings.model_copy(update={"kafka": Connection(**keys)})


def test_a_worker_outlives_its_tokens_and_an_outage_of_their_provider(app, addresses):
    with token_provider(life=3) as provider:
        app.send(8)
        with app.running(settings=settings_of(app, addresses, provider.keys)) as worker:
            wait_until(lambda: worker.status.is_ready)
            issued = len(provider.forms)
            wait_until(lambda: app.send(2) or len(provider.forms) > issued + 1)
            app.wait_for_reports()
            assert sample(worker, "driftline_failures_total") == 0

            provider.answer = 503, {}
            wait_until(lambda: not worker.status.is_ready)
            app.send(8)
            provider.answer = None
            app.wait_for_reports()
    app.assert_learned_once()


def acls_in_the_manual(app, user):
    text = MANUAL.read_text().replace("NAME", app.name).replace("STREAM", "s")
    rows = re.findall(r"^\| (topic|group|transactional id) \|(.*?)\|(.*?)\|", text, re.MULTILINE)
    for kind, names, operations in rows:
        for name in re.findall("`(.*?)`", names.replace("INPUT", app.topic)):
            resource = kafka_admin.ResourcePattern(
                kafka_admin.ResourceType[kind.upper().replace(" ", "_")],
                name,
                kafka_admin.ACLResourcePatternType["PREFIXED" if "start" in names else "LITERAL"],
            )
            for word in operations.split(","):
                operation = kafka_admin.ACLOperation[word.strip().upper()]
                allow = kafka_admin.ACLPermissionType.ALLOW
                yield kafka_admin.ACL(f"User:{user}", "*", operation, allow, resource)


def test_the_manuals_acls_are_enough_and_check_misses_none(app, addresses, tmp_path, caplog):
    def as_user(user, acls):
        with app.operator() as operator:
            assert not acls or not operator.create_acls(acls)["failed"]
        (path := tmp_path / user).write_text(token_for(user))
        keys = BEARER | {"security_protocol": "SASL_PLAINTEXT", "sasl_token_file": path}
        return settings_of(app, addresses, keys)

    def faults(settings):
        return [text for _, found in check(settings) for level, text in found if level == "fault"]

    app.send(8)
    stranger = as_user("stranger", [])
    assert [re.search(r"user (\w+ on the \w+)", text)[1] for text in faults(stranger)] == [
        *("Read on the topics", "Write on the topics", "Delete on the topic"),
        *("Read on the group", "Write on the transactional"),
    ]
    with pytest.raises(DriftlineError, match="may not use the topic"):
        app.catch_up(stranger)
    assert "lacks Write on the transactional ids" in caplog.text

    enough = as_user("worker", list(acls_in_the_manual(app, "worker")))
    wait_until(lambda: not faults(enough))
    caplog.clear()
    assert sample(app.catch_up(enough), "driftline_failures_total") == 0
    assert not [each for each in caplog.records if "processor" in each.name and each.levelno > 20]
    app.assert_learned_once()
