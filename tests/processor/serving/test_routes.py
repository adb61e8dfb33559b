"""The routes of `driftline serve`, over a replica that the engine feeds directly."""

from contextlib import ExitStack, closing, contextmanager

import pytest
from jsonschema import Draft202012Validator

from processor.http.gate import Gate
from processor.http.server import LOOPBACK, listen
from processor.messages.schemas import Answer
from processor.serving.endpoints import AlwaysCurrent, Endpoint
from processor.serving.replica import Replica
from processor.serving.routes import serve_predictions
from processor.settings import parse_settings
from tests.support.commands import run_driftline, wait_until
from tests.support.engines import EXACT, Driver, batch
from tests.support.web import call, connect

PREDICT, MODEL = "/v1/streams/s/predict", "/v1/streams/s/model"
ROW = {"x0": 1, "x1": 2}


@contextmanager
def server(explain=0, **http):
    driver = Driver(EXACT, keyed=True, explain=explain)
    driver.send(batch(1), key="a/b é")
    settings = parse_settings({"http": http, "streams": {"s": driver.stream}})
    replica = Replica(settings, "s")
    replica.take(driver.commit())
    replica.publish()
    endpoints = {"s": Endpoint(replica, AlwaysCurrent())}
    with (
        listen(LOOPBACK, 0) as listener,
        serve_predictions(settings, endpoints, listener) as address,
    ):
        yield address, driver


@pytest.fixture(scope="module")
def running():
    with server(max_body_bytes=10_000, max_requests=3) as both:
        yield both


def start_request(address, **headers):
    connection = connect(address)
    connection.putrequest("POST", f"{PREDICT}?key=a")
    for name, value in headers.items():
        connection.putheader(name.replace("_", "-"), value)
    connection.endheaders()
    return closing(connection)


def test_a_request_may_ask_for_more_reasons_than_the_settings_do_or_for_none():
    with server(explain=1) as (address, _):
        queries = ("", "&explain=5", "&explain=0")
        answers = [call(address, f"{PREDICT}?key=a{query}", ROW)[1] for query in queries]
    given = [answer["predictions"][0].get("explanation") for answer in answers]
    assert [each and len(each["effects"]) for each in given] == [1, 2, None]


@pytest.mark.parametrize("rows", [1, 200])
def test_the_answer_is_a_prediction_record_as_the_description_says(running, rows):
    address, driver = running
    status, answer = call(address, f"{PREDICT}?key=a%2Fb+%C3%A9", [ROW] * rows)
    expected = driver.one(ROW, key="a/b é")
    assert status == 200
    assert answer.pop("predictions") == [pytest.approx(expected.pop("predictions")[0])] * rows
    extra = {"source": None, "staleness": 0, "handed_over": None}
    assert answer == expected | extra | {"timestamp": answer["timestamp"]}

    _, description = call(address, "/openapi.json")
    for path, (status, body) in {
        "predict": call(address, f"{PREDICT}?key=a", ROW),
        "model": call(address, f"{MODEL}?key=a%2Fb+%C3%A9"),
    }.items():
        (operation,) = description["paths"][f"/v1/streams/{{stream}}/{path}"].values()
        schema = operation["responses"][str(status)]["content"]["application/json"]["schema"]
        validator = Draft202012Validator(schema | {"components": description["components"]})
        assert (status, validator.is_valid(body), validator.is_valid({})) == (200, True, False)
    Answer.model_validate(call(address, f"{PREDICT}?key=a", ROW)[1], extra="forbid")


@pytest.mark.parametrize(
    ("path", "message", "headers", "status", "words"),
    [
        (f"{PREDICT}?key=a", {"x0": "dear"}, {}, 422, "'x0' is 'dear'"),
        (PREDICT, ROW, {}, 422, "?key="),
        (f"{PREDICT}?kye=a", ROW, {}, 400, "'kye'"),
        (f"{PREDICT}?key=a&explain=-1", ROW, {}, 400, "whole number"),
        (f"{PREDICT}?key=a", ROW, {"Origin": "https://example.com"}, 403, "token"),
        ("/v1/streams/t/predict", ROW, {}, 404, "only s"),
        (MODEL, None, {}, 400, "?key="),
        (f"{MODEL}?key=z", None, {}, 404, "'z'"),
        (PREDICT, None, {}, 404, "POST"),
    ],
)
def test_a_refusal_names_its_cause(running, path, message, headers, status, words):
    found, body = call(running[0], path, message, **headers)
    assert (found, body.keys()) == (status, {"reason", "detail"})
    assert words in body["detail"]


def test_a_large_body_is_refused_before_it_has_arrived(running):
    with start_request(running[0], Content_Length=10**12) as connection:
        assert connection.getresponse().status == 413
    with start_request(running[0], Transfer_Encoding="chunked") as connection:
        connection.send(b"ffff\r\n" + b" " * 10_001)
        assert connection.getresponse().status == 413


def test_slow_clients_fill_it_only_for_a_while_and_never_stop_a_probe(running, monkeypatch):
    address, _ = running
    monkeypatch.setattr(Gate, "seconds_for_body", 2)
    with ExitStack() as stack:
        slow = [stack.enter_context(start_request(address, Content_Length=9)) for _ in range(3)]
        wait_until(lambda: call(address, f"{PREDICT}?key=a", ROW)[0] == 429)
        assert call(address, "/readyz") == (200, "s: 0.0 s stale\n")
        assert [each.getresponse().status for each in slow] == [408] * 3
    assert call(address, f"{PREDICT}?key=a", ROW)[0] == 200
    assert 'driftline_requests_total{code="408",stream="s"} 3.0' in call(address, "/metrics")[1]


def test_a_token_guards_the_models_and_replaces_the_check_of_the_host(running):
    assert call(running[0], "/healthz", Host="example.com")[0] == 400
    with server(token="sesame") as (address, _):
        for given in ("", "sesame", "Bearer ", "Bearer sesam", "Basic sesame", "Bearer sésame"):
            assert call(address, f"{PREDICT}?key=a", ROW, Authorization=given)[0] == 401
        assert call(address, "/v1/streams/t/model")[0] == 401
        headers = {"Authorization": "bearer sesame", "Host": "example.com"}
        assert call(address, f"{PREDICT}?key=a", ROW, **headers)[0] == 200
        assert call(address, "/readyz")[0] == 200


def test_no_web_site_can_use_the_token_that_everybody_knows_or_read_the_metrics():
    with server(token="demo") as (address, _):
        for host, status in [("localhost:8060", 200), ("example.com", 403)]:
            headers = {"Authorization": "Bearer demo", "Host": host}
            assert call(address, f"{PREDICT}?key=a", ROW, **headers)[0] == status
        for path in ("/metrics", "/openapi.json"):
            assert call(address, path, Host="example.com")[0] == 400
            assert call(address, path, Host="server:8060")[0] == 200


def test_off_loopback_it_needs_a_token(tmp_path):
    (config := tmp_path / "s.toml").write_text('[streams.s]\ntask = "binary"\nfeatures = 1\n')
    done = run_driftline("serve", config, "--host", "0.0.0.0", "--port", 0, status=2)
    assert "DRIFTLINE_HTTP__TOKEN" in done.stderr
