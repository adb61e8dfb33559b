import sys

import pytest

from benchmarks import kills

pytestmark = pytest.mark.kafka

WITHOUT_RESTORE = """
import processor.runtime.shards
from processor.cli import main
processor.runtime.shards.read_state = lambda *_: (batches for batches in ())
main()
"""


@pytest.fixture
def folder(own_broker, tmp_path, unique_name):
    own_broker.start()
    (tmp_path / unique_name).mkdir()
    return tmp_path / unique_name


def test_kills_a_freeze_and_a_broker_restart_change_no_output(own_broker, folder):
    ordeal = kills.Ordeal(kills=3, freezes=1, broker_restarts=1, stops=0, messages=3000, keys=20)
    verdict = kills.run(ordeal, own_broker, folder)
    assert verdict.passed, verdict
    assert min(verdict.outputs[kind] for kind in ("report", "prediction", "dead_letter")) > 20


def test_that_check_fails_with_the_restore_switched_off(own_broker, folder):
    ordeal = kills.Ordeal(
        kills=0, freezes=0, broker_restarts=0, stops=1, messages=400, keys=5, most_workers=1
    )
    verdict = kills.run(ordeal, own_broker, folder, [sys.executable, "-c", WITHOUT_RESTORE])
    assert not verdict.passed
    assert verdict.wrong > 0
