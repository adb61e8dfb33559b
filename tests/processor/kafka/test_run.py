"""`driftline run` as a process, and its monitoring routes."""

import json
import re
import threading
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from processor.settings.application import HttpSettings
from processor.worker import partitions
from processor.worker.routes import serve_status
from processor.worker.status import Status
from producers.errors import DriftlineError
from tests.support.commands import run_driftline, start_driftline, wait_until


def get(port, route, **headers):
    request = Request(f"http://127.0.0.1:{port}{route}", headers=headers)
    try:
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


def metrics(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {(each.name, *each.labels.values()): each.value for f in families for each in f.samples}


def test_it_serves_metrics_logs_json_and_leaves_the_group_on_sigterm(app):
    app.configure(session_timeout=300)  # So that only leaving can empty the group.
    app.send(16)
    with app.producer() as producer:
        producer.send(app.topic, b"rubbish", b"a")
    options = ["--http-port=0", "--json-logs", "--worker-name=a"]
    with start_driftline("run", app.config, *options) as process:
        port = process.wait_until(lambda: re.search(r"on 127\.0\.0\.1:(\d+)", process.log))[1]
        process.wait_until(lambda: metrics(port)["driftline_models", "s"] == 8)
        process.wait_until(lambda: metrics(port).get(("driftline_lag", "0", app.topic)) == 0)
        found = metrics(port)
        assert get(port, "/readyz") == (200, "running\n")
        assert get(port, "/")[0] == 404
        process.terminate()
        assert process.wait(30) == 0
        assert [json.loads(line) for line in process.log.splitlines()][-1]["message"] == "Stopped."
        assert process.output == ""
    assert app.members() == []
    assert (found["driftline_rows_total", "s"], found["driftline_messages_total", "s"]) == (16, 17)
    assert found["driftline_dead_letters_total", "invalid_json", "s"] == 1
    assert found["driftline_recent_loss", "s"] > 0
    assert found["driftline_commit_seconds_count",] >= 1


def test_it_is_alive_but_not_ready_during_a_restore(app, monkeypatch):
    reading, may_finish = threading.Event(), threading.Event()

    def held_up(*_):
        reading.set()
        while not may_finish.wait(0.01):
            yield []

    monkeypatch.setattr(partitions, "read_between", held_up)
    with (
        app.running() as worker,
        serve_status(worker.status, "127.0.0.1", 0, HttpSettings()) as port,
    ):
        assert reading.wait(60)
        assert get(port, "/readyz") == (503, "restoring\n")
        assert get(port, "/healthz")[0] == 200
        may_finish.set()
        wait_until(lambda: get(port, "/readyz")[0] == 200)


def test_a_worker_whose_loop_is_stuck_is_not_alive():
    status = Status([], 300)
    status.alive_at -= 1000
    with serve_status(status, "127.0.0.1", 0, HttpSettings()) as port:
        assert get(port, "/healthz") == (503, "stuck\n")


def test_probes_are_answered_under_any_host_name_and_in_the_format_they_ask_for():
    with serve_status(Status([], 300), "127.0.0.1", 0, HttpSettings()) as port:
        assert get(port, "/healthz?verbose", Host="10.1.2.3:9100") == (200, "alive\n")
        assert get(port, "/metrics/") == (404, "Try /metrics, /healthz or /readyz.\n")
        assert get(port, "/metrics", Accept="application/openmetrics-text")[1].endswith("# EOF\n")


def test_on_loopback_a_scraper_reads_the_metrics_and_a_web_site_does_not():
    with serve_status(Status([], 300), "127.0.0.1", 0, HttpSettings()) as port:
        for host in ("10.1.2.3:9100", "[::1]:9464", "processor:9464", "host.docker.internal"):
            assert get(port, "/metrics", Host=host)[0] == 200
        for host in ("example.com:9464", "127.0.0.1.example.com", "localhost.example.com"):
            assert get(port, "/metrics", Host=host)[0] == 400
            assert get(port, "/healthz", Host=host)[0] == 200


def test_without_a_port_it_imports_no_web_server(app):
    ran = run_driftline("run", app.config, "--until-idle", env={"PYTHONPROFILEIMPORTTIME": "1"})
    packages = set(re.findall(r"(?m)\| +(\w+)$", ran.stderr))
    assert packages & {"kafka", "starlette", "uvicorn"} == {"kafka"}


def test_a_port_in_use_is_named():
    with (
        serve_status(Status([], 300), "127.0.0.1", 0, HttpSettings()) as port,
        pytest.raises(DriftlineError, match=str(port)),
        serve_status(Status([], 300), "127.0.0.1", port, HttpSettings()),
    ):
        pass
