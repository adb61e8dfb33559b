import pytest

from processor.monitoring.board import Board
from processor.settings import Settings
from tests.support.outputs import as_record, dead_letter, report, unscored_report


def board_of(*outputs):
    board = Board(Settings())
    board.take(map(as_record, outputs))
    return board


@pytest.mark.parametrize(
    "value",
    [
        None,
        b"\xff",
        b"[]",
        {"type": "report"},
        report() | {"step": -1},
        report() | {"posterior": 3},
        dead_letter() | {"value_base64": "a"},
    ],
)
def test_a_strangers_record_is_counted_and_skipped(value):
    board = board_of(value, report())
    assert board.unreadable == 1
    assert len(board.streams["sales"].models.latest(None)) == 1


def test_a_wide_model_shows_its_clearest_coefficients():
    names = [f"x{column}" for column in range(100)]
    mean = [(-1) ** column * (column % 25) for column in range(100)]
    [point] = board_of(report(names=names, mean=mean)).streams["sales"].models.latest(None)
    assert [name for name, *_ in point.coefficients] == [
        f"x{column}" for column in (23, 24, 48, 49, 73, 74, 98, 99)
    ]


def test_the_clearest_are_those_of_the_latest_report():
    names = list("abcdefghi")
    means = [[1.0] * 8 + [ninth] for ninth in (0.0, 1.1)]
    board = board_of(*(report(n + 1, names=names, mean=mean) for n, mean in enumerate(means)))
    points = board.streams["sales"].models.latest(None)
    assert [point.coefficients[-1][0] for point in points] == ["h", "i"]


def test_throughput_counts_the_messages_between_rare_reports():
    board, times = board_of(), {1: 1_000_000, 11: 1_001_200, 21: 1_001_900}
    board.take(as_record(report(step))._replace(timestamp=time) for step, time in times.items())
    assert board.streams["sales"].throughput(now=1003.7)[-4:] == [(0, 0), (1, 5), (20, 10), (0, 0)]


def test_the_start_of_each_reasons_latest_dead_letters_is_kept_in_order_of_time():
    long = dead_letter(value="é".encode() * 5000)
    flood = [long | {"timestamp": (7 * n) % 300 + 1} for n in range(300)]
    rare = dead_letter(value=None) | {"reason": "tombstone", "timestamp": 0}
    letters = board_of(rare, *flood).streams["sales"].letters
    assert letters.counts == {"invalid_json": 300, "tombstone": 1}
    assert [each["timestamp"] for each in letters.latest()] == [*range(300, 100, -1), 0]
    assert {each["value"] for each in letters.latest()} == {"é" * 300 + "…", None}


def with_error(mae, *arguments):
    scores = report()["metrics"]["recent"] | {"mae": mae}
    return report(*arguments) | {"metrics": dict.fromkeys(["batch", "recent", "total"], scores)}


def test_after_a_backlog_the_pooled_loss_is_that_of_the_keys_latest_reports():
    early = [with_error(1e90 / step, step, key) for step in range(1, 50) for key in "ab"]
    stream = board_of(*early, with_error(2.0, 50, "a"), with_error(2.06, 50, "b")).streams["sales"]
    assert stream.pooled()[-1]["loss"] == pytest.approx(2.03)


def test_a_young_key_weighs_less_in_the_pool_and_a_reset_one_starts_anew():
    board = board_of(with_error(1.0, 1000, "old"), with_error(9.0, 2000, "reset"))
    board.take([as_record(with_error(3.0, 40, "reset"))])  # One half-life of rows.
    assert board.streams["sales"].pooled()[-1]["loss"] == pytest.approx((1 + 3 / 2) / 1.5)


def test_keys_with_no_scores_yet_are_neither_pooled_nor_ranked():
    outputs = [unscored_report(9, "new"), report(9, "old"), unscored_report(1, "newer")]
    stream = board_of(*outputs).streams["sales"]
    scores = [stream.pooled()[-1][name] for name in ("loss", "naive", "coverage")]
    assert scores == pytest.approx([0.3912345678912, 2.0, 0.9])
    assert stream.models.worst(5) == ["old"]
