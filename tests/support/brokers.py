"""Where the tests' Kafka comes from."""

import contextlib
import os
from pathlib import Path

import pytest
import yaml

from processor.http.server import free_port
from processor.tools.broker import LocalBroker
from processor.tools.jars import BrokerUnavailableError

COMPOSE_FILE = Path(__file__).parents[2] / "docker-compose.yml"
DOCKER_SOCKETS = ["/var/run/docker.sock", "~/.docker/run/docker.sock"]


def skip_unless_ci(reason):
    """On CI a missing tool must not pass for success."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@contextlib.contextmanager
def local_broker(**options):
    """A `LocalBroker` of the test's own, to stop or to configure."""
    with contextlib.ExitStack() as stack:
        try:
            broker = stack.enter_context(LocalBroker(**options))
        except BrokerUnavailableError as error:
            skip_unless_ci(str(error))
        yield broker


@contextlib.contextmanager
def any_broker():
    if address := os.environ.get("DRIFTLINE_TEST_BOOTSTRAP_SERVERS"):
        yield address
    elif docker_runs():
        with container_broker() as address:
            yield address
    else:
        with local_broker() as broker:
            yield broker.bootstrap_servers


def docker_runs():
    has_socket = any(Path(socket).expanduser().exists() for socket in DOCKER_SOCKETS)
    if not has_socket and "DOCKER_HOST" not in os.environ:
        return False
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextlib.contextmanager
def container_broker():
    """The compose file's Kafka. Testcontainers' own class knows only Confluent's image."""
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    service = yaml.safe_load(COMPOSE_FILE.read_text())["services"]["kafka"]
    port = free_port()
    advertised = f"HOST://127.0.0.1:{port},NETWORK://localhost:19092"
    container = (
        DockerContainer(service["image"])
        .with_envs(**service["environment"] | {"KAFKA_ADVERTISED_LISTENERS": advertised})
        .with_bind_ports(9092, ("127.0.0.1", port))
        .waiting_for(LogMessageWaitStrategy("Kafka Server started"))
    )
    with container:
        yield f"127.0.0.1:{port}"
