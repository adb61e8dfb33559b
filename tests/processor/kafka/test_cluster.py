"""Three real brokers, among which leaders, coordinators and the controller move."""

import sys
import threading
import time
from contextlib import closing, suppress

import pytest
from kafka.errors import CoordinatorNotAvailableError

from benchmarks.kills.ordeal import Ordeal, run
from benchmarks.kills.site import Site
from processor.local.jars import BrokerUnavailableError
from processor.topics.reader import TopicReader
from processor.topics.topology import partitions_of
from producers.connection import Connection
from producers.records import Output
from producers.transport import Admin, TransactionWriter
from tests.support.application import Application
from tests.support.brokers import skip_unless_ci
from tests.support.commands import wait_until

pytestmark = pytest.mark.kafka

WITHOUT_RESTORE = """
import processor.worker.partitions
from processor.cli import main
processor.worker.partitions.read_between = lambda *_: (batches for batches in ())
main()
"""


FILTERS = ("keyed", "shared", "late", "joined")


@pytest.fixture(scope="module")
def site():
    try:
        with Site(nodes=3) as site:
            yield site
    except BrokerUnavailableError as error:
        skip_unless_ci(str(error))


@pytest.fixture
def folder(tmp_path, unique_name):
    (tmp_path / unique_name).mkdir()
    return tmp_path / unique_name


def test_a_new_topic_can_be_used_at_once(site, unique_name):
    with closing(Admin(site.direct)) as admin:
        for topic in (f"{unique_name}-{number}" for number in range(8)):
            assert admin.ensure_topic(topic, 3) == 3
            assert admin.high_watermarks(partitions_of({topic: 3})) == dict.fromkeys(
                partitions_of({topic: 3}), 0
            )
        assert admin.topic_configs(topic)["min.insync.replicas"] == "2"


def test_a_worker_follows_its_coordinator_and_a_broker_that_comes_back(site, unique_name, tmp_path):
    app = Application(unique_name, site.direct.bootstrap_servers, tmp_path)
    app.send(8)

    def coordinator():
        with suppress(CoordinatorNotAvailableError):  # The first question sets up the groups.
            return site.holder_of("coordinator", app.name)

    node = wait_until(coordinator)
    # The one broker that its settings name is the one that fails.
    app.configure(worker_name="a", **{"kafka.bootstrap_servers": node.bootstrap_servers})
    with closing(app.admin), app.running() as worker:
        app.wait_for_reports()
        assert len(app.members()) == 1
        node.stop(abruptly=True)
        wait_until(
            lambda: len(app.admin._client.addresses()) == 2 or app.admin._client.look_for_brokers()
        )
        app.send(8)
        app.wait_for_reports()
        with closing(Admin(site.direct)) as unaware:
            node.start()
            wait_until(site.is_in_sync)
            unaware.ensure_topic(later := f"{app.name}-later", 3)  # One leader on each.
            assert len(unaware.high_watermarks(partitions_of({later: 3}))) == 3
        assert sum(app.group_offsets().values()) == 16
        wait_until(lambda: worker.status.is_ready and set(worker.status.lag.values()) == {0})
        app.assert_learned_once()


def test_a_commit_goes_through_once_a_cut_link_is_back(site, unique_name):
    with closing(Admin(site.direct)) as admin:
        admin.ensure_topic(unique_name, 1)
    linked = Connection(bootstrap_servers=site.linked)
    with closing(TransactionWriter(linked, unique_name, 30)) as writer:
        writer.write([Output(unique_name, 0, None, b"kept")])
        for link in site.links:
            link.cut()
            threading.Timer(1.5, link.mend).start()
        time.sleep(0.5)  # The client has noticed, and the request is yet to be sent.
        writer.commit()
    with TopicReader(site.direct, [unique_name]) as reader:
        assert [record.value for record in reader.read_to_end()] == [b"kept"]


def test_faults_of_workers_brokers_and_links_change_no_output(site, folder):
    faults = "halt worker", "cut link", "freeze worker", "freeze coordinator"
    verdict, _ = run(Ordeal(faults, workers=2, streams=FILTERS), site, folder)
    assert verdict.passed, verdict
    assert min(verdict.outputs[kind] for kind in ("report", "prediction", "dead_letter")) > 0


def test_that_check_fails_with_the_restore_switched_off(site, folder):
    ordeal = Ordeal(["slow link", "delete folder"], workers=1, streams=("shared", "joined"))
    verdict, _ = run(ordeal, site, folder, [sys.executable, "-c", WITHOUT_RESTORE])
    assert not verdict.passed
    assert verdict.wrong > 0
