"""Where the tests' Kafka comes from."""

import contextlib
import os
from pathlib import Path

import pytest
import yaml

from processor.http.server import free_port
from processor.local.broker import LocalBroker
from processor.local.jars import BrokerUnavailableError

COMPOSE_FILE = Path(__file__).parents[2] / "docker-compose.yml"
GIVEN_BROKER = "DRIFTLINE_TEST_BOOTSTRAP_SERVERS"
DOCKER_SOCKET = "/var/run/docker.sock"
LOCAL_ENGINES = ("unix://", "npipe://", "tcp://127.0.0.1:", "tcp://localhost:")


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
    if address := os.environ.get(GIVEN_BROKER):
        yield address
    elif docker_runs():
        with container_broker() as address:
            yield address
    else:
        with local_broker() as broker:
            yield broker.bootstrap_servers


def docker_runs():
    """On this machine, since the broker is to be published on its loopback."""
    import docker
    from testcontainers.core.docker_client import DockerClient, get_docker_host
    from testcontainers.core.utils import inside_container

    host = get_docker_host() or (Path(DOCKER_SOCKET).exists() and f"unix://{DOCKER_SOCKET}")
    if not host or not host.startswith(LOCAL_ENGINES) or inside_container():
        return False
    try:
        with contextlib.closing(DockerClient(timeout=5).client) as client:
            return client.ping()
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
        .waiting_for(LogMessageWaitStrategy("Kafka Server started"))
    )
    # `with_bind_ports` takes no address, and would publish it on all of them.
    container.ports["9092/tcp"] = "127.0.0.1", port
    with container:
        yield f"127.0.0.1:{port}"
