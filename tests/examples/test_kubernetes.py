"""The Kubernetes example asks only for what Driftline has."""

import re
from pathlib import Path

import typer
import yaml
from prometheus_client import generate_latest

from processor.cli import app
from processor.settings import load_settings
from processor.worker.status import Status

FOLDER = Path(__file__).parents[2] / "examples" / "kubernetes"


def test_the_rules_name_only_metrics_that_exist():
    [group] = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
    served = generate_latest(Status(["s"], 1).registry).decode()
    for rule in group["rules"]:
        named = set(re.findall(r"driftline_\w+", rule["expr"]))
        assert named, rule
        assert named <= set(re.findall(r"# TYPE (\w+)", served)), rule


def test_a_pod_finds_its_settings_and_is_probed_where_it_listens(tmp_path, monkeypatch):
    kinds = {m["kind"]: m for m in yaml.safe_load_all((FOLDER / "driftline.yaml").read_text())}
    [worker] = kinds["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    name, *arguments = worker["args"]
    given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    assert [given["http_port"]] == [port["containerPort"] for port in worker["ports"]]

    config = Path(given["config"])
    assert str(config.parent) == worker["volumeMounts"][0]["mountPath"]
    (tmp_path / config.name).write_text(kinds["ConfigMap"]["data"][config.name])
    for variable in worker["env"]:
        monkeypatch.setenv(variable["name"], "driftline-0")
    assert load_settings(tmp_path / config.name).worker_name == "driftline-0"


def test_the_state_is_on_a_volume_that_outlives_its_pod():
    kinds = {m["kind"]: m for m in yaml.safe_load_all((FOLDER / "driftline.yaml").read_text())}
    spec = kinds["StatefulSet"]["spec"]
    [worker], [claim] = spec["template"]["spec"]["containers"], spec["volumeClaimTemplates"]
    variables = {variable["name"]: variable.get("value") for variable in worker["env"]}
    mounts = {mount["name"]: mount["mountPath"] for mount in worker["volumeMounts"]}
    assert variables["DRIFTLINE_STATE_DIR"] == mounts[claim["metadata"]["name"]]
