import re
import signal
from datetime import datetime
from itertools import chain, islice
from urllib.request import urlopen

import orjson
import psutil
import pytest
from kafka import KafkaAdminClient

from processor.http.server import free_port
from processor.local.demo import business
from processor.local.demo.pipelines import demo_settings
from producers import DriftlineError
from tests.support.commands import run_driftline, start_driftline

NO_JAVA = {"PATH": ""}
BLOG = "--streams", "moons,linear"  # The others take long to compile.


def summary(output):
    """From each stream to its messages, rows and score, as the closing table has them."""
    rows = re.findall(r"^ +(\w+) +(\d+) +([\d,]+) +\S+ +\w+ ([\d.]+)", output, re.MULTILINE)
    return {name: (int(steps), rows, float(score)) for name, steps, rows, score in rows}


def fetch(log, route):
    with urlopen(re.search(r"Dashboard: (\S+)", log)[1] + route) as response:
        return orjson.loads(response.read())


def test_without_java_it_says_so_once_and_still_shows_everything():
    with start_driftline("demo", *BLOG, "--port", 0, env=NO_JAVA) as demo:
        demo.wait_until(lambda: "moons step=3 " in demo.output and "linear step=" in demo.output)
        assert fetch(demo.log, "/api/view?stream=linear")["points"][0]["step"] == 1
        surface = demo.wait_until(lambda: fetch(demo.log, "/api/surface?stream=moons"))
        assert surface["classes"] == ["0", "1"]
        address, body = re.search(r"curl (\S+) -d '(.*)'", demo.log).groups()
        with urlopen(address, body.encode()) as response:
            assert orjson.loads(response.read())["step"] >= 3
        demo.send_signal(signal.SIGINT)
        assert demo.wait(10) == 0
        assert summary(demo.output).keys() == {"linear", "moons"}
        [apology] = [line for line in demo.log.splitlines() if "Kafka" in line]
        assert re.search("without Kafka: .* no `java` on the PATH", apology)


@pytest.mark.long
def test_a_run_on_a_broker_equals_one_without_and_leaves_no_topic(bootstrap_servers):
    options = [*BLOG, "--steps", 40, "--no-dashboard", "--broker"]
    expected = summary(run_driftline("demo", *options, "none").stdout)
    assert expected["linear"][:2] == (40, "200")
    assert expected["moons"][:2] == (40, "2,560")
    assert expected["moons"][2] > 0.9
    done = run_driftline("demo", *options, bootstrap_servers)
    assert summary(done.stdout) == expected
    name = re.search(r"reports on (\S+)\.metrics", done.stderr)[1]
    with KafkaAdminClient(bootstrap_servers=bootstrap_servers) as admin:
        assert not [topic for topic in admin.list_topics() if topic.startswith(name)]


@pytest.mark.long
def test_the_demand_has_fans_and_the_payments_have_cards_and_late_labels():
    options = "--streams", "demand,payments", "--port", 0, "--broker", "none"
    with start_driftline("demo", *options) as demo:
        demo.wait_until(lambda: "payments step=1500 " in demo.output, timeout=600)

        def forecast():
            return fetch(demo.log, "/api/stored?stream=demand").get("series", {}).get("forecast")

        assert len(demo.wait_until(forecast, timeout=300)["steps"]) == 14
        payments = fetch(demo.log, "/api/stored?stream=payments")
        assert re.fullmatch(r"c\d+", payments["events"]["highest"][0]["entities"][0])
        assert payments["labels"]["weeks"][0]["state"] == "complete"
        assert "dead_letter" not in demo.output


def test_each_chargeback_comes_once_after_its_payment_and_before_its_timeout():
    timeout, paid_at, delays = demo_settings([]).streams["payments"].label_timeout, {}, []
    for message in chain.from_iterable(islice(business.payments(), 400)):
        at = datetime.fromisoformat(message["at"]).timestamp()
        if "fraud" in message:
            delays.append(at - paid_at.pop(message["id"]))
        else:
            paid_at[message["id"]] = at
    assert 0.01 < len(delays) / len(paid_at) < 0.06
    assert 0 < min(delays) < max(delays) < timeout


def test_a_stream_that_it_does_not_have_is_named():
    with pytest.raises(DriftlineError, match="no stream 'moon'; it has demand, payments, moons"):
        demo_settings(["moon"])


@pytest.mark.kafka
@pytest.mark.usefixtures("jars")
@pytest.mark.long
def test_sigterm_leaves_no_broker_behind(tmp_path):
    with start_driftline("demo", *BLOG, "--port", 0, env={"TMPDIR": str(tmp_path)}) as demo:
        demo.wait_until(lambda: "moons step=2 " in demo.output, timeout=120)
        children = psutil.Process(demo.pid).children(recursive=True)
        assert "java" in [child.name() for child in children]
        demo.terminate()
        assert demo.wait(20) == 0
        assert summary(demo.output).keys() == {"linear", "moons"}
    assert not [child for child in children if child.is_running()]
    assert not list(tmp_path.glob("driftline-*"))


@pytest.mark.parametrize(
    ("broker", "complaint"),
    [
        ("local", "no `java` on the PATH"),
        ("locl", "must be auto, local, none or HOST:PORT"),
        ("127.0.0.1:{port}", "cannot connect to Kafka"),
    ],
)
def test_a_broker_that_was_asked_for_is_not_done_without(broker, complaint):
    environment = NO_JAVA | {"DRIFTLINE_KAFKA__CONNECT_TIMEOUT": "0.2"}
    options = [*BLOG, "--no-dashboard", "--bootstrap-servers", broker.format(port=free_port())]
    assert complaint in run_driftline("demo", *options, status=2, env=environment).stderr
