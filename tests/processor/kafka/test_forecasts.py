"""Forecasts on their topic and over HTTP."""

import json

import pytest

from processor.messages.schemas import Forecast
from tests.processor.kafka.test_replicas import serving
from tests.support.commands import wait_until
from tests.support.engines import Driver
from tests.support.periods import LOG, means, of_type, sale
from tests.support.web import call

ROUTE = "/v1/streams/s/forecast"


def test_each_is_published_once_across_a_restart_and_a_server_gives_the_latest(app):
    app.configure(LOG | {"partitions": 1}, exact=False)
    app.prepare()
    rows = [sale(at, 1 + at % 5, item) for at in range(0, 20, 2) for item in ("a/b é", "tea")]
    for some in (rows[:9], rows[9:]):
        app.post(*zip(some))
        app.catch_up()
    records = app.records(app.settings.forecasts_topic)
    published = sorted(
        (json.loads(r.value) for r in records), key=lambda f: (f["origin"], f["series"])
    )
    expected = of_type("forecast", Driver(LOG).send(*rows))
    assert published == sorted(expected, key=lambda f: (f["origin"], f["series"]))
    assert {record.key.decode() for record in records} == {"s/a/b é", "s/tea"}

    with serving(app) as address:
        wait_until(lambda: call(address, "/readyz")[0] == 200)
        status, served = call(address, f"{ROUTE}?series=tea")
        Forecast.model_validate(served, extra="forbid")
        assert (status, served["origin"]) == (200, published[-1]["origin"])
        assert means(served) == pytest.approx(means(published[-1]))
        assert len(call(address, f"{ROUTE}?series=a/b%20%C3%A9&horizon=2")[1]["steps"]) == 2
        queries = ("", "?series=milk", "?series=tea&horizon=x", "?series=tea&horizon=1000000")
        assert [call(address, ROUTE + query)[0] for query in queries] == [400, 404, 400, 422]
