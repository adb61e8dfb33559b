from types import SimpleNamespace

import pytest

from processor.worker import pacing
from processor.worker.pacing import Backlog, Cadence, Pacing, Timeouts, TransactionTimeout
from producers.records import Record


class Costly:
    """Stands in for the engine and the clock: each record costs fixed seconds and bytes."""

    def __init__(self, monkeypatch, seconds=0.0, snapshot=0, report=0):
        self.now, self.changed, self._cost = 0.0, 0, (seconds, snapshot)
        self._report = b"x" * report
        monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: self.now))

    def process_some(self, records):
        self.now += self._cost[0] * len(records)
        self.changed += self._cost[1] * len(records)
        return [SimpleNamespace(offset=r.offset, value=self._report) for r in records], True

    def pending_bytes(self):
        return self.changed


def backlog_of(count, size=10):
    backlog = Backlog(Pacing())
    backlog.add([Record("t", 0, n, 0, None, b"x" * size) for n in range(count)])
    return backlog


@pytest.mark.parametrize("costs", [(1e-5,), (0.05,), (1e-5, 8 << 20), (1e-5, 0, 500_000)])
def test_transactions_stay_short_and_small_and_take_every_record_in_order(monkeypatch, costs):
    engine, backlog, done = Costly(monkeypatch, *costs), backlog_of(2000), []
    while backlog:
        assert backlog.first_offsets() == {("t", 0): len(done)}
        began, engine.changed = engine.now, 0
        done += (outputs := backlog.feed(engine, 1.0))
        assert engine.now - began < 1.5
        assert engine.changed + sum(len(output.value) for output in outputs) <= 96 << 20
    assert [record.offset for record in done] == list(range(2000))


def test_it_is_full_by_count_or_by_size():
    assert not backlog_of(1000).is_full
    assert backlog_of(32_000).is_full
    assert backlog_of(40, size=1 << 20).is_full


@pytest.mark.parametrize(
    ("sizes", "interval"),
    [([5000] * 10_000, 0.1), ([10**6] * 16, 1.9), ([10**6] * 500, 10), ([], 0.1)],
)
def test_only_large_snapshots_make_commits_rarer(monkeypatch, sizes, interval):
    Costly(monkeypatch)
    cadence = Cadence(0.1, Pacing())
    cadence.begin_cycle()
    cadence.stretch_for(sizes)
    assert cadence.seconds_until_due == pytest.approx(interval, rel=0.01)


def test_an_outage_during_a_large_commit_leaves_the_timeout_and_a_second_overrun_doubles_it(caplog):
    timeout, large, day = TransactionTimeout(60, Pacing(), Timeouts()), 30_000_000, 86_400
    timeout.note_failure(large, 0, 70)
    timeout.note_failure(1000, 100, 170)
    timeout.note_failure(large, 200, 201)
    timeout.note_failure(large, day, day + 70)
    assert (timeout.seconds, caplog.text) == (60, "")
    timeout.note_failure(large, day + 80, day + 150)
    assert timeout.seconds == 120
