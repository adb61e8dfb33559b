"""By default a label waits for its event wherever it could be read first."""

import pytest

from tests.support.engines import CLICKS, Driver, outcomes

EVENT = {"id": 1, "price": 2.0}


@pytest.mark.parametrize("apart", [False, True])
def test_a_label_in_another_partition_than_its_event(apart):
    driver = Driver(CLICKS, partitions=3, apart=apart)
    assert driver.send({"id": 1, "y": 1}, {"id": 2, "y": 1}, partition=1) == []
    driver.restart()
    assert outcomes(driver.send(EVENT, partition=2, time=3000)) == ["prediction", "report"]
    later = driver.send({"price": 1}, partition=1, time=10_001)
    assert outcomes(later) == ["orphan_label", "prediction"]


def test_unless_it_is_told_not_to():
    driver = Driver(CLICKS, partitions=3, early_label_timeout=0)
    assert driver.one({"id": 1, "y": 1})["reason"] == "orphan_label"


def test_a_backlog_of_labels_whose_producer_has_a_slower_clock_than_the_server():
    driver = Driver(CLICKS, retries_orphans=True)
    replica = driver.replica()

    def served(n):
        return driver.handed(replica.answer(b'{"id": %d, "price": 1}' % n), time=1000 * n)

    driver.poll(served(0))
    driver.restart()
    backlog = []
    for n in range(1, 40):
        backlog += [driver.record({"id": n, "y": 1}, time=1000 * n - 500), *served(n)]
    assert outcomes(driver.poll(backlog)) == ["report"] * 39
