"""docker-compose.yml, checked without a Docker engine."""

import re
import shutil
import subprocess
import sys
import time
import tomllib
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from urllib.request import Request, urlopen

import orjson
import pytest
import yaml

from processor.http.server import free_port
from processor.local.jars import KAFKA_VERSION
from tests.support.brokers import COMPOSE_FILE, local_broker, skip_unless_ci
from tests.support.commands import start_driftline
from tests.support.web import call

ROOT = COMPOSE_FILE.parent
SERVICES = yaml.safe_load(COMPOSE_FILE.read_text())["services"]


def last_instruction(name):
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    return [line.split(maxsplit=1)[1] for line in lines if line.startswith(f"{name} ")][-1]


def compose_command():
    for command in (["docker-compose"], ["docker", "compose"]):
        found = shutil.which(command[0])
        if found and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            return command
    return skip_unless_ci("no compose binary on the PATH")


def test_compose_accepts_the_file():
    checked = subprocess.run([*compose_command(), "config", "-q"], cwd=ROOT, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_services_restart_and_are_published_on_loopback_only():
    for service in SERVICES.values():
        assert service["restart"] == "unless-stopped"
        for published in service.get("ports", []):
            assert published.startswith("127.0.0.1:")
            assert "healthcheck" in service


def test_the_image_runs_driftline_without_root():
    assert last_instruction("ENTRYPOINT") == '["driftline"]'
    assert int(last_instruction("USER")) > 0


def test_the_build_context_holds_what_the_wheel_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {*packages, project["project"]["readme"], "pyproject.toml"}
    assert {f"!{path}" for path in needed} <= set((ROOT / ".dockerignore").read_text().split())


def test_containers_and_the_local_broker_run_the_same_kafka():
    assert SERVICES["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


class OnThisMachine:
    """Runs services as plain processes. Only their addresses and mounts are translated."""

    def __init__(self, folder):
        self.folder = folder
        self.ports = defaultdict(free_port)
        owner, source, target = last_instruction("COPY").split()
        assert owner == f"--chown={last_instruction('USER')}"
        shutil.copy(ROOT / source, folder / target)

    def translate(self, text):
        text = re.sub(r"\$\{\w+:-(\w+)\}", r"\1", text)
        text = re.sub(r"0\.0\.0\.0|(kafka|localhost|(?<=//))(?=:\d)", "127.0.0.1", text)
        return re.sub(r"(?:(?<=:)|^)\d{4,5}\b", lambda port: str(self.ports[port[0]]), text)

    def start_kafka(self):
        properties = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): (
                self.translate(text) if ":" in text else text
            )
            for name, text in SERVICES["kafka"]["environment"].items()
        }
        assert SERVICES["kafka"]["volumes"] == [f"kafka:{properties.pop('log.dirs')}"]
        return local_broker(properties=properties)

    def start(self, service):
        # No folder of the host's: after a clone under umask 077, only its owner could read it.
        assert service["volumes"] == ["cache:/home/driftline/.cache"]
        environment = {name: self.translate(text) for name, text in service["environment"].items()}
        assert environment["DRIFTLINE_KAFKA__BOOTSTRAP_SERVERS"].startswith("127.0.0.1:")
        command = map(self.translate, service["command"])
        return start_driftline(*command, env=environment, cwd=self.folder)

    def is_healthy(self, service):
        kind, program, *arguments = service["healthcheck"]["test"]
        time.sleep(0.3)  # Each check starts an interpreter, and would crowd out the service.
        assert (kind, program) == ("CMD", "python")
        command = [sys.executable, *map(self.translate, arguments)]
        proxy = {"http_proxy": f"http://127.0.0.1:{self.ports['of a proxy that is down']}"}
        return subprocess.run(command, capture_output=True, env=proxy).returncode == 0


@pytest.mark.kafka
def test_each_services_own_command_does_its_part(tmp_path):
    with ExitStack() as stack:
        machine = OnThisMachine(tmp_path)
        stack.enter_context(machine.start_kafka())
        built = {name: service for name, service in SERVICES.items() if "build" in service}
        running = {}
        # Each service starts once the one it depends on is healthy.
        for dependency in ("kafka", "processor"):
            stage = {name: s for name, s in built.items() if list(s["depends_on"]) == [dependency]}
            checked = {name: service for name, service in stage.items() if "healthcheck" in service}
            assert not any(map(machine.is_healthy, checked.values()))
            running |= {name: stack.enter_context(machine.start(s)) for name, s in stage.items()}
            for name, service in checked.items():
                running[name].wait_until(partial(machine.is_healthy, service), timeout=120)
        assert running.keys() == SERVICES.keys() - {"kafka"}

        consumer = running["metrics-consumer"]
        consumer.wait_until(lambda: "linear step=3 " in consumer.output)
        consumer.wait_until(lambda: "moons step=3 " in consumer.output)
        address = machine.translate("http://127.0.0.1:8050")
        assert call(address, "/api/view")[0] == 401
        token = {"Authorization": "Bearer demo"}
        assert call(address, "/api/view", **token, Host="example.com")[0] == 400
        surface = Request(f"{address}/api/surface?stream=moons", headers=token)
        running["dashboard"].wait_until(lambda: orjson.loads(urlopen(surface).read()))
        ask = machine.translate("http://127.0.0.1:8060/v1/streams/moons/predict")
        asking = Request(ask, b'{"x0": 0.5, "x1": 1}', token)
        running["server"].wait_until(lambda: orjson.loads(urlopen(asking).read())["step"] >= 3)

        for name, process in reversed(running.items()):
            assert process.poll() is None, name
            process.terminate()
        statuses = {name: process.wait(10) for name, process in running.items()}
        assert statuses == dict.fromkeys(running, 0)
