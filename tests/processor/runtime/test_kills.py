import sys

import pytest

from benchmarks.kills.ordeal import Ordeal, run
from benchmarks.kills.site import Site
from processor.tools.jars import BrokerUnavailableError
from tests.support.brokers import skip_unless_ci

pytestmark = pytest.mark.kafka

WITHOUT_RESTORE = """
import processor.runtime.shards
from processor.cli import main
processor.runtime.shards.read_state = lambda *_: (batches for batches in ())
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


def test_faults_of_workers_brokers_and_links_change_no_output(site, folder):
    faults = "kill worker", "cut link", "kill coordinator", "freeze worker", "freeze leader"
    verdict, _ = run(Ordeal(faults, workers=2, streams=FILTERS), site, folder)
    assert verdict.passed, verdict
    assert min(verdict.outputs[kind] for kind in ("report", "prediction", "dead_letter")) > 0


def test_that_check_fails_with_the_restore_switched_off(site, folder):
    ordeal = Ordeal(["slow link", "stop worker"], workers=1, streams=("shared", "joined"))
    verdict, _ = run(ordeal, site, folder, [sys.executable, "-c", WITHOUT_RESTORE])
    assert not verdict.passed
    assert verdict.wrong > 0
