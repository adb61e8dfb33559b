import tracemalloc

from processor.messages.schemas import Report
from processor.monitoring.board.histories import HISTORY, Histories
from processor.monitoring.board.points import point_of
from tests.support.outputs import report

POINT = point_of(Report.model_validate(report()))


def add(histories, keys, steps):
    for step in steps:
        point = POINT._replace(step=step)
        for key in keys:
            histories.add(key, point)


def steps_of(histories, key):
    return [point.step for point in histories.latest(key)]


def test_a_history_keeps_its_latest_points():
    histories = Histories()
    add(histories, [None], range(1, HISTORY + 11))
    assert steps_of(histories, None) == list(range(11, HISTORY + 11))


def test_a_reset_model_starts_a_new_history():
    histories = Histories()
    add(histories, ["a"], [1, 2, 3, 1, 2])
    assert steps_of(histories, "a") == [1, 2]


def test_100_000_keys_fit_the_budget():
    histories = Histories()
    add(histories, [f"Shop-{n}" for n in range(100_000)], [1])
    assert len(histories) == 100_000
    assert next(histories.keys_by_recency()) == "Shop-99999"


def test_histories_shorten_before_a_key_is_forgotten():
    histories = Histories(budget=200_000)
    histories.spare("0")
    add(histories, [str(n) for n in range(100)], range(1, 51))
    assert len(histories) == 100
    assert steps_of(histories, "0") == list(range(1, 51))
    assert steps_of(histories, "1")[-1] == 50
    assert len(steps_of(histories, "1")) < 10


def test_memory_stays_within_the_budget_however_many_keys_come():
    budget = 1 << 20
    histories = Histories(budget)
    histories.spare("0")
    tracemalloc.start()
    try:
        add(histories, map(str, range(20_000)), [1])
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert budget / 2 < held < budget
    assert [bool(histories.latest(key)) for key in ("0", "1", "19999")] == [True, False, True]
