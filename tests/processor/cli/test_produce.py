import json
import re
import subprocess
import sys

import pytest
from river import datasets

from processor.topics.reader import TopicReader
from producers import Connection
from producers.synthetic import LinearStream
from tests.support.commands import run_driftline, start_driftline

PHISHING = datasets.Phishing().path


def test_every_parameter_of_a_stream_is_an_option():
    options = "--steps 2 --seed 3 --rows 4 --coefficients 2,-1 --noise 0.1"
    printed = run_driftline("produce", "linear", *options.split(), "--stdout").stdout
    expected = LinearStream(steps=2, seed=3, rows=4, coefficients=(2, -1), noise=0.1)
    assert list(map(json.loads, printed.splitlines())) == list(expected)


def test_an_endless_stream_ends_cleanly_and_accounts_for_its_messages(
    bootstrap_servers, unique_name
):
    where = ("--topic", unique_name, "--bootstrap-servers", bootstrap_servers)
    with (
        start_driftline("produce", "moons", "--keys", 2, *where) as process,
        TopicReader(Connection(bootstrap_servers=bootstrap_servers), [unique_name]) as reader,
    ):
        records = []
        process.wait_until(lambda: records.extend(reader.poll()) or len(records) >= 3)
        process.terminate()
        assert process.wait(20) == 0
        records += reader.read_to_end()
        # The signal may land between queueing a message and counting it.
        assert len(records) - int(re.search(r"sent (\d+) messages", process.log)[1]) in (0, 1)
    assert [record.key for record in records[:3]] == [b"key-0", b"key-1", b"key-0"]


def test_a_bad_last_row_stops_the_first_from_being_sent(tmp_path):
    (path := tmp_path / "table.csv").write_text("a,y\n" + "1,0\n" * 3 + "#REF!,1\n")
    done = run_driftline("produce", "file", path, "--stdout", status=2)
    assert done.stdout == ""
    assert "'#REF!' on line 5" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_table_without_a_header_is_named_on_the_command_line(tmp_path):
    (path := tmp_path / "table.csv").write_text("1.5,0\n")
    printed = run_driftline("produce", "file", path, "--stdout", "--columns", "size,y").stdout
    assert json.loads(printed) == {"size": 1.5, "y": 0}


def test_producing_imports_no_jax_and_no_extra():
    script = (
        "import sys, processor.cli, processor.producing.encoding;"
        "assert not {'jax', 'fastavro', 'google.protobuf'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.long
def test_rivers_phishing_set_is_learned_through_kafka(tmp_path, bootstrap_servers, unique_name):
    """However the newcomer has written the stream's features and target."""
    names = json.dumps(list(next(iter(datasets.Phishing()))[0]))
    (config := tmp_path / "phishing.toml").write_text(f"""
        name = "{unique_name}"
        kafka.bootstrap_servers = "{bootstrap_servers}"
        [streams.width]
        topic = "{unique_name}.rows"
        task = "binary"
        features = 9
        [streams.names]
        topic = "{unique_name}.events"
        task = "binary"
        features = {names}
        [streams.names-and-target]
        topic = "{unique_name}.events"
        task = "binary"
        features = {names}
        target = "is_phishing"
    """)
    send = ("produce", "file", PHISHING, "--target", "is_phishing")
    run_driftline(*send, "--config", config, "--stream", "width")
    topic = f"{unique_name}.events"
    run_driftline(*send, "--topic", topic, "--bootstrap-servers", bootstrap_servers)
    run_driftline("run", config, "--until-idle")

    connection = Connection(bootstrap_servers=bootstrap_servers)
    with TopicReader(connection, [f"{unique_name}.metrics"]) as reader:
        reports = [json.loads(record.value) for record in reader.read_to_end()]
    assert len(reports) == 3 * 1250
    totals = [report["metrics"]["total"] for report in reports if report["step"] == 1250]
    assert totals == [pytest.approx(totals[0])] * 3
    assert totals[0]["accuracy"] >= 0.88
