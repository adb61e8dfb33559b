import pytest

from processor.board import Board
from processor.settings import Settings
from tests.support.outputs import as_record, dead_letter, report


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


def test_a_shown_coefficient_gives_way_only_to_a_much_clearer_one():
    names = list("abcdefghi")
    means = [[1.0] * 8 + [ninth] for ninth in (0.0, 1.1, 3.0)]
    board = board_of(*(report(n + 1, names=names, mean=mean) for n, mean in enumerate(means)))
    points = board.streams["sales"].models.latest(None)
    assert [point.coefficients[-1][0] for point in points] == ["h", "h", "i"]


def test_throughput_counts_the_messages_between_rare_reports():
    records = [as_record(report(step)) for step in (1, 11, 21)]
    for record, timestamp in zip(records, (1_000_000, 1_001_200, 1_001_900), strict=True):
        record.timestamp = timestamp
    board = board_of()
    board.take(records)
    assert board.streams["sales"].throughput(now=1003.7)[-4:] == [(0, 0), (1, 5), (20, 10), (0, 0)]


def test_only_the_start_of_the_latest_dead_letters_is_kept():
    letters = [dead_letter(detail=str(n), value="é".encode() * 5000) for n in range(100)]
    stream = board_of(*letters, dead_letter(value=None)).streams["sales"]
    tombstone, latest, *others = stream.dead_letters
    assert (stream.dead_letter_count, len(others)) == (101, 18)
    assert (tombstone["value"], latest["detail"], latest["value"]) == (None, "99", "é" * 300 + "…")
